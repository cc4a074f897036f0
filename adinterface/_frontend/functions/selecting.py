"""Functions whose result has a shape that depends on data, and those that count or build indices.

NumPy finds the positions from the values, and the values are then gathered with their derivatives.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from adinterface import _primitives as p
from adinterface._core.checks import assume, check
from adinterface._frontend.array.axes import flat, pick
from adinterface._frontend.array.operands import as_array, values_of
from adinterface._frontend.array.registry import implements
from adinterface._frontend.functions.statistics import as_real
from adinterface._libraries import Array
from adinterface._primitives.elementwise import BOOL
from adinterface._primitives.reductions import INDEX


def _truth(a: Any, name: str) -> Array:
    return values_of(p.cast(as_array(a), BOOL), f"np.{name}, whose result has a shape that depends on data,")


def _finder(function: Any) -> None:
    implements(function)(lambda a: function(_truth(a, function.__name__)))


for _function in np.nonzero, np.flatnonzero, np.argwhere:
    _finder(_function)


@implements(np.compress)
def compress(condition: Any, a: Any, axis: int | None = None) -> Array:
    mask = _truth(condition, "compress")
    if mask.ndim != 1:
        raise ValueError("condition must be a 1-d array")
    return np.take(as_array(a), np.flatnonzero(mask), axis)


@implements(np.extract)
def extract(condition: Any, arr: Any) -> Array:
    return np.take(as_array(arr), np.flatnonzero(_truth(condition, "extract")))


@implements(np.trim_zeros)
def trim_zeros(filt: Array, trim: str = "fb") -> Array:
    if trim.lower() not in ("f", "b", "fb", "bf"):
        raise ValueError(f"unexpected character(s) in `trim`: {trim!r}")
    key = [
        slice(used.min() if "f" in trim.lower() else 0, used.max() + 1 if "b" in trim.lower() else None)
        if used.size
        else slice(0)
        for used in np.nonzero(_truth(filt, "trim_zeros"))
    ]
    return filt[tuple(key)]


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
    values = values_of(ar, "np.unique, whose result has a shape that depends on data,")
    _, first, *rest = np.unique(values, True, True, True, axis, equal_nan=equal_nan)
    distinct = pick(flat(ar), first) if axis is None else pick(ar, first, normalize_axis_index(axis, ar.ndim))
    wanted = return_index, return_inverse, return_counts
    extras = [item for item, is_wanted in zip((first, *rest), wanted, strict=True) if is_wanted]
    return (distinct, *extras) if extras else distinct


def _standard_unique(function: Any, *wanted: bool) -> None:
    result_type = type(function(np.empty(0)))
    implements(function)(lambda x: result_type(*unique(x, *wanted, equal_nan=False)))


_standard_unique(np.unique_all, True, True, True)
_standard_unique(np.unique_inverse, False, True)
_standard_unique(np.unique_counts, False, False, True)
implements(np.unique_values)(lambda x: unique(x, equal_nan=False))


@implements(np.bincount)
def bincount(x: Any, weights: Any = None, minlength: int = 0) -> Array:
    index = as_array(x)
    if index.dtype.kind not in "biu" or (weights is not None and as_array(weights).dtype.kind == "c"):
        raise TypeError("bincount takes integers, and real weights")
    index = p.cast(index, INDEX)
    amounts = np.ones_like(index) if weights is None else p.cast(as_array(weights), np.dtype(float))
    if index.ndim != 1 or amounts.shape != index.shape or minlength < 0:
        raise ValueError(
            "bincount takes one-dimensional arrays of one length, and a minlength that is not negative"
        )
    # Compiled for the length asked for; a call that needs more runs uncompiled.
    if minlength and assume((index >= 0) & (index < minlength)):
        size, index = minlength, np.clip(index, 0, minlength - 1)
    else:
        size = len(np.bincount(values_of(index, "The length of np.bincount"), minlength=minlength))
    return p.scatter_add(amounts, index, size=size)


@implements(np.histogram_bin_edges)
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Array:
    x = as_real(a)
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
    dtype = x.dtype if x.dtype.kind == "f" else np.dtype(float)
    return np.linspace(low - margin, high + margin, bins + 1, dtype=dtype)


@implements(np.histogram)
def histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    x, edges = as_array(a), histogram_bin_edges(a, bins, range, weights)
    amounts = np.ones_like(x, INDEX) if weights is None else as_array(weights)
    if amounts.shape != x.shape:
        raise ValueError("weights should have the same shape as a.")
    x, count = flat(x), len(edges) - 1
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
    coordinates = []
    for size in sizes[::-1]:
        index, coordinate = divmod(index, size)
        coordinates.append(coordinate)
    return tuple(coordinates[::-1])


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


@implements(np.ix_)
def ix_(*args: Any) -> tuple[Array, ...]:
    vectors = [as_array(item) if np.size(item) else np.empty(0, INDEX) for item in args]
    if any(vector.ndim != 1 for vector in vectors):
        raise ValueError("Cross index must be 1 dimensional")
    vectors = [np.flatnonzero(vector) if vector.dtype == BOOL else vector for vector in vectors]
    return tuple(np.meshgrid(*vectors, copy=False, sparse=True, indexing="ij"))
