"""Triangular systems."""

from __future__ import annotations

from typing import Any

import numpy as np

from adinterface import _primitives as p
from adinterface._call.styles import call_portably
from adinterface._frontend.functions.linalg import matrices, solve_with
from adinterface._libraries import Array
from adinterface._primitives.matrices import adjoint, diagonal_mask
from adinterface._primitives.reductions import transposed


def solve_triangular(
    a: Array, b: Array, *, trans: int | str = 0, lower: bool = False, unit_diagonal: bool = False
) -> Array:
    """Solve `a @ x = b`, reading one triangle of `a`. The options are those of SciPy's function.

    Args:
        a: Shape `(..., n, n)`.
        b: Shape `(n,)` or `(..., n, k)`. Leading axes broadcast with those of `a`.
        trans: 1 or `"T"` solves with the transpose of `a`, and 2 or `"C"` with its conjugate transpose.
        lower: Whether to read the lower triangle instead of the upper one.
        unit_diagonal: Whether to take ones for the diagonal instead of reading it.

    >>> ops.solve_triangular(np.array([[2.0, 0.0], [1.0, 1.0]]), np.array([2.0, 4.0]), lower=True)
    array([1., 3.])
    """
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f'trans must be 0, 1, 2, "N", "T" or "C", not {trans!r}.')

    def apply(a: Any, b: Any) -> Array:
        a, flipped = matrices(a, square=True), trans not in (0, "N")
        if unit_diagonal:
            a = np.where(diagonal_mask(a), 1, a)
        if flipped:
            a = transposed(a) if trans in (1, "T") else adjoint(a)
        return solve_with(p.solve_triangular, a, b, lower=bool(lower) != flipped)

    return call_portably(apply, a, b)
