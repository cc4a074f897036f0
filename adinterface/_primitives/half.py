"""Half precision accumulates in float32: a total soon overflows float16, and outgrows bfloat16's digits."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from adinterface._libraries import Array, DType, is_half
from adinterface._primitives.elementwise import cast

_F = TypeVar("_F", bound=Callable[..., Any])
SINGLE = np.dtype(np.float32)


def in_single(function: _F) -> _F:
    """`function`, computed in float32 if its first argument is of half precision, and rounded once."""

    @functools.wraps(function)
    def widening(*args: Any, **keywords: Any) -> Any:
        dtype: DType | None = getattr(args[0], "dtype", None) if args else None
        if dtype is None or not is_half(dtype):
            return function(*args, **keywords)
        wide = [cast(x, SINGLE) if getattr(x, "dtype", None) is dtype else x for x in args]
        result: Array = function(*wide, **keywords)
        return cast(result, dtype) if result.dtype == SINGLE else result

    return widening  # type: ignore[return-value]
