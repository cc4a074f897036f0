"""The eigenvalue and singular value decompositions, and their rules. Each packs its parts into one array."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from adinterface._libraries import Array, DType, Shape, Spec
from adinterface._primitives.elementwise import stop_gradient
from adinterface._primitives.matrices import (
    adjoint,
    adjoint_rule,
    define_on_matrices,
    diagonal_mask,
    on_finite,
    reciprocal_or_zero,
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


def undefined_at_ties(vectors: Array, values: Array, *, at_zero: bool = False) -> Array:
    """The same vectors, with a derivative that is not finite for those whose value is repeated.

    Such vectors have no derivative. The rules leave out the infinite terms, which is right only for the first
    derivative of the values, and would be silently wrong for anything else.
    """
    fixed = stop_gradient(values)
    tied = (fixed[..., :, None] == fixed[..., None, :]).sum(axis=-1) > 1
    tied = tied | (fixed == 0) if at_zero else tied
    cusp = np.sqrt(np.where(tied, values - fixed, 1))
    return vectors + np.where(tied, cusp, 0)[..., None, :]


def _inverse_gaps(values: Array) -> Array:
    return reciprocal_or_zero(values[..., None, :] - values[..., :, None])


def _with_diagonal(matrix: Array, values: Array) -> Array:
    return matrix + np.where(diagonal_mask(matrix), values[..., None, :], 0)


def _skew(x: Array) -> Array:
    return x - adjoint(x)


@adjoint_rule(eigh)
def _(dy: Array, y: Array, a: Spec, *, lower: bool) -> Array:
    (values, v), (dvalues, dv) = eigh_parts(y), eigh_parts(dy)
    v = undefined_at_ties(v, values)
    return v @ _with_diagonal(0.5 * _inverse_gaps(values) * _skew(adjoint(v) @ dv), dvalues) @ adjoint(v)


@adjoint_rule(svd)
def _(dy: Array, y: Array, a: Spec, *, full: bool) -> Array:
    (u, s, v), (du, ds, dv) = svd_parts(y, a.shape, full), svd_parts(dy, a.shape, full)
    u, v, du, dv = (vectors[..., : s.shape[-1]] for vectors in (u, v, du, dv))
    u, v = (undefined_at_ties(vectors, s, at_zero=True) for vectors in (u, v))
    left, right = adjoint(u) @ du, adjoint(v) @ dv
    inverse_sums = reciprocal_or_zero(s[..., None, :] + s[..., :, None])
    turn = 0.5 * (_inverse_gaps(s) * _skew(left + right) + inverse_sums * _skew(left - right))
    inside, inverse = u @ _with_diagonal(turn, ds), reciprocal_or_zero(s)[..., None, :]
    if a.shape[-2] > a.shape[-1]:
        return (inside + (du - u @ left) * inverse) @ adjoint(v)
    if a.shape[-2] < a.shape[-1]:
        return inside @ adjoint(v) + (u * inverse) @ adjoint(dv - v @ right)
    return inside @ adjoint(v)


def _pinv(xp: Any, a: Array, rtol: float) -> Array:
    return xp.linalg.pinv(a, rtol=rtol)


pinv = define_on_matrices(
    "pinv", lambda a, rtol: ((*a.shape[:-2], a.shape[-1], a.shape[-2]), a.dtype), on_finite(_pinv)
)
"""The pseudo-inverse. Its rule holds the rank fixed, and takes the singular values below `rtol` for zeros."""


@adjoint_rule(pinv)
def _(dy: Array, y: Array, a: Array, *, rtol: float) -> Array:
    # Every product has a side of min(a.shape), so that a long, thin matrix stays cheap.
    if a.shape[-2] < a.shape[-1]:
        return transposed(_tall_pinv_rule(transposed(dy), transposed(y), transposed(a)))
    return _tall_pinv_rule(dy, y, a)


def _tall_pinv_rule(dy: Array, y: Array, a: Array) -> Array:
    left, right = adjoint(dy) @ (y @ adjoint(y)), y @ adjoint(dy)
    return left - a @ (y @ left) + adjoint(y) @ (right - right @ (y @ a) - adjoint(right))
