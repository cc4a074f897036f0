"""Which inputs each output can be reached from, in a graph with a node for each element that merges others.

Carrying a set of inputs forward with each element would cost n² for `sum((x - mean(x))**2)`, and carrying
outputs backward fails likewise on other programs. Eliminating the cheapest nodes first suits both.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from adinterface._core.errors import UnsupportedError
from adinterface._libraries import Array, Spec
from adinterface._libraries.specs import MAX_ENTRIES
from adinterface._transforms.sparsity.patterns import Pattern, from_entries, rows_of

# Before a round that makes this many edges, a sample shows whether the result can fit.
_MUCH_WORK = 2**22
_SAMPLES = 64


class DependencyGraph:
    """Nodes are numbers: 0 depends on nothing, and those of the `inputs` come next. It may have cycles."""

    def __init__(self, specs: Sequence[Spec]) -> None:
        self._count, self._batches = 1, [1]
        self.inputs = [self.new(*spec.shape) for spec in specs]
        self._heads: list[Array] = []
        self._tails: list[Array] = []

    def new(self, *shape: int) -> Array:
        """Nodes with no edges yet."""
        self._batches.append(count := math.prod(shape))
        self._count += count
        return np.arange(self._count - count, self._count).reshape(shape)

    def join(self, heads: Array, tails: Array) -> None:
        """Make each of `heads` depend on the node at its place in `tails`."""
        self._heads.append(heads)
        self._tails.append(tails)

    def union(self, a: Array, b: Array) -> Array:
        """Nodes that depend on what `a` and `b` do. The two broadcast."""
        merges = (a != b) & (np.minimum(a, b) != 0)
        result = np.asarray(np.maximum(a, b))
        if count := int(np.count_nonzero(merges)):
            result[merges] = nodes = self.new(count)
            for part in a, b:
                whole = part if part.shape == result.shape else np.broadcast_to(part, result.shape)
                self.join(nodes, whole[merges])
        return result

    def linked(self, nodes: Array, sources: Array, targets: Array) -> Array:
        """For each label in `targets`, a node that depends on the `nodes` with that label in `sources`."""
        sources = np.broadcast_to(sources, nodes.shape)
        counts = (sources != 0) & (nodes != 0)
        labels, tails = sources[counts], nodes[counts]
        table = np.zeros(max(labels.max(initial=0), np.max(targets, initial=0)) + 1, int)
        table[labels] = tails
        merges = np.zeros(len(table), bool)
        merges[labels[table[labels] != tails]] = True
        if count := int(np.count_nonzero(merges)):
            table[merges], merged = self.new(count), merges[labels]
            self.join(table[labels[merged]], tails[merged])
        return np.asarray(table[targets])

    def pattern(self, outputs: Array) -> Pattern:
        """A row for each of the nodes `outputs`, with the inputs that it depends on."""
        self.join(self.new(len(outputs)), outputs)
        heads, tails = np.concatenate(self._heads), np.concatenate(self._tails)
        self._heads, self._tails = [], []
        edges = from_entries(heads[tails != 0] - 1, tails[tails != 0] - 1, (self._count - 1,) * 2)
        del heads, tails
        # Nodes that were made together are seldom neighbours, so whole layers can go in one round.
        random = np.random.default_rng(0)
        order = np.repeat(random.integers(2**24, size=len(self._batches)) << 32, self._batches)[1:]
        inputs = sum(nodes.size for nodes in self.inputs)
        return _eliminated(edges, order + random.permutation(len(order)), inputs, len(outputs))


def too_dense(rows: int, columns: int) -> UnsupportedError:
    return UnsupportedError(
        f"The pattern of {rows:,} by {columns:,} has more than 2**28 entries, so it is not sparse.\n"
        "Use ad.pushforward, ad.pullback or ad.hvp, which need no matrix. If only a dense matrix among the "
        "constants or a custom rule makes it so, give the true pattern to AutoSparse as pattern=."
    )


def _typical_row(edges: Pattern, inputs: int, outputs: int) -> float:
    """The mean number of inputs in a sample of the rows, leaving out a few long ones."""
    from scipy.sparse.csgraph import breadth_first_order

    weighted = edges.astype(float)
    rows = edges.shape[0] - 1 - np.random.default_rng(0).integers(outputs, size=_SAMPLES)
    counts = [np.sum(breadth_first_order(weighted, row, return_predecessors=False) < inputs) for row in rows]
    return float(np.sum(np.sort(counts)[: -_SAMPLES // 8])) / _SAMPLES


def _eliminated(edges: Pattern, order: Array, inputs: int, outputs: int) -> Pattern:
    """Remove the nodes between the first `inputs` and the last `outputs`, and keep every path.

    Each round removes those that make fewer new edges than any neighbour, with ties settled by `order`.
    """
    is_sampled = inputs * outputs <= MAX_ENTRIES
    while (count := edges.shape[0]) > inputs + outputs:
        heads, tails = rows_of(edges), edges.indices
        costs = np.diff(edges.indptr) * np.bincount(tails, minlength=count)
        goes = np.zeros(count, bool)
        goes[inputs : count - outputs] = True
        inner = goes[heads] & goes[tails] & (heads != tails)
        a, b, ranks = heads[inner], tails[inner], order + (np.frexp(costs)[1].astype(np.int64) << 56)
        goes[np.where(ranks[a] > ranks[b], a, b)] = False
        if not is_sampled and np.sum(costs[goes]) > _MUCH_WORK:
            is_sampled = True
            if outputs * _typical_row(edges, inputs, outputs) > MAX_ENTRIES:
                raise too_dense(outputs, inputs)
        if np.max(costs[goes]) > MAX_ENTRIES:
            raise too_dense(outputs, inputs)
        kept, bypassed = np.flatnonzero(~goes), goes[heads] & ~goes[tails]
        renumbered = np.cumsum(~goes) - 1
        replacements = from_entries(
            np.concatenate([kept, heads[bypassed]]),
            renumbered[np.concatenate([kept, tails[bypassed]])],
            (count, len(kept)),
        )
        edges, order = edges[kept] @ replacements, order[kept]
        if edges.nnz > MAX_ENTRIES:
            raise too_dense(outputs, inputs)
    pattern = edges[inputs:, :inputs]
    pattern.sort_indices()
    return pattern
