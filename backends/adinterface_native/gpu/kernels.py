"""The primitives on CuPy arrays. None of them copies an array to the host or waits for the GPU."""

from __future__ import annotations

import functools
import math
from types import SimpleNamespace
from typing import Any

import cupy
import numpy as np

from adinterface.extend import PRIMITIVES, Array, Kernel, Primitive, Region, Shape, Values
from adinterface_native.gpu import linalg
from adinterface_native.gpu.devices import on_device


class _Namespace:
    """CuPy as the Array API namespace from which most primitives take their kernels."""

    linalg = SimpleNamespace(
        **{name: getattr(cupy.linalg, name) for name in ("det", "eigh", "qr", "slogdet", "svd")},
        cholesky=linalg.cholesky,
        pinv=linalg.pinv,
        solve=linalg.solve,
    )

    def __getattr__(self, name: str) -> Any:
        return getattr(cupy, name)


def _complex(real: Array, imaginary: Array) -> Array:
    shape, dtype = PRIMITIVES["complex"].abstract(real, imaginary)
    result = cupy.empty(shape, dtype)
    cupy.copyto(result.real, real)
    cupy.copyto(result.imag, imaginary)
    return result


def _sign(x: Array) -> Array:
    return cupy.where(cupy.isnan(x), x, cupy.sign(x)) if x.dtype.kind == "f" else cupy.sign(x)


def _truncated(a: Array, b: Array) -> tuple[Array, Array]:
    """The exact remainder of a division towards zero, and where a division downwards differs.

    CuPy floors the rounded quotient, so that its `1.0 // 0.1` is 10 where NumPy's is 9.
    """
    rest = cupy.fmod(a, b)
    return rest, (rest != 0) & ((rest < 0) != (b < 0))


def _remainder(a: Array, b: Array) -> Array:
    if a.dtype.kind != "f":
        return cupy.remainder(a, b)
    rest, differs = _truncated(a, b)
    return cupy.copysign(cupy.where(differs, rest + b, rest), b)


def _floor_divide(a: Array, b: Array) -> Array:
    if a.dtype.kind != "f":
        return cupy.floor_divide(a, b)
    rest, differs = _truncated(a, b)
    return cupy.where(b == 0, a / b, cupy.rint((a - rest) / b) - differs)


def _shift(name: str) -> Kernel:
    """In CUDA, a shift by the width or more is undefined. In NumPy it is that many shifts by one."""

    def kernel(a: Array, b: Array) -> Array:
        shift, last = getattr(cupy, name), b.dtype.type(8 * b.dtype.itemsize - 1)
        is_beyond = (b < 0) | (b > last)
        return shift(shift(a, cupy.where(is_beyond, last, b)), is_beyond.astype(b.dtype))

    return kernel


def _special(name: str) -> Kernel:
    def kernel(*args: Array) -> Array:
        import cupyx.scipy.special

        return getattr(cupyx.scipy.special, name)(*args).astype(args[-1].dtype, copy=False)

    return kernel


def _polygamma(x: Array, order: int) -> Array:
    if not order:
        return _special("digamma")(x)
    return -((-1.0) ** order) * math.factorial(order) * _special("zeta")(x.dtype.type(order + 1), x)


def _embed(x: Array, region: Region, shape: Shape) -> Array:
    result = cupy.zeros(shape, x.dtype)
    result[region.key] = x
    return result


def _update(x: Array, part: Array, region: Region) -> Array:
    result = x.copy()
    result[region.key] = part
    return result


def _scatter_add(rows: Array, indices: Array, size: int) -> Array:
    # The GPU adds atomically only to floats and wide integers. Unsigned sums wrap to the right signed ones.
    if rows.dtype.kind == "c":
        return _complex(_scatter_add(rows.real, indices, size), _scatter_add(rows.imag, indices, size))
    dtype = rows.dtype if rows.dtype.kind == "f" else np.dtype(np.uint64)
    result = cupy.zeros((size, *rows.shape[1:]), dtype)
    if rows.size:
        cupy.add.at(result, indices, rows.astype(dtype, copy=False))
    return result.astype(rows.dtype, copy=False)


def _last_position(indices: Array, size: int) -> Array:
    counted = cupy.zeros(size, np.uint64)
    if indices.size:
        cupy.maximum.at(counted, indices, cupy.arange(1, indices.size + 1, dtype=np.uint64))
    return counted.astype(np.int64) - 1


def _put_rows(x: Array, rows: Array, indices: Array) -> Array:
    result = x.copy()
    if rows.size:
        # Any of the rows for a repeated index may win, so they are all made the last.
        result[indices] = rows.take(_last_position(indices, len(x)).take(indices, axis=0), axis=0)
    return result


