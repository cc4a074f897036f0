"""MyGrad behind the backend protocol. A value is a NumPy array, or a tensor if it depends on the inputs."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import mygrad as mg
import numpy as np

from adinterface.extend import (
    Backend,
    FlatFunction,
    Kernel,
    Primitive,
    Region,
    UnsupportedError,
    Value,
    Values,
    ValuesMap,
)

_SAME_NAME = "add subtract multiply divide negative square sqrt exp expm1 log log1p abs matmul"
_TRIGONOMETRIC = "sin", "cos", "tan", "sinh", "cosh", "tanh"


def _data(value: Value) -> Any:
    return np.asarray(value.data if isinstance(value, mg.Tensor) else value)


def _update(x: Value, part: Value, region: Region) -> Value:
    # MyGrad's own assignment rewrites the graph of every view, so the new elements are picked instead.
    positions = np.arange(x.size).reshape(x.shape)
    positions[region.key] = x.size + np.arange(part.size).reshape(part.shape)
    return mg.concatenate([mg.ravel(x), mg.ravel(part)])[positions]


def _scatter_add(rows: Value, indices: Value, size: int) -> Value:
    chosen = (np.arange(size)[:, None] == indices).astype(rows.dtype)
    return mg.einsum("ij,j...->i...", chosen, rows)


def _better_of(wins: np.ufunc) -> Kernel:
    """`maximum` or `minimum`. At a tie adinterface gives half to each argument, and MyGrad gives nothing."""

    def kernel(a: Value, b: Value) -> Value:
        first, second = _data(a), _data(b)
        chosen = mg.where(wins(first, second) | np.isnan(first), a, b)
        return mg.where((first == second) & np.isfinite(first), mg.add(a, b) / first.dtype.type(2), chosen)

    return kernel


def _extreme(reduce: Callable[..., Any]) -> Kernel:
    """`max` or `min`, as the mean of the equal extremes. MyGrad would give all to the first of them."""

    def kernel(x: Value, axes: tuple[int, ...]) -> Value:
        chosen = (x.data == reduce(x.data, axes, keepdims=True)) | np.isnan(x.data)
        total = mg.sum(mg.where(chosen, x, x.dtype.type(0)), axes, keepdims=True)
        return total / chosen.sum(axes, x.dtype, keepdims=True)

    return kernel


_KERNELS: dict[str, Kernel] = {
    **{name: getattr(mg, name) for name in (*_SAME_NAME.split(), *_TRIGONOMETRIC)},
    **{f"a{name}": getattr(mg, f"arc{name}") for name in _TRIGONOMETRIC},
    "astype": lambda x, dtype: mg.positive(x, dtype=dtype),
    "atan2": mg.arctan2,
    "broadcast_to": mg.broadcast_to,
    "concat": lambda *parts, axis: mg.concatenate(parts, axis),
    "cumulative_sum": mg.cumsum,
    "flip": lambda x, axes: x[tuple(slice(None, None, -1 if i in axes else 1) for i in range(x.ndim))],
    "logaddexp": mg.logaddexp,
    "max": _extreme(np.max),
    "maximum": _better_of(np.greater),
    "min": _extreme(np.min),
    "minimum": _better_of(np.less),
    "permute_dims": lambda x, axes: mg.transpose(x, axes),
    "pow": mg.power,
    "reshape": lambda x, shape: mg.reshape(x, shape),
    "scatter_add": _scatter_add,
    "sigmoid": lambda x: mg.exp(-mg.logaddexp(x.dtype.type(0), -x)),
    "slice": lambda x, region: x[region.key],
    "sum": lambda x, axes: mg.sum(x, axes, keepdims=True),
    "take": lambda x, indices: x[indices],
    "update": _update,
    "where": mg.where,
}


class _Running(threading.local):
    differentiates = False


_RUNNING = _Running()


class MyGradBackend(Backend):
    def to_array(self, value: Value) -> Any:
        return _data(value)

    def dtype(self, value: Value) -> Any:
        return value.dtype

    def kernel(self, primitive: Primitive) -> Kernel | None:
        own = _KERNELS.get(primitive.name)
        if own is None and primitive.default is not None:
            return None

        def kernel(*args: Value, **params: Any) -> Value:
            kind = primitive.abstract(*args, **params)[1].kind
            is_followed = any(isinstance(arg, mg.Tensor) for arg in args)
            if not is_followed or not primitive.differentiable or kind in "biu":
                return primitive.numpy(*map(_data, args), **params)
            if kind == "c":
                raise UnsupportedError("MyGrad has no complex numbers.\nUse another backend.")
            if own is None:
                raise UnsupportedError(f"MyGrad has no {primitive.name}.\nUse another backend.")
            return own(*args, **params)

        return kernel

    def _run(self, function: FlatFunction, inputs: Values) -> tuple[Values, Values, Values]:
        if _RUNNING.differentiates:
            raise UnsupportedError("MyGrad cannot differentiate a derivative.\nUse another backend.")
        if any(x.dtype.kind == "c" for x in inputs):
            raise UnsupportedError("MyGrad has no complex numbers.\nUse another backend.")
        leaves = [mg.tensor(x) for x in inputs]
        _RUNNING.differentiates = True
        try:
            # The guard would make the caller's arrays read-only, and adinterface never writes to a value.
            with mg.mem_guard_off:
                return leaves, *function(leaves)
        finally:
            _RUNNING.differentiates = False

    def vjp(self, function: FlatFunction, inputs: Values) -> tuple[Values, Values, ValuesMap]:
        graphs = [self._run(function, inputs)]
        _, outputs, aux = graphs[0]

        def pull(cotangents: Values) -> Values:
            # A backward pass destroys its graph, so each pull after the first runs the function again.
            is_fresh = graphs and not _RUNNING.differentiates
            leaves, ends, _ = graphs.pop() if is_fresh else self._run(function, inputs)
            with mg.mem_guard_off, np.errstate(all="ignore"):
                pairs = zip(ends, cotangents, strict=True)
                sum(
                    (mg.sum(y * dy) for y, dy in pairs if isinstance(y, mg.Tensor)), mg.tensor(0.0)
                ).backward()
            return [leaf.grad for leaf in leaves]

        return [_data(y) for y in outputs], [_data(value) for value in aux], pull
