"""How the traced array declares its members, which the front end then implements.

One class stands for arrays, NumPy scalars and Python numbers, so a member is visible only on an instance that
stands for something which has it.
"""

from __future__ import annotations

from collections.abc import Callable
from types import MethodType
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np

if TYPE_CHECKING:
    from adinterface._core.traced import TracedArray

Function: TypeAlias = Callable[..., Any]
_F = TypeVar("_F", bound=Function)
_K = TypeVar("_K")
_T = TypeVar("_T")

SERVED: dict[str, Function] = {}
"""The front end's functions, by the name under which `TracedArray` asks for them."""


def registering(table: dict[_K, Any], *keys: _K) -> Callable[[_T], _T]:
    """A decorator that enters what it is given in a table, under each of some keys."""

    def register(value: _T) -> _T:
        table.update(dict.fromkeys(keys, value))
        return value

    return register


def serves(*names: str) -> Callable[[_F], _F]:
    """Declare a function as the implementation of some members of `TracedArray`."""
    return registering(SERVED, *names)


class HiddenMemberError(AttributeError, TypeError):
    """`hasattr` expects an `AttributeError`, and `len` and its kin a `TypeError`, from the same look-up."""


class _Member:
    def __set_name__(self, owner: type, name: str) -> None:
        self._name, self._is_of_arrays = name, hasattr(np.ndarray, name)


class Method(_Member):
    """A method that is `function`, or else what the front end serves under its name."""

    def __init__(self, function: Function | None = None) -> None:
        self._function = function

    def __get__(self, array: TracedArray | None, owner: type | None = None) -> Function:
        function = self._function or SERVED[self._name]
        if array is None:
            return function
        if array._form != "array" or not self._is_of_arrays:
            array._require(self._name)
        return MethodType(function, array)


class Attribute(_Member):
    """An attribute that the front end serves under its name, and assigns under its name and `=`."""

    def __get__(self, array: TracedArray | None, owner: type | None = None) -> Any:
        if array is None:
            return self
        if array._form != "array" or not self._is_of_arrays:
            array._require(self._name)
        return SERVED[self._name](array)

    def __set__(self, array: TracedArray, value: object) -> None:
        if (assign := SERVED.get(f"{self._name}=")) is None:
            raise AttributeError(f"attribute {self._name!r} of 'numpy.ndarray' objects is not writable")
        assign(array, value)


class Convertible:
    """`__array__`. NumPy looks for it on the instance, so a Python number cannot hide it."""

    def __get__(self, array: TracedArray | None, owner: type | None = None) -> Function:
        if array is None:
            return SERVED["__array__"]
        if array._bare is not None:
            SERVED["asked"]("__array__")
        return MethodType(SERVED["__array__"], array)


def protocol(name: str) -> Function:
    """A method that Python or NumPy must find on every instance."""
    return lambda *args, **keywords: SERVED[name](*args, **keywords)


def as_function(function: Function) -> Method:
    """A method that is one of NumPy's functions."""
    return Method(lambda *args, **keywords: SERVED["function"](function, args, keywords))


def unary(ufunc: np.ufunc) -> Callable[[TracedArray], Any]:
    return lambda self: SERVED["unary"](ufunc, self)


def binary(ufunc: np.ufunc, reflected: bool = False) -> Callable[[TracedArray, Any], Any]:
    return lambda self, other: SERVED["binary"](ufunc, self, other, reflected)


def arithmetic(ufunc: np.ufunc) -> tuple[Function, Function, Function]:
    """An operator, its reflection, and its form in place."""
    return binary(ufunc), binary(ufunc, True), lambda self, other: SERVED["in place"](ufunc, self, other)


def object_loop(ufunc: np.ufunc) -> property:
    """The method by which a ufunc works on each element of an object array. Arrays do not have it."""

    def get(array: TracedArray) -> Function:
        if array._shape:
            raise AttributeError(
                f"'TracedArray' object has no attribute {ufunc.__name__!r}", name=ufunc.__name__, obj=array
            )
        SERVED["object loop"]()
        return MethodType(ufunc, array)

    return property(get)


class _Blank:
    __hash__ = None  # type: ignore[assignment]


class Disguised(type):
    """Keeps abstract classes and protocols from finding methods, so that `__class__` alone decides.

    `Iterable` reads `__mro__`. From Python 3.12 `SupportsIndex` reads the true one, but passes over a class
    whose `__dict__` is a property.
    """

    @property  # type: ignore[misc]
    def __dict__(cls) -> Any:  # type: ignore[override]
        return vars(type)["__dict__"].__get__(cls)

    @property  # type: ignore[misc]
    def __mro__(cls) -> tuple[type, ...]:
        return _Blank, object
