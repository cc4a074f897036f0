"""Running the user's function: its errors, the modules it may change, and the checks it put off."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adinterface._call.remedies import add_remedy
from adinterface._core.backend import Backend, Value
from adinterface._core.errors import ADError
from adinterface._core.scope import Scope, value_for
from adinterface._libraries import Array, is_inexact
from adinterface._structure.nodes import Node
from adinterface._structure.walk import Flat

Modules = Sequence[tuple[Node, Any]]


def run(f: Callable[..., Any], args: Sequence[Any], scope: Scope) -> Any:
    """`f(*args)`. An exception keeps its type, and gets a note if the remedy is known."""
    try:
        return f(*args)
    except Exception as error:
        # NumPy turns our refusal to become a float into "setting an array element with a sequence".
        if type(error) is ValueError and isinstance(error.__cause__, ADError) and "sequence" in str(error):
            ours = error.__cause__.with_traceback(error.__traceback__)
            add_remedy(ours, f, args, scope.style)
            raise ours from None
        add_remedy(error, f, args, scope.style)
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
    """The least of the checks put off in `scope`, which is 1 if all hold, or nothing if there were none."""
    if not scope.checks:
        return []
    checks: list[Array] = [scope.wrap(check) for check in scope.checks]
    return [value_for(scope.backend, functools.reduce(np.minimum, checks))]


def spoiled(backend: Backend, value: Value, flag: Value) -> Value:
    """`value`, as NaN if a flag that nobody can read is false."""
    if not is_inexact(backend.dtype(value)):
        return value
    wrap: Callable[[Value], Array] = backend._ambient.wrap
    return value_for(backend, np.where(wrap(flag), wrap(value), np.nan))
