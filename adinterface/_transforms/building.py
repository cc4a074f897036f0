"""Applying the operations to flat lists of arrays, for the rules and for the public functions alike."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeAlias

from adinterface._ir.function import Function, Step
from adinterface._ir.operation import Operation
from adinterface._ir.recorder import derive, record
from adinterface._libraries import Array, Spec

Arrays: TypeAlias = Sequence[Array]
Derivatives: TypeAlias = Sequence[Array | None]
"""Tangents or cotangents, with `None` for a zero."""


def specs_of(arrays: Iterable[Array]) -> list[Spec]:
    return [Spec(tuple(array.shape), array.dtype) for array in arrays]


def rows_of(arrays: Iterable[Array]) -> list[Spec]:
    return [Spec(tuple(array.shape[1:]), array.dtype) for array in arrays]


def parted(arrays: Arrays, *counts: int) -> list[list[Array]]:
    """Consecutive lists of these lengths, and the rest."""
    parts, start = [], 0
    for count in counts:
        parts.append(list(arrays[start : start + count]))
        start += count
    return [*parts, list(arrays[start:])]


def _without_repeats(body: Function) -> Function:
    """A body that computes nothing twice, since each copy would have its own residual and its own total."""
    seen: dict[Hashable, int] = {}
    same, steps = list(range(len(body.specs))), []
    for operation, slots, params, results in body.steps:
        args = tuple(same[slot] for slot in slots)
        if not isinstance(operation, Operation):
            same[results[0]] = seen.setdefault((operation, args, *params.items()), results[0])
        steps.append(Step(operation, args, params, results))
    if all(first == slot for slot, first in enumerate(same)):
        return body
    merged = Function(body.arity, body.specs, body.constants, steps, ())
    return merged.cut(range(body.arity), [same[slot] for slot in body.outputs])


def tidy_scan(
    scan: Operation,
    body: Function,
    state: Arrays,
    xs: Arrays,
    captured: Arrays,
    length: int,
    reverse: bool = False,
) -> list[Array]:
    """`scan`, with what does not vary from step to step done once, and without the arguments left unread."""
    body, states, end = _without_repeats(body), len(state), len(state) + len(xs)
    moving = [i for i in range(states) if body.outputs[i] != i]
    steady = [i for i in range(states) if body.outputs[i] == i] + list(range(end, body.arity))
    once, repeated = {*steady, *body.constants}, []
    for step in body.steps:
        # An operation may call back into Python, whose answer need not be the same twice.
        if once.issuperset(step.args) and not isinstance(step.operation, Operation):
            once.update(step.results)
        else:
            repeated.append(step)
    outputs = [body.outputs[i] for i in moving] + list(body.outputs[states:])
    read = {*outputs, *(slot for step in repeated for slot in step.args)}
    for step in reversed(body.steps):
        # A broadcast costs nothing where it is read, and a pass over memory if it is stored.
        if step.operation.name == "broadcast_to" and step.results[0] in read & once:
            read.remove(step.results[0])
            read.add(step.args[0])
    hoisted = sorted(read & once - body.constants.keys())
    items = [i for i in range(states, end) if i in read]
    args = [*state, *xs, *captured]
    results = list(state)
    if outputs:
        found = scan(
            *(args[i] for i in [*moving, *items]),
            *body.cut(steady, hoisted)(*(args[i] for i in steady)),
            body=body.cut([*moving, *items, *hoisted], outputs),
            length=length,
            states=len(moving),
            items=len(items),
            reverse=reverse,
        )
        for i, result in zip(moving, found, strict=False):
            results[i] = result
        results += found[len(moving) :]
    return results


def scanned(
    scan: Operation,
    step: Callable[..., Arrays],
    state: Arrays,
    xs: Arrays,
    length: int,
    reverse: bool = False,
) -> list[Array]:
    """A scan of `step(*state, *rows)`, which may close over traced arrays."""
    body, captured = record(step, [*specs_of(state), *rows_of(xs)])
    return tidy_scan(scan, body, state, xs, captured, length, reverse)


def looped(
    loop: Operation,
    condition: Callable[..., Array],
    step: Callable[..., Arrays],
    state: Arrays,
    given: Arrays = (),
) -> list[Array]:
    """The state after `while condition(*state): state = step(*state, *given)`.

    Work on what `step` closes over may be done even if it never runs; that on what it is `given` is not.
    """

    def turn(_: Array, *before: Array) -> Arrays:
        after = step(*before)
        return [condition(*after), *after]

    args = [condition(*state), *state, *given]
    body, captured = record(turn, specs_of(args))
    return loop(*args, *captured, body=body)[1:]


def branched(cond: Operation, predicate: Array, side: Callable[..., Arrays], operands: Arrays) -> list[Array]:
    """`side(bool(predicate), *operands)`, for a function that closes over nothing traced."""
    branches = tuple(derive(functools.partial(side, taken), specs_of(operands)) for taken in (False, True))
    return cond(predicate, *operands, branches=branches) if branches[0].outputs else []


def joined(
    recorded: Sequence[tuple[Function, Arrays]], count: int
) -> tuple[tuple[Function, ...], list[Array]]:
    """Functions of the same `count` inputs, made to take all that any of them captures, and those arrays."""
    captured = [array for _, arrays in recorded for array in arrays]
    specs, start, functions = specs_of(captured), 0, []
    for function, arrays in recorded:
        spare = range(len(function.specs), len(function.specs) + len(specs))
        inputs = [*range(count), *spare[:start], *range(count, function.arity), *spare[start + len(arrays) :]]
        wider = Function(function.arity, [*function.specs, *specs], function.constants, function.steps, ())
        functions.append(wider.cut(inputs, function.outputs))
        start += len(arrays)
    return tuple(functions), captured
