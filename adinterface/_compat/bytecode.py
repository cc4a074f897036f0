"""Reading the bytecode and the closures of functions, alike on every version of Python."""

from __future__ import annotations

import dis
from collections.abc import Mapping
from types import CellType, CodeType, FunctionType
from typing import Any

LOADS_OF_CONSTANTS = "LOAD_CONST", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT"


def instructions_of(code: CodeType) -> list[dis.Instruction]:
    """The instructions, without the prefixes that only lengthen an argument."""
    return [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]


def cells_of(function: FunctionType) -> dict[str, CellType]:
    """The variables that a function closes over, by name."""
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def closed_over(function: FunctionType) -> dict[str, Any]:
    """The values in `cells_of`, but for the variables that have none yet."""
    values = {}
    for name, cell in cells_of(function).items():
        try:
            values[name] = cell.cell_contents
        except ValueError:
            continue
    return values


def copied(
    function: FunctionType, cells: Mapping[str, CellType], namespace: dict[str, Any] | None = None
) -> FunctionType:
    """A copy of a function with these in place of some of its variables. It may have other globals."""
    closure, namespace = tuple({**cells_of(function), **cells}.values()), namespace or function.__globals__
    copy = FunctionType(function.__code__, namespace, function.__name__, function.__defaults__, closure)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy
