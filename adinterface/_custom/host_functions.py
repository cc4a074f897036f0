"""A recorded function as something that a solver can call many times on NumPy arrays."""

from __future__ import annotations

import functools
import itertools

import numpy as np

from adinterface._core.backend import ValuesMap
from adinterface._core.scope import isolated
from adinterface._core.selectors import AutoNumPy, resolve
from adinterface._ir.function import Function
from adinterface._ir.operation import Arrays
from adinterface._libraries import Array

# Replaying this many steps takes about as long as compiling a small function.
_WORTH_COMPILING = 100_000
# How many functions are remembered, with all that was compiled from them.
_REMEMBERED = 32
_SIMPLE = frozenset(n / 2 for n in range(-8, 9))


@functools.lru_cache(_REMEMBERED)
def _first(fingerprint: bytes) -> list[Function]:
    return []


def _is_data(constant: Array) -> bool:
    """Whether a constant may differ in the next call. The compiler makes use of 2, -1, 0.5 and the like."""
    return constant.dtype.kind in "fc" and (constant.ndim > 0 or constant.item() not in _SIMPLE)


def interned(function: Function, captured: Arrays) -> tuple[Function, list[Array]]:
    """The first function seen that does the same, so that unprepared calls share what is compiled from it.

    Its floating constants become further inputs, and follow `captured`.
    """
    data = [slot for slot, constant in function.constants.items() if _is_data(constant)]
    general = function.cut([*range(function.arity), *data], function.outputs)
    if not (known := _first(general.fingerprint)):
        known.append(general)
    return known[0], [*captured, *(function.constants[slot] for slot in data)]


def compiled(function: Function) -> ValuesMap:
    """A function as native code, made once."""

    def make() -> ValuesMap:
        with isolated():
            backend = resolve(AutoNumPy(), "cpu")
            return backend.compile(function.on(backend), [np.zeros(*spec) for spec in function.input_specs])

    return function.kept("compiled", make)


def host_function(function: Function, *, at_once: bool = False) -> ValuesMap:
    """A function of NumPy arrays, which is replayed until it has cost enough to be compiled.

    Its results may share memory with its inputs and its constants.
    """
    if at_once or "compiled" in function.derived:
        return compiled(function)
    replay, calls = function.kept("interpreted", lambda: (function.on(None), itertools.count()))
    most = _WORTH_COMPILING // max(1, len(function.steps))
    return lambda inputs: replay(inputs) if next(calls) < most else compiled(function)(inputs)
