"""Whether a function's own code calls `type`, which tells a traced array from a real one."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Sequence
from dis import Instruction
from types import CodeType, FunctionType, MethodType
from typing import Any

from adinterface._compat.bytecode import closed_over, instructions_of
from adinterface._compat.code_names import names_in
from adinterface._compat.frames import LIBRARIES

_FORMATS = "FORMAT_", "CONVERT_VALUE"
_CONTAINERS = {"list", "tuple", "dict", "set", "str"}
_LINES: weakref.WeakKeyDictionary[FunctionType, str] = weakref.WeakKeyDictionary()


def _is_harmless(steps: Sequence[Instruction], place: int) -> bool:
    """Whether the call at `place` is on `self`, for a message, to make an object or to find containers."""
    call = next((i for i in range(place, len(steps)) if steps[i].opname == "CALL"), place)
    uses = [each for each in steps[call + 1 : call + 8] if each.argval != "__name__"]
    if not uses or "PUSH_NULL" in (steps[place - 1].opname, uses[0].opname):
        return bool(uses)
    others = {
        str(each.argval) for each in itertools.takewhile(lambda each: each.opname.startswith("LOAD"), uses)
    }
    is_on_self = steps[place + 1].argval == "self" and steps[place + 2].opname != "LOAD_ATTR"
    return is_on_self or uses[0].opname.startswith(_FORMATS) or bool(others and others <= _CONTAINERS)


@functools.lru_cache(maxsize=1024)
def _line_in(code: CodeType) -> int:
    """The first line that calls `type` in a way that may matter, or 0."""
    steps = instructions_of(code) if "type" in code.co_names else []
    for place, step in enumerate(steps):
        if step.opname == "LOAD_GLOBAL" and step.argval == "type" and not _is_harmless(steps, place):
            return (step.positions and step.positions.lineno) or code.co_firstlineno
    return next(filter(None, (_line_in(each) for each in code.co_consts if type(each) is CodeType)), 0)


def _package_of(function: FunctionType) -> str:
    return str(function.__globals__.get("__name__")).partition(".")[0]


def line_calling_type(f: Any) -> str:
    """`file:line` of such a call in `f`, or in a function of its package that it names; or nothing."""
    if type(f) is not FunctionType:
        if type(f) is MethodType or type(f) is functools.partial:
            return line_calling_type(f.__func__ if type(f) is MethodType else f.func)
        inner = getattr(f, "__wrapped__", None) or type(f).__call__
        return line_calling_type(inner) if type(inner) is FunctionType else ""
    if (found := _LINES.get(f)) is not None:
        return found
    _LINES[f], package, named = "", _package_of(f), [*closed_over(f).values()]
    if package not in LIBRARIES and package != "adinterface_testsuite":
        if line := _line_in(f.__code__):
            found = f"{f.__code__.co_filename}:{line}"
        others = map(f.__globals__.get, sorted(names_in(f).globals))
        named += [each for each in others if type(each) is FunctionType and _package_of(each) == package]
    lines = (line_calling_type(each) for each in named if type(each) is FunctionType)
    _LINES[f] = found = found or next(filter(None, lines), "")
    return found
