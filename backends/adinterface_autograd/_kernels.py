"""The primitives for which autograd has a right rule of its own, in both modes and to any order."""

from __future__ import annotations

import autograd.numpy as anp

from adinterface.extend import Kernel

_SAME_NAME = "add subtract multiply negative square sqrt exp log log1p sin cos tan sinh cosh conj real imag"

KERNELS: dict[str, Kernel | None] = {
    **{name: getattr(anp, name) for name in _SAME_NAME.split()},
    "acos": anp.arccos,
    "asin": anp.arcsin,
    "atan": anp.arctan,
    "atanh": anp.arctanh,
    "cumulative_sum": lambda x, axis: anp.cumsum(x, axis),
    "matmul": anp.matmul,
    "permute_dims": lambda x, axes: anp.transpose(x, axes),
    "reshape": lambda x, shape: anp.reshape(x, shape),
    "slice": lambda x, region: x[region.key],
    "sum": lambda x, axes: anp.sum(x, axis=axes, keepdims=True),
}
