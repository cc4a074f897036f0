"""Moves along axes for the other modules: no checks, no views, and nothing done where nothing moves."""

from __future__ import annotations

import math

import numpy as np

from adinterface import _primitives as p
from adinterface._frontend.array.views import with_shape
from adinterface._libraries import Array, Shape


def part(x: Array, axis: int, start: int, stop: int) -> Array:
    """The positions from `start` up to `stop` on one axis."""
    return p.slice(x, region=p.Region.along(x.shape, axis % x.ndim, range(start, max(start, stop))))


def to_length(x: Array, length: int, axis: int = -1) -> Array:
    """One axis cut, or filled up with zeros."""
    axis %= x.ndim
    if length <= x.shape[axis]:
        return x if length == x.shape[axis] else part(x, axis, 0, length)
    region = p.Region.along(x.shape, axis, range(x.shape[axis]))
    return p.embed(x, region=region, shape=(*x.shape[:axis], length, *x.shape[axis + 1 :]))


def permute(x: Array, order: Shape) -> Array:
    return x if order == tuple(range(len(order))) else p.permute_dims(x, axes=order)


def unpermute(x: Array, order: Shape) -> Array:
    return permute(x, tuple(order.index(axis) for axis in range(len(order))))


def flat(x: Array) -> Array:
    return with_shape(x, (x.size,))


def merged(x: Array, axes: Shape) -> Array:
    """`x` with `axes` moved to the end and made into one."""
    kept = tuple(axis for axis in range(x.ndim) if axis not in axes)
    shape = (*(x.shape[axis] for axis in kept), math.prod(x.shape[axis] for axis in axes))
    return with_shape(permute(x, kept + axes), shape)


def reduced_shape(shape: Shape, axes: Shape, keepdims: bool) -> Shape:
    return tuple([1 if i in axes else size for i, size in enumerate(shape) if keepdims or i not in axes])


def along(vector: Array, axis: int, rank: int) -> Array:
    """A vector shaped to broadcast along one axis of an array of `rank` axes."""
    return with_shape(vector, tuple(vector.size if i == axis % rank else 1 for i in range(rank)))


def pick(x: Array, index: Array, axis: int = 0) -> Array:
    """`np.take` with int64 indices that are known to be in bounds."""
    others = tuple(i for i in range(x.ndim) if i != axis)
    rows = p.take(permute(x, (axis, *others)), flat(index))
    return p.reshape(
        unpermute(rows, (axis, *others)), shape=x.shape[:axis] + index.shape + x.shape[axis + 1 :]
    )


def pick_along(x: Array, index: Array, axis: int) -> Array:
    """`np.take_along_axis` with int64 indices that are known to be in bounds."""
    if x.ndim > 1:
        strides = [math.prod(x.shape[i + 1 :]) for i in range(x.ndim)]
        offsets = [
            along(np.arange(size) * strides[i], i, x.ndim) for i, size in enumerate(x.shape) if i != axis
        ]
        index = (index if strides[axis] == 1 else index * strides[axis]) + sum(offsets)
    return pick(flat(x), index)
