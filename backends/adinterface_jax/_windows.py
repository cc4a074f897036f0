"""JAX's kernels for convolution and pooling."""

from __future__ import annotations

import math

import jax.numpy as jnp
import numpy as np
from jax import lax

from adinterface.extend import Array, Kernel

Shape = tuple[int, ...]


def _conv(
    x: Array,
    w: Array,
    stride: Shape,
    padding: object,
    dilation: Shape,
    groups: int,
    spread: Shape | None = None,
) -> Array:
    return lax.conv_general_dilated(
        x, w, stride, padding, spread, dilation, feature_group_count=groups, precision=lax.Precision.HIGHEST
    )


def _conv_transpose(
    x: Array, w: Array, stride: Shape, padding: Shape, output_padding: Shape, dilation: Shape, groups: int
) -> Array:
    inputs, outputs, *window = w.shape
    swapped = jnp.reshape(w, (groups, inputs // groups, outputs, *window)).swapaxes(1, 2)
    filters = lax.rev(swapped.reshape(groups * outputs, inputs // groups, *window), range(2, w.ndim))
    margins = [gap * (size - 1) - cut for size, gap, cut in zip(window, dilation, padding, strict=True)]
    pairs = [(margin, margin + extra) for margin, extra in zip(margins, output_padding, strict=True)]
    return _conv(x, filters, (1,) * len(window), pairs, dilation, groups, stride)


def _avg_pool(x: Array, window: Shape, stride: Shape) -> Array:
    total = lax.reduce_window(x, np.zeros((), x.dtype), lax.add, (1, 1, *window), (1, 1, *stride), "VALID")
    return total / math.prod(window)


# Not max_pool: the rule of reduce_window gives all to the first of equal elements, and refuses a dilation.
KERNELS: dict[str, Kernel] = {
    "avg_pool": _avg_pool,
    "conv": _conv,
    "conv_transpose": _conv_transpose,
}
