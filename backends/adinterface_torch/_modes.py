"""Modes in which PyTorch's forward mode and second derivatives agree with its gradients."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from adinterface_torch._compat import set_forward_mode

# The switches hold for the whole process, so the first thread to come sets them, and the last resets them.
_LOCK = threading.Lock()
_RESET = contextlib.ExitStack()
_USERS: list[None] = []


@contextlib.contextmanager
def plain_attention() -> Iterator[None]:
    """Attention by its formula, since the fused kernels have no forward mode and no second derivative."""
    with _LOCK:
        if not _USERS:
            _RESET.enter_context(sdpa_kernel(SDPBackend.MATH))
            _RESET.callback(
                torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled()
            )
            torch.backends.mha.set_fastpath_enabled(False)
        _USERS.append(None)
    try:
        yield
    finally:
        with _LOCK:
            _USERS.pop()
            if not _USERS:
                _RESET.close()


class HonouringNoGrad(TorchFunctionMode):  # type: ignore[misc]
    """What is computed under `torch.no_grad()` has no tangent. PyTorch itself lets tangents through."""

    def __init__(self) -> None:
        super().__init__()
        self._began_disabled = not torch.is_grad_enabled()

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if self._began_disabled or torch.is_grad_enabled():
            return function(*args, **kwargs or {})
        with set_forward_mode(False):
            return function(*args, **kwargs or {})
