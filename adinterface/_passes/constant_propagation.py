"""After rerolling: moving the constants that no loop varies back into the bodies, for a compiler to use."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from adinterface import _primitives as p
from adinterface._core.backend import Value, Values
from adinterface._ir import control
from adinterface._ir.function import Function, Step, functions_in
from adinterface._ir.nodes import Node, applied
from adinterface._ir.primitive import Params
from adinterface._ir.recorder import close_over
from adinterface._libraries import Array, Spec
from adinterface._passes.cse import first_copies
from adinterface._passes.repeats import SMALL


def _at_offsets(step: Step, args: Values) -> tuple[Any, Values, Params]:
    """A read or a write with its constant offsets in its region, and one offset at most on each axis."""
    count, region = 1 if step.operation is p.slice_at else 2, step.params["region"]
    offsets: dict[int, Value] = {}
    for axis, offset in zip(step.params["axes"], args[count:], strict=True):
        if type(offset) is not Node:
            region = region._shifted([axis], [offset])
        elif axis in offsets:
            offsets[axis] = applied(p.add, [offsets[axis], offset], {}, [Spec((), offset.dtype)])[0]
        else:
            offsets[axis] = offset
    if not offsets:
        return p.slice if count == 1 else p.update, args[:count], {"region": region}
    axes = tuple(sorted(offsets))
    args = [*args[:count], *(offsets[axis] for axis in axes)]
    return step.operation, args, {"region": region, "axes": axes}


def _narrowed(
    uses: Sequence[Step], same: Mapping[int, int], constants: Mapping[int, Array]
) -> Iterator[Step]:
    """Steps of the same bodies, without the arguments that are one small constant, or another one, in all."""
    operation, args, params, _ = uses[0]
    assert isinstance(operation, control.Control)
    lead, states, items = operation.lead, operation.states(params), params.get("items", 0)
    taken: dict[int, Array | int] = {}
    seen: dict[object, int] = {}
    columns = zip(*([same.get(slot, slot) for slot in step.args[lead:]] for step in uses), strict=True)
    for position, column in list(enumerate(columns))[states:]:
        is_item, constant = position < states + items, constants.get(column[0])
        if not is_item and constant is not None and constant.size <= SMALL and len(set(column)) == 1:
            taken[position] = constant
        elif (first := seen.setdefault((is_item, column), position)) != position:
            taken[position] = first
    kept = [position for position in range(len(args)) if position - lead not in taken]
    changed = operation.with_bodies(params, lambda body: propagate_constants(body, taken), kept)
    shared = {name: changed[name] for name in changed.keys() & {"body", "branches", "items"}}
    for step in uses:
        yield step._replace(args=tuple(step.args[i] for i in kept), params={**step.params, **shared})


def propagate_constants(function: Function, known: Mapping[int, Array | int] = {}) -> Function:
    """A function without the inputs in `known`. Each is a constant, or the position of an equal input."""
    same = first_copies(function) | {slot: other for slot, other in known.items() if type(other) is int}
    constants = {**function.constants, **{slot: array for slot, array in known.items() if slot not in same}}
    alike = collections.defaultdict(list)
    for step in function.steps:
        if step.operation in (control.scan, control.cond):
            bodies = tuple(body.fingerprint for body in functions_in(step.params))
            alike[bodies, step.params.get("states"), step.params.get("items")].append(step)
    narrowed = {step.results: step for uses in alike.values() for step in _narrowed(uses, same, constants)}

    def run(inputs: list[Node]) -> Values:
        values = function.slots([None] * function.arity)
        for slot, value in [*zip(kept, inputs, strict=True), *constants.items()]:
            values[slot] = value
        for slot, other in same.items():
            values[slot] = values[other]
        for step in function.steps:
            operation, slots, params, results = narrowed.get(step.results, step)
            args: Values = [values[slot] for slot in slots]
            if operation is p.slice_at or operation is p.update_at:
                operation, args, params = _at_offsets(step, args)
            place = slice(results[0], results[-1] + 1)
            values[place] = applied(operation, args, params, function.specs[place])
        return [values[slot] for slot in function.outputs]

    kept = [slot for slot in range(function.arity) if slot not in known]
    return close_over(run, [function.specs[slot] for slot in kept])[0]
