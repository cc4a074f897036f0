"""Sliding windows, and the convolutions and pooling that are built from them.

`window`, `stride` and `dilation` are tuples with one entry for each of the last, spatial axes.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from adinterface._ir import rules
from adinterface._ir.primitive import Primitive, define
from adinterface._ir.region import Region
from adinterface._libraries import Array, DType, Shape, Spec
from adinterface._primitives import reductions, shapes
from adinterface._primitives.elementwise import add
from adinterface._primitives.reductions import matmul, transposed
from adinterface._primitives.shapes import concat, embed, full, reshape, update

Padding: TypeAlias = tuple[tuple[int, int], ...]
"""The elements added before and after each spatial axis."""


def extents(window: Shape, dilation: Shape) -> Shape:
    """The length that a dilated window covers on each axis."""
    return tuple(step * (size - 1) + 1 for size, step in zip(window, dilation, strict=True))


def positions(spatial: Shape, window: Shape, stride: Shape, dilation: Shape) -> Shape:
    """How many windows fit on each axis."""
    sizes = zip(spatial, extents(window, dilation), stride, strict=True)
    return tuple((size - extent) // step + 1 for size, extent, step in sizes)


def padded_shape(shape: Shape, padding: Padding) -> Shape:
    lead = len(shape) - len(padding)
    return (*shape[:lead], *(size + sum(pair) for size, pair in zip(shape[lead:], padding, strict=True)))


def _box(lead: Shape, spans: Sequence[int | range]) -> Region:
    return Region([*map(range, lead), *spans])


def padded(x: Array, padding: Padding, fill: float = 0) -> Array:
    """`x` with `fill` around its last axes."""
    shape = padded_shape(x.shape, padding)
    if shape == x.shape:
        return x
    lead = x.ndim - len(padding)
    spans = [range(before, before + size) for size, (before, _) in zip(x.shape[lead:], padding, strict=True)]
    region = _box(x.shape[:lead], spans)
    return update(full(x, shape, fill), x, region=region) if fill else embed(x, region=region, shape=shape)


def _taps(window: Shape, out: Shape, stride: Shape, dilation: Shape) -> Iterator[tuple[Shape, list[range]]]:
    """Each place in the window, with the elements that come under it as the window slides."""
    for tap in np.ndindex(*window):
        axes = zip(tap, out, stride, dilation, strict=True)
        yield tap, [range(i * gap, i * gap + (count - 1) * step + 1, step) for i, count, step, gap in axes]


def _unfolded(x: Spec, window: Shape, stride: Shape, dilation: Shape) -> tuple[Shape, DType]:
    rank = len(window)
    return (*x.shape[:-rank], *window, *positions(x.shape[-rank:], window, stride, dilation)), x.dtype


def _unfold_by_strides(x: Array, window: Shape, stride: Shape, dilation: Shape) -> Array:
    rank = len(window)
    steps = [byte * step for byte, step in zip(x.strides[-rank:] * 2, dilation + stride, strict=True)]
    shape = _unfolded(x, window, stride, dilation)[0]
    return as_strided(x, shape, (*x.strides[:-rank], *steps), writeable=False).copy()


def _unfold_by_slices(x: Array, window: Shape, stride: Shape, dilation: Shape) -> Array:
    shape = _unfolded(x, window, stride, dilation)[0]
    lead, out = x.shape[: -len(window)], shape[-len(window) :]
    parts = (shapes.slice(x, region=_box(lead, spans)) for _, spans in _taps(window, out, stride, dilation))
    stacked = concat(*(reshape(part, shape=(*lead, 1, *out)) for part in parts), axis=len(lead))
    return reshape(stacked, shape=shape)


unfold = define(
    "unfold",
    _unfolded,
    numpy=_unfold_by_strides,
    default=_unfold_by_slices,
    transpose=lambda dy, y, x, *, window, **steps: fold(dy, spatial=x.shape[-len(window) :], **steps),
    batches=True,
    depends=rules.moving,
)
"""Every window of `x`: `(*lead, *spatial)` gives `(*lead, *window, *out)`. At least one window fits."""


def _split(shape: Shape, rank: int) -> tuple[Shape, Shape, Shape]:
    """`(lead, window, out)` from the shape of an unfolded array."""
    return shape[: -2 * rank], shape[-2 * rank : -rank], shape[-rank:]


def _fold_in_place(cols: Array, spatial: Shape, stride: Shape, dilation: Shape) -> Array:
    lead, window, out = _split(cols.shape, len(spatial))
    result = np.zeros(lead + spatial, cols.dtype)
    for tap, spans in _taps(window, out, stride, dilation):
        result[_box(lead, spans).key] += cols[(slice(None),) * len(lead) + tap]
    return result


def _fold_by_embedding(cols: Array, spatial: Shape, stride: Shape, dilation: Shape) -> Array:
    lead, window, out = _split(cols.shape, len(spatial))
    parts = (
        embed(
            shapes.slice(cols, region=_box(lead, [*tap, *map(range, out)])),
            region=_box(lead, spans),
            shape=lead + spatial,
        )
        for tap, spans in _taps(window, out, stride, dilation)
    )
    return functools.reduce(add, parts)


fold: Primitive = define(
    "fold",
    lambda cols, spatial, **params: (_split(cols.shape, len(spatial))[0] + spatial, cols.dtype),
    numpy=_fold_in_place,
    default=_fold_by_embedding,
    transpose=lambda dy, y, x, *, spatial, **steps: unfold(
        dy, window=_split(x.shape, len(spatial))[1], **steps
    ),
    batches=True,
)
"""The windows added back where they came from: the transpose of `unfold`."""


def _convolved(
    x: Spec, w: Spec, stride: Shape, padding: Padding, dilation: Shape, groups: int
) -> tuple[Shape, DType]:
    out = positions(padded_shape(x.shape[2:], padding), w.shape[2:], stride, dilation)
    return (x.shape[0], w.shape[0], *out), x.dtype


def _weight_matrices(w: Array, groups: int) -> Array:
    """One matrix for each group, with no axis for a single group."""
    matrix = (w.shape[0] // groups, math.prod(w.shape[1:]))
    return reshape(w, shape=matrix if groups == 1 else (groups, *matrix))


def _conv(x: Array, w: Array, stride: Shape, padding: Padding, dilation: Shape, groups: int) -> Array:
    shape = _convolved(x, w, stride, padding, dilation, groups)[0]
    cols = unfold(padded(x, padding), window=w.shape[2:], stride=stride, dilation=dilation)
    weights = _weight_matrices(w, groups)
    cols = reshape(cols, shape=(shape[0], *weights.shape[:-2], weights.shape[-1], math.prod(shape[2:])))
    return reshape(matmul(weights, cols), shape=shape)


conv = define("conv", _convolved, default=_conv)
"""Cross-correlation of `(batch, in, *spatial)` with `(out, in / groups, *window)`."""


def _covered(x: Spec, w: Spec, stride: Shape, dilation: Shape) -> Shape:
    """The spatial shape that the windows of a transposed convolution cover."""
    axes = zip(x.shape[2:], stride, extents(w.shape[2:], dilation), strict=True)
    return tuple((size - 1) * step + extent for size, step, extent in axes)


def _spread(
    x: Spec, w: Spec, stride: Shape, padding: Shape, output_padding: Shape, dilation: Shape, groups: int
) -> tuple[Shape, DType]:
    axes = zip(_covered(x, w, stride, dilation), padding, output_padding, strict=True)
    return (x.shape[0], w.shape[1] * groups, *(size - 2 * cut + extra for size, cut, extra in axes)), x.dtype


def _conv_transpose(
    x: Array, w: Array, stride: Shape, padding: Shape, output_padding: Shape, dilation: Shape, groups: int
) -> Array:
    shape = _spread(x, w, stride, padding, output_padding, dilation, groups)[0]
    weights = _weight_matrices(w, groups)
    rows = reshape(x, shape=(shape[0], *weights.shape[:-1], math.prod(x.shape[2:])))
    cols = reshape(matmul(transposed(weights), rows), shape=(*shape[:2], *w.shape[2:], *x.shape[2:]))
    y = fold(cols, spatial=_covered(x, w, stride, dilation), stride=stride, dilation=dilation)
    y = padded(y, tuple((0, max(extra - cut, 0)) for cut, extra in zip(padding, output_padding, strict=True)))
    region = _box(shape[:2], [range(cut, cut + size) for cut, size in zip(padding, shape[2:], strict=True)])
    return y if y.shape == shape else shapes.slice(y, region=region)


conv_transpose = define("conv_transpose", _spread, default=_conv_transpose)
"""The transpose of `conv` in its input, with weights `(in, out / groups, *window)`."""


def _pooled(x: Spec, window: Shape, stride: Shape, dilation: Shape | None = None) -> tuple[Shape, DType]:
    return (*x.shape[:2], *positions(x.shape[2:], window, stride, dilation or (1,) * len(window))), x.dtype


def _over_windows(reduction: Any, x: Array, window: Shape, stride: Shape, dilation: Shape) -> Array:
    cols = unfold(x, window=window, stride=stride, dilation=dilation)
    pooled = reduction(cols, axes=tuple(range(2, 2 + len(window))))
    return reshape(pooled, shape=_pooled(x, window, stride, dilation)[0])


def _avg_pool(x: Array, window: Shape, stride: Shape) -> Array:
    return _over_windows(reductions.sum, x, window, stride, (1,) * len(window)) / math.prod(window)


max_pool = define("max_pool", _pooled, default=functools.partial(_over_windows, reductions.max))
"""The largest element of each window of `(batch, channels, *spatial)`. Ties share the derivative equally."""

avg_pool = define("avg_pool", _pooled, default=_avg_pool)
"""The mean of each window of `(batch, channels, *spatial)`."""
