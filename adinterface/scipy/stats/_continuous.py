"""The continuous distributions of one variable. Each `Formulas` serves SciPy's one of its name."""

from __future__ import annotations

import math

import numpy as np
import scipy.stats

from adinterface._frontend.functions.host_callbacks import Formula, elementwise
from adinterface._frontend.functions.special import S, log_rising
from adinterface._frontend.functions.special_slopes import student_log_density
from adinterface._libraries import Array
from adinterface.scipy.stats._formulas import (
    INF,
    Formulas,
    by_hazard,
    carried,
    inverted,
    log1mexp,
    positive,
    reflected,
    same,
)

PI, EULER, LOG_2, LOG_ROOT_2PI = math.pi, np.euler_gamma, math.log(2), 0.5 * math.log(2 * math.pi)


def _log_normal(z: Array) -> Array:
    return -0.5 * z * z - LOG_ROOT_2PI


def _finite_if(condition: Array, value: Array, otherwise: Array = INF) -> Array:
    return np.where(condition, value, otherwise)


def _finite(*shapes: Array) -> Array:
    return np.isfinite(shapes[0])


def _halved(*shapes: Array) -> list[Array]:
    return [shape / 2 for shape in shapes]


# Symmetric distributions.

norm = Formulas(_log_normal, cdf=S.ndtr, logcdf=S.log_ndtr, ppf=S.ndtri, is_symmetric=True)
logistic = Formulas(
    lambda z: S.log_expit(z) + S.log_expit(-z),
    cdf=S.expit,
    logcdf=S.log_expit,
    ppf=S.logit,
    is_symmetric=True,
)


def _laplace_cdf(z: Array) -> Array:
    tail = 0.5 * np.exp(np.where(z > 0, -z, z))
    return np.where(z > 0, 1 - tail, tail)


def _student_log(z: Array, df: Array) -> Array:
    return np.where(df == INF, _log_normal(z), student_log_density(np.where(df == INF, 1, df), z))


def _generalised_cdf(z: Array, beta: Array) -> Array:
    # Near zero the power would lose the slope, so there it is the first term of the series.
    is_centre = z == 0
    tail = 0.5 * S.gammaincc(1 / beta, np.abs(np.where(is_centre, 1, z)) ** beta)
    return np.where(is_centre, 0.5 + 0.5 * z * S.rgamma(1 + 1 / beta), np.where(z > 0, 1 - tail, tail))


cauchy = Formulas(
    lambda z: -2 * np.log(np.hypot(1, z)) - math.log(PI),
    cdf=lambda z: np.arctan2(1, -z) / PI,
    ppf=lambda q: np.where(q > 0.5, 1, -1) * S.cotdg(180 * np.where(q > 0.5, 1 - q, q)),
    is_symmetric=True,
)
laplace = Formulas(
    lambda z: -np.abs(z) - LOG_2,
    cdf=_laplace_cdf,
    logcdf=lambda z: np.where(z > 0, np.log1p(-0.5 * np.exp(-np.abs(z))), z - LOG_2),
    ppf=lambda q: np.where(q > 0.5, -np.log(2 - 2 * q), np.log(2 * q)),
    is_symmetric=True,
)
t = Formulas(
    _student_log,
    cdf=lambda z, df: S.stdtr(df, z),
    ppf=lambda q, df: S.stdtrit(df, q),
    mean=lambda df: _finite_if(df > 1, 0.0),
    var=lambda df: _finite_if(df > 2, 1 + 2 / (df - 2), np.where(df > 1, INF, math.nan)),
    entropy=lambda df: (df + 1) / 2 * (S.psi((df + 1) / 2) - S.psi(df / 2)) - student_log_density(df, 0.0),
    is_symmetric=True,
)
gennorm = Formulas(
    lambda z, beta: np.log(beta / 2) - S.gammaln(1 / beta) - np.abs(z) ** beta,
    cdf=_generalised_cdf,
    mean=lambda beta: 0.0,
    var=lambda beta: np.exp(log_rising(1 / beta, 2 / beta)),
    entropy=lambda beta: 1 / beta - np.log(beta / 2) + S.gammaln(1 / beta),
    is_symmetric=True,
)


# Kin of the normal distribution.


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
    density = np.exp(np.where(np.isinf(end), -INF, _log_normal(point) - _log_mass(a, b)))
    return density, density * point


def _truncated_mean(a: Array, b: Array) -> Array:
    return _edge(a, a, b)[0] - _edge(b, a, b)[0]


def _skewed_mean(a: Array) -> Array:
    return math.sqrt(2 / PI) * a / np.hypot(1, a)


