"""Operations: what primitives cannot express, having several results or recorded functions as parameters."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from adinterface._core.scope import scope_for
from adinterface._core.traced import TracedArray
from adinterface._ir.primitive import Params
from adinterface._libraries import Array, Spec, is_inexact

Pull: TypeAlias = Callable[[Sequence[Array | None]], Sequence[Array | None]]
"""Maps the cotangents of the results to those of the wanted arguments, with `None` for a zero.

Like a primitive's rule, it applies the transpose of the Jacobian, with no conjugate.
"""


class Operation:
    """Arrays and keyword parameters in, a list of arrays out. A subclass is one operation and all its rules.

    A backend may map it to a construct of its own, and otherwise `default` serves. It is never given to
    `Backend.kernel`, whose callers read one shape and one dtype from each result.

    Every rule takes NumPy arrays, traced arrays or a mixture, and parameters can be hashed.
    """

    name: str

    accumulates = False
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

    def linearise(
        self, args: Sequence[Array], wanted: Sequence[int], params: Params
    ) -> tuple[Sequence[Array], Pull]:
        """The results, and their pullback to the arguments at the positions `wanted`."""
        raise NotImplementedError

    def pull(
        self, args: Sequence[Array], wanted: Sequence[int], cotangents: Sequence[Array | None], params: Params
    ) -> Sequence[Array | None]:
        """The pullback of `linearise`, for an engine that has kept only the arguments."""
        return self.linearise(args, wanted, params)[1](cotangents)

    def push(
        self, args: Sequence[Array], tangents: Sequence[Array | None], params: Params
    ) -> Sequence[Array | None]:
        """The tangents of the results, where an engine cannot find them through its own construct."""
        raise NotImplementedError

    def batch(self, args: Sequence[Array], batched: Sequence[bool], params: Params) -> Sequence[Array] | None:
        """The results, each with a new first axis, given one on the `batched` arguments.

        `None` asks for one application to each row.
        """
        return None

    def sources(self, count: int, results: int, params: Params) -> Sequence[int]:
        """For each result, one bit for each of the `count` arguments that its derivative may come from."""
        return [2**count - 1] * results

    def reads(self, count: int, results: int, params: Params) -> Sequence[int]:
        """As `sources`, for the value of each result."""
        return [2**count - 1] * results

    def pruned(
        self, count: int, used: Sequence[bool], params: Params
    ) -> tuple[Sequence[int], Sequence[int], Params]:
        """A smaller application that gives the `used` results: its arguments and results, by their positions
        in this one, and its parameters."""
        return range(count), range(len(used)), params

    def __call__(self, *args: Array, **params: Any) -> list[Array]:
        scope, args = scope_for(args)
        kernel = None if scope is None else scope.backend._operation(self)
        if scope is None or kernel is None:
            return list(self.default(args, params))
        specs = self.abstract([Spec(arg.shape, arg.dtype) for arg in args], params)
        values = kernel(*[arg._value for arg in args], **params)
        sources = self.sources(len(args), len(specs), params)
        return [
            TracedArray(value, *spec, scope, inherited(args, bits) if is_inexact(spec.dtype) else 0)
            for value, spec, bits in zip(values, specs, sources, strict=True)
        ]


def bits_of(positions: Iterable[int]) -> int:
    return sum(1 << position for position in set(positions))


def positions_in(bits: int) -> list[int]:
    return [position for position in range(bits.bit_length()) if bits >> position & 1]


def inherited(args: Sequence[TracedArray], sources: int) -> int:
    """The differentiations that follow any of the arguments whose bit is in `sources`."""
    active = 0
    for position, arg in enumerate(args):
        if arg._active and sources >> position & 1:
            active |= arg._active
    return active
