"""Some elements of a product with constant seeds, computed without the work on the zeros of the seeds.

Between the seeds and the product, every node is linear. So each of its elements is a sum of a few terms, each
a known weight times an *atom*: an element of a node that the program computes, or 1. Moving, adding and
scaling are done now, on the weights, and only the products of two atoms are left to the program.

This takes a constant zero times anything for zero, which holds for a derivative and not for other values.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy.sparse import csr_array, vstack

from adinterface.extend import Node, Region, Shape
from adinterface_native.graph.builder import Builder
from adinterface_native.graph.nodes import Compound, is_host_constant, reached, unbroadcast

Terms: TypeAlias = Any
"""A `csr_array` of weights, with a row for each element and a column for each atom. Atom 0 is 1."""

_VIEWS = frozenset({"reshape", "permute_dims", "flip", "slice", "broadcast_to"})
_MOVES = _VIEWS | {"concat", "update", "embed", "take", "put_rows"}
_SUMS = frozenset({"add", "subtract", "negative", "sum", "scatter_add", "add_rows"})
_FACTORS = {"multiply": (0, 1), "divide": (0,), "where": (1, 2)}
_ATOMS = 2**31 - 1
_MOST_NODES = 2000
# Costs, in elements of a fused loop: of one that is read or written at an index, and of starting a loop.
_INDEXED = 4
_LOOP = 200


class _NoGain(Exception):
    """The product is cheaper as it stands."""


def _linear_args(node: Node) -> Sequence[Node]:
    """The arguments that may come from the seeds, if the node's terms follow from theirs."""
    if node.name in _FACTORS:
        return [node.args[position] for position in _FACTORS[node.name]]
    is_fixed = all(arg.dtype == node.dtype or is_host_constant(arg) for arg in node.args)
    is_linear = is_fixed and (node.name in _MOVES or node.name in _SUMS)
    return [arg for arg in node.args if arg.dtype == node.dtype] if is_linear else ()


def _after_arguments(root: Node, arguments: Callable[[Node], Sequence[Node]]) -> list[Node]:
    if len(nodes := reached([root], arguments, _MOST_NODES)) > _MOST_NODES:
        raise _NoGain
    return sorted(nodes, key=lambda node: node.number)


def _seeded(root: Node, values: set[Node]) -> dict[Node, Sequence[Node]]:
    """The nodes from the seeds to `root`, in order, each with those of its arguments that are among them."""
    found: dict[Node, Sequence[Node]] = {}
    for node in _after_arguments(root, lambda node: [a for a in _linear_args(node) if a not in values]):
        args = [arg for arg in _linear_args(node) if arg in found]
        if node.name == "multiply" and args:
            args = [max(args, key=lambda arg: (unbroadcast(arg).size, is_host_constant(arg)))]
        if args or (is_host_constant(node) and node.size > 1):
            found[node] = args
    if root not in found:
        raise _NoGain
    return {node: found[node] for node in _after_arguments(root, found.__getitem__)}


def _places(inner: Shape, outer: Shape) -> Any:
    """For each element of the shape `outer`, the flat position that it has in an array broadcast to it."""
    return np.broadcast_to(np.arange(np.prod(inner, dtype=int)).reshape(inner), outer).ravel()


def _terms(size: int, rows: Any, atoms: Any, weights: Any) -> Terms:
    return csr_array((weights, (rows.astype(np.int32), atoms.astype(np.int32))), shape=(size, _ATOMS))


