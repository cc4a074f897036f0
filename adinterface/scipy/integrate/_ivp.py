"""`solve_ivp` and `odeint`."""

from __future__ import annotations

import functools
import itertools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
import scipy.integrate

from adinterface import _primitives as p
from adinterface._compat.frames import user_line
from adinterface._compat.scipy import ode_result
from adinterface._core.checks import assume, check, decide
from adinterface._core.scope import suspended
from adinterface._core.traced import TracedArray, activity
from adinterface._custom.host_functions import interned
from adinterface._custom.linear import with_fixed_indices
from adinterface._frontend.array.dispatch import unsupported
from adinterface._frontend.array.operands import as_array
from adinterface._ir.building import joined
from adinterface._ir.callback import HostCallback, callback
from adinterface._ir.operation import Arrays
from adinterface._ir.recorder import derive
from adinterface._libraries import Array
from adinterface.scipy._overrides.callables import for_traced
from adinterface.scipy._registry import NoRule, implements, is_traced
from adinterface.scipy._solving import (
    FLOAT,
    INTEGER,
    Fields,
    Message,
    TracedCallable,
    Unrecorded,
    are_known,
    as_scalar,
    in_double,
    like,
    needs_values,
    record_callable,
    run_unrecorded,
    values_of,
)
from adinterface.scipy.integrate import _stiff
from adinterface.scipy.integrate._events import SEVERAL, Events
from adinterface.scipy.integrate._flow import COUNTS, Flow
from adinterface.scipy.integrate._switches import kept
from adinterface.scipy.integrate._systems import Start, System
from adinterface.scipy.integrate._tableaus import EXPLICIT
from adinterface.scipy.integrate._trajectory import Trajectory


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


def _refuse(name: str, problem: str, arrays: Arrays) -> Exception:
    """The error for an option with no rule. SciPy serves the call if no derivative is at stake."""
    is_active = any(type(array) is TracedArray and activity(array) for array in arrays)
    return unsupported(f"scipy.integrate.{name}", problem) if is_active else NoRule(problem)


def _flow(
    name: str,
    field: TracedCallable,
    method: str,
    options: Mapping[str, Any],
    span: Arrays,
    y0: Array,
    events: Sequence[Any] = (),
) -> tuple[Flow, Callable[[Array], list[Array]]]:
    """A flow, and what gives its arguments for some times."""
    rest = dict(options)
    rtol, atol = (p.stop_gradient(in_double(rest.pop(key))) for key in ("rtol", "atol"))
    traced = {key: p.stop_gradient(in_double(rest.pop(key))) for key in options if is_traced(rest.get(key))}
    both = field.function
    slope, *levels = kept(
        both, _flow, lambda: [both.selected(range(both.arity), [i]) for i in range(len(both.outputs))]
    )
    watched = Events.of(levels[0], events) if events else None
    system = kept(slope, System, lambda: System(slope))
    flow = Flow(f"scipy.integrate.{name}", user_line(), system, method, rest, list(traced), watched)
    start = Start(span[0], None, y0, p.stop_gradient(span[1]), rtol, atol)
    # The solution may be asked for more times after the caller has written into these.
    args = [None if array is None else array.copy() for array in (*start, *field.captured, *traced.values())]
    return flow, lambda times: [args[0], times, *args[2:]]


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

    def __init__(
        self, flow: Flow, arguments: Callable[[Array], Arrays], span: Arrays, steps: Callable[[], Any]
    ) -> None:
        self._flow, self._arguments, self._span, self._steps = flow, arguments, span, steps
        self.t_min, self.t_max = as_scalar(np.minimum(*span)), as_scalar(np.maximum(*span))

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
        return bool(self._span[1] >= self._span[0])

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
        compute = functools.partial(self._flow.states, afresh=False)
        states = self._flow(*self._arguments(times.reshape(-1).copy()), compute=compute)[0]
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


def _path(flow: Flow, args: Arrays) -> Trajectory:
    values = values_of(args)
    with suspended():
        return flow.trajectory(values)


def _steps(flow: Flow, args: Arrays, span: Arrays) -> Any:
    """The times of the solver's steps, of which the first and the last have derivatives."""
    if not are_known(args):
        return _Ends(np.stack(span), 0)
    path = _path(flow, args)
    parts = [path.knots] if path.report["status"] < 0 else [span[0][None], path.knots[1:-1], span[1][None]]
    return np.concatenate(parts)


