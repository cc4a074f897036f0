"""What is known of a distribution of one variable, and the ways to make one from another."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from adinterface._frontend.functions.host_callbacks import Formula
from adinterface._libraries import Array

INF = math.inf


def positive(*shapes: Array) -> Array:
    return functools.reduce(np.logical_and, (shape > 0 for shape in shapes), True)


@dataclass(frozen=True)
class Formulas:
    """A distribution at a location of 0 and a scale of 1. Each formula takes its shapes last.

    A formula is only asked about the inside of the support. A tail and its logarithm default to each other.
    Failing that, `sf` and `isf` are reflections if the distribution `is_symmetric`, or else complements.
    SciPy gives the constants, such as fixed ends and the moments where there are no shapes, and the quantiles
    of a discrete distribution.

    Attributes:
        log: The logarithm of the density or the mass.
        density: The density itself, where it reaches zero with a slope that the logarithm would lose.
        support: The ends, if they depend on the shapes.
        is_open: Whether the density is zero at the ends, whatever the formula gives there.
        valid: Whether shapes are allowed.
    """

    log: Formula
    support: Formula | None = None
    cdf: Formula | None = None
    sf: Formula | None = None
    ppf: Formula | None = None
    isf: Formula | None = None
    logcdf: Formula | None = None
    logsf: Formula | None = None
    mean: Formula | None = None
    var: Formula | None = None
    entropy: Formula | None = None
    density: Formula | None = None
    valid: Formula = positive
    is_open: bool = False
    is_symmetric: bool = False

    def formula(self, method: str) -> Formula | None:
        """The formula of a method, derived from the others if it is not given."""
        if (given := getattr(self, method)) is not None:
            return given  # type: ignore[no-any-return]
        cdf, ppf, logcdf = self.cdf, self.ppf, self.logcdf
        if method in ("cdf", "sf") and (log := getattr(self, f"log{method}")):
            return lambda *args: np.exp(log(*args))
        if method == "sf" and cdf:
            return (lambda z, *s: cdf(-z, *s)) if self.is_symmetric else lambda z, *s: 1 - cdf(z, *s)
        if method == "isf" and ppf:
            return (lambda q, *s: -ppf(q, *s)) if self.is_symmetric else lambda q, *s: ppf(1 - q, *s)
        if method == "logsf" and logcdf and self.is_symmetric:
            return lambda z, *s: logcdf(-z, *s)
        if method in ("logcdf", "logsf") and cdf:
            tails = cdf, self.formula("sf")
            return functools.partial(_log_tail, *(tails if method == "logcdf" else tails[::-1]))
        return None


def _log_tail(tail: Any, other: Any, *args: Array) -> Array:
    near = tail(*args)
    is_large = near > 0.5
    return np.where(
        is_large, np.log1p(-np.where(is_large, other(*args), 0)), np.log(np.where(is_large, 1, near))
    )


def log1mexp(x: Array) -> Array:
    """`log(1 - exp(x))` for negative `x`."""
    is_near = x > -math.log(2)
    return np.where(
        is_near, np.log(-np.expm1(np.where(is_near, x, -1))), np.log1p(-np.exp(np.where(is_near, -1, x)))
    )


def by_hazard(hazard: Formula, inverse: Formula, **others: Any) -> Formulas:
    """The distribution whose survival function is `exp(-hazard)`."""
    return Formulas(
        cdf=lambda z, *s: -np.expm1(-hazard(z, *s)),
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


def inverted(formulas: Formulas, **others: Any) -> Formulas:
    """That of the reciprocal of a positive variable, with the same shapes."""
    return carried(
        formulas, lambda z, *s: 1 / z, lambda x, *s: 1 / x, same, falls=True, is_open=True, **others
    )


def reflected(formulas: Formulas) -> Formulas:
    mean: Any = formulas.mean
    return carried(
        formulas,
        lambda z, *s: -z,
        lambda z, *s: -z,
        same,
        falls=True,
        log=lambda z, *s: formulas.log(-z, *s),
        mean=lambda *s: -mean(*s),
        var=formulas.var,
        entropy=formulas.entropy,
    )
