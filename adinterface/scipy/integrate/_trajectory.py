"""The solution of an ODE at every time, as one polynomial for each step."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from adinterface._libraries import Array

# A compiled loop takes so many steps between two returns to Python, or as many as fill so many elements.
_MOST_STEPS, _MOST_ELEMENTS = 256, 2**18


def steps_at_once(elements: int) -> int:
    """How many polynomials with so many coefficients a compiled loop holds."""
    return max(1, min(_MOST_STEPS, _MOST_ELEMENTS // max(1, elements)))


@dataclass
class Trajectory:
    """What a solver found.

    Attributes:
        knots: The start, and the end of each step.
        polynomials: For each knot, the coefficients of the powers of the fraction of the step that follows
            it. The last is constant.
        report: The fields of SciPy's result that hold no solution.
        direction: 1 if time goes forwards, and otherwise -1.
        events: The times at which each event happened.
    """

    knots: Array
    polynomials: Array
    report: Mapping[str, Any]
    direction: float
    events: Sequence[Array] = ()

    @classmethod
    def sampled(cls, result: Any, y0: Array, degree: int, direction: float) -> Trajectory:
        """From a result of SciPy's with dense output, whose interpolants have at most this degree."""
        knots, states = result.t, result.y.T
        fractions = (1 - np.cos(np.linspace(0, np.pi, degree + 1)[1:])) / 2
        polynomials = np.zeros((len(knots), degree + 1, len(y0)), y0.dtype)
        polynomials[:, 0] = states
        if len(knots) > 1:
            times = knots[:-1, None] + np.diff(knots)[:, None] * fractions
            samples = np.array([at(t).T for at, t in zip(result.sol.interpolants, times, strict=True)])
            powers = fractions[:, None] ** np.arange(1, degree + 1)
            polynomials[:-1, 1:] = np.linalg.solve(powers, samples - states[:-1, None])
        report = {key: result[key] for key in ("status", "message", "nfev", "njev", "nlu")}
        return cls(knots, polynomials, report, direction, result.t_events or ())

    def steps_of(self, times: Array) -> Array:
        """The knot at or before each time."""
        return (self.direction * self.knots).searchsorted(self.direction * times, "right") - 1

    def reaches(self, times: Array) -> Array:
        first, last = sorted(self.knots[[0, -1]])
        return (first <= times) & (times <= last)

    def __call__(self, times: Array) -> Array:
        """A row for each time, which is NaN if the solver did not reach it."""
        steps = self.steps_of(times)
        starts = self.knots[steps]
        widths = self.knots.take(steps + 1, mode="clip") - starts
        fractions = (times - starts) / np.where(widths == 0, 1, widths)
        fractions[~self.reaches(times)] = np.nan
        powers = np.vander(fractions, self.polynomials.shape[1], increasing=True)
        return (powers[:, None] @ self.polynomials.take(steps, 0))[:, 0]

    def with_slope(self, t: float) -> list[Array]:
        """The state at a time within the knots, and the slope of its polynomial."""
        step = min(int(self.steps_of(t)), len(self.knots) - 2)
        width, powers = self.knots[step + 1] - self.knots[step], np.arange(1, self.polynomials.shape[1])
        weights = powers * ((t - self.knots[step]) / width) ** (powers - 1) / width
        return [self(np.array([t]))[0], weights @ self.polynomials[step, 1:]]

    def between(self, knots: Array) -> Array:
        """The polynomials for other knots, with none of its own between two of them."""
        steps, powers = self.steps_of(knots), np.arange(self.polynomials.shape[1])
        widths = self.knots.take(steps + 1, mode="clip") - self.knots[steps]
        offsets, lengths = (
            (x / np.where(widths == 0, 1, widths))[:, None, None]
            for x in (knots - self.knots[steps], np.diff(knots, append=knots[-1]))
        )
        binomials = np.array([[math.comb(old, new) for old in powers] for new in powers])
        shifts = binomials * offsets ** np.maximum(powers - powers[:, None], 0) * lengths ** powers[:, None]
        return shifts @ self.polynomials.take(steps, 0)
