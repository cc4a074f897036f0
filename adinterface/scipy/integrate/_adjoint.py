"""The pullback of an ODE's solution: its adjoint equation, solved backwards by a compiled loop.

Differentiating the solver's own steps would be wrong wherever the solution is easier than its sensitivities,
as at an equilibrium. So the adjoint has its own error control. It never steps across a knot of the solution,
so it sees whatever the solver saw.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from adinterface._custom.formulas import specs_of
from adinterface._custom.host_functions import compiled
from adinterface._custom.linear import Jacobian, pulled
from adinterface._ir.building import looped
from adinterface._ir.function import Function
from adinterface._ir.operation import Arrays, parted
from adinterface._ir.primitive import zeros
from adinterface._ir.recorder import derive
from adinterface._libraries import Array, Spec
from adinterface._passes.licm import scanned
from adinterface.scipy.integrate._stages import combined, growth, polynomial_at, row, with_row
from adinterface.scipy.integrate._tableaus import STIFF, explicit
from adinterface.scipy.integrate._trajectory import Trajectory, steps_at_once


class _Leg(NamedTuple):
    """A stretch between two of the knots and the times of the results.

    Attributes:
        start: The time at which the adjoint enters it, and `end` the earlier one at which it leaves.
        knot: The time at which its step begins, and `next_knot` that at which it ends.
        polynomial: That step's.
        jump: The cotangent of the state at its end.
    """

    start: Array
    end: Array
    knot: Array
    next_knot: Array
    polynomial: Array
    jump: Array


def least_sensitivity(rtol: Array, atol: Array) -> Array:
    """The absolute tolerance of a derivative in a number of size 1."""
    return np.maximum(np.minimum(np.min(atol), 1e-3 * np.min(rtol)), 1e-14)


@dataclass(frozen=True)
class Adjoint:
    """The adjoint of `y' = field(t, y, *captured)`, for the state and the inputs at `wanted`."""

    field: Function
    wanted: tuple[int, ...]
    is_stiff: bool
    is_masked: bool = False

    def _attempt(self, leg: _Leg, done: Array, h: Array, totals: Arrays, captured: Arrays) -> list[Arrays]:
        """The adjoint and the gradients after a step `h` from the point `done` of a leg, and their errors."""
        tableau, (adjoint, *gradients) = STIFF if self.is_stiff else explicit("RK45"), totals
        count, lower = len(tableau.c), np.tril(tableau.a, -1)

        def stage(slopes: Array, *rest: Array) -> Arrays:
            sums, errors, (position, a, diagonal, b, c, e) = parted(rest, len(gradients), len(gradients))
            back = done + c * h
            y = polynomial_at(leg.polynomial, (leg.start - leg.knot - back) / (leg.next_knot - leg.knot))
            point, weights = [leg.start - back, y, *captured], adjoint + h * combined(a, slopes)
            if self.is_stiff:
                jacobian = Jacobian.of(self.field, 1, is_masked=self.is_masked)
                weights = jacobian.resolvent(jacobian.entries(*point)[0], h * diagonal, weights)
            slope, *parts = pulled(self.field, point, [1, *self.wanted], [weights], masked=self.is_masked)
            return [
                with_row(slopes, slope, position),
                *(total + h * b * part for total, part in zip(sums, parts, strict=True)),
                *(total + h * e * part for total, part in zip(errors, parts, strict=True)),
            ]

        start = [
            zeros(Spec((count, *adjoint.shape), adjoint.dtype)),
            *gradients,
            *map(zeros, specs_of(gradients)),
        ]
        items = [np.arange(count), lower, np.diag(tableau.a), tableau.b, tableau.c, tableau.errors[0]]
        (slopes,), sums, errors = parted(scanned(stage, start, items, count), 1, len(gradients))
        return [
            [adjoint + h * combined(tableau.b, slopes), *sums],
            [h * combined(tableau.errors[0], slopes), *errors],
        ]

    def _stretch(
        self, size: Array, count: Array, rtol: Array, atol: Array, scale: Array, peaks: Array, *inputs: Array
    ) -> Arrays:
        """After `count` legs: the size of the next step or NaN, and then the adjoint and the gradients.

        `scale` is the largest cotangent, and `peaks` the largest size of each element of the state.
        """
        first, legs, captured = parted(inputs, 1 + len(self.wanted), len(_Leg._fields))
        floor, rtol = scale * least_sensitivity(rtol, atol), np.maximum(np.min(rtol), 1e-13)
        sizes = [peaks, *(np.abs(captured[position - 2]) for position in self.wanted)]
        floors = [floor / np.maximum(size, 1) for size in sizes]
        order = (STIFF if self.is_stiff else explicit("RK45")).order

        def step(position: Array, done: Array, size: Array, *totals: Array) -> Arrays:
            leg = _Leg(*(row(column, position) for column in legs))
            left = leg.start - leg.end - done
            pieces = np.maximum(np.ceil(np.abs(left) / size), 1)
            h = left / pieces
            found, errors = self._attempt(leg, done, h, totals, captured)
            ratios = [
                np.max(np.abs(error) / (floor + rtol * np.maximum(np.abs(old), np.abs(new))), initial=0)
                for error, floor, old, new in zip(errors, floors, totals, found, strict=True)
            ]
            error = functools.reduce(np.maximum, ratios)
            accepted, factor = error < 1, growth(error, order)
            arrived = accepted & (pieces == 1)
            # A step that the end of its leg cut short says nothing against a longer one.
            size = np.where(factor > 1, np.maximum(size, factor * np.abs(h)), factor * np.abs(h))
            is_stuck = ~accepted & (size <= 1e-15 * np.abs(done) + 1e-40 * np.abs(left))
            after = [np.where(accepted, *pair) for pair in zip(found, totals, strict=True)]
            return [
                position + arrived,
                np.where(arrived, 0, np.where(accepted, done + h, done)),
                np.where(is_stuck, np.nan, size),
                after[0] + np.where(arrived, leg.jump, 0),
                *after[1:],
            ]

        start = [np.zeros((), np.int64), np.zeros(()), size, *first]
        return looped(lambda i, _, size, *rest: (i < count) & (size > 0), step, start)[2:]

    def __call__(
        self, path: Trajectory, times: Array, cotangents: Array, captured: Arrays, rtol: Array, atol: Array
    ) -> Sequence[Array] | None:
        """The cotangents of the first state and of the wanted inputs, or `None` if they are not finite."""
        sign = path.direction
        knots, times = sign * path.knots, sign * times
        stops = np.concatenate([knots[: knots.searchsorted(times.max())], times])
        stops.sort()
        stops = stops[np.concatenate([[True], stops[1:] != stops[:-1]])]
        jumps = np.zeros((len(stops), cotangents.shape[1]), cotangents.dtype)
        np.add.at(jumps, stops.searchsorted(times), cotangents)
        steps, stops = knots.searchsorted(stops, "right") - 1, sign * stops
        varied = [captured[position - 2] for position in self.wanted]
        totals = [jumps[-1], *(np.zeros(x.shape, np.promote_types(x.dtype, float)) for x in varied)]
        limits = rtol, atol, np.asarray(np.abs(cotangents).max()), np.abs(path.polynomials[:, 0]).max(0)
        size, room = np.asarray(np.inf), steps_at_once(path.polynomials[0].size)
        for left in range(len(stops) - 1, 0, -room):
            # The rows after the last leg are not read.
            ends = np.maximum(np.arange(left - 1, left - 1 - room, -1), 0)
            own = steps[ends]
            edges = stops[ends + 1], stops[ends], path.knots[own], path.knots[own + 1]
            legs = _Leg(*edges, path.polynomials.take(own, 0), jumps.take(ends, 0))
            inputs = [size, np.asarray(min(room, left)), *limits, *totals, *legs, *captured]
            if (key := (self, path.polynomials.shape[1], rtol.shape, atol.shape)) not in self.field.derived:
                self.field.derived[key] = derive(self._stretch, specs_of(inputs))
            size, *totals = compiled(self.field.derived[key])(inputs)
            if not size > 0:
                return None
        return totals
