"""The tables of NumPy functions and ufuncs that traced arrays support."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from adinterface._libraries import Array

_F = TypeVar("_F", bound=Callable[..., Any])

FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {}
"""For a NumPy function, ours, with NumPy's parameter names. It leaves out those it does not support."""

UFUNCS: dict[str, Callable[..., Array]] = {}
"""For the name of a NumPy or SciPy ufunc, a function of operands already cast to the ufunc's dtypes."""


def implements(*functions: Callable[..., Any]) -> Callable[[_F], _F]:
    """Declare a function as the traced form of some NumPy functions."""

    def declare(implementation: _F) -> _F:
        FUNCTIONS.update(dict.fromkeys(functions, implementation))
        return implementation

    return declare


def ufunc(*names: str) -> Callable[[_F], _F]:
    """Declare a function as the traced form of some ufuncs."""

    def declare(implementation: _F) -> _F:
        UFUNCS.update(dict.fromkeys(names, implementation))
        return implementation

    return declare
