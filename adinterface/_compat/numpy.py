"""NumPy's private objects, each found through a public one."""

from __future__ import annotations

import contextvars
import inspect
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from adinterface._compat.bytecode import copied
from adinterface._compat.private import private

NO_VALUE: Any = inspect.signature(np.sum).parameters["keepdims"].default
"""The default by which NumPy tells that an argument was left out."""

_ERROR_STATE = private("numpy._core.umath:_extobj_contextvar", "np.errstate")
error_state: Any = _ERROR_STATE.get if _ERROR_STATE else np.geterr
USUAL_ERROR_STATE = contextvars.Context().run(error_state)
"""What `error_state()` is while nothing has been set. That test takes a twentieth as long as `np.geterr`."""

_ONE = np.ones((1, 1))
EigResult: Any = type(np.linalg.eig(_ONE))
EighResult: Any = type(np.linalg.eigh(_ONE))
QRResult: Any = type(np.linalg.qr(_ONE))
SlogdetResult: Any = type(np.linalg.slogdet(_ONE))
SVDResult: Any = type(np.linalg.svd(_ONE))


def is_core(module: str) -> bool:
    """Whether a module is `numpy` itself or one of its private ones, on which every other rests."""
    return module == "numpy" or module.startswith("numpy._")


def copy_option(copy: Any) -> bool | None:
    """The `copy=` of a constructor, which may be a member of NumPy's enumeration, as a bool or `None`."""
    return None if copy is None or getattr(copy, "name", None) == "IF_NEEDED" else bool(copy)


def undispatched(value: Any) -> Any:
    """The body of a function of NumPy's that dispatches on its arguments. Anything else is returned."""
    return vars(value)["__wrapped__"] if type(value) is type(np.sum) else value


def body_with(function: Any, **names: Any) -> Callable[..., Any]:
    """A copy of the `undispatched` body of a function, which sees `names` in place of NumPy's own."""
    body = undispatched(function)
    seen = body.__globals__ | names
    for key in body.__code__.co_names:
        if type(seen.get(key)) is ModuleType:  # It may write `np.asarray` for `asarray`.
            seen[key] = SimpleNamespace(**vars(seen[key]) | names)
    return copied(body, {}, seen)


def set_unicode(series: Any, is_on: bool) -> None:
    """Choose how a class of polynomials prints."""
    series._use_unicode = is_on
