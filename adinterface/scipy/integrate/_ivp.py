"""`solve_ivp` and `odeint`."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import scipy.integrate

from adinterface import _primitives as p
from adinterface._compat.frames import user_line
from adinterface._compat.scipy import ode_result
from adinterface._core.checks import assume, check
from adinterface._core.scope import suspended
from adinterface._core.traced import TracedArray, activity
from adinterface._custom.host_functions import interned
from adinterface._custom.linear import with_fixed_indices
from adinterface._frontend.array.dispatch import unsupported
from adinterface._ir.operation import Arrays
from adinterface._libraries import Array
from adinterface.scipy._registry import NoRule, implements, is_traced
from adinterface.scipy._solving import (
    FLOAT,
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
from adinterface.scipy.integrate._flow import COUNTS, Flow, Start
from adinterface.scipy.integrate._tableaus import EXPLICIT


def _record(fun: Callable[[Any, Any], Any], t0: Array, y0: Array) -> TracedCallable:
    def slope(t: Any, y: Array) -> Arrays:
        found = in_double(fun(t, y))
        if found.size not in (1, y.size):
            raise ValueError(f"The right-hand side has {found.size} elements, and the state has {y.size}.")
        return [np.broadcast_to(found.reshape(-1).astype(y0.dtype), y0.shape)]

    function, captured = record_callable(slope, [FLOAT, like(y0)], [t0, y0])
    return TracedCallable(*interned(*with_fixed_indices(function, captured, y0.size)))


def _refuse(name: str, problem: str, arrays: Arrays) -> Exception:
    """The error for an option with no rule. SciPy serves the call if no derivative is at stake."""
    is_active = any(type(array) is TracedArray and activity(array) for array in arrays)
    return unsupported(f"scipy.integrate.{name}", problem) if is_active else NoRule(problem)


def _flow(
    name: str, field: TracedCallable, method: str, options: Mapping[str, Any], span: Arrays, y0: Array
) -> tuple[Flow, Callable[[Array], list[Array]]]:
    """A flow, and what gives its arguments for some times."""
    rest = dict(options)
    rtol, atol = (p.stop_gradient(in_double(rest.pop(key))) for key in ("rtol", "atol"))
    traced = {key: p.stop_gradient(in_double(rest.pop(key))) for key in options if is_traced(rest.get(key))}
    flow = Flow(f"scipy.integrate.{name}", user_line(), field.function, method, rest, list(traced))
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
    """The dense output of `solve_ivp`."""

    def __init__(self, flow: Flow, arguments: Callable[[Array], Arrays], span: Arrays) -> None:
        self._flow, self._arguments = flow, arguments
        self.t_min, self.t_max = as_scalar(np.minimum(*span)), as_scalar(np.maximum(*span))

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


def _solved(flow: Flow, arguments: Callable[[Array], Arrays], span: Arrays, times: Array | None) -> Any:
    """The result, where the solver can run now."""
    values = values_of(arguments(np.zeros(0) if times is None else times))
    with suspended():
        path = flow.trajectory(values)
    has_failed = path.report["status"] < 0
    if times is None:
        parts = [path.knots] if has_failed else [span[0][None], path.knots[1:-1], span[1][None]]
        times = np.concatenate(parts)
    elif has_failed:
        times = times[: np.count_nonzero(path.reaches(values[1]))]
    states = flow(*arguments(times), compute=functools.partial(flow.states, afresh=False))[0]
    return ode_result()(t=times.copy(), y=states.T, success=not has_failed, **path.report)


def _pending(flow: Flow, args: Arrays, has_times: bool) -> Any:
    """The result in compiled code, which hands a failure over to an uncompiled call."""
    (states, counts), times = flow(*args), args[1].copy()
    assume(counts[0] >= 0)
    t, y = (times, states.T) if has_times else (_Ends(times, 0), _Ends(states.T, 1))
    numbers = {name: counts[position] for position, name in enumerate(COUNTS)}
    return Fields(numbers, t=t, y=y, status=0, success=True, message=Message())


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

    def slope(t: Any, y: Array) -> Any:
        return fun(t, y[:, None] if vectorized else y, *(() if args is None else args))

    try:
        field = _record(slope, t0, state)
    except Unrecorded as refusal:
        given = {"fun": fun, "t_span": t_span, "y0": y0, "method": method, "t_eval": t_eval, "args": args}
        given |= {"dense_output": dense_output, "events": events, "vectorized": vectorized, **options}
        return run_unrecorded(
            "integrate.solve_ivp", refusal, ["fun", "jac"], given, ["t_span", "y0", "t_eval"]
        )
    if not is_traced([span, state, t_eval, field.captured, options]):
        return NotImplemented
    names = {getattr(scipy.integrate, name): name for name in (*EXPLICIT, *_stiff.DEGREES)}
    name, arrays = names.get(method, method), [*span, state, *field.captured]
    if not isinstance(name, type) and name not in names.values():
        raise ValueError(f"`method` must be one of {list(names.values())} or OdeSolver class.")
    for is_refused, problem in [
        (events is not None and (callable(events) or len(events)), "events="),
        (isinstance(name, type), "a solver of your own as method="),
        (state.dtype.kind == "c" and name not in EXPLICIT, f"a complex state and method={name!r}"),
    ]:
        if is_refused:
            raise _refuse("solve_ivp", problem, arrays)
    # The Jacobian is compiled, and knows its own pattern.
    rest = {key: value for key, value in options.items() if key not in ("jac", "jac_sparsity")}
    flow, arguments = _flow("solve_ivp", field, name, {"rtol": 1e-3, "atol": 1e-6} | rest, span, state)
    times = None if t_eval is None else _checked(t_eval, t0, end)
    operands = arguments(np.stack(span) if times is None else times)
    if are_known(operands):
        result = _solved(flow, arguments, span, times)
    else:
        result = _pending(flow, operands, times is not None)
    solution = _Solution(flow, arguments, span) if dense_output else None
    result.update(sol=solution, t_events=None, y_events=None)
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
        return func(t, y, *args) if options.get("tfirst") else func(y, t, *args)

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
    flow, arguments = _flow("odeint", field, "LSODA", shared, [times[0], times[-1]], state)
    solver = _Odeint(flow, {key: value for key, value in own.items() if not is_traced(value)})
    operands = arguments(times)
    if options.get("full_output") and not are_known(operands):
        needs_values("The full output of odeint")
    states = flow(*operands, compute=solver)[0]
    return (states, solver.info) if options.get("full_output") else states
