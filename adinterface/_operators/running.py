"""Running the user's function: its errors, the modules it may change, and the checks it put off."""

from __future__ import annotations

import functools
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adinterface._backend import Backend, Value
from adinterface._errors import ADError, package_of
from adinterface._libraries import is_inexact
from adinterface._scope import Scope, value_for
from adinterface._structure.nodes import Node
from adinterface._structure.walk import Flat

Modules = Sequence[tuple[Node, Any]]

_USE_RAW = (
    "f got adinterface's traced arrays, which behave as NumPy's. If f is written with {0}, wrap it as "
    "ad.raw(f) and use that framework's backend, or pass x as {0}'s own arrays."
)
_USE_PORTABLE = (
    "f got the framework's own tracers. If f is written with NumPy, wrap it as ad.portable(f), or pass x as "
    "NumPy arrays."
)
_USE_DROP_IN = (
    "NumPy's own constructors and CuPy's functions cannot make traced arrays. Write `import "
    "adinterface.numpy as np` (or `as cp`) in the module that defines f."
)
_FRAMEWORKS = {"jax": "JAX", "torch": "PyTorch"}
_NUMPY_MET_A_TRACER = (
    "numpy()",
    "__array__",
    "item assignment",
    "immutable",
    "unexpected keyword",
    "invalid comb",
)


def _note(error: Exception, scope: Scope) -> str | None:
    message = str(error)
    packages = [package_of(frame) for frame, _ in traceback.walk_tb(error.__traceback__)]
    if scope.style == "raw":
        return (
            _USE_PORTABLE if "numpy" in packages or any(s in message for s in _NUMPY_MET_A_TRACER) else None
        )
    if scope.style != "portable":
        return None
    outside = [package for package in packages if not package.startswith("adinterface")]
    named = "TracedArray" in message
    for package, framework in _FRAMEWORKS.items():
        if package in outside[1:] and (named or "object" in message or isinstance(error, ADError)):
            return _USE_RAW.format(framework)
    if named and "Tensor" in message:
        return _USE_RAW.format("PyTorch")
    if (
        "cupy" in outside
        or "dtype('O')" in message
        or "object" in message.replace("' object", "")
        or (named and ("loop of ufunc" in message or "Unsupported type" in message))
    ):
        return None if isinstance(error, ADError) else _USE_DROP_IN
    return None


def run(f: Callable[..., Any], args: Sequence[Any], scope: Scope) -> Any:
    """`f(*args)`. An exception keeps its type, and gets a note if the remedy is known."""
    try:
        return f(*args)
    except Exception as error:
        # NumPy turns our refusal to become a float into "setting an array element with a sequence".
        if type(error) is ValueError and isinstance(error.__cause__, ADError) and "sequence" in str(error):
            raise error.__cause__.with_traceback(error.__traceback__) from None
        note = _note(error, scope)
        if note is not None and note not in getattr(error, "__notes__", ()):
            error.add_note(note)
        raise


def module_state(arguments: Sequence[Any]) -> list[list[Any]]:
    """The arrays that a call may have changed, for each module in some arguments."""
    return [node.state(module) for tree in arguments for node, module in Flat(tree).modules]


def commit_state(modules: Modules, counts: Sequence[int], arrays: Sequence[Any]) -> None:
    """Store the concatenated results of `module_state` in the caller's modules."""
    rest = iter(arrays)
    for (node, module), count in zip(modules, counts, strict=True):
        node.commit(module, [next(rest) for _ in range(count)])


def pending_flag(scope: Scope) -> list[Value]:
    """One value that is true if every check put off in `scope` holds, or nothing if there were none."""
    if not scope.checks:
        return []
    return [value_for(scope.backend, functools.reduce(np.logical_and, map(scope.wrap, scope.checks)))]


def spoiled(backend: Backend, value: Value, flag: Value) -> Value:
    """`value`, as NaN if a flag that nobody can read is false."""
    if not is_inexact(backend.dtype(value)):
        return value
    wrap = backend._ambient.wrap
    return value_for(backend, np.where(wrap(flag), wrap(value), np.nan))
