"""`numpy.fft`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from adinterface import _primitives as p
from adinterface._frontend.array.axes import to_length
from adinterface._frontend.array.operands import as_inexact, fresh
from adinterface._frontend.array.registry import borrow, implements
from adinterface._libraries import Array, complex_dtype, real_dtype
from adinterface._primitives.fourier import OPPOSITE_NORM

Steps = list[tuple[int, int]]
"""For each transform in turn, its negative axis and its length."""


def _steps(x: Array, sizes: Any, axes: Any, *, half: bool, whole: int | None) -> Steps:
    """NumPy's `s` and `axes`, checked. With `half`, the last of the axes holds half a spectrum.

    A size of `whole` stands for the length of its axis.
    """
    axes = list(range(-(x.ndim if sizes is None else len(sizes)), 0) if axes is None else axes)
    if sizes is not None and len(sizes) != len(axes):
        raise ValueError("Shape and axes have different lengths.")
    steps = []
    for place, axis in enumerate(axes):
        axis = normalize_axis_index(axis, x.ndim) - x.ndim
        size = None if sizes is None else sizes[place]
        if size is None:
            size = 2 * (x.shape[axis] - 1) if half and place == len(axes) - 1 else x.shape[axis]
        elif size == whole:
            size = x.shape[axis]
        if operator.index(size) < 1:
            raise ValueError(f"Invalid number of FFT data points ({size}) specified.")
        steps.append((axis, operator.index(size)))
    return steps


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
            axis, size = steps.pop(0)
            x, axes = to_length(x, size, axis), [*axes, axis]
        x = _apply(p.fft, x, axes=tuple(sorted(axes)), inverse=inverse, norm=norm)
    return x


def _either_way(x: Array, steps: Steps, norm: str, inverse: bool) -> Array:
    return _complex(x, steps[::-1], inverse, norm) if steps else fresh(x)


def _to_half(x: Array, steps: Steps, norm: str) -> Array:
    if x.dtype.kind == "c":
        raise TypeError(
            f"A real FFT takes real numbers, not {x.dtype}. Use np.fft.fft, or pass the real part."
        )
    *others, (axis, size) = steps
    x = to_length(p.cast(x, real_dtype(complex_dtype(x.dtype))), size, axis)
    return _complex(_apply(p.rfft, x, axis=axis, norm=norm), others[::-1], False, norm)


def _from_half(x: Array, steps: Steps, norm: str) -> Array:
    *others, (axis, size) = steps
    half = to_length(_complex(x, others, True, norm), size // 2 + 1, axis)
    return _apply(p.irfft, half, n=size, axis=axis, norm=norm)


def _family(name: str, transform: Callable[..., Array]) -> None:
    """Declare a transform over one axis, over two, and over any number."""

    def checked(a: Any, s: Any, axes: Any, norm: str | None, whole: int | None = -1) -> Array:
        if norm is not None and norm not in OPPOSITE_NORM:
            raise ValueError(f'Invalid norm value {norm}; should be "backward", "ortho" or "forward".')
        x = as_inexact(a)
        return transform(x, _steps(x, s, axes, half=name == "irfft", whole=whole), norm or "backward")

    @implements(getattr(np.fft, name))
    def over_one(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
        return checked(a, [n], [axis], norm, whole=None)

    @implements(getattr(np.fft, f"{name}2"))
    def over_two(a: Any, s: Any = None, axes: Any = (-2, -1), norm: str | None = None) -> Array:
        return checked(a, s, axes, norm)

    @implements(getattr(np.fft, f"{name}n"))
    def over_any(a: Any, s: Any = None, axes: Any = None, norm: str | None = None) -> Array:
        return checked(a, s, axes, norm)


_family("fft", functools.partial(_either_way, inverse=False))
_family("ifft", functools.partial(_either_way, inverse=True))
_family("rfft", _to_half)
_family("irfft", _from_half)


borrow(np.fft, "fftshift hfft ifftshift ihfft")
