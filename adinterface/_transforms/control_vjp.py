"""The VJP of each operation of control flow, derived once as more operations of the same kind."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from adinterface._ir.building import branched, looped
from adinterface._ir.control import checkpoint, cond, scan, while_loop
from adinterface._ir.function import Function
from adinterface._ir.operation import (
    Arrays,
    Derivatives,
    Pull,
    grouped,
    nonzero,
    or_zeros,
    parted,
    picked,
    specs_of,
)
from adinterface._ir.primitive import Params, zeros
from adinterface._ir.recorder import derive
from adinterface._ir.rules import registers
from adinterface._libraries import Array
from adinterface._passes.licm import hoisted_scan, scanned
from adinterface._primitives.elementwise import cast, widened
from adinterface._primitives.indexed import row, with_row
from adinterface._primitives.shapes import broadcast_to
from adinterface._transforms.partial_eval import split
from adinterface._transforms.vjp import vjp

# The states that reversing a while loop keeps at one time. With 16, it takes each step twice more up to 153
# steps, three times up to 969, and four times up to 4,845.
_KEPT = 16
_REACH = np.array([[min(math.comb(kept + r, r), 2**31 - 1) for r in range(32)] for kept in range(_KEPT + 1)])
"""How many steps can be reversed with so many free places, taking none more than so many times again."""


def _running(start: Mapping[int, Array], summed: Sequence[int], body: Function, near: Arrays = ()) -> Arrays:
    """The totals to which every step of a loop adds. Half precision is summed in float32."""
    return [widened(total, False) for total in or_zeros(start, summed, body.specs, near)]


@registers("vjp", "scan")
def _of_scan(args: Arrays, wanted: Sequence[int], params: Params) -> tuple[Arrays, Pull]:
    """The forward scan also stacks residuals, and the backward one runs through them the other way."""
    body, states, length, reverse = (params[name] for name in ("body", "states", "length", "reverse"))
    state, xs, captured = parted(args, states, params["items"])
    end, (active, _) = states + len(xs), scan.active(wanted, params)
    halves = split(body, active, range(states, body.arity))
    results, residuals = parted(
        hoisted_scan(halves.forward, state, xs, captured, length, reverse), len(body.outputs)
    )

    def pull(cotangents: Derivatives, start: Mapping[int, Array] = {}) -> Derivatives:
        given = nonzero(cotangents)
        reached = scan.reached(active, given, params)
        carried, summed = [i for i in reached if i < states], [i for i in reached if i >= end]
        by_rows, rows = [i for i in reached if states <= i < end], [j for j in given if j >= states]

        def step(*inputs: Array) -> Arrays:
            derivatives, items, kept = parted(inputs, len(carried) + len(summed) + len(rows), len(xs))
            dstate, totals, dys = grouped(derivatives, carried, summed, rows)
            parts = halves.pull([*items, *captured], kept, dstate | dys, totals)
            return or_zeros(parts, [*carried, *summed, *by_rows], body.specs)

        near = [*given.values(), *args]
        first = [*or_zeros(given, carried, body.specs, near), *_running(start, summed, body, near)]
        found = scanned(step, first, [*(given[j] for j in rows), *xs, *residuals], length, not reverse)
        parts = dict(zip([*carried, *summed, *by_rows], found, strict=True))
        for i in summed:
            parts[i] = cast(parts[i], start.get(i, args[i]).dtype)
        for i in start.keys() - summed:
            parts[i] = start[i] + parts[i] if i in parts else start[i]
        return list(map(parts.get, wanted))

    return results, pull


@registers("vjp", "while_loop")
def _of_while(args: Arrays, wanted: Sequence[int], params: Params) -> tuple[Arrays, Pull]:
    """The number of steps is not known in advance, so the pullback finds each state again from a few that it
    keeps, on the binomial schedule. Its memory is fixed, and its time follows the steps taken."""
    body = params["body"]
    states, zero = len(body.outputs), np.zeros((), np.int64)
    active, _ = while_loop.active(wanted, params)
    counting = derive(
        lambda *inputs: [*body(*inputs[:states], *inputs[states + 1 :]), inputs[states] + 1],
        specs_of([*args[:states], zero, *args[states:]]),
    )
    *results, taken = while_loop(*args[:states], zero, *args[states:], body=counting)

    def pull(cotangents: Derivatives) -> Derivatives:
        given = nonzero(cotangents)
        reached = while_loop.reached(active, given, params)
        carried, summed = [i for i in reached if i < states], [i for i in reached if i >= states]

        def backward(taken: Array, *inputs: Array) -> Arrays:
            first, captured, dstate = parted(inputs, states, body.arity - states)

            def advance(end: Array, top: Array, marks: Array, *stacks: Array) -> Arrays:
                """Keep one more state, on the way from the last one kept to the step before `end`."""
                mark, free = row(marks, top), _KEPT - top
                again = np.sum(row(_REACH, free) < end - mark)
                stride = np.clip(-((mark - end) * again // (free + again)), 1, end - mark - 1)
                _, *state = looped(
                    lambda left, *_: left > 0,
                    lambda left, *state: [left - 1, *body(*state, *captured)],
                    [stride, *(row(stack, top) for stack in stacks)],
                )
                pairs = zip([marks, *stacks], [mark + stride, *state], strict=True)
                return [end, top + 1, *(with_row(stack, new, top + 1) for stack, new in pairs)]

            def retreat(*inputs: Array) -> Arrays:
                kept, derivatives = parted(inputs, states + 3)
                end, top, marks, *stacks = looped(
                    lambda end, top, marks, *_: row(marks, top) < end - 1, advance, kept
                )
                _, pull_step = vjp(body, [*(row(s, top) for s in stacks), *captured], active)
                parts = pull_step.by_position(*grouped(derivatives, carried, summed))
                return [end - 1, top - 1, marks, *stacks, *or_zeros(parts, reached, body.specs)]

            stacks = [broadcast_to(array, shape=(_KEPT + 1, *array.shape)) for array in [zero, *first]]
            start = [taken, zero, *stacks, *dstate, *_running({}, summed, body)]
            found = looped(lambda end, *_: end > 0, retreat, start)[states + 3 :]
            return [cast(part, body.specs[i].dtype) for i, part in zip(reached, found, strict=True)]

        operands = [taken, *args, *or_zeros(given, carried, body.specs, args)]
        return picked(derive(backward, specs_of(operands))(*operands), reached, wanted)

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
        given = nonzero(cotangents)
        reached = sorted(i - 1 for i in {*start, *cond.reached(wanted, given, params)})

        def backward(side: bool, *arrays: Array) -> Arrays:
            at_hand, derivatives, *stored = parted(
                arrays, len(operands), len(given) + len(start), len(kept[0])
            )
            parts = halves[side].pull(
                at_hand, stored[side], *grouped(derivatives, given, (i - 1 for i in start))
            )
            return or_zeros(parts, reached, at_hand)

        found = branched(predicate, backward, [*operands, *given.values(), *start.values(), *residuals])
        return picked(found, reached, inputs)

    return results, pull


@registers("pull", "checkpoint")
def _pull_checkpoint(
    cotangents: Derivatives, args: Arrays, wanted: Sequence[int], params: Params
) -> Derivatives:
    """Another checkpoint, which runs the body again and then its pullback."""
    body, given = params["body"], nonzero(cotangents)
    reached, operands = checkpoint.reached(wanted, given, params), [*args, *given.values()]

    def backward(*inputs: Array) -> Arrays:
        (dys,), (_, pull) = grouped(inputs[body.arity :], given), vjp(body, inputs[: body.arity], reached)
        return or_zeros(pull.by_position(dys, {}), reached, body.specs)

    if not reached:
        return [None] * len(wanted)
    again = body.kept(
        ("pullback", tuple(reached), tuple(given)), lambda: derive(backward, specs_of(operands))
    )
    return picked(checkpoint(*operands, body=again), reached, wanted)


@registers("vjp", "checkpoint")
def _of_checkpoint(args: Arrays, wanted: Sequence[int], params: Params) -> tuple[Arrays, Pull]:
    return checkpoint(*args, **params), lambda cotangents: _pull_checkpoint(cotangents, args, wanted, params)
