"""How code with no values, such as the body of a loop, learns what shapes an opaque function returns."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from adinterface._core.context import setting
from adinterface._core.errors import NotConcreteError
from adinterface._core.reruns import Rerun

_T = TypeVar("_T")


@dataclass(eq=False)
class KnownShapes:
    """What the calls that had values found out, and how many calls have looked for something in vain."""

    results: dict[Hashable, Any] = field(default_factory=dict)
    misses: int = 0


_KNOWN_SHAPES: ContextVar[KnownShapes | None] = ContextVar("adinterface_known_shapes", default=None)
known_shapes = _KNOWN_SHAPES.get


def with_shape_discovery(trace: Callable[[], _T], dry_run: Callable[[], object]) -> _T:
    """`trace()`.

    If that fails for want of such shapes, `dry_run()` runs the same code on real values first.
    """
    shared = known_shapes() or KnownShapes()
    misses = shared.misses
    with setting(_KNOWN_SHAPES, shared):
        try:
            return trace()
        except NotConcreteError:
            if shared.misses == misses:
                raise
        with Rerun.SHAPES.aside():
            dry_run()
        return trace()
