"""Primitives that only have a NumPy kernel and a rule, as one `torch.autograd.Function`."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from adinterface.extend import Backend, Kernel, Primitive, Spec, Values
from adinterface_torch._compat import is_recording_graph, will_execute, without_dispatch_modes

_IN_GRAPHS: dict[int, tuple[Backend, Primitive]] = {}
_KEYS = itertools.count()


def _compute(backend: Backend, primitive: Primitive, args: Values) -> Tensor:
    with backend.paused():
        return backend.asarray(primitive.numpy(*(backend.to_numpy(backend.to_array(x)) for x in args)))


@torch.library.custom_op("adinterface::callback", mutates_args=())  # type: ignore[untyped-decorator]
def _node(
    args: Sequence[torch.Tensor], key: torch.Tensor, shape: Sequence[int], dtype: torch.dtype
) -> torch.Tensor:
    """A primitive as one node of a compiled graph, which can hold only tensors and numbers."""
    if (known := _IN_GRAPHS.get(int(key[0]))) is None:  # It is being traced, on values that may be made up.
        return args[0].new_zeros(shape, dtype=dtype)
    return _compute(*known, args).contiguous()


_node.register_fake(lambda args, key, shape, dtype: args[0].new_empty(shape, dtype=dtype))


def _record(backend: Backend, primitive: Primitive, args: Values) -> Tensor:
    shape, dtype = primitive.abstract(*(Spec(tuple(x.shape), backend.dtype(x)) for x in args))
    number = next(_KEYS)
    with without_dispatch_modes():
        key, like = torch.tensor([number]), backend.asarray(np.zeros((), dtype))
    result = _node(args, key, shape, like.dtype)
    # The graph keeps the key, and so the primitive.
    _IN_GRAPHS[number] = backend, primitive
    weakref.finalize(key, _IN_GRAPHS.pop, number)
    return result


class _Opaque(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(backend: Backend, primitive: Primitive, *args: Tensor) -> Tensor:
        is_traced = is_recording_graph()
        return (_record if is_traced else _compute)(backend, primitive, args)

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        context.backend, context.primitive, *args = inputs
        context.set_materialize_grads(False)
        context.save_for_backward(output, *args)
        context.save_for_forward(output, *args)

    @staticmethod
    def backward(context: Any, dy: Tensor) -> tuple[Tensor, ...]:
        y, *args = context.saved_tensors
        # needs_input_grad is also true for what only another differentiation wants, which a rule may refuse.
        wanted = [
            position
            for position, (node, _) in enumerate(context.next_functions)
            if dy is not None and node is not None and will_execute(node)
        ]
        # The rule applies the transpose, and PyTorch wants the adjoint.
        pulled = context.primitive.pull(context.backend, dy.conj(), y, args, wanted, {}) if wanted else []
        found = {position: dx.conj() for position, dx in zip(wanted, pulled, strict=True)}
        return None, None, *map(found.get, range(len(args)))

    @staticmethod
    def jvp(context: Any, _backend: None, _primitive: None, *tangents: Tensor) -> Tensor:
        y, *args = context.saved_tensors
        if all(tangent is None for tangent in tangents):
            return torch.zeros_like(y)
        return context.primitive.push(context.backend, tangents, y, args, {})

    @staticmethod
    def vmap(
        info: Any, axes: Any, backend: Backend, primitive: Primitive, *args: Tensor
    ) -> tuple[Tensor, int]:
        pairs = zip(args, axes[2:], strict=True)
        batches = [arg if axis is None else arg.movedim(axis, 0) for arg, axis in pairs]
        return primitive.batch(backend, batches, [axis is not None for axis in axes[2:]], {}), 0


def opaque_kernel(backend: Backend, primitive: Primitive) -> Kernel:
    if not primitive.differentiable:
        return lambda *args: _Opaque.apply(backend, primitive, *(arg.detach() for arg in args))
    # PyTorch will not say whether it needs the gradient of a leaf, so each argument becomes a view.
    return lambda *args: _Opaque.apply(backend, primitive, *(arg.view_as(arg) for arg in args))
