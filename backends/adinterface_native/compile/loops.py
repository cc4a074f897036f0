"""The steps of a compiled program, and the memory that they read and write. Nothing here names a device."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, KeysView, Sequence
from dataclasses import dataclass, field, replace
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
    """One scalar: a primitive applied to earlier statements, a "literal" or a "load".

    A literal's `detail` is its bytes. A load's is `(read, stride)`, and if the load has an operand, that
    number of strides is added to its position. A "load_if" has a first operand besides: where that is zero it
    gives zero, and must not touch the memory.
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
    mode: str


class Step:
    """What a program does next. `blocks` are the lists of steps that a loop or a branch holds."""

    reads: Sequence[Access] = ()
    writes: Sequence[Access] = ()
    blocks: Sequence[list[Step]] = ()

    @property
    def write(self) -> Access:
        return self.writes[0]

    @property
    def accesses(self) -> list[Access]:
        return [*self.writes, *self.reads]

    @property
    def touched(self) -> KeysView[Buffer]:
        """Its buffers and those of all the steps that it holds, in a fixed order."""
        steps = all_steps([self]) if self.blocks else [self]
        return {access.buffer: None for step in steps for access in step.accesses}.keys()


@dataclass(eq=False)
class Loop(Step):
    """For each index within `extents`, compute `body`, and then write the statements numbered `values`.

    With `combine` ("sum", "max" or "min"), the values along the axes where the write's stride is zero are
    combined. With `scatter`, the value goes where a statement says. Otherwise, and for the mode "move", the
    iterations are independent, and a read of the written buffer is the write's own element or one that is
    never written.

    A sum may have further results: those that are summed along the same axes as its first, and those that
    have an element for each iteration. A loop that `recurs` goes through its last axis in order. A result
    with a stride of zero there is a state, which each step may load and the last one leaves.
    """

    extents: Shape
    body: tuple[Statement, ...]
    values: Shape
    reads: Sequence[Access]
    writes: Sequence[Access]
    combine: str | None = None
    scatter: Scatter | None = None
    recurs: bool = False

    @property
    def results(self) -> list[tuple[Access, int]]:
        """Each access that it writes, with the statement whose value goes there."""
        return list(zip(self.writes, self.values, strict=True))

    @property
    def gathered(self) -> set[Buffer]:
        """The buffers that it loads at positions which it computes."""
        loads = (s for s in self.body if s.is_load and len(s.operands) > (s.name == "load_if"))
        return {self.reads[s.detail[0]].buffer for s in loads}

    @property
    def pointers(self) -> dict[Access, str]:
        """Its distinct accesses, each with the name of a kernel's parameter."""
        return {access: f"p{i}" for i, access in enumerate(dict.fromkeys(self.accesses))}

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
        is_one_load = len(self.body) == len(self.writes) == 1 and self.body[0].name == "load"
        return is_one_load and not (self.combine or self.scatter)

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
        reads, writes = [*map(move, self.reads)], [*map(move, self.writes)]
        return Loop(
            self.extents, self.body, self.values, reads, writes, self.combine, self.scatter, self.recurs
        )

    def shifted(self, axis: int, count: int) -> Loop:
        """The loop that starts `count` iterations further along an axis."""
        return self.moved(lambda access: access._replace(offset=access.offset + count * access.strides[axis]))

    def with_axes(self, axes: Sequence[int], extents: Sequence[int] = ()) -> Loop:
        """The loop over some of its axes, in another order and perhaps with other extents."""
        loop = self.moved(lambda a: Access(*a[:2], tuple([a.strides[i] for i in axes]), a.advance))
        loop.extents = tuple(extents or [self.extents[axis] for axis in axes])
        return loop

    def normalised(self) -> Loop:
        """The same loop with as few axes as possible, the outermost first."""
        free = len(self.extents) - self.recurs
        axes = [axis for axis in range(free) if self.extents[axis] != 1]
        accesses = self.accesses
        if len(axes) > 1 and not self.is_serial:
            guides = accesses[1:] if self.combine else accesses[:1]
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


def loads(dtype: np.dtype[Any], count: int) -> tuple[Statement, ...]:
    """A statement that loads each of so many reads."""
    return tuple(Statement("load", dtype, (), (number, 0)) for number in range(count))


def copied(read: Access, shape: Shape, write: Access) -> list[Loop]:
    """The loop that copies an array, or for a complex one, a loop for each part."""
    is_complex = write.buffer.dtype.kind == "c"
    pairs = [(read.half(part), write.half(part)) for part in (False, True)] if is_complex else [(read, write)]
    return [Loop(shape, loads(write.scalar_dtype, 1), (0,), [old], [new]).normalised() for old, new in pairs]


