"""Arrays that share memory. `f` has a private copy of each array of `x`, so a write parts such arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from adinterface._core.traced import TracedArray
from adinterface._libraries import Array


def with_one_owner(leaves: Sequence[Any]) -> list[list[int]]:
    """The places of NumPy arrays that lie in the memory of one array, in groups of two or more."""
    groups: dict[int, list[int]] = {}
    for place, leaf in enumerate(leaves):
        if type(leaf) is np.ndarray:
            groups.setdefault(id(leaf if leaf.base is None else leaf.base), []).append(place)
    return [group for group in groups.values() if len(group) > 1] if len(groups) < len(leaves) else []


def overlapping(leaves: Sequence[Any], count: int, within_x: bool) -> list[tuple[int, int]]:
    """The places of each array of `x` that overlaps a constant or, with `within_x`, another that is no tie.

    The first `count` leaves are those of `x`.
    """
    return [
        (i, j)
        for group in with_one_owner(leaves)
        for j in group
        if within_x or j >= count
        for i in group
        if i < min(j, count)
        and (j >= count or leaves[i] is not leaves[j])
        and np.shares_memory(leaves[i], leaves[j])
    ]


def overlap(arrays: dict[int, tuple[Any, int, int]]) -> tuple[int, int] | None:
    """The places of two NumPy arrays that belong to different leaves and share memory."""
    bounds = sorted(
        (byte_bounds(array), key)
        for key, (array, _, _) in arrays.items()
        if type(array) is not TracedArray and isinstance(array, np.ndarray) and array.size
    )
    open_: list[tuple[int, int]] = []
    for (start, stop), key in bounds:
        array, slot, place = arrays[key]
        open_ = [(end, other) for end, other in open_ if end > start]
        for _, other in open_:
            if arrays[other][1] != slot and np.shares_memory(array, arrays[other][0]):
                return arrays[other][2], place
        open_.append((stop, key))
    return None


def copied_together(arrays: Sequence[Array]) -> list[Array]:
    """Copies of some arrays of one owner, which overlap as those do."""
    lows, highs = zip(*map(byte_bounds, arrays), strict=True)
    memory = np.zeros(max(highs) - min(lows), np.uint8)
    copies = [np.ndarray(a.shape, a.dtype, memory, a.ctypes.data - min(lows), a.strides) for a in arrays]
    for copy, array in zip(copies, arrays, strict=True):
        copy[...] = array
    return copies
