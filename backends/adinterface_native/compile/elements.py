"""The body of a loop, and how each kind of node gives one of its elements there."""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from adinterface.extend import Node, Shape
from adinterface_native.compile import indices
from adinterface_native.compile.indices import Affine, Index
from adinterface_native.compile.loops import Access, Loop, Scatter, Statement

if TYPE_CHECKING:
    from adinterface_native.compile.lowering import Lowering

# Padding that would cut a loop into more boxes than this is done with masks.
_CUT_BOXES = 3
_INDEX = np.dtype(np.int64)


class Cut(Exception):
    """A box holds elements from different sources. It must be cut before `position` along `axis`."""

    def __init__(self, axis: int, position: int) -> None:
        self.axis, self.position = axis, position


class LoopBody:
    """The statements of one loop over a box, whose first corner is `starts` or else zero."""

    def __init__(self, lowering: Lowering, extents: Shape, starts: Shape = ()) -> None:
        self.lowering, self.extents, self.rank = lowering, extents, len(extents)
        self.index = indices.identity(starts or (0,) * self.rank)
        self.statements: dict[Statement, int] = {}
        self.reads: dict[Access, int] = {}
        self._values: dict[tuple[Node, Index, int | None], int] = {}
        self._guard: int | None = None

    def emit(
        self, name: str, dtype: np.dtype[Any], operands: tuple[int, ...] = (), detail: Any = None
    ) -> int:
        return self.statements.setdefault(Statement(name, dtype, operands, detail), len(self.statements))

    def load(self, access: Access, operands: tuple[int, ...] = (), stride: int = 0) -> int:
        read = self.reads.setdefault(access, len(self.reads))
        if self._guard is not None:
            return self.emit("load_if", access.scalar_dtype, (self._guard, *operands), (read, stride))
        return self.emit("load", access.scalar_dtype, operands, (read, stride))

    def number(self, value: float, dtype: np.dtype[Any]) -> int:
        return self.emit("literal", dtype, (), dtype.type(value).tobytes())

    def value(self, node: Node, index: Index) -> int:
        """The statement that holds an element of a node."""
        number = self._values.get((node, index, self._guard))
        if number is None:
            lowering = self.lowering
            source, position = lowering.behind_views(node, index, self.rank)
            if source in lowering.literals:
                number = self.number(source.value, source.dtype)
            elif (place := lowering.memory_of(source)) is not None:
                number = self.load(indices.access(place, position, self.rank))
            else:
                number = self.computed(source, position)
            self._values[node, index, self._guard] = number
        return number

    def computed(self, node: Node, index: Index) -> int:
        """`value`, from the node's arguments even if it has memory."""
        form = self.lowering.forms[node]
        if form.through is not None:
            return self.value(node.args[0], form.through(node, index, self.rank))
        assert form.element is not None
        return form.element(self, node, index)

    def value_if(self, masks: Sequence[Access], node: Node, index: Index, otherwise: int) -> int:
        """`value` where no mask is zero. Elsewhere it is `otherwise`, and the index may be out of bounds."""
        guard, *others = map(self.load, masks)
        for other in others:
            guard = self.emit("bitwise_and", masks[0].buffer.dtype, (guard, other))
        around, self._guard = self._guard, guard
        value = self.value(node, index)
        self._guard = around
        return self.emit("where", node.dtype, (guard, value, otherwise))

    def span(self, affine: Affine) -> tuple[int, int]:
        """The least and the greatest value of an affine function in the box."""
        reach = [slope * (extent - 1) for slope, extent in zip(affine[1:], self.extents, strict=True)]
        return affine[0] + sum(min(r, 0) for r in reach), affine[0] + sum(max(r, 0) for r in reach)

    def bounded(self, node: Node, index: Index, low: int, high: int) -> int:
        """An index from the data, held within bounds: no mistake above may become a wild address."""
        known = self.lowering.behind_views(node, index, self.rank)[0].value
        if type(known) is np.ndarray and self._guard is None and low <= known.min() <= known.max() <= high:
            return self.value(node, index)
        above = self.emit("maximum", _INDEX, (self.value(node, index), self.number(low, _INDEX)))
        return self.emit("minimum", _INDEX, (above, self.number(high, _INDEX)))

    def shift(self, node: Node, place: Access) -> int:
        """How many elements a node's offsets move its region, in its first argument at `place`."""
        axes, total = node.params["axes"], None
        for axis, offset in zip(axes, node.args[len(node.args) - len(axes) :], strict=True):
            span = node.params["region"].spans[axis]
            term = self.bounded(offset, (), -span[0], node.args[0].shape[axis] - 1 - span[-1])
            term = self.emit("multiply", _INDEX, (term, self.number(place.strides[axis], _INDEX)))
            total = term if total is None else self.emit("add", _INDEX, (total, term))
        return self.number(0, _INDEX) if total is None else total

    def is_below(self, affine: Affine, bound: int) -> bool:
        """Whether `affine < bound`, which must hold in all of the box or in none of it."""
        start = affine[0] < bound
        for axis, (slope, extent) in enumerate(zip(affine[1:], self.extents, strict=True)):
            if start != (affine[0] + slope * (extent - 1) < bound):
                gap = bound - affine[0]
                raise Cut(axis, -(-gap // slope) if slope > 0 else gap // slope + 1)
        return start

    def loop(
        self, write: Access, value: int, combine: str | None = None, scatter: Scatter | None = None
    ) -> Loop:
        """The loop that writes one of the statements."""
        body = tuple(self.statements)
        return Loop(self.extents, body, (value,), [*self.reads], [write], combine, scatter).normalised()


def in_first_row(place: Access, index: Index, rank: int) -> Access:
    """A loop's access to an index of the array at `place`, with zero for its first axis."""
    return indices.access(place._replace(strides=place.strides[1:]), index[1:], rank)


def operated(body: LoopBody, node: Node, index: Index) -> int:
    operands = tuple([body.value(arg, indices.broadcast(index, arg.shape, body.rank)) for arg in node.args])
    return body.emit(node.name, node.dtype, operands)


def half(body: LoopBody, node: Node, index: Index) -> int:
    read = indices.access(body.lowering.place(node.args[0]), index, body.rank)
    return body.load(read.half(node.name == "imag"))


def taken(body: LoopBody, node: Node, index: Index) -> int:
    table, rows = node.args
    place, row = body.lowering.place(table), body.bounded(rows, index[:1], 0, table.shape[0] - 1)
    return body.load(in_first_row(place, index, body.rank), (row,), place.strides[0])


def sliced_at(body: LoopBody, node: Node, index: Index) -> int:
    place = body.lowering.place(node.args[0])
    read = indices.access(place, indices.sliced(node, index, body.rank), body.rank)
    return body.load(read, (body.shift(node, place),), 1)


def summed(body: LoopBody, node: Node, index: Index) -> int:
    """An element of a sum of few terms."""
    (x,), axes, terms = node.args, node.params["axes"], []
    for place in np.ndindex(*(size if axis in axes else 1 for axis, size in enumerate(x.shape))):
        own = (
            indices.combined(i, (), body.rank) if axis in axes else index[axis]
            for axis, i in enumerate(place)
        )
        terms.append(body.value(x, tuple(own)))
    return functools.reduce(lambda total, term: body.emit("add", node.dtype, (total, term)), terms)


def _edges(node: Node) -> set[tuple[int, int]]:
    """The axis and the position of each edge of a node's region that is not an edge of the whole."""
    pairs = enumerate(zip(node.params["region"].spans, node.shape, strict=True))
    return {(axis, at) for axis, (span, n) in pairs for at in (span.start, span.stop) if 0 < at < n}


def boxes(cuts: Iterable[tuple[int, int]]) -> int:
    return math.prod(1 + count for count in Counter(axis for axis, _ in cuts).values())


def has_large_part(node: Node) -> bool:
    """Whether an `embed` or an `update` fills so much that a pass over the whole costs little more."""
    return 3 * node.args[-1].size >= node.size


def _is_masked(node: Node) -> bool:
    """Whether a loop finds the part through masks: it is large, with edges on many axes."""
    return node.dtype.kind == "f" and has_large_part(node) and boxes(_edges(node)) > _CUT_BOXES


def embedded_cuts(node: Node) -> set[tuple[int, int]] | None:
    if any(span.step != 1 for span in node.params["region"].spans):
        return None
    return set() if _is_masked(node) else _edges(node)


def embedded(body: LoopBody, node: Node, index: Index) -> int:
    """An element of an `embed`, or of an `update`, which has its first argument in place of zeros."""

    def outside() -> int:
        return body.value(node.args[0], index) if len(node.args) > 1 else body.number(0, node.dtype)

    inner, masks, is_masked = [], [], _is_masked(node)
    for axis, (span, affine) in enumerate(zip(node.params["region"].spans, index, strict=True)):
        low, high = body.span(affine)
        if high < span.start or low >= span.stop:
            return outside()
        if not is_masked:
            if body.is_below(affine, span.start) or not body.is_below(affine, span.stop):
                return outside()
        elif low < span.start or high >= span.stop:
            mask = body.lowering.mask(node.shape[axis], span, node.dtype.itemsize)
            masks.append(indices.access(mask, (affine,), body.rank))
        if isinstance(node.params["region"].axes[axis], range):
            inner.append((affine[0] - span.start, *affine[1:]))
    part = node.args[-1]
    return body.value_if(masks, part, tuple(inner), outside()) if masks else body.value(part, tuple(inner))


def joined_cuts(node: Node) -> set[tuple[int, int]]:
    axis = node.params["axis"]
    return {(axis, at) for at in itertools.accumulate(part.shape[axis] for part in node.args[:-1])}


def _from(index: Index, axis: int, start: int) -> Index:
    """The index into a part that begins at `start` along an axis."""
    return *index[:axis], (index[axis][0] - start, *index[axis][1:]), *index[axis + 1 :]


def joined(body: LoopBody, node: Node, index: Index) -> int:
    axis, start = node.params["axis"], 0
    for part in node.args:
        if body.is_below(index[axis], start + part.shape[axis]):
            break
        start += part.shape[axis]
    return body.value(part, _from(index, axis, start))


def joined_by_masks(body: LoopBody, node: Node, index: Index) -> int:
    """`joined`, in a loop that is not cut."""
    axis, start, value = node.params["axis"], 0, body.number(0, node.dtype)
    affine, (low, high) = index[axis], body.span(index[axis])
    for part in node.args:
        span, inner = range(start, start + part.shape[axis]), _from(index, axis, start)
        if low in span and high in span:
            return body.value(part, inner)
        if low < span.stop and high >= span.start:
            mask = body.lowering.mask(node.shape[axis], span, node.dtype.itemsize)
            value = body.value_if([indices.access(mask, (affine,), body.rank)], part, inner, value)
        start = span.stop
    return value
