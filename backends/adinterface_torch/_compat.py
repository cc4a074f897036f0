"""The private names of PyTorch's that the adapter needs. One that is gone fails only what uses it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from adinterface.extend import Value, Values, private, private_member

is_transforming = private("torch:_C._are_functorch_transforms_active", "AutoTorch")
is_wrapped = private("torch:_C._functorch.is_functorch_wrapped_tensor", "AutoTorch")
is_batched = private("torch:_C._functorch.is_batchedtensor", "values inside torch.func")
unwrapped = private("torch:_C._functorch.get_unwrapped", "values inside torch.func")
untransformed = private("torch:_C._DisableFuncTorch", "the values of a tensor that requires gradients")
without_transformations = private(
    "torch._functorch.pyfunctorch:temporarily_clear_interpreter_stack", "custom rules"
)
without_dispatch_modes = private(
    "torch.utils._python_dispatch:_disable_current_modes", "custom rules with compile=True"
)
will_execute = private("torch:_C._will_engine_execute_node", "custom rules")
set_forward_mode = private("torch.autograd.forward_ad:_set_fwd_grad_enabled", "torch.no_grad in forward mode")
_get_dispatch_mode = private("torch:_C._get_dispatch_mode", "custom rules")
_MODES = private("torch:_C._TorchDispatchModeKey", "custom rules")
_run_backward = private("torch.autograd.graph:_engine_run_backward", "speed")
_is_legacy_batched = private("torch:_C._functorch.is_legacy_batchedtensor", "a message")
_sequence_number = private("torch:_C._autograd._get_sequence_nr", "a message")
_use_count = private("torch:Tensor._use_count", "speed")


def is_recording_graph() -> bool:
    """Whether `make_fx` is recording."""
    return _get_dispatch_mode(_MODES.PROXY) is not None


def may_be_in_forward_mode() -> bool:
    return bool(getattr(torch.autograd.forward_ad, "_current_level", 0) >= 0)


def is_vectorized(tensor: Value) -> bool:
    """Whether a tensor is a batch of the older `vmap`, which `torch.autograd` still uses."""
    return bool(_is_legacy_batched and _is_legacy_batched(tensor))


def made_from_now() -> Callable[[Any], bool]:
    """A test of whether this thread has made a node of the graph since this call."""
    start = _sequence_number() if _sequence_number else None
    return lambda node: start is not None and node._sequence_nr() >= start


def is_sole_handle(tensor: Value) -> bool:
    """Whether it is certain that nothing inside PyTorch holds a tensor too."""
    return bool(_use_count and _use_count(tensor) == 1)


def backward(ys: Values, dys: Values, xs: Values, *, retain: bool, create: bool) -> Any:
    """`torch.autograd.grad`, without its checks of the arguments, which cost as much as a small model."""
    if not _run_backward or torch.overrides.has_torch_function((*ys, *xs)):
        return torch.autograd.grad(ys, xs, dys, retain_graph=retain, create_graph=create, allow_unused=True)
    return _run_backward(ys, dys, retain, create, xs, True, accumulate_grad=False)


def function_of(node: Any) -> Any:
    """The `torch.autograd.Function` that made a node of the graph."""
    return private_member(node, "_forward_cls", "torch", "second derivatives of a torch.autograd.Function")


def is_once_differentiable(function: Any) -> bool:
    return bool(function.backward.__code__.co_qualname.startswith("once_differentiable"))