class _Expansion:
    """The terms of nodes, and the nodes that their atoms are in. It gives up once those cost `budget`."""

    def __init__(self, build: Builder, dtype: np.dtype[Any], budget: float) -> None:
        self._build, self._dtype, self._budget = build, dtype, budget
        self._starts: dict[Node, int] = {}
        self._count = 1

    def _spend(self, elements: int) -> None:
        self._budget -= _INDEXED * elements + _LOOP
        if self._budget < 0 or self._count >= _ATOMS:
            raise _NoGain

    def _start(self, node: Node) -> int:
        """The atom that is the first element of a node."""
        if node not in self._starts:
            self._starts[node], self._count = self._count, self._count + node.size
        return self._starts[node]

    def _by_node(self, atoms: Any) -> Iterator[tuple[Node, Any, Any]]:
        """Each node that some of `atoms` are in, which those are, and their positions in it."""
        nodes, order = list(self._starts.items()), np.argsort(atoms, kind="stable")
        parts = np.split(order, np.searchsorted(atoms[order], [start for _, start in nodes]))
        for (node, start), own in zip(nodes, parts[1:], strict=True):
            if own.size:
                yield node, own, atoms[own].astype(np.int64) - start

    def _at(self, node: Node, positions: Any) -> Node:
        first, last, step = int(positions[0]), int(positions[-1]), int(np.ptp(positions[:2])) or 1
        if not np.array_equal(positions, np.arange(first, last + 1, step)):
            return self._build("take", self._build.flat(node), self._build.constant(positions))
        return self._build("slice", self._build.flat(node), region=Region([range(first, last + 1, step)]))

    def computed(self, terms: Terms) -> Node:
        """A node with an element for each row."""
        build, found = self._build, terms.tocoo()
        known = np.zeros(terms.shape[0], self._dtype)
        known[found.row[found.col == 0]] = found.data[found.col == 0]
        total = build.constant(known)
        for node, own, positions in self._by_node(found.col):
            self._spend(len(own))
            rows, weights = found.row[own].astype(np.int64), found.data[own].astype(self._dtype)
            factor = build.constant(weights[0] if np.all(weights == weights[0]) else weights)
            part = build("multiply", self._at(node, positions), factor)
            if np.array_equal(rows, np.arange(len(known))):
                total = build("add", total, part)
            else:
                total = build("add_rows", total, part, build.constant(rows))
        return total

    def _short(self, terms: Terms) -> Terms:
        """The same elements, with the long sums computed, so that their terms are not multiplied out."""
        rows = np.flatnonzero(np.diff(terms.indptr))
        if terms.nnz <= 2 * len(rows):
            return terms
        start = self._start(self.computed(terms[rows]))
        return _terms(terms.shape[0], rows, start + np.arange(len(rows)), np.ones(len(rows)))

    def _spread(self, terms: Terms, inner: Shape, outer: Shape) -> Terms:
        places = _places(inner, outer)
        return terms if len(places) == terms.shape[0] else self._short(terms)[places]

    def whole(self, node: Node) -> Terms:
        """The terms of a node that is a constant, or is left to the program."""
        core = unbroadcast(node)
        if is_host_constant(core):
            values = np.broadcast_to(core.value, node.shape).ravel()
            rows = np.flatnonzero(values != 0)
            return _terms(node.size, rows, 0 * rows, values[rows].astype(float))
        atoms = self._start(core) + _places(core.shape, node.shape)
        return _terms(node.size, np.arange(node.size), atoms, np.ones(node.size))

    def _scaled(self, node: Node, terms: Terms, factor: Node, apply: Callable[[Node, Node], Node]) -> Terms:
        """The terms of `apply(terms, factor)`, which is linear in the first."""
        core = unbroadcast(factor)
        places, unit = _places(core.shape, node.shape), apply(self._build.number(1, self._dtype), core)
        if is_host_constant(scales := unbroadcast(unit)):
            terms = terms.copy()
            weights = np.broadcast_to(scales.value, node.shape).ravel()
            terms.data *= np.repeat(weights, np.diff(terms.indptr))
            terms.eliminate_zeros()
            return terms
        found = self._short(terms).tocoo()
        places = places[found.row]
        atoms = self._start(unit) + places
        for source, own, positions in list(self._by_node(found.col)):
            pairs, which = np.unique(positions * core.size + places[own], return_inverse=True)
            self._spend(len(pairs))
            product = apply(self._at(source, pairs // core.size), self._at(core, pairs % core.size))
            atoms[own] = self._start(product) + which
        return _terms(node.size, found.row, atoms, found.data)

    def _moved(self, node: Node, parts: Sequence[Terms]) -> Terms:
        """A move, which is applied to the numbers of the rows. Row 0 has no terms."""
        assert node.primitive is not None
        numbers, count = [], 1
        for arg in node.args[: len(parts)]:
            numbers.append(np.arange(count, count + arg.size).reshape(arg.shape))
            count += arg.size
        rows = node.primitive.numpy(*numbers, *(arg.value for arg in node.args[len(parts) :]), **node.params)
        parts = [self._short(part) for part in parts] if node.name == "take" else parts
        return vstack([csr_array((1, _ATOMS)), *parts], format="csr")[np.ravel(rows)]

    def _summed(self, node: Node, terms: Terms) -> Terms:
        if node.name == "sum":
            targets = _places(node.shape, node.args[0].shape)
        else:
            targets = np.arange(node.size).reshape(node.shape)[node.args[-1].value].ravel()
        found = terms.tocoo()
        return _terms(node.size, targets[found.row], found.col, found.data)

    def of(self, node: Node, known: dict[Node, Terms], seeded: Sequence[Node]) -> Terms:
        """The terms of a node, from those of its `seeded` arguments."""
        build, name, args = self._build, node.name, node.args

        def own(arg: Node) -> Terms:
            return known[arg] if arg in seeded else self.whole(arg)

        def spread(arg: Node) -> Terms:
            return self._spread(own(arg), arg.shape, node.shape)

        if not seeded:
            return self.whole(node)
        if name in ("multiply", "divide"):
            factor = args[args[0] is seeded[0]]
            return self._scaled(node, spread(seeded[0]), factor, lambda a, c: build(name, a, c))
        if name == "where":
            zero = build.number(0, self._dtype)
            first = self._scaled(node, spread(args[1]), args[0], lambda a, c: build(name, c, a, zero))
            return first + self._scaled(node, spread(args[2]), args[0], lambda a, c: build(name, c, zero, a))
        if name in ("reshape", "broadcast_to"):
            return own(args[0]) if name == "reshape" else spread(args[0])
        if name in _MOVES:
            return self._moved(node, [own(arg) for arg in _linear_args(node)])
        if name in ("sum", "scatter_add"):
            return self._summed(node, own(args[0]))
        if name == "add_rows":
            return own(args[0]) + self._summed(node, own(args[1]))
        if name == "negative":
            return -own(args[0])
        return spread(args[0]) + spread(args[1]) if name == "add" else spread(args[0]) - spread(args[1])


def _cost(node: Node) -> int:
    if node.name in ("take", "put_rows", "scatter_add", "add_rows"):
        rows = node if node.name == "take" else node.args[-2]
        return rows.size * _INDEXED
    return 0 if node.name in _VIEWS else node.args[-1].size if node.name in ("update", "sum") else node.size


def entries(build: Builder, product: Node, positions: Any, outputs: Sequence[Node]) -> Node | None:
    """The elements of a product at flat `positions`; or `None`, if this way is no cheaper.

    What the differentiated `outputs` are computed from stays as it is, so it rounds as it does in them.
    """
    if product.dtype.char not in "fd" or product.size >= _ATOMS:
        return None
    values = reached(outputs, lambda node: [*node.args, *(node.operands if type(node) is Compound else ())])
    try:
        nodes = _seeded(product, values)
        expansion = _Expansion(build, product.dtype, sum(map(_cost, nodes)) + (_INDEXED - 1) * len(positions))
        readers = Counter(arg for args in nodes.values() for arg in args)
        known: dict[Node, Terms] = {}
        for node, args in nodes.items():
            known[node] = expansion.of(node, known, args)
            readers.subtract(args)
            for arg in set(args):
                if not readers[arg]:
                    del known[arg]
        return expansion.computed(known[product][positions])
    except _NoGain:
        return None
