"""Recording: a program as a list of nodes, with repeated and dead work removed."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from adinterface.extend import Primitive, Value, Values, ValuesMap
from adinterface_native._tracing import Params, Trace, Tracer


@dataclass(eq=False, slots=True)
class Node:
    """An input (no primitive, no value), a constant (a value), or a primitive applied to other nodes."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    primitive: Primitive | None = None
    args: tuple[Node, ...] = ()
    params: Params = field(default_factory=dict)
    value: Any = None


@dataclass
class Graph:
    """`nodes` are the constants and applications that `outputs` need, each after its arguments."""

    inputs: list[Node]
    nodes: list[Node]
    outputs: list[Node]


class _Recorder(Trace):
    def __init__(self) -> None:
        super().__init__()
        self.nodes: list[Node] = []
        self.known: dict[Hashable, Tracer] = {}

    def add(self, node: Node) -> Tracer:
        self.nodes.append(node)
        return Tracer(self, None, len(self.nodes) - 1, node.shape, node.dtype)

    def lift(self, value: Value) -> Tracer:
        if type(value) is Tracer:
            return value
        is_small = isinstance(value, np.ndarray | np.generic) and value.size <= 16
        key = (value.dtype, value.shape, value.tobytes()) if is_small else id(value)
        if key not in self.known:
            self.known[key] = self.add(Node(value.shape, value.dtype, value=value))
        return self.known[key]

    def process(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Value:
        if primitive.name == "stop_gradient":
            return args[0]
        indices = tuple(self.lift(arg).index for arg in args)
        key = primitive, indices, *params.items()
        if key not in self.known:
            shape, dtype = primitive.abstract(*args, **params)
            self.known[key] = self.add(
                Node(shape, dtype, primitive, tuple(self.nodes[i] for i in indices), params)
            )
        return self.known[key]


def record(function: ValuesMap, examples: Values) -> Graph:
    """Trace `function` on inputs of the shapes and dtypes of `examples`."""
    recorder = _Recorder()
    inputs = [recorder.add(Node(example.shape, example.dtype)) for example in examples]
    outputs = [recorder.nodes[recorder.lift(value).index] for value in function(inputs)]
    needed = set(outputs)
    for node in reversed(recorder.nodes):
        if node in needed:
            needed.update(node.args)
    nodes = [node for node in recorder.nodes[len(inputs) :] if node in needed]
    return Graph(recorder.nodes[: len(inputs)], nodes, outputs)
