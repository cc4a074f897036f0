"""Loops as C functions. Shapes and strides are in the text, and addresses are arguments."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from adinterface.extend import Shape
from adinterface_native.compile.loops import Access, Loop, ancestors
from adinterface_native.compile.scalars import (
    COMBINERS,
    COSTLY,
    TYPES,
    literal,
    operation,
    position,
    statements,
)
from adinterface_native.cpu.prelude import prelude
from adinterface_native.cpu.runtime import text_of

# A sum adds this many terms in its own precision before they go into a wider total, as NumPy's blocks do.
_BLOCK = 128
# Sums along an outer axis keep this many running totals at a time.
_TILE = 512
# So many lanes go through their steps together, with their states in the nearest cache.
LANES = 512
# Loops that differ only in their sizes share one kernel, if there are more kinds of them than this.
FIXED_SIZES = 4
_WIDER = {np.dtype("float32"): "double", np.dtype("float64"): "long double"}


def work(loop: Loop) -> int:
    """A rough count of a loop's operations."""
    return math.prod(loop.extents) * sum(16 if statement.name in COSTLY else 1 for statement in loop.body)


class AnyLength(int):
    """An extent that changes with a program's size. It counts as long, so that all sizes nest alike."""


def ordered(loop: Loop) -> Loop:
    """The loop with its axes in nesting order: those kept, those reduced, then the best to vectorise.

    The steps of a loop that recurs stay last.
    """
    if len(loop.extents) < 2 or loop.is_serial:
        return loop
    reduced = loop.reduced

    def cost(axis: int) -> float:
        jumps = sum(abs(access.strides[axis]) > 1 for access in (loop.write, *loop.reads))
        jumps -= sum(abs(total.strides[axis]) > 1 for total in loop.totals)  # A reduction writes once.
        extent = loop.extents[axis]
        return jumps + (0 if type(extent) is AnyLength else (6 if axis in reduced else 3) / extent)

    free = len(loop.extents) - loop.recurs
    inner = min(reversed(range(free)), key=cost)
    axes = [
        *(axis for axis in (*loop.kept, *reduced) if axis != inner),
        inner,
        *range(free, len(loop.extents)),
    ]
    return loop.with_axes(axes, [loop.extents[axis] for axis in axes])


def is_divisible(loop: Loop) -> bool:
    """Whether threads can share the outermost axis of an ordered loop."""
    return len(loop.extents) > loop.recurs and not loop.is_serial and 0 not in loop.reduced


def steps_in_vectors(loop: Loop) -> bool:
    """Whether an ordered loop that recurs takes each step for a block of lanes, and not lane by lane."""
    return loop.recurs and len(loop.extents) > 1 and not any(abs(w.strides[-1]) == 1 for w in loop.writes)


def _skipping(loop: Loop, axis: int) -> list[int]:
    """The statements of `test`, if a sum's terms are `where(test, 0, x)` and it is fixed along an axis."""
    body, tests = loop.body, set[int]()
    for access, value in loop.results:
        name, dtype, operands, _ = body[body[value].operands[0] if body[value].name == "astype" else value]
        if loop.combine != "sum" or access not in loop.totals or name != "where":
            return []
        if body[operands[1]].detail != literal(0, dtype):
            return []
        tests.add(operands[0])
    needed = sorted(ancestors(body, tests))
    moves = any(loop.reads[body[i].detail[0]].strides[axis] for i in needed if body[i].is_load)
    return [] if moves or len(tests) > 1 else needed


def _row_strides(loop: Loop) -> list[int]:
    """How far apart the rows lie among which a load or a scatter chooses, where they are not neighbours."""
    strides = [s.detail[1] for s in loop.body if s.is_load]
    return [stride for stride in (*strides, loop.scatter.stride if loop.scatter else 0) if abs(stride) > 1]


def _with_row_strides(loop: Loop, strides: Iterator[int]) -> Loop:
    body = tuple(
        s._replace(detail=(s.detail[0], next(strides))) if s.is_load and abs(s.detail[1]) > 1 else s
        for s in loop.body
    )
    scatter = loop.scatter and loop.scatter._replace(stride=next(strides, loop.scatter.stride))
    return replace(loop, body=body, scatter=scatter)


