"""Primitives that move elements without changing them, and their rules."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from adinterface._core.traced import TracedArray, scope_of
from adinterface._ir import rules
from adinterface._ir.primitive import Params, Primitive, define, rule, same_spec
from adinterface._ir.region import Region, key_of
from adinterface._ir.rules import Link
from adinterface._libraries import Array, DType, Shape, Spec
from adinterface._primitives.elementwise import cast, widened
from adinterface._primitives.half import in_single

_FEW_REPEATS = 1024


def _with_shape(x: Spec, shape: Shape, **params: Any) -> tuple[Shape, DType]:
    return shape, x.dtype


def _moves(name: str, abstract: Any, **options: Any) -> Primitive:
    return define(name, abstract, linear=True, depends=rules.moving, **{"batch": rules.shifting, **options})


def _overwritten(x: Array, part: Array, *indices: Array, **params: Any) -> Array:
    result = np.array(x)
    result[key_of(indices, params)] = part
    return result


def overwriting(name: str, read: Callable[..., Array], **options: Any) -> Primitive:
    """A primitive that writes `part` into a copy of `x`. `read` gives back what was written."""
    write = _moves(name, same_spec, numpy=_overwritten, **options)

    @rule(write, 0)
    def _(dy: Array, y: Spec, x: Spec, part: Spec, *indices: Array, **params: Any) -> Array:
        return write(dy, full(dy, part.shape, 0), *indices, **params)

    @rule(write, 1)
    def _(dy: Array, y: Spec, x: Spec, part: Spec, *indices: Array, **params: Any) -> Array:
        return read(dy, *indices, **params)

    return write


reshape: Primitive = _moves(
    "reshape",
    _with_shape,
    standard=lambda xp: lambda x, shape: xp.reshape(x, shape),
    numpy=lambda x, shape: x.reshape(shape),
    transpose=lambda dy, y, x, **_: reshape(dy, shape=x.shape),
)


def _broadcast(x: Array, shape: Shape) -> Array:
    if x.size != 1 or x.dtype.kind not in "fc":
        return np.broadcast_to(x, shape)
    # Nearly every gradient begins by spreading one number, for which np.broadcast_to is five times slower.
    result = np.ndarray(shape, x.dtype, x, 0, (0,) * len(shape))
    result.setflags(write=False)
    return result


def _broadcast_rows(primitive: Primitive, args: Sequence[Array], _: Sequence[bool], params: Params) -> Array:
    (x,), shape = args, params["shape"]
    return primitive(rules.aligned(x, len(shape)), shape=(len(x), *shape))


broadcast_to = _moves(
    "broadcast_to",
    _with_shape,
    standard=lambda xp: lambda x, shape: xp.broadcast_to(x, shape),
    numpy=_broadcast,
    transpose=lambda dy, y, x, **_: dy,
    batch=_broadcast_rows,
)
permute_dims: Primitive = _moves(
    "permute_dims",
    lambda x, axes: (tuple(x.shape[axis] for axis in axes), x.dtype),
    standard=lambda xp: lambda x, axes: xp.permute_dims(x, axes),
    numpy=lambda x, axes: x.transpose(axes),
    transpose=lambda dy, y, x, *, axes: permute_dims(dy, axes=tuple(map(axes.index, range(len(axes))))),
    batch=lambda permute, args, _, params: permute(*args, axes=(0, *(axis + 1 for axis in params["axes"]))),
)
flip: Primitive = _moves(
    "flip",
    same_spec,
    standard=lambda xp: lambda x, axes: xp.flip(x, axis=axes),
    transpose=lambda dy, y, x, *, axes: flip(dy, axes=axes),
)


def _joined(*parts: Spec, axis: int) -> tuple[Shape, DType]:
    shape = parts[0].shape
    return (*shape[:axis], sum(part.shape[axis] for part in parts), *shape[axis + 1 :]), parts[0].dtype


concat = _moves("concat", _joined, standard=lambda xp: lambda *parts, axis: xp.concat(parts, axis=axis))

slice = _moves(
    "slice",
    lambda x, region: (region.shape, x.dtype),
    standard=lambda xp: lambda x, region: x[region.key],
    transpose=lambda dy, y, x, *, region: embed(dy, region=region, shape=x.shape),
)
"""`x[region]`."""


def _embed(x: Array, region: Region, shape: Shape) -> Array:
    result = np.zeros(shape, x.dtype)
    result[region.key] = x
    return result


def _update_by_selection(x: Array, part: Array, region: Region) -> Array:
    positions = np.full(x.shape, -1)
    positions[region.key] = np.arange(part.size).reshape(part.shape)
    chosen = take(reshape(part, shape=(part.size,)), np.maximum(positions, 0).ravel())
    return np.where(positions >= 0, reshape(chosen, shape=x.shape), x)


update = overwriting("update", slice, default=_update_by_selection)
"""A copy of `x` in which `region` holds `part`, which has the region's shape."""

