"""What each operation of control flow takes and gives. A backend's own construct must mean the same.

Their derivative and batching rules are in `_transforms`.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from adinterface._core.scope import scope_for
from adinterface._core.traced import TracedArray, activity
from adinterface._ir.operation import Arrays, Operation, parted, positions_in
from adinterface._ir.primitive import PRIMITIVES, Params
from adinterface._ir.region import Region
from adinterface._libraries import Array, Spec, is_inexact

Pruned = tuple[Sequence[int], Sequence[int], Params]

_FAN = 16


def _apply(name: str, *args: Array, **params: Any) -> Array:
    return PRIMITIVES[name](*args, **params)


def _union(bits: Iterable[int]) -> int:
    return functools.reduce(operator.or_, bits, 0)


def _over_steps(bits: Sequence[int], states: int) -> list[int]:
    """The inputs that each output of a loop's body comes from, after any number of steps."""
    found = list(bits)
    for i in positions_in(_union(bits) % 2**states):
        bit = 1 << i
        found = [own | found[i] if own & bit else own for own in found]
    return found


def _with_own(bits: Sequence[int], states: Iterable[int]) -> list[int]:
    found = list(bits)
    for i in states:
        found[i] |= 1 << i
    return found


def _kept(reads: Sequence[int], used: Sequence[bool]) -> tuple[list[int], list[int]]:
    """The arguments that the `used` results read, and the positions of those results."""
    results = [j for j, flag in enumerate(used) if flag]
    return positions_in(_union(reads[j] for j in results)), results


