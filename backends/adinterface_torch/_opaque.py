"""Primitives that only have a NumPy kernel and a rule, as one `torch.autograd.Function`."""

from __future__ import annotations

from typing import Any

import torch

from adinterface.extend import Backend, Kernel, Primitive, Value


class _Opaque(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(backend: Backend, primitive: Primitive, *args: Value) -> Value:
        with backend.paused():
            return backend.asarray(primitive.numpy(*(backend.to_numpy(backend.to_array(x)) for x in args)))

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: Value) -> None:
        context.backend, context.primitive, *args = inputs
        context.set_materialize_grads(False)
        context.save_for_backward(output, *args)
        context.save_for_forward(output, *args)

    @staticmethod
    def backward(context: Any, dy: Value) -> tuple[Value, ...]:
        y, *args = context.saved_tensors
        # needs_input_grad is also true for what only another differentiation wants, which a rule may refuse.
        wanted = [
            position
            for position, (node, _) in enumerate(context.next_functions)
            if dy is not None and node is not None and torch._C._will_engine_execute_node(node)
        ]
        pulled = context.primitive.pull(context.backend, dy, y, args, wanted, {}) if wanted else []
        found = dict(zip(wanted, pulled, strict=True))
        return None, None, *map(found.get, range(len(args)))

    @staticmethod
    def jvp(context: Any, _backend: None, _primitive: None, *tangents: Value) -> Value:
        y, *args = context.saved_tensors
        if all(tangent is None for tangent in tangents):
            return torch.zeros_like(y)
        return context.primitive.push(context.backend, tangents, y, args, {})

    @staticmethod
    def vmap(info: Any, axes: Any, backend: Backend, primitive: Primitive, *args: Value) -> tuple[Value, int]:
        kernel, pairs = opaque_kernel(backend, primitive), list(zip(args, axes[2:], strict=True))
        rows = [
            kernel(*(arg if axis is None else arg.select(axis, i) for arg, axis in pairs))
            for i in range(info.batch_size)
        ]
        return torch.stack(rows), 0


def opaque_kernel(backend: Backend, primitive: Primitive) -> Kernel:
    # PyTorch will not say whether it needs the gradient of a leaf, so each argument becomes a view.
    return lambda *args: _Opaque.apply(backend, primitive, *(arg.view_as(arg) for arg in args))
