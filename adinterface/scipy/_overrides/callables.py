"""A solver's function as modellers write it, with `math.sin(t)` and `table[int(t)]`.

SciPy gives it numbers, and we give it traced ones. If it refuses those, a copy runs whose names take them.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from contextvars import ContextVar
from types import CellType, FunctionType, MethodType, SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from adinterface._call.packages import home_of, is_users
from adinterface._compat.bytecode import closed_over, copied
from adinterface._compat.code_names import with_names_frozen
from adinterface._core.context import setting
from adinterface._core.errors import trace_error
from adinterface._core.scope import current
from adinterface._core.traced import TracedArray, in_form, value_of
from adinterface._frontend.array.operands import NUMBERS, as_array
from adinterface.numpy._proxies import ModuleProxy
from adinterface.scipy._overrides.names import code_with_overrides, override_of
from adinterface.scipy._overrides.numbers import math_override

_COPIES: ContextVar[bool] = ContextVar("adinterface_copies", default=False)
_LIBRARIES = "adinterface", "numpy", "scipy"


def _whole(plain: Callable[..., Any], rounded: Callable[[Any], Any]) -> Callable[..., Any]:
    def function(x: Any = 0, *rest: Any) -> Any:
        if type(x) is not TracedArray or rest:
            return plain(x, *rest)
        return in_form(rounded(x).astype(np.int64).reshape(()), "number")

    return function


_WHOLE = {name: _whole(getattr(math, name), getattr(np, name)) for name in ("floor", "ceil", "trunc")}
_MATH = ModuleProxy("math", lambda name, value: _WHOLE.get(name) or math_override(value))
_BUILTINS = {"int": _whole(int, lambda x: x), "round": _whole(round, np.rint)}


class _Table(tuple[Any, ...]):
    """Numbers, or rows of them, that take a traced index."""

    def __getitem__(self, key: Any) -> Any:
        if type(key) is not TracedArray or (scope := current()) is None:
            return super().__getitem__(key)
        table = as_array([*self])
        return (table if type(table) is TracedArray else scope.constant(table))[key]


def _refuse_a_write(*_: object) -> NoReturn:
    raise trace_error("A solver's function changes what it closes over", "Compute it from its arguments.")


class _Copies:
    """The copies for one call. A write to one would be lost, so `tests` says that there was none."""

    def __init__(self, package: str) -> None:
        self._package = package
        self._made: dict[int, tuple[Any, Any]] = {}
        self.tests: list[Callable[[], bool]] = []

    def __call__(self, value: Any) -> Any:
        if id(value) not in self._made:
            self._made[id(value)] = value, value  # For a function that calls itself.
            self._made[id(value)] = value, self._copy(value)
        return self._made[id(value)][1]

    def _copy(self, value: Any) -> Any:
        cls: Any = type(value)
        if cls is MethodType:
            return MethodType(self(value.__func__), self(value.__self__))
        if cls is functools.partial:
            keywords = {key: self(x) for key, x in value.keywords.items()}
            return functools.partial(self(value.func), *map(self, value.args), **keywords)
        if cls is FunctionType and str(value.__module__).partition(".")[0] not in _LIBRARIES:
            return self._function(value)
        if cls in (list, tuple) and value and all(self._is_row(x) for x in value):
            return _Table(map(self, value))
        if cls is dict and any(self(x) is not x for x in value.values()):
            return self._unwritten({key: self(x) for key, x in value.items()})
        is_plain = cls.__new__ is object.__new__ and type(cls) is type
        if cls is SimpleNamespace or (is_plain and is_users(cls.__module__, [self._package])):
            return self._view(value)
        if cls is np.ndarray and value.dtype.kind in "fciu" and value.ndim and (scope := current()):
            first = value_of(table := scope.constant(value))
            self.tests.append(lambda: value_of(table) is first)
            return table
        if value is math or any(value is getattr(math, name) for name in _WHOLE):
            return _MATH if value is math else _WHOLE[value.__name__]
        return override_of(value)

    def _is_row(self, x: Any) -> bool:
        return type(x) in NUMBERS or isinstance(self(x), np.number | _Table | TracedArray)

    def _unwritten(self, names: dict[Any, Any]) -> dict[Any, Any]:
        def own() -> list[tuple[Any, int]]:
            return [(key, id(x)) for key, x in names.items() if key != "__warningregistry__"]

        before = own()
        self.tests.append(lambda: own() == before)
        return names

    def _view(self, value: Any) -> Any:
        """An instance of a subclass, whose attributes are copies of the object's."""
        cls: Any = type(value)
        members: dict[str, Any] = {
            "__getattribute__": lambda _, name: self(getattr(value, name)),
            "__setattr__": _refuse_a_write,
        }
        members |= {"__call__": self(cls.__call__)} if callable(value) else {}
        return cls.__new__(type(cls.__name__, (cls,), members | {"__del__": lambda _: None}))

    def _function(self, function: FunctionType) -> FunctionType:
        names = {
            key: x if key.startswith("__") else self(x)
            for key, x in with_names_frozen(function).__globals__.items()
        }
        values = {name: self(x) for name, x in closed_over(function).items() if self(x) is not x}
        made = copied(function, cells := {name: CellType(x) for name, x in values.items()}, names)
        self.tests.append(lambda: all(cells[name].cell_contents is x for name, x in values.items()))
        self._unwritten(names)
        made.__code__ = code_with_overrides(function, **_BUILTINS)
        made.__defaults__ = tuple(map(self, function.__defaults__ or ()))
        return made


def copying() -> setting[bool]:
    """Within this, `for_traced` makes copies."""
    return setting(_COPIES, True)


def for_traced(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, or within `copying`, a copy of it and of the functions and tables that it names."""

    def call(*args: Any, **keywords: Any) -> Any:
        copy = _Copies(home_of(function))
        result = copy(function)(*map(copy, args), **keywords)
        if not all(test() for test in copy.tests):
            _refuse_a_write()
        return result

    return call if _COPIES.get() else function
