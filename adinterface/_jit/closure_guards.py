"""The test, made at every prepared call, that what `f` names outside its arguments is the same."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from adinterface._call.closures import Walk
from adinterface._call.slots import HELPERS, KEYS, LACKS, MISSING, Slot, contents_of
from adinterface._frontend.array.operands import holds_traced
from adinterface._jit.codegen import Source

# Generating code for more slots than this takes longer than it saves.
_MOST_GENERATED = 2000
# So many names are sooner looked up one by one than compared as a set.
_FEW_NAMES = 2


def all_hold(slots: Sequence[Slot]) -> Callable[[], bool | None]:
    """The quickest test of some slots."""
    if len(slots) > _MOST_GENERATED:
        return lambda: all(map(Slot.holds, slots))
    source = Source(HELPERS)
    for slot in slots:
        parts = {part: source.constant(getattr(slot, part)) for part in ("owner", "key", "value")}
        if slot.test is LACKS and len(slot.key) <= _FEW_NAMES:
            source.lines += [
                f"if {source.constant(name)} in {parts['owner']}.__dict__: return False" for name in slot.key
            ]
        else:
            source.lines.append(f"if not ({slot.expression.format(**parts)}): return False")
    source.lines.append("return True")
    # A name may have been deleted, and `==` is the user's for a key.
    return source.function("names", "", may_raise=False)


@dataclass
class OwnState:
    """The places that `f` itself has been seen to change. Each keeps its owner, so that no `id` is reused.

    Attributes:
        filled: Those that it changed once, as it does a cache. They are still followed.
        assigned: Those that it keeps changing, or never reads.
    """

    filled: dict[Hashable, Any] = field(default_factory=dict)
    assigned: dict[Hashable, Any] = field(default_factory=dict)


class ClosureGuards:
    """What `f` and its constants name, as it is now.

    Attributes:
        unchanged: Whether all of it still is, since `follow`. It is quick.
        sources: What it might draw random numbers from.
        unfollowed: What it names that may change unseen, if anything.
        counter: The name of something that `f` advances and also reads, if any.
    """

    def __init__(self, f: Callable[..., Any], constants: Iterable[Any], own: OwnState) -> None:
        self._roots, self._own = [f, *constants], own
        self._walk: Walk | None = Walk(self._roots)
        self._names, self.unfollowed = self._walk.names_read, self._walk.unfollowed
        self._slots: list[Slot] = []
        self.sources, self.counter = self._walk.random_sources(), self._walk.iterator
        self.unchanged: Callable[[], bool | None] = lambda: True

    def follow(self) -> None:
        """Start to compare. That takes a copy of each array, which an uncompiled `f` is spared."""
        if (walk := self._walk) is not None:
            slots = [*walk.slots, *(contents_of(*pair) for pair in walk.arrays)]
            self._slots = list({slot.place: slot for slot in self._without_own(slots)}.values())
            self.unchanged, self._walk = all_hold(self._slots), None

    def _without_own(self, slots: Iterable[Slot]) -> Iterator[Slot]:
        for slot in slots:
            if slot.place not in self._own.assigned:
                yield slot
            elif self._names.only_updates(slot.name):
                continue
            elif (parts := slot.parts()) is not None:
                yield from self._without_own(parts)
            elif self._names.advances(slot.name) and slot.test is not KEYS:
                self.counter = slot.name

    def first_change(self) -> str:
        """The name of something that has changed."""
        return next((slot.label for slot in self._slots if not slot.holds()), "") or "something"

    def allow_changes(self) -> None:
        """Take what has changed for `f`'s own doing, since only `f` has run."""
        if self.unchanged():
            return
        pending, own = list(self._slots), self._own
        while pending:
            if (slot := pending.pop()).holds():
                continue
            parts, is_unread = slot.parts(), self._names.only_updates(slot.name)
            was_empty = slot.value is None or slot.value is MISSING
            is_first = was_empty or not (slot.place in own.filled or holds_traced([slot.value]))
            (own.filled if is_first and not (parts or is_unread) else own.assigned)[slot.place] = slot.owner
            pending += parts if parts and not is_unread else ()
        self._walk = Walk(self._roots)
        self.follow()
