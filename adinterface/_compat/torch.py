"""The private names of PyTorch's that the facade needs. The adapter has its own `_compat.py`."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from adinterface._compat.private import private, private_member

RECURRENT_CACHE = "_flat_weight_refs"
"""The attribute in which a recurrent layer keeps references to its weights."""

TABLES = "_parameters", "_buffers", "_modules"
"""The attributes in which a module keeps its parts."""


@functools.cache
def functorch(name: str) -> Callable[..., Any]:
    """A function of `torch._C`, which knows the state of `torch.func`."""
    function: Callable[..., Any] = private(f"torch:_C.{name}", "PyTorch's tensors")
    return function


def wrapped_test() -> Callable[[Any], bool]:
    """The function that tells whether a tensor is a tracer of `torch.func`."""
    return functorch("_functorch.is_functorch_wrapped_tensor")


def is_transforming() -> bool:
    """Whether a transformation of `torch.func` is running."""
    return bool(functorch("_are_functorch_transforms_active")())


def has_dual_level() -> bool:
    """Whether any thread is in forward mode."""
    return bool(getattr(sys.modules["torch"].autograd.forward_ad, "_current_level", 0) >= 0)


def untransformed() -> AbstractContextManager[object]:
    """A context in which `torch.func` leaves operations alone."""
    context: AbstractContextManager[object] = functorch("_DisableFuncTorch")()
    return context


def own_parameters(module: Any) -> Any:
    """The mapping in which a module holds its parameters, without those of its children."""
    return private_member(module, "_parameters", "torch", "a torch.nn.Module as an argument")


def own_buffers(module: Any) -> Any:
    """`own_parameters`, for buffers."""
    return private_member(module, "_buffers", "torch", "a torch.nn.Module as an argument")


def separate(copy: Any, remap: Callable[[Any], Any]) -> None:
    """Give a shallow copy of a module its own tables, and drop code that was compiled for the original."""
    for name in TABLES:
        table = private_member(copy, name, "torch", "a torch.nn.Module as an argument")
        vars(copy)[name] = {key: remap(part) for key, part in table.items()}
    vars(copy).pop("_compiled_call_impl", None)


def hooks_of(tensor: Any) -> list[Callable[[Any], Any]]:
    """What `register_hook` has put on a parameter."""
    hooks = private_member(tensor, "_backward_hooks", "torch", "tensors that require gradients")
    return list(hooks.values()) if hooks and tensor.is_leaf else []
