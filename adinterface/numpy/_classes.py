"""Subclasses that stand in for NumPy's and SciPy's classes."""

from __future__ import annotations

import abc
import functools
from typing import Any, TypeVar

import numpy as np

from adinterface._core.scope import current
from adinterface._core.traced import in_form
from adinterface._frontend.array.operands import as_array, holds_traced
from adinterface._frontend.functions import creation

_T = TypeVar("_T")
CONVERTING = frozenset(
    {np.ndarray, *(np.dtype(code).type for code in np.typecodes["AllInteger"] + np.typecodes["AllFloat"])}
)


class StandIn(abc.ABCMeta):
    """The type of a class whose `_stands_for` is the class whose instances count as its own."""

    def __instancecheck__(cls, instance: object) -> bool:
        return super().__instancecheck__(instance) or isinstance(instance, vars(cls).get("_stands_for", ()))


def standing_for_class(cls: type[_T], original: type, module: str) -> type[_T]:
    """A class of the type `StandIn`, now standing for `original`, in the module where pickle will find it."""
    named: Any = cls
    named._stands_for, named.__module__ = original, module
    return cls


class _Converting(type):
    """The type of a subclass of NumPy's class that makes traced arrays, and otherwise passes for its base.

    `dtype=`, `issubdtype` and `finfo` take it as they find it.
    """

    _stands_for: Any

    def __new__(cls, name: str, bases: tuple[type, ...], members: dict[str, Any], **keywords: Any) -> type:
        if "_stands_for" in members:
            return super().__new__(cls, name, bases, members)
        # A class that f derives from it is an ordinary subclass of NumPy's.
        originals = tuple(base._stands_for if isinstance(base, cls) else base for base in bases)
        return type(name, originals, members, **keywords)

    def __call__(cls, *args: Any, **keywords: Any) -> Any:
        if (original := cls._stands_for) is np.ndarray:
            array, scope = original(*args, **keywords), current()
            if scope is None or array.base is not None or array.dtype.kind not in "biufc":
                return array
            return creation.mutable(scope.constant(np.zeros_like(array)))
        if len(args) != 1 or keywords or not holds_traced(args):
            return original(*args, **keywords)
        result = creation.astype(as_array(args[0]), original)
        return result if result.shape else in_form(result, "scalar")

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, cls._stands_for)

    def __subclasscheck__(cls, subclass: type) -> bool:
        return issubclass(subclass, cls._stands_for)

    def __eq__(cls, other: object) -> bool:
        return other is cls or bool(cls._stands_for == other)

    def __hash__(cls) -> int:
        return hash(cls._stands_for)


@functools.cache
def stand_in(cls: type) -> type:
    """`np.ndarray`, or a scalar type such as `np.float64`, for portable code."""
    return _Converting(cls.__name__, (cls,), {"_stands_for": cls, "__module__": cls.__module__})
