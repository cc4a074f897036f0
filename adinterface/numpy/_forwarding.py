"""NumPy's names under the drop-in import, with lists of traced values made into arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from adinterface._core.scope import Scope, current, innermost
from adinterface._frontend.array.dispatch import call_function
from adinterface._frontend.array.operands import holds_traced, operand
from adinterface._frontend.array.registry import FUNCTIONS
from adinterface.numpy._classes import CONVERTING, stand_in

# Their lists are lists of arrays, or of axes.
_TAKE_SEQUENCES = (
    "choose column_stack concatenate dstack hstack lexsort multi_dot piecewise ravel_multi_index select "
    "stack vstack"
)


def portable_scope() -> Scope | None:
    """The scope of the portable code that is running, if any."""
    scope = current()
    return scope if scope is not None and scope.style == "portable" else None


def standing_for(original: Any, function: Callable[..., Any], module: str, name: str) -> Callable[..., Any]:
    """`function` with the signature of NumPy's `original`, under a name by which pickle can find it."""
    functools.update_wrapper(function, original, assigned=(), updated=())
    function.__module__, function.__name__, function.__qualname__ = module, name, name
    function.__doc__ = f"See `{module.removeprefix('adinterface.')}.{name}`."
    return function


def whole(value: Any) -> Any:
    """NumPy does not look into a list or an object array for something to dispatch to."""
    return operand(value) if type(value) in (list, tuple, np.ndarray) and holds_traced([value]) else value


def _each_whole(value: Any) -> Any:
    return type(value)(map(whole, value)) if type(value) in (list, tuple) else value


def _accepting_lists(function: Callable[..., Any]) -> Callable[..., Any]:
    convert = _each_whole if function.__name__ in _TAKE_SEQUENCES.split() else whole

    def call(*args: Any, **keywords: Any) -> Any:
        if function is np.block or portable_scope() is None:
            return function(*args, **keywords)
        args, keywords = tuple(map(convert, args)), {key: convert(value) for key, value in keywords.items()}
        # NumPy dispatches on some arguments only: not on the `left` of `interp`, for one.
        if args and innermost(args[:1]) is None and innermost((*args, *keywords.values())) is not None:
            return call_function(function, args, keywords)
        return function(*args, **keywords)

    return call


def forwarder(module: ModuleType, namespace: dict[str, Any]) -> Callable[[str], Any]:
    """The `__getattr__` of a module that stands for one of NumPy's."""

    def get(name: str) -> Any:
        if name in ("__path__", "__wrapped__"):
            raise AttributeError(name)
        value = getattr(module, name)
        if isinstance(value, type) and value in CONVERTING:
            return value if portable_scope() is None else stand_in(value)
        if type(value) is type(np.sum) and value in FUNCTIONS:
            value = standing_for(value, _accepting_lists(value), namespace["__name__"], name)
        namespace[name] = value
        return value

    return get