def family_of(loop: Loop) -> Hashable:
    """Equal for the loops that differ only in their extents, and in strides other than 0, 1 and -1."""
    pointers = loop.pointers
    kinds = [
        (pointers[access], *[stride if -2 < stride < 2 else None for stride in access.strides])
        for access in (loop.write, *loop.reads)
    ]
    if count := len(_row_strides(loop)):
        loop = _with_row_strides(loop, iter([2] * count))
    return loop.body, loop.combine, loop.scatter, loop.recurs, *kinds


def sizes_of(loop: Loop) -> Shape:
    strides = [stride for access in (loop.write, *loop.reads) for stride in access.strides]
    return *loop.extents, *strides, *_row_strides(loop)


class _Argument(int):
    """A size that a kernel is given. It compares as the largest that it can be, and prints as its name."""

    name: str

    def __format__(self, spec: str) -> str:
        return self.name


def _with_arguments(loop: Loop, largest: dict[int, int]) -> Loop:
    """The loop with an argument for each of its sizes whose position is in `largest`."""
    sizes = list(sizes_of(loop))
    for number, (place, size) in enumerate(largest.items()):
        sizes[place] = argument = _Argument(size)
        argument.name = f"n{number}"
    rest, rank = iter(sizes), len(loop.extents)
    extents = tuple(itertools.islice(rest, rank))
    write, *reads = (
        a._replace(strides=tuple(itertools.islice(rest, rank))) for a in (loop.write, *loop.reads)
    )
    return _with_row_strides(replace(loop, extents=extents, reads=reads, write=write), rest)


