"""A body that is traced once must be a function of its arguments, so it may neither draw nor keep state."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

import numpy as np

from adinterface._call.closures import Walk
from adinterface._call.slots import Slot, contents_of
from adinterface._compat.code_names import read_in
from adinterface._compat.frames import stack
from adinterface._core.errors import TraceError, trace_error
from adinterface._core.reruns import RNGState
from adinterface._ir.function import Function
from adinterface._libraries.torch import random_sources

_T = TypeVar("_T")

# A larger array is copied only if the code is seen to add to it.
_WORTH_COPYING = 2**16


def _outline(function: Function) -> Hashable:
    if not function.calls_back:
        return function.fingerprint
    # Each trace makes new callbacks, which no fingerprint finds equal.
    constants = [array.tobytes() for array in function.constants.values()]
    return len(function.steps), *constants, *map(_outline, function.bodies())


def _changed(slots: Sequence[Slot]) -> list[Slot]:
    return [slot for slot in slots if not slot.holds()]


def recorded_once(
    record: Callable[[], _T],
    code: object,
    functions: Callable[[_T], Sequence[Function]] | None,
    *,
    runs_in_python: bool,
) -> _T:
    """`record()`, which traces `code`. If that fails or is refused, all that the code names is put back.

    For code that stands for many runs, `functions` finds what was traced. A caller that `runs_in_python`
    what is refused loses only time, so it is also refused any draw, and any count that the code reads.
    """
    caller = next((frame for frame in stack() if frame.is_users), None)
    walk = Walk([code], caller.package if caller else "")
    names, slots = walk.names_read, list(walk.slots)
    names.reads |= read_in(caller) if caller else set()  # A count of the steps may be used after them.
    streams = RNGState(sources := [*walk.random_sources(), *random_sources()])
    for label, array in walk.arrays:
        if type(array) is np.ndarray and (array.size <= _WORTH_COPYING or label in names.updates):
            slots.append(contents_of(label, array))

    def repeats(found: _T) -> bool:
        try:
            return not functions or [*map(_outline, functions(record()))] == [
                *map(_outline, functions(found))
            ]
        except TraceError:  # It met a traced array that the first run left behind.
            return False

    try:
        found = record()
        if RNGState(sources).key() != streams.key() and (runs_in_python or not repeats(found)):
            raise trace_error(
                "A function that is traced once draws random numbers, which would be the same at each run",
                "Draw them outside it. A scan takes them as xs.",
            )
        read = [slot for slot in _changed(slots) if not names.only_updates(slot.name)]
        parts = [p.name for s in read for p in _changed(s.parts() or [s]) if not names.only_updates(p.name)]
        if (
            functions
            and parts
            and ((runs_in_python and any(map(names.advances, parts))) or not repeats(found))
        ):
            raise trace_error(
                f"A function that is traced once keeps state in {parts[0]}, so its runs would differ",
                "Make it depend only on its arguments: start an iteration inside it from a fixed guess, and "
                "carry a count in the loop's state.",
            )
    except Exception:
        streams.restore()
        for slot in _changed(slots):
            slot.restore()
        raise
    return found
