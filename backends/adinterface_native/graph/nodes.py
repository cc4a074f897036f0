"""The IR as lowering reads it: nodes in order, with bodies inlined so that they read outer nodes directly.

A constant's `value` is in C order.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from adinterface.extend import NO_PARAMS, Node, Params


def unbroadcast(node: Node) -> Node:
    return node.args[0] if node.name == "broadcast_to" else node


def is_host_constant(node: Node) -> bool:
    return type(node.value) is np.ndarray


def is_number(node: Node, number: float) -> bool:
    """Whether every element of a node is known to be `number`."""
    core = unbroadcast(node)
    return is_host_constant(core) and not core.shape and bool(core.value == number)


class Compound(Node):
    """A "scan", a "while_loop", a "cond" or a "callback". It has no value, but a node for each result.

    The `operands` match each body's inputs, and the `results` its outputs. The first `states` of all four are
    carried from one iteration to the next, and a scan's other operands are read by rows. A cond's predicate
    is its first argument. In a finished graph, `args` has the operands and all else that the bodies read from
    outside.
    """

    __slots__ = "bodies", "operands", "results", "states"

    def __init__(
        self,
        name: str,
        operands: Sequence[Node],
        bodies: Sequence[Graph],
        params: Params = NO_PARAMS,
        *,
        states: int = 0,
        args: tuple[Node, ...] = (),
    ) -> None:
        super().__init__(name, (), np.dtype(bool), None, args, params)
        self.operands, self.bodies, self.states = list(operands), list(bodies), states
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
