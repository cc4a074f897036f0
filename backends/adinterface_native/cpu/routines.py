"""Which external calls sorting.c and small_matrices.c take from NumPy, and the arguments of each."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from adinterface.extend import Shape
from adinterface_native._compat import address
from adinterface_native.compile.loops import Access, Buffer, External, Loop, Statement, loads, whole
from adinterface_native.cpu import runtime, source
from adinterface_native.cpu.runtime import Pointer, Row

_COMPARISON_WORK = 8
_LARGEST_TINY_MATRIX = 4
_LAPACK = {"solve": "gesv", "cholesky": "potrf", "slogdet": "getrf", "det": "getrf", "solve_triangular": ""}


def is_sort(step: External) -> bool:
    """Whether a step is for sorting.c. NumPy sorts narrower keys by their digits, which is faster."""
    if step.name != "argsort":
        return False
    dtype = step.reads[0].buffer.dtype
    return dtype.itemsize > 2 and np.can_cast(dtype, "f8" if dtype.kind == "f" else "i8")


def with_keys(step: External) -> tuple[Loop, External]:
    """A loop that copies the keys to where they may be overwritten, and the sort of those."""
    dtype, shape = step.reads[0].buffer.dtype, step.shapes[0]
    wide = np.dtype("f8" if dtype.kind == "f" else "i8")
    keys = [whole(Buffer(3 * math.prod(shape), wide), shape)]
    copy = Loop(shape, (*loads(dtype, 1), Statement("astype", wide, (0,))), (1,), step.reads, keys)
    return source.ordered(copy.normalised()), replace(step, reads=keys)


def _next_matrix(batch: Shape, strides: Shape) -> int | None:
    """The stride from each matrix of a stack to the next, if there is only one."""
    axes = [(size, stride) for size, stride in zip(batch, strides, strict=False) if size > 1]
    if any(outer != size * inner for (_, outer), (size, inner) in itertools.pairwise(axes)):
        return None
    return axes[-1][1] if axes else 0


def _factorisation(step: External) -> list[int] | None:
    """If small_matrices.c can take a step, the address of its function and the first arguments of that."""
    if step.name not in _LAPACK or step.write.buffer.dtype.char not in "fd":
        return None
    lapack, matrix = runtime.lapack(_LAPACK[step.name]) if _LAPACK[step.name] else 0, step.shapes[-1][-2:]
    if lapack is None or not all(0 < size <= runtime.LARGEST_SMALL_MATRIX for size in matrix):
        return None
    function = address(runtime.runtime()[f"small_{step.name}"])
    return [function, lapack, *matrix, int(step.params.get("lower", 0))]


def row(step: External, pointer: Pointer) -> Row | None:
    """The step's row in a table, or `None` if it is one for NumPy. A sort has come from `with_keys`."""
    if is_sort(step):
        (keys,), count, length = step.reads, math.prod(step.shapes[0][:-1]), step.shapes[0][-1]
        args = [*pointer(keys), *pointer(step.write), length, count, int(keys.buffer.dtype.kind == "f")]
        work = _COMPARISON_WORK * count * length * length.bit_length()
        chunks = min(runtime.chunks_for(work), count)
        return Row(runtime.routine("sorting.c", "sort_rows"), args, count, chunks, work)
    if (head := _factorisation(step)) is None:
        return None
    args, batch = [*head, int(step.write.buffer.dtype.char == "f"), len(step.reads)], step.shapes[1][:-2]
    for access, shape in zip(step.accesses, step.shapes, strict=True):
        if (stride := _next_matrix(batch, access.strides)) is None:
            return None
        matrix, strides = (1, 1, *shape[len(batch) :])[-2:], (0, 0, *access.strides[len(batch) :])[-2:]
        args += [*pointer(access), stride, *matrix, *strides]
    count, rows = math.prod(batch), step.shapes[1][-1]
    return Row(address(runtime.runtime().small_matrices), args, count, 1, count * rows**3)


def is_tiny(step: External) -> bool:
    """Whether a step is one factorisation that factorisations.h can unroll."""
    is_single = _factorisation(step) is not None and math.prod(step.shapes[1][:-2]) == 1
    return is_single and max(step.shapes[-1][-2:]) <= _LARGEST_TINY_MATRIX


def inlined(step: External, pointer: Callable[[Access], str], argument: Callable[[int], str]) -> list[str]:
    """The C text of a tiny step. Where that gives up, the runtime takes over, on copies of the operands."""

    def elements(position: int) -> list[str]:
        """Those of an access, in Fortran's order."""
        access, shape = step.accesses[position], (1, 1, *step.shapes[position])
        down, across = (0, 0, *access.strides)[-2:]
        return [f"{pointer(access)}[{i * down + j * across}]" for j, i in np.ndindex(shape[-1], shape[-2])]

    function, lapack, *sizes = _factorisation(step) or []
    results, a, b = elements(0), ", ".join(elements(1)), ", ".join(elements(-1))
    given, room = ", ".join(map(str, sizes)), max(sizes[0] * sizes[1], 2)
    return [
        f"{{ double a[] = {{{a}}}, b[{room}] = {{{b}}};",
        f"if (!tiny_{step.name}({given}, a, b)) {{",
        f"double x[] = {{{a}}}, y[{room}] = {{{b}}};",
        f"const int is_found = ((factorisation *){argument(function)})({argument(lapack)}, {given}, x, y);",
        *(f'b[{i}] = is_found ? y[{i}] : __builtin_nan("");' for i in range(len(results))),
        "}",
        *(f"{result} = b[{i}];" for i, result in enumerate(results)),
        "}",
    ]
