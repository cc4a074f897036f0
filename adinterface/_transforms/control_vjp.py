"""The VJP of each operation of control flow, derived once as more operations of the same kind."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from adinterface._ir.building import branched, looped
from adinterface._ir.control import checkpoint, cond, while_loop
from adinterface._ir.function import Function
from adinterface._ir.operation import (
    Arrays,
    Derivatives,
    Pull,
    bits_of,
    parted,
    positions_in,
    specs_of,
)
from adinterface._ir.primitive import Params, zeros
from adinterface._ir.recorder import derive
from adinterface._ir.region import Region
from adinterface._ir.rules import registers
from adinterface._libraries import Array, Spec
from adinterface._passes.licm import hoisted_scan, scanned
from adinterface._primitives.indexed import slice_at, update_at
from adinterface._transforms.partial_eval import split
from adinterface._transforms.vjp import vjp
from adinterface._transforms.vmap import stacked

# The states that reversing a while loop keeps at one time. With 16, it takes each step twice more up to 153
# steps, three times up to 969, and four times up to 4,845.
_KEPT = 16
_REACH = np.array([[min(math.comb(kept + r, r), 2**31 - 1) for r in range(32)] for kept in range(_KEPT + 1)])
"""How many steps can be reversed with so many free places, taking none more than so many times again."""


def nonzero(derivatives: Derivatives) -> dict[int, Array]:
    """Those that are not `None`, by position."""
    return {j: dy for j, dy in enumerate(derivatives) if dy is not None}


def active_inputs(body: Function, states: int, wanted: Sequence[int]) -> list[int]:
    """The inputs of a loop's body that depend on the `wanted` arguments at some step."""
    bits, before = bits_of(wanted), 0
    while bits != before:
        before = bits
        bits |= bits_of(j for j in range(states) if body.sources[j] & bits)
    return positions_in(bits)


def _reached(body: Function, states: int, active: Sequence[int], given: Sequence[int]) -> list[int]:
    """The active inputs of a loop's body that get a cotangent at some step, from the `given` results."""
    bits, before = bits_of(j for j in given if j < states), -1
    while bits != before:
        before = bits
        for j in {*given, *positions_in(bits % 2**states)}:
            bits |= body.sources[j]
    return [i for i in active if bits >> i & 1]


def or_zeros(
    parts: Mapping[int, Array], positions: Sequence[int], specs: Sequence[Spec], near: Arrays = ()
) -> list[Array]:
    return [parts[i] if i in parts else zeros(specs[i], *near) for i in positions]


@registers("vjp", "scan")
def _of_scan(args: Arrays, wanted: Sequence[int], params: Params) -> tuple[Arrays, Pull]:
    """The forward scan also stacks residuals, and the backward one runs through them the other way."""
    body, states, length, reverse = (params[name] for name in ("body", "states", "length", "reverse"))
    state, xs, captured = parted(args, states, params["items"])
    end, active = states + len(xs), active_inputs(body, states, wanted)
    halves = split(body, active, range(states, body.arity))
    results, residuals = parted(
        hoisted_scan(halves.forward, state, xs, captured, length, reverse), len(body.outputs)
    )

    def pull(cotangents: Derivatives, start: Mapping[int, Array] = {}) -> Derivatives:
        given = nonzero(cotangents)
        reached = _reached(body, states, active, list(given))
        carried, summed = [i for i in reached if i < states], [i for i in reached if i >= end]
        by_rows, rows = [i for i in reached if states <= i < end], [j for j in given if j >= states]

        def step(*inputs: Array) -> Arrays:
            dstate, totals, dys, items, kept = parted(inputs, len(carried), len(summed), len(rows), len(xs))
            placed = dict(zip([*carried, *rows], [*dstate, *dys], strict=True))
            parts = halves.pull([*items, *captured], kept, placed, dict(zip(summed, totals, strict=True)))
            return or_zeros(parts, [*carried, *summed, *by_rows], body.specs)

        near = [*given.values(), *args]
        first = [*or_zeros(given, carried, body.specs, near), *or_zeros(start, summed, body.specs, near)]
        found = scanned(step, first, [*(given[j] for j in rows), *xs, *residuals], length, not reverse)
        parts = dict(zip([*carried, *summed, *by_rows], found, strict=True))
        for i in start.keys() - summed:
            parts[i] = start[i] + parts[i] if i in parts else start[i]
        return list(map(parts.get, wanted))

    return results, pull


def _row(stack: Array, position: Array) -> Array:
    return slice_at(stack, position, region=Region.along(stack.shape, 0, 0), axes=(0,))


def _with_row(stack: Array, row: Array, position: Array) -> Array:
    return update_at(stack, row, position, region=Region.along(stack.shape, 0, 0), axes=(0,))


