"""The body of a loop, and how each kind of node gives one of its elements there."""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from adinterface.extend import Node, Region, Shape
from adinterface_native.compile import indices
from adinterface_native.compile.indices import Affine, Index
from adinterface_native.compile.loops import Access, Loop, Scatter, Statement
from adinterface_native.compile.scalars import TYPES
from adinterface_native.graph.nodes import is_host_constant

if TYPE_CHECKING:
    from adinterface_native.compile.lowering import Lowering

# Padding that would cut a loop into more boxes than this is done with masks.
_CUT_BOXES = 3
_INDEX = np.dtype(np.int64)


class Cut(Exception):
    """A box holds elements from different sources. It must be cut before `position` along `axis`."""

    def __init__(self, axis: int, position: int) -> None:
        self.axis, self.position = axis, position


def _is_literal(node: Node) -> bool:
    """Whether a node is a number for a kernel's text. `load_varying_literals` may take it out again."""
    return is_host_constant(node) and not node.shape and node.dtype in TYPES and math.isfinite(node.value)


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
            if _is_literal(source):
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

    def in_part(self, node: Node, place: Access, shape: Shape, index: Index) -> tuple[Access, Shape, int]:
        """Where an element of the region or the rows that a node names lies in the array at `place`.

        With the access come the statement that says how far data moves it, if there is one, and its stride.
        """
        if "region" not in node.params:
            row = self.bounded(node.args[-1], index[:1], 0, shape[0] - 1)
            first = indices.access(place._replace(strides=place.strides[1:]), index[1:], self.rank)
            return first, (row,), place.strides[0]
        axes, total = node.params.get("axes", ()), None
        for axis, offset in zip(axes, node.args[len(node.args) - len(axes) :], strict=True):
            span = node.params["region"].spans[axis]
            term = self.bounded(offset, (), -span[0], shape[axis] - 1 - span[-1])
            term = self.emit("multiply", _INDEX, (term, self.number(place.strides[axis], _INDEX)))
            total = term if total is None else self.emit("add", _INDEX, (total, term))
        access = indices.access(place, indices.sliced(node, index, self.rank), self.rank)
        return (access, (), 0) if total is None else (access, (total,), 1)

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


def operated(body: LoopBody, node: Node, index: Index) -> int:
    operands = tuple([body.value(arg, indices.broadcast(index, arg.shape, body.rank)) for arg in node.args])
    return body.emit(node.name, node.dtype, operands)


def half(body: LoopBody, node: Node, index: Index) -> int:
    read = indices.access(body.lowering.place(node.args[0]), index, body.rank)
    return body.load(read.half(node.name == "imag"))


def selected(body: LoopBody, node: Node, index: Index) -> int:
    return body.load(*body.in_part(node, body.lowering.place(node.args[0]), node.args[0].shape, index))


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


def pieces(node: Node) -> list[tuple[Region, Node]]:
    """The parts that a `concat`, an `embed` or an `update` puts in place, each after its region."""
    if node.name != "concat":
        return [(node.params["region"], node.args[-1])]
    axis = node.params["axis"]
    edges = itertools.pairwise([0, *itertools.accumulate(part.shape[axis] for part in node.args)])
    regions = [Region.along(node.shape, axis, range(*edge)) for edge in edges]
    return list(zip(regions, node.args, strict=True))


def boxes(cuts: Iterable[tuple[int, int]]) -> int:
    return math.prod(1 + count for count in Counter(axis for axis, _ in cuts).values())


def has_large_part(node: Node) -> bool:
    """Whether an `embed` or an `update` fills so much that a pass over the whole costs little more."""
    return 3 * node.args[-1].size >= node.size


def cuts(node: Node) -> set[tuple[int, int]] | None:
    """The axis and the position of each edge of a node's pieces that is not an edge of the whole.

    A large part with edges on many axes has none: a loop finds it through masks.
    """
    spans = [pair for region, _ in pieces(node) for pair in enumerate(region.spans)]
    if any(span.step != 1 for _, span in spans):
        return None
    edges = {
        (axis, at) for axis, span in spans for at in (span.start, span.stop) if 0 < at < node.shape[axis]
    }
    may_mask = node.name != "concat" and node.dtype.kind == "f" and has_large_part(node)
    return set() if may_mask and boxes(edges) > _CUT_BOXES else edges


def _masks(body: LoopBody, node: Node, region: Region, index: Index) -> list[Access] | None:
    """Those that are all one where an index is within a node's piece, or `None` if it never is."""
    masks = []
    for size, span, affine in zip(node.shape, region.spans, index, strict=True):
        low, high = body.span(affine)
        if len(span) == size or (low in span and high in span):
            continue
        if high < span.start or low >= span.stop:
            return None
        if (find_cuts := body.lowering.forms[node].cuts) and not find_cuts(node):
            masks.append(
                indices.access(body.lowering.mask(size, span, node.dtype.itemsize), (affine,), body.rank)
            )
        elif body.is_below(affine, span.start) or not body.is_below(affine, span.stop):
            return None
    return masks


def pieced(body: LoopBody, node: Node, index: Index) -> int:
    """An element of a node with pieces. Outside them it is zero, or that of an `update`'s first argument."""
    masked = []
    for region, part in pieces(node):
        if (masks := _masks(body, node, region, index)) is not None:
            pairs = zip(region.axes, index, strict=True)
            inner = tuple(
                (affine[0] - span.start, *affine[1:]) for span, affine in pairs if type(span) is range
            )
            if not masks:
                return body.value(part, inner)
            masked.append((masks, part, inner))
    value = body.value(node.args[0], index) if node.name == "update" else body.number(0, node.dtype)
    for masks, part, inner in masked:
        value = body.value_if(masks, part, inner, value)
    return value
