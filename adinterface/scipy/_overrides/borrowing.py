"""SciPy's own Python as a rule: copies of its functions, which see overrides where SciPy's see NumPy."""

from __future__ import annotations

import builtins
import functools
import importlib
import sys
from types import CellType, FunctionType, ModuleType
from typing import Any

from adinterface._compat.bytecode import closed_over, copied
from adinterface._compat.scipy import is_vendored
from adinterface.numpy._proxies import ModuleProxy
from adinterface.scipy._overrides.names import code_with_overrides, override_of
from adinterface.scipy._registry import implements

_CACHED = type(functools.cache(id))
_COPIES: dict[FunctionType, FunctionType] = {}


class _Globals(dict[str, Any]):
    """A module's globals for the copies, each converted when it is first used."""

    def __init__(self, theirs: dict[str, Any]) -> None:
        super().__init__({key: value for key, value in theirs.items() if key.startswith("__")})
        self._theirs = theirs
        self["__builtins__"] = {**vars(builtins), "__import__": lambda *args: _converted(__import__(*args))}

    def __missing__(self, name: str) -> Any:
        self[name] = value = _converted(self._theirs[name])
        return value


@functools.cache
def _globals(module: str) -> _Globals:
    return _Globals(vars(importlib.import_module(module)))


@functools.cache
def _module(name: str) -> ModuleProxy:
    return ModuleProxy(
        name, lambda key, value: _globals(name)[key] if key in vars(sys.modules[name]) else _converted(value)
    )


def _converted(value: Any, *, is_held: bool = False) -> Any:
    if type(value) is ModuleType and value.__name__.startswith("scipy."):
        return _module(value.__name__)
    if type(value) is dict and all(type(item) is list for item in value.values()):
        # A table of functions, whose entries are compared with the globals of the same names.
        return {key: [*map(_converted, items)] for key, items in value.items()} if value else value
    if type(value) is type and is_vendored(value.__module__, "array_api_extra"):
        methods = {key: _copy(item) for key, item in vars(value).items() if type(item) is FunctionType}
        return type(value.__name__, (value,), methods)
    if type(value) is _CACHED and is_vendored(value.__module__, "array_api_compat"):
        value = value.__wrapped__
    is_scipys = type(value) is FunctionType and value.__globals__.get("__name__", "").startswith("scipy.")
    # What a decorator holds is the very function whose override has come here.
    if not (is_held and is_scipys) and (override := override_of(value)) is not value:
        return override
    return _copy(value) if is_scipys else value


def _copy(function: FunctionType) -> FunctionType:
    if function in _COPIES:
        return _COPIES[function]
    values = closed_over(function)
    cells = {name: CellType() for name in values}
    copy = _COPIES[function] = copied(function, cells, _globals(function.__globals__["__name__"]))
    copy.__code__, copy.__dict__ = code_with_overrides(function), dict(vars(function))
    for name, value in values.items():
        cells[name].cell_contents = _converted(value, is_held=True)
    return copy


def borrowed(name: str, /, *args: Any, **keywords: Any) -> Any:
    """Call the copy of a function, named like `signal.hilbert`."""
    module, _, short = name.rpartition(".")
    function = getattr(importlib.import_module(f"scipy.{module}"), short)
    # If the module has been adapted, the name gives our override.
    while not function.__globals__["__name__"].startswith("scipy."):
        function = function.__wrapped__
    return _copy(function)(*args, **keywords)


def borrow(module: str, names: str) -> None:
    """Declare that these functions of a module, such as `signal`, differentiate as SciPy has written them."""
    for name in names.split():
        implements(f"{module}.{name}")(functools.partial(borrowed, f"{module}.{name}"))
