"""`float`, `type` and the functions of `math`, for traced numbers."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from adinterface._core.checks import assume
from adinterface._core.traced import TracedArray, in_form
from adinterface._frontend.array.operands import as_array, fresh, values_of
from adinterface._frontend.functions.special import S
from adinterface._libraries import Array
from adinterface.scipy._registry import is_traced

_SAME = (
    "acos acosh asin asinh atan atan2 atanh cbrt copysign cos cosh degrees exp exp2 expm1 fabs fmod isfinite "
    "isinf isnan log10 log1p log2 pow radians sin sinh sqrt tan tanh"
)
_RAISING = "acos acosh asin atanh cosh exp exp2 expm1 fmod gamma lgamma log log10 log1p log2 pow sinh sqrt"


_FORMULAS: dict[str, Callable[..., Array]] = {
    **{name: getattr(np, name) for name in _SAME.split()},
    "erf": lambda x: S.erf(x),
    "erfc": lambda x: S.erfc(x),
    "gamma": lambda x: S.gamma(x),
    "lgamma": lambda x: S.gammaln(x),
    "log": lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base),
    "hypot": lambda *sides: functools.reduce(np.hypot, sides, np.float64(0)),
}
_OF_SEQUENCES: dict[str, Callable[..., Array]] = {
    "fsum": np.sum,
    "dist": lambda p, q: np.linalg.norm(p - q),
}


def _scalar(value: Any) -> Array:
    x = as_array(value)
    if x.shape or x.dtype.kind == "c":
        raise TypeError(
            f"only a real number can be converted to a float, not an array of {x.dtype}{[*x.shape]}"
        )
    return x.astype(float)[()]


def _number(x: Array) -> Array:
    return in_form(fresh(x), "number")


def traced_float(*args: Any) -> Any:
    """`float`, which leaves a traced number traced."""
    return _number(_scalar(*args)) if len(args) == 1 and type(args[0]) is TracedArray else float(*args)


def traced_type(value: object) -> type:
    """`type`, which gives for a traced array the type of what it stands for."""
    return value.__class__ if type(value) is TracedArray else type(value)


def math_override(value: Any) -> Any:
    """An attribute of `math`, which takes traced numbers if it is a function that has a formula here."""
    name = getattr(value, "__name__", "")
    return _override(name) if name in _FORMULAS or name in _OF_SEQUENCES else value


@functools.cache
def _override(name: str) -> Callable[..., Any]:
    original, may_raise = getattr(math, name), name in _RAISING.split()

    @functools.wraps(original)
    def function(*args: Any) -> Any:
        if name in _OF_SEQUENCES:
            args = tuple(map(list, args))
        if not is_traced(args):
            return original(*args)
        if name in _OF_SEQUENCES:
            return _number(_OF_SEQUENCES[name](*(as_array(items).astype(float) for items in args)))
        numbers = [*map(_scalar, args)]
        with np.errstate(all="ignore"):
            result = _FORMULAS[name](*numbers)
        # Where NumPy gives an infinity or a NaN, `math` mostly raises.
        if may_raise and not assume(np.isfinite(result)):
            original(*(float(values_of(number, f"math.{name}")) for number in numbers))
        return _number(result)

    return function
