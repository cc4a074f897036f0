"""A program as a list of nodes, built without repeated work and pruned of dead work."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from adinterface.extend import PRIMITIVES, Primitive
from adinterface_native.trace.tracers import Params

Shape = tuple[int, ...]


def real_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype of the real part."""
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


@dataclass(eq=False, slots=True)
class Node:
    """An "input", a "constant" with a C-ordered `value`, or a primitive applied to other nodes."""

    name: str
    shape: Shape
    dtype: np.dtype[Any]
    primitive: Primitive | None = None
    args: tuple[Node, ...] = ()
    params: Params = field(default_factory=dict)
    value: Any = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass
class Graph:
    """`nodes` are the constants and applications that `outputs` need, each after its arguments."""

    inputs: list[Node]
    nodes: list[Node]
    outputs: list[Node]


Rewrite = Callable[["Builder", Node], Node | None]
"""Gives a cheaper node with the same values, or `None`."""


class Builder:
    """Makes nodes. Asking twice for the same one gives the same node."""

    def __init__(self, rewrite: Rewrite) -> None:
        self._rewrite = rewrite
        self._nodes: list[Node] = []
        self._known: dict[Hashable, Node] = {}
        self._lifted: list[Any] = []

    def __call__(self, name: str, *args: Node, **params: Any) -> Node:
        return self.apply(PRIMITIVES[name], args, params)

    def apply(self, primitive: Primitive, args: Sequence[Node], params: Params) -> Node:
        key = primitive, *args, *params.items()
        node = self._known.get(key)
        if node is None:
            shape, dtype = primitive.abstract(*args, **params)
            made = Node(primitive.name, shape, dtype, primitive, tuple(args), params)
            node = self._known[key] = self._rewrite(self, made) or made
            if node is made:
                self._nodes.append(node)
        return node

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
        core = _without_repeats(value) if value.size else value
        if core.size == 1 and value.ndim:
            return self("broadcast_to", self.constant(core.reshape(())), shape=value.shape)
        if core.shape != value.shape:
            return self("broadcast_to", self.constant(core), shape=value.shape)
        order = sorted(range(value.ndim), key=lambda axis: -value.strides[axis])
        if not value.flags.c_contiguous and value.transpose(order).flags.c_contiguous:
            axes = tuple(order.index(axis) for axis in range(value.ndim))
            return self("permute_dims", self.constant(value.transpose(order)), axes=axes)
        return self._stored(key, np.require(value, requirements=["C", "A"]))

    def _stored(self, key: Hashable, value: Any) -> Node:
        if key not in self._known:
            self._known[key] = Node("constant", value.shape, value.dtype, value=value)
            self._nodes.append(self._known[key])
        return self._known[key]

    def full(self, like: Node, number: float) -> Node:
        return self("broadcast_to", self.constant(np.asarray(number, like.dtype)), shape=like.shape)

    def finish(self, inputs: list[Node], outputs: list[Node]) -> Graph:
        needed = set(outputs)
        for node in reversed(self._nodes):
            if node in needed:
                needed.update(node.args)
        return Graph(inputs, [node for node in self._nodes if node in needed], outputs)


def _address(array: Any) -> Hashable:
    return array.ctypes.data, array.shape, array.strides, array.dtype


def _without_repeats(array: Any) -> Any:
    """The array, with length one on each axis along which its bits never change."""
    for axis, size in enumerate(array.shape):
        first = array[(slice(None),) * axis + (slice(1),)]
        is_known = size == 1 or array.strides[axis] == 0
        if is_known or (
            first.tobytes() == array.take([-1], axis).tobytes()
            and np.broadcast_to(first, array.shape).tobytes() == array.tobytes()
        ):
            array = first
    return array
