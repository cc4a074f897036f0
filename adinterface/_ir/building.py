"""Loops and branches from Python functions of flat lists of arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from adinterface._ir.control import cond, while_loop
from adinterface._ir.function import Function
from adinterface._ir.operation import Arrays, specs_of
from adinterface._ir.recorder import derive, record
from adinterface._libraries import Array


def looped(
    condition: Callable[..., Array],
    step: Callable[..., Arrays],
    state: Arrays,
    given: Arrays = (),
) -> list[Array]:
    """The state after `while condition(*state): state = step(*state, *given)`.

    Work on what `step` closes over may be done even if it never runs; that on what it is `given` is not.
    """

    def iteration(_: Array, *before: Array) -> Arrays:
        after = step(*before)
        return [condition(*after), *after]

    args = [condition(*state), *state, *given]
    body, captured = record(iteration, specs_of(args))
    return while_loop(*args, *captured, body=body)[1:]


def branched(predicate: Array, side: Callable[..., Arrays], operands: Arrays) -> list[Array]:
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
