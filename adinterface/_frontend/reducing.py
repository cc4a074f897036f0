"""NumPy's reductions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from adinterface import _primitives as p
from adinterface._frontend.operands import as_array, as_inexact, fresh
from adinterface._frontend.registry import implements
from adinterface._frontend.views import with_shape
from adinterface._libraries import Array, Shape
from adinterface._primitives.elementwise import BOOL


def axes_of(x: Array, axis: Any) -> Shape:
    """NumPy's `axis` argument as sorted, non-negative axes."""
    return tuple(range(x.ndim)) if axis is None else tuple(sorted(normalize_axis_tuple(axis, x.ndim)))


def reduce(primitive: p.Primitive, x: Array, axes: Shape, keepdims: bool) -> Array:
    """Apply a reducing primitive, over any number of axes."""
    if not axes:
        return fresh(x)
    result = primitive(x, axes=axes)
    if keepdims:
        return result
    return p.reshape(result, shape=tuple(size for axis, size in enumerate(x.shape) if axis not in axes))


def _accumulator(x: Array, dtype: Any) -> Array:
    if dtype is None and x.dtype.kind in "biu":
        dtype = np.uint64 if x.dtype.kind == "u" else np.int64
    return x if dtype is None else p.cast(x, np.dtype(dtype))


@implements(np.sum)
def sum(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    x = _accumulator(as_array(a), dtype)
    return reduce(p.sum, x, axes_of(x, axis), keepdims)


@implements(np.mean)
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    x = as_inexact(a) if dtype is None else p.cast(as_array(a), np.dtype(dtype))
    axes = axes_of(x, axis)
    return reduce(p.sum, x, axes, keepdims) / math.prod(x.shape[i] for i in axes)


def _extreme(primitive: p.Primitive, name: str, a: Any, axis: Any, keepdims: bool) -> Array:
    x = as_array(a)
    axes = axes_of(x, axis)
    if 0 in [x.shape[i] for i in axes]:
        raise ValueError(f"zero-size array to reduction operation {name} which has no identity")
    return reduce(primitive, x, axes, keepdims)


@implements(np.max, np.amax)
def max(a: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
    return _extreme(p.max, "maximum", a, axis, keepdims)


@implements(np.min, np.amin)
def min(a: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
    return _extreme(p.min, "minimum", a, axis, keepdims)


@implements(np.any)
def any(a: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
    x = p.cast(as_array(a), BOOL)
    return reduce(p.max, x, axes_of(x, axis), keepdims) if x.size else sum(x, axis, keepdims=keepdims) > 0


@implements(np.all)
def all(a: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
    x = p.cast(as_array(a), BOOL)
    return reduce(p.min, x, axes_of(x, axis), keepdims) if x.size else sum(x, axis, keepdims=keepdims) == 0


def _position(primitive: p.Primitive, x: Array, axis: int | None, keepdims: bool) -> Array:
    shape = x.shape
    axes = axes_of(x, axis)
    if axis is None:
        x, axis = with_shape(x, (x.size,)), 0
    axis = normalize_axis_index(axis, x.ndim)
    if not x.shape[axis]:
        raise ValueError(f"attempt to get {primitive.name} of an empty sequence")
    kept = tuple(1 if i in axes else size for i, size in enumerate(shape) if keepdims or i not in axes)
    return with_shape(primitive(p.cast(x, np.dtype(np.int8)) if x.dtype == BOOL else x, axis=axis), kept)


@implements(np.argmax)
def argmax(a: Array, axis: int | None = None, *, keepdims: bool = False) -> Array:
    return _position(p.argmax, a, axis, keepdims)


@implements(np.argmin)
def argmin(a: Array, axis: int | None = None, *, keepdims: bool = False) -> Array:
    return _position(p.argmin, a, axis, keepdims)
