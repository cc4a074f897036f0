"""A shortcut to the pattern of a function that keeps the rows of its inputs apart, as a batch does."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from adinterface._libraries import Array, Spec
from adinterface._transforms.sparsity.graph import DependencyGraph
from adinterface._transforms.sparsity.patterns import Pattern, from_entries

_BITS = 36


class RowsMix(Exception):
    """The shortcut does not apply."""


class RowSets(DependencyGraph):
    """A node is itself a set of inputs: a row's number from 1, above one bit for each element of a row.

    An input with fewer rows than the longest has bits of its own and the number 0, which goes with any row.
    """

    def __init__(self, specs: Sequence[Spec]) -> None:
        rows = max((spec.shape[0] for spec in specs if spec.shape), default=0)
        self.inputs: list[Array] = []
        self._columns: list[tuple[int, int]] = []  # For each bit, its column in the first row, and its step.
        self._size = 0
        for shape, _ in specs:
            has_rows = shape[:1] == (rows,)
            width = math.prod(shape[has_rows:])
            if len(self._columns) + width > _BITS or not 0 < rows < 2 ** (63 - _BITS):
                raise RowsMix
            numbers = np.arange(1, rows + 1)[:, None] << _BITS if has_rows else 0
            self.inputs.append((numbers | 1 << len(self._columns) + np.arange(width)).reshape(shape))
            self._columns += [(self._size + i, width * has_rows) for i in range(width)]
            self._size += math.prod(shape)
        if not self._columns:
            raise RowsMix

    def new(self, *shape: int) -> Array:
        raise RowsMix

    def _require_same_rows(self, whole: Array, part: Array) -> None:
        if np.any((part >> _BITS != 0) & ((whole ^ part) >> _BITS != 0)):
            raise RowsMix

    def union(self, a: Array, b: Array) -> Array:
        for part in a, b:
            self._require_same_rows(a | b, part)
        return np.asarray(a | b)

    def linked(self, nodes: Array, sources: Array, targets: Array) -> Array:
        labels, parts = np.broadcast_to(sources, nodes.shape).ravel(), np.where(sources, nodes, 0).ravel()
        table = np.zeros(max(labels.max(initial=0), np.max(targets, initial=0)) + 1, int)
        np.bitwise_or.at(table, labels, parts)
        self._require_same_rows(table[labels], parts)
        return np.asarray(table[targets])

    def pattern(self, outputs: Array) -> Pattern:
        rows, bits = np.nonzero(np.transpose([outputs & 1 << bit != 0 for bit in range(len(self._columns))]))
        first, step = np.transpose(self._columns)
        columns = first[bits] + step[bits] * ((outputs >> _BITS) - 1)[rows]
        return from_entries(rows, columns, (len(outputs), self._size))
