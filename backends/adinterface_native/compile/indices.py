"""Indices as affine functions of a loop's variables, and how views change them."""

from __future__ import annotations

import functools
from collections.abc import Iterable

from adinterface.extend import Node, Region, Shape
from adinterface_native.compile.loops import Access, c_strides

Affine = tuple[int, ...]
"""A constant, then a coefficient for each loop variable."""

Index = tuple[Affine, ...]
"""One affine function for each axis of an array."""


@functools.lru_cache(maxsize=256)
def identity(starts: Shape) -> Index:
    """The index of a loop over a box whose first corner is `starts`."""
    rank = len(starts)
    return tuple((start, *(int(i == axis) for i in range(rank))) for axis, start in enumerate(starts))


def combined(constant: int, terms: Iterable[tuple[int, Affine]], rank: int) -> Affine:
    """`constant + sum(weight * affine)`, for a loop of `rank` variables."""
    total = [constant] + [0] * rank
    for weight, affine in terms:
        for i, coefficient in enumerate(affine):
            total[i] += weight * coefficient
    return tuple(total)


def access(place: Access, index: Index, rank: int) -> Access:
    """A loop's access to an index of the array at `place`, which has a stride for each of its axes."""
    position = combined(place.offset, zip(place.strides, index, strict=True), rank)
    return Access(place.buffer, position[0], position[1:], place.advance)


def broadcast(index: Index, shape: Shape, rank: int) -> Index:
    """The index into an argument of `shape`, for an index into what it broadcasts to."""
    own = index[len(index) - len(shape) :]
    return (
        own
        if 1 not in shape
        else tuple((0,) * (rank + 1) if n == 1 else a for n, a in zip(shape, own, strict=True))
    )


def within(region: Region, index: Index, rank: int) -> Index:
    """The index into an array, for an index into a region of it."""
    rest = iter(index)
    return tuple(
        combined(axis.start, [(axis.step, next(rest))], rank)
        if isinstance(axis, range)
        else combined(axis, (), rank)
        for axis in region.axes
    )


def windows(node: Node, index: Index, rank: int) -> Index:
    """The index into an array, for an index into its windows, with the parameters of `unfold` or `fold`."""
    stride, dilation = node.params["stride"], node.params["dilation"]
    count = len(stride)
    lead, offsets, positions = index[: -2 * count], index[-2 * count : -count], index[-count:]
    terms = zip(dilation, offsets, stride, positions, strict=True)
    return (*lead, *(combined(0, [(d, offset), (s, position)], rank) for d, offset, s, position in terms))


def sliced(view: Node, index: Index, rank: int) -> Index:
    """The index into the argument of a `slice`. The next functions do the same for the other views."""
    return within(view.params["region"], index, rank)


def permuted(view: Node, index: Index, rank: int) -> Index:
    return tuple(index[view.params["axes"].index(axis)] for axis in range(len(index)))


def flipped(view: Node, index: Index, rank: int) -> Index:
    return tuple(
        combined(view.shape[axis] - 1, [(-1, affine)], rank) if axis in view.params["axes"] else affine
        for axis, affine in enumerate(index)
    )


def spread(view: Node, index: Index, rank: int) -> Index:
    return broadcast(index, view.args[0].shape, rank)


def reshaped(view: Node, index: Index, rank: int) -> Index:
    """For one that only splits axes. Each new axis is a part of the old one whose strides span its own."""
    old, new, result = view.args[0].shape, [*zip(view.shape, c_strides(view.shape), index, strict=True)], []
    for size, unit in zip(old, c_strides(old), strict=True):
        parts = [(step // unit, affine) for n, step, affine in new if n > 1 and unit <= step < unit * size]
        result.append(combined(0, parts, rank))
    return tuple(result)
