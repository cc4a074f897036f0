"""The shared rules, where PyTorch has none or its own differ."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from adinterface.extend import PRIMITIVES, Backend, Kernel, Primitive
from adinterface_torch._compat import is_transforming, may_be_in_forward_mode, will_execute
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
class Step:
    """A primitive with the kernel that computes it."""

    backend: Backend
    primitive: Primitive
    kernel: Kernel
    params: Any


def _is_last_order() -> bool:
    """Whether nothing differentiates the backward pass that is running."""
    is_dual = may_be_in_forward_mode()
    return not (is_dual or torch.is_grad_enabled() or is_transforming())


class Borrowed(torch.autograd.Function):  # type: ignore[misc]
    """`apply(step, *args)`, with the shared rules of the primitive."""

    @staticmethod
    def forward(step: Step, *args: Tensor) -> Tensor:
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
        if step.primitive.name not in PRIMITIVES:
            # That includes what only another differentiation wants, which a user's rule may refuse.
            wanted = [i for i in wanted if will_execute(context.next_functions[i][0])]
        # The rule applies the transpose, and PyTorch wants the adjoint.
        parts = step.primitive.pull(step.backend, dy.conj(), y, args, wanted, step.params) if wanted else []
        found = {i: dx.conj().resolve_conj() for i, dx in zip(wanted, parts, strict=True)}
        return None, *map(found.get, range(len(args)))

    @staticmethod
    def jvp(context: Any, _: None, *tangents: Tensor) -> Tensor:
        step, (y, *args) = context.step, context.saved_tensors
        if all(tangent is None for tangent in tangents):
            return torch.zeros_like(y)
        with torch.enable_grad():
            return step.primitive.push(step.backend, tangents, y, args, step.params)

    @staticmethod
    def vmap(info: Any, axes: Any, step: Step, *args: Tensor) -> tuple[Tensor, int]:
        batches = [x if axis is None else x.movedim(axis, 0) for x, axis in zip(args, axes[1:], strict=True)]
        batched = [axis is not None for axis in axes[1:]]
        if step.primitive.name not in PRIMITIVES:
            return step.primitive.batch(step.backend, batches, batched, step.params), 0
        stacks = [x if flag else x[None] for x, flag in zip(batches, batched, strict=True)]
        rank = max(x.ndim for x in stacks)
        return Borrowed.apply(step, *(x[:, *[None] * (rank - x.ndim)] for x in stacks)), 0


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
        return Borrowed.apply(Step(backend, primitive, kernel, params), *args)

    return borrowing