class _Kernel:
    """The text of one ordered loop, with arguments for the sizes that are `varying`.

    If it `is_shared`, its outermost axis runs from `low` to `high`.
    """

    def __init__(self, loop: Loop, is_shared: bool, varying: dict[int, int]) -> None:
        self.fixed, self.loop, self.is_shared = loop, _with_arguments(loop, varying), is_shared
        self.dtype = loop.write.scalar_dtype
        self.type = TYPES[self.dtype]
        self.inner = len(loop.extents) - 1 - loop.recurs
        self.result = f"v{len(loop.body) - 1}"
        sized = dict(zip([loop.write, *loop.reads], [self.loop.write, *self.loop.reads], strict=True))
        self._elements = {access: (name, position(sized[access])) for access, name in loop.pointers.items()}
        self._lane = f"i{self.inner} - start" if steps_in_vectors(loop) else "0"
        self.totals = [(self._element(a), f"v{value}") for a, value in loop.results if a in loop.totals]
        shift = (
            f" + v{loop.scatter[0]} * {self.loop.scatter[1]}" if loop.scatter and self.loop.scatter else ""
        )
        self.body = statements(self.loop.body, lambda number, extra: self._current(loop.reads[number], extra))
        self._lines = dict(
            zip((i for i, s in enumerate(loop.body) if s.name != "store"), self.body, strict=True)
        )
        for access, value in loop.results:
            target, text = self._current(access, shift), f"v{value}"
            if loop.scatter and loop.scatter.mode == "add":
                text = operation("add", self.dtype, self.dtype, [target, text])
            self.body += [f"{target} = {text};"] * (access not in loop.totals)

    def _element(self, access: Access, extra: str = "") -> str:
        name, index = self._elements[access]
        return f"{name}[{index}{extra}]"

    def _current(self, access: Access, extra: str = "") -> str:
        """An element as the body sees it: a state is in a variable."""
        states = self.fixed.states
        return (
            f"state{states.index(access)}[{self._lane}]" if access in states else self._element(access, extra)
        )

    def _bounds(self, axis: int) -> tuple[object, object]:
        return ("low", "high") if axis == 0 and self.is_shared else (0, self.loop.extents[axis])

    def _for(
        self,
        axis: int,
        lines: Sequence[str],
        bounds: tuple[object, object] | None = None,
        simd: str | None = None,
    ) -> list[str]:
        low, high = bounds or self._bounds(axis)
        pragma = [f"#pragma omp simd {simd}"] if simd is not None and self.loop.extents[axis] > 1 else []
        return [*pragma, f"for (long long i{axis} = {low}; i{axis} < {high}; i{axis}++) {{", *lines, "}"]

    def _nest(self, axes: Sequence[int], lines: list[str]) -> list[str]:
        for axis in reversed(axes):
            lines = self._for(axis, lines)
        return lines

    def _in_blocks(self, size: int, lines: Sequence[str]) -> tuple[list[str], tuple[object, object]]:
        """`lines` for each block of the inner axis, and the bounds of a block."""
        extent = self.loop.extents[self.inner]
        if extent <= size:
            return ["{ const long long start = 0;", *lines, "}"], (0, extent)
        end = (
            f"start + {size}"
            if type(extent) is int and extent % size == 0
            else f"start + {size} < {extent} ? start + {size} : {extent}"
        )
        head = f"for (long long start = 0; start < {extent}; start += {size}) {{ const long long end = {end};"
        return [head, *lines, "}"], ("start", "end")

    def _combined(self, total: str, value: str) -> str:
        assert self.loop.combine is not None
        return f"{total} = {operation(COMBINERS[self.loop.combine], self.dtype, self.dtype, [total, value])};"

    def _start(self) -> str:
        if self.loop.combine == "sum":
            return "0"
        if self.dtype.kind == "f":
            return "-__builtin_inf()" if self.loop.combine == "max" else "__builtin_inf()"
        if self.dtype.kind == "b":
            return "0" if self.loop.combine == "max" else "1"
        limits = np.iinfo(self.dtype)
        return f"({self.type}){(limits.min if self.loop.combine == 'max' else limits.max) % 2**64}ULL"

    def _each_total(self, *lines: str) -> list[str]:
        """The lines for each total in turn, with its `{n}`, its `{term}` and its `{target}` filled in."""
        totals = enumerate(self.totals)
        return [line.format(n=n, target=target, term=term) for n, (target, term) in totals for line in lines]

    def _unless_skipped(self, lines: list[str]) -> list[str]:
        """A pass of a sum along the inner axis, which is left out where all its terms are selected away."""
        test = _skipping(self.fixed, self.inner)
        return (
            ["{", *(self._lines[i] for i in test), f"if (!v{test[-1]}) {{", *lines, "}}"] if test else lines
        )

    def _map(self) -> list[str]:
        if self.loop.is_serial or not self.loop.extents:
            return self._nest(range(self.inner + 1), self.body)
        return self._nest(range(self.inner), self._for(self.inner, self.body, simd=""))

    def _recurrence(self) -> list[str]:
        """All the steps of a lane or of a block of lanes, between a load and a store of their states."""
        loop, in_vectors = self.fixed, steps_in_vectors(self.fixed)

        def each(lines: list[str]) -> list[str]:
            return self._for(self.inner, lines, ("start", "end"), "") if in_vectors and lines else lines

        lines = [
            *(
                f"{TYPES[a.scalar_dtype]} state{n}[{LANES if in_vectors else 1}];"
                for n, a in enumerate(loop.states)
            ),
            *each([f"{self._current(a)} = {self._element(a)};" for a in loop.states if a in loop.loads]),
            *self._for(self.inner + 1, each(self.body)),
            *each([f"{self._element(a)} = {self._current(a)};" for a in loop.states]),
        ]
        if not in_vectors:
            return self._nest(loop.kept, lines)
        low, high = self._bounds(self.inner)
        head = f"for (long long start = {low}; start < {high}; start += {LANES}) {{"
        end = f"const long long end = start + {LANES} < {high} ? start + {LANES} : {high};"
        return self._nest(loop.kept[:-1], [head, end, *lines, "}"])

    def _reduction_inside(self) -> list[str]:
        """One running total for each result, for a reduction along the innermost axis."""
        loop, kind, each = self.loop, self.type, self._each_total
        if loop.combine == "sum" and self.dtype.kind == "f" and loop.terms > 16:
            is_one_block = len(loop.reduced) == 1 and loop.extents[self.inner] <= _BLOCK
            kind = kind if is_one_block else _WIDER[self.dtype]
            bounds, clause = self._in_blocks(_BLOCK, [])[1], " ".join(each("reduction(+:block{n})"))
            terms = self._for(self.inner, [*self.body, *each("block{n} += {term};")], bounds, clause)
            lines = [*each(self.type + " block{n} = 0;"), *terms, *each("total{n} += block{n};")]
            lines = self._in_blocks(_BLOCK, lines)[0]
        elif loop.combine != "sum" and self.dtype.kind == "f" and loop.extents[self.inner] >= 32:
            # A vector maximum skips NaN, and clang starts it at a finite number. So `seen` is infinite after
            # a NaN, and zero while every element is the start.
            value, order = self.result, ">" if loop.combine == "max" else "<"
            steps = [
                f"best = {value} {order} best ? {value} : best;",
                f"seen += {value} != {value} ? __builtin_inff() : {value} != start_value ? 1.0f : 0.0f;",
            ]
            terms = self._for(
                self.inner, [*self.body, *steps], None, f"reduction({loop.combine}:best) reduction(+:seen)"
            )
            lines = [
                f"const {kind} start_value = {self._start()}; {kind} best = start_value, seen = 0;",
                *terms,
                'best = seen == __builtin_inff() ? __builtin_nan("") : seen == 0 ? start_value : best;',
                self._combined("total0", "best"),
            ]
        elif self.dtype.kind == "b" and loop.extents[self.inner] >= 32:
            # A count as wide as what is compared vectorises with it.
            wide, is_any = max(s.dtype.itemsize for s in loop.body), loop.combine == "max"
            step = f"count |= {self.result} ? {int(is_any)} : {int(not is_any)};"
            lines = [
                f"{TYPES[np.dtype(f'u{wide}')]} count = 0;",
                *self._for(self.inner, [*self.body, step], None, "reduction(|:count)"),
                self._combined("total0", "(count != 0)" if is_any else "(count == 0)"),
            ]
        else:
            lines = self._for(self.inner, [*self.body, *each(self._combined("total{n}", "{term}"))])
        lines = [
            *each(f"{kind} total{{n}} = {self._start()};"),
            *self._nest(loop.reduced[:-1], self._unless_skipped(lines)),
        ]
        return self._nest(loop.kept, [*lines, *each(f"{{target}} = ({self.type})total{{n}};")])

    def _reduction_outside(self) -> list[str]:
        """A tile of running totals for each result, for a reduction along outer axes."""
        loop, each = self.loop, self._each_total
        block, total, lost = (f"{name}{{n}}[i{self.inner} - start]" for name in ("block", "total", "lost"))
        bounds, size = self._in_blocks(_TILE, [])[1], min(_TILE, int(loop.extents[self.inner]))

        def across(lines: list[str]) -> list[str]:
            return self._for(self.inner, lines, bounds, "")

        head, start = each(f"{self.type} block{{n}}[{size}];"), [f"{block} = {self._start()};"]
        terms, end = across([*self.body, *each(self._combined(block, "{term}"))]), [f"{{target}} = {block};"]
        if loop.combine == "sum" and self.dtype.kind == "f" and loop.terms > _BLOCK:
            # No vector is wider than float64, so what each addition to the total loses is kept beside it.
            head += [*each(f"double total{{n}}[{size}], lost{{n}}[{size}];"), "int rows = 0;"]
            start += [f"{total} = {lost} = 0;"]
            added = f"const double sum{{n}} = {total} + {block}, "
            added += f"rest{{n}} = {lost} + ({total} - sum{{n}} + {block});"
            flush = across(each(added, f"{total} = sum{{n}}, {lost} = rest{{n}}, {block} = 0;"))
            terms += [f"if (++rows == {_BLOCK}) {{ rows = 0;", *flush, "}"]
            end = [added, "{target} = sum{n} - sum{n} == 0 ? sum{n} + rest{n} : sum{n};"]
        terms = self._nest(loop.reduced, self._unless_skipped(terms))
        lines = [*head, *across(each(*start)), *terms, *across(each(*end))]
        return self._nest(loop.kept[:-1], self._in_blocks(_TILE, lines)[0])

    def text(self, name: str, sizes: int) -> str:
        """A function of the bounds, the write, the other accesses and so many sizes, to be inlined."""
        loop = self.fixed
        if not loop.combine:
            lines = self._recurrence() if loop.recurs else self._map()
        else:
            lines = self._reduction_inside() if self.inner in loop.reduced else self._reduction_outside()
        parameters = [
            "word low, word high",
            *(
                f"{'const ' * (access not in loop.writes)}{TYPES[access.scalar_dtype]} *restrict {pointer}"
                for access, pointer in loop.pointers.items()
            ),
            *(f"const word n{number}" for number in range(sizes)),
        ]
        return "\n".join([f"INLINE void {name}({', '.join(parameters)}) {{", *lines, "}"])


