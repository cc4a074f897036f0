"""Running a graph one array operation at a time, where it is not compiled."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from adinterface.extend import Kernel, Primitive, Value, Values
from adinterface_native.graph.nodes import Compound, Graph, Node

Known: TypeAlias = dict[Node, Value]


class Replay:
    """A graph as a function. `reason` says why it is not compiled."""

    def __init__(
        self, graph: Graph, arrays: Any, kernel: Callable[[Primitive], Kernel], reason: str | None
    ) -> None:
        self.reason = reason
        self._graph, self._arrays, self._kernel = graph, arrays, kernel
        self._ends: dict[Node, list[Node]] = {}
        self._note_ends(graph)

    def _note_ends(self, graph: Graph) -> None:
        last_use = {arg: node for node in graph.nodes for arg in node.args}
        for arg in (last_use.keys() & {*graph.inputs, *graph.nodes}) - set(graph.outputs):
            self._ends.setdefault(last_use[arg], []).append(arg)
        for node in graph.nodes:
            for body in node.bodies if type(node) is Compound else ():
                self._note_ends(body)

    def _run(self, graph: Graph, inputs: Values, values: Known) -> list[Value]:
        values.update(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes:
            if node.primitive is not None:
                values[node] = self._kernel(node.primitive)(*[values[a] for a in node.args], **node.params)
            elif type(node) is Compound:
                values[node] = None
                values.update(zip(node.results, self._results(node, values), strict=True))
            elif node.name == "constant":
                values[node] = node.value
            for ended in self._ends.get(node, ()):
                del values[ended]
        return [values[node] for node in graph.outputs]

    def _results(self, node: Compound, values: Known) -> Sequence[Value]:
        operands = [values[operand] for operand in node.operands]
        if node.name == "callback":
            on_host = getattr(self._arrays, "asnumpy", np.asarray)
            return [*map(self._arrays.asarray, node.params["host"].run([*map(on_host, operands)]))]
        if node.name == "cond":
            return self._run(node.bodies[bool(values[node.args[0]])], operands, values)
        (body,), state, xs = node.bodies, operands[: node.states], operands[node.states :]
        if node.name == "while_loop":
            while state[0]:
                state = self._run(body, state, values)
            return state
        ys = [self._arrays.empty(y.shape, y.dtype) for y in node.results[node.states :]]
        for turn in range(node.params["length"])[:: -1 if node.params["reverse"] else 1]:
            outputs = self._run(body, [*state, *(x[turn] for x in xs)], values)
            state = outputs[: node.states]
            for y, row in zip(ys, outputs[node.states :], strict=True):
                y[turn] = row
        return [*state, *ys]

    def __call__(self, inputs: Values) -> Values:
        with np.errstate(all="ignore"):
            return [self._arrays.array(value, order="C") for value in self._run(self._graph, inputs, {})]
