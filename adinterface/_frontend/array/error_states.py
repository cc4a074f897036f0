"""`np.errstate(...="raise")`, which holds for the user's NumPy calls on every engine and in compiled code."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adinterface._compat.frames import stack
from adinterface._compat.numpy import USUAL_ERROR_STATE, error_state
from adinterface._core.checks import assume
from adinterface._core.scope import to_host
from adinterface._core.traced import TracedArray
from adinterface._frontend.array.operands import lowered, operand
from adinterface._libraries import Array, is_inexact

_DISPATCHING = "adinterface._frontend.array.", "adinterface._core.members"
_DIVIDING = np.floor_divide, np.remainder, np.fmod
_UNDERFLOWING = np.multiply, np.divide, np.exp, np.exp2, np.power, np.float_power, np.square, np.reciprocal


def is_raising() -> bool:
    """Whether NumPy is set to raise, and the call is not a step of one of our own functions."""
    if error_state() is USUAL_ERROR_STATE or "raise" not in np.geterr().values():
        return False
    caller = next(frame for frame in stack() if not frame.module.startswith(_DISPATCHING))
    return caller.package != "adinterface"


def _may_be_inexact(x: Any) -> bool:
    return type(x) in (float, TracedArray) or (type(x) is np.ndarray and is_inexact(x.dtype))


def _suspect(function: Any, args: Sequence[Any], y: Array) -> Array:
    """The elements for which NumPy may raise."""
    is_elementwise = type(function) is np.ufunc and function.signature is None
    if type(function) is np.ufunc:
        operands = [*map(operand, args)]
    else:
        items = (x for arg in args for x in (arg if type(arg) in (list, tuple) else [arg]))
        operands = [x for x in items if _may_be_inexact(x)]

    def every(test: Any) -> Array:
        flags = (test(x) if is_elementwise else np.all(test(x)) for x in operands)
        return functools.reduce(np.logical_and, flags, np.True_)

    if y.dtype.kind not in "fc":
        return np.equal(operands[-1], 0)
    modes, suspect = np.geterr(), np.False_
    if modes["invalid"] == "raise":
        suspect = np.isnan(y) & every(lambda x: ~np.isnan(x))
    if "raise" in (modes["divide"], modes["over"]):
        suspect = suspect | (np.isinf(y) & every(np.isfinite))
    if modes["under"] == "raise" and function in _UNDERFLOWING:
        is_tiny = abs(y) < np.finfo(y.dtype).tiny
        suspect = suspect | (is_tiny & every(lambda x: np.isfinite(x) & np.not_equal(x, 0)))
    return suspect


def heeding(function: Callable[..., Any], implementation: Callable[..., Any]) -> Callable[..., Any]:
    """Our form of a function, which raises the `FloatingPointError` that NumPy is set to."""
    if not is_raising():
        return implementation

    def call(*args: Any, **keywords: Any) -> Any:
        y = implementation(*args, **keywords)
        may_raise = type(y) is TracedArray and (y.dtype.kind in "fc" or function in _DIVIDING)
        # Compiled code fails a check instead.
        if may_raise and not assume(~_suspect(function, args, y)):
            args, keywords = lowered((args, keywords), lambda x: to_host(x, "np.errstate"))
            function(*args, **keywords)
        return y

    return call
