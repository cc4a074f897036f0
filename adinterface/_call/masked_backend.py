"""Any backend's kernels under the masked VJP, in place of its own framework's differentiation."""

from __future__ import annotations

from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, TypeGuard

from adinterface._core.backend import Backend, FlatFunction, Kernel, Value, Values, ValuesMap
from adinterface._core.scope import current, isolated
from adinterface._core.traced import TracedArray
from adinterface._ir.operation import Operation
from adinterface._ir.primitive import Params, Primitive, kernel_of
from adinterface._ir.recorder import Recorder
from adinterface._ir.rules import on_values
from adinterface._ir.tracing import Interpreter, Tracer
from adinterface._libraries import Array, DType, Spec
from adinterface._transforms.masked_rules import Cotangent
from adinterface._transforms.masked_vjp import MaskedTape, masked_vjp

_SELECTS: ContextVar[bool] = ContextVar("adinterface_selects", default=False)


def _selecting(selects: bool, linear: ValuesMap, seeds: Values) -> Values:
    token = _SELECTS.set(selects)
    try:
        return linear(seeds)
    finally:
        _SELECTS.reset(token)


def selecting(linear: ValuesMap) -> ValuesMap:
    """A pullback or a pushforward whose seeds select rows or columns, so that their zeros are not used."""
    return lambda seeds: _selecting(True, linear, seeds)


def _is_masked(value: Value) -> TypeGuard[Tracer]:
    return type(value) is Tracer and isinstance(value.trace, MaskedTape)


class MaskedBackend(Interpreter, Backend):
    """A value is one of `base`, or a tracer of a masked tape. It counts as the same engine."""

    cotangents = "transpose"

    def __init__(self, base: Backend) -> None:
        vars(self).update(library=base.library, _records=base._records)
        Backend.__init__(self, base.selector, base.device)
        self.base, self.engine, self.backend = base, base.engine, self

    def new_tape(self) -> MaskedTape:
        return MaskedTape(self)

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

    def constant(self, array: Array) -> Value:
        return self.base.constant(array)

    def to_array(self, value: Value) -> Array:
        while _is_masked(value):
            value = value.inner
        return self.base.to_array(value)

    def to_numpy(self, array: Array) -> Array:
        return self.base.to_numpy(array)

    def copy(self, value: Value) -> Value:
        return value if type(value) is Tracer else self.base.copy(value)

    def dtype(self, value: Value) -> DType:
        return value.dtype if type(value) is Tracer else self.base.dtype(value)

    def owns(self, array: Array) -> bool:
        return self.base.owns(array)

    def follows(self, array: Array) -> bool:
        return self.base.follows(array)

    def paused(self) -> AbstractContextManager[object]:
        return self.base.paused()

    def context(self, wide: bool, differentiates: bool) -> AbstractContextManager[object]:
        return self.base.context(wide, differentiates)

    def _capture(self, array: TracedArray) -> Value:
        return self.base._capture(array)

    def kernel(self, primitive: Primitive) -> Kernel | None:
        if primitive._is_composite or (own := kernel_of(self.base, primitive)) is None:
            return None
        return lambda *args, **params: (
            self.apply(primitive, args, params) if any(map(_is_masked, args)) else own(*args, **params)
        )

    def operation(self, operation: Operation) -> Kernel | None:
        return lambda *args, **params: self.operate(operation, args, params)

    def operate(self, operation: Operation, args: Values, params: Params) -> Values:
        return (super().operate if any(map(_is_masked, args)) else self.compute_operation)(
            operation, args, params
        )

    def vjp(self, function: FlatFunction, inputs: Values) -> tuple[Values, Values, ValuesMap]:
        scope = self._ambient
        if isinstance(self.base, Recorder):  # Every value in a recording must stay a node.
            body, args, count = self.base.stage(function, inputs)
            with isolated():
                arrays, pull = masked_vjp(body, scope.arrays(args), range(len(inputs)))
                results, rest = scope.values(arrays), [None] * (len(arrays) - count)
        else:
            tape, rest = self.new_tape(), []
            outputs, aux = function([*map(tape.watch, inputs)])
            results, count = [*map(tape.lower, [*outputs, *aux])], len(outputs)
            pull = tape.pullback(len(inputs), outputs)

        def pull_values(cotangents: Values) -> Values:
            selects = _SELECTS.get()

            def run(seeds: Values) -> Values:
                parts = pull([*(Cotangent(dy, dy != 0 if selects else None) for dy in seeds), *rest])
                return [None if part is None else part.value for part in parts]

            return _selecting(False, lambda seeds: on_values(self, run, seeds), cotangents)

        return results[:count], results[count:], pull_values

    def vmap(self, function: ValuesMap, batches: Values) -> Values:
        return self.base.vmap(function, batches)

    def offers(self, method: Any) -> bool:
        if method != "vmap":
            return bool(method == "vjp")
        # The base cannot batch what an enclosing tape follows.
        return self.base.offers("vmap") and (self._records or not is_inside_tape())


def is_inside_tape() -> bool:
    """Whether a masked VJP is running."""
    scope = current()
    return scope is not None and any(
        s.differentiates and isinstance(s.backend, MaskedBackend) for s in scope.chain()
    )
