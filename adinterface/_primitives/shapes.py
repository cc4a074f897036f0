"""Primitives that move elements without changing them, and their rules."""

from __future__ import annotations

import builtins
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from adinterface._core.backend import Kernel
from adinterface._core.primitive import define, rule, same_spec
from adinterface._libraries import Array, DType, Shape, Spec


class Region:
    """A box of an array: for each axis, one position or a range with a positive step, all in bounds.

    Attributes:
        axes: The position or range on each axis.
        key: The same as an index, for `array[key]`.
        shape: The shape of the selection, in which a position leaves no axis.
    """

    __slots__ = "axes", "key", "shape"

    def __init__(self, axes: Sequence[int | range]) -> None:
        self.axes = tuple(axes)
        self.key = tuple(
            builtins.slice(axis.start, axis.stop, axis.step) if type(axis) is range else axis for axis in axes
        )
        self.shape: Shape = tuple(len(axis) for axis in axes if type(axis) is range)

    @classmethod
    def along(cls, shape: Shape, axis: int, selection: int | range) -> Region:
        """A selection on one axis, and all of the others."""
        return cls([selection if i == axis else range(size) for i, size in enumerate(shape)])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Region) and self.axes == other.axes

    def __hash__(self) -> int:
        return hash(self.axes)

    def __repr__(self) -> str:
        return f"Region({self.axes})"


def _with_shape(x: Spec, shape: Shape, **params: Any) -> tuple[Shape, DType]:
    return shape, x.dtype


reshape = define(
    "reshape",
    _with_shape,
    standard=lambda xp: lambda x, shape: xp.reshape(x, shape),
    numpy=lambda x, shape: x.reshape(shape),
    linear=True,
)


def _broadcast(x: Array, shape: Shape) -> Array:
    if x.size != 1 or x.dtype.kind not in "fc":
        return np.broadcast_to(x, shape)
    # Nearly every gradient begins by spreading one number, for which np.broadcast_to is five times slower.
    result = np.ndarray(shape, x.dtype, x, 0, (0,) * len(shape))
    result.setflags(write=False)
    return result


broadcast_to = define(
    "broadcast_to",
    _with_shape,
    standard=lambda xp: lambda x, shape: xp.broadcast_to(x, shape),
    numpy=_broadcast,
    linear=True,
)
permute_dims = define(
    "permute_dims",
    lambda x, axes: (tuple(x.shape[axis] for axis in axes), x.dtype),
    standard=lambda xp: lambda x, axes: xp.permute_dims(x, axes),
    numpy=lambda x, axes: x.transpose(axes),
    linear=True,
)
flip = define("flip", same_spec, standard=lambda xp: lambda x, axes: xp.flip(x, axis=axes), linear=True)


def _joined(*parts: Spec, axis: int) -> tuple[Shape, DType]:
    shape = parts[0].shape
    return (*shape[:axis], sum(part.shape[axis] for part in parts), *shape[axis + 1 :]), parts[0].dtype


concat = define(
    "concat", _joined, standard=lambda xp: lambda *parts, axis: xp.concat(parts, axis=axis), linear=True
)

slice = define(
    "slice",
    lambda x, region: (region.shape, x.dtype),
    standard=lambda xp: lambda x, region: x[region.key],
    linear=True,
)
"""`x[region]`."""


def _embed(x: Array, region: Region, shape: Shape) -> Array:
    result = np.zeros(shape, x.dtype)
    result[region.key] = x
    return result


def _update(x: Array, part: Array, region: Region) -> Array:
    result = np.array(x)
    result[region.key] = part
    return result


def _update_by_selection(x: Array, part: Array, region: Region) -> Array:
    positions = np.full(x.shape, -1)
    positions[region.key] = np.arange(part.size).reshape(part.shape)
    chosen = take(reshape(part, shape=(part.size,)), np.maximum(positions, 0).ravel())
    return np.where(positions >= 0, reshape(chosen, shape=x.shape), x)


