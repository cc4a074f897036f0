"""The coefficients of Runge-Kutta methods, and the arithmetic that the compiled steppers share."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.integrate
from numpy.polynomial import Polynomial

from adinterface._libraries import Array

EXPLICIT = "RK23", "RK45", "DOP853"


class Tableau(NamedTuple):
    """A method with an embedded estimate of its error.

    Attributes:
        a: The weights of the stages, with a row for each.
        b: Their weights in the result.
        errors: Their weights in each estimate of the error. Any stages beyond these only interpolate.
        order: The power of the step that the estimate follows.
        dense: Their weights in the interpolant, for each power of the fraction of the step from the first up.
    """

    a: Array
    b: Array
    c: Array
    errors: Array
    order: int
    dense: Array = None


def combined(weights: Array, rows: Array) -> Array:
    """`weights @ rows`, for a few rows, in a form that fuses with the code around it."""
    return np.sum(weights[..., None] * rows, axis=-2)


def polynomial_at(coefficients: Array, x: Array) -> Array:
    """Horner's rule, with a row for each power from 0 up."""
    total = coefficients[-1]
    for power in range(len(coefficients) - 1)[::-1]:
        total = total * x + coefficients[power]
    return total


def growth(error: Array, order: int) -> Array:
    """By how much to change a step whose error was so many tolerances, or NaN."""
    factor = 0.9 * error ** (-1 / order)
    return np.where(factor > 0.2, np.minimum(factor, 10), 0.2)


def _square(*rows: Sequence[float]) -> Array:
    """The matrix whose rows start like these, and end in zeros."""
    return np.array([np.pad(row, (0, len(rows) - len(row))) for row in rows], float)


def _dense_of_dop853(b: Array) -> Array:
    """Hairer's interpolant, whose terms are products of the fraction and its complement, in powers."""
    first, last = np.eye(len(b))[[0, scipy.integrate.DOP853.n_stages]]
    terms = np.vstack([b, first - b, 2 * b - first - last, scipy.integrate.DOP853.D])
    x, powers = Polynomial([0, 1]), np.zeros((len(terms), len(terms)))
    for i in range(len(terms)):
        powers[: i + 1, i] = (x ** (i // 2 + 1) * (1 - x) ** ((i + 1) // 2)).coef[1:]
    return powers @ terms


@functools.cache
def explicit(name: str) -> Tableau:
    """SciPy's method, with the slope at the end of a step as one more stage."""
    method = getattr(scipy.integrate, name)
    rows, c = [*method.A, method.B], [*method.C, 1]
    if name == "DOP853":
        rows, c = [*rows, *method.A_EXTRA], [*c, *method.C_EXTRA]
    a = _square(*rows)
    b, order = a[method.n_stages], method.error_estimator_order + 1
    if name == "DOP853":
        return Tableau(a, b, np.array(c), np.array([method.E5, method.E3]), order, _dense_of_dop853(b))
    return Tableau(a, b, np.array(c), method.E[None], order, method.P.T)


_A = _square(
    [0],
    [1 / 4, 1 / 4],
    [8611 / 62500, -1743 / 31250, 1 / 4],
    [5012029 / 34652500, -654441 / 2922500, 174375 / 388108, 1 / 4],
    [15267082809 / 155376265600, -71443401 / 120774400, 730878875 / 902184768, 2285395 / 8070912, 1 / 4],
    [82889 / 524892, 0, 15625 / 83664, 69875 / 102672, -2260 / 8211, 1 / 4],
)
_EMBEDDED = np.array(
    [
        4586570599 / 29645900160,
        0,
        178811875 / 945068544,
        814220225 / 1159782912,
        -3700637 / 11593932,
        61727 / 225920,
    ]
)

_HERMITE = np.array([[1, 0, 0], [-2, 3, -1], [1, -2, 1]]) @ [np.eye(6)[0], _A[-1], np.eye(6)[-1]]

STIFF = Tableau(_A, _A[-1], _A.sum(1), (_A[-1] - _EMBEDDED)[None], 4, _HERMITE)
"""Kennedy and Carpenter's ESDIRK4(3)6L[2]SA. It is L-stable, and all its stages lie within the step."""
