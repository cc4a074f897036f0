"""Kin of the normal distribution."""

from __future__ import annotations

import math

import numpy as np
import scipy.stats

from adinterface._frontend.functions.host_callbacks import elementwise
from adinterface._frontend.functions.special import S
from adinterface._libraries import Array
from adinterface.scipy.stats._distributions.building import (
    HALF_LINE,
    LOG_2,
    LOG_ROOT_2PI,
    PI,
    carried,
    finite,
    log1mexp,
    log_normal,
)
from adinterface.scipy.stats._distributions.symmetric import norm
from adinterface.scipy.stats._univariate import INF, Formulas


def _log_mass(a: Array, b: Array) -> Array:
    """The logarithm of the normal probability between two points, worked out in the nearer tail."""
    low, high = np.where(a > 0, -b, a), np.where(a > 0, -a, b)
    is_open, is_whole = low == -INF, high == INF
    top = np.where(is_whole, 0, S.log_ndtr(np.where(is_whole, 0, high)))
    return top + np.where(
        is_open, 0, log1mexp(np.where(is_open, -1, S.log_ndtr(np.where(is_open, 0, low)) - top))
    )


def _truncated_ppf(q: Array, a: Array, b: Array, rest: Array) -> Array:
    """The point with the share `q` of the mass below it, and the `rest` above."""
    sign, share = np.where(a < 0, 1, -1), np.where(a < 0, q, rest)
    start = np.where(a < 0, a, -b)
    before = np.where(start == -INF, -INF, S.log_ndtr(np.where(start == -INF, 0, start)))
    return sign * S.ndtri_exp(np.logaddexp(before, np.log(share) + _log_mass(a, b)))


def _edge(end: Array, a: Array, b: Array) -> tuple[Array, Array]:
    """The truncated density at an end, and that times the end."""
    point = np.where(np.isinf(end), 0, end)
    density = np.exp(np.where(np.isinf(end), -INF, log_normal(point) - _log_mass(a, b)))
    return density, density * point


def _truncated_mean(a: Array, b: Array) -> Array:
    return _edge(a, a, b)[0] - _edge(b, a, b)[0]


def _skewed_mean(a: Array) -> Array:
    return math.sqrt(2 / PI) * a / np.hypot(1, a)


def _skewed_slope(y: Array, z: Array, a: Array) -> Array:
    return 2 * np.exp(log_normal(z)) * S.ndtr(a * z)


# The difference of ndtr and Owen's function cancels in the light tail, where SciPy integrates instead.
_skewed_cdf = elementwise(
    "scipy.stats.skewnorm.cdf",
    scipy.stats.skewnorm.cdf,
    _skewed_slope,
    lambda y, z, a: -np.exp(-0.5 * z * z * (1 + a * a)) / (PI * (1 + a * a)),
)


def _wald_log_tail(z: Array, mu: Array, sign: int) -> Array:
    root = np.sqrt(z)
    first, second = S.log_ndtr(sign * (z / mu - 1) / root), 2 / mu + S.log_ndtr(-(z / mu + 1) / root)
    return first + np.log1p(sign * np.exp(second - first))


lognorm = carried(
    norm,
    lambda z, s: np.log(z) / s,
    lambda x, s: np.exp(s * x),
    log=lambda z, s: log_normal(np.log(z) / s) - np.log(s * z),
    support=HALF_LINE,
    is_open=True,
    mean=lambda s: np.exp(s * s / 2),
    var=lambda s: np.exp(s * s) * np.expm1(s * s),
    entropy=lambda s: 0.5 + LOG_ROOT_2PI + np.log(s),
)
johnsonsu = carried(
    norm,
    lambda z, a, b: a + b * np.arcsinh(z),
    lambda x, a, b: np.sinh((x - a) / b),
    log=lambda z, a, b: np.log(b / np.hypot(1, z)) + log_normal(a + b * np.arcsinh(z)),
    valid=lambda a, b: (b > 0) & ~np.isnan(a),
)
halfnorm = Formulas(
    lambda z: log_normal(z) + LOG_2,
    HALF_LINE,
    cdf=lambda z: S.erf(z / math.sqrt(2)),
    sf=lambda z: 2 * S.ndtr(-z),
    logsf=lambda z: LOG_2 + S.log_ndtr(-z),
    ppf=lambda q: math.sqrt(2) * S.erfinv(q),
    isf=lambda q: -S.ndtri(q / 2),
    mean=lambda: math.sqrt(2 / PI),
    var=lambda: 1 - 2 / PI,
)
truncnorm = Formulas(
    lambda z, a, b: log_normal(z) - _log_mass(a, b),
    lambda a, b: (a, b),
    cdf=lambda z, a, b: np.exp(_log_mass(a, z) - _log_mass(a, b)),
    sf=lambda z, a, b: np.exp(_log_mass(z, b) - _log_mass(a, b)),
    logcdf=lambda z, a, b: _log_mass(a, z) - _log_mass(a, b),
    logsf=lambda z, a, b: _log_mass(z, b) - _log_mass(a, b),
    ppf=lambda q, a, b: _truncated_ppf(q, a, b, 1 - q),
    isf=lambda q, a, b: -_truncated_ppf(q, -b, -a, 1 - q),
    mean=_truncated_mean,
    var=lambda a, b: 1 + _edge(a, a, b)[1] - _edge(b, a, b)[1] - _truncated_mean(a, b) ** 2,
    valid=lambda a, b: a < b,
)
skewnorm = Formulas(
    lambda z, a: LOG_2 + log_normal(z) + S.log_ndtr(a * z),
    cdf=_skewed_cdf,
    sf=lambda z, a: _skewed_cdf(-z, -a),
    mean=_skewed_mean,
    var=lambda a: 1 - _skewed_mean(a) ** 2,
    valid=finite,
)
exponnorm = Formulas(lambda z, k: (0.5 / k - z) / k + S.log_ndtr(z - 1 / k) - np.log(k), mean=lambda k: k)
invgauss = Formulas(
    lambda z, mu: -1.5 * np.log(z) - (z / mu - 1) ** 2 / (2 * z) - LOG_ROOT_2PI,
    HALF_LINE,
    cdf=lambda z, mu: np.exp(_wald_log_tail(z, mu, 1)),
    sf=lambda z, mu: np.exp(_wald_log_tail(z, mu, -1)),
    logcdf=lambda z, mu: _wald_log_tail(z, mu, 1),
    logsf=lambda z, mu: _wald_log_tail(z, mu, -1),
    mean=lambda mu: mu,
    var=lambda mu: mu**3,
    is_open=True,
)
rice = Formulas(
    lambda z, b: np.log(z) - (z - np.abs(b)) ** 2 / 2 + np.log(S.i0e(z * b)),
    HALF_LINE,
    valid=lambda b: b >= 0,
    is_open=True,
)
halfcauchy = Formulas(
    lambda z: math.log(2 / PI) - np.log1p(z * z),
    HALF_LINE,
    cdf=lambda z: 2 / PI * np.arctan(z),
    sf=lambda z: 2 / PI * np.arctan2(1, z),
    ppf=lambda q: np.tan(PI / 2 * q),
    isf=lambda q: 1 / np.tan(PI / 2 * q),
)
