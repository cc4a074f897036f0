"""The solution of an ODE at given times, as a callback with derivatives of any order.

Its pushforward is the flow of a system with tangents, and its pullback is the adjoint. The derivatives of the
adjoint are those two again, since second derivatives are symmetric.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from adinterface import _primitives as p
from adinterface._core.errors import ConvergenceError
from adinterface._custom.linear import pulled, pushed
from adinterface._ir.callback import HostCallback, callback, filled
from adinterface._ir.function import Function
from adinterface._ir.operation import Arrays, Derivatives, nonzero, parted, specs_of
from adinterface._ir.recorder import derive
from adinterface._libraries import Array, Spec
from adinterface._primitives.indexed import row
from adinterface._transforms.vjp import vjp
from adinterface._transforms.vmap import vmap
from adinterface.scipy._solving import FLOAT, INTEGER, evaluated, vouched
from adinterface.scipy.integrate import _explicit, _stiff
from adinterface.scipy.integrate._crossings import inset, motion_of
from adinterface.scipy.integrate._events import Events
from adinterface.scipy.integrate._runge_kutta import EXPLICIT
from adinterface.scipy.integrate._sweeps import Sweep, failure
from adinterface.scipy.integrate._switches import ALL, has_switches, is_polynomial
from adinterface.scipy.integrate._systems import System
from adinterface.scipy.integrate._trajectory import Arguments, Trajectory, steps_at_once

COUNTS = "status", "nfev", "njev", "nlu"

_T0, _Y0 = 0, 1
# Computing so many elements takes about as long as calling Python.
_BRIEF = 100_000


@dataclass(eq=False)
class Flow:
    """One call of a solver of `y' = field(t, y, *captured)`.

    Attributes:
        name: The solver's. `result` names this call's, for messages.
        options: SciPy's, but for the tolerances and those that are traced.
        traced: The names of the latter.
        origin: If the state holds tangents, the flow that they are of.
    """

    name: str
    result: str
    system: System
    method: str
    options: Mapping[str, Any]
    traced: Sequence[str] = ()
    events: Events | None = None
    origin: Flow | None = None
    _at_once: Any = dataclasses.field(default=None, init=False)
    _latest: tuple[list[bytes], Trajectory] | None = dataclasses.field(default=None, init=False)

    @property
    def field(self) -> Function:
        return self.system.field

    def parted(self, args: Arrays) -> Arguments:
        """The inverse of `Arguments.flat`."""
        at = self.field.arity
        return Arguments._make([*args[:2], args[2:at], *args[at : at + 4], args[at + 4 :]])

    def trajectory(self, given: Arguments, *, afresh: bool = False) -> Trajectory:
        """The solution for NumPy arrays. The latest is kept, since the adjoint usually asks for it next."""
        key = [x.tobytes() for x in (given if self.origin else given._replace(times=given.t0)).flat()]
        if afresh or (latest := self._latest) is None or latest[0] != key:
            path = self._solved(given) if self.origin is None else self._with_tangents(self.origin, given)
            latest = self._latest = key, path
        return latest[1]

    def _solved(self, given: Arguments) -> Trajectory:
        options, events = {**self.options, "rtol": given.rtol[()], "atol": given.atol[()]}, self.events
        options |= {name: value[()] for name, value in zip(self.traced, given.settings, strict=True)}
        if self.method in EXPLICIT:
            steps = _explicit.steps(self.field, self.method, options, given, events)
        else:
            steps = _stiff.steps(self.field, self.method, options, given)
        times: list[list[float]] = [[] for _ in events.limits] if events else []
        steps = events.watched(steps, given.captured, times) if events else steps
        return Trajectory.of(steps, -1.0 if given.end < given.t0 else 1.0, times)

    def expect(self, path: Trajectory, events: Events) -> None:
        """Note a typical solution. If it is brief, a loop that restarts from it would mostly call Python."""
        functions, report = (self.field, events.function), path.report
        work = report["nfev"] * sum(math.prod(spec.shape) for f in functions for spec in f.specs)
        is_compiled = self.method in EXPLICIT and not self.traced and not any(f.calls_back for f in functions)
        room = min(steps_at_once(path.polynomials[0].size), 2 ** (len(path.knots).bit_length() + 1))
        is_simple = 1 < len(path.knots) <= room and sum(map(len, path.events)) == report["status"]
        if is_compiled and is_simple and work < _BRIEF:
            sizes = float(self.options.get("first_step") or 0), float(self.options.get("max_step", np.inf))
            self._at_once = functools.partial(
                _explicit.at_once, self.field, self.method, events, room, *sizes
            )

    def fast_path(self, body: Callable[..., Arrays], *key: Hashable) -> Callable[..., Function] | None:
        """For a `HostCallback` of a brief solve. Those that are alike share it, given the `key`."""
        key = body.__qualname__, self._at_once and self._at_once.args[1:], *key
        return self._at_once and (lambda specs: self.field.kept((*key, *specs), lambda: derive(body, specs)))

    def _finished(self, given: Arguments) -> Trajectory:
        path = self.trajectory(given)
        if path.report["status"] < 0:
            reason = f"the solver failed at t = {path.knots[-1]:.6g}: {path.report['message']}"
            raise failure(self.result, reason)
        return path

    def _sweep(self, wanted: tuple[int, ...], *, is_forward: bool) -> Sweep:
        return Sweep(self.system, wanted, self.method not in EXPLICIT, is_forward)

    def _with_tangents(self, origin: Flow, given: Arguments) -> Trajectory:
        own = given._replace(y0=np.split(given.y0, 2)[0], captured=given.captured[: origin.field.arity - 2])
        path = origin._finished(own)
        times = path.snapped(given.times)
        given = given._replace(times=path.furthest(np.append(times[path.reaches(times)], given.t0))[None])
        return origin._sweep(self.system.wanted, is_forward=True).tangent(self.result, path, given)

    def __call__(self, given: Arguments, *, afresh: bool = True, which: Sequence[int] = ()) -> list[Array]:
        """The state at each time; the `COUNTS`, and how often each event happened; and the events' times.

        `which` has the event of each of those times. The states there follow the others.
        """

        def compute(*args: Array) -> Arrays:
            path = self.trajectory(given := self.parted(args), afresh=afresh)
            counts = [*map(path.report.get, COUNTS), *map(len, path.events)]
            # If other events happened, a guard on the counts fails.
            times = [*itertools.chain(*path.events), *[given.t0] * len(which)][: len(which)]
            return [path(path.snapped(np.concatenate([given.times, times]))), counts, times]

        def at_once(*args: Array) -> Arrays:
            holds, path, counts = self._at_once(given := self.parted(args))
            times = np.repeat(path.knots[-1], len(which))
            return [holds, path(path.snapped(np.concatenate([given.times, times]))), counts, times]

        specs = [
            Spec((len(given.times) + len(which), len(given.y0)), given.y0.dtype),
            Spec((len(COUNTS) + (len(self.events.limits) if self.events else 0),), INTEGER.dtype),
            Spec((len(which),), FLOAT.dtype),
        ]
        fast_path = self.fast_path(at_once, len(which))
        host = HostCallback(self.name, specs, compute, self.pull, self.push, fast_path=fast_path)
        if which:
            at = functools.partial(_AtEvents, self, np.array(which))
            host = dataclasses.replace(
                host,
                pull=lambda dy, y, x, wanted: at(y, x).pull(dy, wanted),
                push=lambda dx, y, x: at(y, x).push(dx),
            )
        return callback(*given.flat(), host=host)

    def slopes(self, given: Arguments, states: Array) -> Array:
        """The slope with which the solution arrives at each of its times, or leaves the first."""
        if not len(times := given.times):
            return states
        batched = [True, True] + [False] * len(given.captured)
        (slopes,) = vmap(self.field, [times, states, *given.captured], batched)
        if not has_switches(self.system.base, ALL[:2]):
            return slopes
        step = p.stop_gradient(inset(times, np.where(times == given.t0, 1, -1) * (given.end - given.t0)))
        moved = states + p.stop_gradient(step[:, None] * np.where(np.isfinite(slopes), slopes, 0))
        return vmap(self.field, [times + step, moved, *given.captured], batched)[0]

    def _first_slope(self, given: Arguments) -> Array:
        return self.slopes(given._replace(times=given.t0[None]), given.y0[None])[0]

    def varied(self, positions: Iterable[int]) -> tuple[int, ...]:
        """Those of what the right-hand side captured."""
        return tuple(i for i in positions if _Y0 < i < self.field.arity)

    def moved(self, given: Arguments, tangents: Mapping[int, Array]) -> Arrays:
        """The states, and their tangents, from those of the arguments at some positions."""
        (dy0,), size, wanted = filled([tangents.get(_Y0)], [given.y0]), len(given.y0), self.varied(tangents)
        if _T0 in tangents:
            dy0 = dy0 - self._first_slope(given) * tangents[_T0]
        flow = dataclasses.replace(self, system=self.system.lifted(wanted), events=None, origin=self)
        captured = [*given.captured, *(tangents[i] for i in wanted)]
        both = flow(given._replace(y0=p.concat(given.y0, dy0, axis=0), captured=captured))[0]
        states, moved = both[:, :size], both[:, size:]
        if self.field.arity in tangents:
            moved = moved + self.slopes(given, states) * tangents[self.field.arity][:, None]
        return [states, moved]

    def push(self, tangents: Derivatives, results: Arrays, args: Arrays) -> Derivatives:
        return [self.moved(self.parted(args), nonzero(tangents))[1], None, None]

    def pull(
        self, cotangents: Derivatives, results: Arrays, args: Arrays, wanted: Sequence[int]
    ) -> Derivatives:
        (dy,), given = filled(cotangents[:1], results[:1]), self.parted(args)
        positions = [_Y0, *self.varied(wanted)]
        parts = dict(zip(positions, self._adjoint(args, dy, positions), strict=True))
        if _T0 in wanted:
            parts[_T0] = -np.sum(np.real(parts[_Y0] * self._first_slope(given)))
        if self.field.arity in wanted:
            parts[self.field.arity] = np.sum(np.real(dy * self.slopes(given, results[0])), axis=1)
        return list(map(parts.get, wanted))

    def _backwards(self, sweep: Sweep, *operands: Array) -> Arrays:
        *args, cotangents = operands
        path, used = self._finished(given := self.parted(args)), cotangents.any(axis=1)
        given, cotangents = given._replace(times=path.snapped(given.times[used])), cotangents[used]
        is_defined = np.isfinite(cotangents).all() and path.reaches(given.times).all()
        if not is_defined or not len(cotangents):
            return [np.full(args[i].shape, 0 if is_defined else np.nan) for i in (_Y0, *sweep.wanted)]
        return sweep.adjoint(self.result, path, given, cotangents)

    def _adjoint(self, args: Arrays, cotangents: Array, positions: Sequence[int]) -> list[Array]:
        """The cotangents of the arguments at `positions`, given those of the states."""
        count, specs, sweep = len(args), specs_of(args), self._sweep(self.varied(positions), is_forward=False)

        def moved(tangents: Mapping[int, Array]) -> Function:
            def body(*inputs: Array) -> Arrays:
                own, seeds = parted(inputs, count)
                return self.moved(self.parted(own), dict(zip(tangents, seeds, strict=True)))

            return derive(body, [*specs, *specs_of(tangents.values())])

        def pull(given: Derivatives, _: Arrays, operands: Arrays, wanted: Sequence[int]) -> Derivatives:
            tangents = {positions[i]: dx for i, dx in nonzero(given).items()}
            if not (chosen := [position for position in wanted if position < count]):
                return self.moved(self.parted(operands[:count]), tangents)[1:]
            outputs, back = vjp(moved(tangents), [*operands[:count], *tangents.values()], chosen)
            parts = dict(zip(chosen, back([None, operands[count]]), strict=True))
            return [parts.get(position, outputs[1]) for position in wanted]

        def push(given: Derivatives, _: Arrays, operands: Arrays) -> Derivatives:
            if not (tangents := nonzero(given[:count])):
                return self._adjoint(operands[:count], given[count], positions)
            point = [*operands[:count], *tangents.values()]
            return pulled(moved(tangents), point, positions, [given[count], operands[count]])

        def at_once(*operands: Array) -> Arrays:
            (holds, path, _), dy = self._at_once(given := self.parted(operands[:count])), operands[count]
            times = np.where(dy.any(axis=1), path.snapped(given.times), given.t0)
            holds = holds & np.isfinite(dy).all() & path.reaches(times).all()
            given = given._replace(times=np.where(holds, times, given.t0))
            is_finite, *totals = sweep.adjoint_at_once(path, given, dy)
            return [holds & is_finite, *(p.cast(x, s.dtype) for x, s in zip(totals, results, strict=True))]

        # Any other right-hand side needs a survey.
        fast_path = self.fast_path(at_once, *positions) if is_polynomial(self.field) else None
        compute, results = functools.partial(self._backwards, sweep), [specs[i] for i in positions]
        host = HostCallback(self.name, results, compute, pull, push, fast_path=fast_path)
        return callback(*args, cotangents, host=host)


class _AtEvents:
    """The derivatives of a flow that is also read at events, which move to keep their levels zero.

    Attributes:
        timed: The flow's arguments, with the events' times after the others.
        own: Gives those levels at `point`, which begins with the events' times and states.
        slopes: Those of the states there.
    """

    def __init__(self, flow: Flow, which: Array, results: Arrays, args: Arrays) -> None:
        assert flow.events is not None
        given, times, states = flow.parted(args), results[2], results[0][-len(which) :]
        self.flow, self.results, self.count, self.levels = flow, results, len(which), flow.events.levels
        self.timed = given._replace(times=np.concatenate([given.times, times]))
        self.slopes = flow.slopes(given._replace(times=times), states)
        point = [times, states, *given.captured]
        batched = [True, True] + [False] * len(given.captured)
        every = derive(lambda *args: vmap(self.levels, args, batched), specs_of(point))
        values, rates = pushed(every, point, [0, 1], [np.ones(len(which)), self.slopes])
        # The level that is zero is the event's own, or else that of the switch that made it jump.
        places, is_moving = np.arange(values.shape[1]), np.abs(rates) > 0
        offsets = np.abs(values / np.where(is_moving, rates, 1)) / (1 + np.abs(times))[:, None]
        is_first, is_switch = places == which[:, None], places >= len(flow.events.limits)
        offsets = np.where(is_moving & (is_first | is_switch), offsets + 1e-9 * is_switch, np.inf)
        is_own = places == np.argmin(offsets, 1)[:, None]
        self.point, self._rates = [*point, is_own], np.where(is_own, rates, 0).sum(1)
        self.own = derive(lambda *x: [np.where(x[-1], every(*x[:-1])[0], 0).sum(1)], specs_of(self.point))
        self._evidence = offsets, given.atol + given.rtol * np.abs(states), *point

    def _delays(self, shifts: Array) -> Array:
        """From the shifts of the levels."""
        flow, levels, count = self.flow, self.levels, self.count

        def is_clear(offsets: Array, error: Array, *point: Array) -> Arrays:
            _, passes = motion_of(levels, flow.field, error, *point)
            return [(offsets.min() < 1e-6) & row(passes, offsets.argmin())]

        def at_once(shifts: Array, *evidence: Array) -> Arrays:
            return [*is_clear(*(rows[0] for rows in evidence[:4]), *evidence[4:]), shifts]

        def judge(shifts: Array, offsets: Array, errors: Array, t: Array, y: Array, *rest: Array) -> None:
            for i in shifts.reshape(-1, count).any(0).nonzero()[0]:
                args = [offsets[i], errors[i], t[i, ...], y[i], *rest]
                if not evaluated(levels, (motion_of, flow.field), is_clear, args, at_once=True)[0]:
                    raise ConvergenceError(
                        f"{flow.result} has no derivative, because at {t[i]:.6g} an event's function "
                        "meets zero at a tangent, to within the tolerances.\nTighten them, if it does cross."
                    )

        shifts = vouched(shifts, judge, *self._evidence, fast_path=flow.fast_path(at_once))
        return -shifts / np.where(self._rates == 0, 1, self._rates)

    def push(self, given: Derivatives) -> Derivatives:
        tangents, count, at_times = nonzero(given), self.count, self.flow.field.arity
        if at_times in tangents:
            tangents[at_times] = np.pad(tangents[at_times], (0, count))
        moved, wanted = self.flow.moved(self.timed, tangents)[1], self.flow.varied(tangents)
        seeds = [moved[-count:], *(tangents[i] for i in wanted)]
        dt = self._delays(pushed(self.own, self.point, [1, *wanted], seeds)[1])
        return [np.concatenate([moved[:-count], moved[-count:] + self.slopes * dt[:, None]]), None, dt]

    def pull(self, given: Derivatives, wanted: Sequence[int]) -> Derivatives:
        (dy, dt), varied, count = filled(given[::2], self.results[::2]), self.flow.varied(wanted), self.count
        weights = self._delays(dt + np.sum(np.real(dy[-count:] * self.slopes), axis=1))
        through, *direct = pulled(self.own, self.point, [1, *varied], [weights], masked=True)
        dy = np.concatenate([dy[:-count], dy[-count:] + through])
        found: Any = self.flow.pull([dy], self.results, self.timed.flat(), wanted)
        parts = dict(zip(wanted, found, strict=True))
        parts |= {i: parts[i] + part for i, part in zip(varied, direct, strict=True)}
        return [parts[i][:-count] if i == self.flow.field.arity else parts[i] for i in wanted]
