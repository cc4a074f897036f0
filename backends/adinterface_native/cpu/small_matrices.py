"""Which steps the runtime's small_matrices.c can take from NumPy, and the arguments of each."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable

from adinterface_native.compile.loops import Access, External
from adinterface_native.cpu.runtime import LARGEST_SMALL_MATRIX, address, lapack, runtime
from adinterface_native.graph.nodes import Shape

_ROUTINES = {"solve": "gesv", "cholesky": "potrf", "slogdet": "getrf", "det": "getrf", "solve_triangular": ""}


def _next_matrix(batch: Shape, strides: Shape) -> int | None:
    """The stride from each matrix of a stack to the next, if there is only one."""
    axes = [(size, stride) for size, stride in zip(batch, strides, strict=False) if size > 1]
    if any(outer != size * inner for (_, outer), (size, inner) in itertools.pairwise(axes)):
        return None
    return axes[-1][1] if axes else 0


def table_row(step: External, pointer: Callable[[Access], tuple[int, int]]) -> list[int] | None:
    """The step as a row of the runtime's table, or `None` if it is one for NumPy."""
    name, dtype = step.primitive.name if step.primitive else "", step.write.buffer.dtype
    if name not in _ROUTINES or dtype.char not in "fd":
        return None
    batch, (rows, columns) = step.shapes[0][:-2], step.shapes[-1][-2:]
    routine = lapack(_ROUTINES[name]) if _ROUTINES[name] else 0
    if routine is None or not 0 < rows <= LARGEST_SMALL_MATRIX or not 0 < columns <= LARGEST_SMALL_MATRIX:
        return None
    args = []
    for access in step.reads[0], step.reads[-1], step.write:
        if (stride := _next_matrix(batch, access.strides)) is None:
            return None
        args += [*pointer(access), stride, *(0, 0, *access.strides[len(batch) :])[-2:]]
    args += [routine, dtype.char == "f", rows, columns, step.params.get("lower", False)]
    return [address(runtime()[f"small_{name}"]), math.prod(batch), 1, len(args), *args]
