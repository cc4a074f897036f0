"""Images between their pixels."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np
import scipy.ndimage

from adinterface import _primitives as p
from adinterface._core.checks import decide
from adinterface._frontend.array.axes import along
from adinterface._frontend.array.operands import as_array
from adinterface._frontend.functions.host_callbacks import linear
from adinterface._frontend.functions.sampling import spline_basis
from adinterface._frontend.functions.special import S
from adinterface._libraries import Array
from adinterface.scipy._registry import NoRule, implements
from adinterface.scipy.ndimage._filtering import each, image, padded, padding_mode

# SciPy's prefilter knows no edge like these, so it works on an image with this margin.
_MARGINS = {"nearest": 12, "grid-constant": 12}


def _prefiltered(x: Array, axis: int, order: int, mode: str) -> Array:
    return scipy.ndimage.spline_filter1d(x, order, axis, x.dtype, mode)


def _prefiltered_back(y: Array, axis: int, order: int, mode: str) -> Array:
    size = y.shape[axis]
    if size <= 64:
        # On a short line, SciPy's start of the recursion is not quite symmetric.
        return np.moveaxis(np.moveaxis(y, axis, -1) @ _prefiltered(np.eye(size), 0, order, mode), -1, axis)
    # A mirror shows its end points once and the others twice. With that allowed for, the map is symmetric.
    weights = np.ones(size)
    weights[[0, -1]] = 0.5 if mode in ("mirror", "constant", "wrap", "grid-constant") else 1
    return _prefiltered(y / along(weights, axis, y.ndim), axis, order, mode) * along(weights, axis, y.ndim)


@implements("ndimage.spline_filter1d")
def spline_filter1d(input: Any, order: int, axis: int, output: Any, mode: str) -> Array:
    if output is not np.float64:
        raise NoRule("output=")
    if not 0 <= order <= 5:
        raise RuntimeError("spline order not supported")
    padding_mode(mode)
    x = as_array(input)
    x = x.astype(np.promote_types(x.dtype, float))
    return (
        linear("spline_filter1d", _prefiltered, _prefiltered_back, x, axis, order, mode) if order > 1 else x
    )


@implements("ndimage.spline_filter")
def spline_filter(input: Any, order: int, output: Any, mode: str) -> Array:
    for axis in range(np.ndim(input)):
        input = spline_filter1d(input, order, axis, output, mode)
    return input


def _folded(places: Array, size: int, mode: str) -> Array:
    """Whole positions, brought inside an axis."""
    if mode in ("nearest", "grid-constant") or size == 1:
        return np.clip(places, 0, size - 1)
    if mode == "grid-wrap":
        return places % size
    period = 2 * size if mode in ("reflect", "grid-mirror") else 2 * size - 2
    turned = places % period
    return np.where(turned < size, turned, period - (period == 2 * size) - turned)


def _taps(at: Array, size: int, order: int, mode: str) -> list[tuple[Array, Array, Array]]:
    """For coordinates along one axis, each pixel's position and weight, and whether it is in the image."""
    if mode == "wrap" and size > 1:
        at = np.where((at < 0) | (at > size - 1), at % (size - 1), at)
    if mode == "mirror" and order == 0 and size > 1:
        at = (size - 1) - np.abs(at % (2 * size - 2) - (size - 1))
    if mode in ("reflect", "grid-mirror") and order == 0:
        at = (size - 0.5) - np.abs((at + 0.5) % (2 * size) - size)
    shifted = at if order % 2 else at + 0.5
    whole = np.floor(shifted)
    first = np.clip(np.nan_to_num(whole), -(2**40), 2**40).astype(int) - order // 2
    weights = spline_basis(np.arange(-order, order + 1.0), order, shifted - whole, order)
    pairs = ((first + j, weight) for j, weight in enumerate(weights))
    return [(_folded(place, size, mode), weight, (place >= 0) & (place < size)) for place, weight in pairs]


