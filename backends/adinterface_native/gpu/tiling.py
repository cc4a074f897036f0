"""How the threads of a GPU share a loop. The sharing depends only on its shape, so sums are reproducible."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from adinterface_native.compile.loops import Loop, Product, Statement, c_strides, in_pieces, loads

BLOCK = 256
"""The threads in a block."""

# About this many blocks fill a large device.
_FULL = 1024
# A thread combines at least the first number of terms, and where more blocks would help, about the second.
_FEWEST_TERMS, _USUAL_TERMS = 4, 16
# These bound the rounding error of a sum, and the work of its second launch.
_MOST_TERMS, _MOST_PIECES = 1024, 4096
# Neighbouring threads read whole cache lines if there are this many of them, and whole sectors if a quarter.
_WARP = 32
# Up to this many multiplications, a generated product is done before a call to cuBLAS would have begun.
_GENERATED_PRODUCT = 2**24


class Tiling(NamedTuple):
    """`lanes` threads in each of `pieces` blocks share the terms of one result.

    Those threads are neighbours if `lanes_adjoin`, and otherwise neighbours work on neighbouring results.
    Each piece writes all the results once, after those of the piece before it.
    """

    results: int
    terms: int = 1
    lanes: int = 1
    lanes_adjoin: bool = False
    pieces: int = 1

    @property
    def groups(self) -> int:
        """The blocks that one piece takes."""
        return -(-self.results * self.lanes // BLOCK)

    @property
    def blocks(self) -> int:
        return self.groups * self.pieces


def _power_of_two(least: float) -> int:
    return 1 << max(math.ceil(least) - 1, 0).bit_length()


def _coalesced(loop: Loop) -> Loop:
    """A reduction whose last axis is the one along which neighbouring threads read the fewest cache lines."""

    def lines(axis: int) -> int:
        return sum(min(abs(read.strides[axis]), _WARP) for read in loop.accesses if read not in loop.totals)

    axes = range(len(loop.extents))
    last = min(reversed(axes), key=lambda axis: lines(axis) or math.inf)
    return loop.with_axes([*(axis for axis in axes if axis != last), last])


def _tiling(loop: Loop, may_split: bool) -> Tiling:
    results, terms = (math.prod(loop.extents[axis] for axis in axes) for axes in (loop.kept, loop.reduced))
    if terms <= 2 * _FEWEST_TERMS:
        return Tiling(results, terms)
    lanes, adjoin = min(_power_of_two(terms / _FEWEST_TERMS), BLOCK), len(loop.extents) - 1 in loop.reduced
    if not adjoin:
        across = min(_power_of_two(results), _WARP if results >= _WARP * BLOCK else _WARP // 4)
        lanes = min(lanes, BLOCK // across, _power_of_two(_FULL * BLOCK / results))
    tiling, each = Tiling(results, terms, lanes, adjoin), -(-terms // lanes)
    if not may_split or each <= 2 * _USUAL_TERMS:
        return tiling
    pieces = max(min(_FULL // tiling.groups, each // _USUAL_TERMS), -(-each // _MOST_TERMS))
    return tiling._replace(pieces=min(pieces, _MOST_PIECES))


def tiled(loop: Loop, *, may_split: bool = True) -> Iterator[tuple[Loop, Tiling]]:
    """A loop as one launch, or as two if its reduction needs more than one block for a result."""
    loop = _coalesced(loop) if loop.combine else loop
    tiling = _tiling(loop, may_split)
    if tiling.pieces == 1:
        yield loop, tiling
        return
    partial, ending = in_pieces(loop, tiling.pieces)
    yield loop.moved(lambda access: partial.get(access, access)), tiling
    yield from tiled(ending, may_split=False)


def as_loop(product: Product) -> Loop | None:
    """A product as a reduction, if it is small enough."""
    extents = (*product.batch, product.rows, product.columns, product.inner)
    if product.work > _GENERATED_PRODUCT:
        return None
    (a, b), dtype = product.reads, product.write.buffer.dtype
    reads = [
        a._replace(strides=(*a.strides[:-1], 0, a.strides[-1])),
        b._replace(strides=(*b.strides[:-2], 0, b.strides[-1], b.strides[-2])),
    ]
    body = *loads(dtype, 2), Statement("multiply", dtype, (0, 1))
    write = product.write._replace(strides=(*c_strides(extents[:-1]), 0))
    return Loop(extents, body, (2,), reads, [write], "sum").normalised()