@dataclass(eq=False)
class Product(Step):
    """A matrix product into a contiguous result. A read has the strides of the batch, then the matrix.

    The CPU's schedule may add a third read, of the offsets of the first one's rows and then of its columns.
    The result may then be transposed.
    """

    batch: Shape
    rows: int
    inner: int
    columns: int
    reads: Sequence[Access]
    writes: Sequence[Access]

    @property
    def work(self) -> int:
        """How many multiplications it takes."""
        return math.prod(self.batch) * self.rows * self.inner * self.columns


@dataclass(eq=False)
class External(Step):
    """A call out of generated code, to a primitive's kernel or a callback. `shapes` are its accesses'."""

    function: Primitive | HostCallback
    params: Params
    shapes: list[Shape]
    reads: Sequence[Access]
    writes: Sequence[Access]

    @property
    def name(self) -> str:
        return self.function.name if isinstance(self.function, Primitive) else "callback"


@dataclass(eq=False)
class For(Step):
    """Run its one block for each iteration from 0 to `count - 1`.

    It has the entry `level` in each `Access.advance`. If it `is_parallel`, which only a GPU's schedule makes
    it, the iterations run at the same time.
    """

    count: int
    level: int
    blocks: Sequence[list[Step]]
    is_parallel: bool = False


@dataclass(eq=False)
class Branch(Step):
    """Run its first block if the boolean that it reads is true, and else its second.

    One that `repeats` is a `while` loop, and has no second block.
    """

    reads: Sequence[Access]
    blocks: Sequence[list[Step]]
    repeats: bool = False


def all_steps(steps: Iterable[Step]) -> Iterator[Step]:
    """The steps, each followed by all that it holds."""
    for step in steps:
        yield step
        for block in step.blocks:
            yield from all_steps(block)


def written(steps: Iterable[Step]) -> set[Buffer]:
    """The buffers that the steps write, or those that they hold."""
    return {write.buffer for step in all_steps(steps) for write in step.writes}


class Place(NamedTuple):
    """An offset in bytes into one of a call's arrays, which moves by `advance` per iteration of each loop."""

    array: int
    offset: int
    advance: Shape = ()

    def at(self, iterations: Iterable[int]) -> int:
        return self.offset + sum(map(operator.mul, self.advance, iterations))


@dataclass
class Plan:
    """A whole program. `outputs` are the shapes and dtypes of arrays that each call makes anew.

    A call's arrays are the scratch memory and the constants, which last, and then the inputs and outputs.
    """

    inputs: int
    outputs: list[tuple[Shape, np.dtype[Any]]]
    steps: list[Step] = field(default_factory=list)
    constants: list[Any] = field(default_factory=list)
    scratch_bytes: int = 0

    @property
    def loops(self) -> list[Loop]:
        return [step for step in all_steps(self.steps) if type(step) is Loop]

    @property
    def blocks(self) -> list[list[Step]]:
        """Every list of steps, at any depth."""
        return [self.steps, *(block for step in all_steps(self.steps) for block in step.blocks)]

    def constant(self, array: Any) -> Access:
        """Add a constant."""
        self.constants.append(array)
        return whole(Buffer(array.size, array.dtype, "constant", len(self.constants) - 1), array.shape)

    def expand(self, expansion: Callable[[Step], Iterable[Step]]) -> None:
        """Put `expansion(step)` in the place of each step."""
        for block in self.blocks:
            block[:] = [new for step in block for new in expansion(step)]

    def place(self, access: Access, itemsize: int = 0) -> Place:
        """Where an access starts, once memory is planned. A loop's sees a complex number as two."""
        buffer, itemsize = access.buffer, itemsize or access.scalar_dtype.itemsize
        offset, advance = access.offset * itemsize, tuple([step * itemsize for step in access.advance])
        if buffer.role == "scratch":
            return Place(0, buffer.place + offset, advance)
        before = {"constant": 0, "input": len(self.constants), "output": len(self.constants) + self.inputs}
        return Place(1 + before[buffer.role] + buffer.place, offset, advance)


def in_pieces(loop: Loop, pieces: int) -> tuple[dict[Access, Access], Loop]:
    """For each total of a loop, where the first of some partial ones goes; and the loop that combines them.

    The others follow it in memory, each with the kept axes in C order.
    """
    kept, dtype = tuple(loop.extents[axis] for axis in loop.kept), loop.write.buffer.dtype
    layout = dict(zip(loop.kept, c_strides(kept), strict=True))
    strides = tuple(layout.get(axis, 0) for axis in range(len(loop.extents)))
    partial = {total: Access(Buffer(pieces * math.prod(kept), dtype), 0, strides) for total in loop.totals}
    shape, count = (pieces, *kept), len(partial)
    writes = [total._replace(strides=(0, *(total.strides[axis] for axis in loop.kept))) for total in partial]
    reads = [whole(access.buffer, shape) for access in partial.values()]
    return partial, Loop(
        shape, loads(dtype, count), (*range(count),), reads, writes, loop.combine
    ).normalised()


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
