"""Reading the call stack and tracebacks, mostly to find the user's line for a message."""

from __future__ import annotations

import inspect
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from types import FrameType, TracebackType
from typing import Any

_ENGINES = frozenset({"jax", "torch", "autograd", "cupy", "cupyx", "equinox", "flax"})
LIBRARIES = _ENGINES | {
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
    "xarray",
}
"""The packages whose code is never the user's."""


class Frame:
    """A call that is running, or that an exception passed through.

    Attributes:
        module: The name of the module whose code it runs.
        place: Its file and line.
    """

    def __init__(self, frame: FrameType, line: int) -> None:
        self._frame = frame
        self.module = str(frame.f_globals.get("__name__", ""))
        self.place = frame.f_code.co_filename, line

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]

    @property
    def is_users(self) -> bool:
        return self.package not in LIBRARIES

    @property
    def function(self) -> str:
        """The qualified name of the function."""
        return self._frame.f_code.co_qualname

    @property
    def variables(self) -> Mapping[str, Any]:
        return self._frame.f_locals

    def closes_over(self, variable: str) -> bool:
        return variable in self._frame.f_code.co_freevars

    def runs(self, function: Callable[..., Any]) -> bool:
        """Whether it is a call of `function`, or of the function that a decorator has wrapped in it."""
        return self._frame.f_code is getattr(inspect.unwrap(function), "__code__", None)


def stack() -> Iterator[Frame]:
    """The calls that are running, from the caller of the function that asks outwards."""
    return (Frame(*pair) for pair in traceback.walk_stack(sys._getframe(2)))


def stack_depth() -> int:
    """How many calls are running around the function that asks."""
    return sum(1 for _ in traceback.walk_stack(sys._getframe(2)))


def frames_of(error: BaseException) -> list[Frame]:
    """The calls between the handler of an exception, which comes first, and its `raise`."""
    return [Frame(*pair) for pair in traceback.walk_tb(error.__traceback__)]


def traceback_until(error: BaseException, package: str) -> TracebackType | None:
    """The traceback of an exception, cut short after the last call in a package."""
    last = step = error.__traceback__
    while step is not None:
        is_inside = Frame(step.tb_frame, step.tb_lineno).package == package
        last, step = step if is_inside else last, step.tb_next
    if last is not None and last is not error.__traceback__:
        last.tb_next = None
    return error.__traceback__


def calling_module() -> str:
    """The name of the module that called the function that asks. It is much quicker than `stack`."""
    return str(sys._getframe(2).f_globals.get("__name__"))


def is_called_by_user(through: tuple[str, ...]) -> bool:
    """Whether the innermost call outside the modules whose names start so is not a library's."""
    frame = sys._getframe(1)
    while (module := str(frame.f_globals.get("__name__"))).startswith(through) and frame.f_back is not None:
        frame = frame.f_back
    return module.partition(".")[0] not in LIBRARIES


def _user_frame() -> tuple[FrameType, int]:
    frame, depth = sys._getframe(2), 1
    while frame.f_back is not None and str(frame.f_globals.get("__name__")).partition(".")[0] in LIBRARIES:
        frame, depth = frame.f_back, depth + 1
    return frame, depth


def user_stacklevel() -> int:
    """The `stacklevel` with which the function that asks can give a warning at the user's line."""
    return _user_frame()[1]


def user_place() -> tuple[str, int]:
    """The file and the line of the innermost running code that is not a library's."""
    frame, _ = _user_frame()
    return frame.f_code.co_filename, frame.f_lineno


def user_line() -> str:
    """`user_place` as `file:line`."""
    return "{}:{}".format(*user_place())


def user_line_of(error: BaseException) -> str:
    """`file:line` of the user's innermost code in the traceback of `error`."""
    places = [frame.place for frame in frames_of(error) if frame.is_users]
    return "{}:{}".format(*places[-1]) if places else user_line()


def line_defining(function: Callable[..., Any]) -> str | None:
    """`file:line` of the definition of a function, if it is written in Python."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    return None if code is None else f"{code.co_filename}:{code.co_firstlineno}"
