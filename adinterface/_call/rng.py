"""Sources of random numbers that code draws from by itself, where a recording would freeze the draws."""

from __future__ import annotations

import random
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from adinterface._call.closures import Walk
from adinterface._core.errors import trace_error
from adinterface._frontend.random import TracedGenerator
from adinterface._pytree.keys import value_key


class RNGState:
    """Sources of random numbers, whose states can be read and put back. The module stands for its own."""

    def __init__(self, sources: Iterable[Any]) -> None:
        self._sources = [s.bit_generator if isinstance(s, np.random.Generator) else s for s in sources]

    def states(self) -> list[Any]:
        return [
            source.state
            if isinstance(source, np.random.BitGenerator)
            else source.getstate()
            if source is random or isinstance(source, random.Random)
            else source.get_state(legacy=False)
            for source in self._sources
        ]

    def key(self) -> Any:
        """Equal as long as nothing is drawn."""
        return [state if type(state) is tuple else value_key(state) for state in self.states()]

    def restore(self, states: Sequence[Any]) -> None:
        for source, state in zip(self._sources, states, strict=True):
            if isinstance(source, np.random.BitGenerator):
                source.state = state
            else:
                (source.setstate if type(state) is tuple else source.set_state)(state)

    @contextmanager
    def rewound(self) -> Iterator[None]:
        """Afterwards, it is as if nothing had been drawn."""
        states = self.states()
        try:
            yield
        finally:
            self.restore(states)


def hidden_sources(walk: Walk) -> list[Any]:
    """What the code that a walk reached might draw from."""
    # Another thread may be drawing from a global stream, which must then be left alone.
    is_safe = walk.says_random or threading.active_count() == 1
    own = [source for source in walk.generators if not isinstance(source, TracedGenerator)]
    return [*own, *[np.random, random] * is_safe]


@contextmanager
def undrawn(body: Callable[..., object]) -> Iterator[None]:
    """Around the recording of a body. If it draws random numbers, they are put back, and it is refused."""
    streams = RNGState(hidden_sources(Walk([body])))
    before = streams.key()
    with streams.rewound():
        yield
        if streams.key() != before:
            raise trace_error(
                "A body draws random numbers, which would be the same at each step",
                "Draw them outside, and pass them as xs.",
            )
