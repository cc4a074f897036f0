"""`numpy.random`, under the drop-in import: the same global stream, whose draws `prepare` can compile."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as _numpy

from adinterface._frontend import random as _drawing
from adinterface.numpy._constructors import lifted as _lifted
from adinterface.numpy._forwarding import forwarder as _forwarder
from adinterface.numpy._forwarding import portable_scope as _portable_scope
from adinterface.numpy._forwarding import standing_for as _standing_for

__all__ = list(_numpy.random.__all__)
__getattr__ = _forwarder(_numpy.random, globals())


_AT_ONCE = _drawing.stream_of(_numpy.random)


def _portable(name: str) -> Callable[..., Any]:
    original = getattr(_numpy.random, name)

    def call(*args: Any, **keywords: Any) -> Any:
        if (scope := _portable_scope()) is None:
            return original(*args, **keywords)
        rng_recorder = _drawing.GLOBAL_STREAM.get() if scope.backend._records else None
        result = _drawing.draw(rng_recorder or _AT_ONCE, name, *args, **keywords)
        # CuPy's arrays refuse to meet a host array, so beside them a draw is traced, on the device.
        return _lifted(scope, result) if scope.backend.library == "cupy" else result

    return _standing_for(original, call, __name__, name)


for _name in __all__:
    if hasattr(_numpy.random.RandomState, _name) and not _name.endswith("_state"):
        globals()[_name] = _portable(_name)
