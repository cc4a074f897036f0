"""How code with no values, such as the body of a loop, learns what shapes an opaque function returns."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from adinterface._core.errors import NotConcreteError

_T = TypeVar("_T")


@dataclass(eq=False)
class Lessons:
    """What the calls that had values found out, and how many calls have looked for something in vain."""

    learnt: dict[Hashable, Any] = field(default_factory=dict)
    misses: int = 0


_LESSONS: ContextVar[Lessons | None] = ContextVar("adinterface_lessons", default=None)
lessons = _LESSONS.get


def rehearsed(trace: Callable[[], _T], rehearse: Callable[[], object]) -> _T:
    """`trace()`. If that fails for want of a lesson, `rehearse()` runs the same code on real values first."""
    shared = lessons() or Lessons()
    token, misses = _LESSONS.set(shared), shared.misses
    try:
        try:
            return trace()
        except NotConcreteError:
            if shared.misses == misses:
                raise
        rehearse()
        return trace()
    finally:
        _LESSONS.reset(token)
