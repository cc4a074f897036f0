"""A backend made of our own transforms. A subclass says only how to compute on its arrays."""

from __future__ import annotations

from collections.abc import Container
from typing import Any, ClassVar

import numpy as np

from adinterface._core.backend import Backend, FlatFunction, Kernel, Value, Values, ValuesMap
from adinterface._core.errors import NotConcreteError
from adinterface._core.selectors import Selector
from adinterface._ir.control import cond, while_loop
from adinterface._ir.function import Function
from adinterface._ir.nodes import NO_PARAMS, Node, applied
from adinterface._ir.operation import Operation, specs_of
from adinterface._ir.primitive import Params, Primitive
from adinterface._ir.recorder import close_over
from adinterface._ir.tracing import Interpreter, Trace, Tracer, beneath
from adinterface._libraries import Array, Spec
from adinterface._primitives.shapes import broadcast_to
from adinterface._transforms.jvp import JVP
from adinterface._transforms.tape import Tape
from adinterface._transforms.vjp import Pullback
from adinterface._transforms.vmap import Batch


class Staging(Trace):
    """The trace that leaves each step as a node of the IR. It is how `Recorder` joins the trace stack."""

    has_values = False

    def tracer(self, node: Node) -> Tracer:
        return Tracer(self, node, None, node.shape, node.dtype)

    def node(self, value: Value) -> Any:
        """The node of a value, or its array if it is a constant."""
        if type(value) is Tracer and value.trace is not self:
            raise NotConcreteError("f reads an array that another operator is tracing")
        return self.lower(value)

    def process(self, primitive: Primitive, args: Values, params: Params) -> Value:
        shape, dtype = primitive.abstract(*args, **params)
        node = Node(primitive.name, shape, dtype, primitive, tuple(map(self.node, args)), params or NO_PARAMS)
        return Tracer(self, node, None, shape, dtype)

    def operate(self, operation: Operation, args: Values, params: Params) -> Values:
        specs = operation.abstract(specs_of(args), params)
        return [*map(self.tracer, applied(operation, [*map(self.node, args)], params, specs))]


class Engine(Interpreter, Backend):
    """A value is one of the subclass's arrays, or a `Tracer`."""

    cotangents = "transpose"
    takes_arrays = False

    operations: ClassVar[Container[str]] = ()
    """The names of the operations that its traces take whole."""

    def __init__(self, selector: Selector, device: str) -> None:
        Backend.__init__(self, selector, device)
        self.backend = self

    def untraced(self, primitive: Primitive) -> Kernel:
        """`compute`, for a result that no trace will hold."""
        return self.compute(primitive)

    def kernel(self, primitive: Primitive) -> Kernel | None:
        if primitive._is_composite:
            return None
        untraced = self.untraced(primitive)

        def kernel(*args: Value, **params: Any) -> Value:
            trace = None
            for arg in args:  # This is `innermost_trace`, whose call would cost every step.
                if type(arg) is Tracer and (trace is None or arg.trace.level > trace.level):
                    trace = arg.trace
            return untraced(*args, **params) if trace is None else trace.process(primitive, args, params)

        return kernel

    def by_default(self, operation: Operation, args: Values, params: Params) -> Values:
        """An operation as plain Python over primitives."""
        scope = self._ambient
        return scope.values(operation.default(scope.arrays(args), params))

    def compute_operation(self, operation: Operation, args: Values, params: Params) -> Values:
        return self.by_default(operation, args, params)

    def operation(self, operation: Operation) -> Kernel | None:
        def kernel(*args: Value, **params: Any) -> Values:
            # Where values decide the path, following that one is cheaper than a rule for all paths.
            is_followed = operation in (while_loop, cond) and Tracer in map(type, args)
            if is_followed and not any(type(beneath(arg)) is Tracer for arg in args):
                return self.by_default(operation, args, params)
            return self.operate(operation, args, params)

        return kernel if operation.name in self.operations else None

    def asarray(self, array: Array) -> Value:
        return array if type(array) is Tracer else super().asarray(array)

    def to_array(self, value: Value) -> Array:
        if type(value) is Tracer and type(value := beneath(value)) is Tracer:
            raise NotConcreteError("a recorded or batched array has no single value")
        return value

    def _lowered(self, trace: Trace, values: Values) -> Values:
        return [*map(self.pinned, map(trace.lower, values))]

    def vjp(self, function: FlatFunction, inputs: Values) -> tuple[Values, Values, ValuesMap]:
        tape = Tape(self)
        outputs, aux = function([*map(tape.watch, inputs)])
        pull = Pullback(tape, range(len(inputs)), outputs)
        return self._lowered(tape, outputs), self._lowered(tape, aux), pull

    def jvp(self, function: FlatFunction, inputs: Values, tangents: Values) -> tuple[Values, Values, Values]:
        trace = JVP(self)
        outputs, aux = function([*map(trace.paired, inputs, tangents)])
        pushed = [self.pinned(trace.tangent(y)) for y in outputs]
        return self._lowered(trace, outputs), self._lowered(trace, aux), pushed

    def vmap(self, function: ValuesMap, batches: Values) -> Values:
        trace, size = Batch(self), batches[0].shape[0]
        return [
            y.inner if trace.owns(y) else self.apply(broadcast_to, [y], {"shape": (size, *y.shape)})
            for y in function([*map(trace.row, batches)])
        ]

    def stage(self, function: ValuesMap, examples: Values) -> Function:
        """What `function` does to inputs of the shapes and dtypes of `examples`."""
        trace = Staging(self)
        with np.errstate(all="ignore"):
            return close_over(
                lambda nodes: [*map(trace.node, function([*map(trace.tracer, nodes)]))],
                [Spec(example.shape, example.dtype.newbyteorder("=")) for example in examples],
            )[0]
