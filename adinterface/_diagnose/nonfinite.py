"""`find_nonfinite`: a gradient on NumPy, with a watch on every primitive and every rule."""

from __future__ import annotations

import functools
import linecache
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from adinterface._call import masking
from adinterface._call.call import Call
from adinterface._call.masked_backend import MaskedBackend
from adinterface._compat.frames import stack, user_place
from adinterface._core.backend import Backend, Kernel, Value, Values
from adinterface._core.errors import NotConcreteError
from adinterface._core.scope import suspended
from adinterface._core.selectors import AutoNumPy
from adinterface._ir.callback import callback
from adinterface._ir.operation import Operation
from adinterface._ir.primitive import Params, Primitive
from adinterface._libraries import Array, Spec
from adinterface._primitives.spectral import undefined_at_ties
from adinterface._transforms.masked_rules import Cotangent
from adinterface._transforms.masked_vjp import MaskedTape, Parts

Direction: TypeAlias = Literal["forward", "backward"]
Place: TypeAlias = tuple[str, int]

_TIE = "a tie of eigenvalues or singular values"
_TIE_REMEDY = (
    "\nThe vectors of a repeated value have no derivative. For a function of the matrix, use expm, sqrtm or "
    "polar in adinterface.scipy.linalg."
)


@dataclass(frozen=True)
class Nonfinite:
    """Where a NaN or an infinity came from.

    Attributes:
        operation: The name of the operation, such as "divide".
        direction: The pass: "forward" if its value is at fault, and "backward" if its derivative is.
        value: "nan" or "inf".
        made: False if the operation was only the first to be given it, by `x` or a constant.
        filename, lineno, source: The line that applies the operation.
    """

    operation: str
    direction: Direction
    value: Literal["nan", "inf"]
    made: bool
    filename: str
    lineno: int
    source: str

    def __str__(self) -> str:
        what = f"{'made' if self.made else 'was given'} {'a NaN' if self.value == 'nan' else 'an infinity'}"
        where = f"in the {self.direction} pass, at {self.filename}:{self.lineno}"
        source = f"\n    {self.source}" if self.source else ""
        return f"{self.operation} {what} {where}{source}{_TIE_REMEDY if self.operation == _TIE else ''}"