def _skewed_slope(y: Array, z: Array, a: Array) -> Array:
    return 2 * np.exp(_log_normal(z)) * S.ndtr(a * z)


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
    log=lambda z, s: _log_normal(np.log(z) / s) - np.log(s * z),
    is_open=True,
    mean=lambda s: np.exp(s * s / 2),
    var=lambda s: np.exp(s * s) * np.expm1(s * s),
    entropy=lambda s: 0.5 + LOG_ROOT_2PI + np.log(s),
)
johnsonsu = carried(
    norm,
    lambda z, a, b: a + b * np.arcsinh(z),
    lambda x, a, b: np.sinh((x - a) / b),
    log=lambda z, a, b: np.log(b / np.hypot(1, z)) + _log_normal(a + b * np.arcsinh(z)),
    valid=lambda a, b: (b > 0) & ~np.isnan(a),
)
halfnorm = Formulas(
    lambda z: _log_normal(z) + LOG_2,
    cdf=lambda z: S.erf(z / math.sqrt(2)),
    sf=lambda z: 2 * S.ndtr(-z),
    logsf=lambda z: LOG_2 + S.log_ndtr(-z),
    ppf=lambda q: math.sqrt(2) * S.erfinv(q),
    isf=lambda q: -S.ndtri(q / 2),
)
truncnorm = Formulas(
    lambda z, a, b: _log_normal(z) - _log_mass(a, b),
    support=lambda a, b: (a, b),
    logcdf=lambda z, a, b: _log_mass(a, z) - _log_mass(a, b),
    logsf=lambda z, a, b: _log_mass(z, b) - _log_mass(a, b),
    ppf=lambda q, a, b: _truncated_ppf(q, a, b, 1 - q),
    isf=lambda q, a, b: -_truncated_ppf(q, -b, -a, 1 - q),
    mean=_truncated_mean,
    var=lambda a, b: 1 + _edge(a, a, b)[1] - _edge(b, a, b)[1] - _truncated_mean(a, b) ** 2,
    valid=lambda a, b: a < b,
)
skewnorm = Formulas(
    lambda z, a: LOG_2 + _log_normal(z) + S.log_ndtr(a * z),
    cdf=_skewed_cdf,
    sf=lambda z, a: _skewed_cdf(-z, -a),
    mean=_skewed_mean,
    var=lambda a: 1 - _skewed_mean(a) ** 2,
    valid=_finite,
)
exponnorm = Formulas(lambda z, k: (0.5 / k - z) / k + S.log_ndtr(z - 1 / k) - np.log(k), mean=lambda k: k)
invgauss = Formulas(
    lambda z, mu: -1.5 * np.log(z) - (z / mu - 1) ** 2 / (2 * z) - LOG_ROOT_2PI,
    logcdf=lambda z, mu: _wald_log_tail(z, mu, 1),
    logsf=lambda z, mu: _wald_log_tail(z, mu, -1),
    mean=lambda mu: mu,
    var=lambda mu: mu**3,
    is_open=True,
)
rice = Formulas(
    lambda z, b: np.log(z) - (z - np.abs(b)) ** 2 / 2 + np.log(S.i0e(z * b)),
    valid=lambda b: b >= 0,
    is_open=True,
)
halfcauchy = Formulas(
    lambda z: math.log(2 / PI) - np.log1p(z * z),
    cdf=lambda z: 2 / PI * np.arctan(z),
    sf=lambda z: 2 / PI * np.arctan2(1, z),
    ppf=lambda q: np.tan(PI / 2 * q),
    isf=lambda q: 1 / np.tan(PI / 2 * q),
)


# The gamma and beta distributions, and those that are functions of them.


def _gamma_entropy(a: Array) -> Array:
    return a + S.gammaln(a) + (1 - a) * S.psi(a)


gamma = erlang = Formulas(
    lambda z, a: S.xlogy(a - 1, z) - z - S.gammaln(a),
    cdf=lambda z, a: S.gammainc(a, z),
    sf=lambda z, a: S.gammaincc(a, z),
    ppf=lambda q, a: S.gammaincinv(a, q),
    isf=lambda q, a: S.gammainccinv(a, q),
    mean=lambda a: a,
    var=lambda a: a,
    entropy=_gamma_entropy,
)
beta = Formulas(
    lambda z, a, b: S.xlogy(a - 1, z) + S.xlog1py(b - 1, -z) - S.betaln(a, b),
    cdf=lambda z, a, b: S.betainc(a, b, z),
    sf=lambda z, a, b: S.betaincc(a, b, z),
    ppf=lambda q, a, b: S.betaincinv(a, b, q),
    isf=lambda q, a, b: S.betainccinv(a, b, q),
    mean=lambda a, b: a / (a + b),
    var=lambda a, b: a * b / ((a + b) ** 2 * (a + b + 1)),
    entropy=lambda a, b: (
        S.betaln(a, b) - (a - 1) * S.psi(a) - (b - 1) * S.psi(b) + (a + b - 2) * S.psi(a + b)
    ),
)
betaprime = Formulas(
    lambda z, a, b: S.xlogy(a - 1, z) - (a + b) * np.log1p(z) - S.betaln(a, b),
    cdf=lambda z, a, b: S.betainc(a, b, z / (1 + z)),
    sf=lambda z, a, b: S.betainc(b, a, 1 / (1 + z)),
    ppf=lambda q, a, b: S.betaincinv(a, b, q) / S.betainccinv(b, a, q),
    isf=lambda q, a, b: S.betainccinv(a, b, q) / S.betaincinv(b, a, q),
    mean=lambda a, b: _finite_if(b > 1, a / (b - 1)),
    is_open=True,
)


