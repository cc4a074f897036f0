"""The operation that leaves the engine: Python code on NumPy arrays, with derivatives in portable code."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from adinterface._core import transforms
from adinterface._core.backend import Backend, Value, Values
from adinterface._core.operation import Operation, Pull
from adinterface._core.primitive import PRIMITIVES, Params, Primitive, rule
from adinterface._core.scope import suspended
from adinterface._core.traced import TracedArray
from adinterface._libraries import Array, Spec, is_inexact

Arrays: TypeAlias = Sequence[Array]
Derivatives: TypeAlias = Sequence[Array | None]


@dataclass(frozen=True, eq=False)
class Routine:
    """What a callback computes. The derivatives may apply further callbacks, and `None` in them is a zero.

    Attributes:
        name: For messages.
        results: The shape and dtype of each result.
        compute: `compute(*args)` gives the results. It owns its arguments, and may be left unrun.
        pull: `pull(cotangents, results, args, wanted)` gives the cotangents at `wanted`, by the
            transpose of the Jacobian with no conjugate. With none, the results are constants.
        push: `push(tangents, results, args)` gives the results' tangents. By default, `pull` transposed.
        batch: `batch(args, batched)`, as `Operation.batch`.
    """

    name: str
    results: Sequence[Spec]
    compute: Callable[..., Arrays]
    pull: Callable[[Derivatives, Arrays, Arrays, Sequence[int]], Derivatives] | None = None
    push: Callable[[Derivatives, Arrays, Arrays], Derivatives] | None = None
    batch: Callable[[Arrays, Sequence[bool]], Arrays | None] | None = None

    def run(self, args: Arrays) -> list[Array]:
        """`compute` on copies, as if no operator were running."""
        with suspended():
            results = self.compute(*map(np.array, args))
        return [np.asarray(result, spec.dtype) for result, spec in zip(results, self.results, strict=True)]

    def tangents(self, tangents: Derivatives, results: Arrays, args: Arrays) -> Derivatives:
        if self.push is not None:
            return self.push(tangents, results, args)
        pull, wanted = self.pull, [position for position, t in enumerate(tangents) if t is not None]
        assert pull is not None
        return transforms.push_by_transposing(
            lambda dy: pull(dy, results, args, wanted), self.results, [tangents[i] for i in wanted]
        )


class _Callback(Operation):
    """`callback(*args, routine=...)`."""

    name = "callback"

    def abstract(self, args: Sequence[Spec], params: Params) -> Sequence[Spec]:
        routine: Routine = params["routine"]
        return routine.results

    def default(self, args: Arrays, params: Params) -> Arrays:
        routine: Routine = params["routine"]
        if TracedArray not in map(type, args):
            return routine.run(args)
        primitive = _AsPrimitive(routine, len(args))
        return primitive.unpacked(primitive(*args))

    def linearise(self, args: Arrays, wanted: Sequence[int], params: Params) -> tuple[Arrays, Pull]:
        results, pull = self(*args, **params), params["routine"].pull
        return results, lambda cotangents: pull(cotangents, results, args, wanted)

    def batch(self, args: Arrays, batched: Sequence[bool], params: Params) -> Arrays | None:
        routine: Routine = params["routine"]
        return None if routine.batch is None else routine.batch(args, batched)

    def sources(self, count: int, results: int, params: Params) -> Sequence[int]:
        return [0] * results if params["routine"].pull is None else super().sources(count, results, params)


callback = _Callback()


class _AsPrimitive(Primitive):
    """One callback, for a backend that knows only primitives. Several results share one vector."""

    def __init__(self, routine: Routine, arity: int) -> None:
        self._routine, self._arity, specs = routine, arity, routine.results
        self._edges = [0, *itertools.accumulate(math.prod(spec.shape) for spec in specs)]
        dtype = np.result_type(*(spec.dtype for spec in specs))
        self._spec = specs[0] if len(specs) == 1 else Spec((self._edges[-1],), dtype)
        super().__init__(
            routine.name,
            lambda *args: self._spec,
            numpy=lambda *args: self._packed(routine.run(args)),
            differentiable=routine.pull is not None,
        )
        rule(self, None)(self._pull)

    def _packed(self, parts: Derivatives) -> Array:
        pairs = zip(parts, self._routine.results, strict=True)
        arrays = [np.zeros(*spec) if part is None else part for part, spec in pairs]
        if len(arrays) == 1:
            return arrays[0]
        return np.concatenate([array.astype(self._spec.dtype).reshape(-1) for array in arrays])

    def unpacked(self, y: Array) -> list[Array]:
        if len(self._routine.results) == 1:
            return [y]
        parts = []
        for spec, (start, stop) in zip(self._routine.results, itertools.pairwise(self._edges), strict=True):
            part = y[start:stop].reshape(spec.shape)
            part = part.real if spec.dtype.kind != "c" else part
            parts.append(PRIMITIVES["astype"](part, dtype=spec.dtype))
        return parts

    def _pull(self, dy: Array, y: Array, *args: Array, wanted: Sequence[int]) -> list[Array]:
        assert self._routine.pull is not None
        cotangents = [part if is_inexact(part.dtype) else None for part in self.unpacked(dy)]
        parts = self._routine.pull(cotangents, self.unpacked(y), args, wanted)
        return [
            np.zeros_like(args[i]) if part is None else part for i, part in zip(wanted, parts, strict=True)
        ]

    def reads(self, wanted: tuple[int, ...]) -> frozenset[int]:
        return frozenset(range(-1, self._arity))

    def push(self, backend: Backend, tangents: Values, y: Value, args: Values, params: Params) -> Value:
        scope = backend._ambient
        pushed = self._routine.tangents(
            scope.arrays(tangents), self.unpacked(scope.wrap(y)), scope.arrays(args)
        )
        return scope.adopt(self._packed(pushed))._value
