"""The part of an array that a `slice` reads and an `update` writes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from adinterface._libraries import Array, Shape


class Region:
    """A box of an array: for each axis, one position or a range with a positive step, all in bounds.

    Attributes:
        axes: The position or range on each axis.
        key: The same as an index, for `array[key]`.
        shape: The shape of the selection, in which a position leaves no axis.
    """

    __slots__ = "axes", "key", "shape"

    def __init__(self, axes: Sequence[int | range]) -> None:
        self.axes = tuple(axes)
        self.key = tuple(
            slice(axis.start, axis.stop, axis.step) if type(axis) is range else axis for axis in axes
        )
        self.shape: Shape = tuple(len(axis) for axis in axes if type(axis) is range)

    @classmethod
    def along(cls, shape: Shape, axis: int, selection: int | range) -> Region:
        """A selection on one axis, and all of the others."""
        return cls([selection if i == axis else range(size) for i, size in enumerate(shape)])

    @property
    def spans(self) -> list[range]:
        """`axes`, with a range of one in the place of a position."""
        return [axis if isinstance(axis, range) else range(axis, axis + 1) for axis in self.axes]

    def _batched(self, size: int) -> Region:
        return Region((range(size), *self.axes))

    def _shifted(self, axes: Iterable[int], offsets: Iterable[int]) -> Region:
        """The region moved along each of some axes by its offset."""
        spans = list(self.axes)
        for axis, by in zip(axes, map(int, offsets), strict=True):
            span = spans[axis]
            spans[axis] = (
                range(span.start + by, span.stop + by, span.step) if isinstance(span, range) else span + by
            )
        return Region(spans)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Region) and self.axes == other.axes

    def __hash__(self) -> int:
        return hash(self.axes)

    def __repr__(self) -> str:
        return f"Region({self.axes})"


def key_of(indices: Sequence[Array], params: Mapping[str, Any]) -> Any:
    """The index of the part that a read or a write touches, given its known integer arguments."""
    if "region" not in params:
        return indices[0]
    return (params["region"]._shifted(params["axes"], indices) if indices else params["region"]).key
