"""Loops as C functions. Shapes and strides are in the text, and addresses are arguments."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from adinterface.extend import Shape
from adinterface_native.compile.loops import Access, Loop, ancestors
from adinterface_native.compile.scalars import COMBINERS, COSTLY, TYPES, Iteration, literal, operation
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
    """A rough count of a loop's operations. Writes count where there are several."""
    writes = len(loop.writes) if len(loop.writes) > 1 else 0
    return math.prod(loop.extents) * (sum(16 if s.name in COSTLY else 1 for s in loop.body) + writes)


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
        jumps = sum(abs(access.strides[axis]) > 1 for access in loop.accesses)
        jumps -= sum(abs(total.strides[axis]) > 1 for total in loop.totals)  # A reduction writes once.
        extent = loop.extents[axis]
        return jumps + (0 if type(extent) is AnyLength else (6 if axis in reduced else 3) / extent)

    free = len(loop.extents) - loop.recurs
    inner = min(reversed(range(free)), key=cost)
    outer = [axis for axis in (*loop.kept, *reduced) if axis != inner]
    return loop.with_axes([*outer, inner, *range(free, len(loop.extents))])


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
        name, dtype, operands, _ = body[value]
        if loop.combine != "sum" or access not in loop.totals or name != "where":
            return []
        if body[operands[1]].detail != bytes(dtype.itemsize):
            return []
        tests.add(operands[0])
    needed = sorted(ancestors(body, tests))
    moves = any(loop.reads[body[i].detail[0]].strides[axis] for i in needed if body[i].is_load)
    return [] if moves or len(tests) > 1 else needed


def _sizes_of(loop: Loop) -> Shape:
    """The extents, the strides, and how far apart the rows lie among which a load or a scatter chooses."""
    strides = [stride for access in loop.pointers for stride in access.strides]
    rows = [s.detail[1] for s in loop.body if s.operands and s.is_load]
    return *loop.extents, *strides, *rows, loop.scatter.stride if loop.scatter else 0


def _with_sizes(loop: Loop, sizes: Iterable[int]) -> Loop:
    """The inverse of `_sizes_of`. Offsets, which no kernel's text has, keep distinct accesses distinct."""
    rest, rank = iter(sizes), len(loop.extents)
    extents = tuple(itertools.islice(rest, rank))
    own = {a: Access(a.buffer, i, tuple(itertools.islice(rest, rank))) for i, a in enumerate(loop.pointers)}
    body = [
        s._replace(detail=(s.detail[0], next(rest))) if s.operands and s.is_load else s for s in loop.body
    ]
    scatter = loop.scatter and loop.scatter._replace(stride=next(rest))
    return replace(loop.moved(own.__getitem__), extents=extents, body=tuple(body), scatter=scatter)


def _family_of(loop: Loop, sizes: Shape) -> Hashable:
    """Equal for the loops that differ only in their extents, and in strides other than 0, 1 and -1."""
    body = [s._replace(detail=s.detail[0]) if s.operands and s.is_load else s for s in loop.body]
    units = [size if -2 < size < 2 else None for size in sizes[len(loop.extents) :]]
    kind = len(loop.extents), loop.values, loop.combine, loop.scatter and loop.scatter[::2], loop.recurs
    return *body, *kind, *map(loop.pointers.get, loop.accesses), *units


class _Argument(int):
    """A size that a kernel is given. It compares as the largest that it can be, and prints as its name."""

    name: str

    def __format__(self, spec: str) -> str:
        return self.name


