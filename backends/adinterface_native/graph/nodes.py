"""The IR as lowering reads it: nodes in order, with bodies inlined so that they read outer nodes directly.

A constant's `value` is in C order.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from adinterface.extend import Node, Params


def unbroadcast(node: Node) -> Node:
    return node.args[0] if node.name == "broadcast_to" else node


def is_host_constant(node: Node) -> bool:
    return type(node.value) is np.ndarray


def is_number(node: Node, number: float) -> bool:
    """Whether every element of a node is known to be `number`."""
    core = unbroadcast(node)
    return is_host_constant(core) and not core.shape and bool(core.value == number)


def reached(
    roots: Iterable[Node], needs: Callable[[Node], Iterable[Node]], most: float = math.inf
) -> set[Node]:
    """Some nodes and all that they need. The search ends early once it has more than `most`."""
    found, pending = set[Node](), list(roots)
    while pending and len(found) <= most:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += needs(node)
    return found


class Compound(Node):
    """A "scan", a "while_loop", a "cond" or a "callback". It has no value, but a node for each result.

    The `operands` match each body's inputs, and the `results` its outputs. The first `states` of all four are
    carried from one iteration to the next, and a scan's other operands are read by rows. A cond's predicate
    is its first argument. In a finished graph, `args` has the operands and all else that the bodies read from
    outside.
    """

    __slots__ = "bodies", "operands", "results", "states"

    def __init__(
        self, name: str, operands: Sequence[Node], bodies: list[Graph], params: Params, states: int = 0
    ):
        super().__init__(name, (), np.dtype(bool), None, (), params)
        self.operands, self.bodies, self.states = list(operands), bodies, states
        self.results: list[Node] = []


@dataclass
class Graph:
    """`nodes` are all that `outputs` need but the inputs, each after its arguments."""

    inputs: list[Node]
    nodes: list[Node]
    outputs: list[Node]

    def all_nodes(self) -> Iterator[Node]:
        """Its nodes, and those of every body within it."""
        for node in self.nodes:
            yield node
            for body in node.bodies if type(node) is Compound else ():
                yield from body.all_nodes()
