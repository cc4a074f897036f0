"""What a compiled program leaves to Python: callbacks, and kernels of NumPy's or faster ones."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from adinterface.extend import Kernel, Shape
from adinterface_native.compile.loops import Access, Callback, External
from adinterface_native.cpu.runtime import blas_function, threads

Arrays: TypeAlias = tuple[Any, ...]
Viewer: TypeAlias = Callable[[Arrays], Any]
"""Finds an operand among the arrays of a call."""

# Threads share a Fourier transform of at least this many elements.
_SHARED_TRANSFORM = 2**15
_ROW_MAJOR, _PLAIN, _TRANSPOSED, _UPPER, _LOWER, _NOT_UNIT, _LEFT = 101, 111, 112, 121, 122, 131, 141


def _on_all_threads(transform: Kernel) -> Kernel:
    import scipy.fft

    workers = threads()

    def shared(x: Any, **params: Any) -> Any:
        with scipy.fft.set_workers(workers):
            return transform(x, **params)

    return shared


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
        a, triangle = (
            np.ascontiguousarray(a.T if is_transposed else a),
            _LOWER if lower != is_transposed else _UPPER,
        )
        layout = _TRANSPOSED if is_transposed else _PLAIN
        trsm(triangle, layout, _NOT_UNIT, rows, columns, 1, a.ctypes.data, rows, x.ctypes.data, columns)
        return x

    return solve


def _kernel(step: External) -> Kernel:
    """The function that computes a step from NumPy arrays."""
    if step.primitive is None:
        return np.asarray
    name, dtype = step.primitive.name, step.write.buffer.dtype
    if name in ("fft", "rfft", "irfft") and math.prod(step.shape) >= _SHARED_TRANSFORM:
        return _on_all_threads(step.primitive.numpy)
    is_one_real_system = name == "solve_triangular" and len(step.shape) == 2 and dtype.char in "fd"
    if is_one_real_system and 0 < min(step.shape) <= max(step.shape) < 2**31:
        address = blas_function("trsm", dtype)
        return step.primitive.numpy if address is None else _substitution(address, dtype)
    return step.primitive.numpy


def python_call(
    step: External | Callback, viewer: Callable[[Access, Shape], Viewer]
) -> Callable[[Arrays], None]:
    """A step as a function of the arrays of a call."""
    reads = [*map(viewer, step.reads, step.shapes)]
    if isinstance(step, Callback):
        run, writes = step.host.run, [*map(viewer, step.writes, (s.shape for s in step.host.results))]

        def call_back(arrays: Arrays) -> None:
            for write, result in zip(writes, run([read(arrays) for read in reads]), strict=True):
                write(arrays)[...] = result

        return call_back
    kernel, write, params = _kernel(step), viewer(step.write, step.shape), step.params
    takes_out = type(kernel) is np.ufunc

    @np.errstate(all="ignore")
    def call(arrays: Arrays) -> None:
        args = [read(arrays) for read in reads]
        if takes_out:
            kernel(*args, out=write(arrays))
        else:
            write(arrays)[...] = kernel(*args, **params)

    return call
