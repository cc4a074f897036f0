"""Distributions on an interval or a circle."""

from __future__ import annotations

import numpy as np

from adinterface._frontend.functions.host_callbacks import Formula
from adinterface._frontend.functions.special import S
from adinterface._libraries import Array
from adinterface.scipy.stats._distributions.building import (
    PI,
    UNIT,
)
from adinterface.scipy.stats._univariate import INF, Formulas, positive


def _triangle(z: Array, c: Array, rising: Formula, falling: Formula) -> Array:
    is_rising = (z < c) | (c == 1)
    return np.where(is_rising, rising(np.where(is_rising, c, 1)), falling(np.where(is_rising, 1, 1 - c)))


def _triangle_density(z: Array, c: Array) -> Array:
    return _triangle(z, c, lambda width: 2 * z / width, lambda width: 2 * (1 - z) / width)


uniform = Formulas(
    lambda z: 0 * z,
    UNIT,
    cdf=lambda z: z,
    ppf=lambda q: q,
    mean=lambda: 0.5,
    var=lambda: 1 / 12,
    entropy=lambda: 0.0,
)
loguniform = reciprocal = Formulas(
    lambda z, a, b: -np.log(z * np.log(b / a)),
    lambda a, b: (a, b),
    cdf=lambda z, a, b: np.log(z / a) / np.log(b / a),
    ppf=lambda q, a, b: a * (b / a) ** q,
    valid=lambda a, b: positive(a, b - a),
)
powerlaw = Formulas(
    lambda z, a: np.where((z == 0) & (a < 1), -INF, np.log(a) + S.xlogy(a - 1, z)),
    UNIT,
    cdf=lambda z, a: z**a,
    ppf=lambda q, a: q ** (1 / a),
)
triang = Formulas(
    lambda z, c: np.log(_triangle_density(z, c)),
    UNIT,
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
    (0.0, 2 * PI),
    valid=lambda c: positive(c, 1 - c),
)
