"""The solution of an ODE at given times, as a callback with derivatives of any order.

Its pushforward is the flow of a system with tangents, and its pullback is the adjoint. The derivatives of the
adjoint are those two again, since second derivatives are symmetric.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from adinterface import _primitives as p
from adinterface._core.checks import OtherPath
from adinterface._core.errors import ConvergenceError
from adinterface._custom.formulas import filled, specs_of
from adinterface._custom.linear import pulled, pushed
from adinterface._ir.callback import HostCallback, callback
from adinterface._ir.function import Function
from adinterface._ir.operation import Arrays, Derivatives
from adinterface._ir.recorder import derive
from adinterface._libraries import Array, Spec
from adinterface._transforms.vjp import vjp
from adinterface._transforms.vmap import vmap
from adinterface.scipy._solving import FLOAT, INTEGER, vouched
from adinterface.scipy.integrate import _explicit, _stiff
from adinterface.scipy.integrate._events import Events
from adinterface.scipy.integrate._sweeps import Sweep
from adinterface.scipy.integrate._systems import Start, System
from adinterface.scipy.integrate._tableaus import EXPLICIT
from adinterface.scipy.integrate._trajectory import Trajectory

_T = TypeVar("_T")

COUNTS = "status", "nfev", "njev", "nlu"

_T0, _TIMES, _Y0, _CAPTURED = 0, 1, 2, 6


@dataclass(eq=False)
class Flow:
    """One call of a solver of `y' = field(t, y, *captured)`.

    Attributes:
        name: The solver's, and `line` that of its call, for messages.
        options: SciPy's, but for the tolerances and those that are traced.
        traced: The names of the latter.
        origin: If the state holds tangents, the flow that they are of.
    """

    name: str
    line: str
    system: System
    method: str
    options: Mapping[str, Any]
    traced: Sequence[str] = ()
    events: Events | None = None
    origin: Flow | None = None
    _latest: tuple[list[bytes], Trajectory] | None = dataclasses.field(default=None, init=False)

    @property
    def field(self) -> Function:
        return self.system.field

    @property
    def result(self) -> str:
        return f"The result of {self.name} (at {self.line})"

    def parted(self, args: Arrays) -> tuple[Start, Arrays, Arrays]:
        """The first arguments, the captured arrays and the traced options."""
        end = _CAPTURED + self.field.arity - 2
        return Start(*args[:_CAPTURED]), args[_CAPTURED:end], args[end : end + len(self.traced)]

    def failure(self, reason: str) -> ConvergenceError:
        return ConvergenceError(
            f"{self.result} has no derivative, because {reason}\n"
            "End the interval before the trouble, or if the equations are stiff, use method='Radau'."
        )

    def trajectory(self, args: Arrays, *, afresh: bool = False) -> Trajectory:
        """The solution for NumPy arrays. The latest is kept, since the adjoint usually asks for it next."""
        key, latest = (
            [arg.tobytes() for i, arg in enumerate(args) if i != _TIMES or self.origin],
            self._latest,
        )
        if not afresh and latest is not None and latest[0] == key:
            return latest[1]
        start, captured, settings = self.parted(args)
        if self.origin is not None:
            path = self._with_tangents(self.origin, start, captured, settings)
        else:
            options = {**self.options, "rtol": start.rtol[()], "atol": start.atol[()]}
            options |= {name: value[()] for name, value in zip(self.traced, settings, strict=True)}
            solve = _explicit.solve if self.method in EXPLICIT else _stiff.solve
            path = solve(
                self.field, self.method, options, start.t0, start.end, start.y0, captured, self.events
            )
        self._latest = key, path
        return path

    def _finished(self, args: Arrays) -> Trajectory:
        path = self.trajectory(args)
        if path.report["status"] < 0:
            raise self.failure(f"the solver failed at t = {path.knots[-1]:.6g}: {path.report['message']}")
        return path

    def _swept(self, wanted: tuple[int, ...], is_forward: bool, run: Callable[[Sweep], _T | None]) -> _T:
        for is_masked in False, True:
            found = run(Sweep(self.field, wanted, self.method not in EXPLICIT, is_forward, is_masked))
            if found is not None:
                return found
        raise self.failure("the slopes of the right-hand side are not finite along the solution.")

    def _with_tangents(self, origin: Flow, start: Start, given: Arrays, settings: Arrays) -> Trajectory:
        y0, dy0 = np.split(start.y0, 2)
        path = origin._finished([*start._replace(y0=y0), *given[: origin.field.arity - 2], *settings])
        times = np.append(start.times[path.reaches(start.times)], start.t0)
        last = np.asarray(path.direction * np.max(path.direction * times))
        course = self.system.course(self.result, path, last, start, given, is_forward=True)
        return origin._swept(
            self.system.wanted,
            True,
            lambda sweep: sweep.tangent(course, last, dy0, given, start.rtol, start.atol),
        )

    def states(self, *args: Array, afresh: bool = True) -> Arrays:
        """The results of the callback, for NumPy arrays."""
        path = self.trajectory(args, afresh=afresh)
        return [path(args[_TIMES]), np.array([path.report[name] for name in COUNTS])]

    def __call__(self, *args: Array, compute: Callable[..., Arrays] | None = None) -> list[Array]:
        """The state at each time, and the `COUNTS`. `compute` may stand in for `states`."""
        start = Start(*args[:_CAPTURED])
        specs = [
            Spec((len(start.times), len(start.y0)), start.y0.dtype),
            INTEGER._replace(shape=(len(COUNTS),)),
        ]
        return callback(
            *args, host=HostCallback(self.name, specs, compute or self.states, self._pull, self._push)
        )

    def slopes(self, args: Arrays, states: Array) -> Array:
        """The slope with which the solution arrives at each of its times, or leaves the first."""
        start, captured, _ = self.parted(args)
        towards = np.where(start.times == start.t0, 1, -1) * (start.end - start.t0)
        return self.system.slopes(start.times, states, captured, towards)

    def _first_slope(self, args: Arrays) -> Array:
        return self.slopes([args[_T0], args[_T0][None], *args[_Y0:]], args[_Y0][None])[0]

    def _varied(self, positions: Sequence[int]) -> tuple[int, ...]:
        """The inputs of the right-hand side that are among these arguments."""
        inputs = [position - _CAPTURED + 2 for position in positions]
        return tuple(i for i in inputs if 2 <= i < self.field.arity)

    def _moved(self, args: Arrays, tangents: Mapping[int, Array]) -> Arrays:
        """The states, and their tangents."""
        (start, captured, settings), wanted = self.parted(args), self._varied(list(tangents))
        (dy0,), size = filled([tangents.get(_Y0)], [start.y0]), len(start.y0)
        if _T0 in tangents:
            dy0 = dy0 - self._first_slope(args) * tangents[_T0]
        flow = dataclasses.replace(self, system=self.system.lifted(wanted), origin=self)
        larger = start._replace(y0=p.concat(start.y0, dy0, axis=0))
        both = flow(*larger, *captured, *(tangents[i + _CAPTURED - 2] for i in wanted), *settings)[0]
        states, moved = both[:, :size], both[:, size:]
        if _TIMES in tangents:
            moved = moved + self.slopes(args, states) * tangents[_TIMES][:, None]
        return [states, moved]

    def _vouched(self, derivative: Array, counts: Array | None) -> Array:
        if counts is None:  # An event happened, so the solver got that far.
            return derivative
        return vouched(derivative, counts[0] >= 0, lambda: self.failure("the solver failed before the end."))

    def _push(self, tangents: Derivatives, results: Arrays, args: Arrays) -> Derivatives:
        moved = self._moved(args, {i: dx for i, dx in enumerate(tangents) if dx is not None})[1]
        return [self._vouched(moved, results[1]), None]

    def _pull(
        self, cotangents: Derivatives, results: Arrays, args: Arrays, wanted: Sequence[int]
    ) -> Derivatives:
        (dy,) = filled(cotangents[:1], results[:1])
        positions = [_Y0, *(i + _CAPTURED - 2 for i in self._varied(wanted))]
        parts = dict(
            zip(positions, self._adjoint(args, self._vouched(dy, results[1]), positions), strict=True)
        )
        if _T0 in wanted:
            parts[_T0] = -np.sum(np.real(parts[_Y0] * self._first_slope(args)))
        if _TIMES in wanted:
            parts[_TIMES] = np.sum(np.real(dy * self.slopes(args, results[0])), axis=1)
        return list(map(parts.get, wanted))

    def _backwards(self, positions: Sequence[int], *operands: Array) -> Arrays:
        *args, cotangents = operands
        (start, captured, _), path = self.parted(args), self._finished(args)
        used, wanted = cotangents.any(axis=1), self._varied(positions)
        times, cotangents = start.times[used], cotangents[used]
        is_defined = np.isfinite(cotangents).all() and path.reaches(times).all()
        if not is_defined or not len(times):
            return [np.full(args[i].shape, 0 if is_defined else np.nan) for i in positions]
        last = path.direction * np.max(path.direction * times)
        course = self.system.lifted(wanted).course(self.result, path, last, start, captured, is_forward=False)
        return self._swept(
            wanted,
            False,
            lambda sweep: sweep.adjoint(course, times, cotangents, captured, start.rtol, start.atol),
        )

    def _adjoint(self, args: Arrays, cotangents: Array, positions: Sequence[int]) -> list[Array]:
        """The cotangents of the arguments at `positions`, given those of the states."""
        count = len(args)

        def moved(tangents: Mapping[int, Array]) -> Function:
            def body(*inputs: Array) -> Arrays:
                return self._moved(inputs[:count], dict(zip(tangents, inputs[count:], strict=True)))

            return derive(body, [*specs, *specs_of(list(tangents.values()))])

        def pull(given: Derivatives, _: Arrays, operands: Arrays, wanted: Sequence[int]) -> Derivatives:
            tangents = {i: dx for i, dx in zip(positions, given, strict=True) if dx is not None}
            chosen = [position for position in wanted if position < count]
            if not chosen:
                return [self._moved(operands[:count], tangents)[1]]
            outputs, back = vjp(moved(tangents), [*operands[:count], *tangents.values()], chosen)
            parts = dict(zip(chosen, back([None, operands[count]]), strict=True))
            return [parts.get(position, outputs[1]) for position in wanted]

        def push(given: Derivatives, _: Arrays, operands: Arrays) -> Derivatives:
            tangents = {i: dx for i, dx in enumerate(given[:count]) if dx is not None}
            if not tangents:
                return self._adjoint(operands[:count], given[count], positions)
            point = [*operands[:count], *tangents.values()]
            return pulled(moved(tangents), point, positions, [given[count], operands[count]])

        specs = specs_of(args)
        compute = functools.partial(self._backwards, positions)
        host = HostCallback(self.name, [specs[i] for i in positions], compute, pull, push)
        return callback(*args, cotangents, host=host)

    def at_events(self, args: Arrays, which: Array, is_clear: Array) -> list[Array]:
        """The time and the state of each event that happened, given which each is and whether it is clear.

        The state is the flow's at that time, which moves so that the event's function stays zero.
        """
        events, count = self.events, len(which)
        assert events is not None
        (size,), is_own = args[_Y0].shape, which[:, None] == np.arange(len(events.directions))
        levels = events.function

        def compute(*values: Array) -> Arrays:
            path = self.trajectory(values)
            times = np.concatenate(path.events)
            if len(times) != count:
                raise OtherPath
            return [times, path(times)]

        def local(results: Arrays, args: Arrays) -> tuple[Arrays, Function, Arrays, Array, Array]:
            """The flow's arguments; the events' values, as a function and its point; two kinds of slope."""
            timed, captured = [args[_T0], results[0], *args[_Y0:]], self.parted(args)[1]
            point, slopes = [*results, *captured], self.slopes(timed, results[1])
            batched = [True, True] + [False] * len(captured)
            own = derive(
                lambda *x: [np.where(is_own, vmap(levels, x, batched)[0], 0).sum(1)], specs_of(point)
            )
            return timed, own, point, slopes, pushed(own, point, [0, 1], [np.ones(count), slopes])[1]

        def tangential() -> ConvergenceError:
            found = np.concatenate(self._latest[1].events) if self._latest else ()
            times = ", ".join(f"{t:.6g}" for t, flag in zip(found, is_clear, strict=False) if not flag)
            return ConvergenceError(
                f"{self.result} has no derivative, because at {times} the function of an event meets zero "
                "at a tangent, to within the tolerances.\nTighten them, if it does cross there."
            )

        def vouch(shifts: Array) -> Array:
            if is_clear.all():
                return shifts
            return vouched(shifts, np.all(is_clear | (shifts == 0)), tangential)

        def push(given: Derivatives, results: Arrays, args: Arrays) -> Derivatives:
            timed, own, point, slopes, rates = local(results, args)
            tangents = {i: dx for i, dx in enumerate(given) if dx is not None and i != _TIMES}
            moved, wanted = self._moved(timed, tangents)[1], self._varied(list(tangents))
            rise = pushed(own, point, [1, *wanted], [moved, *(tangents[i + _CAPTURED - 2] for i in wanted)])[
                1
            ]
            delays = -vouch(rise) / np.where(is_clear, rates, 1)
            return [delays, moved + slopes * delays[:, None]]

        def pull(given: Derivatives, results: Arrays, args: Arrays, wanted: Sequence[int]) -> Derivatives:
            timed, own, point, slopes, rates = local(results, args)
            (dt, dy), varied = filled(given, results), self._varied(wanted)
            weights = vouch(dt + np.sum(np.real(dy * slopes), axis=1))
            weights = -weights / np.where(is_clear, rates, 1)
            through, *direct = pulled(own, point, [1, *varied], [weights], masked=True)
            chosen = [position for position in wanted if position != _TIMES]
            found = self._pull([dy + through], [results[1], None], timed, chosen)
            parts = dict(zip(chosen, found, strict=True))
            for i, part in zip(varied, direct, strict=True):
                parts[i + _CAPTURED - 2] = parts[i + _CAPTURED - 2] + part
            return list(map(parts.get, wanted))

        specs = [Spec((count,), FLOAT.dtype), Spec((count, size), args[_Y0].dtype)]
        return callback(*args, host=HostCallback(self.name, specs, compute, pull, push))
