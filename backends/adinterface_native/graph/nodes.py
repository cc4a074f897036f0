"""A program as a list of nodes, some of which hold programs of their own."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import numpy as np

from adinterface.extend import Primitive
from adinterface_native.trace.tracers import Params

Shape = tuple[int, ...]

NO_PARAMS: Params = MappingProxyType({})


def real_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype of the real part."""
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


class Node:
    """An "input", a "constant" with a C-ordered `value`, a "result" of a `Compound`, or a primitive applied.

    `depth` counts the bodies around it. A body reads the nodes of those around it directly.
    """

    __slots__ = "args", "depth", "dtype", "name", "params", "primitive", "shape", "size", "value"

    def __init__(
        self,
        name: str,
        shape: Shape,
        dtype: np.dtype[Any],
        primitive: Primitive | None = None,
        args: tuple[Node, ...] = (),
        params: Params = NO_PARAMS,
        depth: int = 0,
    ) -> None:
        self.name = name
        self.shape = shape
        self.dtype = dtype
        self.primitive = primitive
        self.args = args
        self.params = params
        self.depth = depth
        self.size = math.prod(shape)
        self.value: Any = None

    def __repr__(self) -> str:
        return f"<{self.name} {self.dtype}{list(self.shape)}>"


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
    carried from turn to turn, and a scan's other operands are read by rows. A cond's predicate is its first
    argument. In a finished graph, `args` has the operands and all else that the bodies read from outside.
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
