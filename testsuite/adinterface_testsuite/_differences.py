"""Sixth-order central differences that know their own error."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from adinterface_testsuite._coordinates import Vector

Function = Callable[[Vector], Vector]

_EPSILON = float(np.finfo(np.float64).eps)

# For each order: the first step, then the weights of the points 1, 2 and 3 steps away in the sixth-order
# formula and in the fourth-order one. The gap between the two bounds the error.
_STENCILS = {
    1: (2.0**-12, np.array([45, -9, 1]) / 60, np.array([8, -1, 0]) / 12),
    2: (2.0**-9, np.array([270, -27, 2]) / 180, np.array([16, -1, 0]) / 12),
}


class BadScenario(Exception):
    """The right answer cannot be found, whatever the backend does."""


class Estimate(NamedTuple):
    """Values, and a bound on the absolute error of each."""

    values: Any
    error: float = 0.0

    def map(self, arrange: Callable[[Any], Any]) -> Estimate:
        """The same numbers in another form."""
        return Estimate(arrange(self.values), self.error)


def along(function: Function, point: Vector, centre: Vector, direction: Vector, order: int) -> Estimate:
    """A derivative of `t -> function(point + t * direction)` at 0, where it has the value `centre`.

    The step shrinks while it reaches a kink or the edge of the domain.
    """
    step, fine, coarse = _STENCILS[order]
    if not direction.any():
        return Estimate(np.zeros_like(centre))
    reach = np.abs(direction) / np.maximum(1, np.abs(np.where(np.isfinite(point), point, 0)))
    step *= 2.0 ** -np.ceil(np.log2(reach.max()))
    for _ in range(5):
        above, below = (
            np.array([function(point + sign * k * step * direction) for k in (1, 2, 3)]) for sign in (1, -1)
        )
        changes = (above - below if order == 1 else (above - centre) + (below - centre)) / step**order
        values = fine @ changes
        gap = np.max(np.abs(values - coarse @ changes), initial=0)
        rounding = 16 * order**2 * _EPSILON * np.max(np.abs([above, below]), initial=0) / step**order
        if (
            np.isfinite(gap)
            and gap <= 1e-9 * 100 ** (order - 1) * np.max(np.abs(values), initial=0) + 30 * rounding
        ):
            return Estimate(values, float(rounding + 4 * gap))
        step /= 8
    raise BadScenario(
        "finite differences of f do not settle, so it is not smooth or not accurate near x. Move the point, "
        "or give the right derivatives"
    )


def matrix_of(column: Callable[[Vector], Estimate], rows: int, columns: int) -> Estimate:
    """The matrix of a linear map, from what it gives for each unit vector."""
    found = [column(unit) for unit in np.eye(columns)]
    matrix = np.array([each.values for each in found]).reshape(columns, rows).T
    return Estimate(matrix, max((each.error for each in found), default=0.0))


def hessian_times(function: Function, point: Vector, direction: Vector) -> Estimate:
    """For a function with one value: `4 u H v` is the curvature along `u + v` less that along `u - v`."""
    centre = function(point)

    def element(unit: Vector) -> Estimate:
        plus, minus = (along(function, point, centre, unit + sign * direction, 2) for sign in (1, -1))
        return Estimate((plus.values - minus.values) / 4, (plus.error + minus.error) / 4)

    return matrix_of(element, 1, len(point)).map(np.ravel)
