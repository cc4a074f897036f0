"""Distributions of lifetimes and extremes."""

from __future__ import annotations

import math

import numpy as np

from adinterface._frontend.functions.special import S
from adinterface._libraries import Array
from adinterface.scipy.stats._distributions.building import (
    EULER,
    HALF_LINE,
    PI,
    by_hazard,
    carried,
    finite,
    finite_if,
    reflected,
    same,
)
from adinterface.scipy.stats._distributions.symmetric import logistic
from adinterface.scipy.stats._univariate import INF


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
    support=HALF_LINE,
    mean=lambda c: S.gamma(1 + 1 / c),
    var=lambda c: S.gamma(1 + 2 / c) - S.gamma(1 + 1 / c) ** 2,
    entropy=lambda c: EULER * (1 - 1 / c) - np.log(c) + 1,
)
gumbel_l = by_hazard(
    np.exp,
    np.log,
    log=lambda z: z - np.exp(z),
    mean=lambda: -EULER,
    var=lambda: PI**2 / 6,
    entropy=lambda: EULER + 1,
)
gumbel_r = reflected(gumbel_l, (-INF, INF))

weibull_max = reflected(weibull_min, (-INF, 0.0))
expon = by_hazard(
    lambda z: z,
    lambda h: h,
    log=lambda z: -z,
    support=HALF_LINE,
    mean=lambda: 1.0,
    var=lambda: 1.0,
    entropy=lambda: 1.0,
)
rayleigh = by_hazard(
    lambda z: z * z / 2,
    lambda h: np.sqrt(2 * h),
    log=lambda z: np.log(z) - z * z / 2,
    support=HALF_LINE,
    is_open=True,
    mean=lambda: math.sqrt(PI / 2),
    var=lambda: 2 - PI / 2,
)
pareto = by_hazard(
    lambda z, b: b * np.log(z),
    lambda h, b: np.exp(h / b),
    log=lambda z, b: np.log(b) - (b + 1) * np.log(z),
    support=(1.0, INF),
    mean=lambda b: finite_if(b > 1, b / (b - 1)),
    var=lambda b: finite_if(b > 2, b / ((b - 2) * (b - 1) ** 2)),
    entropy=lambda b: 1 + 1 / b - np.log(b),
)
lomax = by_hazard(
    lambda z, c: c * np.log1p(z),
    lambda h, c: np.expm1(h / c),
    log=lambda z, c: np.log(c) - (c + 1) * np.log1p(z),
    support=HALF_LINE,
)
gompertz = by_hazard(
    lambda z, c: c * np.expm1(z),
    lambda h, c: np.log1p(h / c),
    log=lambda z, c: np.log(c) + z - c * np.expm1(z),
    support=HALF_LINE,
)
genpareto = by_hazard(
    _log_ratio,
    _exp_ratio,
    log=lambda z, c: -_log_ratio(z, c) - np.log1p(c * z),
    support=lambda c: (0.0, _end(-c, c < 0, INF)),
    valid=finite,
    mean=lambda c: finite_if(c < 1, 1 / (1 - c)),
    entropy=lambda c: 1 + c,
)
genextreme = carried(
    gumbel_r,
    lambda z, c: _log_ratio(z, -c),
    lambda x, c: _exp_ratio(x, -c),
    log=lambda z, c: gumbel_r.log(_log_ratio(z, -c)) - np.log1p(-c * z),
    support=lambda c: (_end(c, c < 0, -INF), _end(c, c > 0, INF)),
    valid=finite,
    is_open=True,
)
invweibull = carried(
    weibull_min,
    lambda z, c: 1 / z,
    lambda x, c: 1 / x,
    same,
    falls=True,
    log=lambda z, c: np.log(c) - (c + 1) * np.log(z) - z**-c,
    support=HALF_LINE,
    is_open=True,
)
fisk = carried(
    logistic,
    lambda z, c: c * np.log(z),
    lambda x, c: np.exp(x / c),
    log=lambda z, c: np.log(c) + S.xlogy(c - 1, z) - 2 * np.log1p(z**c),
    support=HALF_LINE,
)
