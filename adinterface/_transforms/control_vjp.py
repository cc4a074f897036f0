"""The derivatives of each operation of control flow, derived once as more operations of the same kind."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from adinterface._core import transforms
from adinterface._core.transforms import zeros
from adinterface._ir.function import Function
from adinterface._ir.operation import Operation, Pull, bits_of, positions_in
from adinterface._ir.primitive import Params
from adinterface._ir.recorder import derive
from adinterface._libraries import Array, Spec
from adinterface._primitives.indexed import slice_at, update_at
from adinterface._primitives.shapes import Region
from adinterface._transforms.building import (
    Arrays,
    Derivatives,
    branched,
    looped,
    parted,
    scanned,
    specs_of,
    tidy_scan,
)
from adinterface._transforms.partial_eval import split

# The states that reversing a while loop keeps at one time. With 16, it takes each step twice more up to 153
# steps, three times up to 969, and four times up to 4,845.
_KEPT = 16
_REACH = np.array([[min(math.comb(kept + r, r), 2**31 - 1) for r in range(32)] for kept in range(_KEPT + 1)])
"""How many steps can be reversed with so many free places, taking none more than so many times again."""


def _given(cotangents: Derivatives) -> dict[int, Array]:
    return {j: dy for j, dy in enumerate(cotangents) if dy is not None}


def _active(body: Function, states: int, wanted: Sequence[int]) -> list[int]:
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


def _filled(
    parts: Mapping[int, Array], positions: Sequence[int], specs: Sequence[Spec], near: Arrays = ()
) -> list[Array]:
    return [parts[i] if i in parts else zeros(specs[i], *near) for i in positions]


def of_scan(scan: Operation, args: Arrays, wanted: Sequence[int], params: Params) -> tuple[Arrays, Pull]:
    """The forward scan also stacks residuals, and the backward one runs through them the other way."""
    body, states, length, reverse = (params[name] for name in ("body", "states", "length", "reverse"))
    state, xs, captured = parted(args, states, params["items"])
    end, active = states + len(xs), _active(body, states, wanted)
    halves = split(body, active, range(states, body.arity))
    results, residuals = parted(
        tidy_scan(scan, halves.forward, state, xs, captured, length, reverse), len(body.outputs)
    )

    def pull(cotangents: Derivatives, start: Mapping[int, Array] = {}) -> Derivatives:
        given = _given(cotangents)
        reached = _reached(body, states, active, list(given))
        carried, summed = [i for i in reached if i < states], [i for i in reached if i >= end]
        stacked, rows = [i for i in reached if states <= i < end], [j for j in given if j >= states]

        def step(*inputs: Array) -> Arrays:
            dstate, totals, dys, items, kept = parted(inputs, len(carried), len(summed), len(rows), len(xs))
            placed = dict(zip([*carried, *rows], [*dstate, *dys], strict=True))
            parts = halves.pull([*items, *captured], kept, placed, dict(zip(summed, totals, strict=True)))
            return _filled(parts, [*carried, *summed, *stacked], body.specs)

        near = [*given.values(), *args]
        first = [*_filled(given, carried, body.specs, near), *_filled(start, summed, body.specs, near)]
        found = scanned(scan, step, first, [*(given[j] for j in rows), *xs, *residuals], length, not reverse)
        parts = dict(zip([*carried, *summed, *stacked], found, strict=True))
        for i in start.keys() - summed:
            parts[i] = start[i] + parts[i] if i in parts else start[i]
        return list(map(parts.get, wanted))

    return results, pull


def _row(stack: Array, position: Array) -> Array:
    return slice_at(stack, position, region=Region.along(stack.shape, 0, 0), axes=(0,))


def _with_row(stack: Array, row: Array, position: Array) -> Array:
    return update_at(stack, row, position, region=Region.along(stack.shape, 0, 0), axes=(0,))


def of_while(loop: Operation, args: Arrays, wanted: Sequence[int], params: Params) -> tuple[Arrays, Pull]:
    """The number of steps is not known in advance, so the pullback finds each state again from a few that it
    keeps, on the binomial schedule. Its memory is fixed, and its time follows the steps taken."""
    body = params["body"]
    states, zero = len(body.outputs), np.zeros((), np.int64)
    active = _active(body, states, wanted)
    counting = derive(
        lambda *inputs: [*body(*inputs[:states], *inputs[states + 1 :]), inputs[states] + 1],
        specs_of([*args[:states], zero, *args[states:]]),
    )
    *results, taken = loop(*args[:states], zero, *args[states:], body=counting)

    def pull(cotangents: Derivatives) -> Derivatives:
        given = _given(cotangents)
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
                    loop,
                    lambda left, *_: left > 0,
                    lambda left, *state: [left - 1, *body(*state, *captured)],
                    [stride, *(_row(stack, top) for stack in stacks)],
                )
                pairs = zip([marks, *stacks], [mark + stride, *state], strict=True)
                return [end, top + 1, *(_with_row(stack, row, top + 1) for stack, row in pairs)]

            def retreat(*inputs: Array) -> Arrays:
                kept, dstate, totals = parted(inputs, states + 3, len(carried))
                end, top, marks, *stacks = looped(
                    loop, lambda end, top, marks, *_: _row(marks, top) < end - 1, advance, kept
                )
                _, pull_step = transforms.linearise(
                    body, [*(_row(s, top) for s in stacks), *captured], active
                )
                placed = dict(zip(carried, dstate, strict=True))
                parts = pull_step(
                    [placed.get(j) for j in range(states)],
                    dict(zip(reached[len(carried) :], totals, strict=True)),
                )
                found = {i: part for i, part in zip(active, parts, strict=True) if part is not None}
                return [end - 1, top - 1, marks, *stacks, *_filled(found, reached, body.specs)]

            stacks = [transforms.stacked(array, False, _KEPT + 1) for array in [zero, *first]]
            start = [
                taken,
                zero,
                *stacks,
                *_filled(dict(zip(carried, dstate, strict=True)), reached, body.specs),
            ]
            return looped(loop, lambda end, *_: end > 0, retreat, start)[states + 3 :]

        operands = [taken, *args, *_filled(given, carried, body.specs, args)]
        found = derive(backward, specs_of(operands))(*operands)
        return list(map(dict(zip(reached, found, strict=True)).get, wanted))

    return results, pull


def of_cond(cond: Operation, args: Arrays, wanted: Sequence[int], params: Params) -> tuple[Arrays, Pull]:
    """Each branch gives its own residuals, and zeros in the place of the other's."""
    predicate, operands, count = args[0], args[1:], len(params["branches"][0].outputs)
    inputs = [position - 1 for position in wanted]
    halves = [split(branch, inputs, range(len(operands))) for branch in params["branches"]]
    kept = [half.forward.output_specs[count:] for half in halves]

    def forward(side: bool, *given: Array) -> Arrays:
        outputs, own = parted(halves[side].forward(*given), count)
        other = [zeros(spec) for spec in kept[not side]]
        return [*outputs, *other, *own] if side else [*outputs, *own, *other]

    results, residuals = parted(branched(cond, predicate, forward, operands), count)

    def pull(cotangents: Derivatives, start: Mapping[int, Array] = {}) -> Derivatives:
        given, sources = _given(cotangents), cond.sources(len(args), count, params)
        reached = [i - 1 for i in wanted if i in start or any(sources[j] >> i & 1 for j in given)]

        def backward(side: bool, *arrays: Array) -> Arrays:
            at_hand, dys, totals, *stored = parted(
                arrays, len(operands), len(given), len(start), len(kept[0])
            )
            placed = dict(zip(given, dys, strict=True))
            running = {i - 1: total for i, total in zip(start, totals, strict=True)}
            return _filled(
                halves[side].pull(at_hand, stored[side], placed, running), reached, specs_of(at_hand)
            )

        found = branched(cond, predicate, backward, [*operands, *given.values(), *start.values(), *residuals])
        return list(map(dict(zip(reached, found, strict=True)).get, inputs))

    return results, pull


