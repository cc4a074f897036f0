"""How loops, branches and callbacks become steps. Each function gives the places of a node's results."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from adinterface.extend import Node, Shape
from adinterface_native.compile.loops import Access, Branch, For, Loop, Step
from adinterface_native.compile.memory import spoils
from adinterface_native.graph.nodes import Compound

if TYPE_CHECKING:
    from adinterface_native.compile.lowering import Lowering

_LARGE_STATE = 256
_LONGEST_PERIOD = 4
_SHORT_BODY = 200


def _move(lowering: Lowering, nodes: list[Node], sources: list[Access], targets: list[Access]) -> None:
    """Copy each source to its target as if all at once: one may lie in the memory of another's target."""
    moves = [
        (node, source, target)
        for node, source, target in zip(nodes, sources, targets, strict=True)
        if not _is_same(source, target, node.shape)
    ]
    while moves:
        read = {source.buffer for _, source, _ in moves}
        blocked = [move for move in moves if move[2].buffer in read]
        for node, source, target in moves:
            if target.buffer not in read:
                lowering.copy(source, node.shape, target)
        if len(blocked) == len(moves):
            written = {target.buffer for _, _, target in moves}
            node, source, target = blocked.pop(next(i for i, m in enumerate(moves) if m[1].buffer in written))
            blocked.append((node, lowering.copy(source, node.shape, lowering.fresh(node)), target))
        moves = blocked


def _is_same(a: Access, b: Access, shape: Shape) -> bool:
    is_alike = all(n == 1 or i == j for n, i, j in zip(shape, a.strides, b.strides, strict=True))
    return is_alike and a[:2] == b[:2] and a.advance == b.advance


def _own(lowering: Lowering, operand: Node, node: Compound) -> Access | None:
    """The place of an operand, if the node's bodies may overwrite it."""
    buffer = lowering.place(operand).buffer
    if sum(lowering.place(arg).buffer is buffer for arg in node.args) > 1:
        return None
    place = lowering.reusable(operand, node)
    return place if place is not None and place.is_contiguous(operand.shape) else None


def _row(place: Access, level: int, node: Compound, first: int, period: int) -> Access:
    """The row of the array at `place` for the steps `first`, `first + period` and so on of a scan."""
    (step, *strides), offset = place.strides, place.offset
    if node.params["reverse"]:
        step, offset = -step, offset + step * (node.params["length"] - 1)
    return place._replace(offset=offset + first * step, strides=tuple(strides)).advancing(
        level, step * period
    )


def _period(lowering: Lowering, node: Compound) -> int:
    """After how many steps large states that take each other's memory are back in their own."""
    (body,), sources = node.bodies, {}
    for own, output in zip(body.inputs[: node.states], body.outputs, strict=False):
        while output in lowering.forms and lowering.forms[output].overwrites:
            output = output.args[0]
        if output is not own and output in body.inputs[: node.states] and own.size >= _LARGE_STATE:
            sources[own] = output
    longest = 1
    for state in sources:
        chain = [state]
        while chain[-1] in sources and sources[chain[-1]] not in chain:
            chain.append(sources[chain[-1]])
        longest = max(longest, len(chain))
    return longest if longest <= min(_LONGEST_PERIOD, node.params["length"]) else 1


def _is_worth_alternating(node: Compound, steps: list[Step], state: list[Access]) -> bool:
    """Whether each iteration ends by copying a large state that it could not make in place."""
    (body,), large = node.bodies, {place.buffer for place in state if place.buffer.size >= _LARGE_STATE}
    if node.params["length"] < 4 or len(body.nodes) > _SHORT_BODY or Compound in map(type, body.nodes):
        return False
    copies = [step for step in steps if type(step) is Loop and step.is_copy and step.write.buffer in large]
    return any(math.prod(c.extents) == c.write.buffer.size and spoils(steps, c) for c in copies)


def _start(lowering: Lowering, node: Compound) -> list[Access]:
    """The memory of a loop's state, holding its first value."""
    return [
        _own(lowering, start, node)
        or lowering.copy(lowering.place(start), start.shape, lowering.fresh(start))
        for start in node.operands[: node.states]
    ]


def scan(lowering: Lowering, node: Compound) -> list[Access]:
    """An iteration takes several steps if that spares copying the state from one place to another."""
    (body,), count, level = node.bodies, node.states, lowering.level
    state, ys = _start(lowering, node), [*map(lowering.fresh, node.results[count:])]
    stacks, outputs = [*map(lowering.place, node.operands[count:]), *ys], body.outputs[:count]

    def iteration(first: int, period: int) -> list[Step]:
        with lowering.holding([], level + 1) as steps:
            now = state
            for step in range(period):
                rows = [_row(place, level, node, first + step, period) for place in stacks]
                items, is_last = rows[: len(rows) - len(ys)], step == period - 1
                copies = list(zip(body.outputs[count:], rows[len(items) :], strict=True))
                now = lowering.block(body, [*now, *items], now, outputs, copies, state if is_last else None)
            _move(lowering, outputs, now, state)
        return steps

    period = _period(lowering, node)
    steps = iteration(0, period)
    if period == 1 and _is_worth_alternating(node, steps, state):
        period, steps = 2, iteration(0, 2)
    iterations, rest = divmod(node.params["length"], period)
    lowering.steps.append(For(iterations, level, [steps]))
    if rest:
        lowering.steps.append(For(rest, level, [iteration(iterations * period, 1)]))
    return [*state, *ys]


def while_loop(lowering: Lowering, node: Compound) -> list[Access]:
    (body,), state = node.bodies, _start(lowering, node)
    with lowering.holding([], lowering.level) as steps:
        _move(lowering, body.outputs, lowering.block(body, state, state, body.outputs, (), state), state)
    lowering.steps.append(Branch(state[:1], [steps], repeats=True))
    return state


def cond(lowering: Lowering, node: Compound) -> list[Access]:
    owned = [place for operand in node.operands if (place := _own(lowering, operand, node)) is not None]
    inputs, blocks, ends = [lowering.place(operand) for operand in node.operands], [], []
    for body in node.bodies:
        with lowering.holding([], lowering.level) as steps:
            ends.append(lowering.block(body, inputs, owned, body.outputs))
        blocks.append(steps)
    # A result that a branch leaves in the memory of an operand stays there.
    spare, places = {place.buffer for place in owned}, []
    for result, *found in zip(node.results, *ends, strict=True):
        kept = [p for p in found if p.buffer in spare and p.covers(result.shape)]
        places.append(kept[0] if kept else lowering.fresh(result))
        spare.discard(places[-1].buffer)
    for steps, found in zip(blocks, ends, strict=True):
        with lowering.holding(steps, lowering.level):
            _move(lowering, node.results, found, places)
    lowering.steps.append(Branch([lowering.place(node.args[0])], blocks[::-1]))
    return places


def callback(lowering: Lowering, node: Compound) -> list[Access]:
    return lowering.call(node.params["host"], {}, node.operands, node.results)


FLOWS = {"scan": scan, "while_loop": while_loop, "cond": cond, "callback": callback}
