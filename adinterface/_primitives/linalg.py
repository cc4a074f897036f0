"""Linear systems, determinants and triangular factorisations, and their rules.

The arguments of one primitive have the same leading axes. A failure gives NaN, which the front end checks.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from adinterface._ir import rules
from adinterface._ir.primitive import define, jvp_rule, rule, same_spec
from adinterface._libraries import Array, DType, Shape, Spec
from adinterface._primitives.elementwise import cast
from adinterface._primitives.matrices import (
    adjoint,
    adjoint_rule,
    conjugate,
    define_on_matrices,
    diagonal_mask,
    hermitian,
    hermitian_part,
    on_finite,
    triangle,
)
from adinterface._primitives.reductions import transposed
from adinterface._primitives.spectral import svd, svd_parts, undefined_at_ties


def _like_second(a: Spec, b: Spec, **params: Any) -> tuple[Shape, DType]:
    return b.shape, b.dtype


solve = define_on_matrices("solve", _like_second, lambda xp, a, b: xp.linalg.solve(a, b))
"""`inv(a) @ b`, for a stack of matrices `b`."""


def _substitute(a: Array, b: Array, lower: bool) -> Array:
    # SciPy loops over a stack in Python, which is slower than factorising small matrices again.
    if a.ndim > 2 and a.shape[-1] <= 32:
        return solve.numpy(triangle(a, lower), b)
    import scipy.linalg

    result = np.full(b.shape, np.nan, b.dtype)
    for index in np.ndindex(a.shape[:-2]):
        if np.all(np.diagonal(a[index])):
            result[index] = scipy.linalg.solve_triangular(a[index], b[index], lower=lower, check_finite=False)
    return result


solve_triangular = define(
    "solve_triangular",
    _like_second,
    numpy=_substitute,
    default=lambda a, b, lower: solve(triangle(a, lower), b),
    batches=True,
    depends=rules.within_matrices,
)
"""`solve`, reading one triangle of `a`."""


def _part_read(a: Array, lower: bool | None) -> Array:
    """What a solver reads of its matrix. `solve` has no `lower`, and reads all."""
    return a if lower is None else triangle(a, lower)


@rule(solve, None)
@rule(solve_triangular, None)
def _(dy: Array, y: Array, a: Array, b: Spec, *, wanted: Any, lower: bool | None = None) -> list[Array]:
    db = solve(transposed(a), dy) if lower is None else solve_triangular(transposed(a), dy, lower=not lower)
    return [db if position else _part_read(-db @ transposed(y), lower) for position in wanted]


@jvp_rule(solve)
@jvp_rule(solve_triangular)
def _(tangents: Sequence[Array], y: Array, a: Array, b: Spec, *, lower: bool | None = None) -> Array:
    da, side = tangents
    if da is not None:
        moved = _part_read(da, lower) @ y
        side = -moved if side is None else side - moved
    return solve(a, side) if lower is None else solve_triangular(a, side, lower=lower)


def inverse(a: Array) -> Array:
    return solve(a, np.zeros_like(a) + np.eye(a.shape[-1], dtype=a.dtype))


cholesky = define_on_matrices("cholesky", same_spec, lambda xp, a: xp.linalg.cholesky(a))
"""The lower factor of Hermitian `a`."""


# A matrix of this many rows is taken in halves, twice over, which spares three quarters of the arithmetic.
_HALVED = 256


def _cholesky_cotangent(dy: Array, y: Array, halvings: int) -> Array:
    """By blocks, it undoes `y21 = a21 @ inv(y11).H` and `y22 = cholesky(a22 - y21 @ y21.H)`."""
    if not halvings or y.shape[-1] < _HALVED:
        upper = adjoint(y)
        half = solve_triangular(upper, 0.5 * hermitian(upper @ triangle(dy, True), True), lower=False)
        return solve_triangular(upper, adjoint(half), lower=False)
    k = y.shape[-1] // 2
    y11, y21 = y[..., :k, :k], y[..., k:, :k]
    da22 = _cholesky_cotangent(dy[..., k:, k:], y[..., k:, k:], halvings - 1)
    da12 = solve_triangular(adjoint(y11), 0.5 * adjoint(dy[..., k:, :k]) - adjoint(y21) @ da22, lower=False)
    da11 = _cholesky_cotangent(dy[..., :k, :k] - 2 * (da12 @ y21), y11, halvings - 1)
    return np.concatenate([np.concatenate([da11, da12], -1), np.concatenate([adjoint(da12), da22], -1)], -2)


@adjoint_rule(cholesky)
def _(dy: Array, y: Array, a: Spec) -> Array:
    return _cholesky_cotangent(dy, y, 2)


@jvp_rule(cholesky)
def _(tangents: Sequence[Array], y: Array, a: Spec) -> Array:
    half = solve_triangular(y, hermitian_part(tangents[0]), lower=True)
    inner = solve_triangular(y, adjoint(half), lower=True)
    return y @ np.where(diagonal_mask(y), 0.5 * inner, triangle(inner, True))


def _qr(xp: Any, a: Array, complete: bool) -> Array:
    q, r = xp.linalg.qr(a, mode="complete" if complete else "reduced")
    return q if complete else xp.concat([q, r], axis=-2)


def _packed_qr(a: Spec, complete: bool) -> tuple[Shape, DType]:
    *batch, rows, columns = a.shape
    return ((*batch, rows, rows) if complete else (*batch, rows + columns, columns)), a.dtype


qr = define_on_matrices("qr", _packed_qr, _qr)
"""`Q` above `R`, for `a` that is not wide. With `complete`, the square `Q` alone, for constant `a` only."""


def qr_parts(packed: Array) -> tuple[Array, Array]:
    return packed[..., : -packed.shape[-1], :], packed[..., -packed.shape[-1] :, :]


@adjoint_rule(qr)
def _(dy: Array, y: Array, a: Spec, *, complete: bool) -> Array:
    (q, r), (dq, dr) = qr_parts(y), qr_parts(dy)
    middle = hermitian(r @ adjoint(triangle(dr, False)) - adjoint(dq) @ q, True)
    return adjoint(solve_triangular(r, adjoint(dq + q @ middle), lower=False))


@jvp_rule(qr)
def _(tangents: Sequence[Array], y: Array, a: Spec, *, complete: bool) -> Array:
    q, r = qr_parts(y)
    moved = adjoint(solve_triangular(adjoint(r), adjoint(tangents[0]), lower=True))
    inner = adjoint(q) @ moved
    both = inner + adjoint(inner)
    upper = np.where(diagonal_mask(r), 0.5 * both, triangle(both, False))
    return np.concatenate([moved - q @ upper, upper @ r], axis=-2)


def _slogdet(xp: Any, a: Array) -> Array:
    return xp.stack([xp.astype(part, a.dtype) for part in xp.linalg.slogdet(a)], axis=-1)


slogdet = define_on_matrices("slogdet", lambda a: ((*a.shape[:-2], 2), a.dtype), _slogdet)
"""The sign of the determinant and the logarithm of its size, along the last axis."""


@rule(slogdet)
def _(dy: Array, y: Array, a: Array) -> Array:
    scale = dy[..., 1:, None]
    if a.dtype.kind == "c":
        scale = scale.real + 1j * (dy[..., :1, None] * y[..., :1, None]).imag
    return scale * transposed(inverse(a))


@jvp_rule(slogdet)
def _(tangents: Sequence[Array], y: Array, a: Array) -> Array:
    trace = (transposed(inverse(a)) * tangents[0]).sum(axis=(-2, -1))
    turn = 1j * trace.imag * y[..., 0] if a.dtype.kind == "c" else np.zeros_like(trace)
    return np.stack([turn, cast(trace.real, a.dtype)], axis=-1)


det = define_on_matrices("det", lambda a: (a.shape[:-2], a.dtype), lambda xp, a: xp.linalg.det(a))


def _products_without_one(xp: Any, s: Array) -> Array:
    """At `i` along the last axis, the product of all of `s` but `s[i]`."""
    ones = xp.ones_like(s[..., :1])
    # CuPy 14.0 has only the older name.
    running_product = getattr(xp, "cumulative_prod", None) or xp.cumprod
    before = running_product(xp.concat([ones, s[..., :-1]], axis=-1), axis=-1)
    after = running_product(xp.flip(xp.concat([s[..., 1:], ones], axis=-1), axis=-1), axis=-1)
    return before * xp.flip(after, axis=-1)


def _cofactor(xp: Any, a: Array) -> Array:
    u, s, vh = xp.linalg.svd(a)
    scaled = u * _products_without_one(xp, s)[..., None, :]
    return (xp.linalg.det(u) * xp.linalg.det(vh))[..., None, None] * xp.conj(scaled @ vh)


def _numpy_cofactor(a: Array) -> Array:
    # The rounding errors of the determinant and of the inverse cancel only if both factorise the same matrix.
    determinant = np.linalg.det(a)[..., None, None]
    if np.all(np.abs(determinant) >= np.finfo(a.dtype).tiny):
        result = determinant * np.linalg.inv(a).mT
        if np.all(np.isfinite(result)):
            return result
    return on_finite(_cofactor)(np, a)


cofactor = define_on_matrices("cofactor", same_spec, on_finite(_cofactor), numpy=_numpy_cofactor)
"""The gradient of the determinant: `det(a) * inv(a).T`, and its limit at a singular matrix."""


def _small_cofactor(a: Array) -> Array:
    """The cofactors of a matrix of at most three rows, as polynomials."""
    if a.shape[-1] == 1:
        return np.ones_like(a)
    if a.shape[-1] == 2:
        return a[..., ::-1, ::-1] * np.array([[1, -1], [-1, 1]], a.dtype)
    rows = np.concatenate([a[..., 1:, :], a[..., :2, :]], axis=-2)
    cycled = np.concatenate([rows[..., 1:], rows[..., :2]], axis=-1)
    return cycled[..., :3, :3] * cycled[..., 1:, 1:] - cycled[..., :3, 1:] * cycled[..., 1:, :3]


def _cofactors(a: Array) -> Array:
    return _small_cofactor(a) if a.shape[-1] <= 3 else cofactor(a)


@rule(det)
def _(dy: Array, y: Spec, a: Array) -> Array:
    return dy[..., None, None] * _cofactors(a)


@jvp_rule(det)
def _(tangents: Sequence[Array], y: Spec, a: Array) -> Array:
    return (_cofactors(a) * tangents[0]).sum(axis=(-2, -1))


def _products_without_two(s: Array) -> Array:
    """At `[i, j]`, the product of all of `s` but `s[i]` and `s[j]`; zero on the diagonal."""
    same = np.eye(s.shape[-1], dtype=bool)
    return np.where(same, 0, _products_without_one(np, np.where(same, 1, s[..., None, :])))


@rule(cofactor)
def _hessian_of_determinant(dy: Array, y: Spec, a: Array) -> Array:
    """It is simple between the singular vectors, and is its own transpose."""
    u, s, v = svd_parts(svd(a, full=False), a.shape)
    u, v = (undefined_at_ties(vectors, s, at_zero=True) for vectors in (u, v))
    products, turned = cast(_products_without_two(s), a.dtype), adjoint(u) @ dy @ v
    traces = (products * np.where(diagonal_mask(a), turned, 0).sum(axis=-2, keepdims=True)).sum(axis=-1)
    inner = np.where(diagonal_mask(a), traces[..., None], -products * transposed(turned))
    return (det(u) * conjugate(det(v)))[..., None, None] * (conjugate(u) @ inner @ transposed(v))


@jvp_rule(cofactor)
def _(tangents: Sequence[Array], y: Spec, a: Array) -> Array:
    return _hessian_of_determinant(tangents[0], y, a)
