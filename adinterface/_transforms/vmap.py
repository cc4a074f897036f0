"""Batching (vmap): each tracer stands for one row of an array with an extra first axis."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from adinterface._core.backend import Value, Values
from adinterface._ir import rules
from adinterface._ir.function import Function
from adinterface._ir.operation import Arrays, Operation, bits_of
from adinterface._ir.primitive import Params, Primitive, zeros
from adinterface._ir.recorder import expanded
from adinterface._ir.tracing import ON_ARRAYS, Trace, Tracer
from adinterface._libraries import Array, Spec
from adinterface._primitives.shapes import broadcast_to


def stacked(array: Array, is_batched: bool, size: int) -> Array:
    """An array with the first axis of a batch, along which it need not vary."""
    return array if is_batched else broadcast_to(array, shape=(size, *array.shape))


def varying(operation: Operation, batched: Sequence[bool], results: int, params: Params) -> list[bool]:
    """Whether each result may differ from row to row."""
    bits = bits_of(position for position, flag in enumerate(batched) if flag)
    return [bool(bits & own) for own in operation.reads(len(batched), results, params)]


def _first_row(batch: Array) -> Array:
    return batch[0] if batch.shape[0] else zeros(Spec(batch.shape[1:], batch.dtype))


class Batch(Trace):
    """A tracer's inner value is the whole batch."""

    has_values = False

    def row(self, batch: Value) -> Tracer:
        return Tracer(self, batch, None, batch.shape[1:], batch.dtype)

    def process(self, primitive: Primitive, args: Values, params: Params) -> Value:
        values, batched = [*map(self.lower, args)], [*map(self.owns, args)]
        return self.row(primitive.batch(self.interpreter.backend, values, batched, params))

    def operate(self, operation: Operation, args: Values, params: Params) -> Values:
        backend, batched = self.interpreter.backend, [*map(self.owns, args)]
        results = operation.batch(backend, [*map(self.lower, args)], batched, params)
        return [
            self.row(y) if flag else rules.on_values(backend, lambda one: map(_first_row, one), [y])[0]
            for y, flag in zip(results, varying(operation, batched, len(results), params), strict=True)
        ]


def vmap_some(function: Function, args: Arrays, batched: Sequence[bool]) -> tuple[list[Array], list[bool]]:
    """The outputs for a batch, and whether each has its first axis, which it lacks if it cannot vary."""
    trace = Batch(ON_ARRAYS)
    inputs = [trace.row(arg) if flag else arg for arg, flag in zip(args, batched, strict=True)]
    outputs = ON_ARRAYS.run(function, inputs, differentiates=False)
    return [*map(trace.lower, outputs)], [*map(trace.owns, outputs)]


@rules.registers("vmap", "function")
def vmap(function: Function, args: Arrays, batched: Sequence[bool]) -> list[Array]:
    """The outputs for each row of the `batched` arguments, stacked. As `vjp`, it takes arrays of any kind."""
    size = rules.batch_size(args, batched)
    return [stacked(*pair, size) for pair in zip(*vmap_some(function, args, batched), strict=True)]


@rules.registers("vmap", "step")
def _of_step(step: Primitive | Operation, args: Arrays, batched: Sequence[bool], params: Params) -> Arrays:
    """By its own rule, or else by its default, or else row by row."""
    if isinstance(step, Operation):
        if (results := step._vmap(args, batched, params)) is not None:
            return results
    elif step._batch is not None and (result := step._batch(step, args, batched, params)) is not None:
        return [result]
    elif step.default is not None:
        return vmap(expanded(step, rules.rows(args, batched), params), args, batched)
    pairs = list(zip(args, batched, strict=True))
    rows = [
        step(*[arg[i] if flag else arg for arg, flag in pairs], **params)
        for i in range(rules.batch_size(args, batched))
    ]
    return [*map(np.stack, zip(*rows, strict=True) if isinstance(step, Operation) else [rows])]
