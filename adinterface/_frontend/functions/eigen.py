"""The eigenvalues of matrices that are not Hermitian, and the roots of polynomials."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from adinterface import _primitives as p
from adinterface._compat.numpy import EigResult
from adinterface._core.checks import check
from adinterface._frontend.array.operands import as_inexact, fresh
from adinterface._frontend.array.registry import implements
from adinterface._frontend.functions.host_callbacks import on_stacks
from adinterface._frontend.functions.linalg_solving import matrices
from adinterface._libraries import Array, Spec, complex_dtype
from adinterface._primitives.linalg import inverse
from adinterface._primitives.matrices import diagonal, diagonal_mask


def as_dtype_of(cotangent: Array, x: Array) -> Array:
    """The cotangent of `x`, from that of `x` as a complex array."""
    return cotangent if x.dtype.kind == "c" else cotangent.real


def _basis(w: Array, v: Array) -> tuple[Array, Array]:
    """The inverse of the eigenvectors, and the reciprocals of the gaps: NaN where rounding decides them."""
    left, gaps = inverse(v), w[..., None, :] - w[..., :, None]
    condition = np.max(np.abs(p.stop_gradient(left)), axis=-1, keepdims=True)
    noise = 100 * np.finfo(w.dtype).eps * np.max(np.abs(p.stop_gradient(w)), axis=-1)[..., None, None]
    is_tied = (np.abs(p.stop_gradient(gaps)) <= noise * condition) & ~diagonal_mask(v)
    is_defective = is_tied.any(axis=-1, keepdims=True) & (condition > np.finfo(w.dtype).eps ** -0.3)
    reciprocals = np.where(is_tied, math.nan, 1) / np.where(diagonal_mask(v) | is_tied, 1, gaps)
    return left * np.where(is_defective, math.nan, 1), np.where(diagonal_mask(v), 0, reciprocals)


def _push_vectors(da: Array, v: Array, a: Array) -> Array:
    left, reciprocals = _basis(eigenvalues(a), v)
    dv = v @ (reciprocals * (left @ da @ v))
    # LAPACK gives each vector a length of one, and makes its largest element real.
    fixed = p.stop_gradient(v)
    size = np.abs(fixed.real) - 4 * np.abs(np.sign(fixed.imag))
    is_real = np.arange(v.shape[-1])[:, None] == np.argmax(size, axis=-2, keepdims=True)
    turn = np.sum(np.where(is_real, dv.imag, 0), -2) / np.sum(np.where(is_real, v.real, 0), -2)
    return p.cast(dv - v * (np.sum((np.conj(v) * dv).real, -2) + 1j * turn)[..., None, :], v.dtype)


def _push_values(da: Array, w: Array, a: Array) -> Array:
    v = eigenvectors(a)
    return p.cast(diagonal(_basis(w, v)[0] @ da @ v), w.dtype)


def _pull_values(dw: Array, w: Array, a: Array) -> Array:
    v = eigenvectors(a)
    return p.cast(as_dtype_of(((v * dw[..., None, :]) @ _basis(w, v)[0]).mT, a), a.dtype)


# They are apart so that vectors with no derivative do not spoil that of the values.
eigenvalues = on_stacks(
    "eigvals",
    lambda a: np.linalg.eig(a)[0],
    [2],
    lambda a: [Spec(a.shape[:1], complex_dtype(a.dtype))],
    pull=_pull_values,
    push=_push_values,
)
eigenvectors = on_stacks(
    "eig",
    lambda a: np.linalg.eig(a)[1],
    [2],
    lambda a: [Spec(a.shape, complex_dtype(a.dtype))],
    push=_push_vectors,
)


@functools.cache
def _numpy_gives_real() -> bool:
    return bool(np.linalg.eigvals(np.eye(1)).dtype.kind == "f")


def _is_made_real(x: Array, values: Array) -> bool:
    return x.dtype.kind != "c" and _numpy_gives_real() and bool(np.all(values.imag == 0))


def _not_finite() -> LinAlgError:
    return LinAlgError("Array must not contain infs or NaNs")


def _checked(a: Any) -> Array:
    x = matrices(a, square=True)
    check(np.isfinite(x), _not_finite)
    return x


@implements(np.linalg.eigvals)
def eigvals(a: Any) -> Array:
    w = eigenvalues(x := _checked(a))
    return fresh(w.real) if _is_made_real(x, w) else w


@implements(np.linalg.eig)
def eig(a: Any) -> Any:
    w, v = eigenvalues(x := _checked(a)), eigenvectors(x)
    return EigResult(fresh(w.real), fresh(v.real)) if _is_made_real(x, w) else EigResult(w, v)


def _root_slopes(r: Array, c: Array) -> Array:
    """The Jacobian of the roots in the coefficients: minus each power, over the polynomial's slope."""
    degree, powers = c.shape[-1] - 1, [np.ones_like(r)]
    for _ in range(degree):
        powers.append(powers[-1] * r)
    stacked, counts = np.stack(powers[::-1], -1), np.arange(degree, 0, -1).astype(c.dtype)
    return -stacked / np.sum(stacked[..., 1:] * (counts * c[..., :-1])[..., None, :], -1, keepdims=True)


# A leading zero takes a root away to infinity, but the others still move with that coefficient.
_roots = on_stacks(
    "roots",
    lambda c, count: np.resize(np.roots(c), count),
    [1],
    lambda c, count: [Spec((count,), complex_dtype(c.dtype))],
    pull=lambda dr, r, c, count: as_dtype_of(np.sum(dr[..., None] * _root_slopes(r, c), -2), c),
    push=lambda dc, r, c, count: np.sum(_root_slopes(r, c) * dc[..., None, :], -1),
)


@implements(np.roots)
def roots(p: Any) -> Array:
    c = np.atleast_1d(as_inexact(p))
    if c.ndim != 1:
        raise ValueError("Input must be a rank-1 array.")
    check(np.isfinite(c), _not_finite)
    count = len(c) - 1
    for coefficient in c:
        if coefficient != 0:
            break
        count -= 1
    if count < 1:
        return np.zeros_like(c, float, shape=0)
    r = _roots(c, count=count)
    return fresh(r.real) if _is_made_real(c, r) else r


@implements(np.poly)
def poly(seq_of_zeros: Any) -> Array:
    zeros = np.atleast_1d(as_inexact(seq_of_zeros))
    if zeros.ndim == 2 and zeros.shape[0] == zeros.shape[1] != 0:
        return _characteristic(zeros)
    if zeros.ndim != 1:
        raise ValueError("input must be 1d or non-empty square 2d array.")
    if not len(zeros):
        return 1.0
    c = np.ones_like(zeros, shape=1)
    for zero in zeros:
        c = np.pad(c, (0, 1)) - zero * np.pad(c, (1, 0))
    is_real = c.dtype.kind == "c" and np.all(np.sort(zeros) == np.sort(np.conj(zeros)))
    return fresh(c.real) if is_real else c


def _pull_characteristic(dc: Array, c: Array, a: Array) -> Array:
    # The coefficients of the adjugate, by Horner's rule. Unlike eigenvalues, they are smooth at a tie.
    term = identity = np.eye(a.shape[-1], dtype=a.dtype)
    total = np.zeros_like(a)
    for k in range(1, c.shape[-1]):
        total, term = total - dc[..., k, None, None] * term, a @ term + c[..., k, None, None] * identity
    return total.mT


_characteristic = on_stacks(
    "poly", np.poly, [2], lambda a: [Spec((a.shape[0] + 1,), a.dtype)], pull=_pull_characteristic
)
