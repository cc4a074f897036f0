"""The functions of `scipy.special` that are not ufuncs."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np
import scipy.special

from adinterface import ops
from adinterface._core.checks import check
from adinterface._frontend.array.operands import as_array, as_inexact, promote
from adinterface._frontend.functions.host_callbacks import Formula, elementwise
from adinterface._frontend.functions.special import S
from adinterface._libraries import Array
from adinterface._primitives.elementwise import stop_gradient
from adinterface.scipy._overrides.borrowing import borrowed
from adinterface.scipy._registry import NoRule, implements


def real(x: Any) -> Array:
    array = as_inexact(x)
    if array.dtype.kind == "c":
        raise NoRule("complex numbers")
    return array


@implements("special.logsumexp")
def logsumexp(a: Any, axis: Any, b: Any, keepdims: bool, return_sign: bool) -> Any:
    x = np.atleast_1d(real(a))
    if b is None and not return_sign:
        return ops.logsumexp(x, axis, keepdims=keepdims)
    x, weights = np.broadcast_arrays(*promote(x, 1 if b is None else real(b) if np.ndim(b) else b))
    top = stop_gradient(np.max(np.where(weights == 0, -math.inf, x), axis, keepdims=True, initial=-math.inf))
    top = np.where(np.isfinite(top), top, 0)
    # A term with no weight still has a slope in that weight, unless it is out of range.
    is_lost = (weights == 0) & ~(x - top < math.log(np.finfo(x.dtype).max))
    total = np.sum(weights * np.exp(np.where(is_lost, 0, x - top)), axis, keepdims=keepdims)
    result = np.log(np.abs(total) if return_sign else total) + top.reshape(total.shape)
    return (result, np.sign(total)) if return_sign else result


@implements("special.softmax")
def softmax(x: Any, axis: Any) -> Array:
    return ops.softmax(real(x), axis)


@implements("special.log_softmax")
def log_softmax(x: Any, axis: Any) -> Array:
    return ops.log_softmax(real(x), axis)


@implements("special.softplus")
def softplus(x: Any) -> Array:
    return ops.softplus(real(x))


@implements("special.sinc")
def sinc(x: Any) -> Array:
    return np.sinc(as_array(x))


@implements("special.lambertw")
def lambertw(z: Any, k: Any, tol: float) -> Array:
    return S.lambertw(as_array(z), as_array(k).astype("long"), tol)


@implements("special.zeta")
def zeta(x: Any, q: Any) -> Array:
    return S.riemann_zeta(as_array(x)) if q is None else S.zeta(*promote(x, q))


@implements("special.polygamma")
def polygamma(n: Any, x: Any) -> Array:
    return _polygamma(as_array(n), real(x))


_polygamma: Formula = elementwise(
    "scipy.special.polygamma", scipy.special.polygamma, None, lambda y, n, x: _polygamma(n + 1, x)
)


@implements("special.multigammaln")
def multigammaln(a: Any, d: int) -> Array:
    x, count = real(a), operator.index(d)
    check(
        ~(x <= (count - 1) / 2), lambda: ValueError(f"condition a > 0.5 * (d-1) ({(count - 1) / 2}) not met")
    )
    return count * (count - 1) / 4 * math.log(math.pi) + sum(S.gammaln(x - j / 2) for j in range(count))


@implements("special.factorial")
def factorial(n: Any) -> Array:
    x = real(n)
    return np.where(x < 0, 0, S.gamma(np.where(x < 0, 0, x) + 1))[()]


def _counted(count: Formula, n: Array, k: Array) -> Array:
    is_possible = (k <= n) & (n >= 0) & (k >= 0)
    return np.where(is_possible, count(np.where(is_possible, n, 1), np.where(is_possible, k, 0)), 0)[()]


@implements("special.comb")
def comb(N: Any, k: Any, repetition: bool) -> Array:
    n, k = real(N), real(k)
    if not repetition:
        return _counted(S.binom, n, k)
    # For fewer than one kind of thing, older releases of SciPy give zero.
    is_continued = scipy.special.comb(0.5, 2, repetition=True) != 0
    ways = S.binom(n + k - 1, k) if is_continued else _counted(S.binom, n + k - 1, k)
    return np.where((k == 0) & (n == 0), 1, ways)[()]


@implements("special.perm")
def perm(N: Any, k: Any) -> Array:
    return _counted(lambda n, k: S.poch(n - k + 1, k), real(N), real(k))


def _harmonic_in_theta(y: Array, n: Array, m: Array, theta: Array, phi: Array) -> Array:
    def neighbour(way: int) -> Array:
        weight = np.sqrt(np.maximum((n - way * m) * (n + way * m + 1), 0)) * (np.abs(m) <= n)
        return weight * np.exp(-1j * way * phi) * _harmonic(n, m + way, theta, phi)

    # SciPy's is even in theta.
    return (neighbour(1) - neighbour(-1)) * np.where(np.sin(theta) < 0, -0.5, 0.5).astype(theta.dtype)


_harmonic: Formula = elementwise(
    "scipy.special.sph_harm_y",
    lambda *args: scipy.special.sph_harm_y(*args),
    None,
    None,
    _harmonic_in_theta,
    lambda y, n, m, theta, phi: 1j * m * y,
)


@implements("special.sph_harm_y")
def sph_harm_y(n: Any, m: Any, theta: Any, phi: Any, *, diff_n: int = 0) -> Array:
    if diff_n:
        raise NoRule("diff_n=")
    return _harmonic(as_array(n), as_array(m), real(theta), real(phi))


def _spherical(name: str, below: int, above: int) -> None:
    """Declare a spherical Bessel function, by the signs of the neighbouring orders in its slope."""

    def slope(y: Array, n: Array, z: Array) -> Array:
        return (below * n * function(np.abs(n - 1), z) + above * (n + 1) * function(n + 1, z)) / (2 * n + 1)

    function = elementwise(f"scipy.special.{name}", getattr(scipy.special, name), None, slope)

    @implements(f"special.{name}")
    def traced(n: Any, z: Any, derivative: bool) -> Array:
        n, z = as_array(n), as_inexact(z)
        return slope(None, n, z) if derivative else function(n, z)


def _cylinder_derivative(name: str, /, v: Any, z: Any, n: int) -> Array:
    return borrowed(name, v, as_array(z), n)


for _letter, _signs in {"j": (1, -1), "y": (1, -1), "i": (1, 1), "k": (-1, -1)}.items():
    _spherical(f"spherical_{_letter}n", *_signs)
for _name in ("jvp", "yvp", "ivp", "kvp", "h1vp", "h2vp"):
    implements(f"special.{_name}")(functools.partial(_cylinder_derivative, f"special.{_name}"))
