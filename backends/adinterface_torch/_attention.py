"""PyTorch's fused attention has no forward mode and no second derivative, so those use its formula."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

# The switches hold for the whole process, so the first thread to come sets them, and the last resets them.
_LOCK = threading.Lock()
_RESET = contextlib.ExitStack()
_USERS: list[None] = []


@contextlib.contextmanager
def plain_attention() -> Iterator[None]:
    """A context in which attention is computed by operations that have every derivative."""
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
