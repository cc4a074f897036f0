"""`solve_ivp` and `odeint`."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
import scipy.integrate

from adinterface import _primitives as p
from adinterface._compat.frames import user_line
from adinterface._compat.scipy import ode_result
from adinterface._core.checks import assume, at_example, check, decide, peek
from adinterface._core.errors import ConvergenceError
from adinterface._core.scope import suspended
from adinterface._core.traced import TracedArray, activity
from adinterface._custom.host_functions import interned
from adinterface._custom.linear import with_fixed_indices
from adinterface._frontend.array.dispatch import unsupported
from adinterface._ir.building import joined
from adinterface._ir.callback import HostCallback, callback
from adinterface._ir.operation import Arrays, Derivatives
from adinterface._ir.recorder import derive
from adinterface._libraries import Array
from adinterface.scipy._overrides.callables import for_traced
from adinterface.scipy._registry import NoRule, is_traced
from adinterface.scipy._solving import (
    FLOAT,
    Fields,
    Message,
    TracedCallable,
    are_known,
    as_scalar,
    in_double,
    like,
    needs_values,
    record_callable,
    solver,
    values_of,
    vouched,
)
from adinterface.scipy.integrate import _stiff
from adinterface.scipy.integrate._events import Events
from adinterface.scipy.integrate._flow import COUNTS, Flow
from adinterface.scipy.integrate._runge_kutta import EXPLICIT
from adinterface.scipy.integrate._systems import System
from adinterface.scipy.integrate._trajectory import Arguments, Trajectory


def _record(fun: Callable[..., Any], t0: Array, y0: Array, events: Sequence[Any] = ()) -> TracedCallable:
    """The right-hand side, with the values of any events as a second output."""

    def slope(fun: Callable[..., Any], t: Any, y: Array) -> Arrays:
        found = in_double(fun(t, y))
        if found.size not in (1, y.size):
            raise ValueError(f"The right-hand side has {found.size} elements, and the state has {y.size}.")
        return [np.broadcast_to(found.reshape(-1).astype(y0.dtype), y0.shape)]

    def level(event: Callable[..., Any], t: Any, y: Array) -> Arrays:
        return [in_double(event(t, y)).reshape(1)]

    specs = [FLOAT, like(y0)]
    bodies = [functools.partial(slope, fun), *(functools.partial(level, event) for event in events)]
    parts, captured = joined([record_callable(body, specs, [t0, y0]) for body in bodies], 2)

    def together(*args: Array) -> Arrays:
        return [*parts[0](*args), np.concatenate([part(*args)[0] for part in parts[1:]])]

    function = derive(together, parts[0].input_specs) if events else parts[0]
    return TracedCallable(*interned(*with_fixed_indices(function, captured, y0.size)))


def _flow(
    name: str,
    field: TracedCallable,
    method: str,
    options: Mapping[str, Any],
    times: Array,
    y0: Array,
    events: Sequence[Any] = (),
) -> tuple[Flow, Arguments]:
    """A flow from the first of some times to the last, and its arguments."""
    name, rest, (both, captured) = f"scipy.integrate.{name}", dict(options), field
    keys = ["rtol", "atol", *(key for key in options if key not in ("rtol", "atol") and is_traced(rest[key]))]
    rtol, atol, *settings = (p.stop_gradient(in_double(rest.pop(key))).copy() for key in keys)
    outputs = range(len(both.outputs))
    slope, *levels = both.kept(_flow, lambda: [both.selected(range(both.arity), [i]) for i in outputs])
    watched = Events.of(levels[0], events) if events else None
    system = slope.kept(System, lambda: System(slope))
    flow = Flow(name, f"The result of {name} (at {user_line()})", system, method, rest, keys[2:], watched)
    # The solution may be asked for more times after the caller has written into these.
    t0, end, y0, *captured = (x.copy() for x in (times[0, ...], times[-1, ...], y0, *captured))
    return flow, Arguments(t0, y0, captured, times, p.stop_gradient(end), rtol, atol, settings)


class _Ends:
    """An array with an entry for each step of a solver. Compiled code knows the first and the last."""

    def __init__(self, ends: Array, axis: int) -> None:
        self._ends, self._axis = ends, axis

    def __getitem__(self, key: Any) -> Any:
        keys, rank = list(key) if type(key) is tuple else [key], self._ends.ndim
        if keys and keys[0] is Ellipsis:
            keys[:1] = [slice(None)] * (rank - len(keys) + 1)
        keys += [slice(None)] * (rank - len(keys))
        step = keys[self._axis]
        if len(keys) == rank and all(type(part) in (int, slice) for part in keys):
            found = self._ends[tuple(keys)]
            if step in (0, -1):
                return found
            if step == slice(None):
                return _Ends(found, self._axis and found.ndim - 1)
        return self.__array__()

    @property
    def T(self) -> _Ends:
        return _Ends(self._ends.T, self._ends.ndim - 1 - self._axis)

    def __array__(self, *_: object, **keywords: object) -> Any:
        needs_values("Without t_eval=, the number of solve_ivp's steps")

    __len__ = __iter__ = __eq__ = __bool__ = __array__
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __array__
    __truediv__ = __rtruediv__ = __pow__ = __neg__ = __abs__ = __matmul__ = __array__
    __hash__ = None  # type: ignore[assignment]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self.__array__()


class _Solution:
    """The dense output of `solve_ivp`. `steps` gives its times."""

    def __init__(self, flow: Flow, given: Arguments, end: Array, steps: Callable[[], Any]) -> None:
        self._flow, self._given, self._steps = flow, given, steps
        self.t_min, self.t_max = as_scalar(np.minimum(given.t0, end)), as_scalar(np.maximum(given.t0, end))

    @property
    def ts(self) -> Any:
        return self._steps()

    @property
    def ts_sorted(self) -> Any:
        return self.ts if self.ascending else self.ts[::-1]

    @property
    def n_segments(self) -> int:
        return len(self.ts) - 1

    @property
    def ascending(self) -> bool:
        return bool(self._given.end >= self._given.t0)

    @property
    def side(self) -> str:
        return "left" if self.ascending != (self._flow.method in ("BDF", "LSODA")) else "right"

    @property
    def interpolants(self) -> NoReturn:
        raise unsupported("The dense output of scipy.integrate.solve_ivp", "its attribute interpolants")

    def __call__(self, t: Any) -> Array:
        times = in_double(t)
        if times.ndim > 1:
            raise ValueError("`t` must be a float or a 1-D array.")
        check(
            (times >= self.t_min) & (times <= self.t_max),
            lambda: unsupported("The dense output of scipy.integrate.solve_ivp", "a time outside t_span"),
        )
        states = self._flow(self._given._replace(times=times.reshape(-1).copy()), afresh=False)[0]
        return states.T if times.ndim else states[0]


def _checked(t_eval: Any, t0: Array, end: Array) -> Array:
    times = in_double(t_eval).copy()
    if times.ndim != 1:
        raise ValueError("`t_eval` must be 1-dimensional.")
    within = (times >= np.minimum(t0, end)) & (times <= np.maximum(t0, end))
    check(within, lambda: ValueError("Values in `t_eval` are not within `t_span`."))
    is_sorted = (np.diff(times) * np.sign(end - t0) > 0) | (end == t0)
    check(is_sorted, lambda: ValueError("Values in `t_eval` are not properly sorted."))
    return times


def _path(flow: Flow, given: Arguments) -> tuple[Trajectory, Array]:
    """The solution now, or in a preparation at its point; and the values of the times."""
    values = flow.parted([np.array(peek(x, "The number of a solver's events")) for x in given.flat()])
    with at_example(), suspended():
        return flow.trajectory(values), values.times


def _result(flow: Flow, given: Arguments, end: Array, has_times: bool, is_dense: bool) -> Any:
    """That of `solve_ivp`, whose shapes depend on the solution.

    Compiled code has a guard on how often each event happens, and hands a failure over to an uncompiled call.
    """
    is_known, events, times = are_known(given.flat()), flow.events, given.times
    path, values = _path(flow, given) if is_known or events else (None, None)
    if path and events and not is_known:
        flow.expect(path, events)
    status, numbers = (path.report["status"], [*map(len, path.events)]) if path else (0, [])
    inner = path.knots[1 : None if status < 0 else -1] if path and is_known else np.zeros(0)
    if not has_times:
        times = np.concatenate([given.t0[None], inner, *([] if status else [end[None]])])
    elif path and status:
        times = times[: np.count_nonzero(path.reaches(values))]
    # Where there are guards, a compiled call comes here twice. Only the user's Python could make that differ.
    afresh = not is_known and (not events or flow.field.calls_back or events.function.calls_back)
    which = np.repeat(np.arange(len(numbers)), numbers).tolist()
    states, counts, when = flow(given._replace(times=times), afresh=afresh, which=which)
    edges = list(itertools.pairwise(np.cumsum([0, *numbers]).tolist()))
    states, there = states[: len(times)], states[len(times) :]
    fields: dict[str, Any] = dict.fromkeys(["t_events", "y_events"])
    if not is_known:
        assume(counts[0] >= 0)
    if events:
        decide(counts[len(COUNTS) :], "The number of a solver's events")
        for name, rows in ("t_events", when), ("y_events", there):
            fields[name] = [rows[a:b].copy() if a < b else np.zeros(0) for a, b in edges]
        for last in (b - 1 for (a, b), limit in zip(edges, events.limits, strict=True) if b - a == limit > 0):
            sign, end = np.sign(given.end - given.t0), when[last]
            if has_times:
                decide(np.count_nonzero(sign * given.times <= sign * end), "The end of a solve among t_eval")
            else:
                times, states = np.append(times, end), np.concatenate([states, there[last : last + 1]])

    def steps() -> Any:
        knots = np.concatenate([given.t0[None], inner, *([] if status < 0 else [end[None]])])
        return knots if is_known else _Ends(knots, 0)

    fields.update(t=times.copy(), y=states.T, sol=_Solution(flow, given, end, steps) if is_dense else None)
    if path and is_known:
        return ode_result()(fields, success=status >= 0, **path.report)
    fields |= {} if has_times else {"t": _Ends(times, 0), "y": _Ends(states.T, 1)}
    fields |= {name: counts[position] for position, name in enumerate(COUNTS)}
    return Fields(fields, status=max(status, 0), success=True, message=Message())


@solver("integrate.solve_ivp", varied=["t_span", "y0", "t_eval"])
def _(
    _: str,
    fun: Callable[..., Any],
    t_span: Sequence[Any],
    y0: Any,
    method: Any = "RK45",
    t_eval: Any = None,
    dense_output: bool = False,
    events: Any = None,
    vectorized: bool = False,
    args: Any = None,
    **options: Any,
) -> Any:
    t0, end = span = [in_double(t).reshape(()) for t in t_span]
    state = in_double(y0)
    if state.ndim != 1:
        raise ValueError("`y0` must be 1-dimensional.")
    if args is not None and not np.iterable(args):
        raise TypeError("Supplied 'args' cannot be unpacked. Please supply `args` as a tuple.")

    extra, watched = () if args is None else args, [events] if callable(events) else list(events or ())

    def slope(t: Any, y: Array) -> Any:
        return for_traced(fun)(t, y[:, None] if vectorized else y, *extra)

    field = _record(slope, t0, state, [lambda t, y, e=e: for_traced(e)(t, y, *extra) for e in watched])
    if not is_traced([span, state, t_eval, extra, field.captured, options]):
        return NotImplemented
    names = {getattr(scipy.integrate, name): name for name in (*EXPLICIT, *_stiff.DEGREES)}
    name, is_own = names.get(method, method), isinstance(names.get(method, method), type)
    if not is_own and name not in names.values():
        raise ValueError(f"`method` must be one of {list(names.values())} or OdeSolver class.")
    if is_own or (state.dtype.kind == "c" and name not in EXPLICIT):
        problem = "a solver of your own as method=" if is_own else f"a complex state and method={name!r}"
        # SciPy serves the call if no derivative is at stake.
        is_active = any(type(x) is TracedArray and activity(x) for x in (*span, state, *field.captured))
        raise unsupported("scipy.integrate.solve_ivp", problem) if is_active else NoRule(problem)
    # The Jacobian is compiled, and knows its own pattern.
    rest = {key: value for key, value in options.items() if key not in ("jac", "jac_sparsity")}
    rest = {"rtol": 1e-3, "atol": 1e-6} | rest
    flow, arguments = _flow("solve_ivp", field, name, rest, np.stack(span), state, watched)
    arguments = arguments if t_eval is None else arguments._replace(times=_checked(t_eval, t0, end))
    return _result(flow, arguments, end.copy(), t_eval is not None, dense_output)


_RENAMED = {"first_step": "h0", "max_step": "hmax", "min_step": "hmin", "lband": "ml", "uband": "mu"}
_TOLERANCE = 1.49012e-8


def _by_odeint(flow: Flow, given: Arguments, options: Mapping[str, Any]) -> tuple[Array, dict[str, Any]]:
    """The states by SciPy's `odeint`, and its full output. It keeps no steps, so `flow` takes them again."""
    info: dict[str, Any] = {}

    def compute(*args: Array) -> Arrays:
        _, y0, captured, times, _, rtol, atol, settings = flow.parted(args)
        own = dict(options, rtol=rtol, atol=atol, tfirst=True, full_output=True)
        own |= {_RENAMED[name]: x for name, x in zip(flow.traced, settings, strict=True) if name != "tout"}
        if own.get("ml") is None and own.get("mu") is None:
            own["Dfun"] = _stiff.jacobian_of(flow.field, captured, is_dense=True)
        states, found = scipy.integrate.odeint(_stiff.on_host(flow.field, captured), y0, times, **own)
        info.update(found)
        if "successful" in found["message"] or "Nothing was done" in found["message"]:
            return [states, np.nan]
        return [states, found["tcur"][np.argmax((found["tcur"] - times[1:]) * (times[-1] - times[0]) < 0)]]

    def judge(_: Array, stop: Array) -> None:
        if not np.isnan(stop):
            raise ConvergenceError(
                f"{flow.result} has no derivative, because the solver failed at t = {stop:.6g}: "
                f"{info['message']}\nRaise mxstep=, or end the interval before the trouble."
            )

    def pull(dy: Derivatives, results: Arrays, args: Arrays, wanted: Sequence[int]) -> Derivatives:
        return flow.pull([vouched(dy[0], judge, results[1])], results, args, wanted)

    def push(dx: Derivatives, results: Arrays, args: Arrays) -> Derivatives:
        return [vouched(flow.push(dx, results, args)[0], judge, results[1]), None]

    specs = [like(given.y0, (len(given.times), len(given.y0))), FLOAT]
    return callback(*given.flat(), host=HostCallback(flow.name, specs, compute, pull, push))[0], info