def of_checkpoint(
    checkpoint: Operation, body: Function, args: Arrays, wanted: Sequence[int], cotangents: Derivatives
) -> Derivatives:
    """Another checkpoint, which runs `body` again and then its pullback."""
    given = _given(cotangents)
    reached = [i for i in wanted if any(body.sources[j] >> i & 1 for j in given)]

    def backward(*inputs: Array) -> Arrays:
        placed = dict(zip(given, inputs[body.arity :], strict=True))
        pull = transforms.linearise(body, inputs[: body.arity], reached)[1]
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


def pushed(body: Function, args: Arrays, tangents: Derivatives) -> Derivatives:
    """The tangents of a function's outputs."""
    given = _given(tangents)
    moving = [j for j, bits in enumerate(body.sources) if bits & bits_of(given)]

    def forward(*inputs: Array) -> Arrays:
        pull = transforms.linearise(body, inputs[: body.arity], list(given))[1]
        found = transforms.push_by_transposing(pull, body.output_specs, inputs[body.arity :])
        return _filled(_given(found), moving, body.output_specs)

    operands = [*args, *given.values()]
    found = derive(forward, specs_of(operands))(*operands)
    return list(map(dict(zip(moving, found, strict=True)).get, range(len(body.outputs))))


def pushed_through_while(loop: Operation, body: Function, args: Arrays, tangents: Derivatives) -> Derivatives:
    """The tangents of a while loop's results, by a loop that carries them beside the state."""
    states, given = len(body.outputs), _given(tangents)
    carried = [i for i in _active(body, states, list(given)) if i < states]

    def step(*inputs: Array) -> Arrays:
        now, moved = (
            [*inputs[:states], *args[states:]],
            given | dict(zip(carried, inputs[states:], strict=True)),
        )
        after = pushed(body, now, [*map(moved.get, range(body.arity))])
        return [*body(*now), *_filled(_given(after), carried, body.specs)]

    start = [*args[:states], *_filled(given, carried, body.specs, args)]
    found = looped(loop, lambda goes_on, *_: goes_on, step, start)[states:]
    return list(map(dict(zip(carried, found, strict=True)).get, range(states)))
