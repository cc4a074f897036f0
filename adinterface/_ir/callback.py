"""Host callbacks: Python code on NumPy arrays inside a traced program, with derivatives in portable code."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from adinterface._core.backend import Backend, Values
from adinterface._core.checks import note_python
from adinterface._core.errors import StructureError
from adinterface._core.scope import current, suspended
from adinterface._core.traced import TracedArray
from adinterface._ir.operation import Arrays, Derivatives, Operation, Pull, nonzero
from adinterface._ir.primitive import PRIMITIVES, Params, Primitive
from adinterface._ir.rules import REGISTERED, on_values
from adinterface._libraries import Array, Shape, Spec, is_inexact


@dataclass(frozen=True, eq=False)
class HostCallback:
    """What a callback computes. The derivatives may apply further callbacks, and `None` in them is a zero.

    Attributes:
        name: For messages.
        results: The shape and dtype of each result.
        compute: `compute(*args)` gives the results. It owns its arguments, and may be left unrun.
        pull: `pull(cotangents, results, args, wanted)` gives the cotangents at `wanted`, by the
            transpose of the Jacobian with no conjugate. With none, the results are constants.
        push: `push(tangents, results, args)` gives the results' tangents. By default, `pull` transposed.
        batch: `batch(args, batched)`, the results with a new first axis, or `None` to go row by row.
        elementwise: All its arrays have one shape, and a result depends on the same element of each argument.
        fast_path: For the arguments' specs, a `Function` that gives a flag and then the results, which are
            right if the flag is true. A compiler may inline it, and call `compute` only otherwise.
    """

    name: str
    results: Sequence[Spec]
    compute: Callable[..., Arrays]
    pull: Callable[[Derivatives, Arrays, Arrays, Sequence[int]], Derivatives] | None = None
    push: Callable[[Derivatives, Arrays, Arrays], Derivatives] | None = None
    batch: Callable[[Arrays, Sequence[bool]], Arrays | None] | None = None
    elementwise: bool = False
    fast_path: Callable[[Sequence[Spec]], Any] | None = None

    def run(self, args: Arrays) -> list[Array]:
        """`compute` on copies, as if no operator were running. Nothing else holds the results' memory."""
        if current() is None:
            found = self.compute(*map(np.array, args))
        else:
            with suspended():
                found = self.compute(*map(np.array, args))
        results = []
        for result, (shape, dtype) in zip(found, self.results, strict=True):
            results.append(np.array(result, dtype, order="C"))
            if results[-1].shape != shape:
                raise StructureError(
                    f"{self.name} gave an array of shape {results[-1].shape}, where it gave {shape} when it "
                    "was traced.\nGive its results shapes that depend only on those of its arguments."
                )
        return results

    def tangents(self, tangents: Derivatives, results: Arrays, args: Arrays) -> Derivatives:
        """The tangents of the results, given at least one of the arguments'."""
        if self.push is not None:
            return self.push(tangents, results, args)
        pull, given = self.pull, nonzero(tangents)
        assert pull is not None
        pushed: Derivatives = REGISTERED["jvp", "transpose"](
            lambda dy: pull(dy, results, args, list(given)), self.results, given.values()
        )
        return pushed

    def push_values(self, backend: Backend, tangents: Values, results: Values, args: Values) -> Values:
        """`tangents`, on a backend's values."""
        return on_values(backend, self.tangents, tangents, results, args)

    def pull_values(
        self, backend: Backend, cotangents: Values, results: Values, args: Values, wanted: Sequence[int]
    ) -> Values:
        """`pull`, on a backend's values."""
        pull: Any = self.pull
        return on_values(backend, lambda *lists: pull(*lists, wanted), cotangents, results, args)


def filled(derivatives: Derivatives, like: Arrays) -> list[Array]:
    """Tangents or cotangents, with zeros for `None`."""
    pairs = zip(derivatives, like, strict=True)
    return [np.zeros(array.shape, array.dtype) if part is None else part for part, array in pairs]


