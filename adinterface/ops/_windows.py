"""Convolution and pooling, with PyTorch's layouts and arguments."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from adinterface import _primitives as p
from adinterface._call.styles import call_portably
from adinterface._core.decisions import is_shared, note_kink
from adinterface._frontend.array.operands import as_inexact, promote
from adinterface._libraries import Array, Shape
from adinterface._primitives.half import in_single
from adinterface._primitives.windows import Padding, extents, padded, padded_shape, positions
from adinterface.ops._activations import on_reals

Sizes: TypeAlias = int | Sequence[int]
PaddingArgument: TypeAlias = Sizes | Literal["same", "valid"]


def _sizes(name: str, value: Any, rank: int, least: int = 1) -> Shape:
    """An argument that is one integer, or one for each spatial axis."""
    try:
        sizes = tuple(map(operator.index, value if np.iterable(value) else (value,)))
    except TypeError:
        raise TypeError(f"{name} must be an integer or a tuple of integers, not {value!r}.") from None
    if len(sizes) not in (1, rank):
        raise ValueError(f"{name}={value!r} does not fit {rank} spatial axes. Give one integer, or one each.")
    if min(sizes) < least:
        raise ValueError(f"{name} must be at least {least}, not {value!r}.")
    return sizes * (rank // len(sizes))


def _padding(padding: Any, spatial: Shape, extent: Shape, stride: Shape) -> Padding:
    if not isinstance(padding, str):
        return tuple((size, size) for size in _sizes("padding", padding, len(spatial), 0))
    if padding == "valid":
        return ((0, 0),) * len(spatial)
    if padding != "same":
        raise ValueError(f'padding must be "same", "valid" or a number of elements, not {padding!r}.')
    axes = zip(spatial, extent, stride, strict=True)
    totals = [max((size - 1) // step * step + length - size, 0) for size, length, step in axes]
    return tuple((total // 2, total - total // 2) for total in totals)


def _require_fit(name: str, spatial: Shape, padding: Padding, extent: Shape) -> None:
    room = padded_shape(spatial, padding)
    if any(length > size for length, size in zip(extent, room, strict=True)):
        raise ValueError(
            f"ops.{name}: the window covers {extent}, more than the padded input's {room}. "
            "Use more padding or a smaller window."
        )


def _batched(name: str, x: Array, rank: int, function: Callable[[Array], Array]) -> Array:
    """Apply a function of `(batch, channels, *spatial)` to `x`, which may lack the batch axis."""
    if not 1 <= rank <= 3 or x.ndim - rank not in (1, 2) or 0 in x.shape[-rank - 1 :]:
        raise ValueError(
            f"ops.{name} takes x of shape (batch, channels, *spatial), with one to three spatial axes as in "
            f"the window, and no empty one. It got {x.shape} and a window of {max(rank, 0)} axes."
        )
    if x.ndim == rank + 2:
        return function(x)
    y = function(p.reshape(x, shape=(1, *x.shape)))
    return p.reshape(y, shape=y.shape[1:])


def _convolution(name: str, x: Any, w: Any, groups: int, function: Callable[[Array, Array], Array]) -> Array:
    def apply(x: Any, w: Any) -> Array:
        x, w = map(as_inexact, promote(x, w, weak=False))
        if not 3 <= w.ndim <= 5 or not w.size:
            raise ValueError(
                f"ops.{name} takes w with two channel axes and a window of one to three axes, none empty. "
                f"It got the shape {w.shape}."
            )
        if operator.index(groups) < 1 or w.shape[0] % groups:
            raise ValueError(
                f"ops.{name}: groups must be positive and divide w.shape[0] = {w.shape[0]}, but is {groups}."
            )
        return _batched(name, x, w.ndim - 2, lambda batch: function(batch, w))

    return call_portably(apply, x, w)


def _require_channels(name: str, x: Array, w: Array, expected: int, layout: str) -> None:
    if x.shape[1] != expected:
        raise ValueError(
            f"ops.{name}: x has {x.shape[1]} channels, but w of shape {w.shape} expects {expected}. "
            f"The layouts are (batch, in, *spatial) and {layout}."
        )


def conv(
    x: Array, w: Array, stride: Sizes = 1, padding: PaddingArgument = 0, dilation: Sizes = 1, groups: int = 1
) -> Array:
    """Slide the filters `w` over `x`, in one to three dimensions. As in PyTorch, they are not flipped.

    Args:
        x: Shape `(batch, in, *spatial)`, or `(in, *spatial)`.
        w: Shape `(out, in // groups, *window)`.
        stride: The step between windows.
        padding: Zeros on both sides of each axis, `"valid"` for none, or `"same"` for an output of
            `ceil(size / stride)`.
        dilation: The step within a window.
        groups: The number of blocks of channels that are convolved separately.

    >>> ops.conv(np.array([[[1.0, 2.0, 4.0]]]), np.array([[[-1.0, 1.0]]]))
    array([[[1., 2.]]])
    """

    def apply(x: Array, w: Array) -> Array:
        _require_channels("conv", x, w, w.shape[1] * groups, "(out, in // groups, *window)")
        steps, gaps = _sizes("stride", stride, w.ndim - 2), _sizes("dilation", dilation, w.ndim - 2)
        extent = extents(w.shape[2:], gaps)
        pairs = _padding(padding, x.shape[2:], extent, steps)
        _require_fit("conv", x.shape[2:], pairs, extent)
        return p.conv(x, w, stride=steps, padding=pairs, dilation=gaps, groups=int(groups))

    return _convolution("conv", x, w, groups, apply)


def conv_transpose(
    x: Array,
    w: Array,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Array:
    """The transpose of `conv` with the same arguments, which enlarges `x` by `stride`.

    Args:
        x: Shape `(batch, in, *spatial)`, or `(in, *spatial)`.
        w: Shape `(in, out // groups, *window)`.
        stride: As in `conv`.
        padding: Elements cut from both sides of each axis of the result.
        output_padding: Elements added after each axis of the result; less than `stride` or `dilation`.
        groups: As in `conv`.
        dilation: As in `conv`.

    >>> ops.conv_transpose(np.array([[[1.0, 2.0]]]), np.array([[[1.0, 10.0]]]), stride=2)
    array([[[ 1., 10.,  2., 20.]]])
    """

    def apply(x: Array, w: Array) -> Array:
        _require_channels("conv_transpose", x, w, w.shape[0], "(in, out // groups, *window)")
        rank = w.ndim - 2
        steps, gaps = _sizes("stride", stride, rank), _sizes("dilation", dilation, rank)
        cuts, extras = _sizes("padding", padding, rank, 0), _sizes("output_padding", output_padding, rank, 0)
        if any(extra >= max(step, gap) for extra, step, gap in zip(extras, steps, gaps, strict=True)):
            raise ValueError(f"output_padding={output_padding!r} must be less than stride or dilation.")
        params = {"stride": steps, "padding": cuts, "output_padding": extras, "dilation": gaps}
        if min(p.conv_transpose.abstract(x, w, groups=groups, **params)[0][2:]) < 1:
            raise ValueError(f"ops.conv_transpose: padding={padding!r} cuts off the whole result. Use less.")
        return p.conv_transpose(x, w, groups=int(groups), **params)

    return _convolution("conv_transpose", x, w, groups, apply)


class _Pooling:
    """The checked arguments of a pooling. `padding` is as asked; `reach` adds what `ceil_mode` needs."""

    def __init__(
        self, name: str, x: Array, kernel_size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
    ) -> None:
        self.spatial = spatial = x.shape[2:]
        self.window = _sizes("kernel_size", kernel_size, len(spatial))
        self.stride = self.window if stride is None else _sizes("stride", stride, len(spatial))
        self.dilation = _sizes("dilation", dilation, len(spatial))
        extent = extents(self.window, self.dilation)
        self.padding = self.reach = _padding(padding, spatial, extent, self.stride)
        if any(before > length // 2 for (before, _), length in zip(self.padding, extent, strict=True)):
            raise ValueError(f"ops.{name}: padding={padding!r} must be at most half of the window, {extent}.")
        if ceil_mode:
            self.reach = tuple(map(self._with_last_window, spatial, self.padding, extent, self.stride))
        _require_fit(name, spatial, self.reach, extent)

    @staticmethod
    def _with_last_window(size: int, pair: tuple[int, int], extent: int, step: int) -> tuple[int, int]:
        before, after = pair
        start = -(-(size + before + after - extent) // step) * step
        return (before, start + extent - before - size) if 0 <= start < before + size else pair

    def counts(self, include_padding: bool) -> Array:
        """The number of elements under each window."""
        out = positions(padded_shape(self.spatial, self.reach), self.window, self.stride, self.dilation)
        counts = []
        for axis, (before, after) in enumerate(self.padding):
            starts = np.arange(out[axis]) * self.stride[axis] - before
            low, high = (-before, after) if include_padding else (0, 0)
            ends = np.minimum(starts + self.window[axis], self.spatial[axis] + high)
            counts.append(ends - np.maximum(starts, low))
        return functools.reduce(np.multiply.outer, counts)


def _pool(name: str, x: Any, kernel_size: Any, function: Callable[[Array], Array]) -> Array:
    def apply(x: Array) -> Array:
        rank = len(kernel_size) if isinstance(kernel_size, Sequence) else x.ndim - 2
        return _batched(name, x, rank, function)

    return on_reals(name, apply, x)


def max_pool(
    x: Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: PaddingArgument = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> Array:
    """The largest element of each window. Equal largest elements share the derivative equally.

    Args:
        x: Shape `(batch, channels, *spatial)`. The batch axis may be left out if `kernel_size` is a tuple.
        kernel_size: The shape of the window.
        stride: The step between windows; by default `kernel_size`.
        padding: As in `conv`, but with minus infinity, and at most half of the window.
        dilation: The step within a window.
        ceil_mode: Whether to keep a last window that runs over the edge.

    >>> ops.max_pool(np.array([[[1.0, 3.0, 2.0, 0.0]]]), 2)
    array([[[3., 2.]]])
    """

    def apply(x: Array) -> Array:
        pool = _Pooling("max_pool", x, kernel_size, stride, padding, dilation, ceil_mode)
        x = padded(x, pool.reach, -math.inf)
        windows = {"window": pool.window, "stride": pool.stride, "dilation": pool.dilation}
        y, axes = p.max_pool(x, **windows), tuple(range(2, x.ndim))
        return note_kink(y, x, y, lambda x, y: is_shared(p.unfold(x, **windows), np.expand_dims(y, axes)))

    return _pool("max_pool", x, kernel_size, apply)


def avg_pool(
    x: Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: PaddingArgument = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Array:
    """The mean of each window.

    Args:
        x: As in `max_pool`.
        kernel_size: The shape of the window.
        stride: The step between windows; by default `kernel_size`.
        padding: As in `conv`, and at most half of the window.
        ceil_mode: Whether to keep a last window that runs over the edge.
        count_include_pad: Whether the zeros of the padding count as elements.

    >>> ops.avg_pool(np.array([[[1.0, 3.0, 2.0, 0.0]]]), 2)
    array([[[2., 1.]]])
    """

    def apply(x: Array) -> Array:
        pool = _Pooling("avg_pool", x, kernel_size, stride, padding, 1, ceil_mode)
        means = p.avg_pool(padded(x, pool.reach), window=pool.window, stride=pool.stride)
        corrections = math.prod(pool.window) / pool.counts(count_include_pad)
        return means if np.all(corrections == 1) else means * corrections.astype(means.dtype)

    return _pool("avg_pool", x, kernel_size, in_single(apply))
