"""The trace stack: nested transformations, each of which intercepts the steps applied to its own tracers.

A step goes to the innermost trace among its arguments. That trace unwraps its tracers, applies the step again
one level down, and wraps the results. This file knows no mathematics and no array library.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any

from adinterface._core.backend import Backend, Kernel, Value, Values
from adinterface._ir.function import Function
from adinterface._ir.operation import Operation, bits_of
from adinterface._ir.primitive import Params, Primitive
from adinterface._ir.recorder import expanded
from adinterface._libraries import DType, Shape, Spec, is_inexact, shared_spec

# A trace that starts later is nested deeper, in whichever thread.
_LEVELS = itertools.count()


@dataclass(slots=True, eq=False, repr=False)
class Tracer:
    """A value that a trace follows.

    Attributes:
        inner: The value one level down.
        tag: What the trace adds to it: its place on a tape, or its tangent.
    """

    trace: Trace
    inner: Any
    tag: Any
    shape: Shape
    dtype: DType


class Trace:
    """A transformation in progress."""

    has_values = True
    """Whether each tracer stands for one value, unlike a row of a batch or a node."""

    def __init__(self, interpreter: Interpreter) -> None:
        self.interpreter = interpreter
        self.level = next(_LEVELS)

    def process(self, primitive: Primitive, args: Values, params: Params) -> Value:
        """Apply a primitive to arguments of which some are this trace's tracers."""
        raise NotImplementedError

    def operate(self, operation: Operation, args: Values, params: Params) -> Values:
        """`process`, for an operation."""
        raise NotImplementedError

    def owns(self, value: Value) -> bool:
        return type(value) is Tracer and value.trace is self

    def lower(self, value: Value) -> Value:
        """A value as it is outside this trace."""
        return value.inner if type(value) is Tracer and value.trace is self else value

    def follow(self, operation: Operation, args: Values, params: Params) -> tuple[list[int], list[bool]]:
        """The positions of its own tracers, and whether the derivative of each result may come from them."""
        own = [position for position, arg in enumerate(args) if self.owns(arg)]
        specs = operation.abstract([*map(self.interpreter.spec_of, args)], params)
        pairs = zip(specs, operation.sources(len(args), len(specs), params), strict=True)
        return own, [bool(bits & bits_of(own)) and is_inexact(spec.dtype) for spec, bits in pairs]


def innermost_trace(args: Values) -> Trace | None:
    trace = None
    for arg in args:
        if type(arg) is Tracer and (trace is None or arg.trace.level > trace.level):
            trace = arg.trace
    return trace


def beneath(value: Value) -> Value:
    """A value without the traces that follow it. It is still a tracer if it has no one value."""
    while type(value) is Tracer and value.trace.has_values:
        value = value.trace.lower(value)
    return value


class Interpreter:
    """Gives each step to the trace that it belongs to, or computes it if there is none.

    This one computes on NumPy arrays and traced arrays, so under a recording it records. An `Engine` computes
    on a backend's values.

    Attributes:
        backend: What to give a shared rule along with values; `None` if they are arrays.
        takes_arrays: Whether the values under all traces are arrays that the rules can take as they are.
        module: NumPy or CuPy, if those values are its arrays, which may be written to where they are private.
    """

    backend: Backend | None = None
    takes_arrays = True
    module: Any = None

    def compute(self, primitive: Primitive) -> Kernel:
        """A primitive on values that no trace follows."""
        return primitive

    def compute_operation(self, operation: Operation, args: Values, params: Params) -> Values:
        return operation(*args, **params)

    def spec_of(self, value: Value) -> Spec:
        return shared_spec(value.shape, value.dtype)

    def pinned(self, value: Value) -> Value:
        """A value in the form in which to keep it for later."""
        return value

    def apply(self, primitive: Primitive, args: Values, params: Params) -> Value:
        trace = innermost_trace(args)
        return (
            self.compute(primitive)(*args, **params)
            if trace is None
            else trace.process(primitive, args, params)
        )

    def operate(self, operation: Operation, args: Values, params: Params) -> Values:
        trace = innermost_trace(args)
        if trace is None:
            return self.compute_operation(operation, args, params)
        return trace.operate(operation, args, params)

    def run(self, function: Function, inputs: Values, *, differentiates: bool) -> list[Value]:
        """The outputs of a function. If a trace `differentiates`, a primitive with no rule is expanded."""
        values = function.with_constants(inputs)
        for step, slots, params, results in function.steps:
            args = [values[slot] for slot in slots]
            if isinstance(step, Operation):
                values[results[0] : results[-1] + 1] = self.operate(step, args, params)
            elif differentiates and step._is_composite and Tracer in map(type, args):
                (values[results[0]],) = self.run(expanded(step, args, params), args, differentiates=True)
            else:
                values[results[0]] = self.apply(step, args, params)
        return [values[slot] for slot in function.outputs]


ON_ARRAYS = Interpreter()
