"""Sums over a sliding window, which every convolution and linear filter comes to."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from adinterface import _primitives as p
from adinterface._frontend.array.operands import promote
from adinterface._libraries import Array

_FEW_TAPS = 16


def correlated(x: Array, taps: Array) -> Array:
    """The sum of `taps` times each window of `x` that has their shape, with no conjugate."""
    x, taps = promote(x, taps, weak=False)
    counts = [size - width + 1 for size, width in zip(x.shape, taps.shape, strict=True)]
    axes = [axis for axis, width in enumerate(taps.shape) if width > 1]
    if taps.size > _FEW_TAPS and x.ndim == 1:
        return np.convolve(x, taps[::-1], "valid")
    if taps.size > _FEW_TAPS and len(axes) < 4 and x.dtype.kind == "f":
        last, ones = range(-len(axes), 0), (1,) * len(axes)
        moved = np.moveaxis(x, axes, last)
        images = moved.reshape(-1, 1, *moved.shape[last[0] :])
        weights = taps.reshape(1, 1, *(taps.shape[axis] for axis in axes))
        sums = p.conv(images, weights, stride=ones, padding=((0, 0),) * len(axes), dilation=ones, groups=1)
        return np.moveaxis(sums.reshape(moved.shape[: last[0]] + sums.shape[2:]), last, axes)
    terms = (
        taps[tap] * x[tuple(slice(i, i + count) for i, count in zip(tap, counts, strict=True))]
        for tap in np.ndindex(taps.shape)
    )
    return functools.reduce(operator.add, terms)


def padded(x: Array, widths: Sequence[tuple[int, int]], mode: Any, fill: Any) -> Array:
    """`np.pad`, with a constant that may be traced."""
    return np.pad(x, widths, mode, **({"constant_values": fill} if mode == "constant" else {}))
