"""What is being prepared, and why it may fail to be."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from adinterface._call.invocation import FORMS, ResultForm
from adinterface._compat.frames import line_defining, user_line_of
from adinterface._compat.processes import after_fork
from adinterface._core.errors import ADError, NotConcreteError, warn_slow
from adinterface._core.selectors import Selector

_WITHOUT_VALUES = "write a branch or a mask with np.where, and close over a constant that never changes"


class Uncompilable(Exception):
    """Why calls must run uncompiled, as a clause that follows "because"."""


class NeedsValues(Uncompilable, NotConcreteError):
    """`f` asked for values that a program does not have."""


class TracingFailed(Uncompilable):
    """`f`, or a framework, raised. If that is not the compiler's fault, an uncompiled call raises too."""


class FailedCheck(Uncompilable):
    """One call has values that its program cannot serve, such as an index out of bounds."""

    def __init__(self) -> None:
        super().__init__("a check on the values failed, so the call was repeated")


class Unrepeatable(Uncompilable):
    """`f` gives different results for the same arguments."""

    def __init__(self, task: Task, state: str = "") -> None:
        fault = f"keeps state in {state}" if state else "is random or keeps state"
        super().__init__(
            f"{task.f_at} {fault}, which compiled code would freeze; pass a np.random.Generator as a "
            "constant or draw from adinterface.numpy.random, and pass state as arrays"
        )


@contextmanager
def attempt() -> Iterator[None]:
    """Around the user's code and a framework's, which may raise anything."""
    try:
        yield
    except (Uncompilable, Warning):
        raise
    except Exception as error:
        summary, line = (str(error).splitlines() or [""])[0].rstrip(".")[:400], user_line_of(error)
        if isinstance(error, NotConcreteError):
            where = "" if "(at " in summary else f" (at {line})"
            raise NeedsValues(f"{summary[:1].lower()}{summary[1:]}{where}; {_WITHOUT_VALUES}") from error
        raise TracingFailed(f"tracing it raised {type(error).__name__}: {summary} (at {line})") from error


def is_surprise(failure: Uncompilable) -> bool:
    """Whether a failure deserves a warning even where nothing would have been compiled."""
    is_foreign = isinstance(failure, TracingFailed) and not isinstance(failure.__cause__, ADError)
    return is_foreign or isinstance(failure, Unrepeatable)


_LOCKS: weakref.WeakKeyDictionary[Task, threading.RLock] = weakref.WeakKeyDictionary()
after_fork(_LOCKS.clear)


@dataclass(eq=False)
class Task:
    """An operator with its function and backend.

    Attributes:
        name: How a warning begins.
        own: How many of the last arguments are for the operator alone, such as an optimiser's state.
        preparations: How many signatures and paths have been prepared.
    """

    op: Callable[..., Any]
    f: Callable[..., Any]
    selector: Selector
    has_aux: bool
    name: str
    own: int = 0
    preparations: int = 0
    warned: set[str] = field(default_factory=set)

    @property
    def lock(self) -> threading.RLock:
        """Held while it is being prepared."""
        return _LOCKS.setdefault(self, threading.RLock())

    @property
    def form(self) -> ResultForm:
        return FORMS[self.op]

    @property
    def varying(self) -> int:
        """The number of arguments before the constants."""
        return 1 + self.form.tangents

    @property
    def f_at(self) -> str:
        """`f`, with the line that defines it."""
        line = line_defining(self.f)
        return "f" if line is None else f"f (at {line})"

    def operate(self, args: Sequence[Any], out: Any = None) -> Any:
        return self.op(self.f, self.selector, *args, has_aux=self.has_aux, out=out)

    def for_f(self, args: Sequence[Any]) -> tuple[Any, ...]:
        """The operator's arguments without the tangent and its own."""
        return args[0], *args[self.varying : len(args) - self.own]

    def is_first(self, topic: str) -> bool:
        """Whether nothing has been said yet on a topic, which now counts as said."""
        is_first = topic not in self.warned
        self.warned.add(topic)
        return is_first

    def warn_once(self, topic: str, message: str) -> None:
        if self.is_first(topic):
            warn_slow(f"{self.name} {message}.")
