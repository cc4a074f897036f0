"""The errors and the warnings."""

from __future__ import annotations

import copyreg
import warnings
from contextvars import ContextVar

from adinterface._compat.frames import user_line, user_stacklevel
from adinterface._core.trace_state import CrossCheck

REFUSALS: ContextVar[list[CrossCheck] | None] = ContextVar("adinterface_refusals", default=None)
"""While `f` runs, each refusal, as the cross-check that is due if `f` or a library catches it."""


class ADError(Exception):
    """The base of every error that adinterface raises."""

    def __init__(self, *args: object, parts: CrossCheck | None = None) -> None:
        super().__init__(*args)
        if type(self) in (TraceError, UnsupportedError) and (refusals := REFUSALS.get()) is not None:
            refusals.append(parts or CrossCheck(str(self), user_line(), ""))

    def __init_subclass__(cls) -> None:
        """A private class only steers our own recovery, so tracebacks and pickles show its public base."""
        if cls.__module__.startswith("adinterface.") and cls.__module__ != __name__:
            name = next(base.__name__ for base in cls.__mro__[1:] if issubclass(base, ADError))
            cls.__module__, cls.__name__, cls.__qualname__ = "adinterface", name, name
            copyreg.pickle(cls, lambda error: (globals()[name], error.args))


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


def trace_error(what: str, remedy: str) -> TraceError:
    """A `TraceError` that says what happened, on which line, and what to write instead."""
    parts = CrossCheck(what, user_line(), remedy)
    return TraceError(f"{what} (at {parts.line}).\n{remedy}", parts=parts)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Give a warning at the user's line."""
    warnings.warn(message, category, stacklevel=user_stacklevel())


def warn_slow(message: str) -> None:
    """Give a `PerformanceWarning` that points at the user's line."""
    warn(message, PerformanceWarning)
