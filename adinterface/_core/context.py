"""Dynamic scope: a context variable that has a value for the length of a block."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Generic, TypeVar

_T = TypeVar("_T")


class setting(Generic[_T]):
    """`with setting(variable, value):`. A class is much quicker to enter than a generator."""

    __slots__ = "_token", "_value", "_variable"

    def __init__(self, variable: ContextVar[_T], value: _T) -> None:
        self._variable, self._value = variable, value

    def __enter__(self) -> _T:
        self._token = self._variable.set(self._value)
        return self._value

    def __exit__(self, *exception: object) -> None:
        self._variable.reset(self._token)
