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
from adinterface._primitives.shapes import embed, full, reshape, update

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


def _unfolded(x: Spec, window: Shape, stride: Shape, dilation: Shape) -> tuple[Shape, DType]:
    rank = len(window)
    return (*x.shape[:-rank], *window, *positions(x.shape[-rank:], window, stride, dilation)), x.dtype


def _unfold_by_strides(x: Array, window: Shape, stride: Shape, dilation: Shape) -> Array:
    rank = len(window)
    steps = [byte * step for byte, step in zip(x.strides[-rank:] * 2, dilation + stride, strict=True)]
    shape = _unfolded(x, window, stride, dilation)[0]
    return as_strided(x, shape, (*x.strides[:-rank], *steps), writeable=False).copy()


def _unfold_by_slices(x: Array, window: Shape, stride: Shape, dilation: Shape) -> Array:
    lead, last = x.ndim - len(window), x.ndim - 1
    axes = zip(window, positions(x.shape[lead:], window, stride, dilation), stride, dilation, strict=True)
    before = (slice(None),) * last
    # From the last axis back. Each new axis of the window moves the next one to that same position.
    for size, count, step, gap in reversed([*axes]):
        if size == step and gap == 1:  # The windows tile the axis.
            shape = (*x.shape[:last], count, size, *x.shape[last + 1 :])
            x = np.moveaxis(reshape(x[(*before, slice(count * size))], shape=shape), last + 1, lead)
        else:
            span = (count - 1) * step + 1
            x = np.stack([x[(*before, slice(i, i + span, step))] for i in range(0, size * gap, gap)], lead)
    return x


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


def _taps(cols: Spec, stride: Shape, dilation: Shape) -> Iterator[tuple[Region, Region]]:
    """For each place in the window, its part of an unfolded array, and the elements that those came from."""
    rank = len(stride)
    lead, window, out = cols.shape[: -2 * rank], cols.shape[-2 * rank : -rank], cols.shape[-rank:]
    for tap in np.ndindex(*window):
        axes = zip(tap, out, stride, dilation, strict=True)
        spans = [range(i * gap, i * gap + (count - 1) * step + 1, step) for i, count, step, gap in axes]
        yield _box(lead, [*tap, *map(range, out)]), _box(lead, spans)


def _folded(cols: Spec, spatial: Shape, **_: Shape) -> tuple[Shape, DType]:
    return cols.shape[: -2 * len(spatial)] + spatial, cols.dtype


def _fold_in_place(cols: Array, spatial: Shape, stride: Shape, dilation: Shape) -> Array:
    result = np.zeros(*_folded(cols, spatial))
    for part, source in _taps(cols, stride, dilation):
        result[source.key] += cols[part.key]
    return result


def _fold_by_embedding(cols: Array, spatial: Shape, stride: Shape, dilation: Shape) -> Array:
    shape, taps = _folded(cols, spatial)[0], _taps(cols, stride, dilation)
    parts = (embed(shapes.slice(cols, region=part), region=source, shape=shape) for part, source in taps)
    return functools.reduce(add, parts)


fold: Primitive = define(
    "fold",
    _folded,
    numpy=_fold_in_place,
    default=_fold_by_embedding,
    transpose=lambda dy, y, x, *, spatial, **steps: unfold(
        dy, window=x.shape[-2 * len(spatial) : -len(spatial)], **steps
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
