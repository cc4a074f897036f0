"""Primitives that only have a NumPy kernel and a rule, eagerly and in a compiled graph."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from adinterface.extend import Backend, Kernel, Primitive, Spec, UnsupportedError, Values
from adinterface_torch._borrowing import Borrowed, Step
from adinterface_torch._compat import is_recording_graph, is_vectorized, without_dispatch_modes

_IN_GRAPHS: dict[int, tuple[Backend, Primitive]] = {}
_KEYS = itertools.count()


def _compute(backend: Backend, primitive: Primitive, args: Values) -> Tensor:
    if any(map(is_vectorized, args)):
        raise UnsupportedError(
            "torch.autograd's vectorize=True or is_grads_batched=True cannot batch a rule that runs on "
            "ordinary arrays.\nLeave that option out, or use torch.func.jacrev."
        )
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


def opaque_kernel(backend: Backend, primitive: Primitive) -> Kernel:
    def kernel(*args: Tensor) -> Tensor:
        return (_record if is_recording_graph() else _compute)(backend, primitive, args)

    step = Step(backend, primitive, kernel, {})
    if not primitive.differentiable:
        return lambda *args: Borrowed.apply(step, *(arg.detach() for arg in args))
    # PyTorch will not say whether it needs the gradient of a leaf, so each argument becomes a view.
    return lambda *args: Borrowed.apply(step, *(arg.view_as(arg) for arg in args))
