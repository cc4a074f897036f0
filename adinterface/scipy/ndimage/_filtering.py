"""Linear filters of images."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from adinterface import _primitives as p
from adinterface._core.checks import decide
from adinterface._frontend.array.axes import along
from adinterface._frontend.array.operands import as_array
from adinterface._libraries import Array
from adinterface._primitives.matrices import conjugate
from adinterface.scipy._registry import NoRule, implements
from adinterface.scipy._sliding import correlated, padded

_MODES = {
    "reflect": "symmetric",
    "grid-mirror": "symmetric",
    "mirror": "reflect",
    "nearest": "edge",
    "wrap": "wrap",
    "grid-wrap": "wrap",
    "constant": "constant",
    "grid-constant": "constant",
}


def image(input: Any) -> Array:
    x = as_array(input)
    if x.dtype.kind not in "fc":
        raise NoRule("an image of integers, which SciPy rounds")
    if not x.ndim:
        raise NoRule("an image that has no axes")
    return x


def padding_mode(mode: str) -> str:
    """NumPy's name for one of SciPy's ways past an edge."""
    if mode not in _MODES:
        raise RuntimeError("boundary mode not supported")
    return _MODES[mode]


def each(option: Any, count: int) -> Sequence[Any]:
    """An option for each axis, from one for all or a sequence."""
    items = [option] * count if isinstance(option, str) or not np.ndim(option) else list(option)
    if len(items) != count:
        raise RuntimeError("sequence argument must have length equal to input rank")
    return items


def _by_axis(x: Array, axes: Any, *options: Any) -> Iterator[tuple[Any, ...]]:
    """Each of `axes`, or of all axes, with its own value of each option."""
    chosen = normalize_axis_tuple(range(x.ndim) if axes is None else axes, x.ndim)
    return zip(chosen, *(each(option, len(chosen)) for option in options), strict=True)


@implements("ndimage.correlate")
def correlate(input: Any, weights: Any, mode: str, cval: Any, origin: Any) -> Array:
    x, taps = image(input), conjugate(as_array(weights))
    if taps.ndim != x.ndim or not taps.size:
        raise RuntimeError("filter weights array has incorrect shape.")
    pairs = zip(taps.shape, each(origin, x.ndim), strict=True)
    widths = [(size // 2 + at, (size - 1) // 2 - at) for size, at in pairs]
    if min(map(min, widths)) < 0:
        raise ValueError("Invalid origin; origin must satisfy -(size // 2) <= origin <= (size - 1) // 2")
    dtype = np.result_type(x.dtype, np.complex64) if taps.dtype.kind == "c" else x.dtype
    return correlated(padded(p.cast(x, dtype), widths, padding_mode(mode), cval), p.cast(taps, dtype))


@implements("ndimage.convolve")
def convolve(input: Any, weights: Any, mode: str, cval: Any, origin: Any) -> Array:
    taps = as_array(weights)
    origins = [size % 2 - 1 - at for size, at in zip(taps.shape, each(origin, taps.ndim), strict=True)]
    return correlate(input, conjugate(np.flip(taps)), mode, cval, origins)


def _on_a_line(function: Any) -> Any:
    @implements(f"ndimage.{function.__name__}1d")
    def filtered(input: Any, weights: Any, axis: int, mode: str, cval: Any, origin: int) -> Array:
        x = image(input)
        axis = normalize_axis_index(axis, x.ndim)
        if (taps := as_array(weights)).size != len(taps):
            raise RuntimeError("no filter weights given")
        origins = [origin * (i == axis) for i in range(x.ndim)]
        return function(x, along(taps, axis, x.ndim), mode, cval, origins)

    return filtered


correlate1d, convolve1d = _on_a_line(correlate), _on_a_line(convolve)


@implements("ndimage.gaussian_filter1d")
def gaussian_filter1d(
    input: Any, sigma: Any, axis: int, order: int, mode: str, cval: Any, truncate: float, radius: int | None
) -> Array:
    if order < 0:
        raise ValueError("order must be non-negative")
    sigma = as_array(sigma).astype(float)
    if radius is None:
        radius = int(decide(np.floor(truncate * sigma + 0.5).astype(int), "The radius of a Gaussian filter"))
    z = np.arange(-radius, radius + 1) / sigma
    bell = np.exp(-0.5 * z * z)
    # Each derivative of the bell is a Hermite polynomial times it.
    before, factor = 0.0, 1.0
    for k in range(order):
        before, factor = factor, z * factor - k * before
    return correlate1d(input, factor * bell / (np.sum(bell) * sigma**order), axis, mode, cval, 0)


@implements("ndimage.gaussian_filter")
def gaussian_filter(
    input: Any, sigma: Any, order: Any, mode: Any, cval: Any, truncate: float, radius: Any, axes: Any
) -> Array:
    x = image(input).copy()
    for axis, width, count, way, reach in _by_axis(x, axes, sigma, order, mode, radius):
        if width > 1e-15:
            x = gaussian_filter1d(x, width, axis, count, way, cval, truncate, reach)
    return x


@implements("ndimage.uniform_filter1d")
def uniform_filter1d(input: Any, size: int, axis: int, mode: str, cval: Any, origin: int) -> Array:
    if size < 1:
        raise RuntimeError("incorrect filter size")
    return correlate1d(input, np.full(int(size), 1 / int(size)), axis, mode, cval, origin)


@implements("ndimage.uniform_filter")
def uniform_filter(input: Any, size: Any, mode: Any, cval: Any, origin: Any, axes: Any) -> Array:
    x = image(input).copy()
    for axis, width, way, at in _by_axis(x, axes, size, mode, origin):
        x = uniform_filter1d(x, width, axis, way, cval, at) if width > 1 else x
    return x


def _edges(name: str, smoothing: list[int]) -> None:
    @implements(f"ndimage.{name}")
    def edges(input: Any, axis: int, mode: Any, cval: Any) -> Array:
        x = image(input)
        modes, axis = each(mode, x.ndim), normalize_axis_index(axis, x.ndim)
        x = correlate1d(x, [-1, 0, 1], axis, modes[axis], cval, 0)
        for other in range(x.ndim):
            x = x if other == axis else correlate1d(x, smoothing, other, modes[other], cval, 0)
        return x


_edges("sobel", [1, 2, 1])
_edges("prewitt", [1, 1, 1])


@implements("ndimage.laplace")
def laplace(input: Any, mode: Any, cval: Any, axes: Any) -> Array:
    x = image(input)
    terms = (correlate1d(x, [1, -2, 1], axis, way, cval, 0) for axis, way in _by_axis(x, axes, mode))
    return functools.reduce(operator.add, terms)


def _partials(input: Any, sigma: Any, order: int, mode: Any, cval: Any, truncate: float) -> Array:
    x = image(input)
    rows = _by_axis(x, None, (order * np.eye(x.ndim, dtype=int)).tolist(), mode)
    return np.stack([gaussian_filter(x, sigma, row, way, cval, truncate, None, None) for _, row, way in rows])


@implements("ndimage.gaussian_laplace")
def gaussian_laplace(input: Any, sigma: Any, mode: Any, cval: Any, truncate: float = 4.0) -> Array:
    return np.sum(_partials(input, sigma, 2, mode, cval, truncate), 0)


@implements("ndimage.gaussian_gradient_magnitude")
def gaussian_gradient_magnitude(input: Any, sigma: Any, mode: Any, cval: Any, truncate: float = 4.0) -> Array:
    if np.iscomplexobj(input):
        raise NoRule("complex numbers")
    return np.linalg.norm(_partials(input, sigma, 1, mode, cval, truncate), axis=0)
