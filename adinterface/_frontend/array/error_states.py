"""`np.errstate(...="raise")`, which holds for the user's NumPy calls on every engine and in compiled code."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from adinterface._compat.frames import stack
from adinterface._compat.numpy import USUAL_ERROR_STATE, error_state
from adinterface._core.checks import assume
from adinterface._core.traced import TracedArray
from adinterface._frontend.array.operands import operand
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


def _suspect(function: Any, operands: Sequence[Any], y: Array) -> Array:
    """The elements for which NumPy may raise."""
    is_elementwise = type(function) is np.ufunc and function.signature is None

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


def may_raise(function: Any, args: Sequence[Any], y: Any) -> bool:
    """Whether NumPy may raise for a call that gives `y`. Compiled code fails a check instead."""
    if type(y) is not TracedArray or (y.dtype.kind not in "fc" and function not in _DIVIDING):
        return False
    if type(function) is np.ufunc:
        return not assume(~_suspect(function, [*map(operand, args)], y))
    items = (x for arg in args for x in (arg if type(arg) in (list, tuple) else [arg]))
    operands = [
        x for x in items if type(x) in (float, TracedArray) or (type(x) is np.ndarray and is_inexact(x.dtype))
    ]
    return not assume(~_suspect(function, operands, y))
