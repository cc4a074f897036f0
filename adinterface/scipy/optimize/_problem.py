"""What the solvers share: SciPy finds the solution, and its equations give the derivatives."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from adinterface._compat.frames import user_line
from adinterface._core.errors import ConvergenceError, NotConcreteError, trace_error
from adinterface._core.scope import recording, suspended
from adinterface._core.traced import TracedArray
from adinterface._custom.linear import pulled
from adinterface._custom.roots import Root
from adinterface._frontend.array.dispatch import unsupported
from adinterface._ir.callback import HostCallback, callback
from adinterface._ir.function import Function
from adinterface._ir.operation import Arrays, Derivatives, parted, specs_of
from adinterface._ir.recorder import derive
from adinterface._libraries import Array, Spec
from adinterface.scipy._overrides.callables import for_traced
from adinterface.scipy._registry import is_traced
from adinterface.scipy._solving import (
    DERIVATIVES,
    FLAG,
    INTEGER,
    Fields,
    Message,
    NothingTraced,
    Options,
    TracedCallable,
    Unrecorded,
    are_known,
    as_scalar,
    live,
    opened,
    original,
    record_callable,
    record_locally,
    values_of,
)
from adinterface.scipy.optimize._constraints import Constraints, require_sound


def without_derivative(what: str, value: Array, source: Array) -> Array:
    """A by-product of a solver that depends on `source`, in a way that must not be taken for constant."""

    def pull(*_: Any) -> Derivatives:
        raise trace_error(
            f"{what} has no derivative", "Compute it from the solution, or use ad.stop_gradient."
        )

    def push(tangents: Derivatives, results: Arrays, args: Arrays) -> Derivatives:
        # Forward mode also asks for the tangents that nothing will use.
        return [np.full(value.shape, np.nan, value.dtype)]

    return callback(source, host=HostCallback(what, specs_of([value]), lambda _: [value], pull, push))[0]


def _judge(name: str, line: str, size: int, step: Array, success: Array, *conditions: Array) -> None:
    if not success.all():
        worst = np.argmin(success) if success.ndim else np.argmax(np.abs(step[:size]))
        raise ConvergenceError(
            f"{name} did not converge (at {line}), so its result has no derivative. Its element {worst} is "
            "the furthest out.\nRead the message in its result; then start nearer to the solution, or allow "
            "more iterations."
        )
    if conditions:
        require_sound(f"The solution of {name} (at {line})", size, *conditions)


def stationary(objective: Function) -> Function:
    """The gradient in its first input of the sum of a function's first output."""
    first = objective.selected(range(objective.arity), [0])
    ones = np.ones(*first.output_specs[0])
    return derive(lambda *args: pulled(first, args, [0], [ones], masked=True), first.input_specs)


