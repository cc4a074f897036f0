"""Which sorts sorting.c takes from NumPy, and their arguments."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from adinterface_native._compat import address
from adinterface_native.compile.loops import Access, Buffer, External, Loop, Statement, Step, whole
from adinterface_native.cpu.runtime import text_of
from adinterface_native.cpu.toolchain import build

_COMPARISON_WORK = 8


@functools.cache
def _library() -> ctypes.CDLL:
    return build(text_of("call.h") + text_of("sorting.c"), ["-O2"])


def function() -> int:
    """The address of the kernel, which is built on first use."""
    return address(_library().sort_rows)


def is_merged(step: Step) -> bool:
    """NumPy sorts narrower keys by their digits, which is faster."""
    if type(step) is not External or step.primitive is None or step.primitive.name != "argsort":
        return False
    dtype = step.reads[0].buffer.dtype
    return (
        dtype.kind != "c" and dtype.itemsize > 2 and np.can_cast(dtype, "f8" if dtype.kind == "f" else "i8")
    )


def with_keys(step: External) -> tuple[Loop, External]:
    """A loop that copies the keys to where they may be overwritten, and the sort of those."""
    dtype = step.reads[0].buffer.dtype
    wide = np.dtype("f8" if dtype.kind == "f" else "i8")
    keys = whole(Buffer(3 * math.prod(step.shape), wide), step.shape)
    body = Statement("load", dtype, (), (0, 0)), Statement("astype", wide, (0,))
    return Loop(step.shape, body, step.reads, keys).normalised(), replace(step, reads=[keys])


def table_row(step: External, pointer: Callable[[Access], tuple[int, int]]) -> tuple[int, int, list[int]]:
    """The number of rows, the work, and the arguments of a sort from `with_keys`."""
    (keys,), rows, length = step.reads, math.prod(step.shape[:-1]), step.shape[-1]
    args = [*pointer(keys), *pointer(step.write), length, rows, int(keys.buffer.dtype.kind == "f")]
    return rows, _COMPARISON_WORK * rows * length * length.bit_length(), args
