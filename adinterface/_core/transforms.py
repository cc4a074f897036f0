"""Differentiating and batching a recorded function, by walking its steps with each one's rule.

All of these take NumPy arrays, traced arrays or a mixture, so inside a recording they give another function.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from adinterface._core.function import Function
from adinterface._core.operation import Operation, Pull
from adinterface._core.primitive import PRIMITIVES, Params, Primitive
from adinterface._libraries import Array, Spec, is_inexact


def expanded(primitive: Primitive, args: Sequence[Spec], params: Params) -> Function:
    """A primitive's default, as a function of arguments like `args`."""
    from adinterface._core.recording import record  # The recorder differentiates with this module.

    default = primitive.default
    assert default is not None, primitive
    return record(lambda *arrays: [default(*arrays, **params)], [Spec(a.shape, a.dtype) for a in args])[0]


def _results(operation: Primitive | Operation, args: Sequence[Array], params: Params) -> Sequence[Array]:
    results = operation(*args, **params)
    return results if isinstance(operation, Operation) else [results]


def _linearise_step(
    operation: Primitive | Operation, args: Sequence[Array], wanted: Sequence[int], params: Params
) -> tuple[Sequence[Array], Pull]:
    if isinstance(operation, Operation):
        return operation.linearise(args, wanted, params)
    if not operation.has_rule:
        return linearise(expanded(operation, args, params), args, wanted)
    y = operation(*args, **params)
    return [y], lambda dy: operation._cotangents(dy[0], y, args, wanted, params)


def linearise(function: Function, args: Sequence[Array], wanted: Sequence[int]) -> tuple[list[Array], Pull]:
    """The outputs at `args`, and their pullback to the inputs at the positions `wanted`."""
    values, active, tape = function.with_constants(args), set(wanted), []
    for operation, slots, params, results in function.steps:
        operands = [values[slot] for slot in slots]
        positions = tuple(position for position, slot in enumerate(slots) if slot in active)
        if isinstance(operation, Operation):
            bits = sum(1 << position for position in positions)
            moved = [bool(bits & own) for own in operation.sources(len(slots), len(results), params)]
        else:
            moved = [bool(positions) and operation.differentiable]
        followed = [
            s for s, m in zip(results, moved, strict=True) if m and is_inexact(function.specs[s].dtype)
        ]
        if followed:
            found, pull = _linearise_step(operation, operands, positions, params)
            tape.append((pull, [slots[position] for position in positions], results))
            active.update(followed)
        else:
            found = _results(operation, operands, params)
        values[results[0] : results[-1] + 1] = found

    def pull_all(cotangents: Sequence[Array | None]) -> list[Array | None]:
        totals: dict[int, Array] = {}

        def add(slots: Sequence[int], parts: Sequence[Array | None]) -> None:
            for slot, part in zip(slots, parts, strict=True):
                if part is not None and slot in active:
                    totals[slot] = PRIMITIVES["add"](totals[slot], part) if slot in totals else part

        add(function.outputs, cotangents)
        for pull, parents, results in reversed(tape):
            if any(slot in totals for slot in results):
                add(parents, pull([totals.pop(slot, None) for slot in results]))
        return [totals.get(slot) for slot in wanted]

    return [values[slot] for slot in function.outputs], pull_all


def push_by_transposing(
    pull: Pull, results: Sequence[Spec], tangents: Sequence[Array | None]
) -> Sequence[Array | None]:
    """The tangents of the results of a pullback, which is linear, as its own pullback at zero."""
    from adinterface._core.recording import record

    moving = [position for position, spec in enumerate(results) if is_inexact(spec.dtype)]
    given: list[Array] = []

    def body(*cotangents: Array) -> list[Array]:
        placed = dict(zip(moving, cotangents, strict=True))
        pairs = zip(pull([placed.get(position) for position in range(len(results))]), tangents, strict=True)
        kept = [(part, tangent) for part, tangent in pairs if part is not None and tangent is not None]
        given.extend(tangent for _, tangent in kept)
        return [part for part, _ in kept]

    specs = [results[position] for position in moving]
    function, captured = record(body, specs)
    zeros = [np.broadcast_to(np.zeros((), spec.dtype), spec.shape) for spec in specs]
    pushed = dict(
        zip(moving, linearise(function, [*zeros, *captured], range(len(zeros)))[1](given), strict=True)
    )
    return [pushed.get(position) for position in range(len(results))]


def stacked(array: Array, is_batched: bool, size: int) -> Array:
    """An array with the first axis of a batch, along which it need not vary."""
    return array if is_batched else PRIMITIVES["broadcast_to"](array, shape=(size, *array.shape))


def batch_step(
    operation: Primitive | Operation, args: Sequence[Array], batched: Sequence[bool], params: Params
) -> Sequence[Array]:
    """One application to a batch: the results have a new first axis, as the `batched` arguments have."""
    pairs = list(zip(args, batched, strict=True))
    if isinstance(operation, Operation):
        if (results := operation.batch(args, batched, params)) is not None:
            return results
    elif (
        operation._batch is not None
        and (result := operation._batch(operation, args, batched, params)) is not None
    ):
        return [result]
    elif operation.default is not None:
        specs = [Spec(arg.shape[flag:], arg.dtype) for arg, flag in pairs]
        return batch(expanded(operation, specs, params), args, batched)
    size = next(len(arg) for arg, flag in pairs if flag)
    rows = [
        _results(operation, [arg[i] if flag else arg for arg, flag in pairs], params) for i in range(size)
    ]
    return [np.stack(parts) for parts in zip(*rows, strict=True)]


def batch_some(
    function: Function, args: Sequence[Array], batched: Sequence[bool]
) -> tuple[list[Array], list[bool]]:
    """The outputs for a batch, and whether each has its first axis, which it lacks if it cannot vary."""
    values, flags = function.with_constants(args), function.slots(batched, False)
    for operation, slots, params, results in function.steps:
        operands, varying = [values[slot] for slot in slots], [flags[slot] for slot in slots]
        place = slice(results[0], results[-1] + 1)
        if any(varying):
            values[place], flags[place] = (
                batch_step(operation, operands, varying, params),
                [True] * len(results),
            )
        else:
            values[place] = _results(operation, operands, params)
    return [values[slot] for slot in function.outputs], [flags[slot] for slot in function.outputs]


def batch(function: Function, args: Sequence[Array], batched: Sequence[bool]) -> list[Array]:
    """The outputs for each row of the `batched` arguments, stacked."""
    size = next(len(arg) for arg, flag in zip(args, batched, strict=True) if flag)
    return [stacked(*pair, size) for pair in zip(*batch_some(function, args, batched), strict=True)]
