"""How each kind of node is written to memory. Each function adds the steps, and gives the node's place."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from adinterface.extend import Node, Region, Shape
from adinterface_native.compile import indices
from adinterface_native.compile.elements import LoopBody, cuts, pieces
from adinterface_native.compile.loops import Access, Loop, Product, Scatter, c_strides

if TYPE_CHECKING:
    from adinterface_native.compile.lowering import Lowering

_MODES = {"update_at": "move", "put_rows": "put", "add_rows": "add", "scatter_add": "add"}


def _in_region(place: Access, region: Region) -> Access:
    rank = len(region.shape)
    return indices.access(place, indices.within(region, indices.identity((0,) * rank), rank), rank)


def _cleared(lowering: Lowering, node: Node, zero: float = 0) -> Access:
    place = lowering.fresh(node)
    lowering.loops(node.shape, lambda body: body.number(zero, node.dtype), place)
    return place


def computed(lowering: Lowering, node: Node) -> Access:
    place = lowering.fresh(node)
    lowering.loops(node.shape, lambda body: body.computed(node, body.index), place)
    return place


def viewed(lowering: Lowering, node: Node) -> Access:
    """A view, which needs no memory of its own if it reads all of a buffer in order."""
    place = lowering.place_if_any(node)
    if place is None:
        return computed(lowering, node)
    if place.buffer.size == node.size and place.is_contiguous(node.shape):
        return place
    return lowering.copy(place, node.shape, lowering.fresh(node))


def merged(lowering: Lowering, node: Node) -> Access:
    """A reshape that merges axes, which are affine again in contiguous memory."""
    (x,) = node.args
    place = lowering.place(x)
    if not place.is_contiguous(x.shape):
        place = lowering.copy(place, x.shape, lowering.fresh(x))
    return place._replace(strides=c_strides(node.shape))


def _totals(place: Access, shape: Shape) -> Access:
    """The place of an array of `shape`, repeated along each of its axes of length one."""
    return place._replace(strides=tuple(s * (n != 1) for n, s in zip(shape, place.strides, strict=True)))


def reduced(lowering: Lowering, node: Node) -> Access:
    place = lowering.fresh(node)
    lowering.store(node.args[0], _totals(place, node.shape), node.name)
    return place


def accumulated(lowering: Lowering, node: Node) -> Access:
    """A cumulative sum, as a loop that recurs along its axis."""
    (x,), axis, place = node.args, node.params["axis"], lowering.fresh(node)
    lanes, body = (*x.shape[:axis], 1, *x.shape[axis + 1 :]), LoopBody(lowering, x.shape)
    state = _totals(_cleared(lowering, Node("total", lanes, x.dtype), -0.0), lanes)
    total = body.emit("add", x.dtype, (body.load(state), body.value(x, body.index)))
    loop = Loop(x.shape, tuple(body.statements), (total, total), [*body.reads], [place, state], recurs=True)
    lowering.steps.append(loop.with_axes([*range(axis), *range(axis + 1, body.rank), axis]).normalised())
    return place


def pieced(lowering: Lowering, node: Node) -> Access:
    place = _cleared(lowering, node) if node.name == "embed" else lowering.fresh(node)
    for region, part in pieces(node):
        lowering.store(part, _in_region(place, region))
    return place


def halves(lowering: Lowering, node: Node) -> Access:
    def element(part: Node, body: LoopBody) -> int:
        return body.value(part, indices.broadcast(body.index, part.shape, body.rank))

    place = lowering.fresh(node)
    for is_imaginary, part in zip((False, True), node.args, strict=True):
        lowering.loops(node.shape, functools.partial(element, part), place.half(is_imaginary))
    return place


def folded(lowering: Lowering, node: Node) -> Access:
    """Add the windows back, one offset at a time, so that no loop writes an element twice."""
    (columns,), count = node.args, len(node.params["stride"])
    lead = len(node.shape) - count
    shape = columns.shape[:lead] + columns.shape[lead + count :]
    rank, place = len(shape), _cleared(lowering, node)
    for offsets in np.ndindex(columns.shape[lead : lead + count]):
        body, fixed = LoopBody(lowering, shape), (indices.combined(offset, (), rank) for offset in offsets)
        index = (*body.index[:lead], *fixed, *body.index[lead:])
        write = indices.access(place, indices.windows(node, index, rank), rank)
        total = body.emit("add", node.dtype, (body.load(write), body.value(columns, index)))
        lowering.steps.append(body.loop(write, total))
    return place


def _into_part(lowering: Lowering, node: Node, place: Access) -> Loop:
    """The loop that writes a node's part or rows into the array at `place`."""
    part = node.args[0 if node.name == "scatter_add" else 1]
    body = LoopBody(lowering, part.shape)
    write, shift, stride = body.in_part(node, place, node.shape, body.index)
    scatter = Scatter(shift[0], stride, _MODES[node.name]) if shift else None
    return body.loop(write, body.value(part, body.index), None, scatter)


