"""The IR while it is open: a graph of nodes, each of which points to those that it is computed from.

Tracing and rewriting work on nodes, since a node can be added without touching the others. `Function` is the
same program closed over its inputs and numbered, which is the form that is stored, compared and walked.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from adinterface._ir.operation import Operation
from adinterface._ir.primitive import Params, Primitive
from adinterface._libraries import Array, DType, Shape, Spec

NO_PARAMS: Params = MappingProxyType({})
next_number = itertools.count().__next__


class Node:
    """An array that a program is given or computes.

    Attributes:
        name: That of its primitive; or "input", "constant", "captured", or "result" of an `Application`.
        args: The nodes that it is computed from. While `f` is traced, a constant is just its array.
        value: A constant's array, or the traced array of another backend that was captured.
        number: Its age. It is higher than those of its arguments, so sorting by it gives an order to run in.
        depth: How many loops and branches are around it, in a graph whose bodies read outer nodes directly.
    """

    __slots__ = "args", "depth", "dtype", "name", "number", "params", "primitive", "shape", "size", "value"

    def __init__(
        self,
        name: str,
        shape: Shape,
        dtype: DType,
        primitive: Primitive | None = None,
        args: tuple[Node, ...] = (),
        params: Params = NO_PARAMS,
        depth: int = 0,
    ) -> None:
        self.name = name
        self.shape = shape
        self.dtype = dtype
        self.size = math.prod(shape)
        self.primitive = primitive
        self.args = args
        self.params = params
        self.value: Any = None
        self.number = next_number()
        self.depth = depth

    def __repr__(self) -> str:
        return f"<{self.name} {self.dtype}{list(self.shape)}>"


class Application(Node):
    """An operation applied to arguments. It has no value itself, but a node for each of its results."""

    __slots__ = "operation", "specs"

    def __init__(
        self, operation: Operation, args: Sequence[Any], params: Params, specs: Sequence[Spec], depth: int = 0
    ) -> None:
        super().__init__(operation.name, (), np.dtype(bool), None, tuple(args), params, depth)
        self.operation, self.specs = operation, specs

    def new_results(self) -> list[Node]:
        """The nodes of its results. It does not keep them, so a graph has no cycle for Python to collect."""
        return [
            Node("result", shape, dtype, None, (self,), {"position": position}, self.depth)
            for position, (shape, dtype) in enumerate(self.specs)
        ]


def inputs_like(specs: Sequence[Any], depth: int = 0) -> list[Node]:
    return [Node("input", spec.shape, spec.dtype, depth=depth) for spec in specs]


def applied(
    operation: Primitive | Operation, args: Sequence[Any], params: Params, specs: Sequence[Spec]
) -> list[Node]:
    """The nodes for the results of a primitive or an operation, whose shapes and dtypes are known."""
    if isinstance(operation, Primitive):
        return [Node(operation.name, *specs[0], operation, tuple(args), params)]
    return Application(operation, args, params, specs).new_results()


def live(
    outputs: Sequence[Any], is_outside: Callable[[Node], bool]
) -> tuple[list[Node], list[Node], list[Array]]:
    """What some outputs need: the nodes in the order to run them, those that lie outside, and bare arrays."""
    inside: list[Node] = []
    outside: list[Node] = []
    arrays: dict[int, Array] = {}
    seen, pending = set[Node](), list(outputs)[::-1]
    while pending:
        value = pending.pop()
        if not isinstance(value, Node):
            arrays[id(value)] = value
        elif value not in seen:
            seen.add(value)
            if is_outside(value):
                outside.append(value)
            else:
                inside.append(value)
                pending += value.args
    inside.sort(key=operator.attrgetter("number"))
    return inside, outside, list(arrays.values())
