"""Joining and splitting arrays."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from adinterface import _primitives as p
from adinterface._frontend.array.axes import flat, pick
from adinterface._frontend.array.indexing import getitem
from adinterface._frontend.array.operands import as_array, native, promote, require_cast, values_of
from adinterface._frontend.array.registry import borrow, computes, implements
from adinterface._frontend.array.views import of_unknown_layout, with_shape
from adinterface._frontend.functions.shaping import hollow, on_axis, padded_shape
from adinterface._libraries import Array, Shape


def _arrays(arrays: Any) -> list[Array]:
    if not hasattr(arrays, "__getitem__"):
        raise TypeError('arrays to join must be passed as a "sequence" type such as list or tuple.')
    parts = [as_array(item) for item in arrays]
    if not parts:
        raise ValueError("need at least one array to concatenate")
    return parts


@implements(np.concatenate)
def concatenate(arrays: Any, axis: int | None = 0, *, dtype: Any = None, casting: Any = "same_kind") -> Array:
    parts = _arrays(arrays)
    if dtype is not None or casting != "same_kind":
        dtype = np.result_type(*{item.dtype for item in parts}) if dtype is None else native(dtype)
        for item in parts:
            require_cast(item.dtype, dtype, casting)
        parts = [p.cast(item, dtype) for item in parts]
    parts = promote(*parts, weak=False)
    if axis is None:
        parts, axis = [flat(item) for item in parts], 0
    rank = parts[0].ndim
    axis = normalize_axis_index(axis, rank) if rank else 0
    if not rank or len({(x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in parts}) > 1:
        np.concatenate([hollow(x.shape) for x in parts], axis)  # This raises NumPy's error.
    return p.concat(*parts, axis=axis)


def _reshaped(arrays: Any, shape_of: Callable[[Shape], Shape]) -> list[Array]:
    return [with_shape(item, shape_of(item.shape)) for item in _arrays(arrays)]


@implements(np.stack)
def stack(arrays: Any, axis: int = 0, *, dtype: Any = None, casting: Any = "same_kind") -> Array:
    parts = _arrays(arrays)
    shape = parts[0].shape
    if any(item.shape != shape for item in parts):
        raise ValueError("all input arrays must have the same shape")
    axis = normalize_axis_index(axis, len(shape) + 1)
    parts = _reshaped(parts, lambda _: (*shape[:axis], 1, *shape[axis:]))
    return concatenate(parts, axis, dtype=dtype, casting=casting)


def _raising_rank(atleast: Callable[[Array], Array]) -> Callable[..., tuple[Array, ...]]:
    """`np.atleast_1d` or one of its kin, without the cost of making views."""
    shape_of = functools.lru_cache(1024)(lambda shape: atleast(hollow(shape)).shape)
    return lambda *arrays: tuple(_reshaped(arrays, shape_of))


_RANKS = {f.__name__: _raising_rank(f) for f in (np.atleast_1d, np.atleast_2d, np.atleast_3d)}
borrow(np, "dstack hstack vstack", concatenate=concatenate, **_RANKS)


@implements(np.column_stack)
def column_stack(tup: Any) -> Array:
    return concatenate(_reshaped(tup, lambda shape: shape if len(shape) > 1 else (*(shape or (1,)), 1)), 1)


def _joined(blocks: Any) -> tuple[Array, int]:
    """Nested lists of blocks as one array, and their depth."""
    if isinstance(blocks, tuple):
        raise TypeError("Only lists can be used to arrange blocks, not tuples.")
    if not isinstance(blocks, list):
        return as_array(blocks), 0
    if not blocks:
        raise ValueError("A list of blocks cannot be empty")
    parts, depths = zip(*map(_joined, blocks), strict=True)
    if len(set(depths)) > 1:
        raise ValueError("List depths are mismatched.")
    depth = depths[0] + 1
    rank = max(depth, *(x.ndim for x in parts))
    return concatenate(_reshaped(parts, lambda shape: padded_shape(shape, rank)), -depth), depth


@computes(np.block)
def block(arrays: Any) -> Array:
    return _joined(arrays)[0]


def _positions(obj: Any, need: str) -> Any:
    return obj if issubclass(type(obj), slice | int | list) else values_of(obj, need)


@implements(np.delete)
def delete(arr: Array, obj: Any, axis: int | None = None) -> Array:
    x, axis = on_axis(arr, axis)
    kept = pick(x, np.delete(np.arange(x.shape[axis]), _positions(obj, "np.delete")), axis)
    return of_unknown_layout(kept) if axis else kept


@implements(np.insert)
def insert(arr: Array, obj: Any, values: Array, axis: int | None = None) -> Array:
    # NumPy places the numbers of the elements, under its intricate rules for broadcasting them.
    old, new = np.arange(arr.size).reshape(arr.shape), np.arange(values.size).reshape(values.shape)
    sources = np.insert(old, _positions(obj, "np.insert"), arr.size + new, axis)
    return pick(concatenate((arr, p.cast(values, arr.dtype)), None), sources)


@implements(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    x, cuts = as_array(ary), values_of(indices_or_sections, "The sizes of a split").tolist()
    size = x.shape[axis]
    if not isinstance(cuts, list):
        count = int(cuts)
        if count <= 0:
            raise ValueError("number sections must be larger than 0.")
        cuts = [i * (size // count) + min(i, size % count) for i in range(1, count)]
    before = (slice(None),) * (axis % x.ndim)
    return [getitem(x, (*before, slice(a, b))) for a, b in itertools.pairwise([0, *cuts, size])]


@implements(np.append)
def append(arr: Any, values: Any, axis: int | None = None) -> Array:
    return concatenate((arr, values), axis)


borrow(np, "dsplit hsplit split unstack vsplit")