def scattered(lowering: Lowering, node: Node) -> Access:
    place = _cleared(lowering, node)
    lowering.steps.append(_into_part(lowering, node, place))
    return place


def overwritten(lowering: Lowering, node: Node) -> Access:
    """A write into part of the first argument, in that argument's memory if nothing else will read it."""
    place = lowering.reusable(node.args[0], node)
    if place is None:
        lowering.store(node.args[0], place := lowering.fresh(node))
    loop = _into_part(lowering, node, place)
    # What the write would spoil before it is read goes through memory of its own.
    for count in range(2, len(node.args) + 1):
        if loop.can_overwrite(place.buffer):
            break
        with lowering.set_aside(node.args[1:count]):
            loop = _into_part(lowering, node, place)
    lowering.steps.append(loop)
    return place


def renewed(lowering: Lowering, node: Node) -> Access:
    """An `update` of a large part. If that cannot be in place, one pass writes it and the rest."""
    if not 0 < len(cuts(node) or ()) <= 2:
        return overwritten(lowering, node)
    place = lowering.reusable(node.args[0], node)
    if place is None or not (loop := _into_part(lowering, node, place)).can_overwrite(place.buffer):
        return computed(lowering, node)
    lowering.steps.append(loop)
    return place


def external(lowering: Lowering, node: Node) -> Access:
    assert node.primitive is not None
    return lowering.call(node.primitive, node.params, node.args, [node])[0]


def multiplied(lowering: Lowering, node: Node) -> Access:
    batch, (rows, inner), columns = node.shape[:-2], node.args[0].shape[-2:], node.shape[-1]
    reads, place = [_matrices(lowering, arg, batch) for arg in node.args], lowering.fresh(node)
    lowering.steps.append(Product(batch, rows, inner, columns, reads, [place]))
    return place


def _matrices(lowering: Lowering, node: Node, batch: Shape) -> Access:
    """An operand of a product, copied first if BLAS could not read it in place."""
    read = lowering.place(node)
    if leading_dimension(node.shape[-2:], read.strides[-2:]) is None:
        read = lowering.copy(read, node.shape, lowering.fresh(node))
    own = [0 if size == 1 else stride for size, stride in zip(node.shape[:-2], read.strides, strict=False)]
    return read._replace(strides=(*[0] * (len(batch) - len(own)), *own, *read.strides[-2:]))


def leading_dimension(shape: Sequence[int], strides: Sequence[int]) -> tuple[bool, int] | None:
    """`(transposed, leading dimension)` of a matrix for a row-major BLAS, if it has such a form."""
    for transposed, step in (False, 1), (True, -1):
        (rows, columns), (down, across) = shape[::step], strides[::step]
        if (across == 1 or columns == 1) and (down >= columns or rows == 1):
            return transposed, down if rows > 1 else columns
    return None
