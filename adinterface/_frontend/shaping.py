"""NumPy's functions that change shapes and join arrays."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from adinterface import _primitives as p
from adinterface._frontend.basics import as_shape
from adinterface._frontend.operands import as_array, promote
from adinterface._frontend.registry import implements
from adinterface._frontend.views import permuted, reshaped, view, with_shape
from adinterface._libraries import Array


@implements(np.reshape)
def reshape(a: Array, shape: Any) -> Array:
    wanted = as_shape(shape)
    unknown = [axis for axis, size in enumerate(wanted) if size < 0]
    if len(unknown) > 1:
        raise ValueError("can only specify one unknown dimension")
    known = math.prod(size for size in wanted if size >= 0)
    final = tuple(a.size // known if size < 0 and known else size for size in wanted)
    if math.prod(final) != a.size or (unknown and not known):
        raise ValueError(f"cannot reshape array of size {a.size} into shape {wanted}")
    return reshaped(a, final)


@implements(np.ravel)
def ravel(a: Array) -> Array:
    return reshaped(a, (a.size,), needs_contiguity=True)


@implements(np.transpose)
def transpose(a: Array, axes: Sequence[int] | None = None) -> Array:
    if axes is None:
        return permuted(a, tuple(range(a.ndim))[::-1])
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


@implements(np.concatenate)
def concatenate(arrays: Any, axis: int | None = 0) -> Array:
    parts = promote(*arrays, weak=False)
    if axis is None:
        parts, axis = [with_shape(part, (part.size,)) for part in parts], 0
    first = parts[0].shape
    if not first:
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    axis = normalize_axis_index(axis, len(first))
    for part in parts:
        shape = part.shape
        if len(shape) != len(first) or (shape[:axis], shape[axis + 1 :]) != (first[:axis], first[axis + 1 :]):
            raise ValueError(
                "all the input array dimensions except for the concatenation axis must match exactly, "
                f"but the shapes {first} and {shape} differ"
            )
    return p.concat(*parts, axis=axis)


@implements(np.stack)
def stack(arrays: Any, axis: int = 0) -> Array:
    parts = [as_array(part) for part in arrays]
    shape = parts[0].shape
    if any(part.shape != shape for part in parts):
        raise ValueError("all input arrays must have the same shape")
    axis = normalize_axis_index(axis, len(shape) + 1)
    return concatenate([p.reshape(part, shape=(*shape[:axis], 1, *shape[axis:])) for part in parts], axis)
