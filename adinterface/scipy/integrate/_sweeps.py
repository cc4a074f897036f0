"""The linear equations of an ODE's tangent and of its adjoint, solved along its solution by a compiled loop.

Differentiating the solver's own steps would be wrong wherever the solution is easier than its sensitivities,
as at an equilibrium. So a sweep has its own error control. It never steps across a knot of the solution, so
it sees whatever the solver saw.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from adinterface._core.errors import ConvergenceError
from adinterface._custom.linear import Jacobian, pulled, pushed
from adinterface._ir.building import looped
from adinterface._ir.function import Function
from adinterface._ir.operation import Arrays, parted, specs_of
from adinterface._ir.primitive import zeros
from adinterface._libraries import Array, Spec
from adinterface._passes.licm import scanned
from adinterface._primitives.indexed import row, with_row
from adinterface.scipy._solving import evaluated
from adinterface.scipy.integrate._crossings import Gap
from adinterface.scipy.integrate._runge_kutta import STIFF, Tableau, combined, explicit, growth, polynomial_at
from adinterface.scipy.integrate._systems import System
from adinterface.scipy.integrate._trajectory import Arguments, Trajectory, steps_at_once

_NOT_FINITE = "the slopes of the right-hand side are not finite along the solution."


class _Leg(NamedTuple):
    """A stretch between two of the knots and the times of the results.

    Attributes:
        start: The time at which the sweep enters it, and `end` that at which it leaves.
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


def failure(what: str, reason: str) -> ConvergenceError:
    return ConvergenceError(
        f"{what} has no derivative, because {reason}\n"
        "End the interval before the trouble, or if the equations are stiff, use method='Radau'."
    )


def _stops(
    path: Trajectory, times: Array, more: Array, gaps: list[Gap]
) -> tuple[Array, Array, dict[int, Gap]]:
    """The ends of the legs up to the last of some times, the place of each time among them, and the gap that
    follows some places. No leg crosses one of `more` knots. A time within a gap counts as its start."""
    sign = path.direction
    times, knots = sign * times, sign * path.knots
    if len(more) or gaps:
        knots = np.concatenate([knots, sign * more])
        starts, ends = (sign * np.array([sign * -np.inf, *(gap[i] for gap in gaps)]) for i in (0, 1))
        times, knots = (
            np.where(x <= ends[latest := starts.searchsorted(x, "right") - 1], starts[latest], x)
            for x in (times, knots)
        )
        knots = np.concatenate([knots, starts[1:], ends[1:]])
    stops = np.concatenate([knots[knots < times.max()], times])
    stops.sort()
    stops = stops[np.concatenate([[True], stops[1:] != stops[:-1]])]
    places = {int(stops.searchsorted(sign * gap.start)): gap for gap in gaps}
    places = {place: gap for place, gap in places.items() if place + 1 < len(stops)}
    return sign * stops, stops.searchsorted(times), places


def _least_sensitivity(rtol: Array, atol: Array) -> Array:
    """The absolute tolerance of a derivative in a number of size 1."""
    return np.maximum(np.minimum(np.min(atol), 1e-3 * np.min(rtol)), 1e-14)