update = define("update", same_spec, numpy=_update, default=_update_by_selection, linear=True)
"""A copy of `x` in which `region` holds `part`, which has the region's shape."""

embed = define(
    "embed",
    _with_shape,
    numpy=_embed,
    default=lambda x, region, shape: update(full(x, shape, 0), x, region=region),
    linear=True,
)
"""Zeros of `shape` in which `region` holds `x`: the transpose of `slice`."""


def _take_kernel(xp: Any) -> Kernel:
    return lambda x, indices: x[indices]


take = define(
    "take",
    lambda x, indices: (indices.shape + x.shape[1:], x.dtype),
    standard=_take_kernel,
    numpy=lambda x, indices: x.take(indices, axis=0),
    linear=True,
)
"""The rows of `x` at `indices`: one axis of int64, each from 0 to `len(x) - 1`."""


def _scatter_add(rows: Array, indices: Array, size: int) -> Array:
    result = np.zeros((size, *rows.shape[1:]), rows.dtype)
    np.add.at(result, indices, rows)
    return result


scatter_add = define(
    "scatter_add",
    lambda rows, indices, size: ((size, *rows.shape[1:]), rows.dtype),
    numpy=_scatter_add,
    linear=True,
)
"""`size` rows of zeros, with each of `rows` added at its index: the transpose of `take`."""


def _last_position(indices: Array, size: int) -> Array:
    result = np.full(size, -1, np.int64)
    np.maximum.at(result, indices, np.arange(len(indices)))
    return result


last_position = define(
    "last_position",
    lambda indices, size: ((size,), indices.dtype),
    numpy=_last_position,
    differentiable=False,
)
"""For each number below `size`, the last position where `indices` holds it, or -1."""


def full(like: Array, shape: Shape, number: complex) -> Array:
    """A number in every element of `shape`, with the dtype and on the backend of `like`."""
    scope = getattr(like, "_scope", None)
    scalar = np.asarray(number, like.dtype) if scope is None else scope.scalar(number, like.dtype)
    return broadcast_to(scalar, shape=shape) if shape else scalar


@rule(reshape)
def _(dy: Array, y: Spec, x: Spec, *, shape: Shape) -> Array:
    return reshape(dy, shape=x.shape)


@rule(broadcast_to)
def _(dy: Array, y: Spec, x: Spec, *, shape: Shape) -> Array:
    return dy


@rule(permute_dims)
def _(dy: Array, y: Spec, x: Spec, *, axes: Shape) -> Array:
    return permute_dims(dy, axes=tuple(axes.index(axis) for axis in range(len(axes))))


@rule(flip)
def _(dy: Array, y: Spec, x: Spec, *, axes: Shape) -> Array:
    return flip(dy, axes=axes)


@rule(concat, None)
def _(dy: Array, y: Spec, *parts: Spec, wanted: Sequence[int], axis: int) -> list[Array]:
    edges = [0, *itertools.accumulate(part.shape[axis] for part in parts)]
    return [slice(dy, region=Region.along(y.shape, axis, range(edges[i], edges[i + 1]))) for i in wanted]


@rule(slice)
def _(dy: Array, y: Spec, x: Spec, *, region: Region) -> Array:
    return embed(dy, region=region, shape=x.shape)


@rule(embed)
def _(dy: Array, y: Spec, x: Spec, *, region: Region, shape: Shape) -> Array:
    return slice(dy, region=region)


@rule(update, 0)
def _(dy: Array, y: Spec, x: Spec, part: Spec, *, region: Region) -> Array:
    return update(dy, full(dy, region.shape, 0), region=region)


@rule(update, 1)
def _(dy: Array, y: Spec, x: Spec, part: Spec, *, region: Region) -> Array:
    return slice(dy, region=region)


@rule(take)
def _(dy: Array, y: Spec, x: Spec, indices: Array) -> Array:
    return scatter_add(dy, indices, size=x.shape[0])


@rule(scatter_add)
def _(dy: Array, y: Spec, rows: Spec, indices: Array, *, size: int) -> Array:
    return take(dy, indices)
