"""One call of a solver of SciPy's, whose callables and options may hold traced arrays."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import importlib
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from adinterface import _primitives as p
from adinterface._compat.frames import user_line, user_line_of
from adinterface._core.checks import peek
from adinterface._core.errors import REFUSALS, ADError, NotConcreteError, TraceError
from adinterface._core.scope import current, known, recording, to_host
from adinterface._core.traced import TracedArray, activity
from adinterface._custom.host_functions import host_function
from adinterface._custom.layout import HostArrays, as_object
from adinterface._custom.paths import record_at, record_paths
from adinterface._frontend.array.operands import as_array, operand
from adinterface._ir.callback import HostCallback, callback
from adinterface._ir.function import Function
from adinterface._ir.operation import Arrays, Derivatives, specs_of
from adinterface._ir.recorder import derive
from adinterface._libraries import NUMBER, NUMPY_ARRAY, NUMPY_SCALAR, Array, Shape, Spec
from adinterface._pytree.nodes import Registered
from adinterface._pytree.walk import Flat, register_node
from adinterface.scipy._overrides.callables import copying
from adinterface.scipy._registry import implements, is_traced

FLOAT, INTEGER, FLAG = (Spec((), np.dtype(kind)) for kind in (np.float64, np.int64, np.bool_))
Options = dict[str, Any]
DERIVATIVES = "fprime", "fprime2", "jac", "hess", "hessp"
_CALLABLES = {"f", "fun", "func", "Dfun", "events", "constraints", *DERIVATIVES}


class NothingTraced(Exception):
    """The call is SciPy's own."""


class Unrecorded(Exception):
    """A callable cannot take a traced argument. Its cause says why."""


class TracedCallable(NamedTuple):
    """A callable as a function of its own arguments, and then of the traced arrays that it uses."""

    function: Function
    captured: Arrays


def in_double(value: Any) -> Array:
    """Anything that NumPy takes for an array, in float64 or complex128."""
    array = as_array(value)
    return p.cast(array, np.dtype(complex if array.dtype.kind == "c" else float))


def like(value: Any, shape: Shape | None = None) -> Spec:
    """The shape and dtype of `in_double(value)`, or that dtype with another shape."""
    array = in_double(value)
    return Spec(array.shape if shape is None else shape, array.dtype)


def as_scalar(array: Array) -> Any:
    """A result as SciPy gives it: a NumPy scalar if it has no axes."""
    return as_object(as_array(array), NUMPY_SCALAR)


def _on_arrays(body: Callable[..., Sequence[Any]]) -> Callable[..., Arrays]:
    def on_arrays(*arrays: Array) -> Arrays:
        return list(map(in_double, body(*(as_object(a, NUMPY_ARRAY if a.shape else NUMBER) for a in arrays))))

    return on_arrays


def _point(values: Sequence[Any], specs: Sequence[Spec]) -> Arrays:
    arrays = [peek(as_array(value), "A solver's function") for value in values]
    return [
        np.resize(array, shape).astype(dtype) for array, (shape, dtype) in zip(arrays, specs, strict=True)
    ]


def record_callable(
    body: Callable[..., Sequence[Any]], specs: Sequence[Spec], near: Sequence[Any]
) -> TracedCallable:
    """`body`, which gets a Python number for a scalar. `near` holds arguments that it surely accepts."""

    def recorded() -> TracedCallable:
        return TracedCallable(*record_paths(_on_arrays(body), specs, lambda: _point(near, specs)))

    refusals = REFUSALS.get()
    count = len(refusals or ())
    try:
        return recorded()
    except Exception as error:  # The user's code may refuse a symbol in any way. A real fault comes again.
        with contextlib.suppress(Exception), copying():
            found = recorded()
            del (refusals or [])[count:]  # Nothing of `f`'s caught them.
            return found
        raise Unrecorded from error