def _chi_mean(df: Array) -> Array:
    return math.sqrt(2) * np.exp(log_rising(df / 2, np.float64(0.5)))


chi = carried(
    gamma,
    lambda z, df: z * z / 2,
    lambda x, df: np.sqrt(2 * x),
    _halved,
    log=lambda z, df: S.xlogy(df - 1, z) - z * z / 2 - (df / 2 - 1) * LOG_2 - S.gammaln(df / 2),
    mean=_chi_mean,
    var=lambda df: df - _chi_mean(df) ** 2,
)

chi2 = carried(
    gamma,
    lambda z, df: z / 2,
    lambda x, df: 2 * x,
    _halved,
    log=lambda z, df: gamma.log(z / 2, df / 2) - LOG_2,
    mean=lambda df: df,
    var=lambda df: 2 * df,
    entropy=lambda df: _gamma_entropy(df / 2) + LOG_2,
)
maxwell = carried(
    chi,
    lambda z: z,
    lambda x: x,
    lambda: [3.0],
    log=lambda z: chi.log(z, 3.0),
    density=lambda z: 2 * z * z * np.exp(_log_normal(z)),
)
nakagami = carried(
    gamma,
    lambda z, nu: nu * z * z,
    lambda x, nu: np.sqrt(x / nu),
    same,
    log=lambda z, nu: LOG_2 + nu * np.log(nu) - S.gammaln(nu) + S.xlogy(2 * nu - 1, z) - nu * z * z,
)
invgamma = inverted(
    gamma,
    log=lambda z, a: -(a + 1) * np.log(z) - 1 / z - S.gammaln(a),
    mean=lambda a: _finite_if(a > 1, 1 / (a - 1)),
    var=lambda a: _finite_if(a > 2, 1 / ((a - 1) ** 2 * (a - 2))),
)
levy = carried(
    gamma,
    lambda z: 0.5 / z,
    lambda x: 0.5 / x,
    lambda: [0.5],
    falls=True,
    log=lambda z: -1.5 * np.log(z) - 0.5 / z - LOG_ROOT_2PI,
    is_open=True,
)
loggamma = carried(
    gamma,
    lambda z, c: np.exp(z),
    lambda x, c: np.log(x),
    same,
    log=lambda z, c: c * z - np.exp(z) - S.gammaln(c),
    mean=S.psi,
)
f = carried(
    betaprime,
    lambda z, m, n: z * m / n,
    lambda x, m, n: x * n / m,
    _halved,
    log=lambda z, m, n: betaprime.log(z * m / n, m / 2, n / 2) + np.log(m / n),
    mean=lambda m, n: _finite_if(n > 2, n / (n - 2)),
)


# Lifetimes and extremes.


def _log_ratio(z: Array, c: Array) -> Array:
    """`log1p(c * z) / c`, which is smooth through a `c` of zero."""
    return z / S.exprel(np.log1p(c * z))


def _exp_ratio(h: Array, c: Array) -> Array:
    """Its inverse, `expm1(c * h) / c`."""
    return h * S.exprel(c * h)


def _end(c: Array, is_finite: Array, otherwise: float) -> Array:
    return np.where(is_finite, 1 / np.where(is_finite, c, 1), otherwise)


weibull_min = by_hazard(
    lambda z, c: z**c,
    lambda h, c: h ** (1 / c),
    log=lambda z, c: np.log(c) + S.xlogy(c - 1, z) - z**c,
    mean=lambda c: S.gamma(1 + 1 / c),
    var=lambda c: S.gamma(1 + 2 / c) - S.gamma(1 + 1 / c) ** 2,
    entropy=lambda c: EULER * (1 - 1 / c) - np.log(c) + 1,
)
gumbel_l = by_hazard(np.exp, np.log, log=lambda z: z - np.exp(z))
gumbel_r = reflected(gumbel_l)

