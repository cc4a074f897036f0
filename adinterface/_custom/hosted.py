"""A recorded function as something that a solver can call many times on NumPy arrays."""

from __future__ import annotations

import numpy as np

from adinterface._core.backend import Values, ValuesMap
from adinterface._core.function import Function
from adinterface._core.scope import isolated
from adinterface._core.selectors import AutoNumPy, resolve

# Replaying this many steps takes about as long as compiling a small function.
_WORTH_COMPILING = 100_000


def compiled(function: Function) -> ValuesMap:
    """A function as native code, made once."""
    if "compiled" not in function.derived:
        with isolated():
            backend = resolve(AutoNumPy(), "cpu")
            examples = [np.zeros(*spec) for spec in function.input_specs]
            function.derived["compiled"] = backend.compile(function.on(backend), examples)
    program: ValuesMap = function.derived["compiled"]
    return program


class _Hosted:
    def __init__(self, function: Function) -> None:
        self._replay = function.on(None)
        self.calls_left = _WORTH_COMPILING // max(1, len(function.steps))

    def __call__(self, inputs: Values) -> Values:
        self.calls_left -= 1
        return self._replay(inputs)


def hosted(function: Function, *, at_once: bool = False) -> ValuesMap:
    """A function of NumPy arrays, which is replayed until it has cost enough to be compiled.

    Its results may share memory with its inputs and its constants.
    """
    if at_once or "compiled" in function.derived:
        return compiled(function)
    replay = function.derived.get("hosted") or function.derived.setdefault("hosted", _Hosted(function))
    return lambda inputs: replay(inputs) if replay.calls_left > 0 else compiled(function)(inputs)