embed: Primitive = _moves(
    "embed",
    _with_shape,
    numpy=_embed,
    default=lambda x, region, shape: update(full(x, shape, 0), x, region=region),
    transpose=lambda dy, y, x, *, region, shape: slice(dy, region=region),
)
"""Zeros of `shape` in which `region` holds `x`: the transpose of `slice`."""


def _end_to_end(indices: Array, size: int) -> Array:
    """A batch of indices into `size` rows each, as indices into the rows of the whole batch."""
    return (indices + size * np.arange(len(indices))[:, None]).reshape(indices.size)


def _merged(batch: Array) -> Array:
    return reshape(batch, shape=(batch.shape[0] * batch.shape[1], *batch.shape[2:]))


def _take_rows(primitive: Primitive, args: Sequence[Array], batched: Sequence[bool], params: Params) -> Array:
    x, indices = args
    if not batched[1]:
        return take(x.swapaxes(0, 1), indices).swapaxes(0, 1)
    table, rows = (_merged(x), _end_to_end(indices, x.shape[1])) if batched[0] else (x, _merged(indices))
    taken = take(table, rows)
    return reshape(taken, shape=indices.shape + taken.shape[1:])


take = _moves(
    "take",
    lambda x, indices: (indices.shape + x.shape[1:], x.dtype),
    standard=lambda xp: operator.getitem,
    numpy=lambda x, indices: x.take(indices, axis=0),
    batch=_take_rows,
)
"""The rows of `x` at `indices`: one axis of int64, each from 0 to `len(x) - 1`."""


@in_single
def _scatter_add(rows: Array, indices: Array, size: int) -> Array:
    result = np.zeros((size, *rows.shape[1:]), rows.dtype)
    np.add.at(result, indices, rows)
    return result


def _scatter_rows(
    primitive: Primitive, args: Sequence[Array], batched: Sequence[bool], params: Params
) -> Array:
    size = params["size"]
    if not batched[1]:
        return scatter_add(args[0].swapaxes(0, 1), args[1], size=size).swapaxes(0, 1)
    rows, indices = rules.all_stacked(args, batched)
    added = scatter_add(_merged(rows), _end_to_end(indices, size), size=len(rows) * size)
    return reshape(added, shape=(len(rows), size, *rows.shape[2:]))


def _scattering(y: Spec, rows: Spec, indices: Any, size: int) -> Iterator[Link]:
    targets = rules.labels(y.shape, [0] if type(indices) is Spec else [])
    yield Link(0, targets if type(indices) is Spec else targets[indices], targets)


scatter_add = define(
    "scatter_add",
    lambda rows, indices, size: ((size, *rows.shape[1:]), rows.dtype),
    numpy=_scatter_add,
    transpose=lambda dy, y, rows, indices, **_: take(dy, indices),
    batch=_scatter_rows,
    depends=_scattering,
)
"""`size` rows of zeros, with each of `rows` added at its index: the transpose of `take`."""


def _last_position(indices: Array, size: int) -> Array:
    result = np.full(size, -1, np.int64)
    np.maximum.at(result, indices, np.arange(len(indices)))
    return result


def _last_in_rows(primitive: Primitive, args: Sequence[Array], _: Sequence[bool], params: Params) -> Array:
    (indices,), size = args, params["size"]
    count, length = indices.shape
    overall = last_position(_end_to_end(indices, size), size=count * size).reshape(count, size)
    return np.maximum(overall - length * np.arange(count)[:, None], -1)


last_position = define(
    "last_position",
    lambda indices, size: ((size,), indices.dtype),
    numpy=_last_position,
    differentiable=False,
    batch=_last_in_rows,
)
"""For each number below `size`, the last position where `indices` holds it, or -1."""


def full(like: Array, shape: Shape, number: complex) -> Array:
    """A number in every element of `shape`, with the dtype and on the backend of `like`."""
    is_traced = type(like) is TracedArray
    scalar = scope_of(like).scalar(number, like.dtype) if is_traced else np.asarray(number, like.dtype)
    return broadcast_to(scalar, shape=shape) if shape else scalar


@rule(concat, None)
def _(dy: Array, y: Spec, *parts: Spec, wanted: Sequence[int], axis: int) -> list[Array]:
    edges = [0, *itertools.accumulate(part.shape[axis] for part in parts)]
    return [slice(dy, region=Region.along(y.shape, axis, range(edges[i], edges[i + 1]))) for i in wanted]


@rule(take)
def _(dy: Array, y: Spec, x: Spec, indices: Array) -> Array:
    # With fewer indices than rows, widening the rows would cost more than all the rest.
    terms = widened(dy, indices.size > max(_FEW_REPEATS, x.shape[0]))
    return cast(scatter_add(terms, indices, size=x.shape[0]), x.dtype)
