"""A Jacobian in the rows that `f` gathers from `x`, which gives the one in `x`.

Where many observations gather the same row, no two of them can share a pullback to `x`. But each has a copy
of its own, so all can share a pullback to the copies.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from adinterface import _primitives as p
from adinterface._call.calculus import Calculus
from adinterface._core.backend import FlatFunction, Values
from adinterface._ir.function import Function
from adinterface._libraries import Array
from adinterface._transforms.sparsity.patterns import Pattern, rows_of

_MOVES = p.reshape, p.slice, p.permute_dims, p.flip, p.take


def cut_at_gathers(function: Function, count: int) -> tuple[Function, Function] | None:
    """The function's gathers from its first `count` inputs, and the rest of it, which starts from those.

    The other inputs go to both. `None`, if it gathers nothing or its leaves are not of one real dtype.
    """
    # Each slot that holds elements of those inputs, and whether they have been gathered.
    moved, slots, others = dict.fromkeys(range(count), False), [*range(count)], range(count, function.arity)
    for operation, args, _, results in function.steps:
        if operation in _MOVES and args[0] in moved:
            moved[results[0]] = operation is p.take or moved[args[0]]
            slots += results * (operation is p.take or not moved[args[0]])
    dtypes = {spec.dtype for spec in (*function.input_specs[:count], *function.output_specs)}
    if not any(moved.values()) or len(dtypes) > 1 or dtypes.pop().kind != "f":
        return None
    rest = function.cut([*slots, *others], function.outputs)
    slots = [slot for i, slot in enumerate(slots) if any(bits >> i & 1 for bits in rest.reads)]
    return function.cut(range(function.arity), slots), function.cut([*slots, *others], function.outputs)


def saves_products(whole: Pattern, rest: Pattern) -> bool:
    """Whether the rest takes at most half the products, with one more for each of its long columns."""
    least = min(np.diff(whole.indptr).max(initial=0), np.bincount(whole.indices).max(initial=0))
    lengths = np.bincount(rest.indices)
    return bool(0 < 2 * (lengths[lengths <= least].max(initial=0) + np.sum(lengths > least)) <= least)


class Gathered:
    """`f` as `rest` after `gathers`, both of which also take the arrays that are `captured`.

    Attributes:
        pattern: That of `rest`, with each row's entries in the order of the columns of `x` that they reach.
    """

    def __init__(
        self, gathers: Function, rest: Function, captured: Sequence[Array], inner: Pattern, outer: Pattern
    ) -> None:
        """`inner` is the pattern of the gathers, which has one entry in each row, and `outer` of the rest."""
        self._gathers, self._rest, self._captured = gathers, rest, captured
        keys = rows_of(outer).astype(np.int64) * inner.shape[1] + inner.indices[outer.indices]
        order = np.argsort(keys, kind="stable")
        self.pattern = type(outer)((outer.data, outer.indices[order], outer.indptr), shape=outer.shape)
        # For each of those entries, the one of the whole Jacobian that it is added to.
        self._targets = np.cumsum(np.diff(keys[order], prepend=-1) > 0) - 1

    def flat(self, calculus: Calculus, inputs: Values) -> tuple[FlatFunction, Values]:
        """The rest as a function to differentiate, and its inputs."""
        captured, backend = calculus.scope.values(self._captured), calculus.backend
        rest, rows = self._rest.on(backend), self._gathers.on(backend)([*inputs, *captured])
        return lambda values: (rest([*values, *captured]), []), rows

    def summed(self, data: Array) -> Array:
        """The entries of the whole Jacobian, from those of the rest."""
        count = int(self._targets[-1]) + 1
        return data if len(self._targets) == count else p.scatter_add(data, self._targets, size=count)
