"""`numpy.linalg`: linear systems, determinants, and the Cholesky and QR factorisations."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from adinterface import _primitives as p
from adinterface._compat.numpy import QRResult, SlogdetResult
from adinterface._core.checks import check
from adinterface._core.errors import trace_error
from adinterface._frontend.array.operands import as_array, as_inexact, fresh, promote
from adinterface._frontend.array.registry import borrow, implements
from adinterface._libraries import Array, Shape, real_dtype
from adinterface._primitives.linalg import inverse, qr_parts
from adinterface._primitives.matrices import adjoint, diagonal, hermitian


def matrices(a: Any, *, square: bool = False) -> Array:
    """A stack of matrices in a dtype that LAPACK has, with NumPy's errors."""
    x = as_inexact(a)
    if x.ndim < 2:
        raise LinAlgError(f"{x.ndim}-dimensional array given. Array must be at least two-dimensional")
    if square and x.shape[-1] != x.shape[-2]:
        raise LinAlgError("Last 2 dimensions of the array must be square")
    if x.dtype.char not in "fdFD":
        raise TypeError(f"array type {x.dtype.name} is unsupported in linalg")
    return x


def common(*operands: Any) -> list[Array]:
    """Operands in the dtype that `numpy.linalg` gives them together, where an integer counts as float64."""
    return promote(*map(as_inexact, operands), weak=False)


def results(*parts: Array) -> list[Array]:
    """Parts of one packed array as arrays of their own."""
    return [fresh(part) if part.shape else part[()] for part in parts]


def identities(like: Array, rows: int, columns: int) -> Array:
    """A stack of identity matrices with the leading axes of `like`."""
    return np.zeros_like(like, shape=(*like.shape[:-2], rows, columns)) + np.eye(
        rows, columns, dtype=like.dtype
    )


def _is_finite(x: Array) -> Array:
    return p.min(np.isfinite(x), axes=(x.ndim - 2, x.ndim - 1))


def _succeeded(result: Array, message: str, *inputs: Array) -> Array:
    """Raise where finite matrices gave a result that is not. NumPy lets NaN pass through."""
    given = functools.reduce(p.bitwise_and, map(_is_finite, inputs))
    check(p.bitwise_or(p.bitwise_invert(given), _is_finite(result)), lambda: LinAlgError(message))
    return result


def _stacked(x: Array, batch: Shape) -> Array:
    return x if x.shape[:-2] == batch else p.broadcast_to(x, shape=batch + x.shape[-2:])


def solve_with(primitive: p.Primitive, a: Any, b: Any, **params: Any) -> Array:
    """A solver of stacks of matrices, with the broadcasting and the errors of `np.linalg.solve`."""
    a, b = common(matrices(a, square=True), b)
    if not b.ndim or b.shape[-min(b.ndim, 2)] != a.shape[-1]:
        raise ValueError(f"solve: the shapes {a.shape} and {b.shape} have a mismatch in their core dimension")
    if b.ndim == 1:
        return fresh(solve_with(primitive, a, b[:, None], **params)[..., 0])
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    if not a.size or not b.size:
        return np.zeros_like(b, shape=batch + b.shape[-2:])
    if a.ndim == 2 and batch:
        # One factorisation serves every right-hand side.
        columns = np.moveaxis(b, -2, 0)
        solved = solve_with(primitive, a, columns.reshape(len(a), -1), **params)
        return fresh(np.moveaxis(solved.reshape(columns.shape), 0, -2))
    x = primitive(_stacked(a, batch), _stacked(b, batch), **params)
    if primitive is p.solve:
        return _succeeded(x, "Singular matrix", a, b)
    check(diagonal(a) != 0, lambda: LinAlgError("Singular matrix: its diagonal holds a zero"))
    return x


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Array:
    return solve_with(p.solve, a, b)


@implements(np.linalg.inv)
def inv(a: Any) -> Array:
    x = matrices(a, square=True)
    return _succeeded(inverse(x), "Singular matrix", x) if x.size else fresh(x)


@implements(np.linalg.tensorsolve)
def tensorsolve(a: Any, b: Any, axes: Any = None) -> Array:
    a, b = as_array(a), as_array(b)
    if axes is not None:
        a = np.moveaxis(a, axes, range(-len(axes), 0))
    shape = a.shape[b.ndim :]
    size = math.prod(shape)
    if a.size != size**2:
        raise LinAlgError(
            "Input arrays must satisfy the requirement prod(a.shape[b.ndim:]) == prod(a.shape[:b.ndim])"
        )
    return solve(a.reshape(size, size), b.ravel()).reshape(shape)


@implements(np.linalg.det)
def det(a: Any) -> Array:
    x = matrices(a, square=True)
    return p.det(x) if x.size else np.ones_like(x, shape=x.shape[:-2])[()]


@implements(np.linalg.slogdet)
def slogdet(a: Any) -> Any:
    x = matrices(a, square=True)
    if not x.size:
        return SlogdetResult(det(x), np.zeros_like(x, real_dtype(x.dtype), shape=x.shape[:-2])[()])
    packed = p.slogdet(x)
    sign = packed[..., 0] if x.dtype.kind == "c" else p.stop_gradient(packed[..., 0])
    return SlogdetResult(*results(sign, packed[..., 1].real))


@implements(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: bool = False) -> Array:
    x = hermitian(matrices(a, square=True), not upper)
    if not x.size:
        return x
    factor = _succeeded(p.cholesky(x), "Matrix is not positive definite", x)
    return adjoint(factor) if upper else factor


def completed(basis: Array, rest: Array) -> Array:
    """Orthonormal columns joined by the `rest` of a unitary matrix, which turn as little as they can.

    Only the span of `rest` is defined by `basis`, so only a function of that span has a derivative.
    """
    if not rest.shape[-1]:
        return basis
    fixed, rest = p.stop_gradient(basis), p.stop_gradient(rest)
    overlap = adjoint(basis) @ fixed + np.eye(basis.shape[-1], dtype=basis.dtype)
    rest = rest - (basis + fixed) @ p.solve(overlap, adjoint(basis) @ rest)
    return np.concatenate([basis, rest], axis=-1)


@implements(np.linalg.qr)
def qr(a: Any, mode: str = "reduced") -> Any:
    if mode in ("raw", "e", "economic", "f", "full"):
        raise trace_error(f"np.linalg.qr has no rule for mode={mode!r}", 'Use "reduced", "complete" or "r".')
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f"Unrecognized mode '{mode}'")
    x = matrices(a)
    rows, columns = x.shape[-2:]
    least = min(rows, columns)
    if not x.size:
        inner = rows if mode == "complete" else least
        q, r = identities(x, rows, inner), identities(x, inner, columns)
        return r if mode == "r" else QRResult(q, r)
    q, r = qr_parts(p.qr(x[..., :least], complete=False))
    if columns > rows:
        r = np.concatenate([r, adjoint(q) @ x[..., least:]], axis=-1)
    elif columns < rows and mode == "complete":
        q = completed(q, p.qr(p.stop_gradient(x), complete=True)[..., least:])
        r = np.concatenate([r, np.zeros_like(x[..., least:, :])], axis=-2)
    return fresh(r) if mode == "r" else QRResult(*results(q, r))


borrow(np.linalg, "matrix_power tensorinv")
