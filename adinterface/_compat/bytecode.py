"""Reading the bytecode and the closures of functions, alike on every version of Python."""

from __future__ import annotations

import contextlib
import dis
import functools
from collections.abc import Iterable
from types import CellType, CodeType, FunctionType
from typing import Any

LOADS_OF_CONSTANTS = "LOAD_CONST", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT"


def instructions_of(code: CodeType) -> list[dis.Instruction]:
    """The instructions, without the prefixes that only lengthen an argument."""
    return [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]


def cells_of(function: FunctionType) -> dict[str, CellType]:
    """The variables that a function closes over, by name."""
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def with_closure(
    function: FunctionType, cells: Iterable[CellType], namespace: dict[str, Any] | None = None
) -> FunctionType:
    """A copy of a function that closes over other variables, and may have other globals."""
    namespace = namespace or function.__globals__
    copy = FunctionType(function.__code__, namespace, function.__name__, function.__defaults__, tuple(cells))
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


@functools.lru_cache(maxsize=256)
def _assigned(code: CodeType) -> frozenset[str]:
    return frozenset(each.argval for each in instructions_of(code) if each.opname == "STORE_DEREF")


def with_closure_frozen(function: Any) -> Any:
    """A function with the present values of the variables that it closes over and does not assign."""
    if type(function) is not FunctionType or not function.__closure__:
        return function
    cells = cells_of(function)
    for name in cells.keys() - _assigned(function.__code__):
        with contextlib.suppress(ValueError):  # The variable has no value yet.
            cells[name] = CellType(cells[name].cell_contents)
    return with_closure(function, cells.values())


@functools.lru_cache(maxsize=256)
def _mentioned(code: CodeType) -> frozenset[str]:
    inner = [_mentioned(constant) for constant in code.co_consts if type(constant) is CodeType]
    return frozenset({"__name__", "__package__", "__builtins__", *code.co_names}).union(*inner)


def with_names_frozen(function: Any) -> Any:
    """`with_closure_frozen`, and with the present values of the globals that it mentions too."""
    if type(function) is not FunctionType:
        return function
    names = _mentioned(function.__code__) & function.__globals__.keys()
    namespace = {name: function.__globals__[name] for name in names}
    return with_closure(function, with_closure_frozen(function).__closure__ or (), namespace)
