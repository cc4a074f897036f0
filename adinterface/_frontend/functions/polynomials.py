"""Polynomials, as vectors of coefficients with the highest power first."""

from __future__ import annotations

from typing import Any

import numpy as np

from adinterface import _primitives as p
from adinterface._core.checks import assume
from adinterface._core.scope import request_cross_check
from adinterface._frontend.array.operands import as_array, promote
from adinterface._frontend.array.registry import computes, implements
from adinterface._frontend.functions.host_callbacks import is_active
from adinterface._libraries import Array
from adinterface._primitives.reductions import INDEX


def _coefficients(polynomial: Any) -> Array:
    return np.atleast_1d(as_array(polynomial))


@computes(np.polyval)
def polyval(p: Any, x: Any) -> Array:
    x = as_array(x)
    y = np.zeros_like(x)
    for coefficient in as_array(p):
        y = y * x + coefficient
    return y


def _aligned(a1: Any, a2: Any) -> list[Array]:
    a, b = _coefficients(a1), _coefficients(a2)
    return [np.pad(x, (max(len(a), len(b)) - len(x), 0)) for x in (a, b)]


@implements(np.polyadd)
def polyadd(a1: Any, a2: Any) -> Array:
    return np.add(*_aligned(a1, a2))


@implements(np.polysub)
def polysub(a1: Any, a2: Any) -> Array:
    return np.subtract(*_aligned(a1, a2))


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


@computes(np.polyder)
def polyder(p: Any, m: int = 1) -> Array:
    if m < 0:
        raise ValueError("Order of derivative must be positive (see polyint)")
    x = as_array(p)
    for _ in range(m):
        x = x[:-1] * np.arange(len(x) - 1, 0, -1)
    return x


@computes(np.polyint)
def polyint(p: Any, m: int = 1, k: Any = None) -> Array:
    if m < 0:
        raise ValueError("Order of integral must be positive (see polyder)")
    x, constants = as_array(p), _coefficients(0.0 if k is None else k)
    if 1 < len(constants) < m:
        raise ValueError("k must be a scalar or a rank-1 array of length 1 or >m.")
    for i in range(m):
        x = np.append(x / np.arange(len(x), 0, -1), constants[i % len(constants)])
    return x


@computes(np.vander)
def vander(x: Array, N: int | None = None, increasing: bool = False) -> Array:
    if x.ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    columns = len(x) if N is None else N
    x = p.cast(x, np.promote_types(x.dtype, INDEX))
    powers = np.cumprod(np.where(np.arange(columns) == 0, 1, x[:, None]), 1)
    return powers if increasing else powers[:, ::-1]
