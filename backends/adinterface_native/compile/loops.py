"""The steps of a compiled program, and the memory that they read and write. Nothing here names a device."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from adinterface.extend import HostCallback, Params, Primitive, Shape, real_dtype


@dataclass(eq=False, slots=True)
class Buffer:
    """A contiguous run of elements.

    `place` is the number of an input, an output or a constant, or for scratch memory its offset in bytes.
    """

    size: int
    dtype: np.dtype[Any]
    role: Literal["input", "output", "constant", "scratch"] = "scratch"
    place: int = -1

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


class Access(NamedTuple):
    """The element `offset + sum(strides * index)` of a buffer. A loop sees a complex number as two.

    Inside `For` steps it is `sum(advance * iteration)` further on, over the loops from the outermost.
    `advance` has no zeros at its end.
    """

    buffer: Buffer
    offset: int
    strides: Shape
    advance: Shape = ()

    @property
    def scalar_dtype(self) -> np.dtype[Any]:
        """The dtype of an element, as a loop sees it."""
        return real_dtype(self.buffer.dtype)

    def advancing(self, level: int, *steps: int) -> Access:
        """The same, moved by `steps` at each iteration of the `For` at `level` and of those inside it."""
        advance = [*self.advance[:level], *(0,) * (level - len(self.advance)), *steps]
        while advance and not advance[-1]:
            advance.pop()
        return self._replace(advance=tuple(advance))

    def half(self, is_imaginary: bool) -> Access:
        """A loop's access to one part of the complex numbers that this one reaches."""
        strides, advance = (tuple(2 * step for step in steps) for steps in self[2:])
        return Access(self.buffer, 2 * self.offset + is_imaginary, strides, advance)

    def is_contiguous(self, shape: Shape) -> bool:
        """Whether it reaches an array of `shape` in C order."""
        return all(n == 1 or a == b for n, a, b in zip(shape, self.strides, c_strides(shape), strict=True))

    def covers(self, shape: Shape) -> bool:
        """Whether it reaches each element of its buffer once, in any order."""
        size = 1
        for stride, extent in sorted(zip(map(abs, self.strides), shape, strict=True)):
            if extent > 1 and stride != size:
                return False
            size *= extent
        return size == self.buffer.size

    def span(self, extents: Shape) -> tuple[int, int]:
        """The first and last elements that it can reach."""
        reach = [stride * (extent - 1) for stride, extent in zip(self.strides, extents, strict=True)]
        return self.offset + sum(min(r, 0) for r in reach), self.offset + sum(max(r, 0) for r in reach)


@functools.lru_cache(maxsize=4096)
def c_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def whole(buffer: Buffer, shape: Shape) -> Access:
    return Access(buffer, 0, c_strides(shape))


class Statement(NamedTuple):
    """One scalar: a primitive applied to earlier statements, a "literal", a "load" or a "store".

    A literal's `detail` is its text. A load's is `(read, stride)`, and if the load has an operand, that
    number of strides is added to its position. A "load_if" has a first operand besides: where that is zero it
    gives zero, and must not touch the memory. A store makes its operand a further result, at the access
    `reads[detail]`. It takes effect after all the loads of its iteration.
    """

    name: str
    dtype: np.dtype[Any]
    operands: tuple[int, ...] = ()
    detail: Any = None

    @property
    def is_load(self) -> bool:
        return self.name in ("load", "load_if")


def ancestors(body: Sequence[Statement], roots: Iterable[int]) -> set[int]:
    """Some statements, and all that they are computed from."""
    found = set(roots)
    for number in reversed(range(len(body))):
        found.update(body[number].operands if number in found else ())
    return found


class Scatter(NamedTuple):
    """A write that lies the value of a statement times `stride` further on.

    The `mode` is "add" or "put" for iterations that may meet, and so go in order or add atomically. With
    "move", the statement has one value in all iterations.
    """

    statement: int
    stride: int
    mode: Literal["add", "put", "move"]


