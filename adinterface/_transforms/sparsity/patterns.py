"""Boolean CSR matrices. SciPy is imported only once one is needed."""

from __future__ import annotations

import hashlib
from typing import Any, TypeAlias

import numpy as np

from adinterface._libraries import Array, Shape

Pattern: TypeAlias = Any
"""A boolean `csr_array` with sorted indices, in which every stored entry is true and none repeats."""


def from_entries(rows: Array, columns: Array, shape: Shape) -> Pattern:
    from scipy.sparse import csr_array

    index = np.int32 if max(*shape, len(rows)) < 2**31 else np.int64
    places = rows.astype(index, copy=False), columns.astype(index, copy=False)
    return csr_array((np.ones(len(rows), bool), places), shape=shape)


def rows_of(pattern: Pattern) -> Array:
    """The row of each entry, as `pattern.indices` is its column."""
    return np.repeat(np.arange(pattern.shape[0], dtype=pattern.indices.dtype), np.diff(pattern.indptr))


def ends_of(pattern: Pattern, by_rows: bool) -> tuple[Array, Array]:
    """For each entry, its place in a product and in that product's seed. A pullback goes `by_rows`."""
    return (pattern.indices, rows_of(pattern)) if by_rows else (rows_of(pattern), pattern.indices)


def transposed(pattern: Pattern) -> Pattern:
    return pattern.T.tocsr()


def symmetrised(pattern: Pattern) -> Pattern:
    return pattern + transposed(pattern)


def fingerprint(pattern: Pattern) -> tuple[Shape, bytes]:
    """Equal for equal patterns only."""
    digest = hashlib.sha256(pattern.indptr.astype(np.int64))
    digest.update(pattern.indices.astype(np.int64))
    return pattern.shape, digest.digest()
