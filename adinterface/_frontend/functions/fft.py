"""`numpy.fft`."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from adinterface import _primitives as p
from adinterface._frontend.array.operands import as_inexact, fresh
from adinterface._frontend.array.registry import FUNCTIONS, implements
from adinterface._libraries import Array, complex_dtype, real_dtype
from adinterface._primitives.fourier import OPPOSITE_NORM
from adinterface._primitives.matrices import conjugate

Steps = list[tuple[int, int]]
"""For each transform in turn, its negative axis and its length."""


def _norm(norm: str | None) -> str:
    if norm is not None and norm not in OPPOSITE_NORM:
        raise ValueError(f'Invalid norm value {norm}; should be "backward", "ortho" or "forward".')
    return norm or "backward"


def _steps(x: Array, sizes: Sequence[Any] | None, axes: Sequence[int] | None, *, half: bool = False) -> Steps:
    """NumPy's `s` and `axes`, checked. With `half`, the last of the axes holds half a spectrum."""
    axes = list(range(-(x.ndim if sizes is None else len(sizes)), 0) if axes is None else axes)
    if sizes is not None and len(sizes) != len(axes):
        raise ValueError("Shape and axes have different lengths.")
    steps = []
    for place, axis in enumerate(axes):
        axis = normalize_axis_index(axis, x.ndim) - x.ndim
        size = None if sizes is None else sizes[place]
        if size is None:
            size = 2 * (x.shape[axis] - 1) if half and place == len(axes) - 1 else x.shape[axis]
        if operator.index(size) < 1:
            raise ValueError(f"Invalid number of FFT data points ({size}) specified.")
        steps.append((axis, operator.index(size)))
    return steps


def _cut_or_padded(x: Array, axis: int, size: int) -> Array:
    axis += x.ndim
    if size == x.shape[axis]:
        return x
    region = p.Region.along(x.shape, axis, range(min(size, x.shape[axis])))
    if size < x.shape[axis]:
        return p.slice(x, region=region)
    return p.embed(x, region=region, shape=(*x.shape[:axis], size, *x.shape[axis + 1 :]))


def _apply(primitive: p.Primitive, x: Array, **params: Any) -> Array:
    if x.size:
        return primitive(x, **params)
    shape, dtype = primitive.abstract(x, **params)
    return np.zeros_like(x, dtype, shape=shape)


def _complex(x: Array, steps: Steps, inverse: bool, norm: str) -> Array:
    x = p.cast(x, complex_dtype(x.dtype))
    steps = list(steps)
    while steps:
        # The frameworks transform at most three axes at once, and none twice.
        axes: list[int] = []
        while steps and len(axes) < 3 and steps[0][0] not in axes:
            x = _cut_or_padded(x, *steps[0])
            axes.append(steps.pop(0)[0])
        x = _apply(p.fft, x, axes=tuple(sorted(axes)), inverse=inverse, norm=norm)
    return x


def _either_way(a: Any, s: Any, axes: Any, norm: str | None, inverse: bool) -> Array:
    x = as_inexact(a)
    steps = _steps(x, s, axes)
    return _complex(x, steps[::-1], inverse, _norm(norm)) if steps else fresh(x)


@implements(np.fft.fftn)
def fftn(a: Any, s: Any = None, axes: Any = None, norm: str | None = None) -> Array:
    return _either_way(a, _whole_axes(a, s, axes), axes, norm, False)


@implements(np.fft.ifftn)
def ifftn(a: Any, s: Any = None, axes: Any = None, norm: str | None = None) -> Array:
    return _either_way(a, _whole_axes(a, s, axes), axes, norm, True)


def _whole_axes(a: Any, s: Any, axes: Any) -> Any:
    """`s`, with each -1 as the length of its axis."""
    if s is None or (axes is not None and len(axes) != len(s)):
        return s
    pairs = zip(s, range(-len(s), 0) if axes is None else axes, strict=True)
    return [np.shape(a)[axis] if size == -1 else size for size, axis in pairs]


def _to_half(a: Any, s: Any, axes: Any, norm: str | None) -> Array:
    x = as_inexact(a)
    if x.dtype.kind == "c":
        raise TypeError(
            f"A real FFT takes real numbers, not {x.dtype}. Use np.fft.fft, or pass the real part."
        )
    *others, (axis, size) = _steps(x, s, axes)
    x = _cut_or_padded(p.cast(x, real_dtype(complex_dtype(x.dtype))), axis, size)
    return _complex(_apply(p.rfft, x, axis=axis, norm=_norm(norm)), others[::-1], False, _norm(norm))


def _from_half(a: Any, s: Any, axes: Any, norm: str | None) -> Array:
    x = as_inexact(a)
    *others, (axis, size) = _steps(x, s, axes, half=True)
    half = _cut_or_padded(_complex(x, others, True, _norm(norm)), axis, size // 2 + 1)
    return _apply(p.irfft, half, n=size, axis=axis, norm=_norm(norm))


@implements(np.fft.rfftn)
def rfftn(a: Any, s: Any = None, axes: Any = None, norm: str | None = None) -> Array:
    return _to_half(a, _whole_axes(a, s, axes), axes, norm)


@implements(np.fft.irfftn)
def irfftn(a: Any, s: Any = None, axes: Any = None, norm: str | None = None) -> Array:
    return _from_half(a, _whole_axes(a, s, axes), axes, norm)


def _over_one_axis(transform: Any, **options: Any) -> Any:
    return lambda a, n=None, axis=-1, norm=None: transform(a, [n], [axis], norm, **options)


def _over_two_axes(transform: Any) -> Any:
    return lambda a, s=None, axes=(-2, -1), norm=None: transform(a, s, axes, norm)


FUNCTIONS.update(
    {
        np.fft.fft: _over_one_axis(_either_way, inverse=False),
        np.fft.ifft: _over_one_axis(_either_way, inverse=True),
        np.fft.rfft: _over_one_axis(_to_half),
        np.fft.irfft: _over_one_axis(_from_half),
        np.fft.fft2: _over_two_axes(fftn),
        np.fft.ifft2: _over_two_axes(ifftn),
        np.fft.rfft2: _over_two_axes(rfftn),
        np.fft.irfft2: _over_two_axes(irfftn),
    }
)


@implements(np.fft.hfft)
def hfft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    return _from_half(conjugate(as_inexact(a)), [n], [axis], OPPOSITE_NORM[_norm(norm)])


@implements(np.fft.ihfft)
def ihfft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    return conjugate(_to_half(a, [n], [axis], OPPOSITE_NORM[_norm(norm)]))


def _shifted(x: Array, axes: Any, sign: int) -> Array:
    axes = tuple(range(x.ndim) if axes is None else axes if np.iterable(axes) else (axes,))
    return np.roll(x, [sign * (x.shape[axis] // 2) for axis in axes], axes)


@implements(np.fft.fftshift)
def fftshift(x: Array, axes: Any = None) -> Array:
    return _shifted(x, axes, 1)


@implements(np.fft.ifftshift)
def ifftshift(x: Array, axes: Any = None) -> Array:
    return _shifted(x, axes, -1)
