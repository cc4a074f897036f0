"""Functions whose result has a shape that depends on data, and those that count or build indices.

NumPy finds the positions from the values, and the values are then gathered with their derivatives. While `f`
is recorded the positions are computed too, and only their number is assumed.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from adinterface import _primitives as p
from adinterface._core.checks import assume, check, decide, example
from adinterface._core.traced import TracedArray
from adinterface._frontend.array import selections
from adinterface._frontend.array.axes import flat, pick
from adinterface._frontend.array.operands import as_array, fresh, values_of
from adinterface._frontend.array.registry import borrow, implements
from adinterface._frontend.functions.creation import as_real
from adinterface._libraries import Array, is_floating
from adinterface._primitives.elementwise import BOOL
from adinterface._primitives.reductions import INDEX


def _truth(a: Array, name: str) -> Array:
    return values_of(p.cast(a, BOOL), f"np.{name}, whose result has a shape that depends on data,")


def _mask(a: Array, name: str) -> Array:
    """`_truth`, which stays traced while it is recorded."""
    return p.cast(a, BOOL) if a.ndim and selections.is_unknown(a) else _truth(a, name)


@implements(np.nonzero)
def nonzero(a: Array) -> tuple[Array, ...]:
    if type(mask := _mask(a, "nonzero")) is not TracedArray:
        return np.nonzero(mask)
    rows, indices = selections.Rows.of(mask).indices
    return tuple(map(rows.select, indices))


@implements(np.flatnonzero)
def flatnonzero(a: Array) -> Array:
    return nonzero(flat(a))[0]


@implements(np.argwhere)
def argwhere(a: Array) -> Array:
    if type(mask := _mask(a, "argwhere")) is not TracedArray:
        return np.argwhere(mask)
    rows, indices = selections.Rows.of(mask).indices
    return rows.select(np.stack(indices, axis=1))


@implements(np.compress)
def compress(condition: Array, a: Array, axis: int | None = None) -> Array:
    mask = _mask(condition, "compress")
    if mask.ndim != 1:
        raise ValueError("condition must be a 1-d array")
    return np.take(a, np.flatnonzero(mask), axis)


@implements(np.extract)
def extract(condition: Array, arr: Array) -> Array:
    return np.take(arr, np.flatnonzero(_mask(condition, "extract")))


def _runs(ar: Array, axis: int | None, equal_nan: bool) -> tuple[Array, Array, Array]:
    """The index, the inverse and the counts of `np.unique`, whose length is a decision."""
    is_flat = axis is None or ar.ndim == 1
    table = ar.reshape(-1, 1) if axis is None else np.moveaxis(ar, axis, 0).reshape(ar.shape[axis], -1)
    order = np.lexsort(table.T[::-1])
    before, after = table[order[:-1]], table[order[1:]]
    differs = (before != after) & (before == before) if is_flat and equal_nan else before != after
    begins = np.concatenate([np.ones(1, bool), np.any(differs, axis=1)])
    starts = selections.positions(begins)
    inverse = p.scatter_add(np.cumsum(begins) - 1, order, size=len(table))
    counts = np.concatenate([starts[1:], [len(table)]]) - starts
    return order[starts], inverse.reshape(ar.shape) if axis is None else inverse, counts


@implements(np.unique)
def unique(
    ar: Array,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    # The sorted order serves `sorted=False` too, which promises none.
    if selections.is_unknown(ar) and ar.dtype.kind != "c":
        first, *rest = _runs(ar, axis, equal_nan)
    else:
        values = values_of(ar, "np.unique, whose result has a shape that depends on data,")
        _, first, *rest = np.unique(values, True, True, True, axis, equal_nan=equal_nan)
    distinct = pick(flat(ar), first) if axis is None else pick(ar, first, normalize_axis_index(axis, ar.ndim))
    wanted = return_index, return_inverse, return_counts
    extras = [item for item, is_wanted in zip((first, *rest), wanted, strict=True) if is_wanted]
    return (distinct, *extras) if extras else distinct


@implements(np.bincount)
def bincount(x: Any, weights: Any = None, minlength: int = 0) -> Array:
    index = as_array(x)
    if (found := selections.selection_of(index)) is not None and len(found) == 1 and minlength > 0:
        rows, given = found.rows, selections.selection_of(weights)
        if weights is None:
            return bincount(flat(rows.filled(found.dense, 0)), flat(rows.mask), minlength).astype(INDEX)
        if given is not None and given.rows is rows and len(given) == 1:
            return bincount(flat(rows.filled(found.dense, 0)), flat(rows.filled(given.dense, 0)), minlength)
    if index.dtype.kind not in "biu" or (weights is not None and as_array(weights).dtype.kind == "c"):
        raise TypeError("bincount takes integers, and real weights")
    index = p.cast(index, INDEX)
    amounts = np.ones_like(index) if weights is None else p.cast(as_array(weights), np.dtype(float))
    if index.ndim != 1 or amounts.shape != index.shape or minlength < 0:
        raise ValueError(
            "bincount takes one-dimensional arrays of one length, and a minlength that is not negative"
        )
    if (
        selections.is_unknown(index)
        and example(longest := np.maximum(np.max(index) + 1, minlength)) is not None
    ):
        check(index >= 0, lambda: ValueError("'list' argument must have no negative elements"))
        size = max(1, int(decide(longest, "The length of np.bincount")))
        index = np.clip(index, 0, size - 1)
    # With no example, it is compiled for the length asked for; a call that needs more runs in Python.
    elif minlength and assume((index >= 0) & (index < minlength)):
        size, index = minlength, np.clip(index, 0, minlength - 1)
    else:
        size = len(np.bincount(values_of(index, "The length of np.bincount"), minlength=minlength))
    return p.scatter_add(amounts, index, size=size)


@implements(np.histogram_bin_edges)
def histogram_bin_edges(a: Array, bins: Any = 10, range: Any = None, weights: Any = None) -> Array:
    x = as_real(a, "np.histogram")
    x = p.cast(x, np.dtype(np.uint8)) if x.dtype == BOOL else x
    if isinstance(bins, str):
        bins = len(np.histogram_bin_edges(values_of(x, "The number of bins"), bins, range, weights)) - 1
    if np.ndim(bins):
        edges = as_array(bins)
        check(
            edges[1:] >= edges[:-1], lambda: ValueError("`bins` must increase monotonically, when an array")
        )
        return edges
    if bins < 1:
        raise ValueError("`bins` must be positive, when an integer")
    low, high = range if range is not None else (np.min(x), np.max(x)) if x.size else (0, 1)
    check(
        np.isfinite(low) & np.isfinite(high) & (low <= high),
        lambda: ValueError("The range must be finite, and increasing"),
    )
    margin = np.where(low == high, 0.5, 0.0)
    dtype = x.dtype if is_floating(x.dtype) else np.dtype(float)
    return np.linspace(low - margin, high + margin, bins + 1, dtype=dtype)


@implements(np.histogram)
def histogram(a: Array, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    edges = histogram_bin_edges(a, bins, range, weights)
    amounts = np.ones_like(a, INDEX) if weights is None else as_array(weights)
    if amounts.shape != a.shape:
        raise ValueError("weights should have the same shape as a.")
    x, count = flat(a), len(edges) - 1
    index = np.where(x == edges[-1], count, np.searchsorted(edges, x, "right"))
    totals = p.scatter_add(flat(amounts), index, size=count + 2)[1:-1]
    return (totals / np.diff(edges) / np.sum(totals) if density else totals.copy()), edges


@implements(np.unravel_index)
def unravel_index(indices: Array, shape: Any) -> tuple[Array, ...]:
    if indices.dtype.kind not in "iu":
        raise TypeError("only int indices permitted")
    index, sizes = p.cast(indices, INDEX), np.atleast_1d(shape).tolist()
    check(
        (index >= 0) & (index < np.prod(sizes)),
        lambda: ValueError(f"An index is out of bounds for the shape {shape}"),
    )
    return tuple(map(fresh, selections.unravelled(index, sizes))) if sizes else ()


@implements(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any) -> Array:
    if len(multi_index) != len(dims):
        raise ValueError(f"parameter multi_index must be a sequence of length {len(dims)}")
    total: Array = 0
    for index, size in zip(map(as_array, multi_index), dims, strict=True):
        if index.dtype.kind not in "biu":
            raise TypeError("only int indices permitted")
        check((index >= 0) & (index < size), lambda: ValueError("invalid entry in coordinates array"))
        total = total * size + p.cast(index, INDEX)
    return total


borrow(np, "ix_ unique_all unique_counts unique_inverse unique_values")
# It converts its argument only to find the zeros, and then slices the original.
borrow(np, "trim_zeros", asarray=lambda filt: _truth(as_array(filt), "trim_zeros"))
