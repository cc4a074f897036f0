"""Functions of sampled data: grids, differences, integrals, interpolation and convolution."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from adinterface import _primitives as p
from adinterface._core.checks import assume, check
from adinterface._frontend.array.axes import along, flat, part, pick
from adinterface._frontend.array.indexing import getitem
from adinterface._frontend.array.operands import (
    as_array,
    as_inexact,
    fresh,
    native,
    operand,
    promote,
    result_type,
)
from adinterface._frontend.array.registry import borrow, computes, implements
from adinterface._frontend.array.views import with_shape
from adinterface._frontend.functions.creation import as_real
from adinterface._frontend.functions.shaping import hollow, padded_shape
from adinterface._libraries import Array, real_dtype

# Up to this many taps, a sum of shifted copies beats gathering windows.
_FEW_TAPS = 16


@implements(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    num = operator.index(num)
    if num < 0:
        raise ValueError(f"Number of samples, {num}, must be non-negative.")
    inexact = result_type(operand(start), operand(stop), 1.0)
    start, stop = np.broadcast_arrays(p.cast(as_array(start), inexact), p.cast(as_array(stop), inexact))
    gaps = num - 1 if endpoint else num
    step = (stop - start) / max(gaps, 1)
    counts = along(np.arange(num, dtype=real_dtype(start.dtype)), 0, start.ndim + 1)
    samples = counts * step + start
    if endpoint and num > 1:
        samples = np.where(counts == gaps, stop, samples)
    if dtype is not None and np.dtype(dtype).kind in "iu":
        samples = np.floor(samples)
    samples = fresh(np.moveaxis(samples if dtype is None else p.cast(samples, native(dtype)), 0, axis))
    return (samples, step if gaps > 0 else np.nan) if retstep else samples


def _neighbours(x: Array, axis: int) -> tuple[Array, Array]:
    size = x.shape[axis]
    return part(x, axis, min(size, 1), size), part(x, axis, 0, size - 1)


@implements(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Array:
    steps = np.subtract(*_neighbours(flat(as_array(ary)), 0))
    parts = [as_array(item) for item in (to_begin, steps, to_end) if item is not None]
    return np.concatenate(parts, None, dtype=steps.dtype)


def _slopes(y: Array, axis: int, spacing: Any, edge_order: int) -> Array:
    size = y.shape[axis]
    if size <= edge_order:
        raise ValueError(
            "Shape of array too small to calculate a numerical gradient, at least (edge_order + 1) elements "
            "are required."
        )
    if np.ndim(spacing) and np.shape(spacing) != (size,):
        raise ValueError("distances must be scalars, or match the length of the corresponding dimension")
    steps = np.diff(as_inexact(spacing)) if np.ndim(spacing) else np.broadcast_to(spacing, size - 1)
    steps = along(p.cast(steps, y.dtype if steps.dtype.kind == "c" else real_dtype(y.dtype)), axis, y.ndim)
    chords = np.diff(y, axis=axis) / steps
    (right, left), (after, before) = _neighbours(chords, axis), _neighbours(steps, axis)
    # Half the second derivative of the parabola through three neighbours.
    bend = (right - left) / (before + after)
    first, last = part(chords, axis, 0, 1), part(chords, axis, size - 2, size - 1)
    if edge_order == 2:
        first = first - part(bend * before, axis, 0, 1)
        last = last + part(bend * after, axis, size - 3, size - 2)
    if np.ndim(spacing):
        return p.concat(first, left + bend * before, last, axis=axis)
    return p.concat(
        first, (part(y, axis, 2, size) - part(y, axis, 0, size - 2)) / (2 * before), last, axis=axis
    )


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    y = as_inexact(f)
    axes = tuple(range(y.ndim)) if axis is None else normalize_axis_tuple(axis, y.ndim)
    spacings = [as_array(spacing) for spacing in varargs or (1.0,)]
    if len(spacings) == 1 and not spacings[0].shape:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError("invalid number of arguments")
    if edge_order > 2:
        raise ValueError("'edge_order' greater than 2 not supported")
    slopes = tuple(_slopes(y, i, spacing, edge_order) for i, spacing in zip(axes, spacings, strict=True))
    return slopes[0] if len(slopes) == 1 else slopes


@computes(np.unwrap)
def unwrap(p: Array, discont: Any = None, axis: int = -1, *, period: Any = 2 * math.pi) -> Array:
    dtype = result_type(p, period)
    steps = np.diff(p, axis=axis)
    half = period // 2 if dtype.kind in "iu" else period / 2
    wrapped = (steps + half) % period - half
    if dtype.kind not in "iu" or period % 2 == 0:
        wrapped = np.where((wrapped == -half) & (steps > 0), half, wrapped)
    jumps = np.where(abs(steps) < (period / 2 if discont is None else discont), 0, wrapped - steps)
    size = p.shape[axis]
    return np.concatenate(
        [part(p, axis, 0, min(size, 1)), _neighbours(p, axis)[0] + np.cumsum(jumps, axis)], axis
    )


@computes(np.interp)
def interp(x: Array, xp: Array, fp: Array, left: Any = None, right: Any = None, period: Any = None) -> Array:
    x, xp = (p.cast(as_real(points, "np.interp"), np.dtype(float)) for points in (x, xp))
    fp = p.cast(fp, np.dtype(complex if fp.dtype.kind == "c" else float))
    if not x.size and xp.shape == fp.shape == (0,):
        # NumPy accepts this from version 2.5, so the installed one is left to decide.
        np.interp([], [], [])
        return p.cast(x, fp.dtype)
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ValueError("xp and fp must be one-dimensional, of the same length, and not empty")
    if period is not None:
        check(period != 0, lambda: ValueError("period must be a non-zero value"))
        period, left, right = abs(period), None, None
        x, xp = x % period, xp % period
        order = np.argsort(xp)
        order = np.concatenate([order[-1:], order, order[:1]])
        xp, fp = pick(xp, order) + np.array([-1, *[0] * len(xp), 1]) * period, pick(fp, order)
    last = len(xp) - 1
    low = np.clip(np.searchsorted(xp, x, "right") - 1, 0, max(last - 1, 0))
    high = np.minimum(low + 1, last)
    x0, y0, y1 = pick(xp, low), pick(fp, low), pick(fp, high)
    width, is_below, is_above = pick(xp, high) - x0, x < xp[0], x > xp[last]
    share = (np.where(is_below | is_above, x0, x) - x0) / np.where(width == 0, 1, width)
    inside = np.where(width == 0, y1, y0 + (y1 - y0) * share)
    # A knot keeps its own value, even beside one that is not finite.
    inside = np.where(np.isfinite(inside), inside, np.where(share == 0, y0, np.where(share == 1, y1, inside)))
    outside = np.where(is_below, fp[0] if left is None else left, fp[last] if right is None else right)
    return p.cast(np.where(is_below | is_above, outside, inside), fp.dtype)


def spline_basis(knots: Array, degree: int, points: Array, places: Array) -> list[Array]:
    """The B-splines that are not zero at points after the knots at `places`, by de Boor's recurrence."""
    weights: list[Array] = [1.0]
    for level in range(1, degree + 1):
        carried, raised = 0.0, []
        for j, weight in enumerate(weights):
            right, left = getitem(knots, places + (j + 1)), getitem(knots, places + (j + 1 - level))
            share = weight / (right - left)
            raised.append(carried + (right - points) * share)
            carried = (points - left) * share
        weights = [*raised, carried]
    return weights


