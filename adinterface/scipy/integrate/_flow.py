"""The solution of an ODE at given times, as a callback with derivatives of any order.

Its pushforward is the solution of a larger ODE, and its pullback is the adjoint. The derivatives of the
adjoint are those two again, since second derivatives are symmetric.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from adinterface import _primitives as p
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
from adinterface.scipy._solving import INTEGER, vouched
from adinterface.scipy.integrate import _explicit, _stiff
from adinterface.scipy.integrate._adjoint import Adjoint, least_sensitivity
from adinterface.scipy.integrate._jumps import refuse_jumps, switches_of
from adinterface.scipy.integrate._tableaus import EXPLICIT
from adinterface.scipy.integrate._trajectory import Trajectory

COUNTS = "status", "nfev", "njev", "nlu"

_T0, _TIMES, _Y0, _CAPTURED = 0, 1, 2, 6


class Start(NamedTuple):
    """A flow's first arguments. Then come what the right-hand side captured, and then the traced options."""

    t0: Array
    times: Array
    y0: Array
    end: Array
    rtol: Array
    atol: Array


def _with_tangents(field: Function, wanted: tuple[int, ...]) -> Function:
    """The right-hand side for a state followed by its tangent, given those of the inputs at `wanted` last."""
    if (key := ("tangents", wanted)) not in field.derived:
        time, state, *captured = field.input_specs
        (size,) = state.shape

        def both(t: Array, y: Array, *rest: Array) -> Arrays:
            point, tangents = [t, y[:size], *rest[: len(captured)]], [y[size:], *rest[len(captured) :]]
            return [p.concat(*pushed(field, point, [1, *wanted], tangents), axis=0)]

        specs = [time, Spec((2 * size,), state.dtype), *captured, *(field.specs[i] for i in wanted)]
        field.derived[key] = derive(both, specs)
    function: Function = field.derived[key]
    return function


