"""Loop fusion: loops become one that has several results, and a scan of independent lanes becomes one loop.

A value that only the merged loop reads then needs no memory.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable, Container, Sequence
from dataclasses import replace

from adinterface.extend import Shape
from adinterface_native.compile.loops import (
    Access,
    Buffer,
    External,
    For,
    Loop,
    Statement,
    Step,
    ancestors,
    c_strides,
    copied,
    whole,
    written,
)
from adinterface_native.compile.memory import flows, write_directly

WIDE = 1024
"""Only loops over more elements are merged. The rest work in registers, or in one block of a GPU."""

SHORT = 4
"""An axis of at most this length may be unrolled."""

# Longer bodies compile slowly and rarely recur, and a cache follows only so many arrays at once.
_STATEMENTS, _ARRAYS, _LANE_STATEMENTS = 160, 21, 800
# A loop looks this far back for a partner. It passes few wide steps, since its results then live longer.
_WINDOW, _PASSED = 24, 4
# A shorter last axis would cost a loop its vectors.
_VECTOR = 32
# One kernel cannot be interrupted, so lanes that take more steps in all go on stepping together.
_LANE_STEPS = 2**30


def _is_wide(step: Step, wide: int) -> bool:
    """Whether a step is a loop that may be merged."""
    if type(step) is not Loop or step.scatter or step.recurs or step.combine not in (None, "sum"):
        return False
    return math.prod(step.extents) > wide


def _joined(loops: Sequence[Loop], is_needed: Callable[[Buffer], bool] = lambda buffer: True) -> Loop:
    """Loops of the same extents, an iteration of each in turn, with store-to-load forwarding, CSE and DCE."""
    known: dict[Statement, int] = {}
    values: dict[Access, int] = {}
    totals = {total for loop in loops for total in loop.totals}
    for loop in loops:
        numbers: list[int] = []
        for name, dtype, operands, detail in loop.body:
            args = tuple(numbers[operand] for operand in operands)
            if name in ("load", "load_if"):
                detail = loop.reads[detail[0]], detail[1]
            if name == "astype" and loop.body[operands[0]].dtype == dtype:
                numbers.append(args[0])
            elif name == "load" and not args and detail[0] in values:
                numbers.append(values[detail[0]])
            else:
                numbers.append(known.setdefault(Statement(name, dtype, args, detail), len(known)))
        for access, number in loop.results:
            value = numbers[number]
            if access in totals and access in values:
                both = Statement("add", access.scalar_dtype, (values[access], value))
                value = known.setdefault(both, len(known))
            values[access] = value
    order = sorted(values, key=lambda access: access not in totals)
    kept = [access for access in order if access in totals or is_needed(access.buffer)] or order
    statements = list(known)
    live = ancestors(statements, (values[access] for access in kept))
    renumbered, body, reads = {old: new for new, old in enumerate(sorted(live))}, [], dict[Access, int]()
    for name, dtype, operands, detail in map(statements.__getitem__, renumbered):
        if name in ("load", "load_if"):
            detail = reads.setdefault(detail[0], len(reads)), detail[1]
        body.append(Statement(name, dtype, tuple(map(renumbered.__getitem__, operands)), detail))
    results = tuple(renumbered[values[access]] for access in kept)
    return Loop(loops[0].extents, tuple(body), results, list(reads), kept, "sum" if totals else None)


def _unrolled(loop: Loop) -> Loop:
    """The loop without a short axis along which it would repeat its arithmetic."""
    for axis, extent in enumerate(loop.extents):
        if extent > SHORT or extent * len(loop.body) > 2 * _STATEMENTS or loop.reduced == [axis]:
            continue
        varies: list[bool] = []
        for name, _, operands, detail in loop.body:
            is_moving = name in ("load", "load_if") and loop.reads[detail[0]].strides[axis] != 0
            varies.append(is_moving or any(varies[operand] for operand in operands))
        if sum(bool(s.operands) and not flag for s, flag in zip(loop.body, varies, strict=True)) > 2:
            others = [i for i in range(len(loop.extents)) if i != axis]
            layers = [loop.shifted(axis, i).with_axes(others) for i in range(extent)]
            return _joined(layers).normalised()
    return loop


def refined(*shapes: Shape) -> Shape | None:
    """The fewest axes into which each of some shapes can be split, if there are such."""
    sizes = sorted({math.prod(shape[i:]) for shape in shapes for i in range(len(shape) + 1)})
    if any(b % a for a, b in itertools.pairwise(sizes)) or len(set(map(math.prod, shapes))) > 1:
        return None
    return tuple(b // a for a, b in itertools.pairwise(sizes))[::-1]


def split(loop: Loop, extents: Shape) -> Loop:
    """The same iterations in the same order, over `extents` that split the loop's own."""
    outer = c_strides(loop.extents)
    axes = [next(axis for axis, own in enumerate(outer) if own <= size) for size in c_strides(extents)]
    steps = [size // outer[axis] for axis, size in zip(axes, c_strides(extents), strict=True)]
    return loop.with_axes(axes, extents).moved(
        lambda access: access._replace(strides=tuple(map(operator.mul, access.strides, steps)))
    )


def _never_meet(a: Access, b: Access, extents: Shape) -> bool:
    (low, high), (first, last), step = a.span(extents), b.span(extents), math.gcd(*a.strides, *b.strides)
    return a.advance == b.advance and (high < first or last < low or (a.offset - b.offset) % (step or 1) != 0)


def _spoils(writer: Loop, other: Loop) -> bool:
    """Whether an iteration of `writer` writes what a different iteration of `other` touches."""
    gathered = other.gathered
    masked = {other.reads[s.detail[0]] for s in other.body if s.name == "load_if"}
    for write in writer.writes:
        for access in other.accesses:
            if access.buffer is write.buffer:
                is_own = access == write and write not in writer.totals and access not in masked
                if write.buffer in gathered or not (is_own or _never_meet(write, access, writer.extents)):
                    return True
    return False


def _aligned(first: Loop, second: Loop) -> tuple[Loop, Loop] | None:
    """Both over the same extents, if they can be merged."""
    if (extents := refined(first.extents, second.extents)) is None:
        return None
    a, b = split(first, extents), split(second, extents)
    if a.combine and b.combine:
        fits = a.reduced == b.reduced and a.write.scalar_dtype == b.write.scalar_dtype
    else:
        # Threads share a sum by its first axis, or else by a long one.
        reduced = a.reduced + b.reduced
        fits = 0 not in reduced or max(extents[axis] for axis in reduced) >= _VECTOR
    is_alike = (first.extents, first.combine) == (second.extents, second.combine)
    is_worthwhile = fits and (is_alike or extents[-1] >= _VECTOR)
    return (a, b) if is_worthwhile and not (_spoils(a, b) or _spoils(b, a)) else None


class _Effects:
    """A step with the buffers that it touches. Steps that may call Python keep their order."""

    def __init__(self, step: Step, wide: int) -> None:
        self.step, self.touched, self.written = step, step.touched, written([step])
        self.is_wide = _is_wide(step, wide)
        self.is_pure = not (step.blocks or (type(step) is External and step.name == "callback"))
        self.loaded = {read.buffer for read in step.reads} if type(step) is Loop else self.touched

    def clashes(self, other: _Effects) -> bool:
        is_apart = self.written.isdisjoint(other.touched) and other.written.isdisjoint(self.touched)
        return not is_apart or not (self.is_pure or other.is_pure)


class _Merger:
    """Merges the loops of one body. The buffers in `outer` are also used outside it."""

    def __init__(self, steps: Sequence[Step], outer: Container[Buffer], wide: int) -> None:
        self.items, self._outer, self._wide = [_Effects(step, wide) for step in steps], outer, wide
        self._readers = Counter(buffer for item in self.items for buffer in item.loaded)

    def _merged(self, first: _Effects, second: _Effects) -> _Effects | None:
        assert type(first.step) is Loop and type(second.step) is Loop
        pair = _aligned(first.step, second.step)
        if pair is None or set(pair[0].accesses).isdisjoint(pair[1].accesses[1:]):
            return None
        inside = {read.buffer for read in pair[1].reads if read not in pair[0].writes} | first.loaded

        def is_needed(buffer: Buffer) -> bool:
            is_read = buffer in inside or self._readers[buffer] > (buffer in second.loaded)
            return is_read or buffer.role != "scratch" or buffer in self._outer

        loop = _joined(pair, is_needed).normalised()
        if len(loop.body) + len(loop.writes) > _STATEMENTS or len(loop.touched) > _ARRAYS:
            return None
        merged = _Effects(loop, self._wide)
        self._readers.subtract([*first.loaded, *second.loaded])
        self._readers.update(merged.loaded)
        return merged

    def _lifted(self, end: int, needs_flow: bool) -> int | None:
        """Merge the loop at `end` into an earlier one, and give its new position.

        The steps between them that it must follow go before both.
        """
        items, second = self.items, self.items[end]
        before, after = list[_Effects](), list[_Effects]()
        for start in range(end - 1, max(end - _WINDOW, 0) - 1, -1):
            first = items[start]
            is_held = any(map(first.clashes, before))
            is_near = not second.loaded.isdisjoint(first.written if needs_flow else first.touched)
            if first.is_wide and is_near and not is_held and (merged := self._merged(first, second)):
                items[start : end + 1] = [*before[::-1], merged, *after[::-1]]
                return start + len(before)
            (before if is_held or first.clashes(second) else after).append(first)
            if sum(any(buffer.size > WIDE for buffer in item.written) for item in after) > _PASSED:
                break
        return None

    def run(self) -> list[Step]:
        """A loop joins one whose result it reads, and only then one that merely reads the same."""
        for needs_flow in True, False:
            position = 0
            while position < len(self.items):
                moved = self._lifted(position, needs_flow) if self.items[position].is_wide else None
                position = position + 1 if moved is None else moved
        return [item.step for item in self.items]


def _by_lanes(flow: For, outer: Container[Buffer], wide: int) -> list[Step] | None:
    """A scan as a loop that takes each lane through all its steps, if no lane reads another.

    Small steps that all lanes share, such as a clock, run first and leave a table of their values.
    """
    ahead, lanes, level = list[Step](), list[Loop](), flow.level
    shared = written([step for step in flow.blocks[0] if not _is_wide(step, wide)])
    for step in flow.blocks[0]:
        if type(step) is not Loop or (_is_wide(step, wide) and step.combine):
            return None
        if not _is_wide(step, wide):
            ahead.append(step)
            continue
        tables = {}
        for buffer in dict.fromkeys(read.buffer for read in step.reads if read.buffer in shared):
            is_stack = any(read.advance for read in step.reads if read.buffer is buffer)
            if is_stack or buffer.size > SHORT**2 or buffer.dtype.kind == "c":
                return None
            size = (buffer.size,)
            table = Buffer(flow.count * buffer.size, buffer.dtype)
            tables[buffer] = whole(table, size).advancing(level, *size)
            ahead += copied(whole(buffer, size), size, tables[buffer])
        reads = [tables.get(a.buffer, a)._replace(offset=a.offset, strides=a.strides) for a in step.reads]
        lanes.append(replace(step, reads=reads))
    if not lanes or not written(lanes).isdisjoint(buffer for step in ahead for buffer in step.touched):
        return None
    loop = lanes[0]
    for other in lanes[1:]:
        if (pair := _aligned(loop, other)) is None or len(loop.body) > _LANE_STATEMENTS:
            return None
        loop = _joined(pair)
    changed = written([loop])
    if _spoils(loop, loop) or any(read.buffer in changed and read not in loop.writes for read in loop.reads):
        return None
    if flow.count * math.prod(loop.extents) > _LANE_STEPS:
        return None
    loaded = {read.buffer for read in loop.reads}
    loop = _joined([loop], lambda buffer: buffer in outer or buffer in loaded)

    def in_time(access: Access) -> Access:
        return access._replace(strides=(*access.strides, sum(access.advance[level:]))).advancing(level)

    loop = replace(loop.moved(in_time), extents=(*loop.extents, flow.count), recurs=True)
    return [For(flow.count, level, [ahead]), loop] if ahead else [loop]


def merge_loops(steps: list[Step], outer: Container[Buffer], wide: int) -> None:
    """Merge the loops of a body, and of all within it. The buffers in `outer` are also used outside it."""
    if outer:
        write_directly(steps, outer)
    replaced: dict[Step, list[Step] | None] = {}
    for flow, shared in flows(steps, outer):
        for block in flow.blocks:
            merge_loops(block, shared, wide)
        if type(flow) is For and any(_is_wide(step, wide) for step in flow.blocks[0]):
            replaced[flow] = _by_lanes(flow, shared, wide)
    steps[:] = [new for step in steps for new in replaced.get(step) or [step]]
    if any(_is_wide(step, wide) for step in steps):
        unrolled = [_unrolled(s) if type(s) is Loop and _is_wide(s, wide) else s for s in steps]
        steps[:] = _Merger(unrolled, outer, wide).run()