class _Callback(Operation):
    """`callback(*args, host=...)`."""

    name = "callback"

    def abstract(self, args: Sequence[Spec], params: Params) -> Sequence[Spec]:
        host: HostCallback = params["host"]
        note_python(host.name)
        return host.results

    def default(self, args: Arrays, params: Params) -> Arrays:
        host: HostCallback = params["host"]
        if TracedArray not in map(type, args):
            return host.run(args)
        packing = _Packing(host)
        return packing.unpacked(_AsPrimitive(packing, len(args))(*args))

    def _vjp(self, args: Arrays, wanted: Sequence[int], params: Params) -> tuple[Arrays, Pull]:
        results, pull = self(*args, **params), params["host"].pull
        return results, lambda cotangents: pull(cotangents, results, args, wanted)

    def _jvp(
        self, args: Arrays, tangents: Derivatives, params: Params, results: Arrays | None = None
    ) -> tuple[Arrays, Derivatives]:
        results = self(*args, **params) if results is None else results
        return results, params["host"].tangents(tangents, results, args)

    def _vmap(self, args: Arrays, batched: Sequence[bool], params: Params) -> Arrays | None:
        host: HostCallback = params["host"]
        return None if host.batch is None else host.batch(args, batched)

    def sources(self, count: int, results: int, params: Params) -> Sequence[int]:
        return [0] * results if params["host"].pull is None else super().sources(count, results, params)


callback = _Callback()


_WORD = 2**32


def _is_long(spec: Spec) -> bool:
    """Whether an array holds integers that no float does, so that it must be packed as two halves."""
    return spec.dtype.kind in "iu" and spec.dtype.itemsize == 8


class _Packing:
    """A host callback with one result, for a backend that knows only primitives. Several share one vector."""

    def __init__(self, host: HostCallback) -> None:
        self.host, specs = host, host.results
        self.spec = specs[0]
        if len(specs) > 1:
            sizes = [math.prod(spec.shape) * (1 + _is_long(spec)) for spec in specs]
            self._edges = [0, *itertools.accumulate(sizes)]
            self.spec = Spec((self._edges[-1],), np.result_type(np.float32, *(spec.dtype for spec in specs)))

    def packed(self, parts: Derivatives, lead: Shape = ()) -> Array:
        pieces = []
        for part, spec in zip(parts, self.host.results, strict=True):
            array = np.zeros(*spec) if part is None else part
            if len(parts) == 1:
                return array
            array = array.reshape(*lead, math.prod(spec.shape))
            pieces += [array // _WORD, array % _WORD] if _is_long(spec) else [array]
        return np.concatenate([piece.astype(self.spec.dtype) for piece in pieces], axis=-1)

    def unpacked(self, y: Array, *, is_derivative: bool = False) -> list[Array]:
        if len(self.host.results) == 1:
            return [y]
        parts: list[Array] = []
        for spec, (start, stop) in zip(self.host.results, itertools.pairwise(self._edges), strict=True):
            if is_derivative and not is_inexact(spec.dtype):
                parts.append(None)
                continue
            part = y[start:stop] if spec.dtype.kind == "c" else y[start:stop].real
            part = PRIMITIVES["astype"](part, dtype=spec.dtype)
            if _is_long(spec):
                part = part[: len(part) // 2] * _WORD + part[len(part) // 2 :]
            parts.append(PRIMITIVES["reshape"](part, shape=spec.shape))
        return parts

    def batch(self, _: Primitive, args: Arrays, batched: Sequence[bool], params: Params) -> Array | None:
        parts = callback._vmap(args, batched, {"host": self.host})
        return None if parts is None else self.packed(parts, parts[0].shape[:1])

    def push(self, tangents: Derivatives, y: Array, *args: Array) -> Array:
        return self.packed(self.host.tangents(tangents, self.unpacked(y), args))

    def pull(self, dy: Array, y: Array, *args: Array, wanted: Sequence[int]) -> list[Array]:
        assert self.host.pull is not None
        parts = self.host.pull(self.unpacked(dy, is_derivative=True), self.unpacked(y), args, wanted)
        return [
            np.zeros_like(args[i]) if part is None else part for i, part in zip(wanted, parts, strict=True)
        ]


class _AsPrimitive(Primitive):
    """One application of a packed callback. Nothing in it refers back to it, so it needs no collector."""

    def __init__(self, packing: _Packing, arity: int) -> None:
        host = packing.host
        super().__init__(
            # A backend finds its own kernels by name.
            f"{host.name} (a callback)" if host.name in PRIMITIVES else host.name,
            lambda *args: packing.spec,
            numpy=lambda *args: packing.packed(host.run(args)),
            differentiable=host.pull is not None,
        )
        self._batch, self._jvp = packing.batch, packing.push
        self._rules[None] = packing.pull, frozenset(range(-1, arity))
