"""The rows of the primitives that move elements."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator

import numpy as np

from adinterface._libraries import Shape
from adinterface.extend import Region
from adinterface_testsuite._table.rows import LARGE, RANKS, Case, Draw, axis_sets, enter

row = functools.partial(enter, "Moving elements")
_ANY = "fcib"
_REGION = "a `Region`"


@row("reshape", "x", "The elements in C order.", _ANY, shape="the result's, with no -1")
def _(draw: Draw) -> Iterator[Case]:
    for shape in *RANKS, LARGE:
        for target in dict.fromkeys([shape[::-1], (math.prod(shape),), (1, *shape)]):
            yield draw.case(draw(shape), shape=target)
    yield draw.case(draw((1, 1)), shape=())


@row("broadcast_to", "x", "`x`, repeated along new axes and those of length 1.", _ANY, shape="the result's")
def _(draw: Draw) -> Iterator[Case]:
    yield draw.case(draw((2, 1)), shape=(4, 2, 3))
    for shape in *RANKS, LARGE:
        yield draw.case(draw(shape), shape=(2, *shape))
        for axis in range(len(shape)):
            yield draw.case(draw((*shape[:axis], 1, *shape[axis + 1 :])), shape=shape)
    yield draw.case(draw(()), shape=LARGE)


@row("permute_dims", "x", "Its axis `i` is axis `axes[i]` of `x`.", _ANY, axes="a permutation")
def _(draw: Draw) -> Iterator[Case]:
    orders = [(1, 2, 0), (0,), (1, 0), *itertools.permutations(range(3))]
    for axes in dict.fromkeys([*orders, (0, 2, 3, 1), (3, 0, 1, 2), (2, 3, 0, 1), (0, 1, 3, 2)]):
        yield draw.case(draw((3, 3, 2, 4)[: len(axes)]), axes=axes)
    yield draw.case(draw((17, 18, 19)), axes=(2, 0, 1))
    yield draw.case(draw(LARGE), axes=(1, 0))


@row("flip", "x", "`x`, reversed along each of `axes`.", _ANY, axes="a tuple")
def _(draw: Draw) -> Iterator[Case]:
    for shape in *RANKS, LARGE:
        for axes in axis_sets(len(shape)):
            yield draw.case(draw(shape), axes=axes)


@row("concat", "*parts", "The parts, joined along an axis that they have.", _ANY, axis="an integer")
def _(draw: Draw) -> Iterator[Case]:
    for shape in *RANKS, LARGE:
        for axis, size in enumerate(shape):
            lengths = (size, 1, 2) if axis % 2 else (1, size)
            yield draw.case(*(draw((*shape[:axis], n, *shape[axis + 1 :])) for n in lengths), axis=axis)
    for counts in (3,), (2, 2), (2, 0, 1), (1, 2) * 5:
        yield draw.case(*(draw((n, 2)) for n in counts), axis=0)


def _regions() -> Iterator[tuple[Shape, Region]]:
    """Shapes, with boxes that leave the last element of each axis free, and one that takes everything."""
    yield (4, 6), Region([range(1, 3), range(0, 5, 2)])
    for shape in (7,), (4, 6), (4, 3, 5), (3, 4, 3, 4):
        for axis, size in enumerate(shape):
            for selection in 1, range(1, size - 1), range(0, size - 1, 2):
                yield shape, Region.along(shape, axis, selection)
    yield (4, 6), Region([2, 3])
    yield (4, 3, 5), Region([range(1, 3), 0, range(0, 4, 3)])
    yield (2, 3), Region([range(2), range(3)])
    yield (150, 80), Region([range(3, 149, 2), range(2, 75)])


@row("slice", "x", "`x[region.key]`.", _ANY, region=_REGION)
@row("update", "x, part", "A copy of `x` in which the region holds `part`.", _ANY, region=_REGION)
def _(draw: Draw) -> Iterator[Case]:
    for shape, region in _regions():
        parts = [draw(region.shape)] if draw.name == "update" else []
        yield draw.case(draw(shape), *parts, region=region)


@row("embed", "x", "Zeros in which the region holds `x`.", region=_REGION, shape="the result's")
def _(draw: Draw) -> Iterator[Case]:
    for shape, region in _regions():
        yield draw.case(draw(region.shape), region=region, shape=shape)


_MOVED = {"region": _REGION, "axes": "the axis along which each offset, an int64 scalar, moves the region"}


@row("slice_at", "x, *offsets", "`slice` of the moved region.", "fci", **_MOVED)
@row("update_at", "x, part, *offsets", "`update` of the moved region.", "fci", **_MOVED)
def _(draw: Draw) -> Iterator[Case]:
    for shape, region in _regions():
        lasts = [span[-1] if isinstance(span, range) else span for span in region.axes]
        room = {axis: size - 1 - last for axis, (size, last) in enumerate(zip(shape, lasts, strict=True))}
        axes = tuple(axis for axis in room if room[axis]) or (0,)
        parts = [draw(region.shape)] if draw.name == "update_at" else []
        yield draw.case(
            draw(shape), *parts, *(np.int64(room[axis]) for axis in axes), region=region, axes=axes
        )


# The shape of a table, and a number of indices. Many indices into a long table take paths of their own.
_TABLES = [
    ((4, 3), 5),
    *(((5, *shape[1:]), 4) for shape in RANKS if shape),
    ((6, 2), 1),
    ((6, 2), 2),
    ((6, 2), 0),
]
_TABLES += [((5003,), 90), ((9,), 5003), (LARGE, 90)]
_INDICES = " `indices` is one axis of int64, in bounds and not negative."


@row("take", "x, indices", "`x[indices]`." + _INDICES, _ANY)
def _(draw: Draw) -> Iterator[Case]:
    for shape, count in _TABLES:
        yield draw.case(draw(shape), draw.indices(count, shape[0]))


@row(
    "scatter_add",
    "rows, indices",
    "Zeros, with each row added at its index.",
    "fci",
    size="the result's length",
)
def _(draw: Draw) -> Iterator[Case]:
    for (size, *rest), count in _TABLES:
        yield draw.case(draw((count, *rest)), draw.indices(count, size), size=size)


@row("add_rows", "x, rows, indices", "A copy of `x` with each row added at its index.", "fci")
@row("put_rows", "x, rows, indices", "A copy of `x` with each row at its index. The last wins.", _ANY)
def _(draw: Draw) -> Iterator[Case]:
    for shape, count in _TABLES:
        yield draw.case(draw(shape), draw((count, *shape[1:])), draw.indices(count, shape[0]))


@row(
    "last_position",
    "indices",
    "For each number below `size`, the last position in `indices` that holds it, or -1.",
    "i",
    size="the result's length",
)
def _(draw: Draw) -> Iterator[Case]:
    for shape, count in _TABLES:
        yield draw.case(draw.indices(count, shape[0]), size=shape[0])
