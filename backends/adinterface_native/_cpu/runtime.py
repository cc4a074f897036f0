"""The C runtime that every program shares, and the BLAS that NumPy has loaded."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
from importlib.resources import files
from typing import Any

import numpy as np

from adinterface_native._cpu.toolchain import CompilerError, build

_MAX_THREADS = 16


def address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def threads() -> int:
    """How many threads may share compiled work."""
    for variable in "ADINTERFACE_NUM_THREADS", "OMP_NUM_THREADS":
        if (chosen := os.environ.get(variable, "")).isdigit() and int(chosen) > 0:
            return int(chosen)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MAX_THREADS)


@functools.cache
def runtime() -> ctypes.CDLL:
    """The runtime, built on first use and kept for good, since its workers never end."""
    library = build(files(__package__).joinpath("runtime.c").read_text(), ["-O2", "-pthread"])
    library.configure.argtypes = [ctypes.c_longlong] * 3
    library.data_of.argtypes, library.data_of.restype = [ctypes.py_object, ctypes.c_longlong], ctypes.c_void_p
    library.run.argtypes = [ctypes.c_void_p, ctypes.py_object]
    # Asking Python for an array's address costs more than a small kernel, so C reads it from the object.
    library.configure(threads() - 1, tuple.__basicsize__, object.__basicsize__)
    probe = np.empty(1)
    if sys.implementation.name != "cpython" or library.data_of((None, probe), 1) != probe.ctypes.data:
        raise CompilerError("compiled code needs CPython's layout of arrays")
    return library


def blas_function(name: str, dtype: np.dtype[Any]) -> int | None:
    """The address of a function of NumPy's CBLAS for a real dtype, or `None` if it cannot be found."""
    try:
        library = ctypes.CDLL(sys.modules["numpy._core._multiarray_umath"].__file__)
    except (OSError, KeyError):
        return None
    letter = "s" if dtype.itemsize == 4 else "d"
    patterns = ["scipy_cblas_{}64_", "cblas_{}64_", "cblas_{}$NEWLAPACK$ILP64"]
    # Apple's processors pack 32-bit arguments on the stack, where we pass 64 bits.
    for pattern in patterns if sys.platform == "darwin" else [*patterns, "scipy_cblas_{}", "cblas_{}"]:
        if (function := getattr(library, pattern.format(letter + name), None)) is not None:
            return address(function)
    return None


@functools.cache
def blas(dtype: np.dtype[Any]) -> tuple[int, int] | None:
    """The addresses of gemm and gemv for a dtype, if NumPy's CBLAS has them."""
    gemm, gemv = (blas_function(name, dtype) for name in ("gemm", "gemv"))
    return None if gemm is None or gemv is None else (gemm, gemv)
