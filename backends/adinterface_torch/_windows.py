"""PyTorch's kernels for convolution and pooling."""

from __future__ import annotations

import torch.nn.functional as F
from torch import Tensor

from adinterface.extend import Kernel

Shape = tuple[int, ...]


def _conv(
    x: Tensor, w: Tensor, stride: Shape, padding: tuple[tuple[int, int], ...], dilation: Shape, groups: int
) -> Tensor:
    both_sides = [min(sides) for sides in padding]
    if any(before != after for before, after in padding):
        x = F.pad(x, [size - min(sides) for sides in reversed(padding) for size in sides])
    return getattr(F, f"conv{len(stride)}d")(x, w, None, stride, both_sides, dilation, groups)


def _conv_transpose(
    x: Tensor, w: Tensor, stride: Shape, padding: Shape, output_padding: Shape, dilation: Shape, groups: int
) -> Tensor:
    function = getattr(F, f"conv_transpose{len(stride)}d")
    spans = zip(x.shape[2:], w.shape[2:], stride, dilation, padding, strict=True)
    is_empty = any((size - 1) * step + (taps - 1) * gap < 2 * cut for size, taps, step, gap, cut in spans)
    if not (any(output_padding) or is_empty):
        return function(x, w, None, stride, padding, 0, groups, dilation)
    # With its own output_padding, or an empty result, PyTorch refuses some second derivatives.
    axes = list(zip(padding, output_padding, strict=True))
    whole = function(x, w, None, stride, 0, 0, groups, dilation)
    return F.pad(whole, [size for cut, extra in reversed(axes) for size in (-cut, extra - cut)])


# Not max_pool, whose rule in PyTorch gives all to the first of equal elements.
KERNELS: dict[str, Kernel] = {
    "avg_pool": lambda x, window, stride: getattr(F, f"avg_pool{len(window)}d")(x, window, stride),
    "conv": _conv,
    "conv_transpose": _conv_transpose,
}
