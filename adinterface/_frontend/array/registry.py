"""The tables of NumPy functions and ufuncs that traced arrays support."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from adinterface._compat.numpy import body_with
from adinterface._core.members import registering
from adinterface._core.traced import TracedArray
from adinterface._frontend.array.operands import as_array
from adinterface._libraries import Array

_F = TypeVar("_F", bound=Callable[..., Any])

FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {}
"""For a NumPy function, ours, with NumPy's parameter names. It leaves out those it does not support."""

CONSTRUCTORS: dict[str, Any] = {}
"""By name, the constructors of the drop-in import, to which NumPy's own dispatch only on `like=`."""

UFUNCS: dict[str, Callable[..., Array]] = {}
"""For the name of a NumPy or SciPy ufunc, a function of operands already cast to the ufunc's dtypes."""


RECENT: set[str] = set()
"""The names of the functions that have a rule here, and that only recent releases of NumPy have."""


def where_offered(name: str) -> list[Callable[..., Any]]:
    """For `implements`: NumPy's function of that name, or nothing if this release is too old to have it."""
    RECENT.add(name)
    return [getattr(np, name)] if hasattr(np, name) else []


def implements(*functions: Callable[..., Any]) -> Callable[[_F], _F]:
    """Declare a function as the traced form of some NumPy functions.

    Dispatch applies `as_array` to the argument of each parameter that is annotated `Array`.
    """
    return registering(FUNCTIONS, *functions)


def computes(*functions: Callable[..., Any]) -> Callable[[_F], _F]:
    """`implements`, for a function whose result is a new array even if ours returns a view or an argument."""

    def declare(implementation: _F) -> _F:
        @functools.wraps(implementation)
        def separated(*args: Any, **keywords: Any) -> Any:
            result = implementation(*args, **keywords)
            return result._fresh() if type(result) is TracedArray else result

        implements(*functions)(separated)
        return implementation

    return declare


def borrowed(function: Callable[..., Any], **names: Any) -> Callable[..., Any]:
    """NumPy's own Python for a function, which leaves arrays traced, and sees `names` in place of NumPy's."""
    return body_with(function, **{"asarray": as_array, "asanyarray": as_array, **names})


def borrow(module: object, functions: str, **names: Any) -> None:
    """Declare that `borrowed` gives the traced form of these functions.

    That suits a function which converts its arguments itself, and then only calls others that have a rule.
    """
    for name in functions.split():
        FUNCTIONS[getattr(module, name)] = borrowed(getattr(module, name), **names)


def name_of(function: Callable[..., Any]) -> str:
    """The full name of a function or a ufunc, for a message."""
    return f"{getattr(function, '__module__', 'numpy')}.{function.__name__}"


def ufunc(*names: str) -> Callable[[_F], _F]:
    """Declare a function as the traced form of some ufuncs."""
    return registering(UFUNCS, *names)
