"""Subclasses that stand in for NumPy's and SciPy's classes."""

from __future__ import annotations

import abc
from typing import Any, TypeVar

_T = TypeVar("_T")


class StandIn(abc.ABCMeta):
    """The type of a class whose `_stands_for` is the class whose instances count as its own."""

    def __instancecheck__(cls, instance: object) -> bool:
        return super().__instancecheck__(instance) or isinstance(instance, vars(cls).get("_stands_for", ()))


def standing_for_class(cls: type[_T], original: type, module: str) -> type[_T]:
    """A class of the type `StandIn`, now standing for `original`, in the module where pickle will find it."""
    named: Any = cls
    named._stands_for, named.__module__ = original, module
    return cls
