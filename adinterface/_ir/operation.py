"""Operations: what primitives cannot express, having several results or recorded functions as parameters."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from adinterface._core.backend import Backend, Kernel, Values
from adinterface._core.scope import scope_for
from adinterface._core.traced import TracedArray
from adinterface._ir.primitive import Params, zeros
from adinterface._ir.rules import REGISTERED, on_values
from adinterface._libraries import Array, Spec, is_inexact

Arrays: TypeAlias = Sequence[Array]
Derivatives: TypeAlias = Sequence[Array | None]
"""Tangents or cotangents, with `None` for a zero."""

Pull: TypeAlias = Callable[[Derivatives], Derivatives]
"""Maps the cotangents of the results to those of the wanted arguments, with `None` for a zero.

Like a primitive's rule, it applies the transpose of the Jacobian, with no conjugate.
"""


class Operation:
    """A step with several results, whose parameters may be traced functions: a loop, a branch or a callback.

    A backend may map it to a construct of its own in `Backend.operation`, and otherwise `default` serves.
    `pull`, `push` and `batch` are its shared rules on a backend's values, for a construct that lacks its own.
    The other methods take NumPy arrays, traced arrays or a mixture. Parameters can be hashed.

    Attributes:
        name: "scan", "while_loop", "cond", "checkpoint" or "callback". A backend ignores any other.
    """

    name: str

    _accumulates = False
    """Whether its pullback also takes `start`, running totals by position, and adds to them in place of zero.

    So reading a part of a large array costs the part, however deep in loops and branches the read is.
    """

    def __repr__(self) -> str:
        return f"<operation {self.name}>"

    def abstract(self, args: Sequence[Spec], params: Params) -> Sequence[Spec]:
        """The shape and dtype of each result."""
        raise NotImplementedError

    def default(self, args: Sequence[Array], params: Params) -> Sequence[Array]:
        """The operation as plain Python over primitives."""
        raise NotImplementedError

    def _vjp(self, args: Arrays, wanted: Sequence[int], params: Params) -> tuple[Arrays, Pull]:
        """The results, and their pullback to the arguments at the positions `wanted`."""
        found: tuple[Arrays, Pull] = REGISTERED["vjp", self.name](args, wanted, params)
        return found

    def _jvp(
        self, args: Arrays, tangents: Derivatives, params: Params, results: Arrays | None = None
    ) -> tuple[Arrays, Derivatives]:
        """The results and their tangents. It may use `results`, if those are known, or compute them again."""
        if (rule := REGISTERED.get(("jvp", self.name))) is not None:
            found: tuple[Arrays, Derivatives] = rule(self, args, tangents, params)
            return found
        given = nonzero(tangents)
        results, pull = self._vjp(args, list(given), params)
        return results, REGISTERED["jvp", "transpose"](pull, specs_of(results), given.values())

    def _vmap(self, args: Arrays, batched: Sequence[bool], params: Params) -> Arrays | None:
        """The results, with a new first axis like the `batched` arguments; `None` to go row by row."""
        rule = REGISTERED.get(("vmap", self.name))
        return None if rule is None else list(rule(self, args, batched, params))

    def pull(
        self, backend: Backend | None, cotangents: Values, args: Values, wanted: Sequence[int], params: Params
    ) -> Values:
        """The cotangents of the arguments at the positions `wanted`, with no conjugate. `None` is a zero."""
        if (rule := REGISTERED.get(("pull", self.name))) is not None:  # It needs no forward pass.
            return on_values(backend, lambda dy, x: rule(dy, x, wanted, params), cotangents, args)
        return on_values(backend, lambda dy, x: self._vjp(x, wanted, params)[1](dy), cotangents, args)

    def push(self, backend: Backend | None, tangents: Values, args: Values, params: Params) -> Values:
        """The tangents of the results. `None` is a zero."""
        return on_values(backend, lambda dx, x: self._jvp(x, dx, params)[1], tangents, args)

    def batch(self, backend: Backend | None, args: Values, batched: Sequence[bool], params: Params) -> Values:
        """The results for a batch. Each has a new first axis, which the `batched` arguments have."""
        return on_values(backend, lambda x: REGISTERED["vmap", "step"](self, x, batched, params), args)

    def sources(self, count: int, results: int, params: Params) -> Sequence[int]:
        """For each result, one bit for each of the `count` arguments that its derivative may come from."""
        return [2**count - 1] * results

    def reads(self, count: int, results: int, params: Params) -> Sequence[int]:
        """As `sources`, for the value of each result."""
        return [2**count - 1] * results

    def _pruned(
        self, count: int, used: Sequence[bool], params: Params
    ) -> tuple[Sequence[int], Sequence[int], Params]:
        """A smaller application that gives the `used` results: its arguments and results, by their positions
        in this one, and its parameters."""
        return range(count), range(len(used)), params

    def _bound(self, backend: Backend | None, params: Params) -> Kernel:
        """One application, as a function of a backend's values, or with `None`, of NumPy arrays."""
        if backend is None:
            return lambda *arrays: self.default(arrays, params)
        if (kernel := backend.operation(self)) is not None:
            return functools.partial(kernel, **params)
        return lambda *values: on_values(backend, lambda arrays: self(*arrays, **params), values)

    def __call__(self, *args: Array, **params: Any) -> list[Array]:
        scope, args = scope_for(args)
        kernel = None if scope is None else scope.backend.operation(self)
        if scope is None or kernel is None:
            return list(self.default(args, params))
        specs = self.abstract([Spec(arg.shape, arg.dtype) for arg in args], params)
        values = kernel(*[arg._value for arg in args], **params)
        sources = self.sources(len(args), len(specs), params)
        return [
            TracedArray(value, *spec, scope, inherited(args, bits) if is_inexact(spec.dtype) else 0)
            for value, spec, bits in zip(values, specs, sources, strict=True)
        ]


