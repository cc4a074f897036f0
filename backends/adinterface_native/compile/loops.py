"""The steps of a compiled program, and the memory that they read and write. Nothing here names a device."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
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

    A literal's `detail` is its text. A load's is `(read, stride)`, and if the load has an operand, that
    number of strides is added to its position. A "load_if" has a first operand besides: where that is zero it
    gives zero, and must not touch the memory.
    """

    name: str
    dtype: np.dtype[Any]
    operands: tuple[int, ...] = ()
    detail: Any = None


class Scatter(NamedTuple):
    """A write that lies the value of a statement times `stride` further on.

    The `mode` is "add" or "put" for iterations that may meet, and so go in order. With "move", the statement
    has one value in all iterations.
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
    """

    extents: Shape
    body: tuple[Statement, ...]
    reads: list[Access]
    write: Access
    combine: str | None = None
    scatter: Scatter | None = None

    @property
    def writes(self) -> list[Access]:
        return [self.write]

    @property
    def is_serial(self) -> bool:
        """Whether its iterations must go in order."""
        return self.scatter is not None and self.scatter.mode != "move"

    def can_overwrite(self, old: Buffer) -> bool:
        """Whether it gives the same result if what it writes to is the memory of `old`."""
        write, moved = self.write, self.scatter and self.scatter[:2]
        for name, _, operands, detail in self.body:
            if name not in ("load", "load_if") or (read := self.reads[detail[0]]).buffer is not old:
                continue
            shift = (operands[-1], detail[1]) if len(operands) > (name == "load_if") else None
            if self.combine or self.is_serial or shift != moved or read.advance != write.advance:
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
        return [axis for axis, stride in enumerate(self.write.strides) if stride or not self.combine]

    def with_axes(self, axes: Sequence[int], extents: Sequence[int]) -> Loop:
        """The loop over some of its axes, in another order and with other extents."""
        write, *reads = (
            Access(a.buffer, a.offset, tuple([a.strides[axis] for axis in axes]), a.advance)
            for a in (self.write, *self.reads)
        )
        return Loop(tuple(extents), self.body, reads, write, self.combine, self.scatter)

    def normalised(self) -> Loop:
        """The same loop with as few axes as possible, the outermost first."""
        axes = [axis for axis, extent in enumerate(self.extents) if extent != 1]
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
        loop = self.with_axes(merged, extents)
        if not loop.reduced:
            loop.combine = None
        return loop


@dataclass(eq=False, slots=True)
class Product:
    """A matrix product into a contiguous result. A read has the strides of the batch, then the matrix."""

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

    It has the entry `level` in each `Access.advance`.
    """

    count: int
    level: int
    steps: list[Step]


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
        if isinstance(step, Loop | Product | External):
            buffers.add(step.write.buffer)
        elif isinstance(step, Callback):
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
    scratch_bytes: int = field(default=0)


def split_reduction(loop: Loop, pieces: int) -> list[Loop]:
    """A reduction as independent partial results along its longest reduced axis, and their reduction.

    A piece takes a run of that axis. The result does not depend on how many threads share the pieces.
    """
    axis = max(loop.reduced, key=lambda axis: loop.extents[axis])
    length, rest = divmod(loop.extents[axis], pieces)
    kept = tuple(loop.extents[i] for i in loop.kept)
    size, dtype = math.prod(kept), loop.write.buffer.dtype
    partial = Buffer((pieces + bool(rest)) * size, dtype)
    layout = dict(zip(loop.kept, c_strides(kept), strict=True))
    strides = tuple(layout.get(i, 0) for i in range(len(loop.extents)))

    def along(values: Shape, value: int) -> Shape:
        return (*values[:axis], value, *values[axis + 1 :])

    def in_pieces(read: Access) -> Access:
        stride = read.strides[axis]
        return read._replace(strides=(stride * length, *read.strides))

    loops = [
        replace(
            loop,
            extents=(pieces, *along(loop.extents, length)),
            reads=[in_pieces(read) for read in loop.reads],
            write=Access(partial, 0, (size, *strides)),
        )
    ]
    if rest:
        reads = [
            read._replace(offset=read.offset + read.strides[axis] * length * pieces) for read in loop.reads
        ]
        write = Access(partial, pieces * size, strides)
        loops.append(replace(loop, extents=along(loop.extents, rest), reads=reads, write=write))
    shape = (pieces + bool(rest), *kept)
    write = loop.write._replace(strides=(0, *(loop.write.strides[i] for i in loop.kept)))
    loops.append(
        Loop(shape, (Statement("load", dtype, (), (0, 0)),), [whole(partial, shape)], write, loop.combine)
    )
    return [part.normalised() for part in loops]
