"""The recorder of a preparation, which can work out any value at the point that is being prepared."""

from __future__ import annotations

import dis
import functools
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy as np

from adinterface._control import roll
from adinterface._control.operations import cond, scan
from adinterface._core.backend import Backend, FlatFunction, Kernel, Value, Values, ValuesMap
from adinterface._core.callback import callback
from adinterface._core.checks import Path
from adinterface._core.errors import NotConcreteError, is_users, user_line
from adinterface._core.function import Function
from adinterface._core.operation import Operation
from adinterface._core.primitive import Params, Primitive
from adinterface._core.recording import RECORDER, Recorder, Variable, close_over, derive
from adinterface._core.scope import current, isolated
from adinterface._libraries import NUMPY, Array, Spec, convert

MANY_OPERATIONS, MOST_OPERATIONS = 200_000, 5_000_000


class TooLong(BaseException):
    """Ends a recording, whatever `f` catches. Its argument is the line of the loop."""


def calls_back(operation: Primitive | Operation, params: Params) -> bool:
    """Whether a step runs the user's Python code, itself or in one of its bodies."""
    if not isinstance(operation, Operation):
        return False
    parts = (part for value in params.values() for part in (value if type(value) is tuple else (value,)))
    return operation is callback or any(has_callback(part) for part in parts if isinstance(part, Function))


def has_callback(function: Function) -> bool:
    return any(calls_back(step.operation, step.params) for step in function.steps)


def or_zeros(body: Function) -> tuple[Function, Function]:
    """The branches of a `cond` that gives zeros in place of running `body`."""
    zeros = [np.broadcast_to(np.zeros((), spec.dtype), spec.shape) for spec in body.output_specs]
    return derive(lambda *_: zeros, body.input_specs), body


def _loop_in(frame: FrameType) -> int | None:
    """The line of the outermost loop that a frame is in."""
    instructions = list(dis.get_instructions(frame.f_code))
    starts = [
        jump.argval
        for jump in instructions
        if "BACKWARD" in jump.opname and jump.argval <= frame.f_lasti <= jump.offset
    ]
    around = [i for i in instructions if starts and i.offset == min(starts)]
    if around and around[0].opname != "FOR_ITER":  # A `while` repeats its test at the end.
        around = [i for i in instructions if "BACKWARD" in i.opname and i.argval == min(starts)][-1:]
    return around[0].positions.lineno if around and around[0].positions else None


class Guided(Recorder):
    """Records one run of `f`.

    Attributes:
        path: The decisions so far.
    """

    def __init__(self, target: Backend, warn: Callable[[str], None]) -> None:
        """`warn` gets the line of a loop that is recorded at great length."""
        super().__init__(target.selector, "cpu")
        self.engine = RECORDER.engine
        self.path = Path(self._example)
        self._rolls = target.offers("compile") and target._operation(scan) is not None
        self._warn, self._count, self._limit = warn, 0, MANY_OPERATIONS
        self._caller = id(sys._getframe(1))
        self._given: dict[Variable, Any] = {}
        self._results: dict[object, list[Array]] = {}

    def given(self, variable: Variable, example: Any) -> None:
        """Say what an input is at this point: an ordinary array, a number or another variable."""
        self._given[variable] = example

    def forget(self) -> None:
        """Let go of the examples, and of all that was computed from them."""
        self._given.clear()
        self._results.clear()

    def kernel(self, primitive: Primitive) -> Kernel:
        note = super().kernel(primitive)

        def counted(*args: Value, **params: Any) -> Value:
            self._count += 1
            if self._count > self._limit:
                self._exceed()
            return note(*args, **params)

        return counted

    def _exceed(self) -> None:
        line, frame = user_line(), sys._getframe(1)
        while frame.f_back is not None and id(frame) != self._caller:
            if is_users(frame) and (number := _loop_in(frame)) is not None:
                line = f"{frame.f_code.co_filename}:{number}"
            frame = frame.f_back
        if self._limit == MOST_OPERATIONS:
            raise TooLong(line)
        self._limit = MOST_OPERATIONS
        self._warn(line)

    def _flags(self) -> list[Value]:
        scope = current()
        scopes = [] if scope is None else list(scope.chain())[::-1]
        return [flag for scope in scopes for flag in scope.checks if flag.dtype.kind == "b"]

    def _operation(self, operation: Operation) -> Kernel:
        note, note_cond, scope = super()._operation(operation), super()._operation(cond), self._ambient

        def on_this_path(*args: Value, **params: Any) -> Any:
            if not (self.path.decisions and calls_back(operation, params)):
                return note(*args, **params)
            holds = functools.reduce(np.logical_and, scope.arrays(self._flags()), np.True_)
            specs = [Spec(arg.shape, arg.dtype) for arg in args]
            body = derive(lambda *arrays: operation(*arrays, **params), specs)
            return note_cond(*scope.values([holds]), *args, branches=or_zeros(body))

        return on_this_path

    def vjp(self, function: FlatFunction, inputs: Values) -> tuple[Values, Values, ValuesMap]:
        counts = []

        def at_inputs(variables: list[Variable]) -> Values:
            self._given.update(zip(variables, inputs, strict=True))
            outputs, aux = function(variables)
            counts.append(len(outputs))
            return [*outputs, *aux]

        body, captured = close_over(at_inputs, [Spec(x.shape, x.dtype) for x in inputs])

        def replayed(watched: Values) -> tuple[Values, Values]:
            results = self.rolled(body).on(RECORDER)([*watched, *captured])
            return results[: counts[0]], results[counts[0] :]

        return super().vjp(replayed, inputs)

    def rolled(self, function: Function) -> Function:
        """A function with its repeated stretches as scans, if the backend compiles those."""
        return roll(function) if self._rolls else function

    def _example(self, value: Value) -> Array | None:
        if type(value) is not Variable:
            return None
        # After a failed check the values are arbitrary, and a loop that is steered by them might never end.
        for flag in self._flags():
            if (holds := self.computed(flag)) is not None and not holds:
                raise NotConcreteError("a check on the values failed before a branch")
        return self.computed(value)

    def _known(self, value: Value) -> Array | None:
        if type(value) is not Variable:
            return value
        if value.application is not None:
            results = self._results.get(value.application)
            return None if results is None else results[value.position]
        example = self._given.get(value)
        if type(example) is Variable:
            return self.computed(example)
        if example is not None and type(example) is not np.ndarray:
            example = self._given[value] = convert(example, NUMPY, None)
        return example

    def computed(self, value: Value) -> Array | None:
        """A value at this point, or `None` if it depends on the parameter of a body."""
        pending = [value]
        with isolated(), np.errstate(all="ignore"):
            while pending:
                if self._known(pending[-1]) is not None:
                    pending.pop()
                    continue
                if (application := pending[-1].application) is None:
                    return None
                args = [self._known(arg) for arg in application.args]
                missing = [arg for arg, found in zip(application.args, args, strict=True) if found is None]
                operation, params = application.operation, application.params
                if missing:
                    pending += missing
                elif isinstance(operation, Operation):
                    self._results[application] = list(map(np.asarray, operation.default(args, params)))
                else:
                    self._results[application] = [np.asarray(operation.numpy(*args, **params))]
        return self._known(value)