def correlated(x: Array, taps: Array) -> Array:
    """The sum of `taps` times each window of `x` that has their shape, with no conjugate.

    Every convolution and linear filter of NumPy's and SciPy's comes to this.
    """
    x, taps = promote(x, taps, weak=False)
    axes = [axis for axis, width in enumerate(taps.shape) if width > 1]
    if taps.size > _FEW_TAPS and x.ndim == 1:
        return _correlated_in_blocks(x, taps)
    if taps.size > _FEW_TAPS and len(axes) < 4 and x.dtype.kind == "f":
        last, ones = range(-len(axes), 0), (1,) * len(axes)
        moved = np.moveaxis(x, axes, last)
        images = moved.reshape(-1, 1, *moved.shape[last[0] :])
        weights = taps.reshape(1, 1, *(taps.shape[axis] for axis in axes))
        sums = p.conv(images, weights, stride=ones, padding=((0, 0),) * len(axes), dilation=ones, groups=1)
        return np.moveaxis(sums.reshape(moved.shape[: last[0]] + sums.shape[2:]), last, axes)
    counts = [size - width + 1 for size, width in zip(x.shape, taps.shape, strict=True)]
    terms = (
        p.slice(x, region=p.Region([range(i, i + n) for i, n in zip(tap, counts, strict=True)])) * taps[tap]
        for tap in np.ndindex(taps.shape)
    )
    return functools.reduce(np.add, terms)


