"""The recorder of a preparation, which follows the path that `f` takes at the point being prepared."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from adinterface._compat.frames import stack_depth
from adinterface._core.backend import Backend, FlatFunction, Kernel, Value, Values, ValuesMap
from adinterface._core.checks import Path
from adinterface._core.errors import NotConcreteError
from adinterface._core.evaluating import Evaluating
from adinterface._core.scope import current
from adinterface._ir.callback import callback
from adinterface._ir.control import cond, scan
from adinterface._ir.function import Function
from adinterface._ir.operation import Operation
from adinterface._ir.primitive import Params, Primitive
from adinterface._ir.recorder import (
    RECORDER,
    Variable,
    close_over,
    derive,
)
from adinterface._jit.length import Limit
from adinterface._libraries import Array, Spec
from adinterface._passes.merge_products import merge_products
from adinterface._passes.reroll import reroll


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


class Guided(Evaluating):
    """Records one run of `f`.

    Attributes:
        path: The decisions so far.
    """

    def __init__(self, target: Backend, warn: Callable[[str], None]) -> None:
        """`warn` is told if the recording grows long."""
        super().__init__(target.selector)
        self.path = Path(self._example)
        vars(self)["_step_cost"] = target._step_cost
        self._rerolls = target.offers("compile") and target._operation(scan) is not None
        self._limit = Limit(warn, stack_depth())
        self._countdown = self._limit.next

    def _grown(self) -> int:
        return self._limit.reached()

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
            results = self.rerolled(body).on(RECORDER)([*watched, *captured])
            return results[: counts[0]], results[counts[0] :]

        return super().vjp(replayed, inputs)

    def rerolled(self, function: Function) -> Function:
        """A function with its repeated stretches as scans, if the backend compiles those."""
        return reroll(merge_products(function), self._step_cost) if self._rerolls else function

    def _example(self, value: Value) -> Array | None:
        if type(value) is not Variable:
            return None
        # After a failed check the values are arbitrary, and a loop that is steered by them might never end.
        for flag in self._flags():
            if (holds := self.computed(flag)) is not None and not holds:
                raise NotConcreteError("a check on the values failed before a branch")
        return self.computed(value)
