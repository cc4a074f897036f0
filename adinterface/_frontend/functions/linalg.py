"""`numpy.linalg`: norms and products. Importing it registers the rest of the package too."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.linalg import LinAlgError

from adinterface._core.checks import check
from adinterface._core.errors import trace_error
from adinterface._core.magnitudes import as_root
from adinterface._core.traced import TracedArray, activity
from adinterface._frontend.array.operands import as_array, as_inexact
from adinterface._frontend.array.registry import borrow, implements
from adinterface._frontend.functions.linalg_solving import inv, matrices
from adinterface._frontend.functions.linalg_spectral import svdvals
from adinterface._frontend.functions.ufuncs import squared_magnitude
from adinterface._libraries import Array, real_dtype
from adinterface._primitives.elementwise import cast, stop_gradient
from adinterface._primitives.half import in_single


def _root(total: Array, order: float) -> Array:
    """`total ** (1 / order)`, with a derivative of zero at zero, as abs has."""
    is_zero = total <= 0  # Unlike ==, this gives way when ties are broken.
    return np.where(is_zero, 0, np.where(is_zero, 1, total) ** (1 / order))[()]


def _largest(sizes: Array, axis: Any, keepdims: bool) -> Array:
    return (np.max if sizes.size else np.sum)(sizes, axis=axis, keepdims=keepdims)


@in_single
def _euclidean(x: Array, axis: Any, keepdims: bool) -> Array:
    total = squared_magnitude(x).sum(axis=axis, keepdims=keepdims)
    return as_root(_root(total, 2), lambda _: total, x, kind=("norm", axis, keepdims))


def _of_any_order(x: Array, order: Array, axis: Any, keepdims: bool) -> Array:
    """A power below one has an infinite slope at zero, and a negative one makes the norm zero."""
    is_zero = x == 0
    total = np.where(is_zero, 0, np.where(is_zero, 1, np.abs(x)) ** order).sum(axis=axis, keepdims=keepdims)
    return _root(np.where((order < 0) & is_zero.any(axis=axis, keepdims=keepdims), 0, total), order)


@implements(np.linalg.vector_norm)
@in_single
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Array:
    x = as_inexact(x)
    if isinstance(ord, str):
        raise ValueError(f"Invalid norm order '{ord}' for vectors")
    if type(ord) is TracedArray and activity(ord):
        what = "A norm of order 0 or infinity has no derivative in its order"
        check(np.isfinite(ord) & (ord != 0), lambda: trace_error(what, "Pass ad.stop_gradient(ord)."))
        return _of_any_order(x, cast(as_array(ord), real_dtype(x.dtype)), axis, keepdims)
    if ord is None or ord == 2:
        return _euclidean(x, axis, keepdims)
    order, sizes = float(ord), np.abs(x)
    if order == math.inf:
        return _largest(sizes, axis, keepdims)
    if order == -math.inf:
        return sizes.min(axis=axis, keepdims=keepdims)
    if order in (0, 1):
        return (sizes if order else (x != 0).astype(sizes.dtype)).sum(axis=axis, keepdims=keepdims)
    if order > 1:
        return _root((sizes**order).sum(axis=axis, keepdims=keepdims), order)
    return _of_any_order(x, order, axis, keepdims)


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    x = as_inexact(x)
    normalize_axis_index(-2, x.ndim)
    if ord in (None, "fro", "f"):
        return _euclidean(x, (-2, -1), keepdims)
    if ord in (2, -2, "nuc"):
        sizes = svdvals(x)
    elif ord in (1, -1, math.inf, -math.inf):
        sizes = np.abs(x).sum(axis=-2 if abs(ord) == 1 else -1)
    else:
        raise ValueError("Invalid norm order for matrices.")
    result = sizes.sum(axis=-1) if ord == "nuc" else _largest(sizes, -1, False) if ord > 0 else sizes.min(-1)
    return result[..., None, None] if keepdims else result


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    x = as_inexact(x)
    if axis is None and ord is None:
        return _euclidean(x, None, keepdims)
    try:
        axes = (
            tuple(range(x.ndim)) if axis is None else axis if type(axis) is tuple else (operator.index(axis),)
        )
    except TypeError:
        raise TypeError("'axis' must be None, an integer or a tuple of integers") from None
    if len(axes) == 1:
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2:
        raise ValueError("Improper number of dimensions to norm.")
    if normalize_axis_index(axes[0], x.ndim) == normalize_axis_index(axes[1], x.ndim):
        raise ValueError("Duplicate axes given.")
    result = matrix_norm(np.moveaxis(x, axes, (-2, -1)), keepdims=keepdims, ord=ord)
    return np.moveaxis(result, (-2, -1), axes) if keepdims else result


@implements(np.linalg.cond)
def cond(x: Any, p: Any = None) -> Array:
    x = matrices(x)
    if not math.prod(x.shape[-2:]):
        raise LinAlgError("cond is not defined on empty arrays")
    if p not in (None, 2, -2):
        is_singular = np.linalg.slogdet(stop_gradient(x)).sign == 0
        inverse = inv(np.where(is_singular[..., None, None], np.eye(x.shape[-1], dtype=x.dtype), x))
        return np.where(is_singular, math.inf, matrix_norm(x, ord=p) * matrix_norm(inverse, ord=p))[()]
    s = svdvals(x)
    high, low = s.max(axis=-1), s.min(axis=-1)
    above, below = (low, high) if p == -2 else (high, low)
    return np.where(below == 0, math.inf, above / np.where(below == 0, 1, below))[()]


borrow(np.linalg, "cross diagonal matmul matrix_transpose multi_dot outer tensordot trace vecdot")
