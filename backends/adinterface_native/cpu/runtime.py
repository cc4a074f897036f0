"""The C runtime that every program shares, and the BLAS and LAPACK that NumPy has loaded."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from importlib.resources import files
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from adinterface_native._compat import IS_WINDOWS, address, numpy_libraries, python_interface
from adinterface_native.compile.loops import Access
from adinterface_native.cpu.toolchain import CompilerError, build

_MAX_THREADS, MAX_CHUNKS = 16, 32
# Threads share a kernel of more operations than this, in chunks of about half as many.
_SHARED_WORK = 400_000

LARGEST_SMALL_MATRIX = 16
"""The most rows or columns for which small_matrices.c has room on its stack."""


Table: TypeAlias = list[list["Word"]]
Word: TypeAlias = int | Future[int] | str | Table
"""A number, perhaps still to come; or the name of a generated function or a table, for its address."""

Pointer: TypeAlias = Callable[[Access], tuple[int, int]]
"""Gives the number of an address, and an offset in bytes."""


class Row(NamedTuple):
    """A step in a table. Threads share its `extent` in `chunks`. A Python `function` builds the C one."""

    function: str | int | Callable[[], int]
    args: Sequence[Word]
    extent: int = 1
    chunks: int = 1
    work: int = 0


def chunks_for(work: int) -> int:
    return 1 if work < _SHARED_WORK else min(2 * work // _SHARED_WORK, MAX_CHUNKS)


@functools.cache
def text_of(name: str) -> str:
    """One of this package's C files."""
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def threads() -> int:
    """How many threads may share compiled work."""
    for variable in "ADINTERFACE_NUM_THREADS", "OMP_NUM_THREADS":
        if (chosen := os.environ.get(variable, "")).isdigit() and int(chosen) > 0:
            return int(chosen)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MAX_THREADS)


def runtime_source() -> str:
    texts = map(text_of, ("call.h", "threads.h", "runtime.c", "factorisations.h", "small_matrices.c"))
    return "\n".join(
        [f"#define LARGEST {LARGEST_SMALL_MATRIX}", "#include <math.h>", "#define UNROLLED for", *texts]
    )


@functools.cache
def runtime() -> ctypes.CDLL:
    """The runtime, built on first use and kept for good, since its workers never end."""
    if sys.implementation.name != "cpython":
        raise CompilerError("compiled code needs CPython")
    linked = ["-lm"] if IS_WINDOWS else ["-pthread", "-lm"]
    library = build(runtime_source(), ["-O2", *linked])
    library.configure.argtypes = [ctypes.c_longlong, ctypes.c_void_p]
    library.data_of.argtypes, library.data_of.restype = [ctypes.py_object, ctypes.c_longlong], ctypes.c_void_p
    # Asking Python for an array's address costs more than a small kernel, so C reads it from the object.
    python = python_interface()
    library.configure(threads() - 1, (ctypes.c_longlong * len(python))(*python))
    probe = np.empty(1)
    if library.data_of((None, probe), 1) != probe.ctypes.data:
        raise CompilerError("compiled code needs CPython's layout of arrays")
    return library


@functools.cache
def _library(file: str, *options: str) -> ctypes.CDLL:
    return build(text_of("call.h") + text_of(file), ["-O2", *options])


def routine(file: str, name: str, *options: str) -> Callable[[], int]:
    """Gives the address of a function in one of this package's C files, which is built on first use."""
    return lambda: address(_library(file, *options)[name])


def entry() -> Callable[[int, tuple[Any, ...]], None]:
    """The runtime's `run`. It is entered with Python's lock, and what Python raised inside it is raised."""
    return ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.py_object)(address(runtime().run))


def _linked_by_numpy(patterns: Sequence[str], name: str) -> int | None:
    try:
        libraries = [ctypes.CDLL(path) for path in numpy_libraries()]
    except OSError:
        return None
    found = (getattr(library, pattern.format(name), None) for library in libraries for pattern in patterns)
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
