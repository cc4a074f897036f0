"""Python's garbage collector: pausing it, and asking it who holds an object."""

from __future__ import annotations

import contextlib
import gc
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from adinterface._compat.processes import after_fork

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