@registers("vjp", "while_loop")
def _of_while(args: Arrays, wanted: Sequence[int], params: Params) -> tuple[Arrays, Pull]:
    """The number of steps is not known in advance, so the pullback finds each state again from a few that it
    keeps, on the binomial schedule. Its memory is fixed, and its time follows the steps taken."""
    body = params["body"]
    states, zero = len(body.outputs), np.zeros((), np.int64)
    active = active_inputs(body, states, wanted)
    counting = derive(
        lambda *inputs: [*body(*inputs[:states], *inputs[states + 1 :]), inputs[states] + 1],
        specs_of([*args[:states], zero, *args[states:]]),
    )
    *results, taken = while_loop(*args[:states], zero, *args[states:], body=counting)

    def pull(cotangents: Derivatives) -> Derivatives:
        given = nonzero(cotangents)
        reached = _reached(body, states, active, list(given))
        carried = [i for i in reached if i < states]

        def backward(taken: Array, *inputs: Array) -> Arrays:
            first, captured, dstate = parted(inputs, states, body.arity - states)

            def advance(end: Array, top: Array, marks: Array, *stacks: Array) -> Arrays:
                """Keep one more state, on the way from the last one kept to the step before `end`."""
                mark, free = _row(marks, top), _KEPT - top
                again = np.sum(_row(_REACH, free) < end - mark)
                stride = np.clip(-((mark - end) * again // (free + again)), 1, end - mark - 1)
                _, *state = looped(
                    lambda left, *_: left > 0,
                    lambda left, *state: [left - 1, *body(*state, *captured)],
                    [stride, *(_row(stack, top) for stack in stacks)],
                )
                pairs = zip([marks, *stacks], [mark + stride, *state], strict=True)
                return [end, top + 1, *(_with_row(stack, row, top + 1) for stack, row in pairs)]

            def retreat(*inputs: Array) -> Arrays:
                kept, dstate, totals = parted(inputs, states + 3, len(carried))
                end, top, marks, *stacks = looped(
                    lambda end, top, marks, *_: _row(marks, top) < end - 1, advance, kept
                )
                _, pull_step = vjp(body, [*(_row(s, top) for s in stacks), *captured], active)
                placed = dict(zip(carried, dstate, strict=True))
                parts = pull_step(
                    [placed.get(j) for j in range(states)],
                    dict(zip(map(active.index, reached[len(carried) :]), totals, strict=True)),
                )
                found = {i: part for i, part in zip(active, parts, strict=True) if part is not None}
                return [end - 1, top - 1, marks, *stacks, *or_zeros(found, reached, body.specs)]

            stacks = [stacked(array, False, _KEPT + 1) for array in [zero, *first]]
            start = [
                taken,
                zero,
                *stacks,
                *or_zeros(dict(zip(carried, dstate, strict=True)), reached, body.specs),
            ]
            return looped(lambda end, *_: end > 0, retreat, start)[states + 3 :]

        operands = [taken, *args, *or_zeros(given, carried, body.specs, args)]
        found = derive(backward, specs_of(operands))(*operands)
        return list(map(dict(zip(reached, found, strict=True)).get, wanted))

    return results, pull


@registers("vjp", "cond")
def _of_cond(args: Arrays, wanted: Sequence[int], params: Params) -> tuple[Arrays, Pull]:
    """Each branch gives its own residuals, and zeros in the place of the other's."""
    predicate, operands, count = args[0], args[1:], len(params["branches"][0].outputs)
    inputs = [position - 1 for position in wanted]
    halves = [split(branch, inputs, range(len(operands))) for branch in params["branches"]]
    kept = [half.forward.output_specs[count:] for half in halves]

    def forward(side: bool, *given: Array) -> Arrays:
        outputs, own = parted(halves[side].forward(*given), count)
        other = [zeros(spec) for spec in kept[not side]]
        return [*outputs, *other, *own] if side else [*outputs, *own, *other]

    results, residuals = parted(branched(predicate, forward, operands), count)

    def pull(cotangents: Derivatives, start: Mapping[int, Array] = {}) -> Derivatives:
        given, sources = nonzero(cotangents), cond.sources(len(args), count, params)
        reached = [i - 1 for i in wanted if i in start or any(sources[j] >> i & 1 for j in given)]

        def backward(side: bool, *arrays: Array) -> Arrays:
            at_hand, dys, totals, *stored = parted(
                arrays, len(operands), len(given), len(start), len(kept[0])
            )
            placed = dict(zip(given, dys, strict=True))
            running = {i - 1: total for i, total in zip(start, totals, strict=True)}
            return or_zeros(
                halves[side].pull(at_hand, stored[side], placed, running), reached, specs_of(at_hand)
            )

        found = branched(predicate, backward, [*operands, *given.values(), *start.values(), *residuals])
        return list(map(dict(zip(reached, found, strict=True)).get, inputs))

    return results, pull


@registers("vjp", "checkpoint")
def _of_checkpoint(args: Arrays, wanted: Sequence[int], params: Params) -> tuple[Arrays, Pull]:
    return checkpoint(*args, **params), functools.partial(_pull_checkpoint, params["body"], args, wanted)


def _pull_checkpoint(
    body: Function, args: Arrays, wanted: Sequence[int], cotangents: Derivatives
) -> Derivatives:
    """Another checkpoint, which runs `body` again and then its pullback."""
    given = nonzero(cotangents)
    reached = [i for i in wanted if any(body.sources[j] >> i & 1 for j in given)]

    def backward(*inputs: Array) -> Arrays:
        placed = dict(zip(given, inputs[body.arity :], strict=True))
        pull = vjp(body, inputs[: body.arity], reached)[1]
        parts = zip(reached, pull([*map(placed.get, range(len(body.outputs)))]), strict=True)
        return [zeros(body.specs[i]) if part is None else part for i, part in parts]

    if not reached:
        return [None] * len(wanted)
    operands = [*args, *given.values()]
    if (key := ("pullback", tuple(reached), tuple(given))) not in body.derived:
        body.derived[key] = derive(backward, specs_of(operands))
    return list(
        map(dict(zip(reached, checkpoint(*operands, body=body.derived[key]), strict=True)).get, wanted)
    )


@registers("pull", "checkpoint")
def _(cotangents: Derivatives, args: Arrays, wanted: Sequence[int], params: Params) -> Derivatives:
    return _pull_checkpoint(params["body"], args, wanted, cotangents)
