"""`AutoSparse`."""

from __future__ import annotations

import functools
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from adinterface._call.invocation import Invocation
from adinterface._core.errors import StructureError
from adinterface._core.selectors import Compressing, Selector
from adinterface._libraries import NUMPY, convert, library_of
from adinterface._operators.jacobian import value_and_jacobian
from adinterface._operators.reverse import value_and_gradient
from adinterface._operators.second_order import compose
from adinterface._pytree.walk import describe
from adinterface._sparsity.detection import detect, require_portable
from adinterface._sparsity.operators import SparseMatrix
from adinterface._transforms.sparsity.patterns import Pattern, fingerprint, from_entries, symmetrised


def _as_pattern(given: Any) -> Pattern:
    """A copy of the user's pattern. A stored zero counts, as in a Jacobian at a point where it vanishes."""
    from scipy.sparse import issparse

    if issparse(given):
        matrix = given.tocoo()
    elif library_of(given):
        matrix = convert(given, NUMPY, None)
    else:
        matrix = np.asarray(given)
    if matrix.ndim != 2 or matrix.dtype.kind not in "biufc":
        raise StructureError(
            f"pattern must be a matrix, not {describe(given)}.\nPass a SciPy sparse matrix or a boolean "
            "array of shape (size of y, size of x), or leave pattern out to have it found."
        )
    if not issparse(matrix):
        rows, columns = np.nonzero(matrix)
        return from_entries(rows, columns, matrix.shape)
    counts = matrix.data if matrix.dtype.kind == "b" else slice(None)
    return from_entries(matrix.row[counts], matrix.col[counts], matrix.shape)


@dataclass(frozen=True, eq=False, repr=False)
class AutoSparse(Compressing):
    """`backend`, with Jacobians and Hessians as `scipy.sparse.csr_array`s, in the order of `ad.tree.ravel`.

    It finds the pattern and colours it, and asks `backend` for one product a colour. Raw code needs
    `pattern`: a sparse matrix or a boolean array, with every entry that may be other than zero.

    >>> J = ad.jacobian(lambda x: x[1:] * x[:-1], ad.AutoSparse(ad.AutoNumPy()), np.array([1.0, 2.0, 3.0]))
    >>> J.nnz
    4
    >>> J.toarray()
    array([[2., 1., 0.],
           [0., 3., 2.]])
    """

    name = "sparse"

    backend: Selector
    pattern: Any = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.backend, Selector) or isinstance(self.backend, Compressing):
            raise TypeError(f"AutoSparse takes a selector such as ad.AutoNumPy(), not {self.backend!r}.")
        if self.pattern is not None:
            object.__setattr__(self, "pattern", _as_pattern(self.pattern))

    @functools.cached_property
    def _key(self) -> Hashable:
        return self.backend, None if self.pattern is None else fingerprint(self.pattern)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AutoSparse) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        if self.pattern is None:
            return f"AutoSparse({self.backend!r})"
        rows, columns = self.pattern.shape
        return f"AutoSparse({self.backend!r}, pattern=<{self.pattern.nnz:,} of {rows:,} by {columns:,}>)"

    def _matrix(self, invocation: Invocation, what: str) -> SparseMatrix:
        if (pattern := self.pattern) is not None:
            is_symmetric = what == "Hessian" and pattern.shape[0] == pattern.shape[1]
            return SparseMatrix(what, symmetrised(pattern) if is_symmetric else pattern, is_symmetric, True)
        style, (x, *constants) = invocation._replace(selector=self.backend).new_call().style, invocation.args
        require_portable(invocation.f, style)
        try:
            return detect(what, invocation.f, x, constants, invocation.has_aux)
        except Exception as error:
            if style == "plain":
                error.add_note(
                    "AutoSparse traced f to find its pattern. For code that cannot be traced, pass pattern=."
                )
            raise

    def _jacobian(self, invocation: Invocation) -> Any:
        return self._matrix(invocation, "Jacobian").apply(invocation._replace(selector=self.backend))

    def _hessian(self, invocation: Invocation) -> Any:
        matrix = self._matrix(invocation, "Hessian")
        return compose(invocation, value_and_jacobian, value_and_gradient, matrix.apply)
