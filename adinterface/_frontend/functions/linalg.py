"""`numpy.linalg`: linear systems, determinants, the Cholesky and QR factorisations, and norms."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.linalg import LinAlgError

from adinterface import _primitives as p
from adinterface._compat.numpy import QRResult, SlogdetResult
from adinterface._core.checks import check
from adinterface._core.errors import trace_error
from adinterface._core.magnitudes import as_root
from adinterface._core.traced import TracedArray, activity
from adinterface._frontend.array.operands import as_array, as_inexact, fresh, promote
from adinterface._frontend.array.registry import borrow, borrowed, implements
from adinterface._frontend.functions.ufuncs import squared_magnitude
from adinterface._libraries import Array, Shape, real_dtype
from adinterface._primitives.elementwise import stop_gradient
from adinterface._primitives.half import in_single
from adinterface._primitives.linalg import inverse, qr_parts
from adinterface._primitives.matrices import adjoint, diagonal, hermitian

_Rule: TypeAlias = Callable[..., Any]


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


def of_matrices(function: Callable[..., Any], *, square: bool = False) -> Callable[[_Rule], _Rule]:
    """`implements`, for a rule whose first argument is checked by `matrices` and is not empty."""

    def declare(rule: _Rule) -> _Rule:
        @implements(function)
        @functools.wraps(rule)
        def checked(a: Array, *args: Any, **keywords: Any) -> Any:
            x = matrices(a, square=square)
            if x.size:
                return rule(x, *args, **keywords)
            # With no element there is no derivative either, so NumPy itself answers.
            found = function(np.empty(x.shape, x.dtype), *args, **keywords)
            parts = found if isinstance(found, tuple) else [found]
            traced = results(*(np.full_like(x, part, part.dtype, shape=part.shape) for part in parts))
            return type(found)(*traced) if isinstance(found, tuple) else traced[0]

        return checked

    return declare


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


@of_matrices(np.linalg.inv, square=True)
def inv(a: Array) -> Array:
    return _succeeded(inverse(a), "Singular matrix", a)


@implements(np.linalg.tensorsolve)
def tensorsolve(a: Array, b: Array, axes: Any = None) -> Array:
    if axes is not None:
        a = np.moveaxis(a, axes, range(-len(axes), 0))
    shape = a.shape[b.ndim :]
    size = math.prod(shape)
    if a.size != size**2:
        raise LinAlgError(
            "Input arrays must satisfy the requirement prod(a.shape[b.ndim:]) == prod(a.shape[:b.ndim])"
        )
    return solve(a.reshape(size, size), b.ravel()).reshape(shape)


@of_matrices(np.linalg.det, square=True)
def det(a: Array) -> Array:
    return p.det(a)


@of_matrices(np.linalg.slogdet, square=True)
def slogdet(a: Array) -> Any:
    packed = p.slogdet(a)
    sign = packed[..., 0] if a.dtype.kind == "c" else p.stop_gradient(packed[..., 0])
    return SlogdetResult(*results(sign, packed[..., 1].real))


@of_matrices(np.linalg.cholesky, square=True)
def cholesky(a: Array, /, *, upper: bool = False) -> Array:
    x = hermitian(a, not upper)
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


@of_matrices(np.linalg.qr)
def qr(a: Array, mode: str = "reduced") -> Any:
    if mode in ("raw", "e", "economic", "f", "full"):
        raise trace_error(f"np.linalg.qr has no rule for mode={mode!r}", 'Use "reduced", "complete" or "r".')
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f"Unrecognized mode '{mode}'")
    rows, columns = a.shape[-2:]
    least = min(rows, columns)
    q, r = qr_parts(p.qr(a[..., :least], complete=False))
    if columns > rows:
        r = np.concatenate([r, adjoint(q) @ a[..., least:]], axis=-1)
    elif columns < rows and mode == "complete":
        q = completed(q, p.qr(p.stop_gradient(a), complete=True)[..., least:])
        r = np.concatenate([r, np.zeros_like(a[..., least:, :])], axis=-2)
    return fresh(r) if mode == "r" else QRResult(*results(q, r))


# Norms.


def _root(total: Array, order: float) -> Array:
    """`total ** (1 / order)`, with a derivative of zero at zero, as abs has."""
    is_zero = total <= 0  # Unlike ==, this gives way when ties are broken.
    return np.where(is_zero, 0, np.where(is_zero, 1, total) ** (1 / order))[()]


@in_single
def _euclidean(x: Array, axis: Any, keepdims: bool) -> Array:
    total = squared_magnitude(x).sum(axis=axis, keepdims=keepdims)
    return as_root(_root(total, 2), lambda _: total, x, kind=("norm", axis, keepdims))


def _of_any_order(x: Array, order: Array, axis: Any, keepdims: bool) -> Array:
    """A power below one has an infinite slope at zero, and a negative one makes the norm zero."""
    is_zero = x == 0
    total = np.where(is_zero, 0, np.where(is_zero, 1, np.abs(x)) ** order).sum(axis=axis, keepdims=keepdims)
    return _root(np.where((order < 0) & is_zero.any(axis=axis, keepdims=keepdims), 0, total), order)


@implements(np.linalg.vector_norm)
@in_single
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Array:
    x = as_inexact(x)
    if isinstance(ord, str):
        raise ValueError(f"Invalid norm order '{ord}' for vectors")
    if type(ord) is TracedArray and activity(ord):
        what = "A norm of order 0 or infinity has no derivative in its order"
        check(np.isfinite(ord) & (ord != 0), lambda: trace_error(what, "Pass ad.stop_gradient(ord)."))
        return _of_any_order(x, p.cast(as_array(ord), real_dtype(x.dtype)), axis, keepdims)
    if ord is None or ord == 2:
        return _euclidean(x, axis, keepdims)
    order, sizes = float(ord), np.abs(x)
    if order == math.inf:
        return (np.max if sizes.size else np.sum)(sizes, axis=axis, keepdims=keepdims)
    if order == -math.inf:
        return sizes.min(axis=axis, keepdims=keepdims)
    if order in (0, 1):
        return (sizes if order else (x != 0).astype(sizes.dtype)).sum(axis=axis, keepdims=keepdims)
    if order > 1:
        return _root((sizes**order).sum(axis=axis, keepdims=keepdims), order)
    return _of_any_order(x, order, axis, keepdims)


_numpys_norm = borrowed(np.linalg.norm)


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    x = as_inexact(x)
    if axis is None and ord is None:
        return _euclidean(x, None, keepdims)
    axes = tuple(range(x.ndim)) if axis is None else axis if type(axis) is tuple else (operator.index(axis),)
    if len(axes) == 1:
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) == 2 and ord in (None, "fro", "f"):
        return _euclidean(x, axes, keepdims)
    # The other norms of matrices take no root, so NumPy's own formulas have the right derivatives.
    return p.cast(_numpys_norm(x, ord, axes, keepdims), real_dtype(x.dtype))


@implements(np.linalg.cond)
def cond(x: Any, p: Any = None) -> Array:
    x = matrices(x)
    if not math.prod(x.shape[-2:]):
        raise LinAlgError("cond is not defined on empty arrays")
    if p not in (None, 2, -2):
        is_singular = np.linalg.slogdet(stop_gradient(x)).sign == 0
        inverse = inv(np.where(is_singular[..., None, None], np.eye(x.shape[-1], dtype=x.dtype), x))
        return np.where(is_singular, math.inf, norm(x, p, (-2, -1)) * norm(inverse, p, (-2, -1)))[()]
    s = np.linalg.svdvals(x)
    high, low = s.max(axis=-1), s.min(axis=-1)
    above, below = (low, high) if p == -2 else (high, low)
    return np.where(below == 0, math.inf, above / np.where(below == 0, 1, below))[()]


borrow(np.linalg, "cross diagonal matmul matrix_norm matrix_transpose multi_dot outer tensordot trace vecdot")
borrow(np.linalg, "matrix_power tensorinv")