class _Kernel(Iteration):
    """The text of one ordered loop. `varying` has the largest value of each size that is an argument.

    If it `is_shared`, its outermost axis runs from `low` to `high`.
    """

    def __init__(self, loop: Loop, is_shared: bool, varying: dict[int, int]) -> None:
        sizes = list(_sizes_of(loop))
        for number, (place, size) in enumerate(varying.items()):
            sizes[place] = argument = _Argument(size)
            argument.name = f"n{number}"
        self.is_shared, self.dtype = is_shared, loop.write.scalar_dtype
        self.type, self.inner = TYPES[self.dtype], len(loop.extents) - 1 - loop.recurs
        lane = f"[i{self.inner} - start]" if steps_in_vectors(loop) else "[0]"
        total = operation("add", self.dtype, self.dtype, ["{0}", "{1}"]) if self.dtype.kind != "b" else ""
        super().__init__(_with_sizes(loop, sizes), lane, f"{{0}} = {total};")

    def _bounds(self, axis: int) -> tuple[object, object]:
        return ("low", "high") if axis == 0 and self.is_shared else (0, self.loop.extents[axis])

    def _for(self, axis: int, lines: Sequence[str], simd: str | None = None, block: int = 0) -> list[str]:
        """A loop along an axis, or with a size, along one of `_in_blocks`."""
        low, high = ("start", "end") if block and not self._is_one_block(block) else self._bounds(axis)
        pragma = [f"#pragma omp simd {simd}"] if simd is not None and self.loop.extents[axis] > 1 else []
        return [*pragma, f"for (long long i{axis} = {low}; i{axis} < {high}; i{axis}++) {{", *lines, "}"]

    def _nest(self, axes: Sequence[int], lines: list[str]) -> list[str]:
        for axis in reversed(axes):
            lines = self._for(axis, lines)
        return lines

    def _is_one_block(self, size: int) -> bool:
        return self._bounds(self.inner)[0] == 0 and self.loop.extents[self.inner] <= size

    def _in_blocks(self, size: int, lines: Sequence[str]) -> list[str]:
        """`lines` for each block of the inner axis."""
        if self._is_one_block(size):
            return ["{ const long long start = 0;", *lines, "}"]
        (low, high), end = self._bounds(self.inner), f"start + {size}"
        end += "" if type(high) is int and high % size == 0 else f" < {high} ? {end} : {high}"
        head = (
            f"for (long long start = {low}; start < {high}; start += {size}) {{ const long long end = {end};"
        )
        return [head, *lines, "}"]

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
        return literal(limits.min if self.loop.combine == "max" else limits.max, self.dtype)

    def _each_total(self, *lines: str) -> list[str]:
        """The lines for each total in turn, with its `{n}`, its `{term}` and its `{target}` filled in."""
        totals = enumerate(self.totals.items())
        return [
            line.format(n=n, target=self.element(a), term=term) for n, (a, term) in totals for line in lines
        ]

    def _unless_skipped(self, lines: list[str]) -> list[str]:
        """A pass of a sum along the inner axis, which is left out where all its terms are selected away."""
        test = _skipping(self.loop, self.inner)
        declarations = [self.declarations[number] for number in test]
        return ["{", *declarations, f"if (!v{test[-1]}) {{", *lines, "}}"] if test else lines

    def _map(self) -> list[str]:
        if self.loop.is_serial or not self.loop.extents:
            return self._nest(range(self.inner + 1), self.body)
        return self._nest(range(self.inner), self._for(self.inner, self.body, simd=""))

    def _recurrence(self) -> list[str]:
        """All the steps of a lane or of a block of lanes, between a load and a store of their states."""
        loop, in_vectors = self.loop, steps_in_vectors(self.loop)

        def each(lines: list[str]) -> list[str]:
            return self._for(self.inner, lines, "", LANES) if in_vectors and lines else lines

        lanes, states = LANES if in_vectors else 1, self.states
        lines = [
            *(f"{TYPES[a.scalar_dtype]} state{n}[{lanes}];" for n, a in enumerate(states)),
            *each([f"{state} = {self.element(a)};" for a, state in states.items() if a in loop.reads]),
            *self._for(self.inner + 1, each(self.body)),
            *each([f"{self.element(a)} = {state};" for a, state in states.items()]),
        ]
        if not in_vectors:
            return self._nest(loop.kept, lines)
        return self._nest(loop.kept[:-1], self._in_blocks(LANES, lines))

    def _reduction_inside(self) -> list[str]:
        """One running total for each result, for a reduction along the innermost axis."""
        loop, kind, each, value = self.loop, self.type, self._each_total, f"v{self.loop.values[0]}"
        if loop.combine == "sum" and self.dtype.kind == "f" and loop.terms > 16:
            kind = kind if len(loop.reduced) == 1 and self._is_one_block(_BLOCK) else _WIDER[self.dtype]
            clause = " ".join(each("reduction(+:block{n})"))
            terms = self._for(self.inner, [*self.body, *each("block{n} += {term};")], clause, _BLOCK)
            lines = [*each(self.type + " block{n} = 0;"), *terms, *each("total{n} += block{n};")]
            lines = self._in_blocks(_BLOCK, lines)
        elif loop.combine != "sum" and self.dtype.kind == "f" and loop.extents[self.inner] >= 32:
            # A vector maximum skips NaN, and clang starts it at a finite number. So `seen` is infinite after
            # a NaN, and zero while every element is the start.
            order = ">" if loop.combine == "max" else "<"
            steps = [
                f"best = {value} {order} best ? {value} : best;",
                f"seen += {value} != {value} ? __builtin_inff() : {value} != start_value ? 1.0f : 0.0f;",
            ]
            clause = f"reduction({loop.combine}:best) reduction(+:seen)"
            lines = [
                f"const {kind} start_value = {self._start()}; {kind} best = start_value, seen = 0;",
                *self._for(self.inner, [*self.body, *steps], clause),
                'best = seen == __builtin_inff() ? __builtin_nan("") : seen == 0 ? start_value : best;',
                self._combined("total0", "best"),
            ]
        elif self.dtype.kind == "b" and loop.extents[self.inner] >= 32:
            # A count as wide as what is compared vectorises with it.
            wide, is_any = max(s.dtype.itemsize for s in loop.body), loop.combine == "max"
            step = f"count |= {value} ? {int(is_any)} : {int(not is_any)};"
            lines = [
                f"{TYPES[np.dtype(f'u{wide}')]} count = 0;",
                *self._for(self.inner, [*self.body, step], "reduction(|:count)"),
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
        size = min(_TILE, int(loop.extents[self.inner]))

        def across(lines: list[str]) -> list[str]:
            return self._for(self.inner, lines, "", _TILE)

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
        return self._nest(loop.kept[:-1], self._in_blocks(_TILE, lines))

    def text(self, sizes: int) -> str:
        """A function of the bounds, the distinct accesses and so many sizes, to be inlined."""
        loop = self.loop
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
        return "\n".join([f"({', '.join(parameters)}) {{", *lines, "}"])


class Unit:
    """The C functions of a program, each made once. It is given all the loops that it may be asked for.

    Attributes:
        loops: The parameters and the body of each function that is inlined, by its name.
        kernels: The name of each function that a table can call, by its body.
        identities: For each loop, what it shares with those that differ only in their sizes; and its sizes.
    """

    def __init__(self, loops: Sequence[Loop]) -> None:
        self.loops: dict[str, str] = {}
        self.kernels: dict[str, str] = {}
        self.identities: dict[Loop, tuple[Hashable, Shape]] = {}
        self._known: dict[Hashable, str] = {}
        kinds: defaultdict[Hashable, set[Shape]] = defaultdict(set)
        for loop in loops:
            family = _family_of(loop, sizes := _sizes_of(loop))
            self.identities[loop] = family, sizes
            kinds[family].add(sizes)
        self._varying = {
            family: {i: max(sizes) for i, sizes in enumerate(zip(*found, strict=True)) if len(set(sizes)) > 1}
            for family, found in kinds.items()
            if len(found) > FIXED_SIZES
        }

    def _inline(self, loop: Loop, is_shared: bool, varying: dict[int, int]) -> str:
        family, sizes = self.identities[loop]
        key = (
            family,
            is_shared,
            *varying.items(),
            *[n for place, n in enumerate(sizes) if place not in varying],
        )
        if key not in self._known:
            name = self._known[key] = f"loop{len(self._known)}"
            self.loops[name] = _Kernel(loop, is_shared, varying).text(len(varying))
        return self._known[key]

    def call(self, loop: Loop, pointer: Callable[[Access], str]) -> str:
        """A statement that runs an ordered loop."""
        pointers = map(pointer, loop.pointers)
        return f"{self._inline(loop, False, {})}(0, 0, {', '.join(pointers)});"

    def function(self, body: str) -> str:
        """The name of a function that a table can call."""
        return self.kernels.setdefault(body, f"k{len(self.kernels)}")

    def kernel(self, loop: Loop, is_shared: bool, free: Sequence[int] = ()) -> tuple[str, list[int]]:
        """The name of a function for an ordered loop, and the sizes that follow its pointers.

        It serves any sizes at the positions `free` among its own.
        """
        (family, sizes), count = self.identities[loop], len(loop.pointers)
        varying = self._varying.get(family, {}) | {place: 2**40 + place for place in free}
        args = [f"(void *)POINTER({number})" for number in range(count)]
        args += [f"args[{2 * count + number}]" for number in range(len(varying))]
        call = f"{self._inline(loop, is_shared, varying)}(low, high, {', '.join(args)});"
        return self.function(call), [sizes[place] for place in varying]

    def texts(self, wanted: Container[str] = ()) -> list[str]:
        """The functions that are inlined, and the `wanted` kernels."""
        kernels = [f"KERNEL({name}) {{\n{body}\n}}" for body, name in self.kernels.items() if name in wanted]
        return [*(f"INLINE void {name}{text}" for name, text in self.loops.items()), *kernels]


def translation_unit(unit: Unit, wanted: Container[str]) -> str:
    return "\n\n".join([text_of("call.h"), prelude(), text_of("factorisations.h"), *unit.texts(wanted)])