@solver("integrate.odeint", varied=["y0", "t"])
def _(_: str, func: Callable[..., Any], y0: Any, t: Any, args: Any = (), **options: Any) -> Any:
    state, times = np.atleast_1d(in_double(y0)), np.atleast_1d(in_double(t)).copy()
    if not isinstance(args, tuple) or state.ndim > 1 or times.ndim > 1 or state.dtype.kind == "c":
        # SciPy has its own words for each.
        scipy.integrate.odeint(func, np.zeros(state.shape, state.dtype), np.zeros(times.shape), args)

    def slope(t: Any, y: Array) -> Any:
        return for_traced(func)(*((t, y) if options.get("tfirst") else (y, t)), *args)

    field = _record(slope, times[0], state)
    if not is_traced([state, times, args, field.captured, options]):
        return NotImplemented
    own = {key: value for key, value in options.items() if key not in ("Dfun", "col_deriv")}
    if is_traced(own.get("tcrit")):
        (own["tcrit"],) = values_of([in_double(own["tcrit"])])
    # A step of zero leaves the choice to the solver.
    shared = {
        ours: own[theirs]
        for ours, theirs in _RENAMED.items()
        if is_traced(value := own.get(theirs)) or value or (value == 0 and ours.endswith("band"))
    }
    shared |= {key: _TOLERANCE if own.get(key) is None else own[key] for key in ("rtol", "atol")}
    shared["tcrit"] = () if own.get("tcrit") is None else own["tcrit"]
    shared["tout"] = times[np.argmax(times != times[0])]
    flow, arguments = _flow("odeint", field, "LSODA", shared, times, state)
    if options.get("full_output") and not are_known(arguments.flat()):
        needs_values("The full output of odeint")
    states, info = _by_odeint(flow, arguments, {key: x for key, x in own.items() if not is_traced(x)})
    return (states, info) if options.get("full_output") else states
