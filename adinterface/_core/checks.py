"""Checks on values, which compiled code must put off until it has run."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from adinterface._core.errors import NotConcreteError
from adinterface._core.scope import current, value_for
from adinterface._core.traced import TracedArray
from adinterface._libraries import Array


def assume(condition: Array) -> bool:
    """Whether every element of `condition` is true; under compilation, `True`.

    There the condition becomes a flag. If the flag is false after a call, the call is repeated uncompiled.
    The caller must therefore stay safe whether or not the condition holds.
    """
    holds: Array = np.all(condition)
    if type(holds) is TracedArray:
        try:
            holds = holds._scope.backend.to_array(holds._value)
        except NotConcreteError:
            if (scope := current()) is not None:
                scope.checks.append(value_for(scope.backend, holds))
            return True
    return bool(holds)


def check(condition: Array, error: Callable[[], Exception]) -> None:
    """Raise `error()` unless every element of `condition` is true. Compiled code raises after it has run."""
    if not assume(condition):
        raise error()
