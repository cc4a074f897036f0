"""Turning a function into a graph for lowering. `simplify.py` adds the rewrites and the operations."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from adinterface.extend import PRIMITIVES, Function, Node, Shape, Spec, ValueNumbering
from adinterface_native.graph.boundary import settled, without_repeats
from adinterface_native.graph.nodes import Compound, Graph, reached


class Builder(ValueNumbering):
    """The shared CSE and LICM, with bodies kept open as parts of a `Compound`."""

    largest = 2**16  # In its loop, a larger result may need no memory.

    def __init__(self, *, has_fast_paths: bool = False) -> None:
        super().__init__()
        self.has_fast_paths = has_fast_paths
        self._levels: list[list[Node]] = [[]]
        self._needs: dict[Node, list[Node]] = {}
        self._lifted: list[Any] = []

    def place(self, node: Node) -> None:
        super().place(node)
        self._levels[node.depth].append(node)

    def constant(self, value: Any) -> Node:
        """An array that never changes. One on the host is found again by its bytes or its address."""
        key: Hashable = id(value)
        if is_on_host := isinstance(value, np.ndarray | np.generic):
            value = np.asarray(value)
            where = value.tobytes() if value.size <= 16 else (value.ctypes.data, value.strides)
            key = value.dtype, value.shape, where
        if key not in self._known:
            self._lifted.append(value)  # Keeps its address from being used again.
            self._known[key] = self._compressed(value) if is_on_host else self._stored(value)
        return self._known[key]

    def _compressed(self, value: Any) -> Node:
        """A constant whose memory is shared with its transposes, and whose repeats are dropped."""
        core = without_repeats(value) if value.size > 1 else value
        if (core := core.reshape(()) if core.size == 1 else core).shape != value.shape:
            return self("broadcast_to", self.constant(core), shape=value.shape)
        order = sorted(range(value.ndim), key=lambda axis: -value.strides[axis])
        if not value.flags.c_contiguous and value.transpose(order).flags.c_contiguous:
            axes = tuple(order.index(axis) for axis in range(value.ndim))
            return self("permute_dims", self.constant(value.transpose(order)), axes=axes)
        return self._stored(settled(value))

    def _stored(self, value: Any) -> Node:
        self._levels[0].append(node := Node("constant", value.shape, value.dtype))
        node.value = value
        return node

    def number(self, value: float, dtype: np.dtype[Any]) -> Node:
        return self.constant(np.asarray(value, dtype))

    def zeros(self, like: Node) -> Node:
        return self("broadcast_to", self.number(0, like.dtype), shape=like.shape)

    def cast(self, node: Node, dtype: np.dtype[Any]) -> Node:
        return node if node.dtype == dtype else self("astype", node, dtype=dtype)

    def flat(self, node: Node) -> Node:
        return self("reshape", node, shape=(node.size,))

    def _added(self, node: Node) -> Node:
        node.depth = self.depth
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
        self.depth, count = self.depth + 1, len(self._known)
        self._levels.append([])
        inputs = [Node("input", spec.shape, spec.dtype, depth=self.depth) for spec in specs]
        outputs = run([self._unless_empty(node) for node in inputs])
        # Its own nodes are not shared with anything after it.
        for key in list(itertools.islice(reversed(self._known), len(self._known) - count)):
            if self._known[key].depth == self.depth:
                del self._known[key]
        self.depth -= 1
        return Graph(inputs, self._levels.pop(), outputs)

    def _unless_empty(self, node: Node) -> Node:
        return node if node.size else self.constant(np.empty(node.shape, node.dtype))

    def results(self, compound: Compound, specs: Iterable[Spec | Node], *args: Node) -> list[Node]:
        """Add a compound node with its first arguments, and a node for each of its results."""
        self._added(compound).args = args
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

    def graph_of(self, function: Function, shapes: Sequence[Shape] = ()) -> Graph:
        """The graph of a whole program, without the nodes that the rewrites left unused.

        With `shapes`, it is given inputs of those, and broadcasts them to the function's.
        """
        specs = function.input_specs
        inputs = [
            Node("input", shapes[i] if shapes else shape, dtype) for i, (shape, dtype) in enumerate(specs)
        ]
        with np.errstate(all="ignore"):
            pairs = zip(inputs, specs, strict=True)
            spread = [
                x if x.shape == shape else self("broadcast_to", x, shape=shape) for x, (shape, _) in pairs
            ]
            outputs = self.inline(function, spread)
        needed = reached(outputs, lambda node: [*node.args, *self._needs.get(node, ())])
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
