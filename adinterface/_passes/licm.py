"""Loop-invariant code motion (LICM): what does not vary from one iteration to the next is computed once."""

from __future__ import annotations

from collections.abc import Callable

from adinterface._ir.control import scan
from adinterface._ir.function import Function, function_of
from adinterface._ir.nodes import Node
from adinterface._ir.operation import Arrays, parted, rows_of, specs_of
from adinterface._ir.recorder import record
from adinterface._libraries import Array
from adinterface._passes.cse import ValueNumbering


def _is_hoisted(node: Node) -> bool:
    # A broadcast costs nothing where it is read, and a pass over memory if it is stored.
    return not node.depth and node.name not in ("constant", "broadcast_to")


def hoisted_scan(
    body: Function, state: Arrays, xs: Arrays, captured: Arrays, length: int, reverse: bool = False
) -> list[Array]:
    """`scan`, after CSE and LICM of its body, and without the arguments that it leaves unread.

    A repeat in the body would have a residual and a running total of its own, once it is differentiated.
    """
    args, states, end = [*state, *xs, *captured], len(state), len(state) + len(xs)
    moving = [i for i in range(states) if body.outputs[i] != i]
    varying = {*moving, *range(states, end)}
    inputs = [Node("input", *spec, depth=int(i in varying)) for i, spec in enumerate(body.input_specs)]
    outputs = ValueNumbering(depth=1).inline(body, inputs)
    outputs = [*(outputs[i] for i in moving), *outputs[states:]]
    if not outputs:
        return list(state)
    rows = set(inputs[states:end])
    inner, read = function_of(
        [inputs[i] for i in moving], outputs, lambda node: node in rows or _is_hoisted(node)
    )
    # The items keep their order, so that scans which differ only in their data get equal bodies.
    order = sorted(range(len(read)), key=lambda i: (read[i] not in rows, read[i].number))
    inner = inner.cut([*range(len(moving)), *(len(moving) + i for i in order)], inner.outputs)
    items, hoisted = parted([read[i] for i in order], len(rows.intersection(read)))
    given = dict(zip(inputs, args, strict=True))
    prologue, steady = function_of([], hoisted, given.__contains__)
    found = scan(
        *(args[i] for i in moving),
        *(given[node] for node in items),
        *prologue(*(given[node] for node in steady)),
        body=inner,
        length=length,
        states=len(moving),
        items=len(items),
        reverse=reverse,
    )
    last = dict(zip(moving, found, strict=False))
    return [*(last.get(i, array) for i, array in enumerate(state)), *found[len(moving) :]]


def scanned(
    step: Callable[..., Arrays], state: Arrays, xs: Arrays, length: int, reverse: bool = False
) -> list[Array]:
    """A scan of `step(*state, *rows)`, which may close over traced arrays."""
    body, captured = record(step, [*specs_of(state), *rows_of(xs)])
    return hoisted_scan(body, state, xs, captured, length, reverse)
