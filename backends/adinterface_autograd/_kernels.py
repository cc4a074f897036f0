"""The primitives for which autograd has a right rule of its own, in both modes and to any order."""

from __future__ import annotations

import autograd.numpy as anp

from adinterface.extend import Kernel, Values

_SAME_NAME = "add subtract multiply negative square sqrt exp log1p sin cos sinh cosh conj real imag"

KERNELS: dict[str, Kernel | None] = {
    **{name: getattr(anp, name) for name in _SAME_NAME.split()},
    "cumulative_sum": lambda x, axis: anp.cumsum(x, axis),
    "matmul": anp.matmul,
    "permute_dims": lambda x, axes: anp.transpose(x, axes),
    "reshape": lambda x, shape: anp.reshape(x, shape),
    "slice": lambda x, region: x[region.key],
    "sum": lambda x, axes: anp.sum(x, axis=axes, keepdims=True),
}

_ADDING = frozenset({"add", "subtract", "multiply", "cumulative_sum", "matmul", "sum"})
_FEW_TERMS = 128


def adds_badly(name: str, args: Values) -> bool:
    """Whether autograd might add many terms one by one, or any in half precision, forward or backward."""
    return name in _ADDING and any(arg.size > _FEW_TERMS or arg.dtype.itemsize < 4 for arg in args)
