"""`numpy.linalg`: eigenvalues, singular values, and what is computed from them."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from adinterface import _primitives as p
from adinterface._compat.numpy import EighResult, EigResult, SVDResult
from adinterface._core.checks import assume, check
from adinterface._core.errors import trace_error
from adinterface._frontend.array.operands import fresh
from adinterface._frontend.array.registry import borrowed, implements
from adinterface._frontend.array.views import of_unknown_layout
from adinterface._frontend.functions.host_callbacks import on_stacks
from adinterface._frontend.functions.linalg import common, completed, matrices, of_matrices, results
from adinterface._libraries import Array, Spec, complex_dtype
from adinterface._primitives.linalg import inverse
from adinterface._primitives.matrices import adjoint, diagonal, diagonal_mask
from adinterface._primitives.matrices import hermitian as mirrored
from adinterface._primitives.spectral import eigh_parts, svd_parts, undefined_at_ties

_UNSET: Any = object()


def succeeded(result: Array, message: str) -> Array:
    """The result of a kernel or a host callback that gives NaN where NumPy or SciPy raises."""
    check(result == result, lambda: LinAlgError(message))
    return result


def _keeping_real(row: Array) -> Array:
    """Factors of 1 whose derivatives keep each element of a row real, as LAPACK leaves them."""
    real = p.stop_gradient(row.real)
    turned = np.where(real == 0, 1, row * np.sign(real))
    return np.conj(turned) / np.abs(turned)


def _eigenpairs(x: Array, triangle: str) -> tuple[Array, Array]:
    if triangle.upper() not in ("L", "U"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    lower = triangle.upper() == "L"
    values, vectors = eigh_parts(p.eigh(mirrored(x, lower), lower=lower))
    return succeeded(values, "Eigenvalues did not converge"), vectors


@of_matrices(np.linalg.eigvalsh, square=True)
def eigvalsh(a: Array, UPLO: str = "L") -> Array:
    return fresh(_eigenpairs(a, UPLO)[0])


@of_matrices(np.linalg.eigh, square=True)
def eigh(a: Array, UPLO: str = "L") -> Any:
    values, vectors = _eigenpairs(a, UPLO)
    vectors = undefined_at_ties(vectors, values)
    if vectors.dtype.kind == "c":
        row = vectors[..., :1, :] if UPLO.upper() == "L" else vectors[..., -1:, :]
        vectors = vectors * _keeping_real(row)
    return EighResult(*results(values, vectors))


def _triplets(x: Array, full: bool = False) -> tuple[Array, Array, Array]:
    u, s, v = svd_parts(p.svd(x, full=full), x.shape, full)
    # A singular value of zero is a kink, as in abs.
    return u, np.abs(succeeded(s, "SVD did not converge")), v


@of_matrices(np.linalg.svdvals)
def svdvals(x: Array, /) -> Array:
    return _triplets(x)[1]


def _hermitian_svd(a: Array, compute_uv: bool) -> Any:
    values, vectors = eigh(a) if compute_uv else (eigvalsh(a), None)
    order = np.argsort(np.abs(values), axis=-1)[..., ::-1]
    values = np.take_along_axis(values, order, axis=-1)
    if not compute_uv:
        return np.abs(values)
    u = np.take_along_axis(vectors, order[..., None, :], axis=-1)
    vh = adjoint(np.where(values[..., None, :] < 0, -u, u))
    return SVDResult(u, np.abs(values), of_unknown_layout(vh))


@of_matrices(np.linalg.svd)
def svd(a: Array, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    if hermitian:
        return _hermitian_svd(a, compute_uv)
    if not compute_uv:
        return svdvals(a)
    rows, columns = a.shape[-2:]
    least = min(rows, columns)
    whole_u, s, whole_v = _triplets(a, bool(full_matrices) and rows != columns)
    # At a zero singular value, the vector in the larger space is one of many.
    u = undefined_at_ties(whole_u[..., :least], s, at_zero=rows > columns or a.dtype.kind == "c")
    v = undefined_at_ties(whole_v[..., :least], s, at_zero=rows < columns or a.dtype.kind == "c")
    if a.dtype.kind == "c":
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


@implements(np.linalg.pinv)
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = _UNSET) -> Array:
    x = mirrored(matrices(a, square=True), True) if hermitian else matrices(a)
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


_numpys_rank = borrowed(np.linalg.matrix_rank)


@implements(np.linalg.matrix_rank)
def matrix_rank(A: Array, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Array:
    x = p.stop_gradient(A)
    # For a vector NumPy makes a Python integer, which a traced body could not.
    if x.ndim < 2 and (tol is None or rtol is None):
        return np.any(x != 0).astype(int)
    return _numpys_rank(x, tol, hermitian, rtol=rtol)


# Matrices that are not Hermitian.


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


def is_made_real(x: Array, values: Array) -> bool:
    """Whether this release of NumPy would give the complex eigenvalues or roots of `x` as real numbers."""
    return x.dtype.kind != "c" and _numpy_gives_real() and bool(np.all(values.imag == 0))


def require_finite(x: Array) -> Array:
    check(np.isfinite(x), lambda: LinAlgError("Array must not contain infs or NaNs"))
    return x


@implements(np.linalg.eigvals)
def eigvals(a: Any) -> Array:
    w = eigenvalues(x := require_finite(matrices(a, square=True)))
    return fresh(w.real) if is_made_real(x, w) else w


@implements(np.linalg.eig)
def eig(a: Any) -> Any:
    w, v = eigenvalues(x := require_finite(matrices(a, square=True))), eigenvectors(x)
    return EigResult(fresh(w.real), fresh(v.real)) if is_made_real(x, w) else EigResult(w, v)
