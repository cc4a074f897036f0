"""Polynomials, as vectors of coefficients with the highest power first."""

from __future__ import annotations

from typing import Any

import numpy as np

from adinterface import _primitives as p
from adinterface._core.checks import assume
from adinterface._core.scope import request_cross_check
from adinterface._frontend.array.operands import as_array, as_inexact, fresh, promote
from adinterface._frontend.array.registry import borrow, computes, implements
from adinterface._frontend.functions.eigen import as_dtype_of, is_made_real, require_finite
from adinterface._frontend.functions.host_callbacks import is_active, on_stacks
from adinterface._frontend.functions.joining import concatenate
from adinterface._libraries import Array, Spec, complex_dtype
from adinterface._primitives.reductions import INDEX


def _coefficients(polynomial: Any) -> Array:
    return np.atleast_1d(as_array(polynomial))


def trimmed(c: Any, name: str) -> Any:
    """Coefficients without their leading zeros, as NumPy leaves them, unless those may have derivatives.

    Then they stay, which is the same polynomial. A program that can tell is caught by the check of its value.
    """
    if is_active(c):
        if len(c) > 1 and not assume(c[0] != 0):
            request_cross_check(
                f"kept a leading coefficient of zero that {name} drops", "Do not rely on the length there."
            )
        return c
    start = 0
    while start < len(c) - 1 and c[start] == 0:
        start += 1
    return c[start:]


@implements(np.polymul)
def polymul(a1: Any, a2: Any) -> Array:
    return np.convolve(*(trimmed(_coefficients(a), "np.polymul") for a in (a1, a2)))


@implements(np.polydiv)
def polydiv(u: Any, v: Any) -> tuple[Array, Array]:
    rest, divisor = (x + 0.0 for x in promote(_coefficients(u), _coefficients(v), weak=False))
    quotient = []
    while len(rest) >= len(divisor):
        quotient.append(rest[0] / divisor[0])
        rest = (rest - quotient[-1] * np.pad(divisor, (0, len(rest) - len(divisor))))[1:]
    zero = np.zeros_like(rest, shape=1)
    # NumPy drops the leading coefficients of the remainder that are nearly zero.
    while len(rest) > 1 and abs(rest[0]) <= 1e-8:
        if is_active(rest):
            request_cross_check(
                "kept a leading coefficient of zero that np.polydiv drops", "Do not rely on the length there."
            )
            break
        rest = rest[1:]
    return np.stack(quotient) if quotient else zero, rest if len(rest) else 0 * np.sum(
        np.stack(quotient), keepdims=True
    )


@computes(np.vander)
def vander(x: Array, N: int | None = None, increasing: bool = False) -> Array:
    if x.ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    columns = len(x) if N is None else N
    x = p.cast(x, np.promote_types(x.dtype, INDEX))
    powers = np.cumprod(np.where(np.arange(columns) == 0, 1, x[:, None]), 1)
    return powers if increasing else powers[:, ::-1]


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
    rcond = len(x) * np.finfo(x.dtype).eps if rcond is None else rcond
    return (np.linalg.lstsq(powers / scales, y, rcond)[0].T / scales).T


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
    require_finite(c)
    count = len(c) - 1
    for coefficient in c:
        if coefficient != 0:
            break
        count -= 1
    if count < 1:
        return np.zeros_like(c, float, shape=0)
    r = _roots(c, count=count)
    return fresh(r.real) if is_made_real(c, r) else r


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


# A `poly1d` counts as its coefficients: as a result, it would drop a leading zero that has a derivative.
borrow(
    np,
    "polyadd polyder polyint polysub polyval",
    atleast_1d=_coefficients,
    concatenate=concatenate,
    poly1d=(),
)
