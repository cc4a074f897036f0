"""Factorisations, and eigenvalue problems."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import scipy.linalg

from adinterface import _primitives as p
from adinterface import ops
from adinterface._core.checks import decide
from adinterface._frontend.array.operands import as_array, fresh
from adinterface._frontend.functions.eigen import eigenvalues, eigenvectors
from adinterface._frontend.functions.host_callbacks import Formula, on_stacks
from adinterface._ir.operation import Arrays
from adinterface._libraries import Array, Spec
from adinterface._primitives.matrices import adjoint, hermitian
from adinterface.scipy._registry import NoRule, implements
from adinterface.scipy.linalg._operands import matrix, on_columns, operands, square
from adinterface.scipy.linalg._solving import sylvester

_PIVOT = np.dtype(np.int32)


@implements("linalg.cholesky")
def cholesky(a: Any, lower: bool, check_finite: bool) -> Array:
    return np.linalg.cholesky(square(*operands(a, check_finite=check_finite)), upper=not lower)


# From SciPy 1.18, it is zeroed.
_LEAVES_OTHER_TRIANGLE = bool(scipy.linalg.cho_factor(np.eye(2) + 1)[0][1, 0])


@implements("linalg.cho_factor")
def cho_factor(a: Any, lower: bool, check_finite: bool) -> tuple[Array, bool]:
    x = square(*operands(a, check_finite=check_finite))
    is_factor, other = np.tri(x.shape[-1], dtype=bool), x if _LEAVES_OTHER_TRIANGLE else 0
    return np.where(is_factor if lower else is_factor.T, cholesky(x, lower, False), other), lower


def _order_of(pivots: Array, rows: int) -> Array:
    order = np.arange(rows)
    for i, j in enumerate(pivots):
        order[[i, j]] = order[[j, i]]
    return order


_row_order = on_stacks("lu", _order_of, [1], lambda pivots, rows: [Spec((rows,), _PIVOT)])


def _rows(x: Array, order: Array) -> Array:
    order = order[..., None]
    lead = np.broadcast_shapes(x.shape[:-2], order.shape[:-2])
    x, order = (np.broadcast_to(y, lead + y.shape[-2:]) for y in (x, order))
    return np.take_along_axis(x, order, -2)


def _triangles(lu: Array) -> Arrays:
    least = min(lu.shape[-2:])
    return np.tril(lu[..., :least], -1) + np.eye(lu.shape[-2], least, dtype=lu.dtype), np.triu(
        lu[..., :least, :]
    )


def _push_lu(da: Array, y: Arrays, a: Array) -> Arrays:
    (rows, columns), (lower, upper) = a.shape[-2:], _triangles(y[0])
    least = min(rows, columns)
    # Completed to squares by the identity.
    left = lower @ np.eye(least, rows, dtype=a.dtype) + np.diag(np.arange(rows) >= least)
    right = np.eye(columns, least, dtype=a.dtype) @ upper + np.diag(np.arange(columns) >= least)
    inner = p.solve_triangular(left, _rows(da, _row_order(y[1], rows=rows)), lower=True)
    inner = p.solve_triangular(right.mT, inner.mT, lower=True).mT
    return left @ np.tril(inner, -1) + np.triu(inner) @ right, None


_lu = on_stacks(
    "lu_factor",
    lambda a: scipy.linalg.get_lapack_funcs("getrf", [a])(a)[:2],
    [2],
    lambda a: [a, Spec((min(a.shape),), _PIVOT)],
    push=_push_lu,
)


@implements("linalg.lu_factor")
def lu_factor(a: Any, check_finite: bool) -> Any:
    return _lu(matrix(*operands(a, check_finite=check_finite)))


@implements("linalg.lu")
def lu(a: Any, permute_l: bool, check_finite: bool, p_indices: bool) -> Arrays:
    packed, pivots = lu_factor(a, check_finite)
    (lower, upper), rows = _triangles(packed), packed.shape[-2]
    places = np.argsort(_row_order(pivots, rows=rows), axis=-1)
    if permute_l:
        return _rows(lower, places), upper
    permutation = (
        places.astype(_PIVOT)
        if p_indices
        else (places[..., None] == np.arange(rows)).astype(packed.real.dtype)
    )
    return permutation, lower, upper


@implements("linalg.lu_solve")
def lu_solve(lu_and_piv: tuple[Any, Any], b: Any, trans: int, check_finite: bool) -> Array:
    packed, b = operands(lu_and_piv[0], b, check_finite=check_finite)
    order = _row_order(as_array(lu_and_piv[1]), rows=square(packed).shape[-1])

    def solve(b: Array) -> Array:
        if not trans:
            inner = ops.solve_triangular(packed, _rows(b, order), lower=True, unit_diagonal=True)
            return ops.solve_triangular(packed, inner)
        inner = ops.solve_triangular(packed, b, trans=trans)
        inner = ops.solve_triangular(packed, inner, trans=trans, lower=True, unit_diagonal=True)
        return _rows(inner, np.argsort(order, axis=-1))

    return on_columns(solve, b, packed.shape[-1])


_column_order = on_stacks(
    "qr", lambda a: scipy.linalg.qr(a, mode="r", pivoting=True)[1], [2], lambda a: [Spec(a.shape[1:], _PIVOT)]
)


@implements("linalg.qr")
def qr(a: Any, lwork: Any, mode: str, pivoting: bool, check_finite: bool) -> Any:
    if mode == "raw":
        raise NoRule('mode="raw"')
    if mode not in ("full", "qr", "r", "economic"):
        raise ValueError("Mode argument should be one of ['full', 'r', 'economic', 'raw']")
    x = matrix(*operands(a, check_finite=check_finite))
    order = [_column_order(x)] if pivoting else []
    q, r = np.linalg.qr(
        _rows(x.mT, *order).mT if pivoting else x, "reduced" if mode == "economic" else "complete"
    )
    return (r, *order) if mode == "r" else (q, r, *order)


@implements("linalg.rq")
def rq(a: Any, lwork: Any, mode: str, check_finite: bool) -> Any:
    x = adjoint(matrix(*operands(a, check_finite=check_finite)))
    factors = [adjoint(np.flip(y, (-2, -1))) for y in qr(np.flip(x, (-2, -1)), lwork, mode, False, False)]
    return factors[0] if mode == "r" else (factors[1], factors[0])


@implements("linalg.hessenberg")
def hessenberg(a: Any, calc_q: bool, check_finite: bool) -> Any:
    h = square(*operands(a, check_finite=check_finite))
    if h.dtype.kind == "c":
        raise NoRule("complex numbers")
    size = h.shape[-1]
    q, places = np.zeros_like(h) + np.eye(size, dtype=h.dtype), np.arange(size)[:, None]
    for k in range(1, size - 1):
        # Householder's reflection, with LAPACK's sign. It leaves a column that is reduced already as it is,
        # and then the result jumps, so the derivative is NaN.
        column, first = np.where(places >= k, h[..., k - 1 : k], 0), h[..., k : k + 1, k - 1 : k]
        rest = np.sum(np.where(places > k, column, 0) ** 2, -2, keepdims=True)
        v = column + (places == k) * np.copysign(np.sqrt(first * first + rest), first)
        weight = 2 / np.where(rest == 0, 1, v.mT @ v)
        weight = np.where(rest == 0, np.sqrt(rest), weight)
        h = h - weight * v @ (v.mT @ h)
        h, q = h - (h @ v) @ (weight * v.mT), q - (q @ v) @ (weight * v.mT)
    return (np.triu(h, -1), q) if calc_q else np.triu(h, -1)


@implements("linalg.svd")
def svd(a: Any, full_matrices: bool, compute_uv: bool, check_finite: bool, lapack_driver: str) -> Any:
    a = matrix(*operands(a, check_finite=check_finite))
    return tuple(np.linalg.svd(a, full_matrices)) if compute_uv else np.linalg.svd(a, compute_uv=False)


@implements("linalg.svdvals")
def svdvals(a: Any, check_finite: bool) -> Array:
    return np.linalg.svdvals(matrix(*operands(a, check_finite=check_finite)))


def _push_unitary(da: Array, u: Array, a: Array) -> Array:
    if a.shape[-2] < a.shape[-1]:
        return adjoint(_push_unitary(adjoint(da), adjoint(u), adjoint(a)))
    stretch, moved = adjoint(u) @ a, adjoint(u) @ da
    # Only sums of singular values divide, so their ties do no harm.
    turn = u @ sylvester(stretch, stretch, moved - adjoint(moved))
    return turn if a.shape[-2] == a.shape[-1] else turn + p.solve(stretch.mT, (da - u @ moved).mT).mT


_unitary = on_stacks("polar", lambda a: scipy.linalg.polar(a)[0], [2], push=_push_unitary)


@implements("linalg.polar")
def polar(a: Any, side: str) -> Arrays:
    if side not in ("right", "left"):
        raise ValueError("`side` must be either 'right' or 'left'")
    u = _unitary(x := matrix(*operands(a)))
    return u, adjoint(u) @ x if side == "right" else x @ adjoint(u)


@implements("linalg.orthogonal_procrustes")
def orthogonal_procrustes(A: Any, B: Any, check_finite: bool) -> Arrays:
    a, b = map(matrix, operands(A, B, check_finite=check_finite))
    if a.shape != b.shape:
        raise ValueError(f"the shapes of A and B differ ({a.shape} vs {b.shape})")
    rotation, stretch = polar(adjoint(a) @ b, "right")
    return rotation, np.trace(stretch, axis1=-2, axis2=-1).real


@functools.cache
def _scipys_vectors(name: str, *ranks: int) -> Formula:
    return on_stacks(
        name,
        lambda *args, count, **options: getattr(scipy.linalg, name)(*args, **options)[1],
        ranks,
        lambda a, *rest, count, **options: [Spec((a.shape[0], count), a.dtype)],
    )


def _like_scipys(vectors: Array, solver: Formula, *args: Array, **options: Any) -> Array:
    """Eigenvectors with the signs, or the phases, of those from SciPy's driver."""
    theirs = solver(*args, count=vectors.shape[-1], **options)
    overlap = p.stop_gradient(np.sum(np.conj(vectors) * theirs, -2, keepdims=True))
    return vectors * np.where(overlap == 0, 1, np.sign(overlap))


