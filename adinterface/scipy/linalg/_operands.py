"""The arguments of SciPy's linear algebra, with its checks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from adinterface import _primitives as p
from adinterface._core.checks import check
from adinterface._frontend.array.operands import as_inexact, promote
from adinterface._libraries import Array


def operands(*values: Any, check_finite: bool = True) -> list[Array]:
    """Arrays in one dtype that LAPACK has."""
    arrays = promote(*map(as_inexact, values), weak=False)
    for array in arrays if check_finite else ():
        check(np.isfinite(array), lambda: ValueError("array must not contain infs or NaNs"))
    return [p.cast(x, np.promote_types(x.dtype, np.float32)) for x in arrays]


def matrix(a: Array) -> Array:
    if a.ndim < 2:
        raise ValueError(f"expected a matrix, not an array of shape {a.shape}")
    return a


def square(a: Array) -> Array:
    a = a.reshape(1, 1) if a.ndim < 2 and a.size == 1 else matrix(a)
    if a.shape[-1] != a.shape[-2]:
        raise ValueError(f"expected a square matrix, not an array of shape {a.shape}")
    return a


def on_columns(solve: Callable[[Array], Array], b: Array, rows: int) -> Array:
    """A solver of matrices, applied to a right-hand side that may be a vector."""
    if not b.ndim or b.shape[-min(b.ndim, 2)] != rows:
        raise ValueError(
            f"The shapes do not agree: the matrix has {rows} rows, and b has the shape {b.shape}."
        )
    return solve(b[:, None])[..., 0].copy() if b.ndim == 1 else solve(b)
