"""The gamma and beta distributions, and those that are functions of them."""

from __future__ import annotations

import math

import numpy as np

from adinterface._frontend.functions.special import S, log_rising
from adinterface._libraries import Array
from adinterface.scipy.stats._distributions.building import (
    HALF_LINE,
    LOG_2,
    LOG_ROOT_2PI,
    PI,
    UNIT,
    carried,
    finite_if,
    halved,
    log_normal,
    same,
)
from adinterface.scipy.stats._univariate import Formulas


def _gamma_entropy(a: Array) -> Array:
    return a + S.gammaln(a) + (1 - a) * S.psi(a)


gamma = erlang = Formulas(
    lambda z, a: S.xlogy(a - 1, z) - z - S.gammaln(a),
    HALF_LINE,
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
    UNIT,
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
    HALF_LINE,
    cdf=lambda z, a, b: S.betainc(a, b, z / (1 + z)),
    sf=lambda z, a, b: S.betainc(b, a, 1 / (1 + z)),
    ppf=lambda q, a, b: S.betaincinv(a, b, q) / S.betainccinv(b, a, q),
    isf=lambda q, a, b: S.betainccinv(a, b, q) / S.betaincinv(b, a, q),
    mean=lambda a, b: finite_if(b > 1, a / (b - 1)),
    is_open=True,
)


def _chi_mean(df: Array) -> Array:
    return math.sqrt(2) * np.exp(log_rising(df / 2, np.float64(0.5)))


chi = carried(
    gamma,
    lambda z, df: z * z / 2,
    lambda x, df: np.sqrt(2 * x),
    halved,
    log=lambda z, df: S.xlogy(df - 1, z) - z * z / 2 - (df / 2 - 1) * LOG_2 - S.gammaln(df / 2),
    support=HALF_LINE,
    mean=_chi_mean,
    var=lambda df: df - _chi_mean(df) ** 2,
)

chi2 = carried(
    gamma,
    lambda z, df: z / 2,
    lambda x, df: 2 * x,
    halved,
    log=lambda z, df: gamma.log(z / 2, df / 2) - LOG_2,
    support=HALF_LINE,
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
    density=lambda z: 2 * z * z * np.exp(log_normal(z)),
    support=HALF_LINE,
    mean=lambda: math.sqrt(8 / PI),
    var=lambda: 3 - 8 / PI,
)
nakagami = carried(
    gamma,
    lambda z, nu: nu * z * z,
    lambda x, nu: np.sqrt(x / nu),
    same,
    log=lambda z, nu: LOG_2 + nu * np.log(nu) - S.gammaln(nu) + S.xlogy(2 * nu - 1, z) - nu * z * z,
    support=HALF_LINE,
)
invgamma = carried(
    gamma,
    lambda z, a: 1 / z,
    lambda x, a: 1 / x,
    same,
    falls=True,
    log=lambda z, a: -(a + 1) * np.log(z) - 1 / z - S.gammaln(a),
    support=HALF_LINE,
    is_open=True,
    mean=lambda a: finite_if(a > 1, 1 / (a - 1)),
    var=lambda a: finite_if(a > 2, 1 / ((a - 1) ** 2 * (a - 2))),
)
levy = carried(
    gamma,
    lambda z: 0.5 / z,
    lambda x: 0.5 / x,
    lambda: [0.5],
    falls=True,
    log=lambda z: -1.5 * np.log(z) - 0.5 / z - LOG_ROOT_2PI,
    support=HALF_LINE,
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
    halved,
    log=lambda z, m, n: betaprime.log(z * m / n, m / 2, n / 2) + np.log(m / n),
    support=HALF_LINE,
    mean=lambda m, n: finite_if(n > 2, n / (n - 2)),
)
