"""A right-hand side with its tangents, and how each is carried across a switch.

The jump condition is that of Fröhlich et al., Bioinformatics 33 (2017). A system with tangents has jumps in
its state as well as in its slope, and the same condition applies to it, which gives every order.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from adinterface import _primitives as p
from adinterface._custom.host_functions import host_function
from adinterface._custom.linear import pulled, pushed
from adinterface._ir.building import looped
from adinterface._ir.function import Function
from adinterface._ir.operation import Arrays, parted
from adinterface._ir.primitive import zeros
from adinterface._ir.recorder import derive
from adinterface._libraries import Array, Spec
from adinterface._primitives.indexed import row, with_row
from adinterface.scipy._solving import INTEGER, evaluated
from adinterface.scipy.integrate._crossings import Crossing, Gap, Survey, inset
from adinterface.scipy.integrate._switches import ALL, is_polynomial, switches_of
from adinterface.scipy.integrate._trajectory import Arguments, Trajectory, steps_at_once

# A function of a crossing takes so many arguments between the state and what the right-hand side captured.
_OF_CROSSING = 3


def _rows(function: Function, count: Array, times: Array, states: Array, *captured: Array) -> Arrays:
    """The outputs for the first `count` rows."""

    def step(i: Array, *found: Array) -> Arrays:
        made = function(row(times, i), row(states, i), *captured)
        return [i + 1, *(with_row(*pair, i) for pair in zip(found, made, strict=True))]

    blank = [zeros(Spec((len(times), *spec.shape), spec.dtype)) for spec in function.output_specs]
    return looped(lambda i, *_: i < count, step, [np.zeros((), np.int64), *blank])[1:]


@dataclass(frozen=True, eq=False)
class System:
    """`y' = field(t, y, *captured)`.

    With a `parent`, the state is that one's followed by its tangent, and the last inputs are the tangents of
    those at `wanted`.
    """

    field: Function
    parent: System | None = None
    wanted: tuple[int, ...] = ()

    @property
    def base(self) -> Function:
        """The user's right-hand side. Its state and inputs come first in this one's."""
        return self.parent.base if self.parent else self.field

    @property
    def _moving(self) -> set[int]:
        """The inputs of `base` that have tangents, of any order."""
        return {i for i in self.wanted if i < self.base.arity} | self.parent._moving if self.parent else set()

    def lifted(self, wanted: tuple[int, ...]) -> System:
        return self.field.kept((System, wanted), lambda: System(self._with_tangent(wanted), self, wanted))

    def _with_tangent(self, wanted: tuple[int, ...]) -> Function:
        time, state, *captured = self.field.input_specs
        (size,) = state.shape

        def both(t: Array, y: Array, *rest: Array) -> Arrays:
            point, tangents = [t, y[:size], *rest[: len(captured)]], [y[size:], *rest[len(captured) :]]
            return [p.concat(*pushed(self.field, point, [1, *wanted], tangents), axis=0)]

        specs = [time, Spec((2 * size,), state.dtype), *captured, *(self.field.specs[i] for i in wanted)]
        return derive(both, specs)

    @functools.cached_property
    def _across(self) -> Function:
        """Maps `(t, y, which, dt, dy, *captured)` just before a crossing to the state just after it."""
        (time, state, *rest), parent, first = self.field.input_specs, self.parent, self.base.specs[1]

        def body(t: Array, y: Array, which: Array, dt: Array, dy: Array, *given: Array) -> Arrays:
            if parent is None:
                return [y + dy]
            (y, moved), (captured, tangents) = np.split(y, 2), parted(given, parent.field.arity - 2)
            (before,), levels, size = parent.field(t, y, *captured), switches_of(self.base), len(dy)
            point = [t, y[:size], *captured[: levels.arity - 2]]
            own = {i: dx for i, dx in zip(self.wanted, tangents, strict=True) if i < levels.arity}
            rate = pushed(levels, point, [0, 1], [np.ones(()), before[:size]])[-1]
            push = pushed(levels, point, [1, *own], [moved[:size], *own.values()])[-1]
            delay, inputs = -row(push, which) / row(rate, which), [i + _OF_CROSSING for i in self.wanted]
            after, moved = pushed(
                parent._across,
                [t, y, which, dt, dy, *captured],
                [0, 1, *inputs],
                [delay, moved + before * delay, *tangents],
            )
            return [p.concat(after, moved - parent.field(t + dt, after, *captured)[0] * delay, axis=0)]

        return derive(body, [time, state, INTEGER, time, first, *rest])

    def _arguments(self, crossing: Crossing, state: Array, captured: Arrays) -> list[Array]:
        state = np.concatenate([crossing.y, state[len(crossing.y) :]])
        return [crossing.t, state, *crossing[2:-1], *crossing.captured, *captured[len(crossing.captured) :]]

    def forwards(self, path: Trajectory, given: Arrays, gap: Gap, totals: Arrays) -> Arrays:
        """The tangent after a gap in its parent's path."""
        state = np.concatenate([path(np.array([gap.start]))[0], totals[0]])
        for crossing in gap.crossings:
            (state,) = host_function(self._across)(self._arguments(crossing, state, given))
        return [np.split(state, 2)[1].copy()]

    def backwards(self, path: Trajectory, captured: Arrays, gap: Gap, totals: Arrays) -> Arrays:
        """The adjoint and the gradients before such a gap, by the transpose."""
        assert self.parent is not None
        across, (state,), points = self._across, path(np.array([gap.start])), []
        inputs = [1, *range(across.arity - len(self.wanted), across.arity)]
        given = [*captured, *(np.zeros_like(captured[i - 2]) for i in self.wanted)]
        for crossing in gap.crossings:
            points.append(self._arguments(crossing, np.concatenate([state, 0 * state]), given))
            (state,) = host_function(self.parent._across)(self._arguments(crossing, state, captured))

        def body(*args: Array) -> Arrays:
            return pulled(across, args[:-1], inputs, args[-1:], masked=True)

        for point in points[::-1]:
            first, *parts = evaluated(across, pulled, body, [*point, np.pad(totals[0], (len(state), 0))])
            sums = [np.asarray(total + part) for total, part in zip(totals[1:], parts, strict=True)]
            totals = [np.split(first, 2)[1].copy(), *sums]
        return totals

    def _sample(self, path: Trajectory, captured: Arrays, times: Array) -> Arrays:
        """The slopes and the pieces at some times. A kink is a jump in the slope of a tangent."""
        pieces, (size,) = switches_of(self.base, ALL[: 2 if self.parent else 1]), self.base.specs[1].shape

        def both(t: Array, y: Array, *rest: Array) -> Arrays:
            return [*self.field(t, y, *rest), np.append(pieces(t, y[:size], *rest[: pieces.arity - 2])[0], 0)]

        one, found = self.field.kept(Survey, lambda: derive(both, self.field.input_specs)), []
        room = steps_at_once(8 * sum(spec.shape[0] for spec in one.output_specs))
        for start in range(0, len(times), room):
            chosen = times.take(np.arange(start, start + room), mode="clip")
            args = [np.asarray(min(room, len(times) - start)), chosen, path(chosen), *captured]
            found.append(evaluated(one, _rows, functools.partial(_rows, one), args, at_once=True))
        return [np.concatenate(parts)[: len(times)] for parts in zip(*found, strict=True)]

    def surveyed(self, what: str, path: Trajectory, given: Arguments) -> tuple[Array, list[Gap]]:
        """More knots, and the gaps, for a sweep of these tangents along their parent's path to its times."""
        assert self.parent is not None
        parent, base, first, span = self.parent, self.base, path.knots[0], given.end - given.t0
        if is_polynomial(base):
            return np.zeros(0), []
        captured, last = given.captured[: parent.field.arity - 2], path.furthest(given.times)
        ends = first + inset(first, span), last - inset(last, span)
        if path.direction * (ends[1] - ends[0]) <= 0:
            return np.zeros(0), []
        knots = np.array([ends[0], *path.knots[(path.knots - ends[0]) * (path.knots - ends[1]) < 0], ends[1]])
        (size,), peaks = base.specs[1].shape, np.abs(path.polynomials[:, 0]).max(0)
        survey = Survey(
            what,
            base,
            captured[: base.arity - 2],
            sorted(self._moving),
            functools.partial(parent._sample, path, captured),
            lambda t: [part[:size] for part in path.with_slope(t)],
            peaks[:size] + given.atol,
            lambda y: given.atol + given.rtol * np.abs(y),
        )
        floor = 0.01 * (np.min(given.atol) + np.min(given.rtol) * peaks) / abs(last - first)
        return survey(knots, floor)
