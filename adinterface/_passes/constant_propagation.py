"""After rerolling: moving the constants that no loop varies back into the bodies, for a compiler to use."""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from adinterface import _primitives as p
from adinterface._core.backend import Value, Values
from adinterface._ir import control
from adinterface._ir.function import Function, Step
from adinterface._ir.nodes import Node, applied
from adinterface._ir.primitive import Params
from adinterface._ir.recorder import close_over
from adinterface._libraries import Array, Spec
from adinterface._passes.repeats import SMALL, Bodies, first_copies

_NESTING = frozenset({control.scan, control.cond})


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
    return (
        step.operation,
        [*args[:count], *(offsets[axis] for axis in axes)],
        {"region": region, "axes": axes},
    )


class _Nest(NamedTuple):
    """The bodies of a scan or a branch. Their inputs are its arguments after those `skipped`."""

    bodies: tuple[Function, ...]
    skipped: int
    states: int
    items: int

    @classmethod
    def of(cls, step: Step) -> _Nest:
        if step.operation is control.cond:
            return cls(step.params["branches"], 1, 0, 0)
        return cls((step.params["body"],), 0, step.params["states"], step.params["items"])

    def agreed(self, uses: Sequence[Sequence[int]], constants: Mapping[int, Array]) -> dict[int, Array | int]:
        """The inputs that are one small constant, or another input, at all uses of these bodies."""
        taken: dict[int, Array | int] = {}
        seen: dict[object, int] = {}
        columns = list(zip(*uses, strict=True))[self.skipped :]
        for position, column in list(enumerate(columns))[self.states :]:
            is_item, constant = position < self.states + self.items, constants.get(column[0])
            if not is_item and constant is not None and constant.size <= SMALL and len(set(column)) == 1:
                taken[position] = constant
            elif (first := seen.setdefault((is_item, column), position)) != position:
                taken[position] = first
        return taken


def propagate_constants(
    function: Function, bodies: Bodies, known: Mapping[int, Array | int] = {}
) -> Function:
    """A function without the inputs in `known`. Each is a constant, or the position of an equal input."""
    copies, uses = first_copies(function), collections.defaultdict(list)
    same = copies | {slot: other for slot, other in known.items() if type(other) is int}
    constants = {**function.constants, **{slot: array for slot, array in known.items() if slot not in same}}
    steps = [
        step._replace(params=bodies.params(step.params)) if step.operation in _NESTING else step
        for step in function.steps
    ]
    for step in steps:
        if step.operation in _NESTING:
            uses[_Nest.of(step)].append([same.get(slot, slot) for slot in step.args])
    inner = {}
    for nest, rows in uses.items():
        taken = nest.agreed(rows, constants)
        inner[nest] = [propagate_constants(body, bodies, taken) for body in nest.bodies], taken

    def run(inputs: list[Node]) -> Values:
        values = function.slots([None] * function.arity)
        for slot, value in [*zip(kept, inputs, strict=True), *constants.items()]:
            values[slot] = value
        for slot, other in same.items():
            values[slot] = values[other]
        for step in steps:
            operation, params = step.operation, step.params
            args: Values = [values[slot] for slot in step.args]
            if operation in _NESTING:
                nest = _Nest.of(step)
                changed, taken = inner[nest]
                args = [arg for position, arg in enumerate(args, -nest.skipped) if position not in taken]
                if operation is control.cond:
                    params = {"branches": tuple(changed)}
                else:
                    items = nest.items - sum(i < nest.states + nest.items for i in taken)
                    params = {**params, "body": changed[0], "items": items}
            elif operation is p.slice_at or operation is p.update_at:
                operation, args, params = _at_offsets(step, args)
            place = slice(step.results[0], step.results[-1] + 1)
            values[place] = applied(operation, args, params, function.specs[place])
        return [values[slot] for slot in function.outputs]

    kept = [slot for slot in range(function.arity) if slot not in known]
    return close_over(run, [function.specs[slot] for slot in kept])[0]
