"""What the solvers share: SciPy finds the solution, and its equations give the derivatives."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from adinterface._compat.frames import user_line
from adinterface._core.errors import ConvergenceError, NotConcreteError
from adinterface._core.scope import recording
from adinterface._core.traced import TracedArray
from adinterface._custom.linear import pulled
from adinterface._custom.roots import Root
from adinterface._frontend.array.dispatch import unsupported
from adinterface._ir.function import Function
from adinterface._ir.operation import Arrays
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
    as_scalar,
    live,
    original,
    record_callable,
    record_locally,
    solve,
    without_derivative,
)
from adinterface.scipy.optimize._constraints import Constraints, require_sound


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
        self._options = {name: value for name, value in options.items() if name not in ("args", "kwargs")}
        self._callables: dict[str, TracedCallable] = {}
        self._local: Callable[..., Sequence[Any]] | None = None
        try:
            self._callables = {
                role: record_callable(f, specs, [start] * len(specs)) for role, (f, specs) in bodies.items()
            }
            self._take(self._callables[key])
        except Unrecorded as refusal:
            if recording() is not None or not isinstance(refusal.__cause__, NotConcreteError):
                raise
            # What it does depends on values, so only what it does at the solution can be recorded.
            self._local = bodies[key][0]
            self._take(record_locally(self._local, [spec], [start]))
            self._options |= {role: live(*pair) for role, pair in bodies.items()}
        if limits is not None:
            self._callables |= limits.callables
            self._options |= limits.data | ({"constraints": ()} if "constraints" in options else {})
        captured = [own.captured for own in self._callables.values()]
        if self._local is None and not is_traced([captured, options, self._options]):
            raise NothingTraced
        for role in "jac", "hess":
            if isinstance(options.get(role), str) and options[role] == "cs":
                raise unsupported(f"scipy.{name}", f"{role}='cs'")

    def _take(self, main: TracedCallable) -> None:
        self.function, self.captured = main.function.selected(range(main.function.arity), [0]), main.captured

    def run(
        self,
        read: Callable[[Any], Sequence[Any]],
        counts: Sequence[str] = (),
        *,
        call: Callable[[Options], Any] | None = None,
        each: bool = False,
        more: Sequence[Spec] = (),
    ) -> None:
        """Solve. `read(result)` gives the solution, its success, a number for each of `counts`, and
        arrays like `more`, which are kept as `extras`.

        With `each`, every element has a success and counts of its own.
        """
        name, shape = self.name, self.spec.shape

        def run(options: Options) -> tuple[Any, Sequence[Any]]:
            options = options if self._limits is None else self._limits.restored(options)
            result = original(name)(**options) if call is None else call(options)
            return result, read(result)

        numbers = [spec._replace(shape=shape * each) for spec in [FLAG, *[INTEGER] * len(counts)]]
        specs = [self.spec, *numbers, *more]
        result, (self._x, success, *rest) = solve(name, self._callables, self._options, run, specs)
        if self._local is not None:
            self._take(record_locally(self._local, [self.spec], [self._x]))
        self._success, self.extras, self.success = success, rest[len(counts) :], as_scalar(success)
        self.is_pending = result is None
        fields = dict(zip(counts, map(as_scalar, rest), strict=False))
        self.result = Fields(fields, success=self.success, message=Message()) if result is None else result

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
