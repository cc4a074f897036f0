"""Every reason for which `f` runs more than once in a call, and how its random numbers are kept the same.

The logger "adinterface" reports each further run at the level DEBUG.
"""

from __future__ import annotations

import enum
import logging
import random
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from adinterface._core.context import setting
from adinterface._core.errors import NotConcreteError
from adinterface._libraries import library_of

_T = TypeVar("_T")
_LOG = logging.getLogger("adinterface")

IS_REFERENCE: ContextVar[bool] = ContextVar("adinterface_is_reference", default=False)
"""Whether `f` is running on ordinary arrays, to be compared with."""

GLOBAL_SOURCES = np.random, random
"""Each module stands for its own stream."""


class RNGState:
    """The states that some sources of random numbers have now, to put back later or on leaving a `with`."""

    def __init__(self, sources: Iterable[Any] = ()) -> None:
        self._sources = [s.bit_generator if isinstance(s, np.random.Generator) else s for s in sources]
        self.states = [*map(_state, self._sources)]

    def __enter__(self) -> RNGState:
        return self

    def __exit__(self, *exception: object) -> None:
        self.restore()

    def key(self) -> list[Any]:
        """A value that is equal for equal states."""
        return [*map(_comparable, self.states)]

    def restore(self) -> None:
        for source, state in zip(self._sources, self.states, strict=True):
            if isinstance(source, np.random.BitGenerator):
                source.state = state
            else:
                (source.setstate if type(state) is tuple else source.set_state)(state)


def _state(source: Any) -> Any:
    if isinstance(source, np.random.BitGenerator):
        return source.state
    is_pythons = source is random or isinstance(source, random.Random)
    return source.getstate() if is_pythons else source.get_state(legacy=False)


def _comparable(state: Any) -> Any:
    if type(state) is dict:
        return {name: _comparable(part) for name, part in state.items()}
    library = library_of(state)
    return state if library is None else library.to_numpy(state).tobytes()


class Rerun(enum.Enum):
    """Why `f` runs again. The manual has the same list."""

    MEMBER = "it used a member of an array on a Python number"
    MASKED = "a derivative was not finite"
    CROSS_CHECK = "it took a route that is wrong for a few programs"
    TIE = "a value that is differentiated twice is at a kink"
    DIRECTION = "the backend runs it for each direction"
    SPARSITY = "its sparsity pattern is needed"
    SHAPES = "the shapes of a custom rule's results are needed"
    PREPARATION = "a preparation checks itself"
    BACKWARD = "PyTorch's backward pass reached a result"
    GUARD = "a guard or a check of compiled code failed"

    def instead(self, start: RNGState | None = None) -> None:
        """Before a run that replaces one which began at `start`."""
        _LOG.debug("f runs again, because %s", self.value)
        if start is not None:
            start.restore()

    @contextmanager
    def aside(self, sources: Sequence[Any] = (), start: RNGState | None = None) -> Iterator[None]:
        """Around a further run, which draws from `start` if that is given, and uses up nothing."""
        with RNGState(sources):
            self.instead(start)
            yield


@dataclass(eq=False)
class KnownShapes:
    """What the calls that had values found out, and how many calls have looked for something in vain."""

    results: dict[Hashable, Any] = field(default_factory=dict)
    misses: int = 0


_KNOWN_SHAPES: ContextVar[KnownShapes | None] = ContextVar("adinterface_known_shapes", default=None)
known_shapes = _KNOWN_SHAPES.get


def with_shape_discovery(trace: Callable[[], _T], dry_run: Callable[[], object]) -> _T:
    """`trace()`, of code that has no values, and so may not know what shapes an opaque function returns.

    If it fails for that reason, `dry_run()` runs the same code on real values first.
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
