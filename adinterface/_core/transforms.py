"""Differentiating and batching a recorded function, by walking its steps with each one's rule.

All of these take NumPy arrays, traced arrays or a mixture, so inside a recording they give another function.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol, cast

import numpy as np

from adinterface._core.scope import innermost, recording
from adinterface._ir.function import Function, Step
from adinterface._ir.operation import Operation, Pull, bits_of
from adinterface._ir.primitive import PRIMITIVES, Params, Primitive
from adinterface._libraries import Array, Spec, is_inexact

# Below this size, a pass over a whole array costs no more than finding a part of it.
_LONG = 64


def expanded(primitive: Primitive, args: Sequence[Spec], params: Params) -> Function:
    """A primitive's default, as a function of arguments like `args`."""
    from adinterface._ir.recorder import record  # The recorder differentiates with this module.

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


class _Totals:
    """The cotangent of each slot so far.

    The cotangent of a read is a patch: a function that adds it to a total, at the cost of the part.
    """

    def __init__(self, specs: Sequence[Spec], start: Mapping[int, Array], near: Sequence[Array]) -> None:
        self._specs, self._near = specs, near
        self._sums = dict(start)
        self._patches: dict[int, list[Callable[[Array], Array]]] = {}

    def holds(self, slot: int) -> bool:
        return slot in self._sums or slot in self._patches

    def add(self, slot: int, part: Array) -> None:
        self._sums[slot] = PRIMITIVES["add"](self._sums[slot], part) if slot in self._sums else part

    def pop(self, slot: int) -> Array | None:
        total = self._sums.pop(slot, None)
        for patch in self._patches.pop(slot, ()):
            total = patch(zeros(self._specs[slot], *self._near) if total is None else total)
        return total

    def defer(self, step: Step, operands: Sequence[Array]) -> bool:
        """Take a step's pullback as patches, if it is a read of a part, or a reshape with only patches."""
        name, source, result, params = step.operation.name, step.args[0], step.results[0], step.params
        outer, inner = self._specs[source].shape, self._specs[result].shape
        patches: list[Callable[..., Array]]
        if name == "reshape" and result not in self._sums:
            reshape = PRIMITIVES["reshape"]
            patches = [
                lambda total, patch=patch: reshape(patch(reshape(total, shape=inner)), shape=outer)
                for patch in self._patches.pop(result)
            ]
        elif name == "take":
            dy = self.pop(result)
            patches = [lambda total: PRIMITIVES["add_rows"](total, dy, *operands)]
        elif name == "slice_at" or (name == "slice" and math.prod(outer) >= _LONG + 8 * math.prod(inner)):
            dy, read, write = self.pop(result), step.operation, PRIMITIVES[name.replace("slice", "update")]
            assert dy is not None
            patches = [lambda total: write(total, read(total, *operands, **params) + dy, *operands, **params)]
        else:
            return False
        self._patches.setdefault(source, []).extend(patches)
        return True


class Pullback(Protocol):
    def __call__(
        self, cotangents: Sequence[Array | None], start: Mapping[int, Array] = ..., /
    ) -> list[Array | None]:
        """A `Pull`, which adds the cotangents of some inputs to the running totals in `start`."""


def linearise(
    function: Function, args: Sequence[Array], wanted: Sequence[int]
) -> tuple[list[Array], Pullback]:
    """The outputs at `args`, and their pullback to the inputs at the positions `wanted`."""
    values, active, tape = function.with_constants(args), set(wanted), []
    for step in function.steps:
        operation, slots, params, results = step
        operands = [values[slot] for slot in slots]
        positions = tuple(position for position, slot in enumerate(slots) if slot in active)
        if isinstance(operation, Operation):
            bits = bits_of(positions)
            moved = [bool(bits & own) for own in operation.sources(len(slots), len(results), params)]
        else:
            moved = [bool(positions) and operation.differentiable]
        followed = [
            s for s, m in zip(results, moved, strict=True) if m and is_inexact(function.specs[s].dtype)
        ]
        if followed:
            found, pull = _linearise_step(operation, operands, positions, params)
            tape.append((step, operands[1:], pull, positions))
            active.update(followed)
        else:
            found = _results(operation, operands, params)
        values[results[0] : results[-1] + 1] = found

    def pull_all(
        cotangents: Sequence[Array | None], start: Mapping[int, Array] = {}, /
    ) -> list[Array | None]:
        totals = _Totals(function.specs, start, cotangents)

        def add(slots: Sequence[int], parts: Sequence[Array | None]) -> None:
            for slot, part in zip(slots, parts, strict=True):
                if part is not None and slot in active:
                    totals.add(slot, part)

        add(function.outputs, cotangents)
        for step, offsets, pull, positions in reversed(tape):
            if not any(map(totals.holds, step.results)) or totals.defer(step, offsets):
                continue
            given, parents = [totals.pop(slot) for slot in step.results], [step.args[i] for i in positions]
            if isinstance(step.operation, Operation) and step.operation.accumulates:
                running = {i: totals.pop(step.args[i]) for i in positions if totals.holds(step.args[i])}
                add(parents, cast(Pullback, pull)(given, running))
            else:
                add(parents, pull(given))
        return [totals.pop(slot) for slot in wanted]

    return [values[slot] for slot in function.outputs], pull_all


def zeros(spec: Spec, *near: Array) -> Array:
    """Zeros that take no memory, traced in the running recording or else with the traced arrays in `near`."""
    scope, zero = recording() or innermost(near), np.zeros((), spec.dtype)
    return PRIMITIVES["broadcast_to"](zero if scope is None else scope.constant(zero), shape=spec.shape)


def push_by_transposing(
    pull: Pull, results: Sequence[Spec], tangents: Sequence[Array | None]
) -> Sequence[Array | None]:
    """The tangents of the results of a pullback, which is linear, as its own pullback at zero."""
    from adinterface._ir.recorder import record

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
    transpose = linearise(function, [*map(zeros, specs), *captured], range(len(specs)))[1]
    pushed = dict(zip(moving, transpose(given), strict=True))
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


def _first_row(batch: Array) -> Array:
    return batch[0] if batch.shape[0] else zeros(Spec(batch.shape[1:], batch.dtype))


def batch_some(
    function: Function, args: Sequence[Array], batched: Sequence[bool]
) -> tuple[list[Array], list[bool]]:
    """The outputs for a batch, and whether each has its first axis, which it lacks if it cannot vary."""
    values, flags = function.with_constants(args), function.slots(batched, False)
    for operation, slots, params, results in function.steps:
        operands, varying = [values[slot] for slot in slots], [flags[slot] for slot in slots]
        place = slice(results[0], results[-1] + 1)
        if not any(varying):
            values[place] = _results(operation, operands, params)
            continue
        reads = (
            operation.reads(len(slots), len(results), params) if isinstance(operation, Operation) else [-1]
        )
        bits = bits_of(position for position, flag in enumerate(varying) if flag)
        flags[place] = [bool(bits & own) for own in reads]
        found = zip(batch_step(operation, operands, varying, params), flags[place], strict=True)
        values[place] = [result if flag else _first_row(result) for result, flag in found]
    return [values[slot] for slot in function.outputs], [flags[slot] for slot in function.outputs]


def batch(function: Function, args: Sequence[Array], batched: Sequence[bool]) -> list[Array]:
    """The outputs for each row of the `batched` arguments, stacked."""
    size = next(len(arg) for arg, flag in zip(args, batched, strict=True) if flag)
    return [stacked(*pair, size) for pair in zip(*batch_some(function, args, batched), strict=True)]
