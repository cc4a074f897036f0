"""Turning a function into a graph for lowering, with each node simplified as it is added."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from adinterface.extend import (
    PRIMITIVES,
    Function,
    Hoisting,
    Node,
    Operation,
    Params,
    Spec,
    expanded,
)
from adinterface_native.graph.boundary import settled, without_repeats
from adinterface_native.graph.nodes import Compound, Graph
from adinterface_native.graph.operations import OPERATIONS

Rewrite = Callable[["Builder", Node], Node | None]
"""Gives a cheaper node with the same values, or `None`."""


class Builder(Hoisting):
    """The shared CSE and LICM, with the engine's rewrites, and bodies kept open as parts of a `Compound`."""

    largest = 2**16  # In its loop, a larger result may need no memory.

    def __init__(self, rewrite: Rewrite, *, has_fast_paths: bool = False) -> None:
        super().__init__()
        self._rewrite, self.has_fast_paths = rewrite, has_fast_paths
        self._levels: list[list[Node]] = [[]]
        self._needs: dict[Node, list[Node]] = {}
        self._lifted: list[Any] = []

    def rewritten(self, node: Node) -> Node | None:
        assert node.primitive is not None
        if node.primitive._is_composite:
            return self.inline(expanded(node.primitive, node.args, node.params), node.args)[0]
        return self._rewrite(self, node)

    def place(self, node: Node) -> None:
        super().place(node)
        self._levels[node.depth].append(node)

    def operate(
        self, operation: Operation, args: Sequence[Node], params: Params, specs: Sequence[Spec]
    ) -> list[Node]:
        if operation.name not in OPERATIONS:
            return self.inline(expanded(operation, args, params), args)
        return OPERATIONS[operation.name](operation.name, self, args, params)

    def constant(self, value: Any) -> Node:
        """An array that never changes. Its memory is shared with its transposes, and repeats are dropped."""
        if not isinstance(value, np.ndarray | np.generic):
            return self._stored(id(value), value)
        value = np.asarray(value)
        key: Hashable = (value.dtype, value.shape, value.tobytes()) if value.size <= 16 else _address(value)
        if key not in self._known:
            self._lifted.append(value)  # Keeps its address from being used again.
            self._known[key] = self._compressed(key, value)
        return self._known[key]

    def _compressed(self, key: Hashable, value: Any) -> Node:
        core = without_repeats(value) if value.size > 1 else value
        if core.size == 1 and value.ndim:
            return self("broadcast_to", self.constant(core.reshape(())), shape=value.shape)
        if core.shape != value.shape:
            return self("broadcast_to", self.constant(core), shape=value.shape)
        order = sorted(range(value.ndim), key=lambda axis: -value.strides[axis])
        if not value.flags.c_contiguous and value.transpose(order).flags.c_contiguous:
            axes = tuple(order.index(axis) for axis in range(value.ndim))
            return self("permute_dims", self.constant(value.transpose(order)), axes=axes)
        return self._stored(key, settled(value))

    def _stored(self, key: Hashable, value: Any) -> Node:
        if key not in self._known:
            node = self._known[key] = Node("constant", value.shape, value.dtype)
            node.value = value
            self._levels[0].append(node)
        return self._known[key]

    def full(self, like: Node, number: float) -> Node:
        return self("broadcast_to", self.constant(np.asarray(number, like.dtype)), shape=like.shape)

    def _added(self, node: Node) -> Node:
        node.depth = len(self._levels) - 1
        self._levels[-1].append(node)
        return node

    def so_far(self, outputs: list[Node]) -> Graph:
        """The nodes of the innermost open body."""
        return Graph([], self._levels[-1], outputs)

    def unshared(self, node: Node) -> Node:
        """The same values in a new node, so that work on it is not shared with work on `node`."""
        primitive = PRIMITIVES["stop_gradient"]
        return self._added(Node(primitive.name, node.shape, node.dtype, primitive, (node,)))

    def body(self, specs: Iterable[Spec | Node], run: Callable[[list[Node]], list[Node]]) -> Graph:
        """What `run` makes of new inputs, for a `Compound`."""
        inputs = [Node("input", spec.shape, spec.dtype, depth=len(self._levels)) for spec in specs]
        self._levels.append([])
        with self.inside_body():
            outputs = run([self._unless_empty(node) for node in inputs])
        return Graph(inputs, self._levels.pop(), outputs)

    def _unless_empty(self, node: Node) -> Node:
        return node if node.size else self.constant(np.empty(node.shape, node.dtype))

    def results(self, compound: Compound, specs: Iterable[Spec | Node]) -> list[Node]:
        """Add a compound node, and one for each of its results."""
        self._added(compound)
        compound.results = [self._added(Node("result", s.shape, s.dtype, None, (compound,))) for s in specs]
        needs = self._needs
        for body in compound.bodies:
            needs.update((node, [given]) for node, given in zip(body.inputs, compound.operands, strict=True))
            for position, (result, output) in enumerate(zip(compound.results, body.outputs, strict=True)):
                if position < compound.states:
                    needs[body.inputs[position]] += [output, result]
                    output = body.inputs[position]
                needs.setdefault(result, []).append(output)
        if not compound.bodies:
            needs[compound] = [*compound.operands, *compound.results]
        elif compound.name == "while_loop":
            needs[compound] = compound.results[:1]
        return [self._unless_empty(result) for result in compound.results]

    def graph_of(self, function: Function) -> Graph:
        """The graph of a whole program, without the nodes that the rewrites left unused."""
        inputs = [Node("input", *spec) for spec in function.input_specs]
        with np.errstate(all="ignore"):
            outputs = self.inline(function, inputs)
        needed: set[Node] = set()
        pending, needs = list(outputs), self._needs
        while pending:
            if (node := pending.pop()) not in needed:
                needed.add(node)
                pending += node.args
                if node in needs:
                    pending += needs[node]
        return Graph(inputs, _pruned(self._levels[0], needed), outputs)


def _pruned(nodes: list[Node], needed: set[Node]) -> list[Node]:
    """The needed nodes. A compound loses the states, operands and results that nothing needs."""
    kept = [node for node in nodes if node in needed]
    for node in kept:
        if type(node) is not Compound:
            continue
        if node.bodies:
            inputs = [i for i in range(len(node.operands)) if any(b.inputs[i] in needed for b in node.bodies)]
            outputs = [i for i, result in enumerate(node.results) if result in needed]
            node.states = sum(i < node.states for i in inputs)
            node.operands = [node.operands[i] for i in inputs]
            node.results = [node.results[i] for i in outputs]
            for body in node.bodies:
                body.inputs = [body.inputs[i] for i in inputs]
                body.outputs = [body.outputs[i] for i in outputs]
                body.nodes = _pruned(body.nodes, needed)
        read = [arg for body in node.bodies for inner in body.nodes for arg in inner.args]
        read += [output for body in node.bodies for output in body.outputs]
        outer = dict.fromkeys(arg for arg in read if arg.depth <= node.depth)
        node.args = (*node.args, *node.operands, *outer)
    return kept


def _address(array: Any) -> Hashable:
    return array.ctypes.data, array.shape, array.strides, array.dtype
