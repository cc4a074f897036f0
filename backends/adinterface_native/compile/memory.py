"""Planning memory: a result takes the place of an argument that dies, and scratch memory is used again."""

from __future__ import annotations

import bisect
import math
from collections import defaultdict
from collections.abc import Sequence

from adinterface_native.compile.loops import Buffer, Loop, Plan, Step

_LINE = 64


def _lifetimes(steps: Sequence[Step]) -> tuple[dict[Buffer, int], dict[Buffer, int]]:
    """The first and the last step that touches each buffer."""
    first: dict[Buffer, int] = {}
    last: dict[Buffer, int] = {}
    for number, step in enumerate(steps):
        for access in step.write, *step.reads:
            first.setdefault(access.buffer, number)
            last[access.buffer] = number
    return first, last


def _can_overwrite(loop: Step, old: Buffer, new: Buffer) -> bool:
    """Whether a loop that writes `new` gives the same result if `new` is the memory of `old`."""
    if type(loop) is not Loop or loop.write.buffer is not new or loop.combine or loop.scatter:
        return False
    low, high = loop.write.span(loop.extents)
    gathered = {
        statement.detail[0] for statement in loop.body if statement.name == "load" and statement.operands
    }
    for number, read in enumerate(loop.reads):
        if read.buffer is old:
            first, last = read.span(loop.extents)
            if number in gathered or (read[1:] != loop.write[1:] and first <= high and low <= last):
                return False
    return True


def _work_in_place(steps: list[Step]) -> list[Step]:
    first, last = _lifetimes(steps)
    merged: dict[Buffer, Buffer] = {}
    kept = []
    for number, step in enumerate(steps):
        kept.append(step)
        new = step.write.buffer
        if type(step) is not Loop or first[new] != number or math.prod(step.extents) != new.size:
            continue
        for old in [read.buffer for read in step.reads if read[1:] == step.write[1:]]:
            if old.role != "scratch" or old.size != new.size or old.dtype != new.dtype:
                continue
            # An update is a copy, then a write to a part that may still read the original.
            ends = last[old] == number or (
                step.is_copy and last[old] == number + 1 and _can_overwrite(steps[number + 1], old, new)
            )
            if ends and old not in merged and _can_overwrite(step, old, new):
                merged[old] = new
                if step.is_copy:
                    kept.pop()
                break
    # Each buffer was merged into a later one, so going backwards finds the end of every chain at once.
    for old in reversed(merged):
        merged[old] = merged.get(merged[old], merged[old])
    for step in kept:
        step.write, *step.reads = (
            access._replace(buffer=merged[access.buffer]) if access.buffer in merged else access
            for access in (step.write, *step.reads)
        )
    return kept


def _place_scratch(steps: Sequence[Step], alignment: int) -> int:
    """Give each scratch buffer an offset, and return the total size."""
    first, last = _lifetimes(steps)
    starting, ending = defaultdict(list), defaultdict(list)
    for buffer in first:
        if buffer.role == "scratch":
            starting[first[buffer]].append(buffer)
            ending[last[buffer]].append(buffer)
    free: list[tuple[int, int, int]] = []  # By size, then the most recently used, which is still in cache.
    blocks: dict[Buffer, int] = {}
    total = 0
    for number in range(len(steps)):
        for buffer in starting[number]:
            unit = max(alignment, _LINE if buffer.nbytes >= _LINE else 16)
            size = -(-buffer.nbytes // unit) * unit
            found = bisect.bisect_left(free, (size,))
            if found < len(free) and free[found][0] <= 4 * size:
                blocks[buffer], _, buffer.place = free.pop(found)
            else:
                blocks[buffer], buffer.place = size, -(-total // unit) * unit
                total = buffer.place + size
        for buffer in ending[number]:
            bisect.insort(free, (blocks[buffer], -number, buffer.place))
    return total


def plan_memory(plan: Plan, alignment: int = 16) -> None:
    """Settle where each buffer of a plan lives."""
    plan.steps = _work_in_place(plan.steps)
    plan.scratch_bytes = _place_scratch(plan.steps, alignment)
