"""Recording a function as a graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from adinterface.extend import Function, NotConcreteError, Operation, Primitive, Value, Values, ValuesMap
from adinterface_native.graph.builder import Builder, Rewrite
from adinterface_native.graph.nodes import Graph, Node
from adinterface_native.graph.operations import OPERATIONS
from adinterface_native.trace.tracers import Params, Trace, Tracer

if TYPE_CHECKING:
    from adinterface_native._backend import NativeBackend


class _Recorder(Trace):
    """A tracer's `inner` is its node."""

    def __init__(self, builder: Builder) -> None:
        super().__init__()
        self.builder = builder

    def tracer(self, node: Node) -> Tracer:
        return Tracer(self, node, -1, node.shape, node.dtype)

    def node(self, value: Value) -> Node:
        if type(value) is not Tracer:
            return self.builder.constant(value)
        if value.trace is not self:
            raise NotConcreteError("f reads an array that another operator is tracing")
        node: Node = value.inner
        return node

    def process(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Value:
        node = self.builder.apply(primitive, [*map(self.node, args)], params)
        return Tracer(self, node, -1, node.shape, node.dtype)

    def operate(self, engine: NativeBackend, operation: Operation, args: Values, params: Params) -> Values:
        def inline(function: Function, inputs: Sequence[Node]) -> list[Node]:
            return [*map(self.node, function.on(engine)([*map(self.tracer, inputs)]))]

        name = operation.name
        return [
            *map(self.tracer, OPERATIONS[name](name, self.builder, inline, [*map(self.node, args)], params))
        ]


def rewritten(
    rewrite: Callable[[Builder, Sequence[Node]], Node | None], value: Value, others: Values
) -> Value | None:
    """What `rewrite` makes of the nodes of a value and of `others`; `None` unless it is being recorded."""
    if type(value) is not Tracer or not isinstance(recorder := value.trace, _Recorder):
        return None
    node = rewrite(recorder.builder, [v.inner for v in (value, *others) if recorder.owns(v)])
    return None if node is None else recorder.tracer(node)


def record(function: ValuesMap, examples: Values, rewrite: Rewrite, *, in_parts: bool = False) -> Graph:
    """Trace `function` on inputs of the shapes and dtypes of `examples`. The options are `Builder`'s."""
    recorder = _Recorder(Builder(rewrite, in_parts))
    inputs = [Node("input", example.shape, example.dtype.newbyteorder("=")) for example in examples]
    with np.errstate(all="ignore"):
        outputs = function([recorder.tracer(node) for node in inputs])
    return recorder.builder.finish(inputs, [recorder.node(value) for value in outputs])
