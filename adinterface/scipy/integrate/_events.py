"""The events of `solve_ivp`, found as SciPy finds them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.optimize

from adinterface._custom.host_functions import compiled
from adinterface._ir.function import Function
from adinterface._ir.operation import Arrays
from adinterface._libraries import Array
from adinterface.scipy.integrate._crossings import motion_of
from adinterface.scipy.integrate._trajectory import Trajectory

_CLOSE = 4 * np.finfo(float).eps
SEVERAL = -2


class Events(NamedTuple):
    """Those of one solve.

    Attributes:
        function: Gives their values, from the arguments of the right-hand side.
        limits: After how many of each the solve ends, or 0.
    """

    function: Function
    directions: Sequence[float]
    limits: Sequence[int]

    @classmethod
    def of(cls, function: Function, events: Sequence[Any]) -> Events:
        limits = [getattr(event, "terminal", None) or 0 for event in events]
        if any(limit < 0 or int(limit) != limit for limit in limits):
            raise ValueError("The `terminal` attribute of each event must be a boolean or positive integer.")
        return cls(function, [float(getattr(event, "direction", 0)) for event in events], [*map(int, limits)])

    def for_scipy(self, captured: Arrays) -> list[Callable[..., float]]:
        watch, found = self.watch(captured), []
        for i, pair in enumerate(zip(self.directions, self.limits, strict=True)):
            found.append(lambda t, y, i=i: watch.values(t, y)[i])
            vars(found[-1]).update(zip(("direction", "terminal"), pair, strict=True))
        return found

    def watch(self, captured: Arrays) -> Watch:
        return Watch(self, captured)

    def outline(
        self, path: Trajectory, field: Function, captured: Arrays, rtol: Array, atol: Array
    ) -> list[int]:
        """The event that ended a solve, or -1; how often each happened; and which time of each is tangential,
        or -1 for none, or `SEVERAL`."""
        motion, last, unclear = compiled(motion_of(self.function, field)), -1, []
        for i, times in enumerate(path.events):
            last = i if path.report["status"] == 1 and 0 < self.limits[i] <= len(times) else last
            found = [
                j
                for j, (t, y) in enumerate(zip(times, path(times), strict=True))
                if not motion([np.asarray(t), y, (atol + rtol * np.abs(y)).astype(y.dtype), *captured])[1][i]
            ]
            unclear.append(SEVERAL if len(found) > 1 else found[0] if found else -1)
        return [last, *map(len, path.events), *unclear]


class Watch:
    """The events of a solve in progress, with the times at which each has happened."""

    def __init__(self, events: Events, captured: Arrays) -> None:
        self._events, self._captured, self._run = events, captured, compiled(events.function)
        self.times: list[list[float]] = [[] for _ in events.limits]
        self.has_ended = False

    def values(self, t: float, y: Array) -> list[float]:
        found: list[float] = self._run([np.asarray(t, float), y, *self._captured])[0].tolist()
        return found

    def step(self, start: float, end: Array, polynomial: Array, y: Array) -> tuple[Array, Array]:
        """Look within a step. It gives the time and the state at its end, and if an event ends it, cuts its
        polynomial short."""
        start, width, powers = float(start), float(end) - float(start), np.arange(len(polynomial))
        ends = {start: self.values(start, polynomial[0]), float(end): self.values(float(end), y)}

        def state(t: float) -> Array:
            return ((t - start) / width) ** powers @ polynomial

        def value(t: float, i: int) -> float:
            return (ends.get(t) or self.values(t, state(t)))[i]

        roots = [
            (scipy.optimize.brentq(value, start, float(end), (i,), _CLOSE, _CLOSE), i)
            for i, (old, new, direction) in enumerate(
                zip(*ends.values(), self._events.directions, strict=True)
            )
            if (old <= 0 <= new and direction >= 0) or (old >= 0 >= new and direction <= 0)
        ]
        for root, i in sorted(roots, key=lambda pair: pair[0] * width):
            self.times[i].append(root)
            if len(self.times[i]) == self._events.limits[i]:
                self.has_ended, end, y = True, np.asarray(root), state(root)
                polynomial *= (((root - start) / width) ** powers)[:, None]
                break
        return end, y
