"""The shared rules, in place of PyTorch's own where those differ."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from adinterface.extend import Backend, Kernel, Primitive
from adinterface_torch._compat import is_transforming, may_be_in_forward_mode
from adinterface_torch._slopes import SLOPES

BORROWED = frozenset(
    {
        *("atan2", "hypot", "logaddexp", "pow", "remainder"),  # At a kink or a singular point.
        *("acosh", "asinh", "atan", "expm1", "gammaln", "polygamma"),  # At large or small arguments.
        *("acos", "asin", "atanh", "gelu", "sech_squared", "sigmoid", "tan", "tanh"),  # Its formula cancels.
        *("cofactor", "det", "eigh", "svd"),  # At a singular matrix or repeated values.
    }
)
"""The primitives for which PyTorch's rule differs. Each is elementwise, or takes one stack of matrices."""


@dataclass(frozen=True)
class _Step:
    backend: Backend
    primitive: Primitive
    kernel: Kernel
    params: Any


def _is_last_order() -> bool:
    """Whether nothing differentiates the backward pass that is running."""
    is_dual = may_be_in_forward_mode()
    return not (is_dual or torch.is_grad_enabled() or is_transforming())


class _Borrowed(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(step: _Step, *args: Tensor) -> Tensor:
        return step.kernel(*args, **step.params)

    @staticmethod
    def setup_context(context: Any, inputs: Any, y: Tensor) -> None:
        context.step = inputs[0]
        context.set_materialize_grads(False)
        context.save_for_backward(y, *inputs[1:])
        context.save_for_forward(y, *inputs[1:])

    @staticmethod
    def backward(context: Any, dy: Tensor) -> tuple[Tensor, ...]:
        step, (y, *args) = context.step, context.saved_tensors
        if step.primitive.name in SLOPES and dy is not None and y.is_floating_point() and _is_last_order():
            return None, dy * SLOPES[step.primitive.name](y, *args, **step.params)
        wanted = [i for i, needed in enumerate(context.needs_input_grad[1:]) if needed and dy is not None]
        parts = step.primitive.pull(step.backend, dy.conj(), y, args, wanted, step.params) if wanted else []
        found = {i: dx.conj().resolve_conj() for i, dx in zip(wanted, parts, strict=True)}
        return None, *map(found.get, range(len(args)))

    @staticmethod
    def jvp(context: Any, _: None, *tangents: Tensor) -> Tensor:
        step, (y, *args) = context.step, context.saved_tensors
        with torch.enable_grad():
            return step.primitive.push(step.backend, tangents, y, args, step.params)

    @staticmethod
    def vmap(info: Any, axes: Any, step: _Step, *args: Tensor) -> tuple[Tensor, int]:
        pairs = zip(args, axes[1:], strict=True)
        stacks = [x[None] if axis is None else x.movedim(axis, 0) for x, axis in pairs]
        rank = max(x.ndim for x in stacks)
        return _Borrowed.apply(step, *(x[:, *[None] * (rank - x.ndim)] for x in stacks)), 0


def _is_long_and_thin(a: Tensor, b: Tensor) -> bool:
    """Whether the backward pass of a product would add many terms one by one."""
    rows, columns = a.size(-2), b.size(-1)
    return (rows > 8192 or columns > 8192) and 1 in (rows, columns, a.size(-1))


def with_right_rule(backend: Backend, primitive: Primitive, kernel: Kernel | None) -> Kernel | None:
    """`kernel`, with the shared rule if PyTorch's differs."""
    is_product = primitive.name == "matmul"
    if kernel is None or not (is_product or primitive.name in BORROWED):
        return kernel

    def borrowing(*args: Tensor, **params: Any) -> Tensor:
        if (is_product and not _is_long_and_thin(*args)) or not (
            args[0].is_floating_point() or args[0].is_complex()
        ):
            return kernel(*args, **params)
        return _Borrowed.apply(_Step(backend, primitive, kernel, params), *args)

    return borrowing
