"""`np.errstate(...="raise")`, which holds for the user's ufuncs on every engine and in compiled code."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from adinterface._compat.frames import stack
from adinterface._core.checks import assume
from adinterface._core.scope import to_host
from adinterface._core.traced import TracedArray
from adinterface._frontend.array.dispatch import as_ordinary
from adinterface._frontend.array.operands import operand
from adinterface._libraries import Array

_DISPATCHING = "adinterface._frontend.array.", "adinterface._core.members"
_DIVIDING = np.floor_divide, np.remainder, np.fmod
_UNDERFLOWING = np.multiply, np.divide, np.exp, np.exp2, np.power, np.float_power, np.square, np.reciprocal


def is_raising() -> bool:
    """Whether NumPy is set to raise, and the ufunc is not a step of one of our own functions."""
    if "raise" not in np.geterr().values():
        return False
    caller = next(frame for frame in stack() if not frame.module.startswith(_DISPATCHING))
    return caller.package != "adinterface"


def _suspect(ufunc: np.ufunc, operands: Sequence[Any], y: Array) -> Array:
    """The elements for which NumPy may raise."""

    def every(test: Any) -> Array:
        return functools.reduce(np.logical_and, map(test, operands))

    if y.dtype.kind not in "fc":
        return np.equal(operands[-1], 0) if ufunc in _DIVIDING else np.False_
    modes, suspect = np.geterr(), np.False_
    if modes["invalid"] == "raise":
        suspect = np.isnan(y) & every(lambda x: ~np.isnan(x))
    if "raise" in (modes["divide"], modes["over"]):
        suspect = suspect | (np.isinf(y) & every(np.isfinite))
    if modes["under"] == "raise" and ufunc in _UNDERFLOWING:
        is_tiny = abs(y) < np.finfo(y.dtype).tiny
        suspect = suspect | (is_tiny & every(lambda x: np.isfinite(x) & np.not_equal(x, 0)))
    return suspect


def raise_as_numpy(ufunc: np.ufunc, inputs: Sequence[Any], y: Array) -> None:
    """Raise the `FloatingPointError` that NumPy would for a result. Compiled code fails a check instead."""
    operands = [*map(operand, inputs)]
    if type(y) is TracedArray and not assume(~_suspect(ufunc, operands, y)):
        ufunc(*(as_ordinary(x, to_host(x, "np.errstate")) if type(x) is TracedArray else x for x in operands))
