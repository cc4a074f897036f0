"""Which products give a sparse matrix, and where each of its entries stands in them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from adinterface._libraries import Array
from adinterface._sparsity.colouring import colour_columns, colour_symmetric, count_of
from adinterface._transforms.sparsity.patterns import Pattern, ends_of, from_entries, rows_of, transposed


class Sweep(NamedTuple):
    """Products in one direction: one for each colour, with a seed that is 1 where `colours` has it.

    Attributes:
        by_rows: Whether they are pullbacks, and the rows are coloured.
        colours: For each element of a seed; -1 where every seed is zero.
        entries: The entries that it gives, by their rising positions in the CSR data.
        products, places: For each of those, the colour of the product and the element of it to read.
    """

    by_rows: bool
    colours: Array
    entries: Array
    products: Array
    places: Array

    @property
    def products_needed(self) -> int:
        return count_of(self.colours)


def cost_of(sweeps: Sequence[Sweep]) -> int:
    return sum(sweep.products_needed for sweep in sweeps)


def _sweep(pattern: Pattern, by_rows: bool, chosen: Array | None = None) -> Sweep:
    """The products for the entries `chosen`, which make up whole rows or whole columns.

    A seeded column may have entries in other rows, which this sweep does not read; and likewise by rows.
    """
    entries = np.arange(pattern.nnz) if chosen is None else np.flatnonzero(chosen)
    places, seeded = (end[entries] for end in ends_of(pattern, by_rows))
    colours = colour_columns(from_entries(places, seeded, pattern.shape[:: -1 if by_rows else 1]))
    return Sweep(by_rows, colours, entries, colours[seeded], places)


def _splits(pattern: Pattern) -> list[tuple[int, int]]:
    """`(the least products, length)`, if the rows that are longer are pulled back and the rest pushed."""
    lengths = np.diff(pattern.indptr)
    of_entries, found = np.repeat(lengths, lengths), []
    distinct = np.unique(lengths[lengths > 0])
    # Only a split at a wide gap can repay the second sweep.
    for length in distinct[:-1][np.diff(np.frexp(distinct)[1]) > 0].tolist():
        found.append((length + int(np.bincount(pattern.indices[of_entries > length]).max()), length))
    return found


def compress(pattern: Pattern, *, forward: bool = True, reverse: bool = True) -> list[Sweep]:
    """The fewest products found for a matrix: by columns, by rows, or its long rows or columns apart."""
    if not pattern.nnz:
        return []
    by_columns = transposed(pattern)
    in_row, in_column = np.diff(pattern.indptr), np.diff(by_columns.indptr)
    # Each option is the least that it can cost, whether the most is by rows, and the longest line of that.
    options: list[tuple[int, bool, int | None]] = []
    if forward:
        options.append((int(in_row.max()), False, None))
    if reverse:
        options.append((int(in_column.max()), True, None))
    if forward and reverse:
        for by_rows, lines in (False, pattern), (True, by_columns):
            options += [(least + 1, by_rows, length) for least, length in sorted(_splits(lines))[:1]]
    best: list[Sweep] = []
    for least, by_rows, length in sorted(options, key=lambda option: option[:2]):
        if best and least >= cost_of(best):
            break
        if length is None:
            sweeps = [_sweep(pattern, by_rows)]
        else:
            is_short = (in_column if by_rows else in_row)[ends_of(pattern, by_rows)[0]] <= length
            sweeps = [_sweep(pattern, by_rows, is_short), _sweep(pattern, not by_rows, ~is_short)]
        best = sweeps if not best or cost_of(sweeps) + len(sweeps) <= cost_of(best) else best
    return best


def compress_symmetric(pattern: Pattern, *, by_rows: bool) -> list[Sweep]:
    """`compress` for a symmetric matrix. An entry and its mirror image are read from one place."""
    if not pattern.nnz:
        return []
    colours, rows, columns = colour_symmetric(pattern), rows_of(pattern), pattern.indices
    _, group, sizes = np.unique(
        rows.astype(np.int64) * count_of(colours) + colours[columns], return_inverse=True, return_counts=True
    )
    is_alone = sizes[group] == 1
    mirror = np.argsort(columns, kind="stable")
    is_direct = is_alone & ((rows <= columns) | ~is_alone[mirror])
    seeded, places = np.where(is_direct, columns, rows), np.where(is_direct, rows, columns)
    return [Sweep(by_rows, colours, np.arange(pattern.nnz), colours[seeded], places)]
