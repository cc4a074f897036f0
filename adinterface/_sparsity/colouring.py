"""Greedy colourings, in time linear in the entries. A set of colours is an integer with one bit for each."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from adinterface._libraries import Array
from adinterface._transforms.sparsity.patterns import Pattern, from_entries, rows_of, transposed


def count_of(colours: Array) -> int:
    """How many colours there are. What needs none has -1."""
    return int(colours.max(initial=-1)) + 1


def _lists(pattern: Pattern) -> list[list[int]]:
    indices = pattern.indices.tolist()
    return [indices[start:stop] for start, stop in itertools.pairwise(pattern.indptr.tolist())]


def _each_its_own(degrees: Array) -> Array:
    return np.where(degrees > 0, np.cumsum(degrees > 0) - 1, -1)


def _best(colour: Callable[[Sequence[int]], list[int]], degrees: Array, least: int) -> Array:
    """The better of colouring in the natural order and from the highest degree down."""
    natural = np.flatnonzero(degrees)
    best = np.array(colour(natural.tolist()), int)
    by_degree = natural[np.argsort(-degrees[natural], kind="stable")]
    if count_of(best) <= least or np.array_equal(natural, by_degree):
        return best
    return min(best, np.array(colour(by_degree.tolist()), int), key=count_of)


def _binding_rows(pattern: Pattern) -> Pattern:
    """Without the rows that forbid nothing new: those of one entry, and repeats of the row before."""
    pattern = pattern[np.diff(pattern.indptr) > 1]
    is_new = np.diff((pattern[1:] != pattern[:-1]).indptr) > 0
    return pattern[np.append(True, is_new)[: pattern.shape[0]]]


def colour_columns(pattern: Pattern) -> Array:
    """A colour for each column, such that no row has two entries of one colour."""
    lengths = np.diff(pattern.indptr)
    least, degrees = int(lengths.max(initial=0)), lengths @ pattern
    if 8 * least >= 7 * np.count_nonzero(degrees):
        return _each_its_own(degrees)
    columns = _lists(transposed(_binding_rows(pattern)))

    def colour(order: Sequence[int]) -> list[int]:
        colours, in_row = [-1] * len(columns), [0] * len(lengths)
        for column in order:
            rows, taken = columns[column], 0
            for row in rows:
                taken |= in_row[row]
            free = ~taken & (taken + 1)
            colours[column] = free.bit_length() - 1
            for row in rows:
                in_row[row] |= free
        return colours

    return _best(colour, degrees, least)


def _star(neighbours: Sequence[Sequence[int]], order: Sequence[int]) -> list[int]:
    """Colour a graph so that neighbours differ, and no path through four vertices has only two colours."""
    size = len(neighbours)
    # For each vertex: its colour; those of one neighbour, and of several; and those that would make such a
    # path if a further neighbour took them.
    own, once, twice, barred = ([0] * size for _ in range(4))
    first: list[dict[int, int]] = [{} for _ in range(size)]
    for v in order:
        taken = once[v]
        for w in neighbours[v]:
            if own[w]:
                taken |= once[w] if own[w] & twice[v] else barred[w]
        own[v] = free = ~taken & (taken + 1)
        for w in neighbours[v]:
            if own[w] & twice[v]:
                barred[w] |= free
            if once[w] & free:
                twice[w] |= free
                barred[v] |= own[w]
                barred[first[w][free]] |= own[w]
            else:
                once[w] |= free
                first[w][free] = v
    return [bit.bit_length() - 1 for bit in own]


def colour_symmetric(pattern: Pattern) -> Array:
    """A star colouring: each entry, or its mirror image, is the only one of its colour in its row."""
    degrees, rows = np.diff(pattern.indptr), rows_of(pattern)
    if 8 * pattern.nnz >= 7 * np.count_nonzero(degrees) ** 2:
        return _each_its_own(degrees)
    off = rows != pattern.indices
    neighbours = _lists(from_entries(rows[off], pattern.indices[off], pattern.shape))
    return _best(lambda order: _star(neighbours, order), degrees, 2)
