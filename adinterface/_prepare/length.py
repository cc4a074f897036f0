"""The limit on the length of a recording, and the loop that is to blame."""

from __future__ import annotations

import dis
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import NamedTuple

from adinterface._core.errors import UnsupportedError, is_users, user_line

MANY_OPERATIONS, MOST_OPERATIONS = 200_000, 5_000_000
_REMEDY = "write the loop with ad.scan or ad.while_loop, whose body is recorded once"
_CALLING = frozenset({"PRECALL", "CALL", "GET_ITER", "PUSH_NULL"})


class TooLong(BaseException):
    """Ends a recording, whatever `f` catches."""

    def __init__(self, line: str) -> None:
        self.error = UnsupportedError(
            f"Preparing f would record more than {MOST_OPERATIONS:,} operations, in the loop at {line}.\n"
            f"To prepare it, {_REMEDY}."
        )


class _Loop(NamedTuple):
    """A running loop. `progress` is its turns done and in all, if nothing can end it sooner."""

    line: str
    progress: tuple[int, int] | None = None


def _progress(frame: FrameType, code: Sequence[dis.Instruction], start: int) -> tuple[int, int] | None:
    """For the `for` at `code[start]`, if it is over a `range` of numbers and names."""
    end, names = code[start].argval, {**frame.f_builtins, **frame.f_globals, **frame.f_locals}
    for each in code[start + 1 :]:
        is_jump = each.opcode in dis.hasjrel and each.argval >= end
        if each.offset < end and (is_jump or each.opname.startswith(("RETURN", "RAISE", "YIELD"))):
            return None
    bounds: list[int] = []
    for each in (each for each in reversed(code[:start]) if each.opname not in _CALLING):
        is_name = each.opname.startswith(("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_NAME"))
        value = names.get(each.argval) if is_name else each.argval if each.opname == "LOAD_CONST" else None
        if value is range and 0 < len(bounds) < 4:
            turns, turn = range(*bounds), names.get(code[start + 1].argval)
            return (turns.index(turn), len(turns)) if type(turn) is int and turn in turns else None
        if type(value) is not int:
            break
        bounds.insert(0, value)
    return None


def _loop_in(frame: FrameType) -> _Loop | None:
    """The outermost loop that a frame is in."""
    code = list(dis.get_instructions(frame.f_code))
    jumps = [x for x in code if "BACKWARD" in x.opname and x.argval <= frame.f_lasti <= x.offset]
    if not jumps:
        return None
    back = min(reversed(jumps), key=lambda jump: jump.argval)
    code = [each for each in code if each.opname != "EXTENDED_ARG"]
    start = next(position for position, each in enumerate(code) if each.offset >= back.argval)
    is_for = code[start].opname == "FOR_ITER"
    positions = (code[start] if is_for else back).positions  # A `while` repeats its test at the end.
    line = f"{frame.f_code.co_filename}:{positions.lineno if positions else frame.f_lineno}"
    return _Loop(line, _progress(frame, code, start) if is_for else None)


class Limit:
    """Looks at a recording each time that it has grown by `MANY_OPERATIONS`.

    Attributes:
        next: The number of operations at which to call `reached`.
    """

    def __init__(self, warn: Callable[[str], None], caller: FrameType) -> None:
        """`f` runs in the frames inside `caller`."""
        self.next = MANY_OPERATIONS
        self._warn, self._caller = warn, id(caller)
        self._before: _Loop | None = None

    def reached(self) -> int:
        """Warn or stop, and give the number of operations until the next look."""
        loop, frame = _Loop(user_line()), sys._getframe(1)
        while frame.f_back is not None and id(frame) != self._caller:
            loop, frame = (is_users(frame) and _loop_in(frame)) or loop, frame.f_back
        before, self._before = self._before, loop
        if before is None:
            self._warn(
                f"has recorded {MANY_OPERATIONS:,} operations in the loop at {loop.line}, which makes "
                f"preparing slow; {_REMEDY}"
            )
        elif self.next >= MOST_OPERATIONS:
            raise TooLong(loop.line)
        elif loop.progress and before.progress and loop.line == before.line:
            # To reach the limit takes minutes and gigabytes, so a loop that is bound to is stopped now.
            (done, turns), earlier = loop.progress, before.progress[0]
            if done > earlier and (turns - done) / (done - earlier) * MANY_OPERATIONS > 1.5 * MOST_OPERATIONS:
                raise TooLong(loop.line)
        self.next += MANY_OPERATIONS
        return MANY_OPERATIONS
