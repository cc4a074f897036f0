"""A pytree with some of its leaves taken out, so that they can go through a flat function and be put back."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from adinterface._core.scope import kind_of
from adinterface._pytree.nodes import STATIC
from adinterface._pytree.walk import Flat


def can_tie(leaf: Any) -> bool:
    """Whether a leaf is, or stands for, a mutable array. Anything else is a value, with no identity."""
    if type(leaf) is np.ndarray:
        return True
    like = kind_of(leaf)
    return like.library.mutable and (like.form == "array" or bool(getattr(leaf, "shape", ())))


def first_tied(leaf: Any, position: int, seen: dict[int, int]) -> int:
    """The position at which a leaf was first seen if it is tied, and otherwise `position`."""
    first = seen.setdefault(id(leaf), position)
    return first if first == position or can_tie(leaf) else position


class Partition:
    """The treedef and the other leaves stay in `flat`.

    Attributes:
        leaves: Those taken out.
        slots: For each place in `flat`, the position of its leaf in `leaves`, or `None`.
        places: For each of `leaves`, the first place where it stands.
    """

    __slots__ = "flat", "leaves", "places", "slots"

    def __init__(self, flat: Flat, places: Iterable[int], *, ties: bool) -> None:
        """It takes the leaves at `places`, in that order.

        With `ties`, an array in two places is taken once.
        """
        self.flat = flat
        self.leaves: list[Any] = []
        self.slots: list[int | None] = [None] * len(flat.leaves)
        self.places: list[int] = []
        seen: dict[int, int] = {}
        for place in places:
            leaf, new = flat.leaves[place], len(self.leaves)
            self.slots[place] = slot = first_tied(leaf, new, seen) if ties else new
            if slot == new:
                self.leaves.append(leaf)
                self.places.append(place)

    def release(self) -> None:
        """Keep none of the leaves taken out."""
        self.leaves = [None] * len(self.leaves)
        self.flat.leaves = self.merged(self.leaves)

    def merged(self, leaves: Sequence[Any], others: Iterable[Any] | None = None) -> list[Any]:
        """A leaf for every place: one of `leaves` where one was taken out, and elsewhere that of `others`."""
        pairs = zip(self.slots, self.flat.leaves if others is None else others, strict=True)
        return [old if slot is None else leaves[slot] for slot, old in pairs]

    def replace(self, leaves: Sequence[Any]) -> Any:
        """The pytree with these in the place of those taken out, and the others as they are."""
        return self.flat.build(self.merged(leaves))

    def derivative(self, leaves: Sequence[Any]) -> Any:
        """`replace`, for a derivative: the other leaves are `None`, but for static fields."""
        flat = self.flat
        others = [old if role == STATIC else None for old, role in zip(flat.leaves, flat.roles, strict=True)]
        return flat.build_derivative(self.merged(leaves, others))

    def path(self, slot: int) -> str:
        return self.flat.path(self.places[slot])

    def path_in(self, name: str, place: int) -> str:
        """The path of a place in another pytree of this form."""
        return name + self.flat.path(place).removeprefix(self.flat.name)
