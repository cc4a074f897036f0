"""What a compiled program leaves to Python: callbacks, and kernels of NumPy's or faster ones."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from adinterface.extend import HostCallback, Kernel, Primitive, Shape
from adinterface_native.compile.loops import Access, External, Plan
from adinterface_native.cpu.runtime import blas_function, threads

Arrays: TypeAlias = tuple[Any, ...]
"""Those of a call, and last the iteration of each loop."""

# Threads share a Fourier transform of at least this many elements.
_SHARED_TRANSFORM = 2**15
_ROW_MAJOR, _PLAIN, _TRANSPOSED, _UPPER, _LOWER, _NOT_UNIT, _LEFT = 101, 111, 112, 121, 122, 131, 141


def _substitution(address: int, dtype: np.dtype[Any]) -> Kernel:
    """A triangular solve in NumPy's BLAS. SciPy's is another, and their threads would fight for the cores."""
    word, pointer = ctypes.c_longlong, ctypes.c_void_p
    scale = ctypes.c_float if dtype.itemsize == 4 else ctypes.c_double
    prototype = ctypes.CFUNCTYPE(None, *[ctypes.c_int] * 5, word, word, scale, pointer, word, pointer, word)
    trsm = functools.partial(prototype(address), _ROW_MAJOR, _LEFT)

    def solve(a: Any, b: Any, lower: bool) -> Any:
        if not a.diagonal().all():
            return np.full(b.shape, np.nan, dtype)
        x, (rows, columns), is_transposed = np.array(b, order="C"), b.shape, a.flags.f_contiguous
        a = np.ascontiguousarray(a.T if is_transposed else a)
        triangle, layout = (
            _LOWER if lower != is_transposed else _UPPER,
            _TRANSPOSED if is_transposed else _PLAIN,
        )
        trsm(triangle, layout, _NOT_UNIT, rows, columns, 1, a.ctypes.data, rows, x.ctypes.data, columns)
        return x

    return solve


def _kernel(primitive: Primitive, shape: Shape, dtype: np.dtype[Any]) -> Kernel:
    """The function of NumPy arrays for a result of this shape and dtype."""
    if primitive.name in ("fft", "rfft", "irfft") and math.prod(shape) >= _SHARED_TRANSFORM:
        import scipy.fft

        shared: Kernel = scipy.fft.set_workers(threads())(primitive.numpy)
        return shared
    is_one_real_system = primitive.name == "solve_triangular" and len(shape) == 2 and dtype.char in "fd"
    if is_one_real_system and 0 < min(shape) <= max(shape) < 2**31 and (trsm := blas_function("trsm", dtype)):
        return _substitution(trsm, dtype)
    return primitive.numpy


def _viewer(plan: Plan, access: Access, shape: Shape) -> Callable[[Arrays], Any]:
    """A function that finds an operand among the arrays of a call."""
    dtype = access.buffer.dtype
    number, offset, advance = place = plan.place(access, dtype.itemsize)
    strides = tuple(stride * dtype.itemsize for stride in access.strides)
    if 0 in shape:
        return lambda arrays: np.empty(shape, dtype)
    if not advance:
        return lambda arrays: np.ndarray(shape, dtype, arrays[number], offset, strides)
    return lambda arrays: np.ndarray(shape, dtype, arrays[number], place.at(arrays[-1].tolist()), strides)


def python_call(plan: Plan, step: External) -> Callable[[Arrays], None]:
    """A step as a function of the arrays of a call."""
    views = [_viewer(plan, *pair) for pair in zip(step.accesses, step.shapes, strict=True)]
    writes, reads = views[: len(step.writes)], views[len(step.writes) :]
    if isinstance(step.function, HostCallback):
        run = step.function.run

        def call_back(arrays: Arrays) -> None:
            for write, result in zip(writes, run([read(arrays) for read in reads]), strict=True):
                write(arrays)[...] = result

        return call_back
    kernel, write, params = (
        _kernel(step.function, step.shapes[0], step.write.buffer.dtype),
        writes[0],
        step.params,
    )
    takes_out = type(kernel) is np.ufunc

    @np.errstate(all="ignore")
    def call(arrays: Arrays) -> None:
        args = [read(arrays) for read in reads]
        if takes_out:
            kernel(*args, out=write(arrays))
        else:
            write(arrays)[...] = kernel(*args, **params)

    return call