@dataclass(eq=False, slots=True)
class Loop:
    """For each index within `extents`, write the last statement of `body`.

    With `combine` ("sum", "max" or "min"), the values along the axes where the write's stride is zero are
    combined. With `scatter`, the value goes where a statement says. Otherwise, and for the mode "move", the
    iterations are independent, and a read of the written buffer is the write's own element or one that is
    never written.

    A sum may have further results: those that are summed along the same axes, and those that have an element
    for each iteration. A loop that `recurs` goes through its last axis in order. A result with a stride of
    zero there is a state, which each step may load and the last one leaves.
    """

    extents: Shape
    body: tuple[Statement, ...]
    reads: list[Access]
    write: Access
    combine: str | None = None
    scatter: Scatter | None = None
    recurs: bool = False

    @property
    def results(self) -> list[tuple[Access, int]]:
        """Each access that it writes, with the statement whose value goes there."""
        stores = [(self.reads[s.detail], s.operands[0]) for s in self.body if s.name == "store"]
        return [(self.write, len(self.body) - 1), *stores]

    @property
    def writes(self) -> list[Access]:
        return [access for access, _ in self.results]

    @property
    def loads(self) -> list[Access]:
        return [self.reads[s.detail[0]] for s in self.body if s.is_load]

    @property
    def gathered(self) -> set[Buffer]:
        """The buffers that it loads at positions which it computes."""
        loads = (s for s in self.body if s.is_load and len(s.operands) > (s.name == "load_if"))
        return {self.reads[s.detail[0]].buffer for s in loads}

    @property
    def pointers(self) -> dict[Access, str]:
        """Its distinct accesses, each with the name of a kernel's parameter."""
        return {access: f"p{i}" for i, access in enumerate(dict.fromkeys([self.write, *self.reads]))}

    @property
    def totals(self) -> list[Access]:
        """The results that are combined."""
        reduced = self.reduced
        return [access for access in self.writes if not access.strides[reduced[0]]] if reduced else []

    @property
    def states(self) -> list[Access]:
        return [access for access in self.writes if not access.strides[-1]] if self.recurs else []

    @property
    def is_serial(self) -> bool:
        """Whether its iterations may write the same element."""
        return self.scatter is not None and self.scatter.mode != "move"

    def can_overwrite(self, old: Buffer, write: Access | None = None) -> bool:
        """Whether nothing changes if one of its results, by default the first, is in the memory of `old`."""
        write, moved = write or self.write, self.scatter and self.scatter[:2]
        for name, _, operands, detail in self.body:
            if name not in ("load", "load_if") or (read := self.reads[detail[0]]).buffer is not old:
                continue
            shift = (operands[-1], detail[1]) if len(operands) > (name == "load_if") else None
            if write in self.totals or self.is_serial or shift != moved or read.advance != write.advance:
                return False
            if read[1:] != write[1:]:
                (low, high), (first, last) = write.span(self.extents), read.span(self.extents)
                if first <= high and low <= last:
                    return False
        return True

    @property
    def is_copy(self) -> bool:
        return len(self.body) == 1 and self.body[0].name == "load" and not (self.combine or self.scatter)

    @property
    def reduced(self) -> list[int]:
        return [axis for axis, stride in enumerate(self.write.strides) if self.combine and not stride]

    @property
    def kept(self) -> list[int]:
        """The axes along which the iterations are independent."""
        strides = self.write.strides[: len(self.extents) - self.recurs]
        return [axis for axis, stride in enumerate(strides) if stride or not self.combine]

    @property
    def terms(self) -> int:
        """How many values are combined into each total."""
        return math.prod(self.extents[axis] for axis in self.reduced)

    def moved(self, move: Callable[[Access], Access]) -> Loop:
        """The loop with another access in the place of each."""
        write, *reads = map(move, (self.write, *self.reads))
        return Loop(self.extents, self.body, reads, write, self.combine, self.scatter, self.recurs)

    def shifted(self, axis: int, count: int) -> Loop:
        """The loop that starts `count` iterations further along an axis."""
        return self.moved(lambda access: access._replace(offset=access.offset + count * access.strides[axis]))

    def with_axes(self, axes: Sequence[int], extents: Sequence[int]) -> Loop:
        """The loop over some of its axes, in another order and with other extents."""
        loop = self.moved(lambda a: Access(*a[:2], tuple([a.strides[i] for i in axes]), a.advance))
        loop.extents = tuple(extents)
        return loop

    def normalised(self) -> Loop:
        """The same loop with as few axes as possible, the outermost first."""
        free = len(self.extents) - self.recurs
        axes = [axis for axis in range(free) if self.extents[axis] != 1]
        accesses = [self.write, *self.reads]
        if len(axes) > 1 and not self.is_serial:
            guides = self.reads if self.combine else accesses[:1]
            axes.sort(key=lambda axis: -max((abs(a.strides[axis]) for a in guides), default=0))
        merged: list[int] = []
        extents: list[int] = []
        for axis in axes:
            extent = self.extents[axis]
            if merged and all(a.strides[merged[-1]] == a.strides[axis] * extent for a in accesses):
                merged[-1], extents[-1] = axis, extents[-1] * extent
            else:
                merged.append(axis)
                extents.append(extent)
        loop = self.with_axes([*merged, *range(free, len(self.extents))], [*extents, *self.extents[free:]])
        if not loop.reduced:
            loop.combine = None
        return loop