@dataclass(frozen=True)
class Sweep:
    """The tangent or the adjoint of `y' = field(t, y, *captured)`, for the state and the inputs at `wanted`.

    Its totals are the tangent, or else the adjoint and the gradients. It turns to the masked pullback if they
    are not finite. `what` names the result, for messages.
    """

    system: System
    wanted: tuple[int, ...]
    is_stiff: bool
    is_forward: bool
    is_masked: bool = False

    @property
    def field(self) -> Function:
        return self.system.field

    @property
    def _tableau(self) -> Tableau:
        return STIFF if self.is_stiff else explicit("RK45")

    def _slopes(self, point: Arrays, state: Array, scale: Array, tangents: Arrays) -> Arrays:
        """Those of the totals, in a stage that is implicit to the extent `scale` if it is stiff."""

        def implicit(b: Array) -> Array:
            if not self.is_stiff:
                return b
            jacobian = Jacobian.of(self.field, 1, is_masked=self.is_masked)
            return jacobian.resolvent(jacobian.entries(*point)[0], scale, b, not self.is_forward)

        if self.is_forward:
            return [implicit(pushed(self.field, point, [1, *self.wanted], [state, *tangents])[1])]
        return pulled(self.field, point, [1, *self.wanted], [implicit(state)], masked=self.is_masked)

    def _attempt(
        self, leg: _Leg, done: Array, h: Array, is_last: Array, totals: Arrays, given: Arrays
    ) -> tuple[Arrays, Arrays, Array]:
        """The totals after a step `h` from the point `done` of a leg, their errors, and its slopes."""
        tableau, (state, *gradients), sign = self._tableau, totals, 1 if self.is_forward else -1
        count, lower = len(tableau.c), np.tril(tableau.a, -1)
        captured, tangents = parted(given, self.field.arity - 2)

        def stage(slopes: Array, *rest: Array) -> Arrays:
            sums, errors, (position, a, diagonal, b, c, e) = parted(rest, len(gradients), len(gradients))
            gone = sign * (done + c * h)
            y = polynomial_at(leg.polynomial, (leg.start - leg.knot + gone) / (leg.next_knot - leg.knot))
            point = [leg.start + gone, y, *captured]
            found = self._slopes(point, state + h * combined(a, slopes), h * diagonal, tangents)
            if self.is_masked:
                # A slope may be infinite at one end alone, as that of a square root where its state starts.
                is_end = (gone == 0) | (is_last & (c > 0.999))
                found = [np.where(is_end & ~np.isfinite(part), 0, part) for part in found]
            return [
                with_row(slopes, found[0], position),
                *(total + h * b * part for total, part in zip(sums, found[1:], strict=True)),
                *(total + h * e * part for total, part in zip(errors, found[1:], strict=True)),
            ]

        blank = zeros(Spec((count, *state.shape), state.dtype))
        start = [blank, *gradients, *map(zeros, specs_of(gradients))]
        items = [np.arange(count), lower, np.diag(tableau.a), tableau.b, tableau.c, tableau.errors[0]]
        (slopes,), sums, errors = parted(scanned(stage, start, items, count), 1, len(gradients))
        errors = [h * combined(tableau.errors[0], slopes), *errors]
        return [state + h * combined(tableau.b, slopes), *sums], errors, slopes

    def _stretch(
        self, count: Array, rtol: Array, atol: Array, scale: Array, peaks: Array, *inputs: Array
    ) -> Arrays:
        """Go on for `count` legs, or until the record of a tangent's steps is full.

        It gives the leg reached, the way into it, the size of the next step or NaN, the totals, and then that
        record. `scale` is the size of the seeds, and `peaks` the largest size of each element of the state.
        """
        number = 1 if self.is_forward else 1 + len(self.wanted)
        place, first, legs, given = parted(inputs, 2, number, len(_Leg._fields))
        floor, rtol = scale * _least_sensitivity(rtol, atol), np.maximum(np.min(rtol), 1e-13)
        sizes = [peaks, *(np.abs(given[position - 2]) for position in self.wanted)]
        floors = [floor] if self.is_forward else [floor / np.maximum(size, 1) for size in sizes]
        room, tableau = len(legs[0]), self._tableau

        def step(position: Array, done: Array, size: Array, *rest: Array) -> Arrays:
            leg, (totals, record) = _Leg(*(row(column, position) for column in legs)), parted(rest, number)
            left = (leg.end - leg.start if self.is_forward else leg.start - leg.end) - done
            pieces = np.maximum(np.ceil(np.abs(left) / size), 1)
            h = left / pieces
            found, errors, slopes = self._attempt(leg, done, h, pieces == 1, totals, given)
            ratios = [
                np.max(np.abs(error) / (floor + rtol * np.maximum(np.abs(old), np.abs(new))), initial=0)
                for error, floor, old, new in zip(errors, floors, totals, found, strict=True)
            ]
            error = functools.reduce(np.maximum, ratios)
            # Next to an infinite slope at the end, time runs out of digits a little before the error is met.
            is_spent = np.abs(left) < 1e-13 * np.abs(done)
            accepted, factor = error < np.where(is_spent, 1e3, 1), growth(error, tableau.order)
            arrived = accepted & (pieces == 1)
            # A step that the end of its leg cut short says nothing against a longer one.
            size = np.where(factor > 1, np.maximum(size, factor * np.abs(h)), factor * np.abs(h))
            is_stuck = ~accepted & (size <= 1e-15 * np.abs(done) + 1e-40 * np.abs(left))
            after = [np.where(accepted, *pair) for pair in zip(found, totals, strict=True)]
            if record:
                polynomial = np.concatenate([totals[0][None], h * combined(tableau.dense, slopes)])
                rows = zip(record[1:], [leg.start + done, polynomial], strict=True)
                record = [record[0] + accepted, *(with_row(*pair, record[0]) for pair in rows)]
            return [
                position + arrived,
                np.where(arrived, 0, np.where(accepted, done + h, done)),
                np.where(is_stuck, np.nan, size),
                after[0] + np.where(arrived, leg.jump, 0),
                *after[1:],
                *record,
            ]

        def goes_on(position: Array, done: Array, size: Array, *rest: Array) -> Array:
            return (position < count) & (size > 0) & (rest[1] < room if self.is_forward else True)

        none, shape = np.zeros((), np.int64), (room, len(tableau.dense) + 1, *first[0].shape)
        record = [none, zeros(Spec((room,), rtol.dtype)), zeros(Spec(shape, first[0].dtype))]
        return looped(goes_on, step, [none, *place, *first, *(record if self.is_forward else ())])

    def _legs(self, path: Trajectory, stops: Array, steps: Array, added: Array, own: Array) -> _Leg:
        """Those that follow the stops at the places `own`. `steps` has the path's step for each stop."""
        (starts, ends), step = (own, own + 1)[:: 1 if self.is_forward else -1], steps[own]
        edges = stops[starts], stops[ends], path.knots[step], path.knots.take(step + 1, mode="clip")
        return _Leg(*edges, path.polynomials.take(step, 0), added.take(ends, 0))

    def _run(
        self, what: str, path: Trajectory, given: Arguments, jumps: Array, totals: Arrays, scale: float
    ) -> tuple[Arrays, list[Arrays]]:
        """The last totals, and the knots and polynomials of a tangent."""
        sweep, lifted = self, self.system.lifted(self.wanted)
        stops, places, gaps = _stops(path, given.times, *lifted.surveyed(what, path, given))
        added = np.zeros((len(stops), jumps.shape[1]), jumps.dtype)
        np.add.at(added, places, jumps)
        steps, room, last = path.steps_of(stops), steps_at_once(path.polynomials[0].size), len(stops) - 1
        way, at, final = (1, 0, last) if self.is_forward else (-1, last, -1)
        leg, place, record = min(at, at + way), [np.zeros(()), np.asarray(np.inf)], []
        totals, peaks = [totals[0] + added[at], *totals[1:]], np.abs(path.polynomials[:, 0]).max(0)
        for barrier in [*sorted(gaps)[::way], final]:
            while leg != barrier:
                # The rows after the last leg are not read.
                own = np.minimum(np.maximum(np.arange(leg, leg + way * room, way), 0), last - 1)
                legs = self._legs(path, stops, steps, added, own)
                count = np.asarray(min(room, abs(barrier - leg)))
                limits = given.rtol, given.atol, np.asarray(scale, float), peaks
                inputs = [count, *limits, *place, *totals, *legs, *given.captured]
                results = evaluated(self.field, sweep, sweep._stretch, inputs, at_once=True)
                if not results[2] > 0:
                    if sweep.is_masked:
                        raise failure(what, _NOT_FINITE)
                    sweep = replace(self, is_masked=True)
                    continue
                (count,), place, totals, found = parted(results, 1, 2, len(totals))
                leg += way * int(count)
                record += [[part[: found[0]] for part in found[1:]]] if found else []
            if barrier != final:
                record += [[stops[leg : leg + 1], self._constant(totals[0])]] if self.is_forward else []
                cross = lifted.forwards if self.is_forward else lifted.backwards
                totals, leg = cross(path, given.captured, gaps[leg], totals), leg + way
                totals = [totals[0] + added[barrier + self.is_forward], *totals[1:]]
        return totals, [*record, [stops[-1:], self._constant(totals[0])]] if self.is_forward else []

    def _constant(self, state: Array) -> Array:
        return np.eye(len(self._tableau.dense) + 1, 1)[None] * state

    def _zeros(self, given: Arguments) -> Arrays:
        varied = [given.y0, *(given.captured[position - 2] for position in self.wanted)]
        return [np.zeros(x.shape, np.promote_types(x.dtype, float)) for x in varied]

    def adjoint(self, what: str, path: Trajectory, given: Arguments, cotangents: Array) -> Arrays:
        """The cotangents of the first state and of the wanted inputs."""
        return self._run(what, path, given, cotangents, self._zeros(given), np.abs(cotangents).max())[0]

    def adjoint_at_once(self, path: Trajectory, given: Arguments, cotangents: Array) -> Arrays:
        """In primitives, along a path with no switches: whether `adjoint` is finite, and then its results."""
        sign, times = path.direction, path.direction * given.times
        stops = np.sort(np.concatenate([np.minimum(sign * path.knots, times.max()), times]))
        places, added = stops.searchsorted(times), np.zeros_like(cotangents[0] * stops[:, None])
        np.add.at(added, places, cotangents)
        own = np.maximum(places.max() - 1 - np.arange(len(stops)), 0)
        legs = self._legs(path, sign * stops, path.steps_of(sign * stops), added, own)
        totals = [row(added, places.max()), *self._zeros(given)[1:]]
        limits = given.rtol, given.atol, np.abs(cotangents).max(), np.abs(path.polynomials[:, 0]).max(0)
        place = np.zeros(()), np.asarray(np.inf)
        _, _, size, *totals = self._stretch(places.max(), *limits, *place, *totals, *legs, *given.captured)
        return [size > 0, *totals]

    def tangent(self, what: str, path: Trajectory, given: Arguments) -> Trajectory:
        """The solution followed by its tangent, up to one time. The arguments are those of both together."""
        y0, dy0 = np.split(given.y0, 2)
        captured, tangents = parted(given.captured, self.field.arity - 2)
        moving = zip([y0, *(captured[i - 2] for i in self.wanted)], [dy0, *tangents], strict=True)
        # The tangents are linear in their seeds, so their tolerance must be too.
        scale = max(np.max(np.abs(dx) / np.maximum(np.abs(x), 1), initial=0) for x, dx in moving)
        _, record = self._run(what, path, given, 0 * dy0[None], [dy0], scale or 1)
        knots, moved = map(np.concatenate, zip(*record, strict=True))
        parts = path.between(knots), moved
        terms = max(part.shape[1] for part in parts)
        both = np.concatenate([np.pad(x, [(0, 0), (0, terms - x.shape[1]), (0, 0)]) for x in parts], 2)
        knots[-1:] = given.times
        return Trajectory(knots, both, path.report, path.direction)
