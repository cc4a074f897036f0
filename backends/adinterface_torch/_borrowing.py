"""The shared rules, in place of PyTorch's own where those differ."""

from __future__ import annotations

from typing import Any

import torch

from adinterface.extend import Backend, Kernel, Primitive, Value

BORROWED = frozenset({"acosh", "asinh", "cofactor", "det", "eigh", "expm1", "gammaln", "polygamma", "svd"})
"""PyTorch's rule for these is wrong at a singular matrix, NaN at repeated values, or short of digits.

Each takes one argument, with any leading axes.
"""


class _Borrowed(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(x: Value, backend: Backend, primitive: Primitive, kernel: Kernel, params: Any) -> Value:
        return kernel(x, **params)

    @staticmethod
    def setup_context(context: Any, inputs: Any, y: Value) -> None:
        x, context.backend, context.primitive, _, context.params = inputs
        context.save_for_backward(x, y)
        context.save_for_forward(x, y)

    @staticmethod
    def backward(context: Any, dy: Value) -> tuple[Value, ...]:
        x, y = context.saved_tensors
        (dx,) = context.primitive.pull(context.backend, dy.conj(), y, [x], [0], context.params)
        return dx.conj().resolve_conj(), None, None, None, None

    @staticmethod
    def jvp(context: Any, dx: Value, *unused: None) -> Value:
        x, y = context.saved_tensors
        with torch.enable_grad():
            return context.primitive.push(context.backend, [dx], y, [x], context.params)

    @staticmethod
    def vmap(info: Any, axes: Any, x: Value, *rest: Any) -> tuple[Value, int]:
        return _Borrowed.apply(x.movedim(axes[0], 0), *rest), 0


def with_right_rule(backend: Backend, primitive: Primitive, kernel: Kernel | None) -> Kernel | None:
    """`kernel`, with the shared rule if PyTorch's differs."""
    if primitive.name not in BORROWED:
        return kernel
    return lambda x, **params: _Borrowed.apply(x, backend, primitive, kernel, params)
