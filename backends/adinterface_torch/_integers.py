"""NumPy's integer arithmetic on PyTorch, which raises at a zero divisor and has few unsigned kernels."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from adinterface.extend import Kernel

_LACKING = frozenset({torch.uint16, torch.uint32, torch.uint64})
_TOP_BIT = -(2**63)
_TERMS_AT_ONCE = 2**24

# These give the same bits for signed and unsigned numbers.
_BLIND_TO_SIGN = (
    "add subtract multiply negative square matmul sum cumulative_sum equal not_equal bitwise_and bitwise_or "
    "bitwise_xor bitwise_invert bitwise_left_shift flip take where"
)
_COMPARING = "less less_equal argmax argmin argsort"
_CHOOSING = "maximum minimum max min"


def _shifted_right(a: Tensor, b: Tensor) -> Tensor:
    """The shift of uint64, which brings in zeros."""
    return torch.where(b == 0, a, torch.where(b < 0, 0, ((a >> 1) & ~_TOP_BIT) >> (b - 1)))


def _quotient(a: Tensor, b: Tensor) -> Tensor:
    """The quotient of uint64: that of half of `a`, doubled and then corrected."""
    rough = torch.where(b < 0, 0, (((a >> 1) & ~_TOP_BIT) // torch.where(b <= 0, 1, b)) << 1)
    return torch.where(b == 0, 0, rough + ((a - rough * b) ^ _TOP_BIT >= b ^ _TOP_BIT))


def _power(a: Tensor, b: Tensor) -> Tensor:
    # Modulo 2**64, powers from 2**62 on repeat with a period that divides 2**62.
    return torch.pow(a, torch.where(b < 0, (b & ~_TOP_BIT) | 2**62, b))


def _in_int64(kernel: Kernel, unsigned: Kernel, *, keeps_dtype: bool = True) -> Kernel:
    """`kernel`, except that `unsigned` does the work for the dtypes that PyTorch lacks, on their bits."""

    def apply(*args: Tensor, **params: Any) -> Tensor:
        if args[0].dtype not in _LACKING and args[-1].dtype not in _LACKING:
            return kernel(*args, **params)
        dtype = next(arg.dtype for arg in args if arg.dtype in _LACKING)
        result = unsigned(*(arg.to(torch.int64) if arg.dtype is dtype else arg for arg in args), **params)
        return result.to(dtype) if keeps_dtype and result.dtype is torch.int64 else result

    return apply


def _in_unsigned_order(kernel: Kernel, chooses: bool) -> Kernel:
    def apply(*args: Tensor, **params: Any) -> Tensor:
        result = kernel(*(arg ^ _TOP_BIT for arg in args), **params)
        return result ^ _TOP_BIT if chooses else result

    return apply


def _floor_divide(a: Tensor, b: Tensor) -> Tensor:
    if a.is_floating_point():
        return torch.floor_divide(a.detach(), b.detach())
    # The most negative number over -1 would trap.
    special = (b == 0) | (b == -1) if a.is_signed() else b == 0
    return torch.where(special, a * b, torch.floor_divide(a, torch.where(special, 1, b)))


def _remainder(a: Tensor, b: Tensor) -> Tensor:
    if a.is_floating_point():
        return torch.copysign(torch.remainder(a, b), b)  # PyTorch gives a zero the sign of the dividend.
    return torch.where(b == 0, 0, a - _floor_divide(a, b) * b)


def _product_by_sums(a: Tensor, b: Tensor) -> Tensor:
    """A matrix product of integers, for which CUDA has no kernel. A few terms at a time bound the memory."""
    total = (a[..., :0, None] * b[..., None, :0, :]).sum(-2, dtype=a.dtype)
    step = max(1, _TERMS_AT_ONCE // max(1, total.numel()))
    for start in range(0, a.shape[-1], step):
        terms = a[..., start : start + step, None] * b[..., None, start : start + step, :]
        total = total + terms.sum(-2, dtype=a.dtype)
    return total


def _matmul(a: Tensor, b: Tensor) -> Tensor:
    has_kernel = a.is_floating_point() or a.is_complex() or a.is_cpu
    return torch.matmul(a, b) if has_kernel else _product_by_sums(a, b)


def as_in_numpy(kernels: Mapping[str, Kernel]) -> dict[str, Kernel]:
    """A table of kernels that treat every integer dtype as NumPy does."""
    table = {**kernels, "floor_divide": _floor_divide, "matmul": _matmul, "remainder": _remainder}
    unsigned: dict[str, Kernel] = {
        **{name: table[name] for name in [*_BLIND_TO_SIGN.split(), "scatter_add", "update"]},
        **{name: _in_unsigned_order(table[name], False) for name in _COMPARING.split()},
        **{name: _in_unsigned_order(table[name], True) for name in _CHOOSING.split()},
        "bitwise_right_shift": _shifted_right,
        "floor_divide": _quotient,
        "pow": _power,
        "remainder": lambda a, b: torch.where(b == 0, 0, a - _quotient(a, b) * b),
        "sign": lambda x: (x != 0).to(x.dtype),
    }
    positions = _COMPARING.split()
    return table | {
        name: _in_int64(table[name], kernel, keeps_dtype=name not in positions)
        for name, kernel in unsigned.items()
    }
