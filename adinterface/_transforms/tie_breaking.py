"""Breaking ties as a small move of `x` would, so that all of `f` is on one smooth piece.

A tangent says how each value moves. Two equal values are ordered by their tangents, and each kink becomes a
choice by that order. With one such trace inside another, equal tangents are ordered by their own.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from adinterface import _primitives as p
from adinterface._core.backend import Value, Values
from adinterface._core.scope import known
from adinterface._ir.function import Function, functions_in, with_functions
from adinterface._ir.operation import Operation
from adinterface._ir.primitive import Params, Primitive
from adinterface._ir.rules import on_values
from adinterface._libraries import Array, Shape, is_floating
from adinterface._transforms.jvp import JVP


def _less(a: Array, b: Array, da: Array, db: Array) -> Array:
    return (a < b) | ((a == b) & (da < db))


def _less_equal(a: Array, b: Array, da: Array, db: Array) -> Array:
    return (a < b) | ((a == b) & ~(db < da))


def _sign(x: Array, dx: Array) -> Array:
    return np.where((x == 0) & (dx == dx), p.sign(dx), p.sign(x))


def _is_top(x: Array, dx: Array, axes: Shape) -> Array:
    """The elements that stay largest."""
    is_tied = ~(x < p.max(x, axes=axes))
    rises = np.where(is_tied, dx, -math.inf)
    return (is_tied & ~(rises < p.max(rises, axes=axes))) | (x != x)


def _winner(x: Array, dx: Array, axes: Shape) -> Array:
    """The first of them. A mean of their tangents would be rounded, and so part from each."""
    ends = range(-len(axes), 0)
    tops = np.moveaxis(_is_top(x, dx, axes), axes, ends)
    rows = tops.reshape(*tops.shape[: -len(axes)], math.prod(x.shape[axis] for axis in axes))
    is_first = np.arange(rows.shape[-1]) == np.argmax(rows, -1, keepdims=True)
    return np.moveaxis(is_first.reshape(tops.shape), ends, axes) | (x != x)


def _argmax(x: Array, dx: Array, axis: int) -> Array:
    return p.argmax(np.where(_is_top(x, dx, (axis,)), x, -math.inf), axis=axis)


_ORDERS: dict[Primitive, Callable[..., Array]] = {
    p.less: _less,
    p.less_equal: _less_equal,
    p.sign: _sign,
    p.signbit: lambda x, dx: np.where((x == 0) & (dx != 0), dx < 0, p.signbit(x)),
    p.argmax: _argmax,
    p.argmin: lambda x, dx, axis: _argmax(-x, -dx, axis),
    p.argsort: lambda x, dx: np.lexsort((dx, x)),
}
"""Each takes the arguments, and then their tangents."""

_CHOICES: dict[Primitive, Callable[..., Array]] = {
    p.abs: lambda x, dx: _less(x, 0, dx, 0),
    p.maximum: lambda a, b, da, db: _less(a, b, da, db) | (b != b),
    p.minimum: lambda a, b, da, db: _less(b, a, db, da) | (b != b),
    p.max: _winner,
    p.min: lambda x, dx, axes: _winner(-x, -dx, axes),
    p.hypot: lambda a, b, da, db: (a == 0) & (b == 0) & ((da != 0) | (db != 0)),
}
"""As `_ORDERS`, for the mask by which a kink chooses."""


def _marked(body: Function) -> Function:
    """A body that breaks its ties when it gets tangents."""
    return body.kept(TieBreaking, lambda: dataclasses.replace(body, derived={JVP: TieBreaking}))


class TieBreaking(JVP):
    """It changes no value where `f` is continuous."""

    def _on_both(self, rule: Callable[..., Array], args: Values, params: Params) -> Value:
        def run(arrays: Values, tangents: Values) -> list[Array]:
            moves = [
                np.zeros((), x.dtype) if dx is None else dx for x, dx in zip(arrays, tangents, strict=True)
            ]
            return [rule(*arrays, *moves, **params)]

        values, tangents = [*map(self.lower, args)], [*map(self.tangent, args)]
        return on_values(self.interpreter.backend, run, values, tangents)[0]

    def process(self, primitive: Primitive, args: Values, params: Params) -> Value:
        is_real = is_floating(self.interpreter.spec_of(args[0]).dtype)
        if is_real and primitive in _ORDERS:
            return self._on_both(_ORDERS[primitive], args, params)
        if not is_real or primitive not in _CHOICES:
            return super().process(primitive, args, params)
        mask, first, last = self._on_both(_CHOICES[primitive], args, params), args[0], args[-1]

        def apply(step: Primitive, *values: Any) -> Value:
            return self.interpreter.apply(step, values, {})

        def number(value: float) -> Any:
            array = np.array(value, self.interpreter.spec_of(first).dtype)
            return array if self.interpreter.backend is None else self.interpreter.backend.constant(array)

        if primitive in (p.max, p.min):
            loser = number(-math.inf if primitive is p.max else math.inf)
            return super().process(primitive, [apply(p.where, mask, first, loser)], params)
        if primitive is p.hypot:  # A cone has no smooth piece at its tip, so the slope there is not finite.
            square = apply(p.add, apply(p.square, first), apply(p.square, last))
            tip = apply(p.sqrt, apply(p.where, mask, square, number(1)))
            return apply(p.where, mask, tip, super().process(primitive, args, params))
        return apply(p.where, mask, apply(p.negative, first) if primitive is p.abs else last, first)

    def operate(self, operation: Operation, args: Values, params: Params) -> Values:
        if operation.name == "callback" and not params["host"].elementwise:  # A solver's tangent is costly.
            return self.interpreter.operate(operation, [*map(self.lower, args)], params)
        return super().operate(operation, args, with_functions(params, _marked))


class TieParted(BaseException):
    """Ends a run of `f` under `TieSearch`."""


class TieSearch(TieBreaking):
    """It raises `TieParted` at the first tie that the opposite move would break the other way, or may."""

    def _on_both(self, rule: Callable[..., Array], args: Values, params: Params) -> Value:
        def tested(*both: Array, **params: Any) -> Array:
            found, arrays, moves = rule(*both, **params), both[: len(args)], both[len(args) :]
            back = rule is not _CHOICES[p.hypot] and rule(*arrays, *(-dx for dx in moves), **params)
            differs: Array = np.any(found != back)
            if (differs := known(differs)) is None or differs:
                raise TieParted
            return found

        return super()._on_both(tested, args, params)

    def operate(self, operation: Operation, args: Values, params: Params) -> Values:
        if any(functions_in(params)):
            raise TieParted
        return super().operate(operation, args, params)
