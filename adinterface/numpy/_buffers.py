"""Arrays that are traced only in case something is stored in them, and that a library may keep after `f`."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from adinterface._compat.collector import dicts_holding
from adinterface._core.scope import Scope, known
from adinterface._core.traced import activity, value_of
from adinterface._libraries import Array
from adinterface.numpy._constructors import lifted


class _Buffers:
    """Those of one run. At its end, each that is still a constant is put back as an ordinary array."""

    def __init__(self, scope: Scope) -> None:
        self._to_numpy = scope.backend.to_numpy
        self._made: dict[int, tuple[weakref.ref[Array], Any, Array]] = {}

    def add(self, traced: Array, plain: Array) -> None:
        key, made = id(traced), self._made
        made[key] = weakref.ref(traced, lambda _: made.pop(key, None)), value_of(traced), plain

    def __call__(self) -> None:
        kept, plains = [], {}
        for key, (reference, first_value, plain) in list(self._made.items()):
            if (traced := reference()) is None or activity(traced):
                continue
            if value_of(traced) is not first_value:
                if (values := known(traced)) is None:
                    continue
                plain = np.array(self._to_numpy(values))
            kept.append(traced)
            plains[key] = plain
        self._made.clear()
        for holder in dicts_holding(kept):
            for name in [name for name, value in holder.items() if id(value) in plains]:
                dict.__setitem__(holder, name, plains[id(holder[name])])


def buffer(scope: Scope, plain: Array) -> Array:
    """A new array of floats as a traced one. A cached property that makes it still serves later calls."""
    buffers = next((ending for ending in scope.endings if isinstance(ending, _Buffers)), None)
    if buffers is None:
        scope.endings.append(buffers := _Buffers(scope))
    buffers.add(traced := lifted(scope, plain), plain)
    return traced
