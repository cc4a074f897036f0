"""`numpy.emath`, whose results are complex where an argument is out of the real domain; and `i0`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from adinterface._frontend.array.operands import as_array
from adinterface._frontend.array.registry import implements
from adinterface._frontend.functions.special import S
from adinterface._libraries import Array, is_floating


def _widened(x: Any, is_outside: Callable[[Array], Array] = lambda x: x < 0) -> Array:
    array = as_array(x)
    if array.dtype.kind != "c" and np.any(is_outside(array)):
        return array.astype(np.complex64 if array.dtype.char in "fbBhH" else np.complex128)
    return array


def _extend(name: str, is_outside: Callable[[Array], Array]) -> None:
    implements(getattr(np.emath, name))(lambda x: getattr(np, name)(_widened(x, is_outside)))


for _name in ("sqrt", "log", "log2", "log10"):
    _extend(_name, lambda x: x < 0)
_extend("arctanh", lambda x: abs(x) > 1)


def _arc(name: str, way: int) -> None:
    def function(x: Any) -> Array:
        real, wide = as_array(x), _widened(x, lambda x: abs(x) > 1)
        if wide.dtype == real.dtype:
            return getattr(np, name)(real)
        # A real argument moves along the cut, where the complex slope has two signs.
        is_outside = abs(real) > 1
        inside = getattr(np, name)(np.where(is_outside, np.sign(real), real))
        across = np.where(is_outside, np.arccosh(np.where(is_outside, abs(real), 2)), 0)
        return (inside + way * 1j * across).astype(wide.dtype)

    implements(getattr(np.emath, name))(function)


_arc("arcsin", 1)
_arc("arccos", -1)


@implements(np.emath.logn)
def logn(n: Any, x: Any) -> Array:
    return np.log(_widened(x)) / np.log(_widened(n))


@implements(np.emath.power)
def power(x: Any, p: Any) -> Array:
    exponent = as_array(p)
    if exponent.dtype.kind == "i" and np.any(exponent < 0):
        exponent = exponent * 1.0
    return np.power(_widened(x), exponent)


@implements(np.i0)
def i0(x: Array) -> Array:
    if x.dtype.kind == "c":
        raise TypeError("i0 not supported for complex values")
    return S.i0(x.astype(float) if not is_floating(x.dtype) else x).astype(
        x.dtype if is_floating(x.dtype) else float
    )
