"""The C runtime that every program shares, and the BLAS and LAPACK that NumPy has loaded."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
from collections.abc import Callable, Sequence
from importlib.resources import files
from typing import Any

import numpy as np

from adinterface_native.cpu.toolchain import CompilerError, build

_MAX_THREADS = 16
# In the order of `struct python` in runtime.c.
_C_API = (
    *("PyEval_SaveThread", "PyEval_RestoreThread", "PyErr_CheckSignals"),
    *("PyObject_CallFunctionObjArgs", "Py_DecRef", "PyErr_NoMemory"),
)

LARGEST_SMALL_MATRIX = 16
"""The most rows or columns for which small_matrices.c has room on its stack."""


def address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@functools.cache
def text_of(name: str) -> str:
    """One of this package's C files."""
    return files(__package__).joinpath(name).read_text()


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
    if sys.implementation.name != "cpython":
        raise CompilerError("compiled code needs CPython")
    texts = map(text_of, ("call.h", "runtime.c", "small_matrices.c"))
    library = build("\n".join(texts), ["-O2", "-pthread", f"-DLARGEST={LARGEST_SMALL_MATRIX}", "-lm"])
    library.configure.argtypes = [ctypes.c_longlong, ctypes.c_void_p]
    library.data_of.argtypes, library.data_of.restype = [ctypes.py_object, ctypes.c_longlong], ctypes.c_void_p
    # Asking Python for an array's address costs more than a small kernel, so C reads it from the object.
    python = [
        tuple.__basicsize__,
        object.__basicsize__,
        *(address(ctypes.pythonapi[name]) for name in _C_API),
    ]
    library.configure(threads() - 1, (ctypes.c_longlong * len(python))(*python))
    probe = np.empty(1)
    if library.data_of((None, probe), 1) != probe.ctypes.data:
        raise CompilerError("compiled code needs CPython's layout of arrays")
    return library


def entry() -> Callable[[int, tuple[Any, ...]], None]:
    """The runtime's `run`. It is entered with Python's lock, and what Python raised inside it is raised."""
    return ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.py_object)(address(runtime().run))


def _linked_by_numpy(patterns: Sequence[str], name: str) -> int | None:
    try:
        library = ctypes.CDLL(sys.modules["numpy._core._multiarray_umath"].__file__)
    except (OSError, KeyError):
        return None
    found = (getattr(library, pattern.format(name), None) for pattern in patterns)
    return next((address(function) for function in found if function is not None), None)


@functools.cache
def lapack(name: str) -> int | None:
    """The address of a float64 routine of NumPy's LAPACK, if that has 64-bit integers."""
    return _linked_by_numpy(["scipy_d{}_64_", "d{}_64_", "d{}$NEWLAPACK$ILP64"], name)


@functools.cache
def blas_function(name: str, dtype: np.dtype[Any]) -> int | None:
    """The address of a function of NumPy's CBLAS for a real dtype, or `None` if it cannot be found."""
    patterns = ["scipy_cblas_{}64_", "cblas_{}64_", "cblas_{}$NEWLAPACK$ILP64"]
    # Apple's processors pack 32-bit arguments on the stack, where we pass 64 bits.
    if sys.platform != "darwin":
        patterns += ["scipy_cblas_{}", "cblas_{}"]
    return _linked_by_numpy(patterns, ("s" if dtype.itemsize == 4 else "d") + name)


def blas(dtype: np.dtype[Any]) -> tuple[int, int] | None:
    """The addresses of gemm and gemv for a dtype, if NumPy's CBLAS has them."""
    gemm, gemv = (blas_function(name, dtype) for name in ("gemm", "gemv"))
    return None if gemm is None or gemv is None else (gemm, gemv)
