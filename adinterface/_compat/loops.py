"""Finding the Python loop that the user's code is in, and how far it has come."""

from __future__ import annotations

import dis
import sys
import traceback
from collections.abc import Sequence
from types import FrameType
from typing import NamedTuple

from adinterface._compat.bytecode import LOADS_OF_CONSTANTS, instructions_of
from adinterface._compat.frames import Frame, user_line

_CALLING = frozenset({"PRECALL", "CALL", "GET_ITER", "PUSH_NULL"})


class RunningLoop(NamedTuple):
    """A running loop. `progress` is its iterations done and in all, if nothing can end it sooner."""

    line: str
    progress: tuple[int, int] | None = None


def _one_name_each(code: Sequence[dis.Instruction]) -> list[dis.Instruction]:
    """Instructions with each that handles two variables, as some do from Python 3.13, as one for each."""
    return [
        each._replace(argval=value)
        for each in code
        for value in (each.argval if each.opname.count("_FAST") == 2 else [each.argval])
    ]


def _progress(frame: FrameType, code: Sequence[dis.Instruction], start: int) -> tuple[int, int] | None:
    """For the `for` at `code[start]`, if it is over a `range` of numbers and names."""
    end, names = code[start].argval, {**frame.f_builtins, **frame.f_globals, **frame.f_locals}
    for each in code[start + 1 :]:
        is_jump = each.opcode in dis.hasjrel and each.argval >= end
        if each.offset < end and (is_jump or each.opname.startswith(("RETURN", "RAISE", "YIELD"))):
            return None
    bounds: list[int] = []
    for each in (each for each in _one_name_each(code[:start])[::-1] if each.opname not in _CALLING):
        is_name = each.opname.startswith(("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_NAME"))
        value = names.get(each.argval) if is_name else None
        if each.opname in LOADS_OF_CONSTANTS:
            value = each.argval
        if value is range and 0 < len(bounds) < 4:
            iterations, iteration = range(*bounds), names.get(_one_name_each([code[start + 1]])[0].argval)
            return (
                (iterations.index(iteration), len(iterations))
                if type(iteration) is int and iteration in iterations
                else None
            )
        if type(value) is not int:
            break
        bounds.insert(0, value)
    return None


def _loop_in(frame: FrameType) -> RunningLoop | None:
    """The outermost loop that a frame is in."""
    code = instructions_of(frame.f_code)
    jumps = [x for x in code if "BACKWARD" in x.opname and x.argval <= frame.f_lasti <= x.offset]
    if not jumps:
        return None
    back = min(reversed(jumps), key=lambda jump: jump.argval)
    start = next(position for position, each in enumerate(code) if each.offset >= back.argval)
    is_for = code[start].opname == "FOR_ITER"
    # Before Python 3.14, a `while` repeats its test at the end, and jumps back to its body.
    lines = [
        each.positions.lineno for each in (code[start], back) if each.positions and each.positions.lineno
    ]
    line = f"{frame.f_code.co_filename}:{min(lines, default=frame.f_lineno)}"
    return RunningLoop(line, _progress(frame, code, start) if is_for else None)


def outermost_loop(depth: int) -> RunningLoop:
    """The user's outermost running loop that is more than `depth` calls deep, or else the user's line."""
    frames = [*traceback.walk_stack(sys._getframe())][::-1][depth:]
    loops = (_loop_in(frame) for frame, line in frames if Frame(frame, line).is_users)
    return next(filter(None, loops), None) or RunningLoop(user_line())
