"""Running a graph one array operation at a time, where it cannot be compiled."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from adinterface.extend import Kernel, Primitive, Values
from adinterface_native.graph.nodes import Graph, Node


class Replay:
    """A graph as a function. `reason` says why it is not compiled."""

    def __init__(
        self, graph: Graph, arrays: Any, kernel: Callable[[Primitive], Kernel], reason: str | None
    ) -> None:
        self.reason = reason
        self._graph, self._arrays, self._kernel = graph, arrays, kernel
        last_use = {arg: node for node in graph.nodes for arg in node.args}
        self._ends: dict[Node, list[Node]] = {}
        for arg in last_use.keys() - set(graph.outputs):
            self._ends.setdefault(last_use[arg], []).append(arg)

    def __call__(self, inputs: Values) -> Values:
        graph = self._graph
        values = dict(zip(graph.inputs, inputs, strict=True))
        with np.errstate(all="ignore"):
            for node in graph.nodes:
                if node.primitive is None:
                    values[node] = node.value
                    continue
                values[node] = self._kernel(node.primitive)(
                    *[values[arg] for arg in node.args], **node.params
                )
                for ended in self._ends.get(node, ()):
                    del values[ended]
        return [self._arrays.array(values[node], order="C") for node in graph.outputs]
