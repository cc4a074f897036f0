"""The result of a sparse operator."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from adinterface._core.errors import UnsupportedError
from adinterface._core.scope import current
from adinterface._core.traced import TracedArray
from adinterface._libraries import Array, like_of
from adinterface._pytree.nodes import Children, NodeType
from adinterface._pytree.walk import register_node
from adinterface._transforms.sparsity.patterns import Pattern


def is_being_prepared() -> bool:
    """Whether the operator at hand is the one that `prepare` is compiling, and not one inside its `f`."""
    scope = current()
    return scope is not None and scope.compiles and scope.outer is None and not scope.body_bit


class MatrixMaker:
    """Makes the matrices of one pattern."""

    def __init__(self, pattern: Pattern) -> None:
        pattern.has_canonical_format = True
        self.pattern = pattern

    def filled(self, data: Array) -> Any:
        """A matrix that shares no memory with another. It takes `data` as its own."""
        # SciPy's constructor would check the indices again, which takes as long as a small Jacobian.
        pattern = self.pattern
        matrix = object.__new__(type(pattern))
        vars(matrix).update(
            vars(pattern), data=data, indices=pattern.indices.copy(), indptr=pattern.indptr.copy()
        )
        return matrix

    def result(self, data: Array) -> Any:
        """What an operator returns: to the user, to a preparation, or to an `f` that is being traced."""
        if type(data) is np.ndarray:
            return self.filled(data)
        if is_being_prepared():
            return _Pending(self, data)
        if type(data) is not TracedArray:
            raise UnsupportedError(
                "AutoSparse gives a SciPy matrix, which cannot hold the tracers of "
                f"{like_of(data).library.transform_of(data)}.\nLeave AutoSparse out, or call it outside raw "
                "code and transforms, and compile it with ad.prepare."
            )
        from adinterface._frontend.sparse import proxy  # It imports SciPy.

        return proxy(self.filled(data))


class _Pending(NamedTuple):
    """The result of a program that is being compiled. Each call builds SciPy's matrix in its place."""

    layout: MatrixMaker
    data: Array


class _Values(NodeType):
    def split(self, container: Any) -> tuple[Children, Any]:
        return [container.data], container.layout

    def build(self, static: Any, children: Children) -> Any:
        return static.filled(children[0])


register_node(_Pending, _Values())
