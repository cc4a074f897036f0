"""PyTorch's kernels for the primitives. The rest come from array-api-compat's namespace."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from adinterface.extend import Kernel, Region
from adinterface_torch import _integers, _linalg, _slopes, _windows
from adinterface_torch._compat import is_transforming

_SAME_NAME = (
    "add subtract multiply divide negative square sqrt exp expm1 log log1p sin cos tan asin "
    "acos atan sinh cosh tanh asinh acosh atanh abs maximum minimum floor ceil trunc round "
    "not_equal less less_equal bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift "
    "where sigmoid erf erfc relu matmul atan2 hypot logaddexp"
)


def _pow(a: Tensor, b: Tensor) -> Tensor:
    # PyTorch makes the complex 0**0 NaN, and the derivatives of whole powers lead to it.
    return torch.where(b == 0, 1, torch.pow(a, b)) if a.is_complex() else torch.pow(a, b)


def _polygamma(x: Tensor, order: int) -> Tensor:
    if not order:
        return torch.digamma(x)
    # PyTorch's trigamma has only ten digits, and its zeta underflows too soon.
    scale = -((-1) ** order) * math.factorial(order)
    return scale * torch.where(
        x > 8 / torch.finfo(x.dtype).eps, x**-order / order, torch.special.zeta(order + 1, x)
    )


def _embed(x: Tensor, region: Region, shape: tuple[int, ...]) -> Tensor:
    result = x.new_zeros(shape)
    result[region.key] = x
    return result


def _update(x: Tensor, part: Tensor, region: Region) -> Tensor:
    # Under a transformation, the copy must be batched or traced wherever either argument is.
    result = x + part.new_zeros(()) if is_transforming() else x.clone()
    if not result.is_contiguous():
        result = result.contiguous()
    result[region.key] = part
    return result


def _moved(x: Tensor, region: Region, axes: Sequence[int], offsets: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """A moved region as index arrays that keep every axis. No offset is read on the host."""
    key = [span.start + span.step * torch.arange(len(span), device=x.device) for span in region.spans]
    for axis, offset in zip(axes, offsets, strict=True):
        key[axis] = key[axis] + offset
    return tuple(run.reshape(len(run), *[1] * (x.ndim - 1 - axis)) for axis, run in enumerate(key))


def _update_at(x: Tensor, part: Tensor, *offsets: Tensor, region: Region, axes: Sequence[int]) -> Tensor:
    return x.index_put(_moved(x, region, axes, offsets), part.reshape([len(span) for span in region.spans]))


def _take(x: Tensor, indices: Tensor) -> Tensor:
    # The backward pass adds the rows of a repeated index one by one, in the dtype that they were read in.
    if x.is_floating_point() or x.is_complex():
        is_long = len(indices) > max(1024, len(x)) and x.device.type != "mps"  # Apple's GPU has no float64.
        least = torch.float64 if is_long else torch.float32
        return x.to(torch.promote_types(x.dtype, least)).index_select(0, indices).to(x.dtype)
    return x.index_select(0, indices)


def _last_position(indices: Tensor, size: int) -> Tensor:
    positions = torch.arange(len(indices), device=indices.device)
    return indices.new_full((size,), -1).scatter_reduce(0, indices, positions, "amax")


def _along(function: Callable[[Tensor, int], Tensor]) -> Kernel:
    """A function of one axis, applied to several as if they were one."""

    def kernel(x: Tensor, axes: tuple[int, ...]) -> Tensor:
        if len(axes) == 1:
            return function(x, axes[0])
        last = tuple(range(x.ndim - len(axes), x.ndim))
        moved = x.movedim(axes, last)
        merged = moved.reshape(*moved.shape[: last[0]], math.prod(moved.shape[last[0] :]))
        return function(merged, -1).reshape(moved.shape).movedim(last, axes)

    return kernel


_KERNELS: dict[str, Kernel] = {
    **{name: getattr(torch, name) for name in _SAME_NAME.split()},
    **_linalg.KERNELS,
    **_windows.KERNELS,
    "gammaln": lambda x: torch.where(x == -math.inf, x, torch.lgamma(x)),
    "ndtri": torch.special.ndtri,
    "polygamma": _polygamma,
    "pow": _pow,
    "sign": lambda x: torch.where(x != x, x.detach(), torch.sign(x)),
    "add_rows": lambda x, rows, indices: x.index_add(0, indices, rows),
    "argmax": lambda x, axis: x.argmax(axis, keepdim=True),
    "argmin": lambda x, axis: x.argmin(axis, keepdim=True),
    "argsort": lambda x: torch.argsort(x, dim=-1, stable=True),
    "astype": lambda x, dtype: x.to(getattr(torch, dtype.name)),
    "bitwise_invert": torch.bitwise_not,
    "broadcast_to": lambda x, shape: x.expand(shape),
    "complex": lambda re, im: torch.complex(*torch.broadcast_tensors(re, im)),
    "concat": lambda *parts, axis: torch.cat(parts, axis),
    "conj": torch.conj,
    "cumulative_sum": lambda x, axis: torch.cumsum(x, axis, dtype=x.dtype),
    "embed": _embed,
    "equal": torch.eq,
    "flip": lambda x, axes: x.flip(axes),
    "gelu": _slopes.gelu,
    "last_position": _last_position,
    "log_softmax": _along(torch.log_softmax),
    "logsumexp": lambda x, axes: torch.logsumexp(x, axes, keepdim=True),
    "max": lambda x, axes: x.amax(axes, keepdim=True),
    "min": lambda x, axes: x.amin(axes, keepdim=True),
    "permute_dims": lambda x, axes: x.permute(axes),
    "reshape": lambda x, shape: x.reshape(shape),
    "scatter_add": lambda rows, indices, size: rows.new_zeros((size, *rows.shape[1:])).index_add(
        0, indices, rows
    ),
    "sech_squared": lambda x: torch.cosh(x).reciprocal().square(),
    "slice_at": lambda x, *offsets, region, axes: x[_moved(x, region, axes, offsets)].reshape(region.shape),
    "softmax": _along(torch.softmax),
    "stop_gradient": torch.Tensor.detach,
    "sum": lambda x, axes: x.sum(axes, keepdim=True, dtype=x.dtype),
    "take": _take,
    "update": _update,
    "update_at": _update_at,
}
KERNELS = _integers.as_in_numpy(_KERNELS)
