"""Planning memory: a result takes the place of an argument that dies, and scratch memory is used again."""

from __future__ import annotations

import bisect
import itertools
import math
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence

from adinterface_native.compile.loops import Access, Buffer, For, Loop, Plan, Step, all_steps, written

_LINE = 64
# A row this small that is also read by others is copied: a compiler can keep the original in registers.
_SMALL_ROW = 64


def _redirect(steps: Sequence[Step], homes: Mapping[Buffer, Access]) -> None:
    """Move some buffers to their `homes`, in the steps and in all that they hold."""

    def moved(access: Access) -> Access:
        if (home := homes.get(access.buffer)) is None:
            return access
        advance = tuple(map(sum, itertools.zip_longest(home.advance, access.advance, fillvalue=0)))
        return Access(home.buffer, home.offset + access.offset, access.strides, advance)

    for step in all_steps(steps):
        step.reads, step.writes = [*map(moved, step.reads)], [*map(moved, step.writes)]


def _lifetimes(steps: Sequence[Step]) -> tuple[dict[Buffer, int], dict[Buffer, int]]:
    """The first and the last step that touches each buffer."""
    first: dict[Buffer, int] = {}
    last: dict[Buffer, int] = {}
    for number, step in enumerate(steps):
        for buffer in step.touched:
            first.setdefault(buffer, number)
            last[buffer] = number
    return first, last


def _can_stand_in(steps: Sequence[Step], own: Buffer, target: Buffer) -> bool:
    """Whether steps that begin by writing `own` give the same result if that is the memory of `target`."""
    end = max((number + 1 for number, step in enumerate(steps) if target in step.touched), default=0)
    count = 0
    for step in steps[:end]:
        if type(step) is not Loop or step.write.buffer is not own or not step.can_overwrite(target):
            return False
        # One box of a loop must not read what another has written.
        if end > 1 and any(read.buffer is target and read[1:] != step.write[1:] for read in step.reads):
            return False
        count += math.prod(step.extents)
    return not end or (count <= own.size == target.size)


def spoils(steps: Sequence[Step], copy: Loop) -> bool:
    """Whether the steps would spoil what they read, if they made the source of `copy` in its target."""
    own, before = copy.reads[0].buffer, steps[: steps.index(copy)]
    start = next((number for number, step in enumerate(before) if own in written([step])), None)
    return start is not None and not _can_stand_in(before[start:], own, copy.write.buffer)


def write_directly(steps: list[Step], outer: Container[Buffer]) -> None:
    """Where a body copies a result to memory that outlasts it, have the result made there."""
    for copy in [step for step in steps if type(step) is Loop and step.is_copy]:
        (read,), write = copy.reads, copy.write
        own, is_whole = read.buffer, math.prod(copy.extents) == read.buffer.size
        if own in outer or own.role != "scratch" or write.buffer not in outer:
            continue
        if own.dtype != write.buffer.dtype or own.dtype.kind == "c":
            continue
        if not (is_whole and read.is_contiguous(copy.extents) and write.is_contiguous(copy.extents)):
            continue
        users = [number for number, step in enumerate(steps) if own in step.touched]
        at = steps.index(copy)
        if write.advance and own.size <= _SMALL_ROW and len(users) > 2:
            continue
        later = written(steps[at + 1 :])
        # Nothing else in a body touches the row that it gives to a stack.
        if own not in later and (
            write.advance
            or (write.buffer not in later and _can_stand_in(steps[users[0] : at], own, write.buffer))
        ):
            del steps[at]
            _redirect(steps, {own: write})


def flows(steps: Sequence[Step], outer: Container[Buffer]) -> Iterator[tuple[Step, set[Buffer]]]:
    """Each step that holds others, with those of its buffers that are also used outside it."""
    held = [step for step in steps if step.blocks]
    first, last = _lifetimes(steps if held else ())
    for step in held:
        yield step, {b for b in step.touched if first[b] < last[b] or b.role != "scratch" or b in outer}


def work_in_place(steps: list[Step], outer: set[Buffer]) -> None:
    """Merge buffers within a list of steps. Those in `outer` are also used outside it."""
    for flow, shared in flows(steps, outer):
        for block in flow.blocks:
            work_in_place(block, shared)
    first, last = _lifetimes(steps)
    merged: dict[Buffer, Buffer] = {}
    idle = set()
    for number, step in enumerate(steps):
        if type(step) is not Loop or step.scatter:
            continue
        changed = [write.buffer for write in step.writes]
        for write in step.writes:
            new = write.buffer
            is_made_here = first[new] == number and new not in outer and changed.count(new) == 1
            if not is_made_here or math.prod(step.extents) != new.size:
                continue
            for old in [read.buffer for read in step.reads if read[1:] == write[1:]]:
                is_like = old.role == "scratch" and old.size == new.size and old.dtype == new.dtype
                is_free = last[old] == number and not (old in outer or old in merged or old in changed)
                if is_like and is_free and step.can_overwrite(old, write):
                    merged[old] = new
                    if step.is_copy:
                        idle.add(step)
                    break
    # Each buffer was merged into a later one, so going backwards finds the end of every chain at once.
    for old in reversed(merged):
        merged[old] = merged.get(merged[old], merged[old])
    steps[:] = [step for step in steps if step not in idle]
    _redirect(steps, {old: Access(new, 0, ()) for old, new in merged.items()})


def _moments(steps: Sequence[Step], seen: set[Buffer]) -> Iterator[tuple[list[Buffer], list[Buffer]]]:
    """For each moment, the scratch buffers whose lives begin and those whose lives end, other than `seen`.

    A buffer that several of these steps share is live throughout each, at every iteration of a loop.
    """
    last, ending = _lifetimes(steps)[1], defaultdict(list)
    for number, step in enumerate(steps):
        new = [buffer for buffer in step.touched if buffer.role == "scratch" and buffer not in seen]
        if step.blocks and not (type(step) is For and step.is_parallel):
            new = [b for b in new if last[b] > number or any(b is test.buffer for test in step.reads)]
        seen.update(new)
        for buffer in new:
            ending[last[buffer]].append(buffer)
        if step.blocks:
            yield new, []
            yield from _moments([inner for block in step.blocks for inner in block], seen)
        yield [] if step.blocks else new, ending[number]


def place_scratch(steps: Sequence[Step], alignment: int) -> int:
    """Give each scratch buffer an offset, and return the total size."""
    free: list[tuple[int, int, int]] = []  # By size, then the most recently used, which is still in cache.
    sizes: dict[Buffer, int] = {}
    total = 0
    for number, (starting, ending) in enumerate(_moments(steps, set())):
        for buffer in starting:
            unit = max(alignment, _LINE if buffer.nbytes >= _LINE else 16)
            size = -(-buffer.nbytes // unit) * unit
            found = bisect.bisect_left(free, (size,))
            if found < len(free) and free[found][0] <= 4 * size:
                sizes[buffer], _, buffer.place = free.pop(found)
            else:
                sizes[buffer], buffer.place = size, -(-total // unit) * unit
                total = buffer.place + size
        for buffer in ending:
            bisect.insort(free, (sizes[buffer], -number, buffer.place))
    return total


def plan_memory(plan: Plan) -> None:
    """Settle where each buffer of a plan lives."""
    work_in_place(plan.steps, set())
    plan.scratch_bytes = place_scratch(plan.steps, 16)