def loop_of(
    extents: Shape,
    body: Sequence[Statement],
    reads: Sequence[Access],
    results: Sequence[tuple[Access, int]],
    combine: str | None = None,
) -> Loop:
    """A loop that writes some of the statements of `body`. With `combine`, the first must be a total."""
    (write, last), *others = results
    reads = [*reads, *(access for access, _ in others if access not in reads)]
    ending = [
        Statement("store", body[value].dtype, (value,), reads.index(access)) for access, value in others
    ]
    if others or last != len(body) - 1:
        ending.append(Statement("astype", body[last].dtype, (last,)))
    return Loop(extents, (*body, *ending), reads, write, combine)


def copied(read: Access, shape: Shape, write: Access) -> Loop:
    return Loop(shape, (Statement("load", write.scalar_dtype, (), (0, 0)),), [read], write).normalised()


@dataclass(eq=False, slots=True)
class Product:
    """A matrix product into a contiguous result. A read has the strides of the batch, then the matrix.

    The CPU's schedule may add a third read, of the offsets of the first one's rows and then of its columns.
    The result may then be transposed.
    """

    batch: Shape
    rows: int
    inner: int
    columns: int
    reads: list[Access]
    write: Access


@dataclass(eq=False, slots=True)
class External:
    """A primitive that the array module computes; with no primitive, a copy. `shapes` are the reads'."""

    primitive: Primitive | None
    params: Params
    shapes: list[Shape]
    shape: Shape
    reads: list[Access]
    write: Access


@dataclass(eq=False, slots=True)
class Callback:
    """`host.run` on the reads, which have `shapes`. Each result goes to one of the contiguous `writes`."""

    host: HostCallback
    shapes: list[Shape]
    reads: list[Access]
    writes: list[Access]


@dataclass(eq=False, slots=True)
class For:
    """Run `steps` for each iteration from 0 to `count - 1`.

    It has the entry `level` in each `Access.advance`. If it `is_parallel`, which only a GPU's schedule makes
    it, the iterations run at the same time.
    """

    count: int
    level: int
    steps: list[Step]
    is_parallel: bool = False


@dataclass(eq=False, slots=True)
class While:
    """Run `steps` while the boolean at `test` is true."""

    test: Access
    steps: list[Step]


@dataclass(eq=False, slots=True)
class Branch:
    """Run `steps` if the boolean at `test` is true, and else `otherwise`."""

    test: Access
    steps: list[Step]
    otherwise: list[Step]


Flow = For | While | Branch
Step = Loop | Product | External | Callback | Flow


def blocks(step: Step) -> list[list[Step]]:
    """The lists of steps that a step holds."""
    if type(step) is Branch:
        return [step.steps, step.otherwise]
    return [step.steps] if type(step) is For or type(step) is While else []