class _Happened(NamedTuple):
    """What the events of a solve did.

    Attributes:
        fields: Those of the result.
        reached: How many of `t_eval` came before the end.
        last: The time and the state of an event that ended the solve.
    """

    fields: Mapping[str, Any]
    reached: int
    last: Arrays = ()


def _happened(flow: Flow, args: Arrays) -> _Happened:
    """Compiled code has a guard on how often each event happens."""
    events = flow.events
    if events is None:
        return _Happened({"t_events": None, "y_events": None}, len(args[1]))

    def outline(*values: Array) -> Arrays:
        (start, captured, _), path = flow.parted(values), flow.trajectory(values, afresh=True)
        reached = np.count_nonzero(path.reaches(start.times))
        return [np.array([reached, *events.outline(path, flow.field, captured, start.rtol, start.atol)])]

    spec = INTEGER._replace(shape=(2 + 2 * len(events.directions),))
    (numbers,) = callback(*args, host=HostCallback(flow.name, [spec], outline))
    reached, last, *rest = decide(numbers, "The number of a solver's events").tolist()
    counts, first_unclear = np.split(np.array(rest), 2)
    edges, which = np.append(0, np.cumsum(counts)), np.repeat(np.arange(len(counts)), counts)
    is_clear = np.arange(len(which)) - edges[which] != first_unclear[which]
    is_clear &= first_unclear[which] != SEVERAL
    times, states = flow.at_events(args, which, is_clear) if len(which) else (None, None)
    fields = {
        name: [rows[a:b].copy() if a < b else np.zeros(0) for a, b in itertools.pairwise(edges.tolist())]
        for name, rows in [("t_events", times), ("y_events", states)]
    }
    end = int(edges[last + 1]) - 1
    return _Happened(fields, reached, () if last < 0 else (times[end], states[end]))


def _solved(
    flow: Flow, arguments: Callable[[Array], Arrays], span: Arrays, times: Array | None, last: Arrays
) -> Any:
    """The result, where the solver can run now."""
    args = arguments(np.zeros(0) if times is None else times)
    path, is_cut = _path(flow, args), times is None and bool(last)
    shown = as_array(_steps(flow, args, span) if times is None else times)
    if times is not None and path.report["status"]:
        shown = shown[: np.count_nonzero(path.reaches(values_of([shown])[0]))]
    compute = functools.partial(flow.states, afresh=False)
    states = flow(*arguments(shown[:-1] if is_cut else shown), compute=compute)[0]
    states = np.concatenate([states, last[1][None]]) if is_cut else states
    return ode_result()(t=shown.copy(), y=states.T, success=path.report["status"] >= 0, **path.report)


def _pending(flow: Flow, args: Arrays, has_times: bool, last: Arrays) -> Any:
    """The result in compiled code, which hands a failure over to an uncompiled call."""
    compute = functools.partial(flow.states, afresh=flow.events is None)
    (states, counts), times = flow(*args, compute=compute), args[1].copy()
    if not last:
        assume(counts[0] >= 0)
    elif not has_times:
        states = np.stack([args[2], last[1]])
    t, y = (times, states.T) if has_times else (_Ends(times, 0), _Ends(states.T, 1))
    numbers = {name: counts[position] for position, name in enumerate(COUNTS)}
    return Fields(numbers, t=t, y=y, status=int(bool(last)), success=True, message=Message())


