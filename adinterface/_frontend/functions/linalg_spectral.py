"""`numpy.linalg`: eigenvalues, singular values, and what is computed from them."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from adinterface import _primitives as p
from adinterface._compat.numpy import EighResult, SVDResult
from adinterface._core.checks import assume, check
from adinterface._core.errors import trace_error
from adinterface._frontend.array.operands import as_array, as_inexact, fresh
from adinterface._frontend.array.registry import implements
from adinterface._frontend.array.views import of_unknown_layout
from adinterface._frontend.functions.linalg_solving import common, completed, identities, matrices, results
from adinterface._libraries import Array, real_dtype
from adinterface._primitives.matrices import adjoint, hermitian
from adinterface._primitives.spectral import eigh_parts, svd_parts, undefined_at_ties

_UNSET: Any = object()


def _no_values(x: Array) -> Array:
    return np.zeros_like(x, real_dtype(x.dtype), shape=(*x.shape[:-2], min(x.shape[-2:])))


def _converged(values: Array, what: str) -> Array:
    check(values == values, lambda: LinAlgError(f"{what} did not converge"))
    return values


def _keeping_real(row: Array) -> Array:
    """Factors of 1 whose derivatives keep each element of a row real, as LAPACK leaves them."""
    real = p.stop_gradient(row.real)
    turned = np.where(real == 0, 1, row * np.sign(real))
    return np.conj(turned) / np.abs(turned)


def _eigenpairs(a: Any, triangle: str) -> tuple[Array, Array]:
    if triangle.upper() not in ("L", "U"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    x, lower = matrices(a, square=True), triangle.upper() == "L"
    if not x.size:
        return _no_values(x), x
    values, vectors = eigh_parts(p.eigh(hermitian(x, lower), lower=lower))
    return _converged(values, "Eigenvalues"), vectors


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: str = "L") -> Array:
    return fresh(_eigenpairs(a, UPLO)[0])


@implements(np.linalg.eigh)
def eigh(a: Any, UPLO: str = "L") -> Any:
    values, vectors = _eigenpairs(a, UPLO)
    vectors = undefined_at_ties(vectors, values)
    if vectors.dtype.kind == "c":
        vectors = vectors * _keeping_real(
            vectors[..., :1, :] if UPLO.upper() == "L" else vectors[..., -1:, :]
        )
    return EighResult(*results(values, vectors))


def _triplets(x: Array, full: bool = False) -> tuple[Array, Array, Array]:
    u, s, v = svd_parts(p.svd(x, full=full), x.shape, full)
    # A singular value of zero is a kink, as in abs.
    return u, np.abs(_converged(s, "SVD")), v


@implements(np.linalg.svdvals)
def svdvals(x: Any, /) -> Array:
    x = matrices(x)
    return _triplets(x)[1] if x.size else _no_values(x)


def _hermitian_svd(a: Any, compute_uv: bool) -> Any:
    values, vectors = eigh(a) if compute_uv else (eigvalsh(a), None)
    order = np.argsort(np.abs(values), axis=-1)[..., ::-1]
    values = np.take_along_axis(values, order, axis=-1)
    if not compute_uv:
        return np.abs(values)
    u = np.take_along_axis(vectors, order[..., None, :], axis=-1)
    vh = adjoint(np.where(values[..., None, :] < 0, -u, u))
    return SVDResult(u, np.abs(values), of_unknown_layout(vh))


@implements(np.linalg.svd)
def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    if hermitian:
        return _hermitian_svd(a, compute_uv)
    if not compute_uv:
        return svdvals(a)
    x = matrices(a)
    rows, columns = x.shape[-2:]
    least = min(rows, columns)
    if not x.size:
        left, right = (rows, columns) if full_matrices else (least, least)
        return SVDResult(identities(x, rows, left), _no_values(x), identities(x, right, columns))
    whole_u, s, whole_v = _triplets(x, bool(full_matrices) and rows != columns)
    # At a zero singular value, the vector in the larger space is one of many.
    u = undefined_at_ties(whole_u[..., :least], s, at_zero=rows > columns or x.dtype.kind == "c")
    v = undefined_at_ties(whole_v[..., :least], s, at_zero=rows < columns or x.dtype.kind == "c")
    if x.dtype.kind == "c":
        phases = _keeping_real((v if rows >= columns else u)[..., :1, :])
        u, v = u * phases, v * phases
    u, v = completed(u, whole_u[..., least:]), completed(v, whole_v[..., least:])
    return SVDResult(*results(u, s, adjoint(v)))


def _rounding_level(x: Array) -> float:
    return float(max(x.shape[-2:]) * float(np.finfo(x.dtype).eps))


def _cutoff(value: Any) -> float:
    if np.ndim(value):
        raise trace_error(
            "The cutoff of singular values is an array", "Pass one number, or loop over the matrices."
        )
    return float(value)


def _pseudo_inverse(x: Array, rtol: float) -> Array:
    if not x.size:
        return fresh(adjoint(x))
    check(np.isfinite(x), lambda: LinAlgError("SVD did not converge"))
    if rtol > max(_rounding_level(x), 1e-15):
        # The rule of pinv takes what is cut off for zero, so it is taken out first.
        u, s, v = _triplets(x)
        x = x - (u * np.where(s > rtol * s[..., :1], 0, s)[..., None, :]) @ adjoint(v)
    return p.pinv(x, rtol=rtol)


def _from_lower_triangle(a: Any) -> Array:
    return hermitian(matrices(a, square=True), True)


@implements(np.linalg.pinv)
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = _UNSET) -> Array:
    x = _from_lower_triangle(a) if hermitian else matrices(a)
    if rcond is not None and rtol is not _UNSET:
        raise ValueError("`rtol` and `rcond` can't be both set.")
    if rcond is None:
        rcond = 1e-15 if rtol is _UNSET else _rounding_level(x) if rtol is None else rtol
    return _pseudo_inverse(x, _cutoff(rcond))


@implements(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Array, Array, Array, Array]:
    a, b = common(a, b)
    if a.ndim != 2 or b.ndim not in (1, 2):
        rank = a.ndim if a.ndim != 2 else b.ndim
        raise LinAlgError(f"{rank}-dimensional array given. Array must be two-dimensional")
    if len(a) != len(b):
        raise LinAlgError("Incompatible dimensions")
    rtol = _rounding_level(a) if rcond is None else _cutoff(rcond)
    rtol = rtol if 0 < rtol < 1 else float(np.finfo(a.dtype).eps) / 2  # As LAPACK does.
    x, s = _pseudo_inverse(matrices(a), rtol) @ b, svdvals(a)
    rank = (s > rtol * s[:1]).sum().astype(np.int32)
    if len(a) > a.shape[1] and assume(rank == a.shape[1]):
        misfit = b - a @ x
        return x, np.atleast_1d((misfit * np.conj(misfit)).real.sum(axis=0)), rank, s
    return x, np.zeros_like(s, shape=(0,)), rank, s


@implements(np.polyfit)
def polyfit(x: Any, y: Any, deg: int, rcond: Any = None, *, w: Any = None) -> Array:
    x, y = as_inexact(x), as_inexact(y)
    if deg < 0:
        raise ValueError("expected deg >= 0")
    if x.ndim != 1 or not x.size or y.ndim not in (1, 2) or len(x) != len(y):
        raise TypeError(f"expected a vector x and as many rows in y, not the shapes {x.shape} and {y.shape}")
    powers = np.vander(x, int(deg) + 1)
    if w is not None:
        weights = as_inexact(w)
        if weights.shape != x.shape:
            raise TypeError("expected w and y to have the same length")
        powers, y = powers * weights[:, None], (y.T * weights).T
    scales = np.linalg.norm(powers, axis=0)
    scaled = lstsq(powers / scales, y, len(x) * np.finfo(x.dtype).eps if rcond is None else rcond)[0]
    return (scaled.T / scales).T


@implements(np.linalg.matrix_rank)
def matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Array:
    if tol is not None and rtol is not None:
        raise ValueError("`tol` and `rtol` can't be both set.")
    x = p.stop_gradient(as_array(A))
    if x.ndim < 2:
        return np.any(x != 0).astype(int)
    s = svd(x, compute_uv=False, hermitian=hermitian)
    if tol is not None:
        return (s > as_array(tol)[..., None]).sum(axis=-1)
    rtol = _rounding_level(matrices(x)) if rtol is None else as_array(rtol)[..., None]
    return (s > s[..., :1] * rtol).sum(axis=-1)
