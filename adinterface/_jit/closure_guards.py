"""The test, made at every prepared call, that what `f` names outside its arguments is the same."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import Any

from adinterface._call.closures import HELPERS, Slot, Walk
from adinterface._call.rng import hidden_sources
from adinterface._jit.codegen import Source


def _compiled(slots: Iterable[Slot]) -> Callable[[], bool]:
    source = Source(HELPERS)
    for slot in slots:
        parts = {part: source.constant(getattr(slot, part)) for part in ("owner", "key", "value")}
        source.lines.append(f"if not ({slot.expression.format(**parts)}): return False")
    # A name may have been deleted, and `==` is the user's for a key.
    source.lines = [
        "try:",
        *(f"    {x}" for x in source.lines),
        "    return True",
        "except Exception: return False",
    ]
    return source.function("names", "")


class ClosureGuards:
    """What `f` and its constants name, as it is now.

    Attributes:
        unchanged: Whether all of it still is. It is quick.
        sources: What it might draw random numbers from.
    """

    def __init__(
        self, f: Callable[..., Any], constants: Iterable[Any], assigned: dict[Hashable, Any]
    ) -> None:
        """`assigned` has the places that `f` itself has been seen to change, and is added to."""
        package = str(getattr(getattr(f, "func", f), "__module__", "")).partition(".")[0]
        walk = Walk([f, *constants], package)
        self._assigned = assigned
        self._slots = list({s.place: s for s in walk.slots if s.place not in assigned}.values())
        self.unchanged = _compiled(self._slots)
        self.sources = hidden_sources(walk)

    def _changed(self, slots: list[Slot]) -> list[Slot]:
        if _compiled(slots)():
            return []
        half = len(slots) // 2
        return slots if not half else self._changed(slots[:half]) + self._changed(slots[half:])

    def first_change(self) -> str:
        """The name of something that has changed."""
        return next((slot.label for slot in self._changed(self._slots)), "") or "something"

    def allow_changes(self) -> None:
        """Stop following what has changed, since only `f` has run: it is `f`'s own state."""
        if not self.unchanged():
            self._assigned.update({slot.place: slot.owner for slot in self._changed(self._slots)})
            self._slots = [slot for slot in self._slots if slot.place not in self._assigned]
            self.unchanged = _compiled(self._slots)
