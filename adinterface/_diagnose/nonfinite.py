"""`find_nonfinite`: the native engine, with a watch on every primitive and every rule."""

from __future__ import annotations

import functools
import linecache
import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from adinterface._call.call import Call
from adinterface._core.backend import Backend, Kernel, Value, Values
from adinterface._core.errors import NotConcreteError, is_users, user_place
from adinterface._core.primitive import Params, Primitive
from adinterface._core.scope import suspended
from adinterface._core.selectors import AutoNumPy, Selector
from adinterface._libraries import Array, Spec

Direction: TypeAlias = Literal["forward", "backward"]
Place: TypeAlias = tuple[str, int]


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
        return f"{self.operation} {what} {where}" + (f"\n    {self.source}" if self.source else "")


class _Log:
    """The first operation that made a value that is not finite, and the first that passed one on."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.made: Nonfinite | None = None
        self.passed: Nonfinite | None = None
        self.latest: tuple[str, Place] = "f", user_place()
        self.in_rule = False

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
        if is_users(sys._getframe(1)):
            name = message.rpartition(" in ")[2].strip().removeprefix("scalar ")
            self.record(name, "forward", user_place(), 2 if "invalid" in message else 1, True)


_LOG: ContextVar[_Log] = ContextVar("adinterface_nonfinite")


class _Watched(Primitive):
    """One application of a primitive, which remembers its line for the backward pass."""

    def __init__(self, primitive: Primitive, place: Place) -> None:
        vars(self).update(vars(primitive), numpy=primitive.numpy)
        self._primitive, self._place = primitive, place

    def reads(self, wanted: tuple[int, ...]) -> frozenset[int]:
        return self._primitive.reads(wanted)

    def pull(
        self,
        backend: Backend | None,
        dy: Value,
        y: Value,
        args: Values,
        wanted: Sequence[int],
        params: Params,
    ) -> list[Value]:
        log = _LOG.get()
        log.in_rule = True
        try:
            cotangents = self._primitive.pull(backend, dy, y, args, wanted, params)
        finally:
            log.in_rule = False
        log.see(self.name, "backward", self._place, [dy], cotangents)
        return cotangents


@functools.cache
def _watching_engine() -> type[Backend]:
    native: Any = AutoNumPy().load()

    class Watching(native):  # type: ignore[misc]
        def __init__(self, selector: Selector, device: str) -> None:
            super().__init__(AutoNumPy(), device)
            # Operators inside f then nest with it.
            self.engine = native, device

        def kernel(self, primitive: Primitive) -> Kernel | None:
            make_kernel = super().kernel
            unwatched = make_kernel(primitive)
            if unwatched is None:
                return None

            def watched(*args: Value, **params: Any) -> Value:
                log, place = _LOG.get(), user_place()
                if log.in_rule:
                    return unwatched(*args, **params)
                with np.errstate(all="ignore"):
                    result = make_kernel(_Watched(primitive, place))(*args, **params)
                log.see(primitive.name, "forward", place, args, [result])
                return result

            return watched

    return Watching


@dataclass(frozen=True, kw_only=True)
class _AutoWatching(Selector):
    name = "find_nonfinite"

    def load(self) -> type[Backend]:
        return _watching_engine()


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
        call = Call(f, _AutoWatching(), x, constants, False)
        log, calculus = _Log(call.backend), call.calculus()
        token = _LOG.set(log)
        try:
            with np.errstate(divide="log", over="log", invalid="log", call=log):
                outputs, _, pull = calculus.reverse(call.function, call.inputs())
            if log.made is not None:
                return log.made
            if severity := log.severity(outputs):
                log.record(log.latest[0], "forward", log.latest[1], severity, False)
                return log.passed
            gradients = pull([np.ones(*spec) for spec in calculus.specs(outputs)])
        finally:
            _LOG.reset(token)
    if log.made is None and (severity := log.severity(gradients)):
        # No rule made it, so the sum of finite cotangents overflowed.
        log.record("add", "backward", log.latest[1], severity, True)
    return log.made
