"""Reads and writes at positions that are data, and their rules. An engine can make each cost only the part.

Every position is int64 and in bounds.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from adinterface._ir import rules
from adinterface._ir.primitive import Params, Primitive, define, rule, same_spec
from adinterface._ir.region import Region
from adinterface._libraries import Array, Shape, Spec
from adinterface._primitives.half import in_single
from adinterface._primitives.reductions import INDEX, argsort
from adinterface._primitives.shapes import (
    concat,
    full,
    last_position,
    overwriting,
    reshape,
    scatter_add,
    slice,
    take,
    update,
)

# Up to this many indices, comparing all pairs is cheaper than sorting.
_FEW_INDICES = 64


@in_single
def _add_rows(x: Array, rows: Array, indices: Array) -> Array:
    result = np.array(x)
    np.add.at(result, indices, rows)
    return result


add_rows = define(
    "add_rows",
    same_spec,
    numpy=_add_rows,
    default=lambda x, rows, indices: x + scatter_add(rows, indices, size=x.shape[0]),
    linear=True,
)
"""A copy of `x` with each of `rows` added at its index."""


@rule(add_rows, 0)
def _(dy: Array, y: Spec, x: Spec, rows: Spec, indices: Array) -> Array:
    return dy


@rule(add_rows, 1)
def _(dy: Array, y: Spec, x: Spec, rows: Spec, indices: Array) -> Array:
    return take(dy, indices)


def _per_row(mask: Array, like: Array) -> Array:
    return reshape(mask, shape=(len(mask),) + (1,) * (like.ndim - 1))


def _put_by_selection(x: Array, rows: Array, indices: Array) -> Array:
    if not rows.size:
        return x
    source = last_position(indices, size=x.shape[0])
    return np.where(_per_row(source >= 0, x), take(rows, np.maximum(source, 0)), x)


def _is_last(indices: Array, size: int) -> Array:
    """Whether no later index is the same, at a cost that does not grow with `size` beyond the indices'."""
    count = len(indices)
    if count <= _FEW_INDICES:
        return ~np.any((indices[:, None] == indices) & ~np.tri(count, dtype=bool), axis=1)
    if size <= 16 * count:
        return take(last_position(indices, size=size), indices) == np.arange(count)
    order = argsort(indices)
    ordered = take(indices, order)
    ends = concat(ordered[1:] != ordered[:-1], np.ones(1, bool), axis=0)
    return scatter_add(ends.astype(INDEX), order, size=count) > 0


def _take_last(x: Array, indices: Array) -> Array:
    """`take`, with zeros for each index that comes again."""
    taken = take(x, indices)
    return taken if len(indices) < 2 else np.where(_per_row(_is_last(indices, x.shape[0]), taken), taken, 0)


put_rows = overwriting("put_rows", _take_last, default=_put_by_selection, batch=None)
"""A copy of `x` with each of `rows` at its index. Among repeated indices the last wins."""


def _flat_positions(shape: Shape, region: Region, axes: Shape, offsets: Sequence[Array]) -> Array:
    """Where the elements of a shifted region stand in the flattened array."""
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    grids = np.ix_(*(np.atleast_1d(np.asarray(span, INDEX)) for span in region.axes))
    positions: Array = np.ravel(
        sum((g * stride for g, stride in zip(grids, strides, strict=True)), INDEX.type(0))
    )
    for axis, offset in zip(axes, offsets, strict=True):
        positions = positions + offset * strides[axis]
    return positions


def _slice_by_taking(x: Array, *offsets: Array, region: Region, axes: Shape) -> Array:
    positions = _flat_positions(x.shape, region, axes, offsets)
    return reshape(take(reshape(x, shape=(x.size,)), positions), shape=region.shape)


def _update_by_putting(x: Array, part: Array, *offsets: Array, region: Region, axes: Shape) -> Array:
    positions = _flat_positions(x.shape, region, axes, offsets)
    return reshape(
        put_rows(reshape(x, shape=(x.size,)), reshape(part, shape=(part.size,)), positions), shape=x.shape
    )


def _with_shared_offsets(
    primitive: Primitive, args: Sequence[Array], batched: Sequence[bool], params: Params
) -> Array | None:
    """The batching rule of a primitive whose last arguments are offsets, if those do not vary."""
    count, size = len(args) - len(params["axes"]), rules.batch_size(args, batched)
    if any(batched[count:]):
        return None
    arrays = rules.all_stacked(args[:count], batched[:count])
    return primitive(*arrays, *args[count:], **rules.shifted(params, size))


slice_at: Primitive = define(
    "slice_at",
    lambda x, *offsets, region, axes: (region.shape, x.dtype),
    numpy=lambda x, *offsets, region, axes: x[region._shifted(axes, offsets).key],
    default=_slice_by_taking,
    transpose=lambda dy, y, x, *offsets, **params: update_at(full(dy, x.shape, 0), dy, *offsets, **params),
    batch=_with_shared_offsets,
    depends=rules.moving,
)
"""`slice`, with `region` moved along each of `axes` by its offset, which is a scalar."""

update_at: Primitive = overwriting(
    "update_at", slice_at, default=_update_by_putting, batch=_with_shared_offsets
)
"""`update`, with `region` moved along each of `axes` by its offset, which is a scalar."""


def row(stack: Array, position: Array) -> Array:
    """`stack[position]`, with no check."""
    return slice_at(stack, position, region=Region.along(stack.shape, 0, 0), axes=(0,))


def with_row(stack: Array, new: Array, position: Array) -> Array:
    """A copy of `stack` with a new row at a position."""
    return update_at(stack, new, position, region=Region.along(stack.shape, 0, 0), axes=(0,))


READS = frozenset({slice, slice_at, take})
"""The primitives that read a part of their first argument."""

WRITES = frozenset({update, update_at, put_rows, add_rows})
"""The primitives that give their first argument with the second written into a part of it."""

LONG_ARRAY = 64
"""Below this size, a pass over a whole array costs no more than finding a part of it."""


def is_small_part(part: Spec, whole: Spec) -> bool:
    return math.prod(whole.shape) >= LONG_ARRAY + 8 * math.prod(part.shape)