class Unit:
    """The C functions of a program, each made once. It is given all the loops that it may be asked for.

    Attributes:
        names: Those of the functions that a table can call.
    """

    def __init__(self, loops: Sequence[Loop]) -> None:
        self.names: list[str] = []
        self.texts: list[str] = []
        self._known: dict[Hashable, str] = {}
        numbers: dict[Hashable, int] = {}
        self._families = {loop: numbers.setdefault(family_of(loop), len(numbers)) for loop in loops}
        kinds: defaultdict[int, set[Shape]] = defaultdict(set)
        for loop, family in self._families.items():
            kinds[family].add(sizes_of(loop))
        self._varying = {
            family: {i: max(sizes) for i, sizes in enumerate(zip(*found, strict=True)) if len(set(sizes)) > 1}
            for family, found in kinds.items()
            if len(found) > FIXED_SIZES
        }

    def identity(self, loop: Loop) -> tuple[int, Shape]:
        """A number for the loops that differ only in their sizes, and this one's sizes."""
        return self._families[loop], sizes_of(loop)

    def _inline(self, loop: Loop, is_shared: bool, varying: dict[int, int]) -> str:
        sizes = [None if place in varying else size for place, size in enumerate(sizes_of(loop))]
        key = self._families[loop], is_shared, *sizes, *varying.values()
        if key not in self._known:
            name = self._known[key] = f"loop{len(self._known)}"
            self.texts.append(_Kernel(loop, is_shared, varying).text(name, len(varying)))
        return self._known[key]

    def call(self, loop: Loop, pointer: Callable[[Access], str]) -> str:
        """A statement that runs an ordered loop."""
        pointers = map(pointer, loop.pointers)
        return f"{self._inline(loop, False, {})}(0, 0, {', '.join(pointers)});"

    def function(self, body: str) -> str:
        """The name of a function that a table can call."""
        if body not in self._known:
            name = self._known[body] = f"k{len(self.names)}"
            self.names.append(name)
            self.texts.append(f"KERNEL({name}) {{\n{body}\n}}")
        return self._known[body]

    def kernel(self, loop: Loop, is_shared: bool, free: Sequence[int] = ()) -> tuple[str, list[int]]:
        """The name of a function for an ordered loop, and the sizes that follow its pointers.

        It serves any sizes at the positions `free` of `sizes_of`.
        """
        varying = self._varying.get(self._families[loop], {}) | {place: 2**40 + place for place in free}
        inline = self._inline(loop, is_shared, varying)
        if inline not in self._known:
            args = [f"(void *)POINTER({[loop.write, *loop.reads].index(access)})" for access in loop.pointers]
            args += [f"args[{2 * len(loop.reads) + 2 + i}]" for i in range(len(varying))]
            self._known[inline] = self.function(f"{inline}(low, high, {', '.join(args)});")
        sizes = sizes_of(loop) if varying else ()
        return self._known[inline], [sizes[place] for place in varying]


def translation_unit(unit: Unit) -> str:
    return "\n\n".join([prelude(), text_of("call.h"), text_of("factorisations.h"), *unit.texts])