def record_locally(
    body: Callable[..., Sequence[Any]], specs: Sequence[Spec], at: Sequence[Any]
) -> TracedCallable:
    """`record_callable` for a body that needs values, which holds only near these arguments."""
    try:
        return TracedCallable(*record_at(_on_arrays(body), _point(at, specs)))
    except Exception as error:  # As above.
        raise Unrecorded from error


def live(body: Callable[..., Sequence[Any]], specs: Sequence[Spec]) -> Callable[..., Any]:
    """`on_numpy` for a body that needs values. It runs at each call, within the running operators."""
    context, scope = contextvars.copy_context(), current()

    def run(*args: Any) -> Any:
        point = _point(args, specs)
        results = values_of(_on_arrays(body)(*(point if scope is None else map(scope.constant, point))))
        return results[0][()] if len(results) == 1 else tuple(result[()] for result in results)

    return functools.partial(context.run, run)


def are_known(arrays: Iterable[Array]) -> bool:
    """Whether a solver can run now, on these arrays."""
    return recording() is None and all(type(a) is not TracedArray or known(a) is not None for a in arrays)


def values_of(arrays: Iterable[Array]) -> list[Array]:
    """NumPy copies, with no derivative."""
    return [np.array(to_host(a, "A solver") if type(a) is TracedArray else a) for a in arrays]


def vouched(derivative: Array, judge: Callable[..., None], *evidence: Array, fast_path: Any = None) -> Array:
    """A tangent or a cotangent. When it is computed, `judge(derivative, *evidence)` may raise."""

    def compute(*args: Array) -> Arrays:
        judge(*args)
        return args[:1]

    def again(given: Derivatives, _: Arrays, args: Arrays, *wanted: object) -> Derivatives:
        return [vouched(given[0], judge, *args[1:])]

    def batch(args: Arrays, batched: Sequence[bool]) -> Arrays | None:
        return None if any(batched[1:]) else again(args, (), args)

    host = HostCallback("a solver", specs_of([derivative]), compute, again, again, batch, fast_path=fast_path)
    return callback(derivative, *map(p.stop_gradient, evidence), host=host)[0]


def evaluated(
    owner: Function, key: Hashable, body: Callable[..., Arrays], args: Arrays, *, at_once: bool = False
) -> Arrays:
    """`body(*args)` for NumPy arrays, by a `host_function` that `owner` keeps for the key and the shapes."""
    signature = key, *[arg.shape for arg in args]
    return host_function(owner.kept(signature, lambda: derive(body, specs_of(args))), at_once=at_once)(args)


def needs_values(what: str) -> NoReturn:
    """Refuse something that compiled code cannot have."""
    obstacle = f"{what} needs the values of an array (at {user_line()})"
    if (scope := current()) is not None:
        scope.obstacles.append(obstacle)
    raise NotConcreteError(f"{obstacle}, and they are not known during compilation.")


class Message:
    """Stands for the message of a solver that has not run yet."""

    def __str__(self, *_: object) -> str:
        needs_values("A solver's message")

    __repr__ = __format__ = __eq__ = __contains__ = __add__ = __radd__ = __str__  # type: ignore[assignment]
    __hash__ = None  # type: ignore[assignment]

    def __getattr__(self, name: str) -> Any:
        return getattr("" if name.startswith("_") or not hasattr(str, name) else str(self), name)


class Fields(dict[str, Any]):
    """The result of a solver that has not run yet. It has the fields that compiled code can give."""

    def __missing__(self, name: str) -> Any:
        if name.startswith("_") or name in ("dtype", "shape"):
            raise KeyError(name)
        needs_values(f"The field {name} of a solver's result")

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None

    __setattr__ = dict.__setitem__


def original(name: str) -> Callable[..., Any]:
    module, _, attribute = f"scipy.{name}".rpartition(".")
    function: Callable[..., Any] = getattr(importlib.import_module(module), attribute)
    return function


