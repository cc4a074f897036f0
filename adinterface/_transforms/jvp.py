"""Forward mode: the Jacobian-vector product (JVP). Each value carries its tangent, and nothing is kept."""

from __future__ import annotations

from typing import Any

import numpy as np

from adinterface._core.backend import Value, Values
from adinterface._ir.function import Function
from adinterface._ir.operation import Arrays, Derivatives, Operation, specs_of
from adinterface._ir.primitive import Params, Primitive, zeros
from adinterface._ir.recorder import expanded
from adinterface._ir.rules import REGISTERED, on_values, registers
from adinterface._ir.tracing import ON_ARRAYS, Interpreter, Trace, Tracer
from adinterface._libraries import Array
from adinterface._primitives.indexed import WRITES


def tangent_of(
    interpreter: Interpreter, primitive: Primitive, tangents: Values, y: Value, args: Values, params: Params
) -> Value:
    """`Primitive.push` on an interpreter's values."""
    with np.errstate(all="ignore"):
        if primitive in WRITES:  # The interpreter may be able to make this one in place.
            if tangents[0] is None or tangents[1] is None:
                tangents = on_values(
                    interpreter.backend,
                    lambda dx: [
                        zeros(interpreter.spec_of(args[i]), *dx) if dx[i] is None else dx[i] for i in (0, 1)
                    ],
                    tangents,
                )
            return interpreter.apply(primitive, [*tangents[:2], *args[2:]], params)
        is_direct = interpreter.takes_arrays and Tracer not in map(type, (y, *args, *tangents))
        tangent: Value = primitive.push(None if is_direct else interpreter.backend, tangents, y, args, params)
        return tangent


class JVP(Trace):
    """A tracer's tag is its tangent."""

    def paired(self, value: Value, tangent: Value | None) -> Value:
        return value if tangent is None else Tracer(self, value, tangent, value.shape, value.dtype)

    def tangent(self, value: Value) -> Any:
        """That of any value, with `None` for zero."""
        return value.tag if type(value) is Tracer and value.trace is self else None

    def process(self, primitive: Primitive, args: Values, params: Params) -> Value:
        values = [*map(self.lower, args)]
        y = self.interpreter.apply(primitive, values, params)
        if not primitive.differentiable or y.dtype.kind in "biu":
            return y
        tangent = tangent_of(self.interpreter, primitive, [*map(self.tangent, args)], y, values, params)
        return Tracer(self, y, tangent, y.shape, y.dtype)

    def operate(self, operation: Operation, args: Values, params: Params) -> Values:
        values, (_, followed) = [*map(self.lower, args)], self.follow(operation, args, params)
        if not any(followed):
            return self.interpreter.operate(operation, values, params)

        def run(arrays: Arrays, tangents: Derivatives) -> Derivatives:
            results, pushed = operation._jvp(arrays, tangents, params)
            return [*results, *(dy if flag else None for dy, flag in zip(pushed, followed, strict=True))]

        found = on_values(self.interpreter.backend, run, values, [*map(self.tangent, args)])
        return [*map(self.paired, found, found[len(followed) :])]


@registers("jvp", "function")
def jvp(function: Function, args: Arrays, tangents: Derivatives) -> tuple[list[Array], list[Array | None]]:
    """The outputs at `args`, and their tangents. As `vjp`, it takes arrays of any kind."""
    trace = function.derived.get(JVP, JVP)(ON_ARRAYS)  # A body may ask for a subclass.
    inputs = [trace.paired(*pair) for pair in zip(args, tangents, strict=True)]
    outputs = ON_ARRAYS.run(function, inputs, differentiates=True)
    return [*map(trace.lower, outputs)], [*map(trace.tangent, outputs)]


@registers("jvp", "default")
def _of_default(primitive: Primitive, tangents: Derivatives, y: Array, args: Arrays, params: Params) -> Array:
    if primitive.has_rule:
        wanted = [position for position, tangent in enumerate(tangents) if tangent is not None]
        (found,) = REGISTERED["jvp", "transpose"](
            lambda dy: primitive._cotangents(dy[0], y, args, wanted, params),
            specs_of([y]),
            [tangents[position] for position in wanted],
        )
    else:
        (found,) = jvp(expanded(primitive, args, params), args, tangents)[1]
    return zeros(y, *tangents) if found is None else found
