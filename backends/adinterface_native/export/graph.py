"""A function as a graph in which nothing is left to NumPy, BLAS or LAPACK."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from adinterface.extend import Array, Function, Node, Primitive, UnsupportedError, expanded, real_dtype
from adinterface_native.compile.forms import EXTERNAL, form_of
from adinterface_native.compile.scalars import TYPES
from adinterface_native.export.expansions import EXPANSIONS, ROUTINE
from adinterface_native.graph.complex_parts import separately
from adinterface_native.graph.nodes import Graph
from adinterface_native.graph.simplify import Simplifier


def _widened(x: Array) -> Array:
    return x.astype(np.promote_types(x.dtype, float)) if x.dtype.kind in "fc" else x


class _Standalone(Simplifier):
    """The CPU's rewrites, and then those that spare a library."""

    def _expanded(self, node: Node, expansion: Callable[..., Array]) -> Node:
        def default(*args: Array, **params: Any) -> Array:
            wide = args if node.name == "matmul" else map(_widened, args)
            return expansion(*wide, **params).astype(node.dtype)

        primitive = Primitive(node.name, lambda *_, **__: (node.shape, node.dtype), default=default)
        return self.inline(expanded(primitive, node.args, node.params), node.args)[0]

    def _defined_cast(self, node: Node) -> Node:
        """C leaves the cast of a float undefined where no integer holds it."""
        (x,), bounds = node.args, (0, 2.0**64) if node.dtype == np.uint64 else (-(2.0**63), 2.0**63)
        low, high = (self.number(bound, x.dtype) for bound in bounds)
        fits = self("bitwise_and", self("less", low, x), self("less", x, high))
        node.args = (self("where", fits, x, low),)
        return node

    def rewritten(self, node: Node) -> Node | None:
        assert node.primitive is not None
        if (simpler := super().rewritten(node)) is not None or node.primitive is ROUTINE:
            return simpler
        if node.name == "astype" and node.args[0].dtype.char in "fd" and node.dtype.kind in "iu":
            return self._defined_cast(node)
        is_left = node.name == "matmul" or form_of(node, True) is EXTERNAL
        if not is_left or any(real_dtype(x.dtype) not in TYPES for x in (node, *node.args)):
            return None
        if expansion := EXPANSIONS.get(node.name, node.primitive.default):
            return self._expanded(node, expansion)
        if node.dtype.kind == "c" and (node.primitive.linear or node.name == "round"):
            return self("complex", *separately(self, node))
        return None


def standalone_graph(function: Function) -> Graph:
    graph = _Standalone().graph_of(function)
    for node in *graph.inputs, *graph.all_nodes():
        if real_dtype(node.dtype) not in TYPES:
            raise UnsupportedError(f"it computes in {node.dtype}, which C99 lacks.\nUse float32 or float64.")
    return graph