def rows(x: Array, reverse: bool = False) -> Iterator[Array]:
    """Each row of an array. Those of a long one come by way of its parts, since in most engines the pullback
    of a row costs as much as the array that it was taken from."""
    length, order = x.shape[0], -1 if reverse else 1
    if type(x) is not TracedArray:
        yield from (x[i] for i in range(length)[::order])
    elif length <= _FAN or not activity(x):
        yield from (_apply("slice", x, region=Region.along(x.shape, 0, i)) for i in range(length)[::order])
    else:
        size = -(-length // _FAN)
        for start in range(0, length, size)[::order]:
            span = range(start, min(start + size, length))
            yield from rows(_apply("slice", x, region=Region.along(x.shape, 0, span)), reverse)


class Scan(Operation):
    """`scan(*state, *xs, *captured, body=, length=, states=, items=, reverse=)` gives `[*state, *ys]`.

    There are `states` arrays of state and `items` of `xs`, each with `length` rows, at least one. `body` maps
    `(*state, *a row of each of xs, *captured)` to `(*state, *a row of each of ys)`. With `reverse`, the last
    rows come first.
    """

    name = "scan"
    _accumulates = True

    def abstract(self, args: Sequence[Spec], params: Params) -> Sequence[Spec]:
        specs, states = params["body"].output_specs, params["states"]
        return [*specs[:states], *(Spec((params["length"], *y.shape), y.dtype) for y in specs[states:])]

    def default(self, args: Arrays, params: Params) -> Arrays:
        scope, args = scope_for(args)
        state, xs, captured = parted(args, params["states"], params["items"])
        body, count, length, reverse = (
            params["body"].within(scope),
            len(state),
            params["length"],
            params["reverse"],
        )
        items, specs = [rows(x, reverse) for x in xs], self.abstract((), params)[count:]
        # NumPy's rows are stored at once: a row may be a view that would keep a whole state alive.
        ys: list[Array] = [np.empty(*spec) if scope is None else [None] * length for spec in specs]
        for i in range(length)[:: -1 if reverse else 1]:
            results = body([*state, *map(next, items), *captured])
            state = results[:count]
            for y, row in zip(ys, results[count:], strict=True):
                y[i] = row
        if scope is not None:
            ys = [
                _apply(
                    "reshape",
                    _apply(
                        "concat",
                        *(y if y[0].shape else [_apply("reshape", r, shape=(1,)) for r in y]),
                        axis=0,
                    ),
                    shape=spec.shape,
                )
                for y, spec in zip(ys, specs, strict=True)
            ]
        return [*state, *ys]

    def sources(self, count: int, results: int, params: Params) -> Sequence[int]:
        return _over_steps(params["body"].sources, params["states"])

    def reads(self, count: int, results: int, params: Params) -> Sequence[int]:
        return _over_steps(_with_own(params["body"].reads, range(params["states"])), params["states"])

    def _pruned(self, count: int, used: Sequence[bool], params: Params) -> Pruned:
        states, end = params["states"], params["states"] + params["items"]
        args, results = _kept(self.reads(count, len(used), params), used)
        state = [i for i in args if i < states]
        results = [*state, *(j for j in results if j >= states)]
        if (len(args), len(results)) == (count, len(used)):
            return args, results, params
        body, items = params["body"].selected(args, results), sum(states <= i < end for i in args)
        return args, results, {**params, "body": body, "states": len(state), "items": items}


class WhileLoop(Operation):
    """`while_loop(*state, *captured, body=)` gives the last state.

    `body` maps the same arguments to the next state. It runs while the state's first array, a boolean scalar,
    is true.
    """

    name = "while_loop"

    def abstract(self, args: Sequence[Spec], params: Params) -> Sequence[Spec]:
        return args[: len(params["body"].outputs)]

    def default(self, args: Arrays, params: Params) -> Arrays:
        scope, args = scope_for(args)
        (state, captured), body = parted(args, len(params["body"].outputs)), params["body"].within(scope)
        while state[0]:
            state = body([*state, *captured])
        return state

    def sources(self, count: int, results: int, params: Params) -> Sequence[int]:
        body = params["body"]
        floating = [i for i in range(results) if is_inexact(body.specs[i].dtype)]
        return _over_steps(_with_own(body.sources, floating), results)

    def reads(self, count: int, results: int, params: Params) -> Sequence[int]:
        return _over_steps(_with_own([bits | 1 for bits in params["body"].reads], range(results)), results)

    def _pruned(self, count: int, used: Sequence[bool], params: Params) -> Pruned:
        args, _ = _kept(self.reads(count, len(used), params), used)
        state = [i for i in args if i < len(used)]
        return args, state, params if len(args) == count else {"body": params["body"].selected(args, state)}


class Cond(Operation):
    """`cond(predicate, *operands, branches=)` gives `branches[predicate](*operands)`.

    The predicate is a boolean scalar, and the two branches have the same inputs and outputs.
    """

    name = "cond"
    _accumulates = True

    def abstract(self, args: Sequence[Spec], params: Params) -> Sequence[Spec]:
        return list(params["branches"][0].output_specs)

    def default(self, args: Arrays, params: Params) -> Arrays:
        scope, args = scope_for(args)
        return list(params["branches"][bool(args[0])].within(scope)(args[1:]))

    def sources(self, count: int, results: int, params: Params) -> Sequence[int]:
        first, second = params["branches"]
        return [(a | b) << 1 for a, b in zip(first.sources, second.sources, strict=True)]

    def reads(self, count: int, results: int, params: Params) -> Sequence[int]:
        first, second = params["branches"]
        return [(a | b) << 1 | 1 for a, b in zip(first.reads, second.reads, strict=True)]

    def _pruned(self, count: int, used: Sequence[bool], params: Params) -> Pruned:
        args, results = _kept(self.reads(count, len(used), params), used)
        if (len(args), len(results)) == (count, len(used)):
            return args, results, params
        inputs = [position - 1 for position in args[1:]]
        return args, results, {"branches": tuple(b.selected(inputs, results) for b in params["branches"])}


class Checkpoint(Operation):
    """`checkpoint(*args, body=)` gives `body(*args)`. A compiler shares no work between it and the rest."""

    name = "checkpoint"

    def abstract(self, args: Sequence[Spec], params: Params) -> Sequence[Spec]:
        return list(params["body"].output_specs)

    def default(self, args: Arrays, params: Params) -> Arrays:
        return list(params["body"](*args))

    def sources(self, count: int, results: int, params: Params) -> Sequence[int]:
        return list(params["body"].sources)

    def reads(self, count: int, results: int, params: Params) -> Sequence[int]:
        return list(params["body"].reads)

    def _pruned(self, count: int, used: Sequence[bool], params: Params) -> Pruned:
        args, results = _kept(params["body"].reads, used)
        if (len(args), len(results)) == (count, len(used)):
            return args, results, params
        return args, results, {"body": params["body"].selected(args, results)}


scan, while_loop, cond, checkpoint = Scan(), WhileLoop(), Cond(), Checkpoint()
