"""Any backend's kernels under one kind of our own traces."""

from __future__ import annotations

from typing import ClassVar, TypeGuard

from adinterface._core.backend import Backend, Kernel, Value, Values
from adinterface._ir.operation import Operation
from adinterface._ir.primitive import Params, Primitive, kernel_of
from adinterface._ir.rules import on_values
from adinterface._ir.tracing import Interpreter, Trace, Tracer
from adinterface._libraries import Array, DType, Spec

# These are the base's own, since a tracer makes no difference to them.
_ATTRIBUTES = "library", "_records"
_METHODS = "constant", "to_numpy", "owns", "follows", "paused", "context", "vmap", "_capture"


class WrapperBackend(Interpreter, Backend):
    """A value is one of `base`, or a tracer of a `trace_type`. It counts as the same engine."""

    trace_type: ClassVar[type[Trace]]

    def __init__(self, base: Backend) -> None:
        vars(self).update({name: getattr(base, name) for name in _ATTRIBUTES + _METHODS})
        Backend.__init__(self, base.selector, base.device)
        self.base, self.engine, self.backend = base, base.engine, self

    def _is_own(self, value: Value) -> TypeGuard[Tracer]:
        return type(value) is Tracer and isinstance(value.trace, self.trace_type)

    def spec_of(self, value: Value) -> Spec:
        return Spec(tuple(value.shape), self.dtype(value))

    def compute(self, primitive: Primitive) -> Kernel:
        kernel = kernel_of(self.base, primitive)
        assert kernel is not None
        return kernel

    def compute_operation(self, operation: Operation, args: Values, params: Params) -> Values:
        return on_values(self.base, lambda arrays: operation(*arrays, **params), args)

    def asarray(self, array: Array) -> Value:
        return array if type(array) is Tracer else self.base.asarray(array)

    def to_array(self, value: Value) -> Array:
        while self._is_own(value):
            value = value.inner
        return self.base.to_array(value)

    def copy(self, value: Value) -> Value:
        return value if type(value) is Tracer else self.base.copy(value)

    def dtype(self, value: Value) -> DType:
        return value.dtype if type(value) is Tracer else self.base.dtype(value)

    def kernel(self, primitive: Primitive) -> Kernel | None:
        if primitive._is_composite or (own := kernel_of(self.base, primitive)) is None:
            return None
        return lambda *args, **params: (
            self.apply(primitive, args, params) if any(map(self._is_own, args)) else own(*args, **params)
        )

    def operation(self, operation: Operation) -> Kernel | None:
        return lambda *args, **params: self.operate(operation, args, params)

    def operate(self, operation: Operation, args: Values, params: Params) -> Values:
        return (super().operate if any(map(self._is_own, args)) else self.compute_operation)(
            operation, args, params
        )
