"""NumPy's products of vectors, matrices and tensors."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from adinterface import _primitives as p
from adinterface._frontend.operands import promote
from adinterface._frontend.registry import implements
from adinterface._frontend.views import with_shape
from adinterface._libraries import Array
from adinterface._traced import TracedArray


@implements(np.matmul)
def matmul(x1: Any, x2: Any) -> Array:
    a, b = promote(x1, x2, weak=False)
    if not a.shape or not b.shape:
        raise ValueError("matmul: an operand does not have enough dimensions; multiply a scalar with *")
    if a.dtype.kind == "b":
        return matmul(p.cast(a, np.dtype(np.int64)), b) > 0
    rows, inner = a.shape[-2:-1], a.shape[-1]
    columns = b.shape[-1:] if b.ndim > 1 else ()
    if inner != b.shape[-len(columns) - 1]:
        raise ValueError(
            f"matmul: the shapes {a.shape} and {b.shape} have a mismatch in their core dimension"
        )
    b = b if columns else with_shape(b, (inner, 1))
    if b.ndim == 2:
        # A stack of matrices times one matrix is one large product.
        product = p.matmul(with_shape(a, (math.prod(a.shape[:-1]), inner)), b)
        shape = a.shape[:-1] + columns
    else:
        product = p.matmul(a if rows else with_shape(a, (1, inner)), b)
        shape = product.shape[:-2] + rows + columns
    if type(product) is TracedArray and a.ndim <= 2 and b.ndim <= 2:
        product._permuted = False
    return with_shape(product, shape)
