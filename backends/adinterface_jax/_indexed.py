"""JAX's kernels that read and write a part of an array, as the operations that XLA can do in place."""

from __future__ import annotations

from collections.abc import Sequence

import jax.numpy as jnp
from jax import lax

from adinterface.extend import Array, Kernel, Region
from adinterface_jax._sharding import on_mesh_of

BLOCK = 1024
HALVES = jnp.float16, jnp.bfloat16
# Up to this many indices, comparing all pairs is cheaper than a pass over the array.
_FEW = 64


def _box(region: Region, axes: Sequence[int], offsets: Sequence[Array]) -> tuple[list[Array], list[int]]:
    """The corner and the sizes of the box around a region, moved along `axes` by `offsets`."""
    spans = region.spans
    corner = [offsets[0].dtype.type(span.start) if offsets else span.start for span in spans]
    for axis, offset in zip(axes, offsets, strict=True):
        corner[axis] = corner[axis] + offset
    return corner, [span[-1] + 1 - span.start for span in spans]


def _slice(x: Array, *offsets: Array, region: Region, axes: Sequence[int] = ()) -> Array:
    if 0 in region.shape:
        return jnp.zeros(region.shape, x.dtype)
    corner, sizes = _box(region, axes, offsets)
    if offsets:
        x, corner = lax.dynamic_slice(x, corner, sizes, allow_negative_indices=False), [0] * len(sizes)
    ends = [start + size for start, size in zip(corner, sizes, strict=True)]
    return lax.reshape(lax.slice(x, corner, ends, [span.step for span in region.spans]), region.shape)


def _update(x: Array, part: Array, *offsets: Array, region: Region, axes: Sequence[int] = ()) -> Array:
    if 0 in region.shape:
        return x
    corner, sizes = _box(region, axes, offsets)
    counts = [len(span) for span in region.spans]
    if counts != sizes and not offsets:
        return jnp.asarray(x).at[region.key].set(part)
    part = lax.reshape(part, counts)
    if counts != sizes:
        box = lax.dynamic_slice(x, corner, sizes, allow_negative_indices=False)
        part = box.at[tuple(slice(None, None, span.step) for span in region.spans)].set(part)
    return lax.dynamic_update_slice(
        on_mesh_of(x, [part]), on_mesh_of(part, [x]), corner, allow_negative_indices=False
    )


def _embed(x: Array, region: Region, shape: tuple[int, ...]) -> Array:
    if 0 in region.shape:
        return jnp.zeros(shape, x.dtype)
    spans = region.spans
    padding = [(s.start, size - 1 - s[-1], s.step - 1) for s, size in zip(spans, shape, strict=True)]
    return lax.pad(lax.reshape(x, [len(s) for s in spans]), jnp.zeros((), x.dtype), padding)


def _take(x: Array, indices: Array) -> Array:
    """The backward pass adds the rows of a repeated index one by one, so many indices share some copies."""
    if x.dtype in HALVES:
        return _take(x.astype(jnp.float32), indices).astype(x.dtype)
    size, count = len(x), len(indices)
    if x.dtype.char in "fF" and count > max(BLOCK, 2 * size):
        copies = count // max(size, 64)
        x = jnp.broadcast_to(x, (copies, *x.shape)).reshape(copies * size, *x.shape[1:])
        indices = indices + size * (jnp.arange(count) % copies)
    return jnp.asarray(x).at[indices].get(mode="promise_in_bounds")


def _scatter_add(rows: Array, indices: Array, size: int) -> Array:
    return jnp.zeros((size, *rows.shape[1:]), rows.dtype).at[indices].add(rows, mode="promise_in_bounds")


def _last_position(indices: Array, size: int) -> Array:
    return jnp.full(size, -1, indices.dtype).at[indices].max(jnp.arange(len(indices), dtype=indices.dtype))


def _put_rows(x: Array, rows: Array, indices: Array) -> Array:
    positions = jnp.arange(len(indices), dtype=indices.dtype)
    if len(indices) <= _FEW:
        is_last = ~jnp.any((indices[:, None] == indices) & (positions[:, None] < positions), axis=1)
    else:
        is_last = _last_position(indices, len(x))[indices] == positions
    # XLA writes repeated indices in any order, so all but the last are sent past the end, and dropped.
    targets = jnp.where(is_last, indices, len(x) + positions)
    return jnp.asarray(x).at[targets].set(rows, mode="drop", unique_indices=True)


KERNELS: dict[str, Kernel] = {
    "add_rows": lambda x, rows, indices: jnp.asarray(x).at[indices].add(rows, mode="promise_in_bounds"),
    "embed": _embed,
    "last_position": _last_position,
    "put_rows": _put_rows,
    "scatter_add": _scatter_add,
    "slice": _slice,
    "slice_at": _slice,
    "take": _take,
    "update": _update,
    "update_at": _update,
}
