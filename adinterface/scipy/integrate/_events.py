"""The events of `solve_ivp`, found as SciPy finds them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.optimize

from adinterface._custom.host_functions import compiled
from adinterface._ir.function import Function
from adinterface._ir.operation import Arrays
from adinterface._ir.recorder import derive
from adinterface._libraries import Array
from adinterface.scipy.integrate._switches import switches_of
from adinterface.scipy.integrate._trajectory import Stretch

_CLOSE = 4 * np.finfo(float).eps
_ENDED = {"status": 1, "message": "A termination event occurred."}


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

    def watched(
        self, stretches: Iterable[Stretch], captured: Arrays, times: Sequence[list[float]]
    ) -> Iterator[Stretch]:
        """A solver's stretches, cut short at a terminal event. Each event's list in `times` is filled."""
        for stretch in stretches:
            for root, i in self._roots(stretch, captured) if len(stretch.knots) else ():
                times[i].append(root)
                if len(times[i]) == self.limits[i]:
                    start, polynomial = stretch.knots[-1], stretch.polynomials[-1]
                    polynomial *= ((root - start) / (stretch.t - start)) ** np.arange(len(polynomial))[
                        :, None
                    ]
                    yield stretch._replace(t=root, y=polynomial.sum(0), report=stretch.report | _ENDED)
                    return
            yield stretch

    def _roots(self, stretch: Stretch, captured: Arrays) -> list[tuple[float, int]]:
        """The time and the number of each event in the last step, in order. The earlier steps have none."""
        start, end, polynomial = float(stretch.knots[-1]), float(stretch.t), stretch.polynomials[-1]
        run, powers = compiled(self.function), np.arange(len(polynomial))

        def value(t: float, i: int) -> Any:
            if t in ends:
                return ends[t][i]
            return run([np.asarray(t), ((t - start) / (end - start)) ** powers @ polynomial, *captured])[0][i]

        ends = {
            t: run([np.asarray(t), y, *captured])[0] for t, y in [(start, polynomial[0]), (end, stretch.y)]
        }
        found = self.happen(ends[start], ends[end]).nonzero()[0].tolist()
        roots = [(scipy.optimize.brentq(value, start, end, (i,), _CLOSE, _CLOSE), i) for i in found]
        return sorted(roots, key=lambda pair: pair[0] * (end - start))