def _correlated_in_blocks(a: Array, taps: Array) -> Array:
    size, count = len(taps), len(a) - len(taps) + 1
    # The taps form a near-square matrix, so that memory grows only with the root of their number.
    width = math.isqrt(size)
    blocks = size // width
    used = blocks * width
    windows = pick(a, np.arange(count + used - width)[:, None] + np.arange(width))
    products = windows @ with_shape(part(taps, 0, 0, used), (blocks, width)).T
    places = np.arange(count)[:, None] * blocks + np.arange(blocks) * (used + 1)
    total = np.sum(pick(flat(products), places), 1, a.dtype)
    return total if used == size else total + correlated(a[used:], taps[used:])


def _signals(a: Any, v: Any) -> list[Array]:
    signals = [np.atleast_1d(x) for x in promote(a, v, weak=False)]
    if any(x.ndim != 1 or not x.size for x in signals):
        raise ValueError("Both arrays must be one-dimensional and not empty")
    return signals


def margins(width: int, mode: str) -> tuple[int, int]:
    """What a mode of convolution adds before and after an axis, for a window of that width."""
    if mode not in ("valid", "same", "full"):
        raise ValueError(f"mode must be one of 'valid', 'same', or 'full' (got {mode!r})")
    return {"full": (width - 1, width - 1), "same": (width // 2, (width - 1) // 2), "valid": (0, 0)}[mode]


def _correlation(a: Array, taps: Array, mode: str) -> Array:
    before, after = margins(len(taps), mode)
    if mode == "valid" or assume(np.isfinite(taps)):
        return correlated(np.pad(a, (before, after)), taps)
    # The margins must not meet a tap that would turn their zeros into NaN.
    count = len(a) + before + after - len(taps) + 1
    return functools.reduce(
        np.add, (np.pad(a * tap, (before, after))[k : k + count] for k, tap in enumerate(taps))
    )


@computes(np.correlate)
def correlate(a: Any, v: Any, mode: str = "valid") -> Array:
    a, v = _signals(a, v)
    return _correlation(a, v.conj(), mode) if len(a) >= len(v) else _correlation(v.conj(), a, mode)[::-1]


@computes(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Array:
    a, v = sorted(_signals(a, v), key=len, reverse=True)
    return _correlation(a, v[::-1], mode)


def _with_rank(value: Any, ndmin: int, **_: Any) -> Array:
    return with_shape(as_array(value), padded_shape(np.shape(value), ndmin))


def _broadcast(*values: Any) -> Array:
    return hollow(np.broadcast_shapes(*map(np.shape, values)))


borrow(np, "diff trapezoid")
borrow(np, "logspace", array=_with_rank, broadcast=_broadcast, linspace=linspace)
# Its `any` only leads to an error, so compiled code makes that a check, and not a branch.
borrow(np, "geomspace", any=lambda is_zero: not assume(~is_zero))
