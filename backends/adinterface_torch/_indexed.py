"""Reads and writes at positions that are data. None of them reads an offset on the host."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from adinterface.extend import Kernel, Region


def _key(x: Tensor, region: Region, axes: Sequence[int], offsets: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """A moved region as index arrays that broadcast to its shape, which is given a first axis of one."""
    key, later = [], len(region.shape)
    for span in region.axes:
        run = span if isinstance(span, range) else range(span, span + 1)
        later -= run is span
        positions = run.start + run.step * torch.arange(len(run), device=x.device)
        key.append(
            positions.reshape(
                1, *[1] * (len(region.shape) - later - 1), *[len(run)] * (run is span), *[1] * later
            )
        )
    for axis, offset in zip(axes, offsets, strict=True):
        key[axis] = key[axis] + offset
    return tuple(key)


def _slice_at(x: Tensor, *offsets: Tensor, region: Region, axes: Sequence[int]) -> Tensor:
    return x[_key(x, region, axes, offsets)].reshape(region.shape)


def _update_at(x: Tensor, part: Tensor, *offsets: Tensor, region: Region, axes: Sequence[int]) -> Tensor:
    return x.index_put(_key(x, region, axes, offsets), part)


KERNELS: dict[str, Kernel] = {
    "add_rows": lambda x, rows, indices: x.index_add(0, indices, rows),
    "slice_at": _slice_at,
    "update_at": _update_at,
}
