"""The discrete distributions of one variable. Each `Formulas` serves SciPy's one of its name."""

from __future__ import annotations

import numpy as np

from adinterface._frontend.functions.special import S, log_rising
from adinterface._libraries import Array
from adinterface.scipy.stats._formulas import Formulas, positive


def _is_chance(p: Array) -> Array:
    return (p >= 0) & (p <= 1)


def _is_count(n: Array) -> Array:
    return (n >= 0) & (n == np.floor(n))


def _log_choose(n: Array, k: Array) -> Array:
    return -np.log1p(n) - S.betaln(n - k + 1, k + 1)


def _poisson_density(k: Array, mu: Array) -> Array:
    # At a rate of zero, the logarithm would lose the slope of the first few masses.
    is_low = k < 3
    low, rate = np.where(is_low, k, 0), np.where(is_low, 1, mu)
    return np.where(is_low, mu**low * np.exp(-mu) / np.maximum(low, 1), np.exp(_poisson_log(k, rate)))


def _poisson_log(k: Array, mu: Array) -> Array:
    return S.xlogy(k, mu) - S.gammaln(k + 1) - mu


bernoulli = Formulas(
    lambda k, p: S.xlogy(k, p) + S.xlog1py(1 - k, -p),
    density=lambda k, p: np.where(k == 1, p, 1 - p),
    cdf=lambda k, p: 1 - p,
    sf=lambda k, p: p,
    mean=lambda p: p,
    var=lambda p: p * (1 - p),
    entropy=lambda p: S.entr(p) + S.entr(1 - p),
    valid=_is_chance,
)
binom = Formulas(
    lambda k, n, p: _log_choose(n, k) + S.xlogy(k, p) + S.xlog1py(n - k, -p),
    support=lambda n, p: (0.0, n),
    cdf=lambda k, n, p: S.betaincc(k + 1, np.maximum(n - k, 1), p),
    sf=lambda k, n, p: S.betainc(k + 1, np.maximum(n - k, 1), p),
    mean=lambda n, p: n * p,
    var=lambda n, p: n * p * (1 - p),
    valid=lambda n, p: _is_count(n) & _is_chance(p),
)
betabinom = Formulas(
    lambda k, n, a, b: _log_choose(n, k) + log_rising(a, k) + log_rising(b, n - k) - log_rising(a + b, n),
    support=lambda n, a, b: (0.0, n),
    mean=lambda n, a, b: n * a / (a + b),
    valid=lambda n, a, b: _is_count(n) & positive(a, b),
)
poisson = Formulas(
    _poisson_log,
    density=_poisson_density,
    cdf=S.pdtr,
    sf=S.pdtrc,
    mean=lambda mu: mu,
    var=lambda mu: mu,
    valid=lambda mu: mu >= 0,
)
geom = Formulas(
    lambda k, p: S.xlog1py(k - 1, -p) + np.log(p),
    density=lambda k, p: (1 - p) ** (k - 1) * p,
    cdf=lambda k, p: -np.expm1(k * np.log1p(-p)),
    logsf=lambda k, p: k * np.log1p(-p),
    mean=lambda p: 1 / p,
    var=lambda p: (1 - p) / (p * p),
    valid=lambda p: (p > 0) & (p <= 1),
)
nbinom = Formulas(
    lambda k, n, p: log_rising(n, k) - S.gammaln(k + 1) + n * np.log(p) + S.xlog1py(k, -p),
    cdf=lambda k, n, p: S.betainc(n, k + 1, p),
    sf=lambda k, n, p: S.betaincc(n, k + 1, p),
    mean=lambda n, p: n * (1 - p) / p,
    var=lambda n, p: n * (1 - p) / (p * p),
    valid=lambda n, p: positive(n, p) & (p <= 1),
)
logser = Formulas(lambda k, p: k * np.log(p) - np.log(-k * np.log1p(-p)), valid=lambda p: positive(p, 1 - p))
zipf = Formulas(lambda k, a: -a * np.log(k) - np.log(S.zeta(a, 1.0)), valid=lambda a: a > 1)
skellam = Formulas(
    lambda k, a, b: (
        k / 2 * np.log(a / b) - (a**0.5 - b**0.5) ** 2 + np.log(S.ive(np.abs(k), 2 * np.sqrt(a * b)))
    ),
    mean=lambda a, b: a - b,
    var=lambda a, b: a + b,
)