@implements("ndimage.map_coordinates")
def map_coordinates(input: Any, coordinates: Any, order: int, mode: str, cval: Any, prefilter: bool) -> Array:
    x, at, way = image(input), as_array(coordinates).astype(float), padding_mode(mode)
    if not 0 <= order <= 5:
        raise RuntimeError("spline order not supported")
    if at.ndim < 2 or len(at) != x.ndim:
        raise RuntimeError("invalid shape for coordinate array")
    c = x
    if prefilter and order > 1:
        margin = _MARGINS.get(mode, 0)
        c = spline_filter(padded(x, [(margin, margin)] * x.ndim, way, cval), order, np.float64, mode)
        at = at + margin
    taps = [_taps(line, size, order, mode) for line, size in zip(at, c.shape, strict=True)]
    total: Array = 0.0
    for corner in itertools.product(*taps):
        places, weights, are_inside = zip(*corner, strict=True)
        pixel = c[places]
        if mode == "grid-constant":
            pixel = np.where(np.all(np.stack(are_inside), 0), pixel, cval)
        total = total + math.prod(weights) * pixel
    if mode == "constant":
        ends = along(np.array(c.shape) - 1, 0, at.ndim)
        total = np.where(np.all((at >= 0) & (at <= ends), 0), total, cval)
    elif order == 0:  # Otherwise a NaN comes through the weights.
        total = np.where(np.isnan(at).any(0), math.nan, total)
    return p.cast(total, x.dtype)


@implements("ndimage.affine_transform")
def affine_transform(
    input: Any, matrix: Any, offset: Any, output_shape: Any, order: int, mode: str, cval: Any, prefilter: bool
) -> Array:
    x, linear_part = image(input), as_array(matrix)
    grid = np.indices(x.shape if output_shape is None else output_shape, float)
    if linear_part.ndim == 1:
        linear_part = np.diag(linear_part)
    elif linear_part.shape[1] == len(grid) + 1:
        linear_part, offset = linear_part[: x.ndim, :-1], linear_part[: x.ndim, -1]
    moved = np.tensordot(linear_part, grid, 1) + along(as_array(each(offset, x.ndim)), 0, grid.ndim)
    return map_coordinates(x, moved, order, mode, cval, prefilter)


@implements("ndimage.shift")
def shift(input: Any, shift: Any, order: int, mode: str, cval: Any, prefilter: bool) -> Array:
    rank = np.ndim(input)
    return affine_transform(
        input, np.ones(rank), -as_array(each(shift, rank)), None, order, mode, cval, prefilter
    )


@implements("ndimage.rotate")
def rotate(
    input: Any, angle: Any, axes: Any, reshape: bool, order: int, mode: str, cval: Any, prefilter: bool
) -> Array:
    plane = sorted(np.lib.array_utils.normalize_axis_tuple(axes, np.ndim(input)))
    if len(plane) != 2:
        raise ValueError("axes should contain exactly two values")
    x, cosine, sine = np.moveaxis(image(input), plane, (-2, -1)), S.cosdg(angle), S.sindg(angle)
    turn = np.stack([np.stack([cosine, sine]), np.stack([-sine, cosine])])
    before = after = np.array(x.shape[-2:])
    if reshape:
        after = decide(np.floor(np.abs(turn) @ before + 0.5).astype(int), "The size of a rotated image")
    offset = (before - 1) / 2 - turn @ ((after - 1) / 2)
    options = turn, offset, after.tolist(), order, mode, cval, prefilter
    layers = np.stack([affine_transform(layer, *options) for layer in x.reshape(-1, *x.shape[-2:])])
    return np.moveaxis(layers.reshape(x.shape[:-2] + layers.shape[1:]), (-2, -1), plane)


@implements("ndimage.zoom")
def zoom(input: Any, zoom: Any, order: int, mode: str, cval: Any, prefilter: bool, grid_mode: bool) -> Array:
    before = np.array(np.shape(input))
    after = decide(
        np.rint(before * as_array(each(zoom, len(before)))).astype(int), "The size of a zoomed image"
    )
    if (before == after).all() and prefilter:
        return image(input).copy()
    steps = before / after if grid_mode else (before - 1) / np.maximum(after - 1, 1)
    offset = (steps - 1) / 2 if grid_mode else 0.0
    return affine_transform(input, steps, offset, after.tolist(), order, mode, cval, prefilter)
