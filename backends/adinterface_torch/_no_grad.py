"""`torch.no_grad()` in forward mode, which PyTorch itself lets tangents through."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from adinterface_torch._compat import set_forward_mode


class HonouringNoGrad(TorchFunctionMode):  # type: ignore[misc]
    """What is computed while gradients are switched off has no tangent, as it has no gradient."""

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
