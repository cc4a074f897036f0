"""Looking inside an object of any kind, by asking the garbage collector what it refers to."""

from __future__ import annotations

import gc
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

_CODE = type, types.ModuleType, types.FunctionType, types.FrameType, types.CodeType
_MOST_OBJECTS = 1000


def held_by(root: object) -> Iterator[Any]:
    """The objects that one holds, nearest first, but not those that only code names."""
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
