"""Work on the pattern of a matrix, which takes the values along.

To learn where an operation moves the values, SciPy does it on labels: the numbers from 1 up, in their place.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from adinterface import _primitives as p
from adinterface._core.checks import decide
from adinterface._core.traced import TracedArray
from adinterface._frontend.array.operands import as_array, fresh, is_traced_sparse, promote
from adinterface._frontend.sparse.classes import (
    IN_ONE_ARRAY,
    Matrix,
    Unserved,
    class_like,
    proxy,
    with_data,
)
from adinterface._libraries import Array, Shape


class Entries(NamedTuple):
    """What a matrix stores, with an index array for each axis. Values at one position add up."""

    coords: Sequence[Array]
    values: Array
    shape: Shape

    def keys(self, order: Any = "C") -> Array:
        return np.ravel_multi_index(tuple(self.coords), self.shape, order=order)


def taken(values: Array, positions: Array) -> Array:
    """Rows of an array, at positions that are in bounds."""
    if len(positions) == len(values) and np.array_equal(positions, np.arange(len(values))):
        return fresh(values)
    return p.take(values, positions.astype(np.int64))


def summed(values: Array, positions: Array, size: int) -> Array:
    """`size` rows, each the sum of those of `values` that have its position."""
    return p.scatter_add(values, positions.astype(np.int64), size=size)


def fixed(index: Any) -> Any:
    """An index or a part of a pattern, with NumPy's arrays for traced ones. Compiled code guards them."""
    if type(index) is tuple or type(index) is list:
        return type(index)(map(fixed, index))
    if type(index) is slice:
        return slice(*fixed((index.start, index.stop, index.step)))
    return (
        np.array(decide(index, "The pattern of a sparse matrix"))[()] if type(index) is TracedArray else index
    )


class Labels:
    """Gives labels to values, and finds the values again from labels that SciPy has moved. 0 stays 0."""

    def __init__(self) -> None:
        self._parts: list[Array] = []
        self._count = 0

    def of_array(self, value: Any) -> Array:
        array = as_array(value)
        self._parts.append(array.reshape(-1))
        self._count += array.size
        return np.arange(self._count - array.size + 1.0, self._count + 1).reshape(array.shape)

    def of_matrix(self, matrix: Matrix) -> Matrix:
        """A matrix of labels, on a copy of the pattern, since SciPy may sort that in place."""
        if matrix.format not in IN_ONE_ARRAY:
            matrix = matrix.tocsr()
        return with_data(matrix, self.of_array(matrix.data)).copy()

    def of_block(self, block: Any) -> Any:
        """Labels for the entries of a matrix, sparse or dense, each of which is there once. `None` stays."""
        if block is None or scipy.sparse.issparse(block):
            return block if block is None else self.of_matrix(without_duplicates(block))
        parts = entries(np.atleast_2d(as_array(block)))
        dense = np.zeros(parts.shape)
        dense[tuple(parts.coords)] = self.of_array(parts.values)
        return dense

    def values(self, labelled: Any) -> Any:
        """A matrix, an array or a number of labels, with their values instead."""
        if scipy.sparse.issparse(labelled):
            labelled = labelled if labelled.format in IN_ONE_ARRAY else labelled.tocsr()
            return with_data(labelled, self.values(labelled.data))
        labels, parts = np.asarray(labelled).astype(np.int64), promote(*self._parts, weak=False)
        if labels.all():
            labels = labels - 1
        else:
            parts.insert(0, np.zeros(1, parts[0].dtype))
        table = parts[0] if len(parts) == 1 else np.concatenate(parts)
        values = taken(table, labels.ravel())
        return values.reshape(labels.shape) if labels.ndim else values[0]


def moved(matrix: Matrix, move: Callable[[Matrix], Any]) -> Any:
    """`move(matrix)`, for an operation that only selects and rearranges values."""
    labels = Labels()
    return labels.values(move(labels.of_block(matrix)))


def entrywise(product: Callable[[Any, Any], Matrix], first: Any, second: Any) -> Matrix:
    """A product in which each entry has one term. SciPy takes each side's labels by the other's pattern."""
    of_first, of_second = Labels(), Labels()
    a, b = of_first.of_block(first), of_second.of_block(second)
    left, right = of_first.values(product(a, b.astype(bool))), of_second.values(product(a.astype(bool), b))
    return with_data(left, left.data * right.data)


def entries(value: Any) -> Entries:
    """The entries of a matrix. Those of a dense array are its nonzeros or, if it is traced, all."""
    if is_traced_sparse(value):
        labels = Labels()
        stored = labels.of_matrix(value).tocoo()
        return Entries(stored.coords, labels.values(stored.data), value.shape)
    if not scipy.sparse.issparse(value) and type(value := as_array(value)) is TracedArray:
        return Entries([*np.indices(value.shape).reshape(value.ndim, -1)], value.reshape(-1), value.shape)
    stored = scipy.sparse.coo_array(value)
    return Entries(stored.coords, stored.data, stored.shape)


def assembled(parts: Entries, like: Matrix, format: str) -> Matrix:
    """A matrix of the kind of `like` that has each position once, in order."""
    if format not in IN_ONE_ARRAY:
        raise Unserved
    order: Any = "F" if format == "csc" else "C"
    keys, first, places = np.unique(parts.keys(order), return_index=True, return_inverse=True)
    has_duplicates = len(keys) < len(places)
    labels = Labels()
    data = labels.of_array(
        summed(parts.values, places, len(keys)) if has_duplicates else taken(parts.values, first)
    )
    coords = tuple(axis[first] for axis in parts.coords)
    return labels.values(class_like(like, "coo")((data, coords), shape=parts.shape).asformat(format))


def without_duplicates(matrix: Matrix) -> Matrix:
    """A matrix in the same format that has each position once."""
    if matrix.format not in ("coo", "csr", "csc") or matrix.has_canonical_format:
        return proxy(matrix)
    return assembled(entries(matrix), matrix, matrix.format)
