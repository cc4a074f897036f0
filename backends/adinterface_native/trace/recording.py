"""Recording a function as a graph."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from adinterface.extend import Primitive, Value, Values, ValuesMap
from adinterface_native.graph.nodes import Builder, Graph, Node, Rewrite
from adinterface_native.trace.tracers import Params, Trace, Tracer


class _Recorder(Trace):
    """A tracer's `inner` is its node."""

    def __init__(self, builder: Builder) -> None:
        super().__init__()
        self.builder = builder

    def tracer(self, node: Node) -> Tracer:
        return Tracer(self, node, -1, node.shape, node.dtype)

    def node(self, value: Value) -> Node:
        node: Node = value.inner if type(value) is Tracer else self.builder.constant(value)
        return node

    def process(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Value:
        return self.tracer(self.builder.apply(primitive, [self.node(arg) for arg in args], params))


def record(function: ValuesMap, examples: Values, rewrite: Rewrite) -> Graph:
    """Trace `function` on inputs of the shapes and dtypes of `examples`."""
    recorder = _Recorder(Builder(rewrite))
    inputs = [Node("input", example.shape, example.dtype) for example in examples]
    with np.errstate(all="ignore"):
        outputs = function([recorder.tracer(node) for node in inputs])
    return recorder.builder.finish(inputs, [recorder.node(value) for value in outputs])
