"""Functions that repeat, shift, pad or gather the elements of an array, and triangles and diagonals."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from adinterface import _primitives as p
from adinterface._frontend.array.axes import along, flat, merged, part, pick, pick_along
from adinterface._frontend.array.dispatch import unsupported
from adinterface._frontend.array.indexing import in_bounds
from adinterface._frontend.array.operands import as_array, require_cast, values_of
from adinterface._frontend.array.registry import computes, implements
from adinterface._frontend.array.views import laid_out_as, view, with_shape
from adinterface._frontend.functions.creation import as_shape
from adinterface._frontend.functions.shaping import hollow, on_axis, padded_shape
from adinterface._libraries import Array, Shape
from adinterface._primitives.reductions import INDEX


@computes(np.roll)
def roll(a: Array, shift: Array, axis: Any = None) -> Array:
    if axis is None:
        return with_shape(roll(flat(a), shift, 0), a.shape)
    if shift.ndim > 1:
        raise ValueError("'shift' and 'axis' should be scalars or 1D sequences")
    shifts, axes = np.broadcast_arrays(flat(shift), normalize_axis_tuple(axis, a.ndim, allow_duplicate=True))
    for step, i in zip(shifts, axes.tolist(), strict=True):
        size = a.shape[i]
        if size and not issubclass(type(step), np.generic):
            a = pick(a, (np.arange(size) - p.cast(step, INDEX)) % size, i)
        elif size and (cut := -int(step) % size):
            a = p.concat(part(a, i, cut, size), part(a, i, 0, cut), axis=i)
    return a


def _spread(x: Array, narrow: Shape, wide: Shape, shape: Shape) -> Array:
    return p.reshape(p.broadcast_to(with_shape(x, narrow), shape=wide), shape=shape)


@implements(np.tile)
def tile(A: Any, reps: Any) -> Array:
    x, counts = as_array(A), as_shape(reps)
    if min(counts, default=0) < 0:
        raise ValueError("negative dimensions are not allowed")
    pairs = list(zip(padded_shape(counts, x.ndim), padded_shape(x.shape, len(counts)), strict=True))
    narrow = tuple(size for _, length in pairs for size in (1, length))
    return _spread(x, narrow, sum(pairs, ()), tuple(map(math.prod, pairs)))


@implements(np.repeat)
def repeat(a: Array, repeats: Any, axis: int | None = None) -> Array:
    x, axis = on_axis(a, axis, takes_scalar=True)
    counts = values_of(repeats, "The length of np.repeat")
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if counts.shape or counts.dtype.kind != "i" or counts < 0:
        return pick(x, np.repeat(np.arange(size), counts), axis)
    count = int(counts)
    return _spread(
        x, (*before, size, 1, *after), (*before, size, count, *after), (*before, size * count, *after)
    )


@implements(np.resize)
def resize(a: Any, new_shape: Any) -> Array:
    x = flat(as_array(a))
    sources = np.resize(np.arange(x.size), as_shape(new_shape))
    return pick(x, sources) if x.size else np.zeros_like(x, shape=sources.shape)


def bounded(indices: Any, size: int, mode: str, axis: int = 0) -> Array:
    """Indices as int64 from 0 to `size - 1`, under the `mode` of `np.take`."""
    index = as_array(indices)
    if index.dtype.kind not in "biu" and index.size:
        require_cast(index.dtype, INDEX, "safe")
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"clipmode must be one of 'clip', 'raise', or 'wrap' (got {mode!r})")
    if mode == "raise" or not size:
        return in_bounds(index, axis, size)
    index = p.cast(index, INDEX)
    return index % size if mode == "wrap" else np.clip(index, 0, size - 1)


@implements(np.take)
def take(a: Array, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Array:
    x, axis = on_axis(a, axis, takes_scalar=True)
    return pick(x, bounded(indices, x.shape[axis], mode, axis), axis)


def index_along(x: Array, index: Array, axis: int) -> Array:
    """The checked indices of `take_along_axis` and `put_along_axis`."""
    none = np.empty([0 if i == axis else size for i, size in enumerate(index.shape)], index.dtype)
    np.take_along_axis(hollow(x.shape), none, axis)
    return in_bounds(index, axis, x.shape[axis])


@implements(np.take_along_axis)
def take_along_axis(arr: Array, indices: Array, axis: int | None = -1) -> Array:
    x, axis = on_axis(arr, axis)
    return pick_along(x, index_along(x, indices, axis), axis)


_STATISTICS = {"maximum": np.max, "minimum": np.min, "mean": np.mean, "median": np.median}


@functools.cache
def _require_mode(mode: Any, *options: str) -> None:
    """NumPy judges a mode of `pad`, and the name of its one option."""
    np.pad(np.ones(1), 1, mode, **dict.fromkeys(options, 1))


def _border(x: Array, axis: int, side: int, width: int, mode: str, option: Any) -> Array:
    size = x.shape[axis]
    if mode == "linear_ramp":
        edge = part(x, axis, side * (size - 1), side * (size - 1) + 1)
        share = along(np.arange(width)[:: -1 if side else 1] / width, axis, x.ndim)
        option = option + (edge - option) * share
        option = np.floor(option) if x.dtype.kind in "iu" else option
    elif mode in _STATISTICS:
        length = size if option is None else min(int(option), size)
        option = _STATISTICS[mode](
            part(x, axis, side * (size - length), size if side else length), axis, keepdims=True
        )  # type: ignore[operator]
        option = np.rint(option) if x.dtype.kind in "iu" else option
    return np.full_like(x, option, shape=(*x.shape[:axis], width, *x.shape[axis + 1 :]))


def _reflected_oddly(x: Array, axis: int, width: int, mode: str) -> Array:
    """`x` continued by `width` elements, each mirrored through the value at the edge."""
    skipped = int(mode == "reflect")
    while width:
        size = x.shape[axis]
        count = min(width, size - skipped)
        mirrored = p.flip(part(x, axis, size - skipped - count, size - skipped), axes=(axis,))
        x = p.concat(x, p.cast(2 * part(x, axis, size - 1, size) - mirrored, x.dtype), axis=axis)
        width -= count
    return x


def _pad_widths(pad_width: Any, rank: int) -> list[list[int]]:
    if isinstance(pad_width, dict):
        by_axis = {normalize_axis_index(axis, rank): width for axis, width in pad_width.items()}
        pad_width = [np.broadcast_to(by_axis.get(axis, 0), 2) for axis in range(rank)]
    widths = values_of(pad_width, "The widths of np.pad")
    if widths.dtype.kind != "i":
        raise TypeError("`pad_width` must be of integral type.")
    if np.any(widths < 0):
        raise ValueError("index can't contain negative values")
    pairs: list[list[int]] = np.broadcast_to(widths, (rank, 2)).tolist()
    return pairs


@computes(np.pad)
def pad(array: Array, pad_width: Any, mode: Any = "constant", **options: Any) -> Array:
    if callable(mode):
        raise unsupported("np.pad", "a function as its mode")
    _require_mode(mode, *options)
    option = next(iter(options.values()), None)
    x, widths = array, _pad_widths(pad_width, array.ndim)
    if mode in ("constant", "empty") and (option is None or (type(option) in (int, float) and option == 0)):
        region = p.Region([range(a, a + size) for (a, _), size in zip(widths, x.shape, strict=True)])
        shape = tuple(a + size + b for (a, b), size in zip(widths, x.shape, strict=True))
        return laid_out_as(x, p.embed(x, region=region, shape=shape))
    for axis, pair in enumerate(widths):
        size = x.shape[axis]
        if not any(pair):
            continue
        if not size and mode != "constant":
            raise ValueError(f"can't extend empty axis {axis} using modes other than 'constant' or 'empty'")
        if isinstance(option, str) and option == "odd" and size > 1:
            after = _reflected_oddly(x, axis, pair[1], mode)
            before = _reflected_oddly(p.flip(x, axes=(axis,)), axis, pair[0], mode)
            x = p.concat(p.flip(part(before, axis, size, size + pair[0]), axes=(axis,)), after, axis=axis)
        elif mode in ("edge", "wrap", "reflect", "symmetric"):
            x = pick(x, np.pad(np.arange(size), pair, mode), axis)
        else:
            default = None if mode in _STATISTICS else 0
            ends = [default] * 2 if option is None else np.broadcast_to(as_array(option), (x.ndim, 2))[axis]
            before, after = (_border(x, axis, side, pair[side], mode, ends[side]) for side in (0, 1))
            x = p.concat(before, x, after, axis=axis)
    return x


_lower: Callable[..., Array] = functools.partial(np.tri, dtype=bool)


@implements(np.tril)
def tril(m: Array, k: int = 0) -> Array:
    return p.where(_lower(*m.shape[-2:], k=k), m, p.full(m, (), 0))


@implements(np.triu)
def triu(m: Array, k: int = 0) -> Array:
    return p.where(_lower(*m.shape[-2:], k=k - 1), p.full(m, (), 0), m)


def _diagonal_span(rows: int, columns: int, offset: int) -> range:
    """The positions of a diagonal in a flattened matrix."""
    length = max(min(rows + min(offset, 0), columns - max(offset, 0)), 0)
    first = offset if offset >= 0 else -offset * columns
    return range(first, first + (length - 1) * (columns + 1) + 1, columns + 1) if length else range(0)


def _read_diagonal(x: Array, offset: int, axes: Shape) -> Array:
    if type(x) is np.ndarray:
        return x.diagonal(offset, *axes)
    rows = merged(x, axes)
    span = _diagonal_span(x.shape[axes[0]], x.shape[axes[1]], offset)
    return p.slice(rows, region=p.Region.along(rows.shape, rows.ndim - 1, span))


@implements(np.diagonal)
def diagonal(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    if a.ndim < 2:
        raise ValueError("diag requires an array of at least two dimensions")
    axes = normalize_axis_tuple((axis1, axis2), a.ndim)
    return view(a, functools.partial(_read_diagonal, offset=int(offset), axes=axes), None)


@implements(np.trace)
def trace(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Array:
    return np.sum(diagonal(a, offset, axis1, axis2), -1, dtype)


@implements(np.diagflat)
def diagflat(v: Any, k: int = 0) -> Array:
    x = flat(as_array(v))
    size = x.size + abs(k)
    region = p.Region([_diagonal_span(size, size, k)])
    return p.reshape(p.embed(x, region=region, shape=(size * size,)), shape=(size, size))


@implements(np.diag)
def diag(v: Array, k: int = 0) -> Array:
    if v.ndim not in (1, 2):
        raise ValueError("Input must be 1- or 2-d.")
    return diagflat(v, k) if v.ndim == 1 else diagonal(v, k)


@implements(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(x: Array, window_shape: Any, axis: Any = None) -> Array:
    def read(array: Array) -> Array:
        if type(array) is np.ndarray:
            return np.lib.stride_tricks.sliding_window_view(array, window_shape, axis)
        return pick(flat(array), np.array(read(np.arange(array.size).reshape(array.shape))))

    return view(x, read, None)
