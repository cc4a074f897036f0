"""NumPy's products of vectors, matrices and tensors."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from adinterface import _primitives as p
from adinterface._core.scope import scope_for
from adinterface._core.traced import C_ORDER, TracedArray, bare, with_order
from adinterface._frontend.array.axes import flat, merged, permute
from adinterface._frontend.array.operands import as_array, fresh, native, promote
from adinterface._frontend.array.registry import computes, implements
from adinterface._frontend.array.views import with_shape
from adinterface._frontend.functions.creation import mutable
from adinterface._frontend.functions.shaping import padded_shape
from adinterface._libraries import Array
from adinterface._primitives.matrices import conjugate

_ARRAYS = TracedArray, np.ndarray


@implements(np.matmul)
def matmul(x1: Any, x2: Any, *, dtype: Any = None) -> Array:
    if dtype is not None:
        loop = np.matmul.resolve_dtypes(
            (as_array(x1).dtype, as_array(x2).dtype, None), signature=(None, None, native(dtype))
        )
        x1, x2 = p.cast(as_array(x1), loop[0]), p.cast(as_array(x2), loop[1])
    a, b = bare(x1), bare(x2)
    if type(a) not in _ARRAYS or type(b) not in _ARRAYS or a.dtype is not b.dtype or a.dtype.kind not in "fc":
        a, b = promote(a, b, weak=False)
    elif type(a) is not type(b):  # Reshaped while it is plain, a constant would not be known again.
        a, b = scope_for((a, b))[1]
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
    if a.ndim <= 2 and b.ndim <= 2:
        with_order(product, C_ORDER)
    return with_shape(product, shape)


@implements(np.tensordot)
def tensordot(a: Array, b: Array, axes: Any = 2) -> Array:
    return mutable(_contracted(a, b, axes))


def _contracted(a: Array, b: Array, axes: Any) -> Array:
    first, second = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    first, second = normalize_axis_tuple(first, a.ndim), normalize_axis_tuple(second, b.ndim)
    if [a.shape[i] for i in first] != [b.shape[i] for i in second]:
        raise ValueError(f"shape-mismatch for sum: the shapes {a.shape} and {b.shape} are not aligned")
    left = merged(a, first)
    kept = tuple(i for i in range(b.ndim) if i not in second)
    columns = tuple(b.shape[i] for i in kept)
    right = with_shape(permute(b, second + kept), (left.shape[-1], math.prod(columns)))
    return with_shape(matmul(left, right), left.shape[:-1] + columns)


@implements(np.dot)
def dot(a: Array, b: Array) -> Array:
    if not a.shape or not b.shape:
        return np.multiply(a, b)
    return matmul(a, b) if b.ndim <= 2 else _contracted(a, b, (-1, -2))


@implements(np.inner)
def inner(a: Array, b: Array) -> Array:
    return _contracted(a, b, (-1, -1)) if a.shape and b.shape else np.multiply(a, b)


@implements(np.vdot)
def vdot(a: Any, b: Any) -> Array:
    return matmul(conjugate(flat(as_array(a))), flat(as_array(b)))


@implements(np.vecdot)
def vecdot(x1: Any, x2: Any, *, axis: int = -1, keepdims: bool = False) -> Array:
    a, b = (merged(x, (normalize_axis_index(axis, x.ndim),)) for x in promote(x1, x2, weak=False))
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"vecdot: the lengths {a.shape[-1]} and {b.shape[-1]} of the core dimension differ")
    total = np.sum(conjugate(a) * b, -1, a.dtype)
    return fresh(np.expand_dims(total, axis)) if keepdims else total


def _matrix_and_vector(matrix: Any, vector: Any) -> tuple[Array, Array]:
    matrix, vector = as_array(matrix), as_array(vector)
    if matrix.ndim < 2 or not vector.shape:
        raise ValueError("An operand does not have enough dimensions for a product of a matrix and a vector")
    return matrix, vector


@computes(np.matvec)
def matvec(x1: Any, x2: Any) -> Array:
    matrix, vector = _matrix_and_vector(x1, x2)
    return matmul(matrix, vector[..., None])[..., 0]


@computes(np.vecmat)
def vecmat(x1: Any, x2: Any) -> Array:
    matrix, vector = _matrix_and_vector(x2, x1)
    return matmul(conjugate(vector)[..., None, :], matrix)[..., 0, :]


@implements(np.outer)
def outer(a: Array, b: Array) -> Array:
    return np.multiply(with_shape(a, (a.size, 1)), flat(b))


@implements(np.kron)
def kron(a: Array, b: Array) -> Array:
    first, second = padded_shape(a.shape, b.ndim), padded_shape(b.shape, a.ndim)
    left = with_shape(a, tuple(n for size in first for n in (size, 1)))
    right = with_shape(b, tuple(n for size in second for n in (1, size)))
    return with_shape(np.multiply(left, right), tuple(m * n for m, n in zip(first, second, strict=True)))


@computes(np.cross)
def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Array:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = promote(a, b, weak=False)
    u, v = list(np.moveaxis(a, axisa, 0)), list(np.moveaxis(b, axisb, 0))
    if not {len(u), len(v)} <= {2, 3}:
        raise ValueError("incompatible dimensions for cross product (dimension must be 2 or 3)")
    z = u[0] * v[1] - u[1] * v[0]
    if len(u) == len(v) == 2:
        return z
    u, v = [*u, 0], [*v, 0]
    return np.moveaxis(np.stack([u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], z], -1), -1, axisc)