def _positions(shape: Shape, offsets: Values, region: Region, axes: Shape) -> Array:
    """Where the elements of a region that is moved by `offsets` stand in the flattened array."""
    positions, moves = cupy.zeros((), np.int64), dict(zip(axes, offsets, strict=True))
    for axis, (size, span) in enumerate(zip(shape, region.axes, strict=True)):
        if isinstance(span, range):
            positions = positions[..., None] * size + cupy.arange(span.start, span.stop, span.step)
        else:
            positions = positions * size + span
        positions = positions + moves[axis] if axis in moves else positions
    return positions


def _slice_at(x: Array, *offsets: Array, region: Region, axes: Shape) -> Array:
    return x.reshape(-1).take(_positions(x.shape, offsets, region, axes), axis=0)


def _update_at(x: Array, part: Array, *offsets: Array, region: Region, axes: Shape) -> Array:
    result = x.copy()
    result.reshape(-1)[_positions(x.shape, offsets, region, axes).reshape(-1)] = part.reshape(-1)
    return result


def _unfold(x: Array, window: Shape, stride: Shape, dilation: Shape) -> Array:
    shape = PRIMITIVES["unfold"].abstract(x, window=window, stride=stride, dilation=dilation)[0]
    lead, spatial = x.strides[: -len(window)], x.strides[-len(window) :]
    strides = [size * step for steps in (dilation, stride) for size, step in zip(spatial, steps, strict=True)]
    return cupy.ndarray(shape, x.dtype, x.data, (*lead, *strides))


def _fold(columns: Array, spatial: Shape, stride: Shape, dilation: Shape) -> Array:
    lead = columns.ndim - 2 * len(spatial)
    window = columns.shape[lead : lead + len(spatial)]
    result = cupy.zeros(columns.shape[:lead] + spatial, columns.dtype)
    windows = _unfold(result, window, stride, dilation)
    # The windows overlap, but the elements at one offset in each of them do not.
    for offset in np.ndindex(window):
        key = (slice(None),) * lead + offset
        target = windows[key]
        cupy.add(target, columns[key], out=target)
    return result


_KERNELS: dict[str, Kernel] = {
    "add_rows": lambda x, rows, indices: x + _scatter_add(rows, indices, len(x)),
    "argsort": lambda x: x.argsort(axis=-1),  # CuPy's only sort is stable.
    "astype": lambda x, dtype: x.astype(dtype, copy=False),
    "complex": _complex,
    "cumulative_sum": lambda x, axis: x.cumsum(axis=axis, dtype=x.dtype),
    "embed": _embed,
    "floor_divide": _floor_divide,
    "fold": _fold,
    "irfft": linalg.irfft,
    "last_position": _last_position,
    "polygamma": _polygamma,
    "put_rows": _put_rows,
    "remainder": _remainder,
    "rfft": linalg.rfft,
    "round": cupy.rint,
    "scatter_add": _scatter_add,
    "sigmoid": _special("expit"),
    "sign": _sign,
    "slice_at": _slice_at,
    "solve_triangular": linalg.solve_triangular,
    "stop_gradient": lambda x: x,
    "take": lambda x, indices: x.take(indices, axis=0),
    "unfold": _unfold,
    "update": _update,
    "update_at": _update_at,
    **{name: _shift(name) for name in ("bitwise_left_shift", "bitwise_right_shift")},
    **{name: _special(name) for name in ("erf", "erfc", "gammaln", "ndtri")},
}


@functools.cache
def _built_in(primitive: Primitive) -> Kernel | None:
    kernel = _KERNELS.get(primitive.name) or primitive.from_namespace(_Namespace())
    if kernel is None:
        return None

    def on_arrays(*args: Array, **params: Any) -> Array:
        if not all(arg.size for arg in args):
            shape, dtype = primitive.abstract(*args, **params)
            if 0 in shape:
                return cupy.empty(shape, dtype)
        return kernel(*map(on_device, args), **params)

    def on_arrays_and_scalars(*args: Array) -> Array:
        # These take NumPy's scalars, though not as a condition, and refuse NumPy's arrays.
        if np.ndarray in map(type, args) or cupy.ndarray not in map(type, args[:leading]):
            return on_arrays(*args)
        return kernel(*args)

    leading = 1 if kernel is cupy.where else 2
    return on_arrays_and_scalars if isinstance(kernel, cupy.ufunc) or kernel is cupy.where else on_arrays


def array_kernel(primitive: Primitive) -> Kernel | None:
    """A primitive on CuPy arrays, among which there may be NumPy's arrays and scalars, if CuPy has it."""
    if PRIMITIVES.get(primitive.name) is primitive:
        return _built_in(primitive)
    # The user's own rule, which takes NumPy arrays.
    return lambda *args, **params: on_device(primitive.numpy(*map(cupy.asnumpy, args), **params))
