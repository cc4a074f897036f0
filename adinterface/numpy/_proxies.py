"""NumPy for code that was not written to be traced: itself outside `f`, and tracing no more than it must."""

from __future__ import annotations

import functools
import importlib
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from adinterface._compat.collector import dicts_holding
from adinterface._core.scope import Scope, known
from adinterface._core.traced import activity, value_of
from adinterface._frontend.array.operands import holds_traced
from adinterface._libraries import Array, is_inexact
from adinterface.numpy._constructors import CONSTRUCTORS, lifted
from adinterface.numpy._forwarding import portable_scope

# What these make may be stored into. The other constructors give tables, which are only read.
_BUFFERS = "array copy empty empty_like eye full full_like identity ones ones_like zeros zeros_like"
_MODULES = "numpy", "numpy.fft", "numpy.linalg", "numpy.polynomial", "numpy.random"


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


class _Buffers:
    """The arrays of one run that are traced only in case something is stored in them.

    A library may keep one, as a cached property does. So at the end of the run, each that is still a constant
    is put back as an ordinary array.
    """

    def __init__(self, scope: Scope) -> None:
        self._to_numpy = scope.backend.to_numpy
        self._made: dict[int, tuple[weakref.ref[Array], Any, Array]] = {}
        scope.endings.append(self)

    def add(self, traced: Array, plain: Array) -> Array:
        key, made = id(traced), self._made
        made[key] = weakref.ref(traced, lambda _: made.pop(key, None)), value_of(traced), plain
        return traced

    def __call__(self) -> None:
        kept, plains = [], {}
        for key, (reference, first_value, plain) in list(self._made.items()):
            if (traced := reference()) is None or activity(traced):
                continue
            if value_of(traced) is not first_value:
                if (values := known(traced)) is None:
                    continue
                plain = np.array(self._to_numpy(values))
            kept.append(traced)
            plains[key] = plain
        self._made.clear()
        for holder in dicts_holding(kept):
            for name in [name for name, value in holder.items() if id(value) in plains]:
                dict.__setitem__(holder, name, plains[id(holder[name])])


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
        buffers = next((ending for ending in scope.endings if isinstance(ending, _Buffers)), None)
        return (buffers or _Buffers(scope)).add(lifted(scope, result), result)

    return functools.wraps(plain)(construct)


def _converted(module: str, name: str, value: Any) -> Any:
    if portable_scope() is None or name.startswith("_") or value is np.ndarray:
        return value
    if isinstance(value, ModuleType):
        return module_proxy(value.__name__) or value
    is_function = hasattr(value, "__name__") and not isinstance(value, type)
    if module == "numpy" and name in CONSTRUCTORS and is_function:
        return _sparing(name)
    return getattr(importlib.import_module(f"adinterface.{module}"), name)


@functools.cache
def module_proxy(module: str) -> ModuleProxy | None:
    """The stand-in for a module, if it is one of NumPy's that the drop-in import has."""
    is_ours = module in _MODULES or module.rpartition(".")[0] == "numpy.polynomial"
    return ModuleProxy(module, functools.partial(_converted, module)) if is_ours else None
