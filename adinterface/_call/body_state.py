"""A body that is traced once must be a function of its arguments, so it may neither draw nor keep state."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

import numpy as np

from adinterface._call.closures import Walk
from adinterface._call.rng import hidden_sources, rng_key
from adinterface._call.slots import Slot, contents_of
from adinterface._compat.frames import user_line
from adinterface._core.errors import TraceError, trace_error
from adinterface._core.reruns import rewound
from adinterface._ir.function import Function
from adinterface._libraries.torch import random_sources

_T = TypeVar("_T")

# A larger array is copied only if the code is seen to add to it.
_WORTH_COPYING = 2**16


class StatefulBodyError(TraceError):
    """A body changes something in Python that bears on its next run."""

    def __init__(self, name: str) -> None:
        super().__init__(
            f"A function that is traced once keeps state in {name}, so its runs would differ (at "
            f"{user_line()}).\nMake it depend only on its arguments: start an iteration inside it from a "
            "fixed guess, and carry a count in the loop's state."
        )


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
    what is refused loses only time, so it is also refused a draw, and any count that the code reads.
    """
    walk = Walk([code])
    names, sources = walk.names_read, [*hidden_sources(walk), *random_sources()] if runs_in_python else []
    slots, before = list(walk.slots), rng_key(sources)
    for label, array in walk.arrays:
        if type(array) is np.ndarray and (array.size <= _WORTH_COPYING or label in names.updates):
            slots.append(contents_of(label, array))
    try:
        with rewound(sources):
            found = record()
            if rng_key(sources) != before:
                raise trace_error(
                    "A body draws random numbers, which would be the same at each step",
                    "Draw them outside, and pass them as xs.",
                )
        read = [slot for slot in _changed(slots) if not names.only_updates(slot.name)]
        parts = [p.name for s in read for p in _changed(s.parts() or [s]) if not names.only_updates(p.name)]
        if functions is None or not parts:
            return found
        try:
            is_pure = not (runs_in_python and any(map(names.advances, parts))) and (
                [*map(_outline, functions(record()))] == [*map(_outline, functions(found))]
            )
        except TraceError:  # It met a traced array that the first run left behind.
            is_pure = False
        if not is_pure:
            raise StatefulBodyError(parts[0])
    except Exception:
        for slot in _changed(slots):
            slot.restore()
        raise
    return found
