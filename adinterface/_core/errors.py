"""The errors and the warnings, and how they find the user's line."""

from __future__ import annotations

import sys
import traceback
import warnings
from contextvars import ContextVar
from types import FrameType

_ENGINES = frozenset({"jax", "torch", "autograd", "cupy", "cupyx", "equinox", "flax"})
_NOT_THE_USERS = _ENGINES | {
    "adinterface",
    "adinterface_autograd",
    "adinterface_finitediff",
    "adinterface_jax",
    "adinterface_native",
    "adinterface_torch",
    "array_api_compat",
    "contextlib",
    "functools",
    "numpy",
    "pandas",
    "scipy",
}

REFUSALS: ContextVar[list[str] | None] = ContextVar("adinterface_refusals", default=None)
"""While `f` runs, the message of each refusal, which `f` or a library may catch."""


class ADError(Exception):
    """The base of every error that adinterface raises."""

    def __init__(self, *args: object) -> None:
        super().__init__(*args)
        if type(self) in (TraceError, UnsupportedError) and (refusals := REFUSALS.get()) is not None:
            refusals.append(str(self))


class BackendUnavailableError(ADError):
    """A backend cannot run here. The message says why, and what to install."""


class StructureError(ADError):
    """An argument or a result has the wrong form. The message gives the path of the leaf."""


class TraceError(ADError):
    """`f` did something that would lose a derivative. The message gives the line and the remedy."""


class UnsupportedError(ADError):
    """The backend cannot compute what was asked."""


class ConvergenceError(ADError, RuntimeError):
    """A loop or a solver did not reach its end, so there is no result to differentiate."""


class NotConcreteError(TraceError):
    """A value was needed where only its shape and dtype are known, as during compilation."""


class NoPushforwardError(UnsupportedError):
    """Forward mode met an operation that only has a pullback."""


class PerformanceWarning(UserWarning):
    """The answer is right, but it came by a slow path. The message says how to avoid it."""


class ConsistencyWarning(UserWarning):
    """A traced or prepared `f` gave another value than `f` on ordinary arrays. The message has both."""


def package_of(frame: FrameType) -> str:
    """The top-level package whose code a frame runs."""
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]


def is_users(frame: FrameType) -> bool:
    """Whether a frame runs the user's code, and not a library's."""
    return package_of(frame) not in _NOT_THE_USERS


def _user_frame() -> tuple[FrameType, int]:
    frame, depth = sys._getframe(1), 1
    while frame.f_back is not None and not is_users(frame):
        frame, depth = frame.f_back, depth + 1
    return frame, depth


def user_place() -> tuple[str, int]:
    """The file and the line of the innermost running code that is not a library's."""
    frame, _ = _user_frame()
    return frame.f_code.co_filename, frame.f_lineno


def user_line() -> str:
    """`user_place` as `file:line`."""
    return "{}:{}".format(*user_place())


def user_line_of(error: BaseException) -> str:
    """`file:line` of the user's innermost code in the traceback of `error`."""
    lines = [
        f"{frame.f_code.co_filename}:{line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if is_users(frame)
    ]
    return lines[-1] if lines else user_line()


def trace_error(what: str, remedy: str) -> TraceError:
    """A `TraceError` that says what happened, on which line, and what to write instead."""
    return TraceError(f"{what} (at {user_line()}).\n{remedy}")


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Give a warning at the user's line."""
    warnings.warn(message, category, stacklevel=_user_frame()[1])


def warn_slow(message: str) -> None:
    """Give a `PerformanceWarning` that points at the user's line."""
    warn(message, PerformanceWarning)
