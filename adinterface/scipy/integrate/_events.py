"""The events of `solve_ivp`, found as SciPy finds them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from adinterface._ir.building import looped
from adinterface._ir.function import Function
from adinterface._ir.operation import Arrays
from adinterface._ir.recorder import derive
from adinterface._libraries import Array
from adinterface._passes.licm import scanned
from adinterface._primitives.indexed import row
from adinterface.scipy._solving import evaluated
from adinterface.scipy.integrate._runge_kutta import polynomial_at
from adinterface.scipy.integrate._switches import switches_of
from adinterface.scipy.integrate._trajectory import Stretch

_CLOSE = 4 * np.finfo(float).eps
_ENDED = {"status": 1, "message": "A termination event occurred."}


def _brent(value: Callable[[Array], Array], first: Array, second: Array) -> Array:
    """The root that `brentq` finds between two points, each a time and a value; or infinity at a NaN."""

    def ordered(last: Array, best: Array, other: Array, steps: Array) -> Arrays:
        """The root lies between `best` and `other`. `steps` are the latest two."""
        has_crossed = np.sign(last[1]) != np.sign(best[1])
        other, steps = np.where(has_crossed, last, other), np.where(has_crossed, best[0] - last[0], steps)
        is_worse = np.abs(other[1]) < np.abs(best[1])
        return [*(np.where(is_worse, *pair) for pair in [(best, last), (other, best), (best, other)]), steps]

    def goes_on(last: Array, best: Array, other: Array, steps: Array) -> Array:
        return (np.abs(best[1]) > 0) & (np.abs(other[0] - best[0]) >= _CLOSE * (1 + np.abs(best[0])))

    def step(last: Array, best: Array, other: Array, steps: Array) -> Arrays:
        (t, f), half, least = best, (other[0] - best[0]) / 2, _CLOSE * (1 + np.abs(best[0])) / 2
        near, far = ((point[1] - f) / (point[0] - t) for point in (last, other))
        curved = (other[1] / near - last[1] / far) / (other[1] - last[1])
        guess = -f * np.where(last[0] == other[0], 1 / near, curved)
        is_short = 2 * np.abs(guess) < np.minimum(np.abs(steps[0]), 3 * np.abs(half) - least)
        is_trusted = is_short & (np.abs(steps[0]) > least) & (np.abs(f) < np.abs(last[1]))
        steps = np.where(is_trusted, np.stack([steps[1], guess]), half)
        t = t + np.where(np.abs(steps[1]) > least, steps[1], np.sign(half) * least)
        return ordered(best, np.stack([t, value(t)]), other, steps)

    root, left = looped(goes_on, step, ordered(first, second, first, np.zeros(2)))[1]
    return np.where(first[1] == 0, first[0], np.where(np.isnan(left), np.inf, root))


class Events(NamedTuple):
    """Those of one solve.

    Attributes:
        function: Gives their values, from the arguments of the right-hand side.
        limits: After how many of each the solve ends, or 0.
    """

    function: Function
    directions: tuple[float, ...]
    limits: tuple[int, ...]

    @classmethod
    def of(cls, function: Function, events: Sequence[Any]) -> Events:
        limits = [getattr(event, "terminal", None) or 0 for event in events]
        if any(limit < 0 or int(limit) != limit for limit in limits):
            raise ValueError("The `terminal` attribute of each event must be a boolean or positive integer.")
        directions = tuple(float(getattr(event, "direction", 0)) for event in events)
        return cls(function, directions, tuple(map(int, limits)))

    @property
    def levels(self) -> Function:
        """Their values, followed by the levels of their switches, at which a value may jump across zero."""

        def body(*args: Array) -> Arrays:
            return [np.concatenate([*self.function(*args), switches_of(self.function)(*args)[1]])]

        return self.function.kept(Events, lambda: derive(body, self.function.input_specs))

    def happen(self, old: Array, new: Array) -> Array:
        """Whether each does in a step, given their values at its two ends."""
        way = np.array(self.directions)
        return ((old <= 0) & (new >= 0) & (way >= 0)) | ((old >= 0) & (new <= 0) & (way <= 0))

    def located(self, are_final: Array, start: Array, end: Array, polynomial: Array, *rest: Array) -> Arrays:
        """When each happens in a step, or NaN; and that step's end, polynomial and last state.

        The first to happen of those that `are_final` cuts it short. `rest` is that state and the captured.
        """

        def root(i: Array, old: Array, new: Array, happens: Array) -> Arrays:
            def value(t: Array) -> Array:
                state = polynomial_at(polynomial, (t - start) / (end - start))
                return row(self.function(t, state, *rest[1:])[0], i)

            found = _brent(value, np.stack([start, old]), np.stack([end, np.where(happens, new, 0)]))
            return [np.where(happens, found, np.nan)]

        (old,), (new,) = self.function(start, polynomial[0], *rest[1:]), self.function(end, *rest)
        each, sign = np.arange(len(old)), np.sign(end - start)
        (roots,) = scanned(root, [], [each, old, new, self.happen(old, new)], len(old))
        stops = np.where(are_final & np.isfinite(roots), sign * roots, np.inf)
        stop, is_cut = stops.min(), stops.min() < np.inf
        is_late = np.isfinite(roots) & np.where(
            each > stops.argmin(), sign * roots >= stop, sign * roots > stop
        )
        t = np.where(is_cut, sign * stop, end)
        cut = polynomial * ((t - start) / (end - start)) ** np.arange(len(polynomial))[:, None]
        return [np.where(is_late, np.nan, roots), t, cut, np.where(is_cut, cut.sum(0), rest[0])]

    def watched(
        self, stretches: Iterable[Stretch], captured: Arrays, times: Sequence[list[float]]
    ) -> Iterator[Stretch]:
        """A solver's stretches, cut short at a terminal event. Each event's list in `times` is filled."""
        for knots, polynomials, t, y, report in stretches:
            if len(knots):  # Only the last step can have an event.
                are_final = np.subtract(self.limits, [*map(len, times)]) == 1
                step = [are_final, knots[-1, ...], np.asarray(t), polynomials[-1], y, *captured]
                roots, t, polynomials[-1], y = evaluated(
                    self.function, self, self.located, step, at_once=True
                )
                if np.isinf(roots).any():
                    raise ValueError(f"An event's function is NaN in the step from t = {knots[-1]:.6g}.")
                for i in np.isfinite(roots).nonzero()[0]:
                    times[i].append(roots[i])
                    report = report | _ENDED if are_final[i] else report
            yield Stretch(knots, polynomials, t, y, report)
            if report["status"] == 1:
                return
