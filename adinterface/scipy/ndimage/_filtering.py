"""Linear filters of images."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from adinterface import _primitives as p
from adinterface._core.checks import decide
from adinterface._core.traced import TracedArray
from adinterface._frontend.array.axes import along
from adinterface._frontend.array.operands import as_array
from adinterface._frontend.functions.sampling import correlated
from adinterface._libraries import Array
from adinterface._primitives.matrices import conjugate
from adinterface.scipy._overrides.borrowing import borrowed
from adinterface.scipy._registry import NoRule, implements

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


def padded(x: Array, widths: Sequence[tuple[int, int]], mode: Any, fill: Any) -> Array:
    """`np.pad`, with a constant that may be traced."""
    return np.pad(x, widths, mode, **({"constant_values": fill} if mode == "constant" else {}))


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


def _is_to_fill(output: Any, like: Array) -> bool:
    """SciPy's filters hand one another the traced array that they have made for the result, or its dtype."""
    if type(output) is TracedArray and (output.shape, output.dtype) == (like.shape, like.dtype):
        return True
    if output is None or (isinstance(output, np.dtype) and output == like.dtype):
        return False
    raise NoRule("output=")


@implements("ndimage.correlate1d")
def correlate1d(input: Any, weights: Any, axis: int, output: Any, mode: str, cval: Any, origin: int) -> Array:
    x, taps = image(input), as_array(weights)
    axis = normalize_axis_index(axis, x.ndim)
    if taps.size != len(taps):
        raise RuntimeError("no filter weights given")
    y = correlate(x, along(taps, axis, x.ndim), mode, cval, [origin * (i == axis) for i in range(x.ndim)])
    if not _is_to_fill(output, y):
        return y
    output[...] = y
    return output


@implements("ndimage.gaussian_filter1d")
def gaussian_filter1d(
    input: Any,
    sigma: Any,
    axis: int,
    order: int,
    output: Any,
    mode: str,
    cval: Any,
    truncate: float,
    radius: Any,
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
    return correlate1d(input, factor * bell / (np.sum(bell) * sigma**order), axis, output, mode, cval, 0)


@implements("ndimage.uniform_filter1d")
def uniform_filter1d(
    input: Any, size: int, axis: int, output: Any, mode: str, cval: Any, origin: int
) -> Array:
    if size < 1:
        raise RuntimeError("incorrect filter size")
    return correlate1d(input, np.full(int(size), 1 / int(size)), axis, output, mode, cval, origin)


@implements("ndimage.gaussian_gradient_magnitude")
def gaussian_gradient_magnitude(input: Any, sigma: Any, mode: Any, cval: Any, truncate: float = 4.0) -> Array:
    """As a norm, which has a slope where the image is flat. SciPy's square root has none."""
    if (x := image(input)).dtype.kind == "c":
        raise NoRule("complex numbers")
    blur = functools.partial(borrowed, "ndimage.gaussian_filter", x, sigma, cval=cval, truncate=truncate)
    rows = zip(np.eye(x.ndim, dtype=int).tolist(), each(mode, x.ndim), strict=True)
    return np.linalg.norm(np.stack([blur(order=row, mode=way) for row, way in rows]), axis=0)


def _by_lines(name: str, /, input: Any, output: Any = None, **options: Any) -> Array:
    """SciPy's own Python for a filter that only runs those above along each axis."""
    x = image(input)
    return borrowed(name, x, output=output if _is_to_fill(output, x) else None, **options)


for _name in "convolve1d gaussian_filter gaussian_laplace laplace prewitt sobel uniform_filter".split():  # noqa: SIM905
    implements(f"ndimage.{_name}")(functools.partial(_by_lines, f"ndimage.{_name}"))
