"""Common subexpression elimination (CSE), by value numbering: asking twice for a node gives the same node.

Operations are never shared, since a callback need not give the same answer twice, and a checkpoint is there
to be computed again.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import Any

from adinterface._ir.function import Function
from adinterface._ir.nodes import NO_PARAMS, Application, Node
from adinterface._ir.operation import Operation
from adinterface._ir.primitive import PRIMITIVES, Params, Primitive
from adinterface._libraries import Array, Spec

# CSE spoils exact repeats, so it comes first only for a long function that it shortens this many times.
_LONG, _SHORTENING = 1000, 4


class ValueNumbering:
    """Builds a graph that computes nothing twice, nor inside a body that it need not be in.

    A subclass may rewrite each new node.
    """

    largest = math.inf
    """A result that is larger than this and than its arguments stays in its loop."""

    def __init__(self, depth: int = 0) -> None:
        """`depth` is how many bodies are open."""
        self.depth = depth
        self._known: dict[Hashable, Node] = {}

    def rewritten(self, node: Node) -> Node | None:
        """A cheaper node with the values of a new one, or `None`."""
        return None

    def place(self, node: Node) -> None:
        """Put a new node into the outermost body that has all its arguments."""
        if self.depth:
            limit = max(self.largest, *(arg.size for arg in node.args))
            is_large = node.name != "broadcast_to" and node.size > limit
            node.depth = self.depth if is_large else max(arg.depth for arg in node.args)

    def __call__(self, name: str, *args: Node, **params: Any) -> Node:
        return self.apply(PRIMITIVES[name], args, params)

    def apply(
        self, primitive: Primitive, args: Sequence[Node], params: Params, spec: Spec | None = None
    ) -> Node:
        key = (primitive, *args, *params.items()) if params else (primitive, *args)
        node = self._known.get(key)
        if node is None:
            shape, dtype = spec or primitive.abstract(*args, **params)
            made = Node(primitive.name, shape, dtype, primitive, tuple(args), params or NO_PARAMS)
            node = self._known[key] = self.rewritten(made) or made
            if node is made:
                self.place(node)
        return node

    def constant(self, value: Array) -> Node:
        if (key := id(value)) not in self._known:
            self._known[key] = Node("constant", value.shape, value.dtype)
            self._known[key].value = value
        return self._known[key]

    def operate(
        self, operation: Operation, args: Sequence[Node], params: Params, specs: Sequence[Spec]
    ) -> list[Node]:
        return Application(operation, args, params, specs, self.depth).new_results()

    def inline(self, function: Function, inputs: Sequence[Node]) -> list[Node]:
        """Add the steps of a function, and give its outputs."""
        nodes, specs = function.slots(inputs), function.specs
        for slot, array in function.constants.items():
            nodes[slot] = self.constant(array)
        for step, slots, params, results in function.steps:
            args = [nodes[slot] for slot in slots]
            if isinstance(step, Operation):
                place = slice(results[0], results[-1] + 1)
                nodes[place] = self.operate(step, args, params, specs[place])
            else:
                nodes[results[0]] = self.apply(step, args, params, specs[results[0]])
        return [nodes[slot] for slot in function.outputs]


def first_copies(function: Function) -> dict[int, int]:
    """For each constant that equals an earlier one bit for bit, the slot of that one."""
    seen: dict[Hashable, int] = {}
    copies = {}
    for slot, array in function.constants.items():
        data = array.tobytes()
        first = seen.setdefault((function.specs[slot], hash(data)), slot)
        if first != slot and function.constants[first].tobytes() == data:
            copies[slot] = first
    return copies


def early_cse(function: Function) -> Function:
    """The function with each value computed once, or itself if that would leave most of its steps.

    This is for a recursion, say, before rerolling. It makes no nodes, since it nearly always gives up.
    """
    if len(function.steps) < _LONG:
        return function
    same, steps = list(range(len(function.specs))), []
    known: dict[Hashable, int] = {}
    for slot, first in first_copies(function).items():
        same[slot] = first
    for step in function.steps:
        args, slot = tuple([same[arg] for arg in step.args]), step.results[0]
        if not isinstance(step.operation, Operation):
            same[slot] = known.setdefault((step.operation, args, *step.params.items()), slot)
        if same[slot] == slot:
            steps.append((step, args))
            if _SHORTENING * len(steps) > len(function.steps):
                return function
    outputs = [same[slot] for slot in function.outputs]
    shared = [step._replace(args=args) for step, args in steps]
    whole = Function(function.arity, function.specs, function.constants, shared, outputs)
    return whole.cut(range(function.arity), outputs)
