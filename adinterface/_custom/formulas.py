"""Opaque functions of arrays whose derivatives are further such functions, as callbacks."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from adinterface import _primitives as p
from adinterface._call.styles import Styled
from adinterface._core.selectors import SecondOrder, Selector
from adinterface._ir.callback import HostCallback, callback, filled
from adinterface._ir.operation import Arrays, Derivatives, nonzero, specs_of
from adinterface._libraries import Array, Spec
from adinterface._operators import forward, reverse

Compute = Callable[..., Arrays]


class Formula(NamedTuple):
    """A function from NumPy arrays to a list of them.

    Attributes:
        varied: The positions of the arguments that it has derivatives in.
        moving: How many of its first results have derivatives.
        derive: `derive(wanted, arity, end, is_pull)` gives the pushforward from some of those arguments, or
            its adjoint. That takes the function's `arity` arguments, its results up to `end`, and a vector.
        is_traceable: Whether those derivatives are portable code, which needs no callback.
        missing: Why it has no pushforward, if it has none.
    """

    compute: Compute
    varied: Sequence[int]
    moving: int
    derive: Callable[[Sequence[int], int, int, bool], Formula]
    is_traceable: bool = False
    missing: str | None = None


_Linear = Callable[[bool], Formula]
"""Gives a function that is linear in its last arguments, or for `True`, its adjoint."""


def differentiable(function: Compute, varied: Sequence[int], moving: int, selector: Selector) -> Formula:
    """Portable code on arrays, with derivatives of every order from a backend."""
    higher = selector.outer if isinstance(selector, SecondOrder) else selector

    def derive(wanted: Sequence[int], arity: int, end: int, is_pull: bool) -> Formula:
        def in_wanted(chosen: Arrays, args: Arrays) -> Arrays:
            replaced = dict(zip(wanted, chosen, strict=True))
            return list(function(*(replaced.get(i, arg) for i, arg in enumerate(args)))[:moving])

        def product(*arrays: Array) -> Arrays:
            op: Callable[..., Arrays] = reverse.pullback if is_pull else forward.pushforward
            point, vector = [arrays[i] for i in wanted], list(arrays[end:])
            return op(Styled(in_wanted, "portable"), selector, point, vector, arrays[:arity])

        given, count = (moving, len(wanted)) if is_pull else (len(wanted), moving)
        return differentiable(product, [*varied, *range(end, end + given)], count, higher)

    return Formula(function, varied, moving, derive)


def conjugated(arrays: Arrays) -> list[Array]:
    """Around an adjoint, this makes it the transpose that a callback's `pull` is."""
    return [p.conj(array) if array.dtype.kind == "c" else array for array in arrays]


def as_host_callback(
    name: str, formula: Formula, results: Sequence[Spec], own: _Linear | None = None, linear: int = 0
) -> HostCallback:
    """A formula as a host callback. With `own`, it is that linear function of its last `linear` arguments.

    Its derivatives there need nothing new, which lets an engine turn a pushforward into a pullback, and back.
    """

    def terms(
        args: Arrays, y: Arrays, wanted: Sequence[int]
    ) -> Iterator[tuple[Sequence[int], Arrays, _Linear]]:
        """Some positions, the arguments that come before a vector, and the pushforward from there."""
        arity, end = len(args), len(args) - linear
        if chosen := [i for i in wanted if i < end and i in formula.varied]:
            yield chosen, [*args, *y], functools.partial(formula.derive, chosen, arity, arity + len(y))
        if own is not None and max(wanted) >= end:
            yield range(end, arity), args[:end], own

    def product(term: _Linear, is_pull: bool, point: Arrays, vector: Arrays, like: Arrays) -> Arrays:
        if formula.is_traceable:
            return term(is_pull).compute(*point, *vector)
        host = as_host_callback(
            name, term(is_pull), specs_of(like), lambda flips: term(is_pull != flips), len(vector)
        )
        return callback(*point, *vector, host=host)

    def pull(cotangents: Derivatives, y: Arrays, args: Arrays, wanted: Sequence[int]) -> Derivatives:
        dy = conjugated(filled(cotangents[: formula.moving], y[: formula.moving]))
        found: dict[int, Array] = {}
        for positions, point, term in terms(args, y, wanted):
            dx = product(term, True, point, dy, [args[i] for i in positions])
            found.update(zip(positions, conjugated(dx), strict=True))
        return [found.get(position) for position in wanted]

    def push(tangents: Derivatives, y: Arrays, args: Arrays) -> Derivatives:
        found = []
        for positions, point, term in terms(args, y, list(nonzero(tangents))):
            dx = filled([tangents[i] for i in positions], [args[i] for i in positions])
            found.append(product(term, False, point, dx, y[: formula.moving]))
        totals = [functools.reduce(p.add, parts) for parts in zip(*found, strict=True)]
        return [*totals, *[None] * (len(y) - len(totals))]

    is_transposed = formula.is_traceable and formula.missing is not None
    return HostCallback(
        name, results, formula.compute, pull if formula.moving else None, None if is_transposed else push
    )