@implements("linalg.eigh")
def eigh(
    a: Any,
    b: Any = None,
    lower: bool = True,
    eigvals_only: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Any = None,
    subset_by_value: Any = None,
    driver: str | None = None,
) -> Any:
    given = [*map(square, operands(*([a] if b is None else [a, b]), check_finite=check_finite))]
    x, size = hermitian(given[0], lower), given[0].shape[-1]
    if type not in (1, 2, 3):
        raise ValueError('"type" keyword only accepts 1, 2, and 3.')
    if b is not None:
        factor = np.linalg.cholesky(hermitian(given[1], lower))
        if type == 1:
            x = ops.solve_triangular(factor, adjoint(ops.solve_triangular(factor, x, lower=True)), lower=True)
        else:
            x = adjoint(factor) @ x @ factor
    values, vectors = (
        (np.linalg.eigvalsh(x), None) if eigvals_only else np.linalg.eigh(x, "L" if lower else "U")
    )
    subset = None if subset_by_index is None else (int(subset_by_index[0]), int(subset_by_index[1]))
    if subset is not None and not 0 <= subset[0] <= subset[1] < size:
        raise ValueError(f"Requested eigenvalue indices are not valid. Valid range is [0, {size - 1}].")
    if subset_by_value is not None:
        if subset is not None or values.ndim > 1:
            raise NoRule("subset_by_value= for a stack, or beside subset_by_index=")
        below, upto = (int(decide(np.sum(values <= bound), "subset_by_value=")) for bound in subset_by_value)
        subset = below, upto - 1
    kept = slice(None) if subset is None else slice(subset[0], subset[1] + 1)
    if vectors is None:
        return values[..., kept].copy()
    vectors = vectors[..., kept]
    if b is not None:
        vectors = (
            factor @ vectors if type == 3 else ops.solve_triangular(factor, vectors, trans=2, lower=True)
        )
    if vectors.size:
        options = {"lower": bool(lower), "type": type, "subset_by_index": subset, "driver": driver}
        vectors = _like_scipys(vectors, _scipys_vectors("eigh", *[2] * len(given)), *given, **options)
    return values[..., kept].copy(), vectors