def opened(options: Options, *always: str) -> tuple[Callable[[Arrays], Options], list[Array]]:
    """A function that gives the options with NumPy arrays in place of the traced ones, and those.

    Objects are looked into only in the options that are named.
    """
    plain = {key: value for key, value in options.items() if key not in always and not is_traced(value)}
    flat = Flat({key: value for key, value in options.items() if key not in plain}, "options")
    flat.leaves = [operand(leaf) if getattr(leaf, "dtype", None) == "O" else leaf for leaf in flat.leaves]
    layout = HostArrays(flat, lambda leaf: type(leaf) is TracedArray, constant=True)
    layout.give_numpy()
    return lambda values: plain | layout.value(values), [flat.leaves[place] for place in layout.places]


def _unrecorded(name: str, cause: Any, varied: Sequence[str], args: Sequence[Any], options: Options) -> Any:
    """SciPy's result for a callable that cannot be traced, unless that meets a derivative."""

    def lowered(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(lowered, value))
        if not is_traced(value):
            return value
        if not activity(array := operand(value)):
            return np.array(to_host(array, name))[()]
        reason = str(cause) if isinstance(cause, ADError) else f"{cause!r} (at {user_line_of(cause)})."
        raise TraceError(
            f"The function given to scipy.{name} (at {user_line()}) must be portable code in all its "
            f"arguments, and is not. {reason}"
        ) from cause

    def guarded(fn: Any) -> Any:
        if isinstance(fn, list | tuple):
            return [*map(guarded, fn)]
        if isinstance(fn, dict):
            return {key: guarded(value) if callable(value) else value for key, value in fn.items()}
        if not callable(fn):
            return fn
        wrapper = functools.wraps(fn)(lambda *args, **keywords: lowered(fn(*args, **keywords)))
        vars(wrapper).update({key: getattr(fn, key) for key in ("terminal", "direction") if hasattr(fn, key)})
        return wrapper

    given = {"": args[1:]} | {key: value for key, value in options.items() if key not in ("args", "kwargs")}
    restored, arrays = opened(given)
    plain = options | restored([np.array(to_host(array, name)) for array in arrays])
    plain |= {key: guarded(options[key]) for key in _CALLABLES.intersection(options)}
    # A fault that has nothing to do with tracing is raised first.
    result = original(name)(*guarded(args[:1]), *plain.pop(""), **plain)
    lowered(tuple(opened({key: options.get(key) for key in varied})[1]))
    return result


def solver(*names: str, varied: Sequence[str] = ()) -> Callable[[Callable[..., Any]], None]:
    """Declare `rule(name, **options)` for some solvers, whose results depend on their callables and on the
    options `varied`. If it raises `NothingTraced` or `Unrecorded`, SciPy serves the call."""

    def serve(rule: Callable[..., Any], name: str, /, *args: Any, **options: Any) -> Any:
        try:
            return rule(name, *args, **options)
        except NothingTraced:
            return original(name)(*args, **options)
        except Unrecorded as refusal:
            cause = refusal.__cause__
        return _unrecorded(name, cause, varied, args, options)

    def declare(rule: Callable[..., Any]) -> None:
        for name in names:
            implements(name, always=True)(functools.partial(serve, rule, name))

    return declare


def on_numpy(function: Function, captured: Arrays) -> Callable[..., Any]:
    """A recorded callable as SciPy calls one, given the values of what it captured."""
    run, specs = host_function(function), function.input_specs[: function.arity - len(captured)]
    captured = list(map(np.asarray, captured))

    def call(*args: Any) -> Any:
        given = [
            np.asarray(arg, dtype).reshape(shape) for arg, (shape, dtype) in zip(args, specs, strict=True)
        ]
        results = [np.array(result)[()] for result in run([*given, *captured])]
        return results[0] if len(results) == 1 else tuple(results)

    return call


# Options that are rebuilt around NumPy arrays then hold what SciPy can call.
register_node(TracedCallable, Registered(TracedCallable, lambda f: (f.captured, f.function), on_numpy))
