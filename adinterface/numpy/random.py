"""`numpy.random`, under the drop-in import."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as _numpy

from adinterface.numpy._constructors import lifted as _lifted
from adinterface.numpy._forwarding import forwarder as _forwarder
from adinterface.numpy._forwarding import portable_scope as _portable_scope
from adinterface.numpy._forwarding import standing_for as _standing_for

__all__ = list(_numpy.random.__all__)
__getattr__ = _forwarder(_numpy.random, globals())


def _on_the_device(draw: Callable[..., Any]) -> Callable[..., Any]:
    """CuPy's arrays refuse to meet a host array, so beside them a draw is traced, on the device."""

    def call(*args: Any, **keywords: Any) -> Any:
        scope, result = _portable_scope(), draw(*args, **keywords)
        return _lifted(scope, result) if scope is not None and scope.backend.library == "cupy" else result

    return _standing_for(draw, call, __name__, draw.__name__)


for _name in __all__:
    if hasattr(_numpy.random.RandomState, _name) and not _name.endswith("_state"):
        globals()[_name] = _on_the_device(getattr(_numpy.random, _name))
