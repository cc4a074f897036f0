"""What the engine knows of CPython's and NumPy's internals, and of each system's loader."""

from __future__ import annotations

import _ctypes
import ctypes
import sys
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

IS_WINDOWS = sys.platform == "win32"

# In the order of `struct python` in runtime.c.
_C_API = (
    *("PyEval_SaveThread", "PyEval_RestoreThread", "PyErr_CheckSignals"),
    *("PyObject_CallFunctionObjArgs", "Py_DecRef", "PyErr_NoMemory"),
)


def address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def python_interface() -> list[int]:
    """The offsets of a tuple's first item and of an array's data, and the functions that C calls."""
    return [tuple.__basicsize__, object.__basicsize__, *(address(ctypes.pythonapi[name]) for name in _C_API)]


def _references(holder: Any) -> int:
    return sys.getrefcount(holder.array)


_SOLE_REFERENCE = _references(SimpleNamespace(array=object())) if hasattr(sys, "getrefcount") else None


def is_sole_holder(holder: Any) -> bool:
    """Whether nothing else can see `holder.array`. Every view of a NumPy array holds a reference to it."""
    return _SOLE_REFERENCE is not None and _references(holder) == _SOLE_REFERENCE


def numpy_libraries() -> list[str]:
    """The loaded libraries in which to look for NumPy's BLAS and LAPACK."""
    if IS_WINDOWS:  # A library there does not offer the names of those that it links.
        return [str(path) for path in Path(np.__file__).parent.with_name("numpy.libs").glob("*blas*.dll")]
    extension = getattr(getattr(np.empty, "__self__", None), "__file__", None)
    return [extension] if extension else []


def unloader(library: ctypes.CDLL) -> Callable[[], None]:
    """A function that unloads a library, and does not keep it alive. ctypes has no public way."""
    close = getattr(_ctypes, "FreeLibrary" if IS_WINDOWS else "dlclose", None)
    handle = library._handle
    return lambda: None if close is None else close(handle)
