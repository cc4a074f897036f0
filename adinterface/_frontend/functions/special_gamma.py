"""The ufuncs of `scipy.special` that come from the gamma function: incomplete integrals, and zeta."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from adinterface import _primitives as p
from adinterface._frontend.functions.special import S, by_scipy, real_only
from adinterface._libraries import Array

_NODES = np.linspace(0, 1, 128)
_FIRST = -3.6


def _wide(*arrays: Array) -> list[Array]:
    """In double precision, with a last axis for the nodes."""
    return [p.cast(array, np.dtype(float))[..., None] for array in arrays]


def _up_to(integrand: Callable[[Array], Array], end: Array, left: Array, steep: Array, rate: Array) -> Array:
    """The integral up to `end` of a function whose whole integral is zero, as a density's slope's is.

    It is a double exponential rule over the tail that is to the `left`, or else the other. The integrand
    starts to fall at about the rate `steep`, and ends at no less than `rate`. Being a plain sum, it has
    derivatives of every order.
    """
    scale = 1 / (1 + p.stop_gradient(steep))
    span = np.log(45 * np.maximum(1, 1 / (p.stop_gradient(rate) * scale))) - _FIRST
    t = _FIRST + span * _NODES
    offsets = np.where(left, -scale, scale) * np.exp(t - np.exp(-t))
    return -np.sum(integrand(end + offsets) * offsets * (1 + np.exp(-t)) * (span * _NODES[1]), -1)


def _gamma_density(a: Array, x: Array) -> Array:
    is_endless = x == math.inf
    x = np.where(is_endless, 1, x)
    return np.where(is_endless, 0, np.exp(S.xlogy(a - 1, x) - x - S.gammaln(a)))


def _gamma_in_shape(a: Array, x: Array) -> Array:
    """The slope of `gammainc` in `a`, integrated over `log(t)`."""
    is_end = (x == 0) | (x == math.inf)
    a, x = _wide(a, np.where(is_end, 1, x))
    norm, centre, left = S.gammaln(a), S.psi(a), x < a + 1

    def integrand(u: Array) -> Array:
        return np.exp(a * u - np.exp(u) - norm) * (u - centre)

    return np.where(is_end, 0, _up_to(integrand, np.log(x), left, abs(a - x) + x**0.5, np.where(left, a, x)))


def _beta_density(a: Array, b: Array, x: Array) -> Array:
    return np.exp(S.xlogy(a - 1, x) + S.xlog1py(b - 1, -x) - S.betaln(a, b))


def _beta_in_shape(side: int) -> Callable[..., Array]:
    """The slope of `betainc` in `a` (for a `side` of 1) or in `b` (-1), integrated over `logit(t)`."""

    def slope(a: Array, b: Array, x: Array) -> Array:
        is_end = (x == 0) | (x == 1)
        a, b, x = _wide(a, b, np.where(is_end, 0.5, x))
        norm = S.betaln(a, b)
        centre = S.psi(a if side > 0 else b) - S.psi(a + b)
        left = x * (a + b + 2) < a + 1

        def integrand(u: Array) -> Array:
            logs = S.log_expit(u), S.log_expit(-u)
            return np.exp(a * logs[0] + b * logs[1] - norm) * (logs[side < 0] - centre)

        steep = abs(a - (a + b) * x) + np.sqrt((a + b) * x * (1 - x))
        return np.where(is_end, 0, _up_to(integrand, S.logit(x), left, steep, np.where(left, a, b)))

    return slope


def student_log_density(df: Array, t: Array) -> Array:
    """The logarithm of Student's density."""
    return -S.betaln(df / 2, 0.5) - 0.5 * np.log(df) - (df + 1) / 2 * np.log1p(t * t / df)


def _student_in_shape(df: Array, t: Array) -> Array:
    """The slope of `stdtr` in `df`, integrated over `arcsinh(t / sqrt(df))`."""
    is_end = np.isinf(t)
    t = np.where(is_end, 0, t)
    n, end = _wide(df, np.arcsinh(t / np.sqrt(df)))
    norm, centre = S.betaln(n / 2, 0.5), (S.psi(n / 2 + 0.5) - S.psi(n / 2)) / 2

    def integrand(u: Array) -> Array:
        log_cosh = np.logaddexp(u, -u) - math.log(2)
        return np.exp(-n * log_cosh - norm) * (centre - log_cosh)

    inner = _up_to(integrand, end, end < 0, n * abs(np.tanh(end)) + np.sqrt(n), n)
    return np.where(is_end, 0, inner - np.exp(student_log_density(df, t)) * t / (2 * df))


