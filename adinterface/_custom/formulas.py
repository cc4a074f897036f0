"""Opaque functions of arrays whose derivatives are further such functions, as callbacks."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from adinterface import _primitives as p
from adinterface._core.errors import NoPushforwardError
from adinterface._ir.callback import HostCallback, callback
from adinterface._ir.operation import Arrays, Derivatives, specs_of
from adinterface._libraries import Array, Spec

Compute = Callable[..., Arrays]


class Formula(NamedTuple):
    """A function from NumPy arrays to a list of them.

    Attributes:
        varied: The positions of the arguments that it has derivatives in.
        derive: `derive(wanted, arity, end)` gives the pushforward from some of those, and its adjoint. Each
            takes the function's `arity` arguments, its results up to `end`, and then its own vector.
        moving: How many of its first results have derivatives.
        missing: Why this pushforward cannot be computed, if it cannot.
    """

    compute: Compute
    varied: Sequence[int]
    derive: Callable[[Sequence[int], int, int], tuple[Formula, Formula]]
    moving: int
    missing: str | None = None


_Products = tuple[Sequence[int], Arrays, Formula, Formula]
"""Some positions, the arguments that come before a vector, and the pushforward from there and its adjoint."""


def filled(derivatives: Derivatives, like: Arrays) -> list[Array]:
    """Tangents or cotangents, with zeros for `None`."""
    pairs = zip(derivatives, like, strict=True)
    return [np.zeros(array.shape, array.dtype) if part is None else part for part, array in pairs]


def conjugated(arrays: Arrays) -> list[Array]:
    """Around an adjoint, this makes it the transpose that a callback's `pull` is."""
    return [p.conj(array) if array.dtype.kind == "c" else array for array in arrays]


def as_host_callback(
    name: str, formula: Formula, results: Sequence[Spec], adjoint: Formula | None = None, linear: int = 0
) -> HostCallback:
    """A formula as a host callback. With an `adjoint`, it is linear in its last `linear` arguments.

    Its derivatives there need nothing new, which lets an engine turn a pushforward into a pullback, and back.
    """
    if formula.missing is not None:
        raise NoPushforwardError(formula.missing)

    def products(args: Arrays, y: Arrays, wanted: Sequence[int]) -> list[_Products]:
        found, end = list[_Products](), len(args) - linear
        if chosen := [i for i in wanted if i < end and i in formula.varied]:
            found.append((chosen, [*args, *y], *formula.derive(chosen, len(args), len(args) + len(y))))
        if adjoint is not None and max(wanted) >= end:
            found.append((range(end, len(args)), args[:end], formula, adjoint))
        return found

    def pull(cotangents: Derivatives, y: Arrays, args: Arrays, wanted: Sequence[int]) -> Derivatives:
        dy = conjugated(filled(cotangents[: formula.moving], y[: formula.moving]))
        found: dict[int, Array] = {}
        for positions, point, forward, backward in products(args, y, wanted):
            host = as_host_callback(name, backward, specs_of([args[i] for i in positions]), forward, len(dy))
            found.update(zip(positions, conjugated(callback(*point, *dy, host=host)), strict=True))
        return [found.get(position) for position in wanted]

    def push(tangents: Derivatives, y: Arrays, args: Arrays) -> Derivatives:
        terms = []
        wanted = [i for i, tangent in enumerate(tangents) if tangent is not None]
        for positions, point, forward, backward in products(args, y, wanted):
            dx = filled([tangents[i] for i in positions], [args[i] for i in positions])
            host = as_host_callback(name, forward, specs_of(y[: formula.moving]), backward, len(dx))
            terms.append(callback(*point, *dx, host=host))
        totals = [functools.reduce(p.add, parts) for parts in zip(*terms, strict=True)]
        return [*totals, *[None] * (len(y) - len(totals))]

    return HostCallback(name, results, formula.compute, pull if formula.moving else None, push)