class _Log:
    """The first operation that made a value that is not finite, and the first that passed one on."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.made: Nonfinite | None = None
        self.passed: Nonfinite | None = None
        self.latest: tuple[str, Place] = "f", user_place()
        self.is_within_step = False
        self.uses_all = False

    @contextmanager
    def within_step(self) -> Iterator[None]:
        """Around a kernel or a rule, whose own steps are not reported."""
        before, self.is_within_step = self.is_within_step, True
        try:
            with np.errstate(all="ignore"):
                yield
        finally:
            self.is_within_step = before

    def severity(self, values: Values) -> int:
        """2 for a NaN, 1 for an infinity, and otherwise 0."""
        worst = 0
        for value in values:
            try:
                array = None if type(value) is Spec else self.backend.to_array(value)
            except NotConcreteError:
                continue
            if array is not None and array.dtype.kind not in "biu" and not np.isfinite(array).all():
                worst = max(worst, 1 + bool(np.isnan(array).any()))
        return worst

    def record(self, name: str, direction: Direction, place: Place, severity: int, made: bool) -> None:
        value: Literal["nan", "inf"] = "nan" if severity > 1 else "inf"
        found = Nonfinite(name, direction, value, made, *place, linecache.getline(*place).strip())
        if made:
            self.made = self.made or found
        else:
            self.passed = self.passed or found

    def see(self, name: str, direction: Direction, place: Place, given: Values, results: Values) -> None:
        self.latest = name, place
        if self.made is None and (severity := self.severity(results)):
            self.record(name, direction, place, severity, severity > self.severity(given))

    def write(self, message: str) -> None:
        """Hear from NumPy of a fault among plain arrays, such as "invalid value encountered in log"."""
        if next(stack()).is_users:
            name = message.rpartition(" in ")[2].strip().removeprefix("scalar ")
            self.record(name, "forward", user_place(), 2 if "invalid" in message else 1, True)


def _name(operation: Primitive | Operation, params: Params) -> str:
    return str(params["host"].name if "host" in params else operation.name)


def _is_at_a_tie() -> bool:
    """Whether the running step is the one that marks the vectors of repeated values."""
    return any(frame.runs(undefined_at_ties) for frame in stack())


class _WatchedTape(MaskedTape):
    """Each step remembers its line for the backward pass."""

    def __init__(self, backend: _Watching) -> None:
        super().__init__(backend)
        self._log, self._origins = backend.log, dict[int, tuple[str, Place]]()

    def process(self, primitive: Primitive, args: Values, params: Params) -> Value:
        name = _TIE if primitive.name == "sqrt" and _is_at_a_tie() else primitive.name
        self._origins[len(self.steps)] = name, user_place()
        return super().process(primitive, args, params)

    def operate(self, operation: Operation, args: Values, params: Params) -> Values:
        self._origins[len(self.steps)] = _name(operation, params), user_place()
        return super().operate(operation, args, params)

    def pull_step(self, place: int, given: Parts) -> Parts:
        log, (name, line) = self._log, self._origins[place]

        def values(parts: Parts) -> Values:
            return log.backend._ambient.values(part.value for part in parts if part is not None)

        if log.uses_all:
            given = [None if part is None else Cotangent(part.value) for part in given]
        with log.within_step():
            parts = super().pull_step(place, given)
        log.see(name, "backward", line, values(given), values(parts))
        return parts


class _Watching(MaskedBackend):
    """The masked VJP, with a watch on every step. Loops run in Python, so their steps are seen too."""

    def __init__(self, base: Backend) -> None:
        super().__init__(base)
        self.log = _Log(self)

    def new_tape(self) -> MaskedTape:
        return _WatchedTape(self)

    def kernel(self, primitive: Primitive) -> Kernel | None:
        kernel = super().kernel(primitive)
        return None if kernel is None else functools.partial(self._watched, primitive, kernel)

    def operation(self, operation: Operation) -> Kernel | None:
        kernel = super().operation(operation) if operation is callback else None
        return None if kernel is None else functools.partial(self._watched, operation, kernel)

    def _watched(
        self, operation: Primitive | Operation, kernel: Kernel, /, *args: Value, **params: Any
    ) -> Any:
        if self.log.is_within_step:
            return kernel(*args, **params)
        with self.log.within_step():
            result = kernel(*args, **params)
        results = result if isinstance(operation, Operation) else [result]
        self.log.see(_name(operation, params), "forward", user_place(), args, results)
        return result


def find_nonfinite(f: Callable[..., Array], x: Any, *constants: Any) -> Nonfinite | None:
    """The first operation that makes a NaN or an infinity in `f` or in its gradient, or `None`.

    The result has the `operation`, the pass as `direction`, and `filename`, `lineno` and `source`. `f` is
    portable code, and may return any structure. If it makes none, but one from `x` or a constant reaches a
    result, the first operation that was given it is named.

    >>> found = ad.find_nonfinite(lambda x: np.sum(np.sqrt(x)), np.array([0.0, 1.0]))
    >>> found.operation, found.direction
    ('sqrt', 'backward')
    """
    with suspended():
        call = Call(f, AutoNumPy(), x, constants, False)
        call.backend = backend = _Watching(call.backend)
        log, calculus = backend.log, call.calculus()
        with masking.decided(True), np.errstate(divide="log", over="log", invalid="log", call=log):
            outputs, _, pull = calculus.reverse(call.function, call.inputs())
        if log.made is not None:
            return log.made
        if severity := log.severity(outputs):
            log.record(log.latest[0], "forward", log.latest[1], severity, False)
            return log.passed
        # One that reaches the gradient comes before one in an element that is not used.
        for log.uses_all in (False, True):
            severity = log.severity(pull([np.ones(*spec) for spec in calculus.specs(outputs)]))
            if log.made is None and severity:
                # No rule made it, so the sum of finite cotangents overflowed.
                log.record("add", "backward", log.latest[1], severity, True)
            if log.made is not None:
                break
    return log.made
