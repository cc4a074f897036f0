"""The parts that continuous distributions share, and the ways to make one from another."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from adinterface._frontend.functions.host_callbacks import Formula
from adinterface._libraries import Array
from adinterface.scipy.stats._univariate import INF, Formulas

PI, EULER, LOG_2, LOG_ROOT_2PI = math.pi, np.euler_gamma, math.log(2), 0.5 * math.log(2 * math.pi)
HALF_LINE, UNIT = (0.0, INF), (0.0, 1.0)


def log_normal(z: Array) -> Array:
    return -0.5 * z * z - LOG_ROOT_2PI


def log1mexp(x: Array) -> Array:
    """`log(1 - exp(x))` for negative `x`."""
    is_near = x > -LOG_2
    return np.where(
        is_near, np.log(-np.expm1(np.where(is_near, x, -1))), np.log1p(-np.exp(np.where(is_near, -1, x)))
    )


def finite_if(condition: Array, value: Array, otherwise: Array = INF) -> Array:
    return np.where(condition, value, otherwise)


def finite(*shapes: Array) -> Array:
    return np.isfinite(shapes[0])


def by_hazard(hazard: Formula, inverse: Formula, **others: Any) -> Formulas:
    """The distribution whose survival function is `exp(-hazard)`."""
    return Formulas(
        cdf=lambda z, *s: -np.expm1(-hazard(z, *s)),
        sf=lambda z, *s: np.exp(-hazard(z, *s)),
        logcdf=lambda z, *s: log1mexp(-hazard(z, *s)),
        logsf=lambda z, *s: -hazard(z, *s),
        ppf=lambda q, *s: inverse(-np.log1p(-q), *s),
        isf=lambda q, *s: inverse(-np.log(q), *s),
        **others,
    )


def carried(
    formulas: Formulas,
    forward: Formula,
    back: Formula,
    shapes: Formula = lambda *s: (),
    *,
    falls: bool = False,
    **others: Any,
) -> Formulas:
    """That of a variable which `forward(z, *s)` maps to another distribution's, with shapes `shapes(*s)`.

    `back(x, *s)` is the inverse, and `falls` says that both reverse the order.
    """

    def tail(method: str) -> Formula:
        formula: Any = formulas.formula(method)
        return lambda z, *s: formula(forward(z, *s), *shapes(*s))

    def quantile(method: str) -> Formula:
        formula: Any = formulas.formula(method)
        return lambda q, *s: back(formula(q, *shapes(*s)), *s)

    found: dict[str, Any] = {}
    for carry, pair in ((tail, ("cdf", "sf")), (tail, ("logcdf", "logsf")), (quantile, ("ppf", "isf"))):
        found.update(zip(pair, map(carry, pair[::-1] if falls else pair), strict=True))
    return Formulas(**{**found, **others})


def same(*shapes: Array) -> tuple[Array, ...]:
    return shapes


def halved(*shapes: Array) -> list[Array]:
    return [shape / 2 for shape in shapes]


def reflected(formulas: Formulas, support: tuple[float, float]) -> Formulas:
    mean: Any = formulas.mean
    return carried(
        formulas,
        lambda z, *s: -z,
        lambda z, *s: -z,
        same,
        falls=True,
        log=lambda z, *s: formulas.log(-z, *s),
        support=support,
        mean=lambda *s: -mean(*s),
        var=formulas.var,
        entropy=formulas.entropy,
    )
