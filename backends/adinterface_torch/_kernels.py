"""PyTorch's kernels for the primitives. The rest come from array-api-compat's namespace."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from adinterface.extend import Kernel, Region, Value
from adinterface_torch import _indexed, _integers, _linalg, _windows

_SAME_NAME = (
    "add subtract multiply divide negative square sqrt exp expm1 log log1p sin cos tan asin "
    "acos atan sinh cosh tanh asinh acosh atanh abs maximum minimum floor ceil trunc round "
    "not_equal less less_equal bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift "
    "where sigmoid erf erfc relu matmul"
)


def torch_dtype(dtype: np.dtype[Any]) -> Any:
    return getattr(torch, dtype.name)


def _guarded(
    function: Callable[[Value, Value], Value], is_singular: Callable[[Value, Value], Value]
) -> Kernel:
    """A function of two arguments whose derivative is zero, not NaN, at its singular points."""

    def kernel(a: Value, b: Value) -> Value:
        singular = is_singular(a, b)
        regular = function(torch.where(singular, 1, a), torch.where(singular, 1, b))
        return torch.where(singular, function(a.detach(), b.detach()), regular)

    return kernel


def _at_origin(a: Value, b: Value) -> Value:
    return (a == 0) & (b == 0)


def _logaddexp(a: Value, b: Value) -> Value:
    # PyTorch's own second derivative overflows, and its first is NaN between equal infinities.
    a_wins = a >= b
    high, low = torch.where(a_wins, a, b), torch.where(a_wins, b, a)
    infinite = (a == b) & torch.isinf(a)
    gap = torch.where(infinite, 0, low) - torch.where(infinite, 0, high)
    return torch.where(infinite, (a + b) / 2, high + torch.log1p(torch.exp(gap)))


def _complex_power(a: Value, b: Value) -> Value:
    # The derivatives of these powers of zero lead to 0**0, which PyTorch makes NaN.
    polynomial = (a == 0) & ((b == 1) | (b == 2))
    return torch.where(polynomial, torch.where(b == 1, a, a * a), torch.pow(torch.where(polynomial, 1, a), b))


def _pow(a: Value, b: Value) -> Value:
    if not (a.is_floating_point() or a.is_complex()):
        return torch.pow(a, b)
    # PyTorch's rule skips an exponent of zero, which spoils the second derivatives there.
    flat = b == 0
    base = torch.where(flat, 1, a)
    power = _complex_power(base, b) if a.is_complex() else torch.pow(base, b)
    if not (b.requires_grad or torch._C._functorch.is_functorch_wrapped_tensor(b)):
        return power
    logarithm = torch.log(torch.where(flat & (a != 0), a, 1))
    is_smooth = flat & torch.isfinite(logarithm)
    return torch.where(
        is_smooth, torch.exp(torch.where(is_smooth, b, 0) * torch.where(is_smooth, logarithm, 0)), power
    )


def _polygamma(x: Value, order: int) -> Value:
    # PyTorch's trigamma has only ten digits.
    return torch.special.zeta(2, x) if order == 1 else torch.polygamma(order, x)


def _embed(x: Value, region: Region, shape: tuple[int, ...]) -> Value:
    result = x.new_zeros(shape)
    result[region.key] = x
    return result


def _update(x: Value, part: Value, region: Region) -> Value:
    # Under a transformation, the copy must be batched or traced wherever either argument is.
    result = x + part.new_zeros(()) if torch._C._are_functorch_transforms_active() else x.clone()
    if not result.is_contiguous():
        result = result.contiguous()
    result[region.key] = part
    return result


def _last_position(indices: Value, size: int) -> Value:
    positions = torch.arange(len(indices), device=indices.device)
    return indices.new_full((size,), -1).scatter_reduce(0, indices, positions, "amax")


def _along(function: Callable[[Value, int], Value]) -> Kernel:
    """A function of one axis, applied to several as if they were one."""

    def kernel(x: Value, axes: tuple[int, ...]) -> Value:
        if len(axes) == 1:
            return function(x, axes[0])
        last = tuple(range(x.ndim - len(axes), x.ndim))
        moved = x.movedim(axes, last)
        merged = moved.reshape(*moved.shape[: last[0]], math.prod(moved.shape[last[0] :]))
        return function(merged, -1).reshape(moved.shape).movedim(last, axes)

    return kernel


_KERNELS: dict[str, Kernel] = {
    **{name: getattr(torch, name) for name in _SAME_NAME.split()},
    **_indexed.KERNELS,
    **_linalg.KERNELS,
    **_windows.KERNELS,
    "gammaln": lambda x: torch.where(x == -math.inf, x, torch.lgamma(x)),
    "ndtri": torch.special.ndtri,
    "polygamma": _polygamma,
    "pow": _pow,
    "sign": lambda x: torch.where(x != x, x.detach(), torch.sign(x)),
    "argmax": lambda x, axis: x.argmax(axis, keepdim=True),
    "argmin": lambda x, axis: x.argmin(axis, keepdim=True),
    "argsort": lambda x: torch.argsort(x, dim=-1, stable=True),
    "astype": lambda x, dtype: x.to(torch_dtype(dtype)),
    "atan2": _guarded(torch.atan2, _at_origin),
    "bitwise_invert": torch.bitwise_not,
    "broadcast_to": lambda x, shape: x.expand(shape),
    "complex": lambda re, im: torch.complex(*torch.broadcast_tensors(re, im)),
    "concat": lambda *parts, axis: torch.cat(parts, axis),
    "conj": torch.conj,
    "cumulative_sum": lambda x, axis: torch.cumsum(x, axis, dtype=x.dtype),
    "embed": _embed,
    "equal": torch.eq,
    "flip": lambda x, axes: x.flip(axes),
    "gelu": lambda x, approximate: F.gelu(x, approximate="tanh" if approximate else "none"),
    "hypot": _guarded(torch.hypot, _at_origin),
    "last_position": _last_position,
    "log_softmax": _along(torch.log_softmax),
    "logaddexp": _logaddexp,
    "logsumexp": lambda x, axes: torch.logsumexp(x, axes, keepdim=True),
    "max": lambda x, axes: x.amax(axes, keepdim=True),
    "min": lambda x, axes: x.amin(axes, keepdim=True),
    "permute_dims": lambda x, axes: x.permute(axes),
    "reshape": lambda x, shape: x.reshape(shape),
    "scatter_add": lambda rows, indices, size: rows.new_zeros((size, *rows.shape[1:])).index_add(
        0, indices, rows
    ),
    "silu": F.silu,
    "softmax": _along(torch.softmax),
    "stop_gradient": torch.Tensor.detach,
    "sum": lambda x, axes: x.sum(axes, keepdim=True, dtype=x.dtype),
    "take": lambda x, indices: x.index_select(0, indices),
    "update": _update,
}
KERNELS = _integers.as_in_numpy(_KERNELS)
