"""Forward mode: the Jacobian-vector product (JVP). Each value carries its tangent, and nothing is kept."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from adinterface._core.backend import Value, Values
from adinterface._ir.control import Control, scan
from adinterface._ir.function import Function
from adinterface._ir.operation import (
    Arrays,
    Derivatives,
    Operation,
    nonzero,
    or_zeros,
    parted,
    picked,
)
from adinterface._ir.primitive import Params, Primitive, zeros
from adinterface._ir.recorder import derive, expanded
from adinterface._ir.rules import on_values, registers
from adinterface._ir.tracing import ON_ARRAYS, Interpreter, Trace, Tracer
from adinterface._libraries import Array
from adinterface._passes.licm import hoisted_scan
from adinterface._primitives.indexed import WRITES


def tangent_of(
    interpreter: Interpreter, primitive: Primitive, tangents: Values, y: Value, args: Values, params: Params
) -> Value:
    """`Primitive.push` on an interpreter's values."""
    with np.errstate(all="ignore"):
        if primitive in WRITES:  # The interpreter may be able to make this one in place.
            if tangents[0] is None or tangents[1] is None:
                specs = [*map(interpreter.spec_of, args[:2])]
                tangents = on_values(
                    interpreter.backend, lambda dx: or_zeros(nonzero(dx), (0, 1), specs, dx), tangents
                )
            return interpreter.apply(primitive, [*tangents[:2], *args[2:]], params)
        is_direct = interpreter.takes_arrays and Tracer not in map(type, (y, *args, *tangents))
        tangent: Value = primitive.push(None if is_direct else interpreter.backend, tangents, y, args, params)
        return tangent


class JVP(Trace):
    """A tracer's tag is its tangent."""

    def paired(self, value: Value, tangent: Value | None) -> Value:
        return value if tangent is None else Tracer(self, value, tangent, *self.interpreter.spec_of(value))

    def tangent(self, value: Value) -> Any:
        """That of any value, with `None` for zero."""
        return value.tag if type(value) is Tracer and value.trace is self else None

    def process(self, primitive: Primitive, args: Values, params: Params) -> Value:
        values, tangents, interpreter = list(args), [None] * len(args), self.interpreter
        for position, arg in enumerate(args):
            if type(arg) is Tracer and arg.trace is self:
                values[position], tangents[position] = arg.inner, arg.tag
        y = interpreter.apply(primitive, values, params)
        shape, dtype = interpreter.spec_of(y)
        if not primitive.differentiable or dtype.kind in "biu":
            return y
        return Tracer(self, y, tangent_of(interpreter, primitive, tangents, y, values, params), shape, dtype)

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
    (found,) = jvp(expanded(primitive, args, params), args, tangents)[1]
    return zeros(y, *tangents) if found is None else found


def _interleaved(arrays: Arrays, tangents: Derivatives, moving: Sequence[int]) -> list[Array]:
    """The arrays, each with its tangent right after it if it is among the `moving`."""
    given = nonzero(tangents)
    joined = [*arrays, *or_zeros(given, moving, arrays, [*given.values(), *arrays])]
    return [joined[i] for i in np.argsort([*range(len(arrays)), *moving], kind="stable")]


def _separated(arrays: Arrays, moving: Sequence[int]) -> tuple[Arrays, Derivatives]:
    """The inverse of `_interleaved`."""
    values = list(arrays)
    tangents = [values.pop(position + 1) for position in moving]
    return values, picked(tangents, moving, range(len(values)))


@registers("jvp", "scan")
@registers("jvp", "while_loop")
@registers("jvp", "cond")
@registers("jvp", "checkpoint")
def _of_control(
    operation: Control, args: Arrays, tangents: Derivatives, params: Params
) -> tuple[Arrays, Derivatives]:
    """The same operation, on bodies in which each array that has a tangent is followed by it."""
    active, moving = operation.active(list(nonzero(tangents)), params)
    places, varied = sorted([*range(len(args)), *active]), [i - operation.lead for i in active]

    def with_tangents(body: Function) -> Function:
        def run(*inputs: Array) -> Arrays:
            return _interleaved(*jvp(body, *_separated(inputs, varied)), moving)

        specs = [body.specs[i - operation.lead] for i in places[operation.lead :]]
        return body.kept(("jvp", tuple(varied), tuple(moving)), lambda: derive(run, specs))

    args, params = _interleaved(args, tangents, active), operation.with_bodies(params, with_tangents, places)
    if operation is not scan:
        return _separated(operation(*args, **params), moving)
    state, xs, captured = parted(args, params["states"], params["items"])
    return _separated(
        hoisted_scan(params["body"], state, xs, captured, params["length"], params["reverse"]), moving
    )
