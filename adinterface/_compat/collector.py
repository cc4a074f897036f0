"""Python's garbage collector: pausing it, and asking it what holds what."""

from __future__ import annotations

import contextlib
import gc
import threading
import types
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from adinterface._compat.processes import after_fork

_CODE = type, types.ModuleType, types.FunctionType, types.FrameType, types.CodeType
_MOST_OBJECTS = 1000
_PAUSED_BY: set[int] = set()


def _resume() -> None:
    if _PAUSED_BY:
        _PAUSED_BY.clear()
        gc.enable()


after_fork(_resume)


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Around a trace, which makes millions of objects and no garbage for the collector to find among them."""
    if not gc.isenabled():
        yield
        return
    _PAUSED_BY.add(threading.get_ident())
    gc.disable()
    try:
        yield
    finally:
        _resume()


def all_objects() -> list[Any]:
    """Every object in the process that can hold others."""
    return gc.get_objects()


def dicts_holding(objects: Sequence[Any]) -> Iterator[dict[Any, Any]]:
    """The dictionaries, those of instances among them, that may have one of some objects as a value."""
    for holder in gc.get_referrers(*objects) if objects else ():
        if type(holder).__dictoffset__ and not issubclass(type(holder), dict | type):
            holder = object.__getattribute__(holder, "__dict__")
        if issubclass(type(holder), dict):
            yield holder


def held_by(root: object) -> Iterator[Any]:
    """The objects that one of any kind holds, nearest first, but not those that only code names."""
    found, seen = [root], {id(root)}
    for value in found:
        yield value
        if issubclass(type(value), _CODE) or len(found) > _MOST_OBJECTS:
            continue
        has_objects = issubclass(type(value), np.ndarray) and value.dtype.kind == "O"  # type: ignore[attr-defined]
        for item in np.asarray(value).flat[:_MOST_OBJECTS] if has_objects else gc.get_referents(value):
            if id(item) not in seen:
                seen.add(id(item))
                found.append(item)
