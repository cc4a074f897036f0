"""Consecutive loops that work row by row, as a softmax does, share a kernel that has a block for each row."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import replace

from adinterface.extend import Shape
from adinterface_native.compile.loops import Access, For, Loop, Step, c_strides, written
from adinterface_native.compile.merging import refined, split
from adinterface_native.gpu.tiling import BLOCK

# Fewer rows would leave a device idle, and longer ones would not stay in a block's cache.
_FEWEST_ROWS, _LONGEST_ROW = 256, 4096
_MOST_LOOPS = 8


def _leading(extents: Shape, count: int) -> Shape:
    """The first axes of a loop, as far as they make up `count` rows."""
    inside = [size for size in itertools.accumulate(extents, operator.mul) if size < count]
    return *extents[: len(inside)], count // max(inside, default=1)


def _nest(loops: Sequence[Step], count: int, level: int) -> For | None:
    """The loops inside parallel `For` steps over `count` rows, if no row reads what another writes."""
    plain = [loop for loop in loops if type(loop) is Loop and not loop.scatter and not loop.recurs]
    lengths = [math.prod(loop.extents) / count for loop in plain]
    if len(plain) < len(loops) or any(length % 1 or length > _LONGEST_ROW for length in lengths):
        return None
    rows = refined(*(_leading(loop.extents, count) for loop in plain))
    if rows is None or math.prod(rows) != count:
        return None
    changed, steps, rank = written(loops), list[Step](), len(rows)

    def in_row(access: Access) -> Access:
        return access._replace(strides=access.strides[rank:]).advancing(level, *access.strides[:rank])

    for loop, length in zip(plain, lengths, strict=True):
        if (extents := refined(loop.extents, (*rows, int(length)))) is None or loop.gathered & changed:
            return None
        row = replace(split(loop, extents).moved(in_row), extents=extents[rank:])
        for access in row.accesses:
            pitch, (first, last) = access.buffer.size // count, access.span(row.extents)
            own = (*(0,) * level, *(pitch * step for step in c_strides(rows)))
            if access.buffer in changed and not (access.advance == own and first >= 0 and last < pitch):
                return None
        steps.append(row)
    for axis in reversed(range(rank)):
        steps = [nest := For(rows[axis], level + axis, [steps], is_parallel=True)]
    return nest


def join_rows(steps: list[Step], level: int = 0) -> None:
    """Start from each reduction along rows, and take in as many of the loops after it as can be."""
    for step in steps:
        for block in step.blocks:
            join_rows(block, level + (type(step) is For))
    for start, step in enumerate(steps):
        if type(step) is not Loop or step.terms < BLOCK:
            continue
        count, run = math.prod(step.extents) // step.terms, steps[start : start + _MOST_LOOPS]
        tried = (_nest(run[:end], count, level) for end in range(2, len(run) + 1) if count >= _FEWEST_ROWS)
        if nests := [*itertools.takewhile(bool, tried)]:
            steps[start : start + len(nests) + 1] = filter(None, nests[-1:])
