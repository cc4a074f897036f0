"""What each operation of control flow takes and gives. A backend's own construct must mean the same.

Their derivative and batching rules are in `_transforms`.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from adinterface._core.scope import scope_for
from adinterface._core.traced import TracedArray, activity
from adinterface._ir.function import Function, functions_in, with_functions
from adinterface._ir.operation import Arrays, Operation, bits_of, parted, positions_in
from adinterface._ir.primitive import PRIMITIVES, Params
from adinterface._ir.region import Region
from adinterface._libraries import Array, Spec, is_half, is_inexact

_FAN = 16


def _apply(name: str, *args: Array, **params: Any) -> Array:
    return PRIMITIVES[name](*args, **params)


def _union(bits: Iterable[int]) -> int:
    return functools.reduce(operator.or_, bits, 0)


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


def _for_each_step(x: Array, steps: int) -> Iterator[Array]:
    """An array that every step reads. In half precision it comes by way of a tree of views, so that an engine
    adds its cotangents pairwise: one by one, their total would soon stop growing."""
    if steps <= 4 or type(x) is not TracedArray or not is_half(x.dtype):
        return itertools.repeat(x, steps)
    halves = steps // 2, steps - steps // 2
    return (use for half in halves for use in _for_each_step(_apply("reshape", x, shape=x.shape), half))


def _stacked(parts: Arrays, spec: Spec) -> Array:
    """`np.stack`, with no step for a row that has an axis."""
    parts = parts if parts[0].shape else [_apply("reshape", part, shape=(1,)) for part in parts]
    return _apply("reshape", _apply("concat", *parts, axis=0), shape=spec.shape)


class Control(Operation):
    """An operation that runs the functions among its parameters: its bodies, which take and give the same.

    Attributes:
        lead: How many of its arguments come before their inputs.
        is_conditional: Whether its first argument decides if a body runs.
    """

    lead = 0
    is_conditional = False

    def states(self, params: Params) -> int:
        """How many of the first outputs of a body are its first inputs at the next step."""
        return 0

    def with_bodies(
        self, params: Params, change: Callable[[Function], Function], args: Sequence[int]
    ) -> Params:
        """The parameters with each body changed, for arguments like those at the positions `args`."""
        return with_functions(params, change)

    def abstract(self, args: Sequence[Spec], params: Params) -> Sequence[Spec]:
        return next(functions_in(params)).output_specs

    def _flow(self, params: Params, derivatives: bool) -> list[int]:
        bodies, states = list(functions_in(params)), self.states(params)
        of_bodies = [body.sources if derivatives else body.reads for body in bodies]
        decides = int(self.is_conditional and not derivatives)
        found = [_union(bits) << self.lead | decides for bits in zip(*of_bodies, strict=True)]
        for i in range(states):
            # A state cannot be dropped on one side of a step alone, and it stays if there is no step.
            if not derivatives or (self.is_conditional and is_inexact(bodies[0].specs[i].dtype)):
                found[i] |= 1 << i
        for i in positions_in(_union(found) % 2**states):  # What reads a state reads all that this came from.
            bit = 1 << i
            found = [own | found[i] if own & bit else own for own in found]
        return found

    def sources(self, count: int, results: int, params: Params) -> Sequence[int]:
        return self._flow(params, derivatives=True)

    def reads(self, count: int, results: int, params: Params) -> Sequence[int]:
        return self._flow(params, derivatives=False)

    def active(self, wanted: Sequence[int], params: Params) -> tuple[list[int], list[int]]:
        """The arguments and the results that have a tangent at some step, if the `wanted` arguments do."""
        given, states = bits_of(wanted), self.states(params)
        moving = bits_of(j for j, bits in enumerate(self._flow(params, derivatives=True)) if bits & given)
        return positions_in(given | moving % 2**states), positions_in(moving | given % 2**states)

    def reached(self, active: Sequence[int], given: Collection[int], params: Params) -> list[int]:
        """The `active` arguments that have a cotangent at some step, if the `given` results do."""
        sources = self._flow(params, derivatives=True)
        bits = _union(sources[j] for j in given) | bits_of(given) % 2 ** self.states(params)
        return [i for i in active if bits >> i & 1]

    def _pruned(
        self, count: int, used: Sequence[bool], params: Params
    ) -> tuple[Sequence[int], Sequence[int], Params]:
        states, reads = self.states(params), self._flow(params, derivatives=False)
        args = positions_in(_union(itertools.compress(reads, used)))
        results = [*(i for i in args if i < states), *(j for j in range(states, len(used)) if used[j])]
        if (len(args), len(results)) == (count, len(used)):
            return args, results, params
        inputs = [position - self.lead for position in args[self.lead :]]
        return args, results, self.with_bodies(params, lambda body: body.selected(inputs, results), args)


class Scan(Control):
    """`scan(*state, *xs, *captured, body=, length=, states=, items=, reverse=)` gives `[*state, *ys]`.

    There are `states` arrays of state and `items` of `xs`, each with `length` rows, at least one. `body` maps
    `(*state, *a row of each of xs, *captured)` to `(*state, *a row of each of ys)`. With `reverse`, the last
    rows come first.
    """

    name = "scan"
    _accumulates = True

    def states(self, params: Params) -> int:
        return int(params["states"])

    def with_bodies(
        self, params: Params, change: Callable[[Function], Function], args: Sequence[int]
    ) -> Params:
        states, end = params["states"], params["states"] + params["items"]
        counts = {"states": sum(i < states for i in args), "items": sum(states <= i < end for i in args)}
        return with_functions(params, change) | counts

    def abstract(self, args: Sequence[Spec], params: Params) -> Sequence[Spec]:
        specs, states = params["body"].output_specs, params["states"]
        return [*specs[:states], *(Spec((params["length"], *y.shape), y.dtype) for y in specs[states:])]

    def default(self, args: Arrays, params: Params) -> Arrays:
        scope, args = scope_for(args)
        count, length, reverse = params["states"], params["length"], params["reverse"]
        state, xs, captured = parted(args, count, params["items"])
        body, specs = params["body"].within(scope), self.abstract((), params)[count:]
        inputs = [*(rows(x, reverse) for x in xs), *(_for_each_step(x, length) for x in captured)]
        # NumPy's rows are stored at once: a row may be a view that would keep a whole state alive.
        ys: list[Array] = [np.empty(*spec) if scope is None else [None] * length for spec in specs]
        for i in range(length)[:: -1 if reverse else 1]:
            results = body([*state, *map(next, inputs)])
            state = results[:count]
            for y, row in zip(ys, results[count:], strict=True):
                y[i] = row
        return [*state, *(ys if scope is None else map(_stacked, ys, specs))]


class WhileLoop(Control):
    """`while_loop(*state, *captured, body=)` gives the last state.

    `body` maps the same arguments to the next state. It runs while the state's first array, a boolean scalar,
    is true.
    """

    name = "while_loop"
    is_conditional = True

    def states(self, params: Params) -> int:
        return len(params["body"].outputs)

    def default(self, args: Arrays, params: Params) -> Arrays:
        scope, args = scope_for(args)
        (state, captured), body = parted(args, self.states(params)), params["body"].within(scope)
        while state[0]:
            state = body([*state, *captured])
        return state


class Cond(Control):
    """`cond(predicate, *operands, branches=)` gives `branches[predicate](*operands)`.

    The predicate is a boolean scalar, and the two branches have the same inputs and outputs.
    """

    name = "cond"
    lead = 1
    is_conditional = True
    _accumulates = True

    def default(self, args: Arrays, params: Params) -> Arrays:
        scope, args = scope_for(args)
        return list(params["branches"][bool(args[0])].within(scope)(args[1:]))


class Checkpoint(Control):
    """`checkpoint(*args, body=)` gives `body(*args)`. A compiler shares no work between it and the rest."""

    name = "checkpoint"

    def default(self, args: Arrays, params: Params) -> Arrays:
        return list(params["body"](*args))


scan, while_loop, cond, checkpoint = Scan(), WhileLoop(), Cond(), Checkpoint()
