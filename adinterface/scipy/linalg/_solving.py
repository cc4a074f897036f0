"""Linear systems, least squares, and the equations of Sylvester, Lyapunov and Riccati."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg

from adinterface import ops
from adinterface._core.checks import check
from adinterface._frontend.array.operands import as_array
from adinterface._frontend.functions.eigen import succeeded
from adinterface._frontend.functions.host_callbacks import Formula, on_stacks
from adinterface._ir.operation import Arrays
from adinterface._libraries import Array
from adinterface._primitives.matrices import adjoint, conjugate, hermitian
from adinterface.scipy._registry import NoRule, implements
from adinterface.scipy.linalg._operands import matrix, on_columns, operands, square


def _symmetric(a: Array, lower: bool) -> Array:
    return np.where(np.tri(a.shape[-1], dtype=bool) == lower, a, a.mT)


_SOLVERS: dict[tuple[str | None, ...], Formula] = {
    (None, "gen", "general", "banded"): lambda a, b, lower: np.linalg.solve(a, b),
    ("sym", "symmetric"): lambda a, b, lower: np.linalg.solve(_symmetric(a, lower), b),
    ("her", "hermitian"): lambda a, b, lower: np.linalg.solve(hermitian(a, lower), b),
    ("pos", "positive definite"): lambda a, b, lower: _cho_solve(
        np.linalg.cholesky(a, upper=not lower), lower, b
    ),
    ("diagonal",): lambda a, b, lower: ops.solve_triangular(np.tril(a), b),
    ("tridiagonal",): lambda a, b, lower: np.linalg.solve(np.triu(np.tril(a, 1), -1), b),
    ("lower triangular",): lambda a, b, lower: ops.solve_triangular(a, b, lower=True),
    ("upper triangular",): lambda a, b, lower: ops.solve_triangular(a, b),
}


@implements("linalg.solve")
def solve(a: Any, b: Any, lower: bool, check_finite: bool, assume_a: str | None, transposed: bool) -> Array:
    a, b = operands(a, b, check_finite=check_finite)
    solver = next((solver for kinds, solver in _SOLVERS.items() if assume_a in kinds), None)
    if solver is None:
        raise ValueError(f"{assume_a} is not a recognized matrix structure")
    if transposed and (a.dtype.kind == "c" or assume_a not in (None, "gen", "general")):
        raise NoRule("transposed= for a matrix that is complex or has a structure")
    a = square(a).mT if transposed else square(a)
    return on_columns(lambda b: solver(a, b, bool(lower)), np.atleast_1d(b), a.shape[-1])


@implements("linalg.solve_triangular")
def solve_triangular(
    a: Any, b: Any, trans: Any, lower: bool, unit_diagonal: bool, check_finite: bool
) -> Array:
    a, b = operands(a, b, check_finite=check_finite)
    return ops.solve_triangular(square(a), b, trans=trans, lower=lower, unit_diagonal=unit_diagonal)


@implements("linalg.cho_solve")
def cho_solve(c_and_lower: tuple[Any, Any], b: Any, check_finite: bool) -> Array:
    factor, b = operands(c_and_lower[0], b, check_finite=check_finite)
    lower = bool(np.all(c_and_lower[1]))
    return on_columns(lambda b: _cho_solve(factor, lower, b), b, square(factor).shape[-1])


def _cho_solve(factor: Array, lower: bool, b: Array) -> Array:
    inner = ops.solve_triangular(square(factor), b, trans=0 if lower else 2, lower=lower)
    return ops.solve_triangular(factor, inner, trans=2 if lower else 0, lower=lower)


@implements("linalg.inv")
def inv(a: Any, check_finite: bool) -> Array:
    return np.linalg.inv(square(*operands(a, check_finite=check_finite)))


@implements("linalg.det")
def det(a: Any, check_finite: bool) -> Array:
    found = np.linalg.det(square(*operands(a, check_finite=check_finite)))
    return found.astype(np.promote_types(found.dtype, float))


@implements("linalg.norm")
def norm(a: Any, ord: Any, axis: Any, keepdims: bool, check_finite: bool) -> Array:
    return np.linalg.norm(operands(a, check_finite=check_finite)[0], ord, axis, keepdims)


@implements("linalg.pinv")
def pinv(a: Any, atol: float | None, rtol: float | None, return_rank: bool) -> Any:
    x = matrix(*operands(a))
    if atol:
        raise NoRule("atol=")
    cutoff = max(x.shape[-2:]) * float(np.finfo(x.dtype).eps) if rtol is None else rtol
    found = np.linalg.pinv(x, cutoff)
    return (found, np.linalg.matrix_rank(x, rtol=cutoff)) if return_rank else found


@implements("linalg.pinvh")
def pinvh(a: Any, atol: float | None, rtol: float | None, lower: bool, return_rank: bool) -> Any:
    return pinv(hermitian(square(*operands(a)), lower), atol, rtol, return_rank)


@implements("linalg.lstsq")
def lstsq(a: Any, b: Any, cond: float | None, lapack_driver: str | None) -> tuple[Any, ...]:
    a, b = operands(a, b)
    if a.ndim > 2 or b.ndim > 2:
        raise NoRule("a stack of matrices")
    x, residues, rank, s = np.linalg.lstsq(a, b, np.finfo(a.dtype).eps if cond is None else cond)
    rank = as_array(rank).astype(int)[()]
    if lapack_driver == "gelsy":
        return x, np.zeros(0, a.dtype), rank, None
    return x, residues[0] if b.ndim == 1 and len(residues) else residues, rank, s


# Banded systems. Row `upper + i - j` of the bands holds element (i, j) in its column j.


def _shifted(x: Array, by: int, axis: int) -> Array:
    """`x[i + by]` at each `i` of a negative `axis`, with zeros beyond its ends."""
    rest = [(0, 0)] * (-axis - 1)
    padded: Array = np.pad(x, [(0, 0)] * (x.ndim + axis) + [(max(-by, 0), max(by, 0))] + rest)
    return padded[(..., slice(max(by, 0), max(by, 0) + x.shape[axis]), *[slice(None)] * len(rest))]


def _transposed_bands(bands: Array, upper: int) -> Array:
    rows = [_shifted(bands[..., row, :], upper - row, -1) for row in range(bands.shape[-2])]
    return np.stack(rows[::-1], -2)


def _pull_banded(dx: Array, x: Array, bands: Array, b: Array, upper: int) -> Arrays:
    count = bands.shape[-2]
    db = banded(_transposed_bands(bands, upper), dx, upper=count - 1 - upper)
    return np.stack([-np.sum(_shifted(db, row - upper, -2) * x, -1) for row in range(count)], -2), db


def _push_banded(tangents: Arrays, x: Array, bands: Array, b: Array, upper: int) -> Array:
    moved = (_shifted(tangents[0][..., row, :, None] * x, upper - row, -2) for row in range(bands.shape[-2]))
    return banded(bands, tangents[1] - sum(moved), upper=upper)


banded = on_stacks(
    "solve_banded",
    lambda bands, b, upper: scipy.linalg.solve_banded((len(bands) - 1 - upper, upper), bands, b),
    [2, 2],
    pull=_pull_banded,
    push=_push_banded,
)
"""`banded(bands, b, upper=...)` solves for the columns of `b`."""


@implements("linalg.solve_banded")
def solve_banded(l_and_u: tuple[int, int], ab: Any, b: Any, check_finite: bool) -> Array:
    (lower, upper), (bands, b) = l_and_u, operands(ab, b, check_finite=check_finite)
    if matrix(bands).shape[-2] != lower + upper + 1:
        raise ValueError(f"l+u+1 ({lower + upper + 1}) does not equal ab.shape[0] ({bands.shape[-2]})")
    rows = np.arange(bands.shape[-1]) + np.arange(-upper, lower + 1)[:, None]
    # The corners stand for no element, and may hold anything.
    bands = np.where((rows >= 0) & (rows < bands.shape[-1]), bands, 0)
    return succeeded(
        on_columns(lambda b: banded(bands, b, upper=int(upper)), b, bands.shape[-1]), "singular matrix"
    )


_banded_factor = on_stacks("cholesky_banded", scipy.linalg.cholesky_banded, [2])


@implements("linalg.solveh_banded")
def solveh_banded(ab: Any, b: Any, lower: bool, check_finite: bool) -> Array:
    half = matrix(*operands(ab, check_finite=check_finite))
    width = half.shape[-2] - 1
    mirrored = conjugate(_transposed_bands(half, 0 if lower else width))
    above, below = (mirrored, half) if lower else (half, mirrored)
    unused = np.arange(half.shape[-1]) < np.arange(width, -1, -1)[:, None]
    succeeded(_banded_factor(np.where(unused, 0, above)), "The matrix is not positive definite")
    bands = np.concatenate([above[..., :-1, :], above[..., -1:, :].real, below[..., 1:, :]], -2)
    return solve_banded((width, width), bands, b, check_finite)


@implements("linalg.solve_toeplitz")
def solve_toeplitz(c_or_cr: Any, b: Any, check_finite: bool) -> Array:
    c, r = c_or_cr if isinstance(c_or_cr, tuple) else (c_or_cr, np.conj(as_array(c_or_cr)))
    c, r, b = operands(c, r, b, check_finite=check_finite)
    if c.ndim != 1 or c.shape != r.shape:
        raise NoRule("a column and a row that are not vectors of one length")
    places = np.arange(len(c))
    return np.linalg.solve(np.concatenate([r[:0:-1], c])[len(c) - 1 + places[:, None] - places], b)


# Matrix equations.


def _unique_sylvester(a: Array, b: Array, q: Array) -> Array:
    # SciPy perturbs an equation that has no single solution, and says nothing.
    left, right = np.linalg.eigvals(a)[:, None], np.linalg.eigvals(b)
    if np.any(np.abs(left + right) <= np.finfo(q.dtype).eps * max(abs(left).max(), abs(right).max())):
        raise np.linalg.LinAlgError
    return scipy.linalg.solve_sylvester(a, b, q)


def _pull_sylvester(dx: Array, x: Array, a: Array, b: Array, q: Array) -> Arrays:
    dq = sylvester(a.mT, b.mT, dx)
    return -dq @ x.mT, -x.mT @ dq, dq


def _push_sylvester(d: Arrays, x: Array, a: Array, b: Array, q: Array) -> Array:
    return sylvester(a, b, d[2] - d[0] @ x - x @ d[1])


sylvester = on_stacks("sylvester", _unique_sylvester, [2, 2, 2], pull=_pull_sylvester, push=_push_sylvester)
"""The solution of `a @ x + x @ b = q`, or NaN if there is no single one."""
_sylvester = on_stacks(
    "solve_sylvester", scipy.linalg.solve_sylvester, [2, 2, 2], pull=_pull_sylvester, push=_push_sylvester
)


@implements("linalg.solve_sylvester")
def solve_sylvester(a: Any, b: Any, q: Any) -> Array:
    a, b, q = operands(a, b, q)
    if matrix(q).shape[-2:] != (square(a).shape[-1], square(b).shape[-1]):
        raise ValueError(f"The shapes {a.shape}, {b.shape} and {q.shape} do not agree.")
    return _sylvester(square(a), square(b), q)


@implements("linalg.solve_continuous_lyapunov", "linalg.solve_lyapunov")
def solve_continuous_lyapunov(a: Any, q: Any) -> Array:
    a, q = map(square, operands(a, q))
    return solve_sylvester(a, adjoint(a), q)


def _pull_stein(dx: Array, x: Array, a: Array, q: Array) -> Arrays:
    dq = _stein(a.mT, dx)
    return dq @ conjugate(a) @ x.mT + conjugate(dq.mT @ a @ x), dq


_stein: Callable[..., Array] = on_stacks(
    "solve_discrete_lyapunov",
    scipy.linalg.solve_discrete_lyapunov,
    [2, 2],
    pull=_pull_stein,
    push=lambda d, x, a, q: _stein(a, d[1] + d[0] @ x @ adjoint(a) + a @ x @ adjoint(d[0])),
)


@implements("linalg.solve_discrete_lyapunov")
def solve_discrete_lyapunov(a: Any, q: Any, method: str | None) -> Array:
    if method is not None and method.lower() not in ("direct", "bilinear"):
        raise ValueError(f"Unknown solver {method}")
    a, q = map(square, operands(a, q))
    if a.shape[-1] != q.shape[-1]:
        raise ValueError("Matrix a and q should have the same shape.")
    return succeeded(_stein(a, q), "singular matrix")


def _push_continuous_riccati(d: Arrays, x: Array, a: Array, b: Array, q: Array, r: Array) -> Array:
    gain = np.linalg.solve(r, adjoint(b) @ x)
    loop, moved = a - b @ gain, x @ (d[0] - d[1] @ gain)
    return sylvester(adjoint(loop), loop, -(moved + adjoint(moved) + d[2] + adjoint(gain) @ d[3] @ gain))


def _push_discrete_riccati(d: Arrays, x: Array, a: Array, b: Array, q: Array, r: Array) -> Array:
    gain = np.linalg.solve(r + adjoint(b) @ x @ b, adjoint(b) @ x @ a)
    loop = a - b @ gain
    moved = adjoint(loop) @ x @ (d[0] - d[1] @ gain)
    return _stein(adjoint(loop), moved + adjoint(moved) + d[2] + adjoint(gain) @ d[3] @ gain)


def _riccati(name: str, push: Formula) -> None:
    solver = on_stacks(
        name,
        getattr(scipy.linalg, name),
        [2] * 4,
        lambda a, *rest, balanced: [a],
        push=lambda *args, balanced: push(*args),
    )

    @implements(f"linalg.{name}")
    def solve(a: Any, b: Any, q: Any, r: Any, balanced: bool) -> Array:
        a, b, q, r = map(np.atleast_2d, operands(a, b, q, r))
        if (square(a).shape[-1], square(r).shape[-1]) != b.shape[-2:] or a.shape[-2:] != q.shape[-2:]:
            raise ValueError(f"The shapes {a.shape}, {b.shape}, {q.shape} and {r.shape} do not agree.")
        weights = [(x + adjoint(x)) / 2 for x in (q, r)]
        for given, weight in zip((q, r), weights, strict=True):
            is_close = np.abs(given - weight) <= 100 * np.finfo(a.dtype).eps * np.abs(given).sum()
            check(is_close, lambda: ValueError("Matrices q and r should be symmetric/hermitian."))
        return succeeded(solver(a, b, *weights, balanced=bool(balanced)), "Failed to find a finite solution.")


_riccati("solve_continuous_are", _push_continuous_riccati)
_riccati("solve_discrete_are", _push_discrete_riccati)