class Problem:
    """One call of a solver, whose main callable is the option `key`.

    Attributes:
        spec: The shape and dtype of the unknown.
        function: The callable's first result, as a function of the unknown and then of `captured`.
        result: SciPy's result, or where SciPy has not run yet, `Fields`.
    """

    result: Any

    def __init__(
        self, name: str, key: str, options: Options, spec: Spec, start: Any, limits: Constraints | None = None
    ) -> None:
        self.name, self.spec, self._limits = name, spec, limits
        args, keywords = options.get("args", ()), options.get("kwargs") or {}
        # SciPy takes anything but a tuple for one argument, except where it unpacks any sequence.
        if not isinstance(args, tuple):
            args = tuple(args) if name.endswith(("newton", "fixed_point", "least_squares")) else (args,)
        has_more = any(not callable(options.get(d)) and options.get(d) in (True,) for d in DERIVATIVES[:3])

        def body(role: str, *x: Any) -> Sequence[Any]:
            result = for_traced(options[role])(*x, *args, **keywords)
            return result if has_more and role == key else [result]

        roles = [key, *(role for role in DERIVATIVES if callable(options.get(role)))]
        bodies = {role: (functools.partial(body, role), [spec] * (1 + (role == "hessp"))) for role in roles}
        own: Options = {} if limits is None else dict(limits.options)
        self._local: Callable[..., Sequence[Any]] | None = None
        try:
            own |= {
                role: record_callable(f, specs, [start] * len(specs)) for role, (f, specs) in bodies.items()
            }
            self._take(own[key])
        except Unrecorded as refusal:
            if recording() is not None or not isinstance(refusal.__cause__, NotConcreteError):
                raise
            # What it does depends on values, so only what it does at the solution can be recorded.
            self._local = bodies[key][0]
            self._take(record_locally(self._local, [spec], [start]))
            own |= {role: live(*pair) for role, pair in bodies.items()}
        given = {name: value for name, value in options.items() if name not in ("args", "kwargs")}
        self._options, self._arrays = opened(given | own, *own)
        if not (self._local or self._arrays or is_traced(options)):
            raise NothingTraced
        for role in "jac", "hess":
            if isinstance(options.get(role), str) and options[role] == "cs":
                raise unsupported(f"scipy.{name}", f"{role}='cs'")

    def _take(self, main: TracedCallable) -> None:
        self.function, self.captured = main.function.selected(range(main.function.arity), [0]), main.captured

    def run(
        self,
        *counts: str,
        read: Callable[[Any], Sequence[Any]] | None = None,
        call: Callable[..., Any] | None = None,
        each: bool = False,
        more: Sequence[Spec] = (),
    ) -> None:
        """Solve, by SciPy's function or by `call`, which takes the same keywords.

        `read(result)` gives the solution, its success, a number for each of `counts`, and arrays like `more`,
        which are kept as `extras`. With `each`, every element has a success and counts of its own.
        """
        call, read = call or original(self.name), read or attributes("x", "success", *counts)
        numbers = [spec._replace(shape=self.spec.shape * each) for spec in [FLAG, *[INTEGER] * len(counts)]]
        specs, options = [self.spec, *numbers, *more], self._options

        def arrays_of(result: Any) -> Arrays:
            pairs = zip(read(result), specs, strict=True)
            return [np.asarray(found, dtype).reshape(shape) for found, (shape, dtype) in pairs]

        self.is_pending = not are_known(self._arrays)
        if self.is_pending:
            host = HostCallback(self.name, specs, lambda *values: arrays_of(call(**options(values))))
            found: Arrays = callback(*self._arrays, host=host)
        else:
            values = values_of(self._arrays)
            with suspended():
                self.result = call(**options(values))
                found = arrays_of(self.result)
        (self._x, self._success), counted, self.extras = parted(found, 2, len(counts))
        self.success = as_scalar(self._success)
        if self.is_pending:
            fields = zip(counts, map(as_scalar, counted), strict=True)
            self.result = Fields(fields, success=self.success, message=Message())
        if self._local is not None:
            self._take(record_locally(self._local, [self.spec], [self._x]))

    def solution(self, equations: Function | None = None, *more: Array, is_diagonal: bool = False) -> Any:
        """The solution, at which `equations(x, *captured, *more)` is zero. By default, the callable is."""
        arrays = [*self.captured, *more]
        (x,) = self._root(is_diagonal).tie(equations or self.function, [self._x], arrays, [self._success])
        return as_scalar(x)

    def minimum(self, objective: Function, *more: Array) -> Any:
        """The solution, at which the sum of `objective(x, *captured, *more)` is least within the limits."""
        if self._limits is None:
            return self.solution(stationary(objective), *more)
        cost = TracedCallable(objective, [*self.captured, *more])
        equations, start, arrays, verdict = self._limits.conditions(self.name, cost, self._x)
        (z,) = self._root().tie(equations, start, arrays, [self._success, verdict, arrays[0]])
        return as_scalar(z[: self._x.size].reshape(self.spec.shape))

    def _root(self, is_diagonal: bool = False) -> Root:
        name, line = f"scipy.{self.name}", user_line()
        # SciPy's default tolerances are absolute, and as loose as 1e-4.
        return Root(name, line, 1e-2, 1e-3, functools.partial(_judge, name, line, self._x.size), is_diagonal)

    def at(self, x: Array) -> Any:
        """The callable's value."""
        return as_scalar(self.function(np.asarray(x) if type(x) is not TracedArray else x, *self.captured)[0])

    def finished(self, fields: Mapping[str, Any], result: Any = None) -> Any:
        """A dict of results, with these fields in place of SciPy's. Its other floats refuse a derivative."""
        result = self.result if result is None else result
        source = next(iter(fields.values()))
        for key, value in list(result.items()) if type(source) is TracedArray else ():
            is_float = type(value) in (np.ndarray, np.float64, float) and np.asarray(value).dtype.kind in "fc"
            if is_float and key not in fields:
                what = f"The field {key} of the result of scipy.{self.name}"
                result[key] = as_scalar(without_derivative(what, np.asarray(value), source))
        result.update(fields)
        return result


def attributes(*names: str) -> Callable[[Any], Arrays]:
    """Reads these attributes of a result, with 0 for a count that the method does not keep."""
    return lambda result: [getattr(result, name, 0) for name in names]