def _integral(name: str, inverse: str, sign: int, *slopes: Callable[..., Array]) -> None:
    """Declare a distribution function or its complement, and the inverse. The last slope is the density."""

    def direct(slope: Callable[..., Array]) -> Callable[..., Array]:
        return lambda y, *args: sign * slope(*args)

    def implicit(slope: Callable[..., Array]) -> Callable[..., Array]:
        return lambda x, *args: -slope(*args[:-1], x) / slopes[-1](*args[:-1], x)

    by_scipy(name, *map(direct, slopes))
    by_scipy(inverse, *map(implicit, slopes[:-1]), lambda x, *args: sign / slopes[-1](*args[:-1], x))


_integral("gammainc", "gammaincinv", 1, _gamma_in_shape, _gamma_density)
_integral("gammaincc", "gammainccinv", -1, _gamma_in_shape, _gamma_density)
_integral("betainc", "betaincinv", 1, _beta_in_shape(1), _beta_in_shape(-1), _beta_density)
_integral("betaincc", "betainccinv", -1, _beta_in_shape(1), _beta_in_shape(-1), _beta_density)
_integral("stdtr", "stdtrit", 1, _student_in_shape, lambda df, t: np.exp(student_log_density(df, t)))
real_only("chdtr")(lambda v, x: S.gammainc(v / 2, x / 2))
real_only("chdtrc")(lambda v, x: S.gammaincc(v / 2, x / 2))
real_only("chdtri")(lambda v, q: 2 * S.gammainccinv(v / 2, q))
real_only("gdtr")(lambda a, b, x: S.gammainc(b, a * x))
real_only("gdtrc")(lambda a, b, x: S.gammaincc(b, a * x))
real_only("pdtr")(lambda k, m: S.gammaincc(np.floor(k) + np.where(k < 0, math.nan, 1), m))
real_only("pdtrc")(lambda k, m: S.gammainc(np.floor(k) + np.where(k < 0, math.nan, 1), m))
real_only("fdtr")(lambda m, n, x: S.betainc(_halved(m), _halved(n), 1 / (1 + n / (m * x))))
real_only("fdtrc")(lambda m, n, x: S.betainc(_halved(n), _halved(m), n / (n + m * x)))


def _halved(freedom: Array) -> Array:
    return np.where(freedom == 0, math.nan, freedom / 2)


def _rgamma_slope(y: Array, x: Array) -> Array:
    # By reflection on the left, where the function passes through zero at the poles of psi.
    is_left = x < 0.5
    right = np.where(is_left, 1 - x, x)
    turned = S.gamma(np.where(is_left, right, 1)) * (
        np.cos(math.pi * x) - S.psi(right) * np.sin(math.pi * x) / math.pi
    )
    return np.where(is_left, turned, -y * S.psi(right))


def _psi_gap(a: Array, m: Array) -> Array:
    """`psi(a + m) - psi(a)`, which for a large `a` would cancel."""
    is_large = (a > 1e3) & (a + m > 1e3)
    big, step = np.where(is_large, a, 1), np.where(is_large, m, 0)
    product = big * (big + step)
    series = np.log1p(step / big) + step / product * (0.5 + (2 * big + step) / (12 * product))
    return np.where(is_large, series, S.psi(a + m) - S.psi(a))


by_scipy("rgamma", _rgamma_slope, real=True)
by_scipy("loggamma", lambda y, x: S.psi(x))
by_scipy("poch", lambda y, a, m: y * _psi_gap(a, m), lambda y, a, m: y * S.psi(a + m))
by_scipy(
    "binom",
    lambda y, n, k: y * _psi_gap(n - k + 1, k),
    lambda y, n, k: y * (S.psi(n - k + 1) - S.psi(k + 1)),
)

# Bernoulli's numbers of even order, each over the factorial of its order.
_BERNOULLI = [
    number / math.factorial(2 * j)
    for j, number in enumerate([1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510], 1)
]


def _zeta_in_exponent(s: Array, q: Array) -> Array:
    """The slope of Euler and Maclaurin's sum. Far to the left its terms cancel, so there it is NaN."""
    s, q = _wide(s, q)
    logs, end = np.log(q + np.arange(10)), q + 10
    rising, slope, tail, tail_slope = s / end, 1 / end, end / (s - 1) + 0.5, -end / (s - 1) ** 2
    for j, coefficient in enumerate(_BERNOULLI):
        tail, tail_slope = tail + coefficient * rising, tail_slope + coefficient * slope
        for factor in (s + 2 * j + 1, s + 2 * j + 2):
            rising, slope = rising * factor / end, (slope * factor + rising) / end
    total = end**-s * (tail_slope - np.log(end) * tail) - np.sum(logs * np.exp(-s * logs), -1, keepdims=True)
    return np.where(s < -3, math.nan, total)[..., 0]


by_scipy("zeta", lambda y, s, q: _zeta_in_exponent(s, q), lambda y, s, q: -s * S.zeta(s + 1, q), real=True)
for _name in ("riemann_zeta", "zetac"):
    by_scipy(_name, lambda y, s: _zeta_in_exponent(s, np.ones(())), real=True)
