"""The result of a sparse operator, as a structure whose one leaf is its values."""

from __future__ import annotations

from typing import Any

import numpy as np

from adinterface._core.errors import trace_error
from adinterface._core.scope import is_transformed
from adinterface._core.traced import TracedArray
from adinterface._libraries import Array
from adinterface._sparsity.patterns import Pattern
from adinterface._structure.nodes import Children, Node
from adinterface._structure.walk import register_node


class Layout:
    """Makes the matrices of one pattern."""

    def __init__(self, pattern: Pattern) -> None:
        pattern.has_canonical_format = True
        self.pattern = pattern

    def filled(self, data: Array) -> Any:
        """A matrix that shares no memory with another. It takes `data` as its own."""
        if type(data) is TracedArray or is_transformed(data):
            return _Traced(self, data)
        # SciPy's constructor would check the indices again, which takes as long as a small Jacobian.
        pattern = self.pattern
        matrix = object.__new__(type(pattern))
        vars(matrix).update(
            vars(pattern), data=np.asarray(data), indices=pattern.indices.copy(), indptr=pattern.indptr.copy()
        )
        return matrix


class _Traced:
    """A matrix whose values are traced. It becomes SciPy's when it leaves the operator or the program."""

    def __init__(self, layout: Layout, data: Array) -> None:
        self.layout, self.data = layout, data

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._refuse()

    def _refuse(self, *operands: object) -> Any:
        raise trace_error(
            "A result of AutoSparse was used inside a function that is being traced",
            "Use the plain backend there, for a dense matrix, or ad.pushforward for a product with it.",
        )

    __matmul__ = __rmatmul__ = __mul__ = __rmul__ = __add__ = __radd__ = __getitem__ = __array__ = _refuse


class _Values(Node):
    def split(self, container: Any) -> tuple[Children, Any]:
        return [container.data], container.layout

    def build(self, static: Any, children: Children) -> Any:
        return None if children[0] is None else static.filled(children[0])

    def key(self, static: Any) -> Any:
        return static

    def label(self, static: Any, position: int) -> str:
        return ".data"

    def match(self, static: Any, other: Any) -> Children | None:
        return [other.data] if getattr(other, "format", None) == "csr" else None

    def describe(self, static: Any) -> str:
        return "a sparse matrix"


register_node(_Traced, _Values())
