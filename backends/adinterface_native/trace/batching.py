"""Batching: each tracer stands for one row of an array with an extra first axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from adinterface.extend import PRIMITIVES, Primitive, Region, Value
from adinterface_native.trace.tracers import Engine, Params, Trace, Tracer

Shape = tuple[int, ...]


def _shifted(axes: Sequence[int]) -> Shape:
    return tuple(axis + 1 for axis in axes)


_PARAMS: dict[str, Callable[[Any, int], Any]] = {
    "axes": lambda axes, size: _shifted(axes),
    "axis": lambda axis, size: axis + 1,
    "shape": lambda shape, size: (size, *shape),
    "region": lambda region, size: Region((range(size), *region.axes)),
}
# These act on a batch as on one array, once their parameters allow for the new axis.
_SHIFTS = frozenset(
    [
        "reshape",
        "flip",
        "concat",
        "slice",
        "embed",
        "update",
        "sum",
        "max",
        "min",
        "argmax",
        "argmin",
        "cumulative_sum",
    ]
)


class Batch(Trace):
    def __init__(self, engine: Engine, size: int) -> None:
        super().__init__()
        self.engine = engine
        self.size = size

    def row(self, batch: Value) -> Tracer:
        return Tracer(self, batch, -1, batch.shape[1:], batch.dtype)

    def _do(self, name: str, *args: Value, **params: Any) -> Value:
        return self.engine.apply(PRIMITIVES[name], args, params)

    def _reshape(self, value: Value, shape: Shape) -> Value:
        return value if value.shape == shape else self._do("reshape", value, shape=shape)

    def _swap(self, value: Value, axis: int = 1) -> Value:
        axes = list(range(len(value.shape)))
        axes[0], axes[axis] = axis, 0
        return self._do("permute_dims", value, axes=tuple(axes))

    def stacked(self, value: Value) -> Value:
        """The whole batch of a value, which need not vary along it."""
        if self.owns(value):
            return value.inner
        return self._do("broadcast_to", value, shape=(self.size, *value.shape))

    def _aligned(self, value: Value, rank: int) -> Value:
        """A value that broadcasts against batches of rows with `rank` axes."""
        if not self.owns(value):
            return value
        return self._reshape(value.inner, (self.size, *(1,) * (rank - len(value.shape)), *value.shape))

    def process(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Value:
        return self.row(self._whole(primitive, args, params))

    def _whole(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Value:
        name, apply = primitive.name, self.engine.apply
        shape = primitive.abstract(*args, **params)[0]
        if name == "matmul" and len(shape) == 2 and self.owns(args[0]) != self.owns(args[1]):
            return self._one_product(*args)
        if primitive.elementwise or name == "matmul":
            return apply(primitive, [self._aligned(arg, len(shape)) for arg in args], params)
        if name == "broadcast_to":
            return self._do(name, self._aligned(args[0], len(shape)), shape=(self.size, *shape))
        if name == "permute_dims":
            return self._do(name, args[0].inner, axes=(0, *_shifted(params["axes"])))
        if name in ("take", "scatter_add") and not self.owns(args[1]):
            return self._swap(apply(primitive, (self._swap(args[0].inner), args[1]), params))
        if name in _SHIFTS:
            params = {key: _PARAMS[key](value, self.size) for key, value in params.items()}
        elif not primitive.batches:
            return self._row_by_row(primitive, args, params)
        return apply(primitive, [self.stacked(arg) for arg in args], params)

    def _one_product(self, a: Value, b: Value) -> Value:
        """A batch of matrices times one matrix, as a single large product."""
        size, (rows, inner), columns = self.size, a.shape, b.shape[1]
        if self.owns(a):
            product = self._do("matmul", self._reshape(a.inner, (size * rows, inner)), b)
            return self._reshape(product, (size, rows, columns))
        product = self._do("matmul", a, self._reshape(self._swap(b.inner), (inner, size * columns)))
        return self._swap(self._reshape(product, (rows, size, columns)))

    def _row_by_row(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Value:
        rows = []
        for i in range(self.size):
            row = [
                self._do("slice", arg.inner, region=Region.along(arg.inner.shape, 0, i))
                if self.owns(arg)
                else arg
                for arg in args
            ]
            result = self.engine.apply(primitive, row, params)
            rows.append(self._do("reshape", result, shape=(1, *result.shape)))
        return self._do("concat", *rows, axis=0)
