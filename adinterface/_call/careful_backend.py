"""Any backend's kernels, differentiated by the tape that leaves unused elements out."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from adinterface._call.careful_tape import CarefulPull, Tape, linearise
from adinterface._core.backend import Backend, FlatFunction, Kernel, Value, Values, ValuesMap
from adinterface._core.scope import current, isolated
from adinterface._core.traced import TracedArray
from adinterface._ir.operation import Operation
from adinterface._ir.primitive import Params, Primitive, kernel_of
from adinterface._ir.recorder import close_over
from adinterface._libraries import Array, DType, Shape, Spec
from adinterface._transforms.masked_rules import Cotangent

_LEVELS = itertools.count()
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


@dataclass(eq=False, slots=True)
class _Followed:
    """A value that a tape follows. A tape that starts later has a higher level."""

    level: int
    tape: Tape
    slot: int
    inner: Value
    shape: Shape
    dtype: DType


def _bare(value: Value) -> Value:
    while type(value) is _Followed:
        value = value.inner
    return value


def _lowered(values: Values, tape: Tape) -> tuple[list[Value], list[int | None]]:
    """The values as they are outside a tape, and their slots in it."""
    slots = [v.slot if type(v) is _Followed and v.tape is tape else None for v in values]
    return [v if slot is None else v.inner for v, slot in zip(values, slots, strict=True)], slots


class MaskedBackend(Backend):
    """A value is one of `base`, or one that a tape follows. It counts as the same engine."""

    cotangents = "transpose"

    def __init__(self, base: Backend) -> None:
        vars(self).update(library=base.library, _records=base._records)
        super().__init__(base.selector, base.device)
        self.base, self.engine = base, base.engine

    def new_tape(self, count: int) -> Tape:
        return Tape(count)

    def asarray(self, array: Array) -> Value:
        return array if type(array) is _Followed else self.base.asarray(array)

    def constant(self, array: Array) -> Value:
        return self.base.constant(array)

    def to_array(self, value: Value) -> Array:
        return self.base.to_array(_bare(value))

    def to_numpy(self, array: Array) -> Array:
        return self.base.to_numpy(array)

    def copy(self, value: Value) -> Value:
        return value if type(value) is _Followed else self.base.copy(value)

    def dtype(self, value: Value) -> DType:
        return value.dtype if type(value) is _Followed else self.base.dtype(value)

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
        own = kernel_of(self.base, primitive)
        if own is None or (primitive.differentiable and not primitive.has_rule):
            return None
        return lambda *args, **params: (
            self._taped(primitive, args, params)[0] if _Followed in map(type, args) else own(*args, **params)
        )

    def _operation(self, operation: Operation) -> Kernel | None:
        scope = self.base._ambient

        def kernel(*args: Value, **params: Any) -> Values:
            if _Followed in map(type, args):
                return self._taped(operation, args, params)
            with isolated():
                return scope.values(operation(*scope.arrays(args), **params))

        return kernel

    def _taped(self, operation: Primitive | Operation, args: Values, params: Params) -> Values:
        top = max((arg for arg in args if type(arg) is _Followed), key=lambda arg: arg.level)
        scope, (inner, slots) = self._ambient, _lowered(args, top.tape)
        with isolated():
            results, own = top.tape.apply(operation, scope.arrays(inner), slots, params)
            return [
                value if slot is None else _Followed(top.level, top.tape, slot, value, y.shape, y.dtype)
                for y, value, slot in zip(results, scope.values(results), own, strict=True)
            ]

    def vjp(self, function: FlatFunction, inputs: Values) -> tuple[Values, Values, ValuesMap]:
        specs = [Spec(tuple(x.shape), self.dtype(x)) for x in inputs]
        outputs, aux, pull = (self._recorded if self._records else self._followed)(function, inputs, specs)
        scope = self._ambient

        def pull_values(cotangents: Values) -> Values:
            selects = _SELECTS.get()

            def run(seeds: Values) -> Values:
                parts = pull([Cotangent(dy, dy != 0 if selects else None) for dy in scope.arrays(seeds)])
                return scope.values(None if part is None else part.value for part in parts)

            with isolated():
                return _selecting(False, run, cotangents)

        return outputs, aux, pull_values

    def _followed(
        self, function: FlatFunction, inputs: Values, specs: Sequence[Spec]
    ) -> tuple[Values, Values, CarefulPull]:
        level, tape = next(_LEVELS), self.new_tape(len(inputs))
        pairs = enumerate(zip(inputs, specs, strict=True))
        outputs, aux = function([_Followed(level, tape, slot, x, *spec) for slot, (x, spec) in pairs])
        outputs, ends = _lowered(outputs, tape)
        return outputs, _lowered(aux, tape)[0], lambda cotangents: tape.pull(ends, cotangents)

    def _recorded(
        self, function: FlatFunction, inputs: Values, specs: Sequence[Spec]
    ) -> tuple[Values, Values, CarefulPull]:
        """Inside a body that is being recorded, every value must stay a symbol."""
        counts: list[int] = []

        def joined(watched: Values) -> Values:
            outputs, aux = function(watched)
            counts.extend([len(outputs), len(aux)])
            return [*outputs, *aux]

        body, captured = close_over(joined, specs)
        with isolated():
            results, pull = linearise(body, self._ambient.arrays([*inputs, *captured]), range(len(inputs)))
            values = self._ambient.values(results)
        return values[: counts[0]], values[counts[0] :], lambda dy: pull([*dy, *[None] * counts[1]])

    def vmap(self, function: ValuesMap, batches: Values) -> Values:
        return self.base.vmap(function, batches)

    def offers(self, method: Any) -> bool:
        if method != "vmap":
            return bool(method == "vjp")
        # The base cannot batch what an enclosing tape follows.
        return self.base.offers("vmap") and (self._records or not is_inside_tape())


def is_inside_tape() -> bool:
    """Whether a careful differentiation is running."""
    scope = current()
    return scope is not None and any(
        s.differentiates and isinstance(s.backend, MaskedBackend) for s in scope.chain()
    )