implements("linalg.eigvalsh")(functools.partial(eigh, eigvals_only=True))


@implements("linalg.eigh_tridiagonal")
def eigh_tridiagonal(
    d: Any, e: Any, eigvals_only: bool, select: Any, select_range: Any, lapack_driver: str
) -> Any:
    d, e = operands(d, e)
    if d.ndim != 1 or e.shape != (len(d) - 1,):
        raise ValueError(f"d {d.shape} must be a vector with one more element than e {e.shape}")
    kind = {0: "a", 1: "v", 2: "i"}.get(select) or select.lower()[0]
    subset = {"a": {}, "v": {"subset_by_value": select_range}, "i": {"subset_by_index": select_range}}[kind]
    found = eigh(np.diag(d) + np.diag(e, -1), eigvals_only=eigvals_only, **subset)
    if eigvals_only:
        return found
    bounds = None if select_range is None else tuple(select_range)
    options = {"select": kind, "select_range": bounds, "lapack_driver": lapack_driver}
    return found[0], _like_scipys(found[1], _scipys_vectors("eigh_tridiagonal", 1, 1), d, e, **options)


def _scipys_order(w: Array, a: Array, b: Array) -> Array:
    gaps, order = np.abs(scipy.linalg.eigvals(a, b)[:, None] - w), np.empty(len(w), int)
    for i, row in enumerate(gaps):
        order[i] = np.argmin(row)
        gaps[:, order[i]] = np.inf
    return order


_pencil_order = on_stacks("eigvals", _scipys_order, [1, 2, 2], lambda w, a, b: [Spec(w.shape, _PIVOT)])


@implements("linalg.eigvals")
def eigvals(a: Any, b: Any, check_finite: bool) -> Array:
    if b is None:
        return eigenvalues(square(*operands(a, check_finite=check_finite)))
    a, b = map(square, operands(a, b, check_finite=check_finite))
    try:
        w = eigenvalues(np.linalg.solve(b, a))
    except np.linalg.LinAlgError:
        raise NoRule("a singular b") from None
    return np.take_along_axis(w, _pencil_order(w, a, b), -1)


@implements("linalg.eig")
def eig(a: Any, b: Any, right: bool, check_finite: bool) -> Any:
    if not right:
        return eigvals(a, b, check_finite)
    if b is not None:
        raise NoRule("b=, unless right=False")
    w = eigenvalues(x := square(*operands(a, check_finite=check_finite)))
    v = eigenvectors(x)
    return w, fresh(v.real) if x.dtype.kind != "c" and np.all(w.imag == 0) else v
