"""Opaque primitives: functions of real vectors whose derivatives are further such functions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from adinterface._core.backend import Backend, Value, Values
from adinterface._core.primitive import Params, Primitive, rule
from adinterface._core.scope import suspended
from adinterface._libraries import Array, Spec


class Formula(NamedTuple):
    """A function from NumPy vectors to one vector.

    `derive(position)` gives its pushforward and its pullback in that argument. Each takes the function's
    arguments followed by the tangent or the cotangent.
    """

    compute: Callable[..., Array]
    derive: Callable[[int], tuple[Formula, Formula]]


class Opaque(Primitive):
    """A formula as a primitive, made for one application.

    With a `transpose` it is linear in its last argument, and its derivatives there need nothing new. That
    lets an engine turn a pushforward into a pullback, and back.
    """

    def __init__(self, name: str, formula: Formula, result: Spec, transpose: Formula | None = None) -> None:
        super().__init__(name, lambda *args: result, numpy=self._compute)
        self._formula, self._result, self._transpose = formula, result, transpose
        self._arity = 0
        rule(self, None)(self._pull)

    def __call__(self, *args: Array, **params: Any) -> Array:
        self._arity = len(args)
        return super().__call__(*args)

    def _compute(self, *vectors: Array) -> Array:
        with suspended():
            return np.array(self._formula.compute(*map(np.array, vectors)), self._result.dtype)

    def _along(self, args: Sequence[Array], position: int) -> tuple[Sequence[Array], Formula, Formula]:
        """The arguments that the derivative in one position depends on, its pushforward and its pullback."""
        if self._transpose is not None and position == len(args) - 1:
            return args[:-1], self._formula, self._transpose
        return args, *self._formula.derive(position)

    def _pull(self, dy: Array, y: Spec, *args: Array, wanted: Sequence[int]) -> list[Array]:
        cotangents = []
        for position in wanted:
            point, push, pull = self._along(args, position)
            spec = Spec(tuple(args[position].shape), args[position].dtype)
            cotangents.append(Opaque(self.name, pull, spec, push)(*point, dy))
        return cotangents

    def reads(self, wanted: tuple[int, ...]) -> frozenset[int]:
        return frozenset(range(self._arity))

    def push(self, backend: Backend, tangents: Values, y: Value, args: Values, params: Params) -> Value:
        wrap = backend._ambient.wrap
        terms = []
        for position, tangent in enumerate(tangents):
            if tangent is not None:
                point, push, pull = self._along([wrap(arg) for arg in args], position)
                terms.append(Opaque(self.name, push, self._result, pull)(*point, wrap(tangent)))
        return functools.reduce(np.add, terms)._value