@dataclass(eq=False)
class Flow:
    """One call of a solver of `y' = field(t, y, *captured)`.

    Attributes:
        name: The solver's, and `line` that of its call, for messages.
        options: SciPy's, but for the tolerances and those that are traced.
        traced: The names of the latter.
        origin: If the state holds tangents, the flow that they are of, and its inputs that have one.
    """

    name: str
    line: str
    field: Function
    method: str
    options: Mapping[str, Any]
    traced: Sequence[str] = ()
    origin: tuple[Flow, tuple[int, ...]] | None = None
    _latest: tuple[list[bytes], Trajectory] | None = dataclasses.field(default=None, init=False)

    def parted(self, args: Arrays) -> tuple[Start, Arrays, Arrays]:
        """The first arguments, the captured arrays and the traced options."""
        end = _CAPTURED + self.field.arity - 2
        return Start(*args[:_CAPTURED]), args[_CAPTURED:end], args[end : end + len(self.traced)]

    def failure(self, reason: str) -> ConvergenceError:
        return ConvergenceError(
            f"The result of {self.name} (at {self.line}) has no derivative, because {reason}\n"
            "End the interval before the trouble, or if the equations are stiff, use method='Radau'."
        )

    def trajectory(self, args: Arrays, *, afresh: bool = False) -> Trajectory:
        """The solution for NumPy arrays. The latest is kept, since the adjoint usually asks for it next."""
        key, latest = [arg.tobytes() for i, arg in enumerate(args) if i != _TIMES], self._latest
        if not afresh and latest is not None and latest[0] == key:
            return latest[1]
        start, captured, settings = self.parted(args)
        options = {**self.options, "rtol": start.rtol[()], "atol": start.atol[()]}
        options |= {name: value[()] for name, value in zip(self.traced, settings, strict=True)}
        solve = _explicit.solve if self.method in EXPLICIT else _stiff.solve
        path = solve(self.field, self.method, options, start.t0, start.end, start.y0, captured)
        self._latest = key, path
        return path

    def _finished(self, args: Arrays, *, afresh: bool = False) -> Trajectory:
        path = self.trajectory(args, afresh=afresh)
        if path.report["status"] < 0:
            raise self.failure(f"the solver failed at t = {path.knots[-1]:.6g}: {path.report['message']}")
        return path

    def _refuse_jumps(self, path: Trajectory, args: Arrays, times: Array, wanted: Sequence[int]) -> None:
        """Before the last of these times. `path` and `args` may be those of the flow with tangents."""
        if not switches_of(self.field, [1, *wanted]).outputs:
            return
        (start, captured, _), (size,) = self.parted(args), self.field.output_specs[0].shape
        end = 1 + np.count_nonzero(
            path.direction * path.knots < np.max(path.direction * times, initial=-np.inf)
        )
        what = f"The right-hand side of {self.name} (at {self.line})"
        if self.origin is not None:
            what = f"The derivative of the right-hand side of {self.name} (at {self.line})"
        steps = path.knots[:end], path.polynomials[:end, :, :size]
        refuse_jumps(what, self.field, [1, *wanted], *steps, captured, float(np.min(start.atol)))

    def states(self, *args: Array, afresh: bool = True) -> Arrays:
        """The results of the callback, for NumPy arrays."""
        if self.origin is None:
            path = self.trajectory(args, afresh=afresh)
        else:
            # A derivative has no result to keep after a failure.
            (flow, wanted), path = self.origin, self._finished(args, afresh=afresh)
            flow._refuse_jumps(path, args, args[_TIMES], wanted)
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

    def _slopes(self, times: Array, states: Array, captured: Arrays) -> Array:
        if not len(times):
            return states
        return vmap(self.field, [times, states, *captured], [True, True] + [False] * len(captured))[0]

    def _varied(self, positions: Sequence[int]) -> tuple[int, ...]:
        """The inputs of the right-hand side that are among these arguments."""
        inputs = [position - _CAPTURED + 2 for position in positions]
        return tuple(i for i in inputs if 2 <= i < self.field.arity)

    def _moved(self, args: Arrays, tangents: Mapping[int, Array]) -> Arrays:
        """The states, and their tangents."""
        (start, captured, settings), wanted = self.parted(args), self._varied(list(tangents))
        (dy0,), size = filled([tangents.get(_Y0)], [start.y0]), len(start.y0)
        if _T0 in tangents:
            dy0 = dy0 - self.field(start.t0, start.y0, *captured)[0] * tangents[_T0]
        moving = [(start.y0, dy0), *((captured[i - 2], tangents[i + _CAPTURED - 2]) for i in wanted)]
        # The tangents are linear in their seeds, so their tolerance must be too.
        sizes = [np.max(np.abs(dx) / np.maximum(np.abs(x), 1), initial=0) for x, dx in moving]
        scale = p.stop_gradient(functools.reduce(np.maximum, sizes))
        floor = least_sensitivity(start.rtol, start.atol) * np.where(scale > 0, scale, 1)
        larger = start._replace(
            y0=p.concat(start.y0, dy0, axis=0),
            rtol=np.min(start.rtol),
            atol=np.concatenate([np.broadcast_to(part, (size,)) for part in (start.atol, floor)]),
        )
        options = {key: value for key, value in self.options.items() if key not in ("lband", "uband")}
        flow = dataclasses.replace(
            self, field=_with_tangents(self.field, wanted), options=options, origin=(self, wanted)
        )
        both = flow(*larger, *captured, *(dx for _, dx in moving[1:]), *settings)[0]
        states, moved = both[:, :size], both[:, size:]
        if _TIMES in tangents:
            moved = moved + self._slopes(start.times, states, captured) * tangents[_TIMES][:, None]
        return [states, moved]

    def _vouched(self, derivative: Array, counts: Array) -> Array:
        return vouched(derivative, counts[0] >= 0, lambda: self.failure("the solver failed before the end."))

    def _push(self, tangents: Derivatives, results: Arrays, args: Arrays) -> Derivatives:
        moved = self._moved(args, {i: dx for i, dx in enumerate(tangents) if dx is not None})[1]
        return [self._vouched(moved, results[1]), None]

    def _pull(
        self, cotangents: Derivatives, results: Arrays, args: Arrays, wanted: Sequence[int]
    ) -> Derivatives:
        (start, captured, _), (dy,) = self.parted(args), filled(cotangents[:1], results[:1])
        positions = [_Y0, *(i + _CAPTURED - 2 for i in self._varied(wanted))]
        parts = dict(
            zip(positions, self._adjoint(args, self._vouched(dy, results[1]), positions), strict=True)
        )
        if _T0 in wanted:
            parts[_T0] = -np.sum(np.real(parts[_Y0] * self.field(start.t0, start.y0, *captured)[0]))
        if _TIMES in wanted:
            parts[_TIMES] = np.sum(np.real(dy * self._slopes(start.times, results[0], captured)), axis=1)
        return list(map(parts.get, wanted))

    def _backwards(self, positions: Sequence[int], *operands: Array) -> Arrays:
        *args, cotangents = operands
        (start, captured, _), path = self.parted(args), self._finished(args)
        used, wanted = cotangents.any(axis=1), self._varied(positions)
        times, cotangents = start.times[used], cotangents[used]
        is_defined = np.isfinite(cotangents).all() and path.reaches(times).all()
        if not is_defined or not len(times):
            return [np.full(args[i].shape, 0 if is_defined else np.nan) for i in positions]
        self._refuse_jumps(path, args, times, wanted)
        for is_masked in False, True:
            adjoint = Adjoint(self.field, wanted, self.method not in EXPLICIT, is_masked)
            found = adjoint(path, times, cotangents, captured, start.rtol, start.atol)
            if found is not None:
                return found
        raise self.failure("the slopes of the right-hand side are not finite along the solution.")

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
