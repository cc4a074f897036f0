"""Reads and writes at positions that are data, as the operations that XLA can do in place."""

from __future__ import annotations

from collections.abc import Sequence

import jax.numpy as jnp
from jax import lax

from adinterface.extend import Array, Kernel, Region
from adinterface_jax._sharding import on_mesh_of

# Up to this many indices, comparing all pairs is cheaper than a pass over the array.
_FEW = 64


def _box(
    region: Region, axes: Sequence[int], offsets: Sequence[Array]
) -> tuple[list[Array], list[int], Region]:
    """The corner and the sizes of the box around a moved region, and the region within that box."""
    spans = [span if isinstance(span, range) else range(span, span + 1) for span in region.axes]
    corner = [jnp.asarray(span.start, offsets[0].dtype) for span in spans]
    for axis, offset in zip(axes, offsets, strict=True):
        corner[axis] = corner[axis] + offset
    sizes = [span[-1] + 1 - span.start for span in spans]
    return corner, sizes, Region([range(0, size, span.step) for size, span in zip(sizes, spans, strict=True)])


def _slice_at(x: Array, *offsets: Array, region: Region, axes: Sequence[int]) -> Array:
    if 0 in region.shape:
        return jnp.zeros(region.shape, x.dtype)
    corner, sizes, _ = _box(region, axes, offsets)
    box = lax.dynamic_slice(x, corner, sizes, allow_negative_indices=False)
    steps = [span.step if isinstance(span, range) else 1 for span in region.axes]
    return lax.reshape(lax.slice(box, [0] * len(sizes), sizes, steps), region.shape)


def _update_at(x: Array, part: Array, *offsets: Array, region: Region, axes: Sequence[int]) -> Array:
    if 0 in region.shape:
        return x
    corner, sizes, inner = _box(region, axes, offsets)
    part = lax.reshape(part, inner.shape)
    if inner.shape != tuple(sizes):
        part = lax.dynamic_slice(x, corner, sizes, allow_negative_indices=False).at[inner.key].set(part)
    return lax.dynamic_update_slice(
        on_mesh_of(x, [part]), on_mesh_of(part, [x]), corner, allow_negative_indices=False
    )


def _put_rows(x: Array, rows: Array, indices: Array) -> Array:
    positions = jnp.arange(len(indices), dtype=indices.dtype)
    if len(indices) <= _FEW:
        is_last = ~jnp.any((indices[:, None] == indices) & (positions[:, None] < positions), axis=1)
    else:
        is_last = jnp.zeros(len(x), indices.dtype).at[indices].max(positions)[indices] == positions
    # XLA writes repeated indices in any order, so all but the last are sent past the end, and dropped.
    targets = jnp.where(is_last, indices, len(x) + positions)
    return jnp.asarray(x).at[targets].set(rows, mode="drop", unique_indices=True)


KERNELS: dict[str, Kernel] = {
    "add_rows": lambda x, rows, indices: jnp.asarray(x).at[indices].add(rows, mode="promise_in_bounds"),
    "put_rows": _put_rows,
    "slice_at": _slice_at,
    "update_at": _update_at,
}
