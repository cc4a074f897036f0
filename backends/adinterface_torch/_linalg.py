"""PyTorch's kernels for linear algebra. Where PyTorch would raise, they give NaN."""

from __future__ import annotations

import math
from typing import Any

import array_api_compat.torch
import numpy as np
import torch
from torch import Tensor

from adinterface.extend import PRIMITIVES, Kernel, Spec


def _unless_failed(result: Tensor, status: Tensor) -> Tensor:
    return torch.where(status[..., None, None] == 0, result, math.nan)


def _with_signs_of_numpy(name: str, option: str) -> Kernel:
    """A decomposition by NumPy's LAPACK on the CPU, where PyTorch's gives some vectors the other sign."""
    primitive, operator = PRIMITIVES[name], f"adinterface::{name}"
    elsewhere = primitive.from_namespace(array_api_compat.torch)
    assert elsewhere is not None

    def compute(a: Tensor, flag: bool) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(primitive.numpy(a.numpy(force=True), **{option: flag})))

    def describe(a: Tensor, flag: bool) -> Tensor:
        return a.new_empty(primitive.abstract(Spec(tuple(a.shape), a.dtype), **{option: flag})[0])

    # As an operator, it can be recorded and compiled.
    torch.library.define(operator, "(Tensor a, bool flag) -> Tensor")
    torch.library.impl(operator, "cpu", compute)
    torch.library.register_fake(operator, describe)

    def kernel(a: Tensor, **params: Any) -> Tensor:
        return getattr(torch.ops.adinterface, name)(a, params[option]) if a.is_cpu else elsewhere(a, **params)

    return kernel


KERNELS: dict[str, Kernel] = {
    "cholesky": lambda a: _unless_failed(*torch.linalg.cholesky_ex(a)),
    "eigh": _with_signs_of_numpy("eigh", "lower"),
    "solve": lambda a, b: _unless_failed(*torch.linalg.solve_ex(a, b)),
    "solve_triangular": lambda a, b, lower: torch.linalg.solve_triangular(a, b, upper=not lower),
    "svd": _with_signs_of_numpy("svd", "full"),
}
