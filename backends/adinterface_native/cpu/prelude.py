"""The mathematical functions that generated C may call."""

from __future__ import annotations

import ctypes
import functools
import platform
from importlib.resources import files

from adinterface_native.compile.scalars import (
    BINARY_FUNCTIONS,
    UNARY_FUNCTIONS,
)


@functools.cache
def _vector_library() -> ctypes.CDLL | None:
    """glibc's vectorised mathematics, where there is one."""
    try:
        return ctypes.CDLL("libmvec.so.1") if platform.machine() == "x86_64" else None
    except OSError:
        return None


@functools.cache
def prelude() -> str:
    lines = []
    for name in sorted({*UNARY_FUNCTIONS, *BINARY_FUNCTIONS} - {"exp", "tanh"}):
        count = 2 if name in BINARY_FUNCTIONS else 1
        has_vector = hasattr(_vector_library(), f"_ZGVdN4{'v' * count}_{name}")
        attributes = "__attribute__((const" + ', simd("notinbranch")' * has_vector + "))"
        for kind, suffix in ("double", ""), ("float", "f"):
            lines.append(f"{attributes} {kind} {name}{suffix}({', '.join([kind] * count)});")
    return "\n".join([*lines, files(__package__).joinpath("prelude.h").read_text()])


def libraries() -> list[str]:
    """The linker's options for generated code."""
    return ["-lm"] if _vector_library() is None else ["-lmvec", "-lm"]
