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
    For,
    Loop,
    Step,
    all_steps,
    written,
)
from adinterface_native.compile.scalars import TYPES, advanced, flow_text
from adinterface_native.cpu import routines, source
from adinterface_native.cpu.runtime import Word

if TYPE_CHECKING:
    from adinterface_native.cpu.tables import Tables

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
    return type(step) is External and routines.is_tiny(step)


def _runs(steps: Sequence[Step], times: int = 1) -> Iterator[tuple[Step, int]]:
    """Each step that holds no others, and roughly how often it runs."""
    for step in steps:
        if not step.blocks:
            yield step, times
        turns = _GUESSED_TURNS if type(step) is Branch and step.repeats else 1
        for block in step.blocks:
            yield from _runs(block, times * (step.count if type(step) is For else turns))


def _layout(steps: Iterable[Step]) -> Hashable:
    """What the text of inlined steps says about their addresses."""
    origins: dict[Buffer, int] = {}
    found = [access for step in steps for access in step.accesses]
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
    for flow in [step for step in steps if step.blocks]:
        small = {step: times for step, times in _runs([flow]) if step not in any_size and _is_small(step)}
        loops = tuple(unit.identities[step] for step in small if type(step) is Loop)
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
        self, flow: Step, tables: Tables, shares: Container[Buffer], inlined: Container[Step]
    ) -> None:
        self._tables, self._inlined = tables, inlined
        self.args: list[Word] = []
        self._head: list[str] = ["struct call *const call = CALL(bases);"]
        self._tail: list[str] = []
        self._names: dict[Buffer, tuple[str, int]] = {}
        steps = list(all_steps([flow]))
        in_tables = [step for step in steps if not step.blocks and step not in inlined]
        self._in_memory = {access.buffer for step in in_tables for access in step.accesses}
        self._in_memory |= {access.buffer for step in steps for access in step.accesses if access.advance}
        self._shares, self._written = shares, written(steps[:1])
        lines = [*self._flow(flow, 0)]
        self.text = "\n".join([*self._head, *lines, *self._tail])

    def _argument(self, word: Word) -> str:
        self.args.append(word)
        return f"args[{len(self.args) - 1}]"

    def _number(self, number: int) -> str:
        """An offset or a stride, which is an argument if it changes with the program's size."""
        is_steady = self._tables.sizing.is_steady(("offset", number))
        return f"{number}LL" if is_steady or not number else self._argument(number)

    def _start(self, buffer: Buffer, skipped: int = 0) -> str:
        array, offset, _ = self._tables.plan.place(Access(buffer, skipped, ()))
        return f"bases[{self._argument(array)}] + {self._argument(offset)}"

    def _declare(self, access: Access, name: str) -> int:
        """Declare the variable for a buffer. Gives the element that it points to."""
        buffer, kind, size = access.buffer, TYPES[access.scalar_dtype], access.scalar_dtype.itemsize
        is_small = buffer.size <= _LOCAL_SIZE and self._tables.sizing.is_steady(("size", buffer.size))
        if not is_small or buffer in self._in_memory:
            self._head.append(f"{kind} *const {name} = (void *)({self._start(buffer, access.offset)});")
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
        return f"({name} + {self._number(access.offset - origin)}{advanced(access.advance, self._number)})"

    def _flow(self, step: Step, level: int) -> Iterator[str]:
        def block(steps: Sequence[Step]) -> Iterator[str]:
            if type(step) is not Branch or step.repeats:
                work = sum(source.work(s) for s in all_steps(steps) if type(s) is Loop and s in self._inlined)
                yield f"if (MUST_STOP(call, {min(1 + work, _INLINED_WORK * 16)})) return;"
            yield from self._block(steps, level + (type(step) is For))

        return flow_text(step, block, lambda test: f"*{self._pointer(test)}", self._argument)

    def _block(self, steps: Sequence[Step], level: int) -> Iterator[str]:
        for in_text, group in itertools.groupby(steps, lambda s: s in self._inlined or bool(s.blocks)):
            if not in_text:
                yield from self._table(list(group), level)
                continue
            for step in group:
                if isinstance(step, Loop):
                    yield self._tables.unit.call(step, self._pointer)
                elif isinstance(step, External):
                    yield from routines.inlined(step, self._pointer, self._argument)
                else:
                    yield from self._flow(step, level)

    def _table(self, steps: Sequence[Step], level: int) -> Iterator[str]:
        """Run steps through the runtime, once the addresses that advance are set for this iteration."""
        table, moving = self._tables.table(steps)
        for i in range(level):
            yield f"((word *)bases[{self._argument(self._tables.arrays - 1)}])[{i}] = step{i};"
        for (array, advance), slot in moving.items():
            moved = advanced(advance, self._argument)
            yield f"((char **)bases)[{self._argument(slot)}] = bases[{self._argument(array)}]{moved};"
        yield f"if (call->rows(call, (const word *){self._argument(table)})) return;"
