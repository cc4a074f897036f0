"""Sources of random numbers that code draws from by itself, where a recording would freeze the draws."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np

from adinterface._call.closures import Walk
from adinterface._compat.code_names import code_key
from adinterface._core.reruns import GLOBAL_SOURCES
from adinterface._frontend.random import TracedGenerator

_DRAWS: dict[Hashable, bool] = {}
_REMEMBERED = 1024


def generators_in(leaves: Iterable[Any]) -> list[np.random.Generator]:
    return [leaf for leaf in leaves if type(leaf) in (np.random.Generator, TracedGenerator)]


def hidden_sources(walk: Walk) -> list[Any]:
    """What the code that a walk reached might draw from."""
    # Another thread may be drawing from a global stream, which must then be left alone.
    is_safe = walk.says_random or threading.active_count() == 1
    own = [source for source in walk.generators if not isinstance(source, TracedGenerator)]
    return [*own, *GLOBAL_SOURCES * is_safe]


def named_sources(f: Callable[..., Any]) -> list[Any]:
    """What `f` draws from by itself. Code that was once found to name no source is not scanned again."""
    key = code_key(f)
    if not _DRAWS.get(key, True):
        return []
    if len(_DRAWS) > _REMEMBERED:
        _DRAWS.clear()
    walk = Walk([f])
    _DRAWS[key] = walk.says_random or bool(walk.generators)
    return hidden_sources(walk) if _DRAWS[key] else []
