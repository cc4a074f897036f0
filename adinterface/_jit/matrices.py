"""A sparse matrix among the arguments: its values are an input of compiled code, and its pattern is fixed."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from adinterface._core.traced import TracedArray
from adinterface._frontend.array.operands import is_sparse
from adinterface._jit.task import Uncompilable
from adinterface._pytree.nodes import Children, NodeType

_INDICES: dict[str, Callable[[Any], Any]] = {
    "coo": lambda matrix: matrix.coords,
    "dia": lambda matrix: [matrix.offsets],
    **dict.fromkeys(["csr", "csc", "bsr"], lambda matrix: [matrix.indptr, matrix.indices]),
}


class _Sparse(NodeType):
    """`static` is a matrix with no values."""

    def split(self, container: Any) -> tuple[Children, Any]:
        from adinterface._frontend.sparse import with_data

        return [container.data], with_data(container, None)

    def build(self, static: Any, children: Children) -> Any:
        from adinterface._frontend.sparse import with_data

        if not isinstance(children[0], np.ndarray) and type(children[0]) is not TracedArray:
            raise Uncompilable(
                f"a {type(static).__name__}, which raw code gets as an argument, may change unseen; pass its "
                "arrays instead, or close over it if it never changes"
            )
        # SciPy may sort a pattern in place.
        return with_data(copy.deepcopy(static), children[0])

    def key(self, static: Any) -> Any:
        return static.shape, *((index.dtype, index.tobytes()) for index in _INDICES[static.format](static))

    def label(self, static: Any, position: int) -> str:
        return ".data"


SPARSE = _Sparse()


def is_openable(value: Any) -> bool:
    """Whether a value is a matrix of a class that we can stand in for, with its values in one array."""
    is_known = is_sparse(value) and type(value).__module__.startswith(("scipy.", "adinterface."))
    return is_known and value.format in _INDICES
