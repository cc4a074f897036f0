"""The eigenvalue and singular value decompositions, and their rules. Each packs its parts into one array."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adinterface._ir.primitive import Primitive, jvp_rule, rule
from adinterface._libraries import Array, DType, Shape, Spec
from adinterface._primitives.elementwise import cast, stop_gradient
from adinterface._primitives.matrices import (
    adjoint,
    adjoint_rule,
    conjugate,
    define_on_matrices,
    diagonal,
    diagonal_mask,
    hermitian_part,
    on_finite,
)
from adinterface._primitives.reductions import transposed


def _eigh(xp: Any, a: Array, lower: bool) -> Array:
    values, vectors = xp.linalg.eigh(a) if lower else xp.linalg.eigh(a, UPLO="U")
    return xp.concat([xp.astype(values, a.dtype)[..., None, :], vectors], axis=-2)


eigh = define_on_matrices(
    "eigh", lambda a, lower: ((*a.shape[:-2], a.shape[-1] + 1, a.shape[-1]), a.dtype), on_finite(_eigh)
)
"""A row of eigenvalues above the eigenvectors, for Hermitian `a`. `lower` only decides their signs."""


def eigh_parts(packed: Array) -> tuple[Array, Array]:
    return packed[..., 0, :].real, packed[..., 1:, :]


def _svd_shapes(shape: Shape, full: bool) -> list[Shape]:
    *_, rows, columns = shape
    least = min(rows, columns)
    return [(rows, rows if full else least), (least,), (columns if full else least, columns)]


def _packed_svd(a: Spec, full: bool) -> tuple[Shape, DType]:
    return (*a.shape[:-2], sum(map(math.prod, _svd_shapes(a.shape, full)))), a.dtype


def _svd(xp: Any, a: Array, full: bool) -> Array:
    parts = xp.linalg.svd(a, full_matrices=full)
    return xp.concat([xp.reshape(xp.astype(part, a.dtype), (*a.shape[:-2], -1)) for part in parts], axis=-1)


svd = define_on_matrices("svd", _packed_svd, on_finite(_svd))
"""`U`, `s` and `Vh`, flattened and joined. The vectors that `full` adds have no derivative."""


def svd_parts(packed: Array, shape: Shape, full: bool = False) -> tuple[Array, Array, Array]:
    """`(U, s, V)` for matrices of `shape`."""
    left, (count,), right = _svd_shapes(shape, full)
    start, batch = math.prod(left), packed.shape[:-1]
    return (
        packed[..., :start].reshape(batch + left),
        packed[..., start : start + count].real,
        adjoint(packed[..., start + count :].reshape(batch + right)),
    )


def _rounding_level(values: Array) -> Array:
    """The gap below which two of some values are the same.

    It allows for the rounding of the matrix, and for that of a decomposition in double precision.
    """
    share = max(16 * np.finfo(values.dtype).eps, 64 * values.shape[-1] * np.finfo(float).eps)
    sizes = np.abs(stop_gradient(values))
    return float(share) * (sizes.max(axis=-1, keepdims=True) if sizes.size else sizes)


def _same(values: Array) -> Array:
    """At `[i, j]`, whether two values are the same to within rounding."""
    fixed = stop_gradient(values)
    return np.abs(fixed[..., None, :] - fixed[..., :, None]) <= _rounding_level(values)[..., None]


def _is_zero(values: Array) -> Array:
    return np.abs(stop_gradient(values)) <= _rounding_level(values)


def undefined_at_ties(
    vectors: Array, values: Array, *, at_zero: bool = False, among: Array | None = None
) -> Array:
    """The same vectors, with a derivative that is not finite for those whose value is repeated.

    Such vectors have no derivative. The rules leave out the infinite terms, which is right only for the first
    derivative of the values, and would be silently wrong for anything else. `among` marks those that count.
    """
    tied = _same(values).sum(axis=-1) > 1
    tied = tied | _is_zero(values) if at_zero else tied
    tied = tied if among is None else tied & among
    cusp = np.sqrt(np.where(tied, values - stop_gradient(values), 1))
    return vectors + np.where(tied, cusp, 0)[..., None, :]


def _reciprocal_unless(is_zero: Array, x: Array) -> Array:
    return np.where(is_zero, 0, 1 / np.where(is_zero, 1, x))


def _inverse_gaps(values: Array) -> Array:
    return _reciprocal_unless(_same(values), values[..., None, :] - values[..., :, None])


def _with_diagonal(matrix: Array, values: Array) -> Array:
    return matrix + np.where(diagonal_mask(matrix), values[..., None, :], 0)


def _skew(x: Array) -> Array:
    return x - adjoint(x)


def _eigh_adjoint(values: Array, v: Array, dvalues: Array, dv: Array) -> Array:
    return v @ _with_diagonal(0.5 * _inverse_gaps(values) * _skew(adjoint(v) @ dv), dvalues) @ adjoint(v)


@adjoint_rule(eigh)
def _(dy: Array, y: Array, a: Spec, *, lower: bool) -> Array:
    values, v = eigh_parts(y)
    return _eigh_adjoint(values, undefined_at_ties(v, values), *eigh_parts(dy))


@jvp_rule(eigh)
def _(tangents: Sequence[Array], y: Array, a: Spec, *, lower: bool) -> Array:
    values, v = eigh_parts(y)
    v = undefined_at_ties(v, values)
    inner = adjoint(v) @ hermitian_part(tangents[0]) @ v
    dvalues = cast(diagonal(inner).real, a.dtype)[..., None, :]
    return np.concatenate([dvalues, v @ (_inverse_gaps(values) * inner)], axis=-2)


def _inverse_sums(s: Array) -> Array:
    is_zero = _is_zero(s)
    return _reciprocal_unless(
        is_zero[..., None, :] & is_zero[..., :, None], s[..., None, :] + s[..., :, None]
    )


def _svd_adjoint(u: Array, s: Array, v: Array, du: Array, ds: Array, dv: Array) -> Array:
    left, right, is_zero = adjoint(u) @ du, adjoint(v) @ dv, _is_zero(s)
    turn = 0.5 * (_inverse_gaps(s) * _skew(left + right) + _inverse_sums(s) * _skew(left - right))
    inside, inverse = u @ _with_diagonal(turn, ds), _reciprocal_unless(is_zero, s)[..., None, :]
    if u.shape[-2] > v.shape[-2]:
        return (inside + (du - u @ left) * inverse) @ adjoint(v)
    if u.shape[-2] < v.shape[-2]:
        return inside @ adjoint(v) + (u * inverse) @ adjoint(dv - v @ right)
    return inside @ adjoint(v)


def _thin_parts(packed: Array, shape: Shape, full: bool) -> tuple[Array, Array, Array]:
    u, s, v = svd_parts(packed, shape, full)
    return u[..., : s.shape[-1]], s, v[..., : s.shape[-1]]


@adjoint_rule(svd)
def _(dy: Array, y: Array, a: Spec, *, full: bool) -> Array:
    u, s, v = _thin_parts(y, a.shape, full)
    u, v = (undefined_at_ties(vectors, s, at_zero=True) for vectors in (u, v))
    return _svd_adjoint(u, s, v, *_thin_parts(dy, a.shape, full))


@jvp_rule(svd)
def _(tangents: Sequence[Array], y: Array, a: Spec, *, full: bool) -> Array:
    (da,), (u, s, v), batch = tangents, _thin_parts(y, a.shape, full), a.shape[:-2]
    u, v = (undefined_at_ties(vectors, s, at_zero=True) for vectors in (u, v))
    inner, inverse = adjoint(u) @ (da @ v), _reciprocal_unless(_is_zero(s), s)[..., None, :]
    together, apart = 0.5 * _skew(_inverse_gaps(s) * inner), 0.5 * _skew(_inverse_sums(s) * inner)
    du, dv = u @ (together + apart), v @ (together - apart)
    if u.shape[-2] > v.shape[-2]:
        du = du + (da @ v - u @ inner) * inverse
    if u.shape[-2] < v.shape[-2]:
        dv = dv + (adjoint(da) @ u - v @ adjoint(inner)) * inverse
    if full:
        du, dv = (np.pad(x, [*[(0, 0)] * (x.ndim - 1), (0, x.shape[-2] - x.shape[-1])]) for x in (du, dv))
    parts = du, cast(diagonal(inner).real, a.dtype), adjoint(dv)
    return np.concatenate([x.reshape(*batch, math.prod(x.shape[len(batch) :])) for x in parts], axis=-1)


def _unaccounted(a: Array, u: Array, s: Array, v: Array) -> Array:
    """Zeros whose derivative is the change in `a` that the rules leave out: that among repeated values.

    Where those are unused it does not move the other vectors, but it does change how they respond. One step
    of iterative refinement puts that into the rule's own derivative.
    """
    rest = a - (u * s[..., None, :]) @ adjoint(v)
    return rest - stop_gradient(rest)


def _pull_used_eigenpairs(dy: Array, used: Array, y: Array, a: Array, *, lower: bool) -> Array:
    (values, v), (dvalues, dv) = eigh_parts(y), eigh_parts(conjugate(dy))
    v = undefined_at_ties(v, values, among=np.any(used, -2))
    first = _eigh_adjoint(values, v, dvalues, dv)
    moved = 2 * _unaccounted(a, v, values, v) @ first @ v
    return conjugate(first + _eigh_adjoint(values, v, np.zeros_like(dvalues), moved))


def _pull_used_triplets(dy: Array, used: Array, y: Array, a: Array, *, full: bool) -> Array:
    (u, s, v), (left, middle, right) = _thin_parts(y, a.shape, full), _thin_parts(used, a.shape, full)
    among = np.any(left, -2) | middle | np.any(right, -2)
    u, v = (undefined_at_ties(vectors, s, at_zero=True, among=among) for vectors in (u, v))
    first, rest = _svd_adjoint(u, s, v, *_thin_parts(conjugate(dy), a.shape, full)), _unaccounted(a, u, s, v)
    du, dv = rest @ (adjoint(first) @ u), adjoint(rest) @ (first @ v)
    return conjugate(first + _svd_adjoint(u, s, v, du, np.zeros_like(s), dv))


OF_USED_PAIRS: dict[Primitive, Callable[..., Array]] = {eigh: _pull_used_eigenpairs, svd: _pull_used_triplets}
"""`rule(dy, used, y, a, **params)`, whose derivative is finite if no repeated value or its vector is used."""


pinv = define_on_matrices(
    "pinv",
    lambda a, rtol: ((*a.shape[:-2], a.shape[-1], a.shape[-2]), a.dtype),
    on_finite(lambda xp, a, rtol: xp.linalg.pinv(a, rtol=rtol)),
)
"""The pseudo-inverse. Its rule holds the rank fixed, and takes the singular values below `rtol` for zeros."""


@jvp_rule(pinv)
def _pinv_tangent(tangents: Sequence[Array], y: Array, a: Array, *, rtol: float) -> Array:
    (da,) = tangents
    # Every product has a side of min(a.shape), so that a long, thin matrix stays cheap.
    if a.shape[-2] < a.shape[-1]:
        return transposed(_pinv_tangent([transposed(da)], transposed(y), transposed(a), rtol=rtol))
    left, inner = (y @ adjoint(y)) @ adjoint(da), y @ da
    return left + (adjoint(inner) - (y @ a) @ adjoint(inner) - inner - left @ a) @ y


@rule(pinv)
def _(dy: Array, y: Array, a: Array, *, rtol: float) -> Array:
    """On transposed matrices, the Jacobian is its own transpose."""
    return transposed(_pinv_tangent([transposed(dy)], y, a, rtol=rtol))
