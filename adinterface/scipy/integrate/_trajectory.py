"""The solution of an ODE at every time, as one polynomial for each step."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from adinterface._ir.operation import Arrays
from adinterface._libraries import Array

# A compiled loop takes so many steps between two returns to Python, or as many as fill so many elements.
_MOST_STEPS, _MOST_ELEMENTS = 256, 2**18


def steps_at_once(elements: int) -> int:
    """How many polynomials with so many coefficients a compiled loop holds."""
    return max(1, min(_MOST_STEPS, _MOST_ELEMENTS // max(1, elements)))


class Arguments(NamedTuple):
    """Those of a solve of `y' = field(t, y, *captured)`. `settings` are the options that are traced."""

    t0: Array
    y0: Array
    captured: Arrays
    times: Array
    end: Array
    rtol: Array
    atol: Array
    settings: Arrays

    def flat(self) -> list[Array]:
        """The first are in the places of the field's inputs, and `times` comes next."""
        return [self.t0, self.y0, *self.captured, self.times, self.end, self.rtol, self.atol, *self.settings]


class Stretch(NamedTuple):
    """Some consecutive steps of a solver, as in `Trajectory`, and the time and the state after them."""

    knots: Array
    polynomials: Array
    t: Array
    y: Array
    report: dict[str, Any]


def report_of(failure: str | None, nfev: int, njev: int = 0, nlu: int = 0) -> dict[str, Any]:
    message = failure or "The solver successfully reached the end of the integration interval."
    return {"status": -bool(failure), "message": message, "nfev": nfev, "njev": njev, "nlu": nlu}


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
    direction: Array
    events: Sequence[list[float]] = ()

    @classmethod
    def of(cls, stretches: Iterable[Stretch], direction: float, events: Sequence[list[float]]) -> Trajectory:
        knots, polynomials, times, states, reports = zip(*stretches, strict=True)
        last = np.zeros((1, *polynomials[-1].shape[1:]), states[-1].dtype)
        last[0, 0] = states[-1]
        steps = np.concatenate([*knots, times[-1:]]), np.concatenate([*polynomials, last])
        return cls(*steps, reports[-1], direction, events)

    def steps_of(self, times: Array) -> Array:
        """The knot at or before each time."""
        return (self.direction * self.knots).searchsorted(self.direction * times, "right") - 1

    def furthest(self, times: Array) -> Array:
        return self.direction * np.max(self.direction * times)

    def reaches(self, times: Array) -> Array:
        ends = self.knots[0], self.knots[-1]
        return (np.minimum(*ends) <= times) & (times <= np.maximum(*ends))

    def snapped(self, times: Array) -> Array:
        """The times, with any that only rounding puts after a terminal event moved onto it.

        Two compilations of one solve may place the event a little apart.
        """
        if self.report.get("status") == 0:
            return times
        first, last = self.knots[0], self.knots[-1]
        excess = self.direction * (times - last)
        return np.where((excess > 0) & (excess <= 1e-9 * (abs(first) + abs(last))), last, times)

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
