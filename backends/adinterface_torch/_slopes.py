"""The commonest activations and their slopes in few passes over memory, with none of PyTorch's cancellation.

Nothing here is differentiated, so it works in place.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
from torch import Tensor

_LINEAR = math.sqrt(8 / math.pi)
_CUBIC = 0.044715 * _LINEAR


def gelu(x: Tensor, approximate: bool) -> Tensor:
    if approximate:
        return x.square().mul_(_CUBIC).add_(_LINEAR).mul_(x).sigmoid_().mul_(x)
    return (x * -math.sqrt(0.5)).erfc_().mul_(0.5).mul_(x)


def _of_gelu(y: Tensor, x: Tensor, approximate: bool) -> Tensor:
    if not approximate:
        density = x.square().mul_(-0.5).exp_()
        return (x * -math.sqrt(0.5)).erfc_().mul_(0.5).addcmul_(density, x, value=1 / math.sqrt(2 * math.pi))
    # The sigmoid is flat long before the bound, which keeps the cube finite.
    near = x.clamp(-30, 30)
    cube = near * near * near
    inner = (near * _LINEAR).add_(cube, alpha=_CUBIC)
    rise = near.mul_(_LINEAR).add_(cube, alpha=3 * _CUBIC)
    return torch.sigmoid(inner).mul_(rise.mul_(inner.neg_().sigmoid_()).add_(1))


SLOPES: dict[str, Callable[..., Tensor]] = {
    "gelu": _of_gelu,
    "sigmoid": lambda y, x: x.neg().sigmoid_().mul_(y),
    "tanh": lambda y, x: x.cosh().reciprocal_().square_(),
}
"""`slope(y, x, **params)`, for a real `x`."""
