"""Symmetric distributions."""

from __future__ import annotations

import math

import numpy as np

from adinterface._frontend.functions.special import S, log_rising
from adinterface._frontend.functions.special_slopes import student_log_density
from adinterface._libraries import Array
from adinterface.scipy.stats._distributions.building import (
    LOG_2,
    LOG_ROOT_2PI,
    PI,
    finite_if,
    log_normal,
)
from adinterface.scipy.stats._univariate import INF, Formulas

norm = Formulas(
    log_normal,
    cdf=S.ndtr,
    logcdf=S.log_ndtr,
    ppf=S.ndtri,
    mean=lambda: 0.0,
    var=lambda: 1.0,
    entropy=lambda: 0.5 + LOG_ROOT_2PI,
    is_symmetric=True,
)
logistic = Formulas(
    lambda z: S.log_expit(z) + S.log_expit(-z),
    cdf=S.expit,
    logcdf=S.log_expit,
    ppf=S.logit,
    mean=lambda: 0.0,
    var=lambda: PI**2 / 3,
    entropy=lambda: 2.0,
    is_symmetric=True,
)


def _laplace_cdf(z: Array) -> Array:
    tail = 0.5 * np.exp(np.where(z > 0, -z, z))
    return np.where(z > 0, 1 - tail, tail)


def _student_log(z: Array, df: Array) -> Array:
    return np.where(df == INF, log_normal(z), student_log_density(np.where(df == INF, 1, df), z))


def _generalised_cdf(z: Array, beta: Array) -> Array:
    # Near zero the power would lose the slope, so there it is the first term of the series.
    is_centre = z == 0
    tail = 0.5 * S.gammaincc(1 / beta, np.abs(np.where(is_centre, 1, z)) ** beta)
    return np.where(is_centre, 0.5 + 0.5 * z * S.rgamma(1 + 1 / beta), np.where(z > 0, 1 - tail, tail))


cauchy = Formulas(
    lambda z: -2 * np.log(np.hypot(1, z)) - math.log(PI),
    cdf=lambda z: np.arctan2(1, -z) / PI,
    ppf=lambda q: np.where(q > 0.5, 1, -1) * S.cotdg(180 * np.where(q > 0.5, 1 - q, q)),
    entropy=lambda: math.log(4 * PI),
    is_symmetric=True,
)
laplace = Formulas(
    lambda z: -np.abs(z) - LOG_2,
    cdf=_laplace_cdf,
    logcdf=lambda z: np.where(z > 0, np.log1p(-0.5 * np.exp(-np.abs(z))), z - LOG_2),
    ppf=lambda q: np.where(q > 0.5, -np.log(2 - 2 * q), np.log(2 * q)),
    mean=lambda: 0.0,
    var=lambda: 2.0,
    entropy=lambda: 1 + LOG_2,
    is_symmetric=True,
)
t = Formulas(
    _student_log,
    cdf=lambda z, df: S.stdtr(df, z),
    ppf=lambda q, df: S.stdtrit(df, q),
    mean=lambda df: finite_if(df > 1, 0.0),
    var=lambda df: finite_if(df > 2, 1 + 2 / (df - 2), np.where(df > 1, INF, math.nan)),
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
