"""NumPy for code that was not written to be traced: itself outside `f`, and tracing no more than it must."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from adinterface._frontend.array.operands import holds_traced
from adinterface._libraries import is_inexact
from adinterface.numpy._buffers import buffer
from adinterface.numpy._constructors import CONSTRUCTORS
from adinterface.numpy._forwarding import portable_scope

# What these make may be stored into. The other constructors give tables, which are only read.
_BUFFERS = "array copy empty empty_like eye full full_like identity ones ones_like zeros zeros_like"
_MODULES = "numpy.fft", "numpy.linalg", "numpy.polynomial", "numpy.random"


class ModuleProxy(ModuleType):
    """A module with the attributes of the module of its name, passed through `convert(name, value)`."""

    def __init__(self, name: str, convert: Callable[[str, Any], Any]) -> None:
        super().__init__(name)
        self.__convert = convert

    def __getattr__(self, name: str) -> Any:
        value = getattr(importlib.import_module(self.__name__), name)
        return value if name.startswith("__") else self.__convert(name, value)

    def __dir__(self) -> list[str]:
        return dir(importlib.import_module(self.__name__))


@functools.cache
def _sparing(name: str) -> Callable[..., Any]:
    """A constructor whose result stays ordinary unless it holds a traced array or may come to.

    Compiled extensions can then still take it, and it can be kept after `f` has ended.
    """
    plain, traced, is_buffer = getattr(np, name), CONSTRUCTORS[name], name in _BUFFERS.split()

    def construct(*args: Any, **keywords: Any) -> Any:
        scope = portable_scope()
        if scope is not None and holds_traced([*args, *keywords.values()]):
            return traced(*args, **keywords)
        result = plain(*args, **keywords)
        is_new = is_buffer and type(result) is np.ndarray and result.base is None and is_inexact(result.dtype)
        if scope is None or not is_new or any(result is value for value in (*args, *keywords.values())):
            return result
        return buffer(scope, result)

    return functools.wraps(plain)(construct)


def has_proxy(module: str) -> bool:
    return module in ("numpy", *_MODULES) or module.rpartition(".")[0] == "numpy.polynomial"


def _converted(module: str, name: str, value: Any) -> Any:
    if portable_scope() is None or name.startswith("_") or value is np.ndarray:
        return value
    if isinstance(value, ModuleType):
        return module_proxy(value.__name__) if has_proxy(value.__name__) else value
    if (
        module == "numpy"
        and name in CONSTRUCTORS
        and hasattr(value, "__name__")
        and not isinstance(value, type)
    ):
        return _sparing(name)
    return getattr(importlib.import_module(f"adinterface.{module}"), name)


@functools.cache
def module_proxy(module: str) -> ModuleProxy:
    """The stand-in for one of NumPy's modules."""
    return ModuleProxy(module, functools.partial(_converted, module))
