"""The native engine behind the backend protocol, over any array module that has NumPy's interface."""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from typing import Any, ClassVar

import numpy as np

from adinterface.extend import (
    Backend,
    FlatFunction,
    Kernel,
    NotConcreteError,
    Operation,
    Primitive,
    Value,
    Values,
    ValuesMap,
)
from adinterface_native.compile.forms import FORMS
from adinterface_native.cpu.complex_parts import simplify_into_parts
from adinterface_native.cpu.program import program_for
from adinterface_native.cpu.toolchain import CompilerError, find_compilers
from adinterface_native.graph.operations import OPERATIONS
from adinterface_native.graph.replay import Replay
from adinterface_native.graph.simplify import simplify
from adinterface_native.trace.batching import Batch
from adinterface_native.trace.recording import record, rewritten
from adinterface_native.trace.tape import Tape
from adinterface_native.trace.tracers import Params, Tracer, innermost_trace

# Even with no preparation, a scan is compiled if Python would spend more seconds than this on it.
_WORTH_COMPILING = 0.3
_SECONDS_PER_STEP, _SECONDS_PER_COPIED_ELEMENT = 1.5e-6, 1e-9


def _seconds_in_python(params: Params) -> float:
    """What compiling an operation would save: the calls, and the copy that each write makes."""
    total = 0.0
    for body in [params["body"]] if "body" in params else params.get("branches", ()):
        for operation, _, inner, results in body.steps:
            total += _SECONDS_PER_STEP + _seconds_in_python(inner)
            if operation.name in FORMS and FORMS[operation.name].overwrites:
                total += _SECONDS_PER_COPIED_ELEMENT * math.prod(body.specs[results[0]].shape)
    return total * int(params.get("length", 1))


class NativeBackend(Backend):
    """A value is an array of the module `arrays`, or a tracer."""

    cotangents = "transpose"
    _has_specs = True

    arrays: Any
    """The array module."""

    runs_rules_directly: ClassVar[bool] = False
    """Whether the shared rules can take the module's arrays as they are."""

    counts_views: ClassVar[bool] = False
    """Whether every view of an array holds a reference to it, so that its count shows who can see it."""

    operations: ClassVar[Container[str]] = ()
    """The names of the operations that its traces and programs take whole."""

    def array_kernel(self, primitive: Primitive) -> Kernel:
        """A primitive on the module's arrays."""
        raise NotImplementedError

    def apply(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Value:
        trace = innermost_trace(args)
        if trace is None:
            return self.array_kernel(primitive)(*args, **params)
        return trace.process(primitive, args, params)

    def kernel(self, primitive: Primitive) -> Kernel | None:
        if primitive.differentiable and not primitive.has_rule:
            return None
        apply = self.apply

        def kernel(*args: Value, **params: Any) -> Value:
            # Most primitives have one or two arguments, and at most one trace among them.
            first, last = (args[0], args[-1]) if 0 < len(args) < 3 else (None, None)
            if type(first) is Tracer and (type(last) is not Tracer or last.trace is first.trace):
                return first.trace.process(primitive, args, params)
            return apply(primitive, args, params)

        return kernel

    def by_default(self, operation: Operation, args: Values, params: Params) -> Values:
        """An operation as plain Python over primitives."""
        scope = self._ambient
        return scope.values(operation.default(scope.arrays(args), params))

    def array_operation(self, operation: Operation, args: Values, params: Params) -> Values:
        """An operation on the module's arrays."""
        return self.by_default(operation, args, params)

    def operate(self, operation: Operation, args: Values, params: Params) -> Values:
        trace = innermost_trace(args)
        if trace is None:
            return self.array_operation(operation, args, params)
        return trace.operate(self, operation, args, params)

    def _operation(self, operation: Operation) -> Kernel | None:
        if operation.name not in self.operations:
            return None
        return lambda *args, **params: self.operate(operation, args, params)

    def asarray(self, array: Any) -> Value:
        return array if type(array) is Tracer else super().asarray(array)

    def to_array(self, value: Value) -> Any:
        if type(value := Tape.behind(value)) is Tracer:
            raise NotConcreteError("a recorded or batched array has no single value")
        return value

    def vjp(self, function: FlatFunction, inputs: Values) -> tuple[Values, Values, ValuesMap]:
        tape = Tape(self)
        outputs, aux = function([tape.watch(x) for x in inputs])
        ends = [y.index if tape.owns(y) else None for y in outputs]

        def pull(cotangents: Values) -> Values:
            with np.errstate(all="ignore"):
                return tape.backward(ends, cotangents, len(inputs))

        outputs, aux = ([v.inner if tape.owns(v) else v for v in values] for values in (outputs, aux))
        return outputs, aux, pull

    def vmap(self, function: ValuesMap, batches: Values) -> Values:
        batch = Batch(self, batches[0].shape[0])
        return [batch.stacked(result) for result in function([batch.row(values) for values in batches])]


class NumPyBackend(NativeBackend):
    arrays = np
    runs_rules_directly = True
    counts_views = True
    operations = frozenset(OPERATIONS)

    def array_kernel(self, primitive: Primitive) -> Kernel:
        return primitive.numpy

    def array_operation(self, operation: Operation, args: Values, params: Params) -> Values:
        if operation.name != "scan" or _seconds_in_python(params) < _WORTH_COMPILING:
            return operation.default(args, params)
        arrays, derived = [*map(np.asarray, args)], params["body"].derived
        key = NumPyBackend, *(value for name, value in params.items() if name != "body")
        if key not in derived:
            derived[key] = self.compile(lambda values: self.operate(operation, values, params), arrays)
        results: Values = derived[key](arrays)
        return results

    def constant(self, array: Any) -> Value:
        return array if type(array) is np.ndarray and array.dtype.isnative else self.asarray(array)

    def _entries(self, product: Value, positions: Any, outputs: Values) -> Value | None:
        from adinterface_native.graph.entries import entries  # It imports SciPy.

        return rewritten(
            lambda build, nodes: entries(build, nodes[0], positions, nodes[1:]), product, outputs
        )

    def compile(self, function: ValuesMap, examples: Values) -> ValuesMap:
        graph = None
        try:
            find_compilers()
            graph = record(function, examples, simplify_into_parts, in_parts=True)
            return program_for(graph, examples)
        except CompilerError as error:
            return Replay(graph or record(function, examples, simplify), np, self.array_kernel, str(error))
