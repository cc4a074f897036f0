"""Checkpoints. PyTorch's own rely on hooks, which `torch.func` refuses, so only raw code gets those."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from adinterface.extend import Backend, Function, Operation, Values


def _conjugated(values: Values) -> list[Tensor]:
    return [None if value is None else value.conj().resolve_conj() for value in values]


class Checkpoint(torch.autograd.Function):  # type: ignore[misc]
    """`apply(backend, operation, body, *args)`, with the shared rules of the operation."""

    @staticmethod
    def forward(backend: Backend, operation: Operation, body: Function, *args: Tensor) -> tuple[Tensor, ...]:
        # PyTorch treats a result apart if it is an argument, a view, or another result.
        return tuple(map(backend.copy, body.on(backend)(args)))

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], outputs: Values) -> None:
        context.backend, context.operation, context.body, *args = inputs
        context.set_materialize_grads(False)
        context.mark_non_differentiable(
            *(y for y, bits in zip(outputs, context.body.sources, strict=True) if not bits)
        )
        context.save_for_backward(*args)
        context.save_for_forward(*args)

    @staticmethod
    def backward(context: Any, *cotangents: Tensor) -> tuple[Tensor, ...]:
        args, params = context.saved_tensors, {"body": context.body}
        wanted = [i for i, flag in enumerate(context.needs_input_grad[3:]) if flag]
        pulled = context.operation.pull(context.backend, _conjugated(cotangents), args, wanted, params)
        found = dict(zip(wanted, _conjugated(pulled), strict=True))
        return None, None, None, *map(found.get, range(len(args)))

    @staticmethod
    def jvp(context: Any, *tangents: Tensor) -> tuple[Tensor, ...]:
        args, backend, body = context.saved_tensors, context.backend, context.body
        pushed = context.operation.push(backend, tangents[3:], args, {"body": body})
        zeros = [
            backend.constant(np.zeros(*spec)) if bits and tangent is None else None
            for tangent, spec, bits in zip(pushed, body.output_specs, body.sources, strict=True)
        ]
        return tuple(
            zero if tangent is None else backend.copy(tangent)
            for tangent, zero in zip(pushed, zeros, strict=True)
        )

    @staticmethod
    def vmap(
        info: Any, axes: Any, backend: Backend, operation: Operation, body: Function, *args: Tensor
    ) -> Any:
        batches = [x if axis is None else x.movedim(axis, 0) for x, axis in zip(args, axes[3:], strict=True)]
        results = operation.batch(backend, batches, [axis is not None for axis in axes[3:]], {"body": body})
        return tuple(results), (0,) * len(results)
