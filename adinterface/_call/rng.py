"""Sources of random numbers that code draws from by itself, where a recording would freeze the draws."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from adinterface._call.closures import Walk
from adinterface._core.errors import trace_error
from adinterface._core.reruns import GLOBAL_SOURCES, RNGState, rewound
from adinterface._frontend.random import TracedGenerator
from adinterface._pytree.keys import value_key


def rng_key(sources: Iterable[Any]) -> Any:
    """A value that stays equal as long as nothing is drawn from these."""
    return [state if type(state) is tuple else value_key(state) for state in RNGState(sources).states]


def generators_in(leaves: Iterable[Any]) -> list[np.random.Generator]:
    return [leaf for leaf in leaves if type(leaf) in (np.random.Generator, TracedGenerator)]


def hidden_sources(walk: Walk) -> list[Any]:
    """What the code that a walk reached might draw from."""
    # Another thread may be drawing from a global stream, which must then be left alone.
    is_safe = walk.says_random or threading.active_count() == 1
    own = [source for source in walk.generators if not isinstance(source, TracedGenerator)]
    return [*own, *GLOBAL_SOURCES * is_safe]


@contextmanager
def undrawn(body: Callable[..., object]) -> Iterator[None]:
    """Around the recording of a body. If it draws random numbers, they are put back, and it is refused."""
    before = rng_key(sources := hidden_sources(Walk([body])))
    with rewound(sources):
        yield
        if rng_key(sources) != before:
            raise trace_error(
                "A body draws random numbers, which would be the same at each step",
                "Draw them outside, and pass them as xs.",
            )
