"""NumPy's functions that change the shape of an array, most of which give views."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from adinterface import _primitives as p
from adinterface._core.scope import innermost
from adinterface._core.traced import form_of, is_view
from adinterface._frontend.array.axes import flat
from adinterface._frontend.array.operands import as_array
from adinterface._frontend.array.registry import borrow, implements
from adinterface._frontend.array.views import permuted, reshaped, view
from adinterface._frontend.functions.creation import as_shape, is_fortran
from adinterface._libraries import Array, Shape

_NO_FIELDS = np.dtype([])


def hollow(shape: Shape | int) -> Array:
    """An array that takes no memory. NumPy's own function, run on it, checks arguments and gives a shape."""
    return np.empty(shape, _NO_FIELDS)


def padded_shape(shape: Shape, rank: int) -> Shape:
    """`shape` with ones in front, up to `rank` axes."""
    return (1,) * (rank - len(shape)) + shape


def on_axis(x: Array, axis: int | None, *, takes_scalar: bool = False) -> tuple[Array, int]:
    """An array and its axis, checked and not negative. With no axis, NumPy flattens the array."""
    x = flat(x) if axis is None or (takes_scalar and not x.shape) else x
    return x, normalize_axis_index(axis or 0, x.ndim)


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
    return tuple(hollow(size).reshape(wanted).shape)


@implements(np.ravel)
def ravel(a: Array, order: Any = "C") -> Array:
    return reshaped(transpose(a) if is_fortran(a, order) else a, (a.size,), needs_contiguity=True)


def _permuting(function: Callable[..., Array]) -> Callable[..., Array]:
    @implements(function)
    def permute(a: Array, *args: Any, **keywords: Any) -> Array:
        # Each axis of the stand-in is as long as its number, so the shape that NumPy gives is their order.
        return permuted(a, function(np.empty(range(a.ndim)), *args, **keywords).shape)

    return permute


transpose, matrix_transpose = _permuting(np.transpose), _permuting(np.matrix_transpose)
for _function in np.swapaxes, np.moveaxis, np.rollaxis:
    _permuting(_function)


@implements(np.expand_dims)
def expand_dims(a: Array, axis: Any) -> Array:
    return reshaped(a, np.expand_dims(hollow(a.shape), axis).shape)


@implements(np.squeeze)
def squeeze(a: Array, axis: Any = None) -> Array:
    return reshaped(a, hollow(a.shape).squeeze(axis).shape)


@implements(np.broadcast_to)
def broadcast_to(array: Array, shape: Any) -> Array:
    wanted = as_shape(shape)
    if wanted != array.shape and np.broadcast_shapes(array.shape, wanted) != wanted:
        raise ValueError(f"cannot broadcast an array of shape {array.shape} to the shape {wanted}")
    return view(array, lambda x: x if x.shape == wanted else p.broadcast_to(x, shape=wanted), None)


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any) -> tuple[Array, ...]:
    arrays = [as_array(item) for item in args]
    shape = np.broadcast_shapes(*(x.shape for x in arrays))
    return tuple(x if x.shape == shape else broadcast_to(x, shape) for x in arrays)


@implements(np.meshgrid)
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: Any = "xy") -> tuple[Array, ...]:
    arrays = [as_array(x) for x in xi]
    scope = innermost(arrays)
    if copy and scope is not None:
        arrays = [scope.adopt(x) for x in arrays]
    models = np.meshgrid(*(hollow(x.size) for x in arrays), copy=False, sparse=True, indexing=indexing)
    grids = tuple(reshaped(x, model.shape) for x, model in zip(arrays, models, strict=True))
    grids = grids if sparse else broadcast_arrays(*grids)
    return tuple(grid.copy() for grid in grids) if copy else grids


borrow(np, "atleast_1d atleast_2d atleast_3d flip fliplr flipud rot90")
