"""Building a graph without repeated work, and pruning it of dead work."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from adinterface.extend import PRIMITIVES, Primitive, Spec
from adinterface_native.graph.boundary import settled, without_repeats
from adinterface_native.graph.nodes import NO_PARAMS, Compound, Graph, Node
from adinterface_native.trace.tracers import Params

Rewrite = Callable[["Builder", Node], Node | None]
"""Gives a cheaper node with the same values, or `None`."""

# A result that is larger than this and than its arguments stays in its loop, where it may need no memory.
_HOISTED_SIZE = 2**16


class Builder:
    """Makes nodes. Asking twice for the same one gives the same node.

    A node goes into the outermost body that has its arguments, so a loop does not repeat what never changes.

    Attributes:
        in_parts: Whether `rewrite` turns complex arithmetic into real arithmetic.
    """

    def __init__(self, rewrite: Rewrite, in_parts: bool = False) -> None:
        self.in_parts = in_parts
        self._rewrite = rewrite
        self._levels: list[list[Node]] = [[]]
        self._known: dict[Hashable, Node] = {}
        self._inner_keys: list[list[Hashable]] = []
        self._needs: dict[Node, list[Node]] = {}
        self._lifted: list[Any] = []

    def __call__(self, name: str, *args: Node, **params: Any) -> Node:
        return self.apply(PRIMITIVES[name], args, params)

    def apply(self, primitive: Primitive, args: Sequence[Node], params: Params) -> Node:
        key = (primitive, *args, *params.items()) if params else (primitive, *args)
        node = self._known.get(key)
        if node is None:
            shape, dtype = primitive.abstract(*args, **params)
            made = Node(primitive.name, shape, dtype, primitive, tuple(args), params or NO_PARAMS)
            node = self._rewrite(self, made) or made
            if node is made:
                if len(self._levels) > 1:
                    node.depth = self._depth(node)
                self._levels[node.depth].append(node)
            self._known[key] = node
            if node.depth:
                self._inner_keys[node.depth - 1].append(key)
        return node

    def _depth(self, node: Node) -> int:
        if node.name != "broadcast_to" and node.size > max(_HOISTED_SIZE, *(arg.size for arg in node.args)):
            return len(self._levels) - 1
        return max(arg.depth for arg in node.args)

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

    def unshared(self, node: Node) -> Node:
        """The same values in a new node, so that work on it is not shared with work on `node`."""
        primitive = PRIMITIVES["stop_gradient"]
        return self._added(Node(primitive.name, node.shape, node.dtype, primitive, (node,)))

    def body(self, specs: Iterable[Spec | Node], run: Callable[[list[Node]], list[Node]]) -> Graph:
        """What `run` makes of new inputs, for a `Compound`."""
        inputs = [Node("input", spec.shape, spec.dtype, depth=len(self._levels)) for spec in specs]
        self._levels.append([])
        self._inner_keys.append([])
        try:
            outputs = run([self._unless_empty(node) for node in inputs])
        finally:
            nodes = self._levels.pop()
            for key in self._inner_keys.pop():
                self._known.pop(key, None)
        return Graph(inputs, nodes, outputs)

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

    def finish(self, inputs: list[Node], outputs: list[Node]) -> Graph:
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
