"""Reading the bytecode and the closures of functions, alike on every version of Python."""

from __future__ import annotations

import dis
import functools
from collections.abc import Iterator, Mapping
from types import CellType, CodeType, FunctionType
from typing import Any

LOADS_OF_CONSTANTS = "LOAD_CONST", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT"


def instructions_of(code: CodeType) -> list[dis.Instruction]:
    """The instructions, without the prefixes that only lengthen an argument."""
    return [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]


def codes_in(code: CodeType) -> Iterator[CodeType]:
    """Some code, and that of the functions and classes which it defines."""
    yield code
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from codes_in(constant)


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


@functools.lru_cache(maxsize=256)
def _assigned(code: CodeType) -> frozenset[str]:
    steps = (step for each in codes_in(code) for step in instructions_of(each))
    return frozenset(step.argval for step in steps if step.opname == "STORE_DEREF")


def with_closure_frozen(function: Any) -> Any:
    """A function with the present values of the variables that it closes over and does not assign."""
    if type(function) is not FunctionType or not function.__closure__:
        return function
    assigned, values = _assigned(function.__code__), closed_over(function)
    return copied(function, {name: CellType(values[name]) for name in values.keys() - assigned})


@functools.lru_cache(maxsize=256)
def _mentioned(code: CodeType) -> frozenset[str]:
    return frozenset({"__name__", "__package__", "__builtins__"}).union(*(c.co_names for c in codes_in(code)))


def with_names_frozen(function: Any) -> Any:
    """`with_closure_frozen`, and with the present values of the globals that it mentions too."""
    if type(function) is not FunctionType:
        return function
    names = _mentioned(function.__code__) & function.__globals__.keys()
    return copied(with_closure_frozen(function), {}, {name: function.__globals__[name] for name in names})
