"""Reductions, scans and the matrix product, and their rules.

A reduction takes sorted, non-negative `axes`, at least one, and keeps them with length one. It keeps its
argument's dtype.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from adinterface._ir import rules
from adinterface._ir.primitive import Params, Primitive, define, jvp_rule, rule, same_spec
from adinterface._ir.rules import Link
from adinterface._libraries import Array, DType, Shape, Spec, is_half
from adinterface._primitives.elementwise import astype, broadcast_shape, cast, widened
from adinterface._primitives.half import in_single
from adinterface._primitives.shapes import broadcast_to, flip, permute_dims

INDEX = np.dtype(np.int64)


def reduced(x: Spec, axes: Shape) -> tuple[Shape, DType]:
    return tuple(1 if axis in axes else size for axis, size in enumerate(x.shape)), x.dtype


# NumPy's pairwise sum adds 16 terms one by one. Up to 128, that saves too little to be worth a second pass.
_BLOCK, _FEW_TERMS = 16, 128


def _sum_in_blocks(x: Array, axis: int) -> Array:
    before = (slice(None),) * axis
    while (size := x.shape[axis]) > _BLOCK:
        blocks, count = size // _BLOCK, size // _BLOCK * _BLOCK
        whole = x[*before, :count].reshape(*x.shape[:axis], _BLOCK, blocks, *x.shape[axis + 1 :])
        rest, x = x[*before, count:], np.add.reduce(whole, axis)
        x[*before, 0] += np.add.reduce(rest, axis)
    return np.add.reduce(x, axis, keepdims=True)


def _pairwise_sum(x: Array, axes: Shape) -> Array:
    """NumPy adds pairwise only along the axes that are last in memory."""
    if x.itemsize < 4 and is_half(x.dtype):
        return in_single(_pairwise_sum)(x, axes)
    if (
        x.size <= _FEW_TERMS
        or x.dtype.kind not in "fc"
        or math.prod([x.shape[i] for i in axes]) <= _FEW_TERMS
    ):
        return np.add.reduce(x, axes, x.dtype, keepdims=True)
    last = tuple(axis for place, axis in enumerate(axes, x.ndim - len(axes)) if axis == place)
    if last and x.flags.c_contiguous:
        x, axes = np.add.reduce(x, last, keepdims=True), axes[: -len(last)]
    return functools.reduce(_sum_in_blocks, axes, x)


sum = define(
    "sum",
    reduced,
    standard=lambda xp: lambda x, axes: xp.sum(x, axis=axes, dtype=x.dtype, keepdims=True),
    numpy=_pairwise_sum,
    transpose=lambda dy, y, x, **_: broadcast_to(dy, shape=x.shape),
    batch=rules.shifting,
    depends=rules.mixing,
)


def _extreme(name: str, ufunc: np.ufunc) -> Primitive:
    return define(
        name,
        reduced,
        standard=lambda xp: lambda x, axes: getattr(xp, name)(x, axis=axes, keepdims=True),
        numpy=lambda x, axes: ufunc.reduce(x, axes, keepdims=True),
        batch=rules.shifting,
        depends=rules.mixing,
    )


def _position_of_extreme(name: str) -> Primitive:
    return define(
        name,
        lambda x, axis: (reduced(x, (axis,))[0], INDEX),
        standard=lambda xp: lambda x, axis: getattr(xp, name)(x, axis=axis, keepdims=True),
        differentiable=False,
        batch=rules.shifting,
    )


max = _extreme("max", np.maximum)
min = _extreme("min", np.minimum)
argmax = _position_of_extreme("argmax")
argmin = _position_of_extreme("argmin")


def _on_earlier(y: Spec, x: Spec, axis: int) -> Iterator[Link]:
    """Each element depends on itself, and at each scale, the second half of a block on its first half."""
    own, places = rules.labels(y.shape), np.arange(y.shape[axis])
    yield Link(0, own, own)
    for level in range((y.shape[axis] - 1).bit_length() if own.size else 0):
        blocks = own.take(places >> (level + 1), axis)
        is_late = (places >> level & 1).reshape(-1, *(1,) * (len(y.shape) - axis - 1))
        yield Link(0, blocks * (1 - is_late), blocks * is_late)


cumulative_sum = define(
    "cumulative_sum",
    same_spec,
    standard=lambda xp: lambda x, axis: xp.cumulative_sum(x, axis=axis, dtype=x.dtype),
    numpy=in_single(lambda x, axis: np.add.accumulate(x, axis, x.dtype)),
    linear=True,
    batch=rules.shifting,
    depends=_on_earlier,
)

argsort = define(
    "argsort",
    lambda x: (x.shape, INDEX),
    standard=lambda xp: lambda x: xp.argsort(x, axis=-1, stable=True),
    batches=True,
    differentiable=False,
)
"""The stable order along the last axis."""


def _product(a: Spec, b: Spec) -> tuple[Shape, DType]:
    batch: Shape = ()
    if len(a.shape) > 2 or len(b.shape) > 2:
        batch = broadcast_shape(Spec(a.shape[:-2], a.dtype), Spec(b.shape[:-2], b.dtype))
    return (*batch, a.shape[-2], b.shape[-1]), a.dtype


def _numpy_product(a: Array, b: Array) -> Any:
    if a.itemsize < 4 and is_half(a.dtype):
        return in_single(_numpy_product)(a, b)
    # An outer product is faster as a multiplication, and BLAS cannot take a broadcast matrix.
    if a.shape[-1] == 1:
        return a * b
    return np.matmul(a.copy() if 0 in a.strides[-2:] else a, b.copy() if 0 in b.strides[-2:] else b)


def _batched_product(
    primitive: Primitive, args: Sequence[Array], batched: Sequence[bool], params: Params
) -> Array:
    """A batch of matrices times one matrix is a single large product."""
    a, b = args
    if a.ndim + b.ndim > 5:
        return rules.broadcasting(primitive, args, batched, params)
    size, (rows, inner), columns = rules.batch_size(args, batched), a.shape[-2:], b.shape[-1]
    if batched[0]:
        return matmul(a.reshape(size * rows, inner), b).reshape(size, rows, columns)
    product = matmul(a, b.swapaxes(0, 1).reshape(inner, size * columns))
    return product.reshape(rows, size, columns).swapaxes(0, 1)


def _on_rows_and_columns(y: Spec, *args: Spec) -> Iterator[Link]:
    for position, inner in enumerate((-1, -2)):
        if args[position].shape[inner]:
            own = rules.labels(args[position].shape, [inner])
            yield Link(position, own, own)


matmul = define(
    "matmul",
    _product,
    standard=lambda xp: xp.matmul,
    numpy=_numpy_product,
    batch=_batched_product,
    depends=_on_rows_and_columns,
)
"""The product of arrays of two or more axes, whose leading axes broadcast."""


def transposed(x: Array) -> Array:
    """`x` with its last two axes swapped."""
    return permute_dims(x, axes=(*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


@rule(max)
@rule(min)
def _(dy: Array, y: Array, x: Array, *, axes: Shape) -> Array:
    chosen = astype(x == y, dtype=np.promote_types(x.dtype, np.float32))
    # The idle cast tells a compiler that this is the rule, whose zeros it may skip, and not the user's code.
    return cast(chosen * (dy / astype(sum(chosen, axes=axes), dtype=chosen.dtype)), x.dtype)


@jvp_rule(max)
@jvp_rule(min)
def _(tangents: Sequence[Array], y: Array, x: Array, *, axes: Shape) -> Array:
    is_chosen, wide = x == y, np.promote_types(x.dtype, np.float32)
    total = sum(cast(np.where(is_chosen, tangents[0], 0), wide), axes=axes)
    return cast(total / sum(astype(is_chosen, dtype=wide), axes=axes), x.dtype)


@rule(cumulative_sum)
def _(dy: Array, y: Spec, x: Spec, *, axis: int) -> Array:
    terms = widened(dy, x.shape[axis] > _FEW_TERMS)
    return cast(flip(cumulative_sum(flip(terms, axes=(axis,)), axis=axis), axes=(axis,)), x.dtype)


def _product_in_blocks(a: Array, b: Array) -> Array:
    """`a @ b`. BLAS adds the terms of a product with a vector one by one, so a long one is cut up."""
    inner, width = a.shape[-1], 8 * _FEW_TERMS
    if inner <= 8 * width or a.ndim + b.ndim > 4 or 1 not in (len(a), b.shape[1]):
        return matmul(a, b)
    blocks, count = inner // width, inner // width * width
    left = a[:, :count].reshape(len(a), blocks, width).swapaxes(0, 1)
    total = sum(matmul(left, b[:count].reshape(blocks, width, b.shape[1])), axes=(0,))[0]
    return total + matmul(a[:, count:], b[count:]) if count < inner else total


@rule(matmul, 0)
def _(dy: Array, y: Spec, a: Spec, b: Array) -> Array:
    return _product_in_blocks(dy, transposed(b))


@rule(matmul, 1)
def _(dy: Array, y: Spec, a: Array, b: Spec) -> Array:
    return _product_in_blocks(transposed(a), dy)


@jvp_rule(matmul)
def _(tangents: Sequence[Array], y: Spec, a: Array, b: Array) -> Array:
    da, db = tangents
    return matmul(a, db) if da is None else matmul(da, b) if db is None else matmul(da, b) + matmul(a, db)
