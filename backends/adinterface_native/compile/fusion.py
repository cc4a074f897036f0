"""Which nodes get memory of their own. Each of the others is computed inside the loops that read it."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

from adinterface_native.compile.indices import is_view
from adinterface_native.compile.scalars import COSTLY, can_combine, has_types, is_scalar_operation
from adinterface_native.graph.nodes import Graph, Node

# A node is computed again for each reader if that takes at most this many operations and arrays.
_RECOMPUTED_OPERATIONS = 10
_RECOMPUTED_ARRAYS = 2
# Longer bodies are slow to compile, and rarely recur.
_FUSED_OPERATIONS = 40
_FUSED_VIEWS = 24
# A loop over padded or joined arrays is cut into boxes, in each of which an element has one source.
_BOXES = 16

_DIVISIONS = frozenset({"divide", "sqrt"})
_PIECEWISE = frozenset({"embed", "concat"})
_WRITERS = _PIECEWISE | {"update", "fold", "scatter_add"}
_HALVES = frozenset({"real", "imag"})


class _Use(NamedTuple):
    """A read by the loop that writes `root`. Two reads with one `path` are of the same element.

    With `repeats`, an element is read many times or must be in memory. With `can_cut`, each axis follows
    one loop variable, and the loop may be cut into boxes.
    """

    root: Node
    path: Hashable
    repeats: bool
    can_cut: bool


def is_generated(node: Node, on_cpu: bool) -> bool:
    """Whether a node that has memory is written by generated loops."""
    if node.name == "scatter_add" and not on_cpu:
        return False
    if node.name in ("complex", *_HALVES):
        return on_cpu and node.dtype.char in "fdFD"
    if node.name in _WRITERS or node.name == "take" or is_view(node):
        return has_types(node) and not (node.name in ("fold", "scatter_add") and node.dtype.kind == "b")
    return is_scalar_operation(node) or can_combine(node)


def without_reshapes(node: Node) -> Node:
    while node.name == "reshape":
        node = node.args[0]
    return node


def _boxes(node: Node) -> float:
    """Into how many boxes a piecewise node cuts a loop."""
    if node.name == "concat":
        return len(node.args)
    spans = [
        axis if isinstance(axis, range) else range(axis, axis + 1) for axis in node.params["region"].axes
    ]
    if any(span.step != 1 for span in spans):
        return math.inf
    return math.prod(
        1 + (span.start > 0) + (span.stop < n) for span, n in zip(spans, node.shape, strict=True)
    )


def _depth(path: Any) -> int:
    return 0 if path is None else 1 + _depth(path[0])


def _cheap_nodes(graph: Graph, views: set[Node]) -> set[Node]:
    """The operations that cost less to compute again than to store and load."""
    costs: dict[Node, tuple[int, frozenset[Node]]] = {}
    for node in graph.nodes:
        if node in views:
            costs[node] = costs.get(node.args[0], (0, frozenset(node.args)))
        elif node.name not in COSTLY and is_scalar_operation(node):
            cost, sources = 6 if node.name in _DIVISIONS else 1, frozenset[Node]()
            for arg in set(node.args):
                if arg.size == node.size:
                    more, arrays = costs.get(arg, (0, frozenset((arg,))))
                    cost, sources = cost + more, sources | arrays
            large = [source for source in sources if 4 * source.size > node.size]
            if cost <= _RECOMPUTED_OPERATIONS and len(large) <= _RECOMPUTED_ARRAYS:
                costs[node] = cost, sources
    return set(costs)


def _passed_on(node: Node, use: _Use, is_a_view: bool) -> Iterator[tuple[Node, _Use]]:
    """How a node that is computed for `use` reads its arguments."""
    root, path, repeats, can_cut = use
    if is_a_view:
        (arg,) = node.args
        only_units = node.name == "reshape" and [n for n in arg.shape if n != 1] == [
            n for n in node.shape if n != 1
        ]
        can_cut &= only_units or node.name not in ("reshape", "unfold")
        yield arg, _Use(root, (path, node), repeats or node.size > arg.size, can_cut)
    elif node.name == "take":
        yield node.args[0], _Use(root, None, True, False)
        yield node.args[1], _Use(root, (path, node), node.size > node.args[1].size, False)
    elif node.name in _HALVES:
        yield node.args[0], _Use(root, None, True, False)
    elif node.name == "complex":
        for position, arg in enumerate(node.args):
            yield arg, _Use(root, (path, node, position), arg.size < node.size, False)
    elif node.name in _WRITERS:
        for position, arg in enumerate(node.args):
            is_repeated = node.name == "scatter_add" and position == 1 and node.args[0].size > arg.size
            yield arg, _Use(root, (path, node, position), is_repeated, can_cut and node.name in _PIECEWISE)
    elif node is root and can_combine(node):
        yield node.args[0], _Use(root, path, False, False)
    else:
        for arg in node.args:
            yield arg, use if arg.size == node.size else _Use(root, None, True, False)


def choose_stored(graph: Graph, on_cpu: bool) -> tuple[set[Node], set[Node]]:
    """The nodes that get memory, and those among them to compute as soon as their argument is known."""
    views = {node for node in graph.nodes if is_view(node)}
    cheap = _cheap_nodes(graph, views)
    updated = {node.args[0]: node for node in graph.nodes if node.name == "update"}
    stored = {without_reshapes(node) for node in graph.outputs}
    early: set[Node] = set()
    uses: defaultdict[Node, set[_Use]] = defaultdict(set)
    operations: Counter[Node] = Counter()
    boxes: defaultdict[Node, float] = defaultdict(lambda: 1)

    def fuses(node: Node, readers: set[_Use]) -> bool:
        if node in views:
            # A part that is read after its array is updated would keep the update from being done in place.
            update = updated.get(node.args[0]) if node.name == "slice" and node.args[0].primitive else None
            if update is not None and any(use.root is not update for use in readers):
                early.add(node)
                return False
            return all(_depth(use.path) < _FUSED_VIEWS for use in readers)
        if any(use.repeats or operations[use.root] >= _FUSED_OPERATIONS for use in readers):
            return False
        if node.name in _PIECEWISE and has_types(node) and len(readers) == 1:
            (use,) = readers
            if not use.can_cut or boxes[use.root] * _boxes(node) > _BOXES:
                return False
            boxes[use.root] *= _boxes(node)
            return True
        if node.name in _HALVES:
            return is_generated(node, on_cpu)
        is_scalar = is_scalar_operation(node) or (node.name == "take" and has_types(node))
        return is_scalar and (len(readers) == 1 or node in cheap)

    for node in reversed(graph.nodes):
        readers = uses.pop(node, set())
        if node.primitive is None or not (readers or node in stored):
            continue
        if node.name == "reshape" and node not in views:
            stored.add(node.args[0])  # Merged axes are affine again in the argument's memory.
            continue
        if node in stored or not fuses(node, readers):
            stored.add(node)
            if not is_generated(node, on_cpu):
                for arg in node.args:
                    uses[arg].add(_Use(node, None, True, False))
                continue
            readers = {_Use(node, None, False, True)}
        for use in readers:
            operations[use.root] += node not in views
            for arg, passed in _passed_on(node, use, node in views):
                uses[arg].add(passed)
    return {node for node in stored if node.primitive is not None}, early