@implements("integrate.solve_ivp", always=True)
def solve_ivp(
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

    try:
        field = _record(slope, t0, state, [lambda t, y, e=e: for_traced(e)(t, y, *extra) for e in watched])
    except Unrecorded as refusal:
        given = {"fun": fun, "t_span": t_span, "y0": y0, "method": method, "t_eval": t_eval, "args": args}
        given |= {"dense_output": dense_output, "events": events, "vectorized": vectorized, **options}
        return run_unrecorded(
            "integrate.solve_ivp", refusal, ["fun", "jac", "events"], given, ["t_span", "y0", "t_eval"]
        )
    if not is_traced([span, state, t_eval, field.captured, options]):
        return NotImplemented
    names = {getattr(scipy.integrate, name): name for name in (*EXPLICIT, *_stiff.DEGREES)}
    name, arrays = names.get(method, method), [*span, state, *field.captured]
    if not isinstance(name, type) and name not in names.values():
        raise ValueError(f"`method` must be one of {list(names.values())} or OdeSolver class.")
    for is_refused, problem in [
        (isinstance(name, type), "a solver of your own as method="),
        (state.dtype.kind == "c" and name not in EXPLICIT, f"a complex state and method={name!r}"),
    ]:
        if is_refused:
            raise _refuse("solve_ivp", problem, arrays)
    # The Jacobian is compiled, and knows its own pattern.
    rest = {key: value for key, value in options.items() if key not in ("jac", "jac_sparsity")}
    flow, arguments = _flow(
        "solve_ivp", field, name, {"rtol": 1e-3, "atol": 1e-6} | rest, span, state, watched
    )
    times = None if t_eval is None else _checked(t_eval, t0, end)
    operands = arguments(np.stack(span) if times is None else times)
    fields, reached, last = _happened(flow, operands)
    span = [t0, last[0]] if last else span
    if are_known(operands):
        result = _solved(flow, arguments, span, times, last)
    else:
        shown = np.stack(span) if times is None else times[:reached] if last else times
        result = _pending(flow, arguments(shown), times is not None, last)
    steps = functools.partial(_steps, flow, operands, span)
    result.update(fields, sol=_Solution(flow, arguments, span, steps) if dense_output else None)
    return result


class _Odeint:
    """SciPy's `odeint`, which keeps no steps. So `solve_ivp`'s form of its solver serves the derivatives."""

    def __init__(self, flow: Flow, options: Mapping[str, Any]) -> None:
        self._flow, self._options = flow, options
        self.info: dict[str, Any] = {}

    def __call__(self, *args: Array) -> Arrays:
        (start, captured, settings), field = self._flow.parted(args), self._flow.field
        options = dict(self._options, rtol=start.rtol, atol=start.atol, tfirst=True, full_output=True)
        options |= {_RENAMED[name]: value for name, value in zip(self._flow.traced, settings, strict=True)}
        if options.get("ml") is None and options.get("mu") is None:
            options["Dfun"] = _stiff.jacobian_of(field, captured, is_dense=True)
        with warnings.catch_warnings(record=True, action="always") as caught:
            states, self.info = scipy.integrate.odeint(
                _stiff.on_host(field, captured), start.y0, start.times, **options
            )
        for warning in caught:
            warnings.warn(warning.message, stacklevel=2)
        has_failed = (
            "successful" not in self.info["message"] and "Nothing was done" not in self.info["message"]
        )
        return [states, np.array([-has_failed, 0, 0, 0])]


_RENAMED = {"first_step": "h0", "max_step": "hmax", "min_step": "hmin", "lband": "ml", "uband": "mu"}
_TOLERANCE = 1.49012e-8


@implements("integrate.odeint", always=True)
def odeint(func: Callable[..., Any], y0: Any, t: Any, args: Any = (), **options: Any) -> Any:
    state, times = np.atleast_1d(in_double(y0)), np.atleast_1d(in_double(t)).copy()
    if not isinstance(args, tuple) or state.ndim > 1 or times.ndim > 1 or state.dtype.kind == "c":
        # SciPy has its own words for each.
        scipy.integrate.odeint(func, np.zeros(state.shape, state.dtype), np.zeros(times.shape), args)

    def slope(t: Any, y: Array) -> Any:
        return for_traced(func)(*((t, y) if options.get("tfirst") else (y, t)), *args)

    try:
        field = _record(slope, times[0], state)
    except Unrecorded as refusal:
        given = {"func": func, "y0": y0, "t": t, "args": args, **options}
        return run_unrecorded("integrate.odeint", refusal, ["func", "Dfun"], given, ["y0", "t"])
    if not is_traced([state, times, field.captured, options]):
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
    shared |= {} if own.get("tcrit") is None else {"tcrit": own["tcrit"]}
    flow, arguments = _flow("odeint", field, "LSODA", shared, [times[0], times[-1]], state)
    solver = _Odeint(flow, {key: value for key, value in own.items() if not is_traced(value)})
    operands = arguments(times)
    if options.get("full_output") and not are_known(operands):
        needs_values("The full output of odeint")
    states = flow(*operands, compute=solver)[0]
    return (states, solver.info) if options.get("full_output") else states
