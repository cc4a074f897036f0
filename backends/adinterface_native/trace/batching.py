"""Batching: each tracer stands for one row of an array with an extra first axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from adinterface.extend import PRIMITIVES, Operation, Primitive, Value, Values, batch_values
from adinterface_native.trace.tracers import Params, Trace, Tracer

if TYPE_CHECKING:
    from adinterface_native._backend import NativeBackend


class Batch(Trace):
    def __init__(self, engine: NativeBackend, size: int) -> None:
        super().__init__()
        self.engine = engine
        self.size = size

    def row(self, batch: Value) -> Tracer:
        return Tracer(self, batch, -1, batch.shape[1:], batch.dtype)

    def stacked(self, value: Value) -> Value:
        """The whole batch of a value, which need not vary along it."""
        if self.owns(value):
            return value.inner
        return self.engine.apply(PRIMITIVES["broadcast_to"], (value,), {"shape": (self.size, *value.shape)})

    def process(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Value:
        return self.operate(self.engine, primitive, args, params)[0]

    def operate(
        self, engine: NativeBackend, operation: Primitive | Operation, args: Values, params: Params
    ) -> Values:
        batched = [self.owns(arg) for arg in args]
        values = [arg.inner if flag else arg for arg, flag in zip(args, batched, strict=True)]
        return [*map(self.row, batch_values(self.engine, operation, values, batched, params))]
