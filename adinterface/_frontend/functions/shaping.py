"""NumPy's functions that change the shape of an array, most of which give views."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from adinterface import _primitives as p
from adinterface._core.scope import innermost
from adinterface._core.traced import form_of, is_view
from adinterface._frontend.array.operands import as_array
from adinterface._frontend.array.registry import borrow, implements
from adinterface._frontend.array.views import permuted, reshaped, view
from adinterface._frontend.functions.creation import as_shape, is_fortran
from adinterface._frontend.functions.joining import depth_shape, padded_shape
from adinterface._libraries import Array, Shape


@implements(np.reshape)
def reshape(a: Array, shape: Any, order: Any = "C", *, copy: bool | None = None) -> Array:
    wanted = as_shape(shape)
    if copy is not None:
        result = reshape(a.copy() if copy else a, wanted, order)
        if not copy and a.size and form_of(a) == "array" and not is_view(result):
            raise ValueError("Unable to avoid creating a copy while reshaping.")
        return result
    if order != "C" and is_fortran(a, order, "CFA"):
        return transpose(reshape(transpose(a), wanted[::-1]))
    return reshaped(a, _resolved(wanted, a.size))


@functools.lru_cache(maxsize=1024)
def _resolved(wanted: Shape, size: int) -> Shape:
    unknown = sum(length < 0 for length in wanted)
    if unknown > 1:
        raise ValueError("can only specify one unknown dimension")
    known = math.prod(length for length in wanted if length >= 0)
    shape = tuple(size // known if length < 0 and known else length for length in wanted)
    if math.prod(shape) != size or (unknown and not known):
        raise ValueError(f"cannot reshape array of size {size} into shape {wanted}")
    return shape


@implements(np.ravel)
def ravel(a: Array, order: Any = "C") -> Array:
    return reshaped(transpose(a) if is_fortran(a, order) else a, (a.size,), needs_contiguity=True)


@implements(np.transpose)
def transpose(a: Array, axes: Sequence[int] | None = None) -> Array:
    if axes is None:
        return permuted(a, tuple(range(a.ndim))[::-1])
    axes = as_shape(axes)
    if len(axes) != a.ndim:
        raise ValueError("axes don't match array")
    return permuted(a, normalize_axis_tuple(axes, a.ndim))


@implements(np.swapaxes)
def swapaxes(a: Array, axis1: int, axis2: int) -> Array:
    axes = list(range(a.ndim))
    first, second = normalize_axis_index(axis1, a.ndim), normalize_axis_index(axis2, a.ndim)
    axes[first], axes[second] = second, first
    return permuted(a, tuple(axes))


@implements(np.moveaxis)
def moveaxis(a: Array, source: Any, destination: Any) -> Array:
    sources, destinations = normalize_axis_tuple(source, a.ndim), normalize_axis_tuple(destination, a.ndim)
    if len(sources) != len(destinations):
        raise ValueError("`source` and `destination` arguments must have the same number of elements")
    axes = [axis for axis in range(a.ndim) if axis not in sources]
    for position, axis in sorted(zip(destinations, sources, strict=True)):
        axes.insert(position, axis)
    return permuted(a, tuple(axes))


@implements(np.expand_dims)
def expand_dims(a: Array, axis: Any) -> Array:
    rank = a.ndim + (len(axis) if isinstance(axis, tuple | list) else 1)
    new, sizes = normalize_axis_tuple(axis, rank), iter(a.shape)
    return reshaped(a, tuple(1 if i in new else next(sizes) for i in range(rank)))


@implements(np.squeeze)
def squeeze(a: Array, axis: Any = None) -> Array:
    ones = [i for i, size in enumerate(a.shape) if size == 1]
    dropped = ones if axis is None else normalize_axis_tuple(axis, a.ndim)
    if any(i not in ones for i in dropped):
        raise ValueError("cannot select an axis to squeeze out which has size not equal to one")
    return reshaped(a, tuple(size for i, size in enumerate(a.shape) if i not in dropped))


@implements(np.broadcast_to)
def broadcast_to(array: Array, shape: Any) -> Array:
    wanted = as_shape(shape)
    if wanted != array.shape and np.broadcast_shapes(array.shape, wanted) != wanted:
        raise ValueError(f"cannot broadcast an array of shape {array.shape} to the shape {wanted}")
    return view(array, lambda x: x if x.shape == wanted else p.broadcast_to(x, shape=wanted), None)


@implements(np.matrix_transpose)
def matrix_transpose(x: Array) -> Array:
    if x.ndim < 2:
        raise ValueError(f"Input array must be at least 2-dimensional, but it is {x.ndim}")
    return swapaxes(x, -1, -2)


def _at_least(function: Any, shape_of: Callable[[Shape], Shape]) -> None:
    @implements(function)
    def widened(*arys: Any) -> Any:
        arrays = [as_array(item) for item in arys]
        arrays = [x if shape_of(x.shape) == x.shape else reshaped(x, shape_of(x.shape)) for x in arrays]
        return arrays[0] if len(arrays) == 1 else tuple(arrays)


_at_least(np.atleast_1d, lambda shape: padded_shape(shape, 1))
_at_least(np.atleast_2d, lambda shape: padded_shape(shape, 2))
_at_least(np.atleast_3d, depth_shape)


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any) -> tuple[Array, ...]:
    arrays = [as_array(item) for item in args]
    shape = np.broadcast_shapes(*(x.shape for x in arrays))
    return tuple(x if x.shape == shape else broadcast_to(x, shape) for x in arrays)


@implements(np.meshgrid)
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[Array, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    axes = list(range(len(xi)))
    if indexing == "xy" and len(xi) > 1:
        axes[:2] = 1, 0
    arrays = [as_array(x) for x in xi]
    scope = innermost(arrays)
    if copy and scope is not None:
        arrays = [scope.adopt(x) for x in arrays]
    grids = tuple(
        reshape(x, [-1 if i == axis else 1 for i in range(len(xi))])
        for x, axis in zip(arrays, axes, strict=True)
    )
    grids = grids if sparse else broadcast_arrays(*grids)
    return tuple(grid.copy() for grid in grids) if copy else grids


borrow(np, "flip fliplr flipud rollaxis rot90")
