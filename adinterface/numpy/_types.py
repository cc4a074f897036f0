"""NumPy's classes for portable code: they make traced arrays, and otherwise pass for the originals."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from adinterface._core.scope import current
from adinterface._core.traced import in_form
from adinterface._frontend.array.operands import as_array, holds_traced
from adinterface._frontend.functions import creation

_CLASSES = frozenset(
    {np.ndarray, *(np.dtype(code).type for code in np.typecodes["AllInteger"] + np.typecodes["AllFloat"])}
)


class _StandIn(type):
    """A subclass that compares as its base. `dtype=`, `issubdtype` and `finfo` take it as they find it."""

    def _original(cls) -> Any:
        return cls.__dict__.get("_stands_for")

    def __call__(cls, *args: Any, **keywords: Any) -> Any:
        original = cls._original()
        if original is None:  # A class that f derived from it.
            return super().__call__(*args, **keywords)
        if original is np.ndarray:
            array, scope = original(*args, **keywords), current()
            if scope is None or array.base is not None or array.dtype.kind not in "biufc":
                return array
            return creation.mutable(scope.constant(np.zeros_like(array)))
        if len(args) != 1 or keywords or not holds_traced(args):
            return original(*args, **keywords)
        result = creation.astype(as_array(args[0]), original)
        return result if result.shape else in_form(result, "scalar")

    def __instancecheck__(cls, instance: object) -> bool:
        original = cls._original()
        return super().__instancecheck__(instance) if original is None else isinstance(instance, original)

    def __subclasscheck__(cls, subclass: type) -> bool:
        original = cls._original()
        return super().__subclasscheck__(subclass) if original is None else issubclass(subclass, original)

    def __eq__(cls, other: object) -> bool:
        return other is cls or (cls._original() is not None and bool(cls._original() == other))

    def __hash__(cls) -> int:
        return id(cls) if cls._original() is None else hash(cls._original())


def has_stand_in(value: object) -> bool:
    return isinstance(value, type) and value in _CLASSES


@functools.cache
def stand_in(cls: type) -> type:
    """`np.ndarray`, or a scalar type such as `np.float64`, for portable code."""
    return _StandIn(cls.__name__, (cls,), {"_stands_for": cls, "__module__": cls.__module__})