weibull_max = reflected(weibull_min)
expon = by_hazard(lambda z: z, lambda h: h, log=lambda z: -z)
rayleigh = by_hazard(
    lambda z: z * z / 2,
    lambda h: np.sqrt(2 * h),
    log=lambda z: np.log(z) - z * z / 2,
    is_open=True,
)
pareto = by_hazard(
    lambda z, b: b * np.log(z),
    lambda h, b: np.exp(h / b),
    log=lambda z, b: np.log(b) - (b + 1) * np.log(z),
    mean=lambda b: _finite_if(b > 1, b / (b - 1)),
    var=lambda b: _finite_if(b > 2, b / ((b - 2) * (b - 1) ** 2)),
    entropy=lambda b: 1 + 1 / b - np.log(b),
)
lomax = by_hazard(
    lambda z, c: c * np.log1p(z),
    lambda h, c: np.expm1(h / c),
    log=lambda z, c: np.log(c) - (c + 1) * np.log1p(z),
)
gompertz = by_hazard(
    lambda z, c: c * np.expm1(z),
    lambda h, c: np.log1p(h / c),
    log=lambda z, c: np.log(c) + z - c * np.expm1(z),
)
genpareto = by_hazard(
    _log_ratio,
    _exp_ratio,
    log=lambda z, c: -_log_ratio(z, c) - np.log1p(c * z),
    support=lambda c: (0.0, _end(-c, c < 0, INF)),
    valid=_finite,
    mean=lambda c: _finite_if(c < 1, 1 / (1 - c)),
    entropy=lambda c: 1 + c,
)
genextreme = carried(
    gumbel_r,
    lambda z, c: _log_ratio(z, -c),
    lambda x, c: _exp_ratio(x, -c),
    log=lambda z, c: gumbel_r.log(_log_ratio(z, -c)) - np.log1p(-c * z),
    support=lambda c: (_end(c, c < 0, -INF), _end(c, c > 0, INF)),
    valid=_finite,
    is_open=True,
)
invweibull = inverted(
    weibull_min,
    log=lambda z, c: np.log(c) - (c + 1) * np.log(z) - z**-c,
)
fisk = carried(
    logistic,
    lambda z, c: c * np.log(z),
    lambda x, c: np.exp(x / c),
    log=lambda z, c: np.log(c) + S.xlogy(c - 1, z) - 2 * np.log1p(z**c),
)


# On an interval or a circle.


def _triangle(z: Array, c: Array, rising: Formula, falling: Formula) -> Array:
    is_rising = (z < c) | (c == 1)
    return np.where(is_rising, rising(np.where(is_rising, c, 1)), falling(np.where(is_rising, 1, 1 - c)))


def _triangle_density(z: Array, c: Array) -> Array:
    return _triangle(z, c, lambda width: 2 * z / width, lambda width: 2 * (1 - z) / width)


uniform = Formulas(lambda z: 0 * z, cdf=lambda z: z, ppf=lambda q: q)
loguniform = reciprocal = Formulas(
    lambda z, a, b: -np.log(z * np.log(b / a)),
    support=lambda a, b: (a, b),
    cdf=lambda z, a, b: np.log(z / a) / np.log(b / a),
    ppf=lambda q, a, b: a * (b / a) ** q,
    valid=lambda a, b: positive(a, b - a),
)
powerlaw = Formulas(
    lambda z, a: np.where((z == 0) & (a < 1), -INF, np.log(a) + S.xlogy(a - 1, z)),
    cdf=lambda z, a: z**a,
    ppf=lambda q, a: q ** (1 / a),
)
triang = Formulas(
    lambda z, c: np.log(_triangle_density(z, c)),
    density=_triangle_density,
    cdf=lambda z, c: _triangle(z, c, lambda width: z * z / width, lambda width: 1 - (1 - z) ** 2 / width),
    ppf=lambda q, c: _triangle(
        q, c, lambda width: np.sqrt(width * q), lambda width: 1 - np.sqrt(width * (1 - q))
    ),
    mean=lambda c: (1 + c) / 3,
    valid=lambda c: (c >= 0) & (c <= 1),
)
vonmises = Formulas(
    lambda z, kappa: kappa * np.cos(z) - np.abs(kappa) - np.log(2 * PI * S.i0e(kappa)),
    valid=lambda kappa: kappa >= 0,
)
wrapcauchy = Formulas(
    lambda z, c: np.log((1 - c * c) / (2 * PI * (1 + c * c - 2 * c * np.cos(z)))),
    valid=lambda c: positive(c, 1 - c),
)
