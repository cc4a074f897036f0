"""A plan as a function: tables of kernel calls for the C runtime, with NumPy's calls between them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from adinterface.extend import PRIMITIVES, Values
from adinterface_native.compile.loops import Access, External, Loop, Product, Step, split_reduction
from adinterface_native.compile.lowering import leading_dimension, lower
from adinterface_native.compile.memory import plan_memory
from adinterface_native.cpu import prelude, small_matrices, source
from adinterface_native.cpu.externals import external_kernel
from adinterface_native.cpu.runtime import address, blas, runtime
from adinterface_native.cpu.toolchain import build
from adinterface_native.graph.nodes import Graph, Shape

# Threads share a loop of more operations than this, in chunks of about half as many.
_SHARED_WORK = 400_000
_MAX_CHUNKS = 32
# OpenBLAS uses threads of its own for a product of more multiplications than this.
_THREADED_BY_BLAS = 2**18
# A program with more distinct kernels than this is optimised less, to keep compilation short.
_MANY_KERNELS = 300
_C_CONTIGUOUS_AND_ALIGNED = 0x101

Arrays = tuple[Any, ...]


def _chunks(work: int) -> int:
    return 1 if work < _SHARED_WORK else min(2 * work // _SHARED_WORK, _MAX_CHUNKS)


def _scheduled(steps: Sequence[Step]) -> Iterator[Step]:
    """The steps with each loop in nesting order, and a large reduction cut so that threads can share it."""
    for step in steps:
        if isinstance(step, Product) and (blas(step.write.buffer.dtype) is None or _is_huge(step)):
            shapes = [(*step.batch, step.rows, step.inner), (*step.batch, step.inner, step.columns)]
            shape = (*step.batch, step.rows, step.columns)
            yield External(PRIMITIVES["matmul"], {}, shapes, shape, step.reads, step.write)
        elif isinstance(step, Loop):
            loop = source.ordered(step)
            longest = max((loop.extents[axis] for axis in loop.reduced), default=0)
            pieces = 1 if source.is_divisible(loop) else min(_chunks(source.work(loop)), longest // 16)
            yield from map(source.ordered, split_reduction(loop, pieces)) if pieces > 1 else [loop]
        else:
            yield step


def _is_huge(product: Product) -> bool:
    """Whether a size would overflow a BLAS with 32-bit integers."""
    return (
        max(product.rows, product.inner, product.columns, *(max(r.strides[-2:]) for r in product.reads))
        >= 2**31
    )


def _sharing(loop: Loop) -> int:
    return min(_chunks(source.work(loop)), loop.extents[0]) if source.is_divisible(loop) else 1


def _product_sharing(product: Product) -> tuple[int, int]:
    """The number of matrices, and of chunks."""
    count, each = math.prod(product.batch), product.rows * product.inner * product.columns
    return count, 1 if each > _THREADED_BY_BLAS else min(_chunks(count * each // 2), count)


class Program:
    """A compiled graph. Each call takes scratch memory from a pool, so threads can share a program.

    A call works on one tuple of arrays: the scratch memory, the constants, the inputs and the outputs.
    """

    def __init__(self, graph: Graph) -> None:
        self._run = runtime().run
        plan = lower(graph, on_cpu=True)
        plan.steps = list(_scheduled(plan.steps))
        plan_memory(plan)
        self.scratch_bytes = plan.scratch_bytes
        self._outputs, self._constants = plan.outputs, tuple(plan.constants)
        inputs = 1 + len(plan.constants)
        self._first = {"constant": 1, "input": inputs, "output": inputs + len(graph.inputs)}
        self._count = self._first["output"] + len(plan.outputs)
        self._kernels = self._build([step for step in plan.steps if isinstance(step, Loop)])
        self._tables: list[Any] = []
        self._stages: list[int | Callable[[Arrays], None]] = []
        rows = [(step, self._row(step)) for step in plan.steps]
        for is_external, group in itertools.groupby(rows, lambda pair: pair[1] is None):
            steps, words = zip(*group, strict=True)
            self._stages += map(self._external, steps) if is_external else [self._table(words)]
        self._idle: list[Arrays] = []

    def _build(self, loops: Sequence[Loop]) -> dict[Loop, int]:
        """The address of the kernel for each loop."""
        numbers: dict[Hashable, int] = {}
        distinct: list[tuple[Loop, bool]] = []
        chosen = []
        for loop in loops:
            is_shared = _sharing(loop) > 1
            chosen.append(numbers.setdefault(source.form(loop, is_shared), len(numbers)))
            if len(numbers) > len(distinct):
                distinct.append((loop, is_shared))
        if not distinct:
            return {}
        level = "-O2" if len(distinct) <= _MANY_KERNELS else "-O1"
        library = self._library = build(source.translation_unit(distinct), [level, *prelude.libraries()])
        addresses = [address(library[f"k{number}"]) for number in range(len(distinct))]
        return {loop: addresses[number] for loop, number in zip(loops, chosen, strict=True)}

    def _pointer(self, access: Access, element: np.dtype[Any] | None = None) -> tuple[int, int]:
        """The number of an array in a call's tuple, and an offset in bytes."""
        buffer = access.buffer
        offset = access.offset * (access.scalar_dtype if element is None else element).itemsize
        if buffer.role == "scratch":
            return 0, buffer.place + offset
        return self._first[buffer.role] + buffer.place, offset

    def _row(self, step: Step) -> list[int] | None:
        """A step as a row of a table, or `None` if only NumPy can do it."""
        if isinstance(step, External):
            return small_matrices.table_row(step, self._pointer)
        if isinstance(step, Loop):
            head = self._kernels.pop(step), step.extents[0] if step.extents else 1, _sharing(step)
            args = [word for access in (step.write, *step.reads) for word in self._pointer(access)]
        else:
            head = address(runtime()[f"product_{step.write.buffer.dtype.name}"]), *_product_sharing(step)
            args = self._product(step)
        return [*head, len(args), *args]

    def _table(self, rows: Sequence[list[int]]) -> int:
        words = [word for row in rows for word in row]
        self._tables.append(np.array([2 + len(words), self._count, *words], np.int64))
        return int(self._tables[-1].ctypes.data)

    def _product(self, step: Product) -> list[int]:
        a, b = step.reads
        return [
            *(word for access in (a, b, step.write) for word in self._pointer(access)),
            *(blas(step.write.buffer.dtype) or ()),
            *(step.rows, step.inner, step.columns),
            *(leading_dimension((step.rows, step.inner), a.strides[-2:]) or ()),
            *(leading_dimension((step.inner, step.columns), b.strides[-2:]) or ()),
            len(step.batch),
            *(word for axis in zip(step.batch, a.strides, b.strides, strict=False) for word in axis),
        ]

    def _viewer(self, access: Access, shape: Shape) -> Callable[[Arrays], Any]:
        dtype = access.buffer.dtype
        number, offset = self._pointer(access, dtype)
        strides = tuple(stride * dtype.itemsize for stride in access.strides)
        if 0 in shape:
            return lambda arrays: np.empty(shape, dtype)
        return lambda arrays: np.ndarray(shape, dtype, arrays[number], offset, strides)

    def _external(self, step: External) -> Callable[[Arrays], None]:
        kernel = external_kernel(step)
        reads = [self._viewer(read, shape) for read, shape in zip(step.reads, step.shapes, strict=True)]
        write, params, takes_out = self._viewer(step.write, step.shape), step.params, type(kernel) is np.ufunc

        @np.errstate(all="ignore")
        def call(arrays: Arrays) -> None:
            args = [read(arrays) for read in reads]
            if takes_out:
                kernel(*args, out=write(arrays))
            else:
                write(arrays)[...] = kernel(*args, **params)

        return call

    def _workspace(self) -> Arrays:
        memory = np.empty(self.scratch_bytes + 64, np.uint8)
        return memory[-memory.ctypes.data % 64 :], *self._constants

    def __call__(self, inputs: Values) -> Values:
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = self._workspace()
        outputs = [np.empty(shape, dtype) for shape, dtype in self._outputs]
        ready = _C_CONTIGUOUS_AND_ALIGNED
        arrays = (
            *workspace,
            *[x if x.flags.num & ready == ready else np.array(x, order="C") for x in inputs],
            *outputs,
        )
        for stage in self._stages:
            if type(stage) is not int:
                stage(arrays)  # type: ignore[operator]
            elif self._run(stage, arrays):
                raise MemoryError
        self._idle.append(workspace)
        return outputs
