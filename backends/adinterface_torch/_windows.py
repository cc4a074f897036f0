"""PyTorch's kernels for convolution and pooling."""

from __future__ import annotations

import torch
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


def _max_pool(x: Tensor, window: Shape, stride: Shape, dilation: Shape) -> Tensor:
    # The rule of PyTorch's max_pool gives all to the first of equal elements.
    for axis, (size, step, gap) in enumerate(zip(window, stride, dilation, strict=True)):
        place = 2 + 2 * axis
        if step == size and gap == 1:
            count = x.shape[place] // size
            tiles = x if count * size == x.shape[place] else x.narrow(place, 0, count * size)
            x = tiles.unflatten(place, (count, size))
        else:
            # The rule of Tensor.unfold cannot be batched.
            span, lead = x.shape[place] - gap * (size - 1), (slice(None),) * place
            taps = [x[(*lead, slice(i, i + span, step))] for i in range(0, size * gap, gap)]
            x = torch.stack(taps, place + 1)
    return x.amax(tuple(range(3, x.ndim, 2)))


KERNELS: dict[str, Kernel] = {
    "avg_pool": lambda x, window, stride: getattr(F, f"avg_pool{len(window)}d")(x, window, stride),
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "max_pool": _max_pool,
}
