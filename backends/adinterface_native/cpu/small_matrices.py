"""Which steps the runtime's small_matrices.c can take from NumPy, and the arguments of each."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from adinterface.extend import Shape
from adinterface_native._compat import address
from adinterface_native.compile.loops import Access, Buffer, External, whole
from adinterface_native.compile.scalars import TYPES
from adinterface_native.cpu.runtime import LARGEST_SMALL_MATRIX, lapack, runtime

if TYPE_CHECKING:
    from adinterface_native.cpu.tables import Word

_LARGEST_TINY_MATRIX = 4
_ROUTINES = {"solve": "gesv", "cholesky": "potrf", "slogdet": "getrf", "det": "getrf", "solve_triangular": ""}


def _next_matrix(batch: Shape, strides: Shape) -> int | None:
    """The stride from each matrix of a stack to the next, if there is only one."""
    axes = [(size, stride) for size, stride in zip(batch, strides, strict=False) if size > 1]
    if any(outer != size * inner for (_, outer), (size, inner) in itertools.pairwise(axes)):
        return None
    return axes[-1][1] if axes else 0


def _routine(step: External) -> tuple[str, int] | None:
    """The name of a step that small_matrices.c can take, and the address of LAPACK's routine for it."""
    name = step.primitive.name if step.primitive else ""
    if name not in _ROUTINES or step.write.buffer.dtype.char not in "fd":
        return None
    routine = lapack(_ROUTINES[name]) if _ROUTINES[name] else 0
    fits = all(0 < size <= LARGEST_SMALL_MATRIX for size in step.shapes[-1][-2:])
    return (name, routine) if fits and routine is not None else None


def table_row(
    step: External, pointer: Callable[[Access], tuple[int, int]]
) -> tuple[list[int], list[int]] | None:
    """The head and the arguments of the step's row in a table, or `None` if it is one for NumPy."""
    if (found := _routine(step)) is None:
        return None
    (name, routine), batch, (rows, columns) = found, step.shapes[0][:-2], step.shapes[-1][-2:]
    args = []
    for access in step.reads[0], step.reads[-1], step.write:
        if (stride := _next_matrix(batch, access.strides)) is None:
            return None
        args += [*pointer(access), stride, *(0, 0, *access.strides[len(batch) :])[-2:]]
    args += [
        routine,
        int(step.write.buffer.dtype.char == "f"),
        rows,
        columns,
        int(step.params.get("lower", 0)),
    ]
    return [address(runtime()[f"small_{name}"]), math.prod(batch), 1, math.prod(batch) * rows**3], args


def is_tiny(step: External) -> bool:
    """Whether a step is one factorisation that factorisations.h can unroll."""
    is_single = _routine(step) is not None and math.prod(step.shapes[0][:-2]) == 1
    return is_single and max(step.shapes[-1][-2:]) <= _LARGEST_TINY_MATRIX


def inlined(step: External, pointer: Callable[[Access], str], argument: Callable[[Word], str]) -> list[str]:
    """The C text of a tiny step. Where that gives up, the runtime takes over, on copies of the operands."""
    assert step.primitive is not None
    (n, columns), size, dtype = step.shapes[-1][-2:], math.prod(step.shape), step.write.buffer.dtype

    def elements(position: int) -> str:
        read, shape = step.reads[position], step.shapes[position]
        places = (i * read.strides[-2] + j * read.strides[-1] for i, j in np.ndindex(shape[-2:]))
        return ", ".join(f"{pointer(read)}[{place}]" for place in places)

    shapes = [step.shapes[0], step.shapes[-1], step.shape]
    copies = [whole(Buffer(math.prod(shape), dtype, place=i), shape) for i, shape in enumerate(shapes)]
    on_copies = replace(step, shapes=shapes[:2], reads=copies[:2], write=copies[2])
    found = table_row(on_copies, lambda access: (access.buffer.place, 0))
    assert found is not None
    a, b, kind = elements(0), elements(-1), TYPES[dtype]
    return [
        f"{{ double a[] = {{{a}}}, b[{max(n * columns, size)}] = {{{b}}};",
        f"if (!tiny_{step.primitive.name}({n}, {columns}, {int(step.params.get('lower', 0))}, a, b)) {{",
        f"{kind} x[] = {{{a}}}, y[] = {{{b}}}, z[{size}];",
        "char *const own[] = {(char *)x, (char *)y, (char *)z};",
        f"((kernel){argument(found[0][0])})(own, (const word *){argument([[*found[1]]])} + 1, 0, 1);",
        *(f"b[{i}] = z[{i}];" for i in range(size)),
        "}",
        *(f"{pointer(step.write)}[{i}] = b[{i}];" for i in range(size)),
        "}",
    ]
