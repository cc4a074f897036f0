"""What compiled code assumes of values that it cannot read, and tests once it has run.

Each assumption leaves a boolean in `Scope.checks`. A guard also leaves an integer there, which is 1 if it
holds and otherwise `FIRST_GUARD` plus its number, so that the least of them all names the first that failed.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from adinterface._compat.frames import user_line
from adinterface._core.backend import Value
from adinterface._core.context import setting
from adinterface._core.errors import NotConcreteError
from adinterface._core.scope import current, to_host, value_for
from adinterface._core.traced import TracedArray, value_of
from adinterface._libraries import Array

FIRST_GUARD = -(2**30)


class OtherPath(Exception):
    """Raised by a callback whose results do not fit the program that called it, which is then made again."""


@dataclass(eq=False)
class Path:
    """What one program assumes, while it is traced.

    Attributes:
        example: The NumPy array that a value is at the point of preparation, or `None` if that is not known.
        decisions: What each guard found, in order.
        lines: The line of each.
        python_lines: The first line of each callback, by its name, and of a random draw, by "".
        has_raised: Whether a callback raised at this point, which no program can foresee.
    """

    example: Callable[[Value], Array | None]
    decisions: list[Hashable] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    python_lines: dict[str, str] = field(default_factory=dict)
    has_raised: bool = False

    def followed(self) -> AbstractContextManager[object]:
        return setting(_PATH, self)


_PATH: ContextVar[Path | None] = ContextVar("adinterface_path", default=None)


def is_preparing() -> bool:
    return _PATH.get() is not None


def note_python(name: str) -> None:
    """In a preparation, keep the line at which the program first needs a callback of this name."""
    if (path := _PATH.get()) is not None and name not in path.python_lines:
        path.python_lines[name] = user_line()


@contextmanager
def at_example() -> Iterator[None]:
    """Around a callback that runs at the point of preparation. If it raises, `f` may well catch that."""
    try:
        yield
    except Exception as error:
        if (path := _PATH.get()) is not None and not isinstance(error, NotConcreteError):
            path.has_raised = True
        raise


def _put_off(flag: Array, join: Callable[[Any, Any], Array]) -> None:
    if (scope := current()) is None:
        return
    if scope.backend._records:
        # Joined at once, the checks of a loop are a part of each iteration, and can be rerolled with it.
        for position, earlier in enumerate(scope.checks):
            if earlier.dtype == flag.dtype:
                scope.checks[position] = value_for(scope.backend, join(scope.wrap(earlier), flag))
                return
    scope.checks.append(value_for(scope.backend, flag))


def assume(condition: Array) -> bool:
    """Whether every element of `condition` is true; under compilation, `True`.

    There the condition becomes a flag. If the flag is false after a call, the call is repeated uncompiled.
    The caller must therefore stay safe whether or not the condition holds.
    """
    holds: Array = np.all(condition)
    if type(holds) is TracedArray:
        try:
            holds = holds._scope.backend.to_array(holds._value)
        except NotConcreteError:
            _put_off(holds, np.logical_and)
            return True
    return bool(holds)


def check(condition: Array, error: Callable[[], Exception]) -> None:
    """Raise `error()` unless every element of `condition` is true. Compiled code raises after it has run."""
    if not assume(condition):
        raise error()


def example(array: TracedArray) -> Array | None:
    """In a preparation, the values at its point, if they are known."""
    path = _PATH.get()
    return None if path is None else path.example(value_of(array))


def peek(array: Array, need: str) -> Array:
    """`to_host`; in a preparation, the values at its point. Nothing tests that a later call has them."""
    if type(array) is not TracedArray:
        return np.asarray(array)
    found = example(array)
    return to_host(array, need) if found is None else found


def decide(array: Array, need: str) -> Array:
    """`peek` for booleans or integers, with a guard: a call that has other values takes another path."""
    if type(array) is not TracedArray:
        return np.asarray(array)
    found = None if current() is None else example(array)
    return to_host(array, need) if found is None else guard(array, found)


def guard(array: Array, found: Array) -> Array:
    """In a preparation, make a call take another path unless `array` has the values `found`."""
    path, scope = _PATH.get(), current()
    assert path is not None and scope is not None
    holds: Array = np.all(array == found) if array.shape else np.equal(array, found)
    _put_off(holds, np.logical_and)
    if not scope.body_bit:
        _put_off(np.where(holds, np.int32(1), np.int32(FIRST_GUARD + len(path.decisions))), np.minimum)
    path.decisions.append(found.tobytes())
    path.lines.append(user_line())
    return found


CHOOSER: ContextVar[Callable[[TracedArray], bool | None] | None] = ContextVar(
    "adinterface_chooser", default=None
)
"""Answers for `branch`, unless with `None`, while both sides of a branch are being recorded."""


def branch(array: TracedArray) -> bool:
    """`bool(array)`, as a decision."""
    if (choose := CHOOSER.get()) is not None and (chosen := choose(array)) is not None:
        return chosen
    need = "A branch on a value"
    if _PATH.get() is None or array.size != 1:
        return bool(to_host(array, need))
    return bool(decide(array if array.dtype.kind == "b" else np.not_equal(array, 0), need))


class LongLoop(BaseException):
    """Ends a run of `f` whose loops have taken more steps than they were allowed."""


STEPS_IF_CUT = 2
LOOPS_ARE_CUT: ContextVar[bool] = ContextVar("adinterface_loops_are_cut", default=False)
"""Whether each `scan` and `while_loop` ends after `STEPS_IF_CUT` steps."""

_STEPS_LEFT: ContextVar[list[float] | None] = ContextVar("adinterface_steps_left", default=None)


@contextmanager
def limiting_loops(steps: int | None, *, cuts: bool) -> Iterator[None]:
    """Around a run of `f` that only checks another, whose loops may take so many steps between them."""
    left: list[float] | None = None if steps is None else [steps]
    with setting(_STEPS_LEFT, left), setting(LOOPS_ARE_CUT, cuts):
        yield


def count_steps(steps: float) -> None:
    """Called by a loop that is about to take them."""
    if (left := _STEPS_LEFT.get()) is not None:
        left[0] -= steps
        if left[0] < 0:
            raise LongLoop