def specs_of(arrays: Iterable[Array]) -> list[Spec]:
    return [Spec(tuple(array.shape), array.dtype) for array in arrays]


def rows_of(arrays: Iterable[Array]) -> list[Spec]:
    return [Spec(tuple(array.shape[1:]), array.dtype) for array in arrays]


def parted(arrays: Arrays, *counts: int) -> list[list[Array]]:
    """Consecutive lists of these lengths, and the rest."""
    parts, start = [], 0
    for count in counts:
        parts.append(list(arrays[start : start + count]))
        start += count
    return [*parts, list(arrays[start:])]


def grouped(arrays: Iterable[Array], *positions: Iterable[int]) -> list[dict[int, Array]]:
    """Consecutive groups of arrays, each by its positions. Any further arrays are left out."""
    rest = iter(arrays)
    return [{position: next(rest) for position in group} for group in positions]


def nonzero(derivatives: Derivatives) -> dict[int, Array]:
    """Those that are not `None`, by position."""
    return {position: part for position, part in enumerate(derivatives) if part is not None}


def picked(parts: Iterable[Array], positions: Iterable[int], wanted: Iterable[int]) -> list[Array]:
    """Of the derivatives at some `positions`, those at `wanted`, with `None` where there is none."""
    return [*map(dict(zip(positions, parts, strict=True)).get, wanted)]


def or_zeros(
    parts: Mapping[int, Array], positions: Iterable[int], specs: Sequence[Spec], near: Arrays = ()
) -> list[Array]:
    """The derivatives at some positions, with `zeros` where there is none."""
    return [parts[i] if i in parts else zeros(specs[i], *near) for i in positions]


def bits_of(positions: Iterable[int]) -> int:
    return sum(1 << position for position in set(positions))


def positions_in(bits: int) -> list[int]:
    # Shifting would copy the number for each position, and a rerolled loop may have thousands of arguments.
    return [digit.start() for digit in re.finditer("1", f"{bits:b}"[::-1])]


def inherited(args: Sequence[TracedArray], sources: int) -> int:
    """The differentiations that follow any of the arguments whose bit is in `sources`."""
    active = 0
    for position in positions_in(sources):
        active |= args[position]._active
    return active
