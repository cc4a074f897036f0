"""A loop or a branch as one C function. Small steps stand in its text, and tables run the rest."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from adinterface_native.compile.loops import (
    Access,
    Branch,
    Buffer,
    External,
    Flow,
    For,
    Loop,
    Step,
    While,
    accesses,
    all_steps,
    blocks,
    written,
)
from adinterface_native.compile.scalars import TYPES
from adinterface_native.cpu import small_matrices, source

if TYPE_CHECKING:
    from adinterface_native.cpu.tables import Tables, Word

# A loop of at most this much work stands in the text, unless there are more than so many: a call through a
# table costs a few nanoseconds, and each step in the text a few milliseconds of compilation.
_INLINED_WORK = 1024
_INLINED_STEPS = 400
_GUESSED_TURNS = 100
# A buffer of at most this many elements is a variable of the function, which may stay in registers.
_LOCAL_SIZE = 64


def _is_small(step: Step) -> bool:
    if type(step) is Loop:
        return source.work(step) <= _INLINED_WORK
    return type(step) is External and small_matrices.is_tiny(step)


def _runs(steps: Sequence[Step], times: int = 1) -> Iterator[tuple[Step, int]]:
    """Each step that holds no others, and roughly how often it runs."""
    for step in steps:
        if not isinstance(step, Flow):
            yield step, times
        iterations = step.count if type(step) is For else _GUESSED_TURNS if type(step) is While else 1
        for block in blocks(step):
            yield from _runs(block, times * iterations)


def _layout(steps: Iterable[Step]) -> Hashable:
    """What the text of inlined steps says about their addresses."""
    origins: dict[Buffer, int] = {}
    found = [access for step in steps for access in accesses(step)]
    local = {a.buffer for a in found if a.buffer.size <= _LOCAL_SIZE} - {a.buffer for a in found if a.advance}
    return tuple(
        (a.offset, a.buffer.size)
        if a.buffer in local
        else (a.offset - origins.setdefault(a.buffer, a.offset), a.advance)
        for a in found
    )


def worth_inlining(steps: Sequence[Step], unit: source.Unit, any_size: Container[Step]) -> set[Step]:
    """The small steps of the flows that run them most often, as many as are quick to compile.

    Many flows that differ only in their sizes inline nothing, and so share one text. Nor is a loop
    of `any_size` inlined.
    """
    families: defaultdict[Hashable, dict[Hashable, dict[Step, int]]] = defaultdict(dict)
    lengths: dict[Hashable, int] = {}
    for flow in [step for step in steps if isinstance(step, Flow)]:
        small = {step: times for step, times in _runs([flow]) if step not in any_size and _is_small(step)}
        loops = tuple(unit.identity(step) for step in small if type(step) is Loop)
        text, family = (loops, _layout(small)), tuple(family for family, _ in loops)
        families[family].setdefault(text, {}).update(small)
        lengths[text] = len(small)
    texts = [pair for kin in families.values() if len(kin) <= source.FIXED_SIZES for pair in kin.items()]
    inlined, room = set[Step](), _INLINED_STEPS
    for code, small in sorted(texts, key=lambda pair: -sum(pair[1].values()) / max(lengths[pair[0]], 1)):
        if lengths[code] <= room:
            room -= lengths[code]
            inlined.update(small)
    return inlined


class FlowKernel:
    """The function for a step that holds others, given the buffers that it `shares` with the rest.

    Attributes:
        text: The function's body. Addresses, counts and tables are arguments, so that it recurs.
        args: Those arguments.
    """

    def __init__(
        self, flow: Flow, tables: Tables, shares: Container[Buffer], inlined: Container[Step]
    ) -> None:
        self._tables = tables
        self.args: list[Word] = []
        self._head: list[str] = ["struct call *const call = CALL(bases);"]
        self._tail: list[str] = []
        self._names: dict[Buffer, tuple[str, int]] = {}
        steps = list(all_steps([flow]))
        self._inlined = inlined
        in_tables = [step for step in steps if not isinstance(step, Flow) and step not in self._inlined]
        self._in_memory = {access.buffer for step in in_tables for access in accesses(step)}
        self._in_memory |= {access.buffer for step in steps for access in accesses(step) if access.advance}
        self._shares, self._written = shares, written(steps[:1])
        lines = self._flow(flow, 0)
        self.text = "\n".join([*self._head, *lines, *self._tail])

    def _argument(self, word: Word) -> str:
        self.args.append(word)
        return f"args[{len(self.args) - 1}]"

    def _number(self, number: int) -> str:
        """An offset or a stride, which is an argument if it changes with the program's size."""
        is_steady = self._tables.sizing.is_steady(("offset", number))
        return f"{number}LL" if is_steady or not number else self._argument(number)

    def _start(self, buffer: Buffer, skipped: int = 0) -> str:
        array, offset = self._tables.start(buffer)
        return f"bases[{self._argument(array)}] + {self._argument(offset + skipped)}"

    def _declare(self, access: Access, name: str) -> int:
        """Declare the variable for a buffer. Gives the element that it points to."""
        buffer, kind, size = access.buffer, TYPES[access.scalar_dtype], access.scalar_dtype.itemsize
        is_small = buffer.size <= _LOCAL_SIZE and self._tables.sizing.is_steady(("size", buffer.size))
        if not is_small or buffer in self._in_memory:
            self._head.append(
                f"{kind} *const {name} = (void *)({self._start(buffer, access.offset * size)});"
            )
            return access.offset
        self._head.append(f"{kind} {name}[{buffer.nbytes // size}];")
        if buffer.role != "scratch" or buffer in self._shares:
            start = self._start(buffer)
            self._head.append(f"__builtin_memcpy({name}, {start}, sizeof {name});")
            if buffer in self._written:
                self._tail.append(f"__builtin_memcpy({start}, {name}, sizeof {name});")
        return 0

    def _pointer(self, access: Access) -> str:
        if access.buffer not in self._names:
            name = f"b{len(self._names)}"
            self._names[access.buffer] = name, self._declare(access, name)
        name, origin = self._names[access.buffer]
        moves = (f" + t{level} * {self._number(step)}" for level, step in enumerate(access.advance) if step)
        return f"({name} + {self._number(access.offset - origin)}{''.join(moves)})"

    def _flow(self, step: Flow, level: int) -> list[str]:
        if type(step) is Branch:
            taken, otherwise = self._block(step.steps, level), self._block(step.otherwise, level)
            return [f"if (*{self._pointer(step.test)}) {{", *taken, "} else {", *otherwise, "}"]
        if type(step) is While:
            head = f"while (*{self._pointer(step.test)}) {{"
        else:
            assert type(step) is For
            iteration, level = f"t{level}", level + 1
            head = f"for (word {iteration} = 0; {iteration} < {self._argument(step.count)}; {iteration}++) {{"
        work = 1 + sum(
            source.work(s) for s in all_steps(step.steps) if type(s) is Loop and s in self._inlined
        )
        check = f"if (MUST_STOP(call, {min(work, _INLINED_WORK * 16)})) return;"
        return [head, check, *self._block(step.steps, level), "}"]

    def _block(self, steps: Sequence[Step], level: int) -> list[str]:
        lines = []
        for in_text, group in itertools.groupby(steps, lambda s: s in self._inlined or isinstance(s, Flow)):
            if not in_text:
                lines += self._table(list(group), level)
                continue
            for step in group:
                if isinstance(step, Flow):
                    lines += self._flow(step, level)
                elif isinstance(step, Loop):
                    lines.append(self._tables.unit.call(step, self._pointer))
                else:
                    assert isinstance(step, External)
                    lines += small_matrices.inlined(step, self._pointer, self._argument)
        return lines

    def _table(self, steps: Sequence[Step], level: int) -> list[str]:
        """Run steps through the runtime, once the addresses that advance are set for this iteration."""
        table, moving = self._tables.table(steps)
        lines = [f"((word *)bases[{self._tables.turns}])[{i}] = t{i};" for i in range(level)]
        for (array, advance), slot in moving.items():
            moved = "".join(
                f" + t{i} * {self._argument(stride)}" for i, stride in enumerate(advance) if stride
            )
            lines.append(f"((char **)bases)[{self._argument(slot)}] = bases[{self._argument(array)}]{moved};")
        return [*lines, f"if (call->rows(call, (const word *){self._argument(table)})) return;"]
