"""Shapes and dtypes, as NumPy has them for every library."""

from __future__ import annotations

import functools
import sys
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""An array of any library, traced or not."""

DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]


class Spec(NamedTuple):
    """The shape and dtype of an array, without its values."""

    shape: Shape
    dtype: DType


def is_floating(dtype: DType) -> bool:
    """Whether a dtype is real and floating. NumPy gives bfloat16 and its kin the kind "V"."""
    return dtype.kind == "f" or (dtype.kind == "V" and "float" in dtype.name)


def is_inexact(dtype: DType) -> bool:
    """Whether a dtype is floating or complex."""
    return dtype.kind in "fc" or (dtype.kind == "V" and is_floating(dtype))


def is_half(dtype: DType) -> bool:
    """Whether a floating dtype is narrower than float32."""
    return dtype.itemsize < 4 and is_floating(dtype)


def finfo(dtype: DType) -> Any:
    """`np.finfo`, which itself does not know bfloat16."""
    return sys.modules["ml_dtypes"].finfo(dtype) if dtype.kind == "V" else np.finfo(dtype)


def real_dtype(dtype: DType) -> DType:
    """The dtype of the real part."""
    return np.dtype(dtype.char.lower()) if dtype.kind == "c" else dtype


def complex_dtype(dtype: DType) -> DType:
    """The narrowest complex dtype that holds `dtype`."""
    return np.promote_types(dtype, np.complex64)


shared_spec = functools.lru_cache(maxsize=4096)(Spec)
"""`Spec`, which gives equal ones mostly as one object. That saves memory, and makes comparing them quick."""


MAX_ENTRIES = 2**28
"""The most entries of a matrix or a pattern that we make."""