def all_steps(steps: Sequence[Step]) -> Iterator[Step]:
    """The steps, each followed by all that it holds."""
    for step in steps:
        yield step
        for block in blocks(step):
            yield from all_steps(block)


def accesses(step: Step) -> Sequence[Access]:
    """What a step reads and writes, apart from the steps that it holds."""
    if isinstance(step, Loop | Product | External):
        return step.write, *step.reads
    if isinstance(step, Callback):
        return *step.writes, *step.reads
    return () if isinstance(step, For) else (step.test,)


def written(steps: Sequence[Step]) -> set[Buffer]:
    """The buffers that the steps write, or those that they hold."""
    buffers = set()
    for step in all_steps(steps):
        if isinstance(step, Product | External):
            buffers.add(step.write.buffer)
        elif isinstance(step, Loop | Callback):
            buffers.update(write.buffer for write in step.writes)
    return buffers


def redirect(steps: Sequence[Step], moved: Callable[[Access], Access]) -> None:
    """Replace every access of the steps, and of all that they hold."""
    for step in all_steps(steps):
        if isinstance(step, Loop | Product | External):
            step.write, step.reads = moved(step.write), [*map(moved, step.reads)]
        elif isinstance(step, Callback):
            step.writes, step.reads = [*map(moved, step.writes)], [*map(moved, step.reads)]
        elif not isinstance(step, For):
            step.test = moved(step.test)


def expanded(steps: Sequence[Step], expand: Callable[[Step], Iterable[Step]]) -> list[Step]:
    """The steps with `expand(step)` in place of each one that holds no others, at any depth."""
    result: list[Step] = []
    for step in steps:
        for block in (held := blocks(step)):
            block[:] = expanded(block, expand)
        result += [step] if held else expand(step)
    return result


@dataclass
class Plan:
    """A whole program. `outputs` are the shapes and dtypes of arrays that each call makes anew."""

    steps: list[Step]
    constants: list[Any]
    outputs: list[tuple[Shape, np.dtype[Any]]]
    scratch_bytes: int = 0


def in_pieces(loop: Loop, pieces: int) -> tuple[dict[Access, Access], Loop]:
    """For each total of a loop, where the first of some partial ones goes; and the loop that combines them.

    The others follow it in memory, each with the kept axes in C order.
    """
    kept, dtype = tuple(loop.extents[axis] for axis in loop.kept), loop.write.buffer.dtype
    layout = dict(zip(loop.kept, c_strides(kept), strict=True))
    strides = tuple(layout.get(axis, 0) for axis in range(len(loop.extents)))
    partial = {total: Access(Buffer(pieces * math.prod(kept), dtype), 0, strides) for total in loop.totals}
    shape, loads = (pieces, *kept), [Statement("load", dtype, (), (i, 0)) for i in range(len(partial))]
    writes = [total._replace(strides=(0, *(total.strides[axis] for axis in loop.kept))) for total in partial]
    reads = [whole(access.buffer, shape) for access in partial.values()]
    return partial, loop_of(shape, loads, reads, [*zip(writes, itertools.count())], loop.combine).normalised()


def split_reduction(loop: Loop, pieces: int) -> list[Loop]:
    """A reduction as independent partial results along its longest reduced axis, and their reduction.

    A piece takes a run of that axis. The result does not depend on how many threads share the pieces.
    """
    axis = max(loop.reduced, key=lambda axis: loop.extents[axis])
    length, rest = divmod(loop.extents[axis], pieces)
    partial, ending = in_pieces(loop, pieces + bool(rest))
    size = math.prod(loop.extents[i] for i in loop.kept)

    def by_piece(access: Access) -> Access:
        step, own = size if access in partial else access.strides[axis] * length, partial.get(access, access)
        return own._replace(strides=(step, *own.strides))

    def part(start: int, count: int, extent: int) -> Loop:
        extents = (count, *loop.extents[:axis], extent, *loop.extents[axis + 1 :])
        return replace(loop.moved(by_piece).shifted(0, start), extents=extents).normalised()

    return [part(0, pieces, length), *([part(pieces, 1, rest)] if rest else []), ending]
