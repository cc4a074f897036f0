"""Adding what is zero outside a few parts, at the cost of those parts and not of the whole.

The cotangent of a read is such an array, and a loop adds one for each read that it makes.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import TypeAlias

from adinterface.extend import Node, Region, Shape
from adinterface_native.graph.builder import Builder
from adinterface_native.graph.nodes import is_number

Increment: TypeAlias = Callable[[Node], Node]
"""Adds an array to the one that it is given."""

# A sum of more parts than this is treated as any other array.
_MOST_PARTS, _MOST_JOINED = 24, 3
_LARGE = 1024
_READS = {"update": "slice", "embed": "slice", "update_at": "slice_at"}


def _after(first: Increment | None, then: Increment) -> Increment | None:
    return None if first is None else lambda whole: then(first(whole))


def _in_region(build: Builder, node: Node, part: Node) -> Increment:
    name, offsets = "update" if node.name == "embed" else node.name, node.args[2:]
    params = {key: value for key, value in node.params.items() if key != "shape"}

    def add(whole: Node) -> Node:
        total = build("add", build(_READS[name], whole, *offsets, **params), part)
        return build(name, whole, total, *offsets, **params)

    return add


def _added_part(node: Node) -> Node | None:
    """What a write adds to its region, if it is a sum with what is there."""
    base, part, *offsets = node.args
    if is_number(base, 0):
        return part
    if part.name != "add":
        return None
    old, added = part.args
    is_old = old.name == _READS[node.name] and old.args == (base, *offsets) and old.params == node.params
    return added if is_old else None


def increment(build: Builder, node: Node, budget: int = _MOST_PARTS) -> Increment | None:
    """How to add a node in place, if it is zero outside a few small parts."""
    name, args = node.name, node.args
    if is_number(node, 0):
        return lambda whole: whole
    if not budget or not args:
        return None
    if name == "embed" and 2 * args[0].size <= node.size:
        return _in_region(build, node, args[0])
    if name == "scatter_add" and args[0].size <= node.size:
        return lambda whole: build("add_rows", whole, *args)
    if name == "add_rows" and args[1].size <= node.size:
        return _after(increment(build, args[0], budget - 1), lambda whole: build(name, whole, *args[1:]))
    if name in ("update", "update_at") and (part := _added_part(node)) is not None:
        return _after(increment(build, args[0], budget - 1), _in_region(build, node, part))
    if name in ("reshape", "permute_dims") and (inner := increment(build, args[0], budget - 1)):
        order = node.params.get("axes")
        back = {"axes": tuple(map(order.index, range(len(order))))} if order else {"shape": args[0].shape}
        return lambda whole: build(name, inner(build(name, whole, **back)), **node.params)
    return None


def _parts(node: Node, budget: int = _MOST_JOINED) -> list[tuple[Region, Node]]:
    """If a node is a sum of a few parts among zeros, each of them after its region."""
    if node.name == "embed":
        return [(node.params["region"], node.args[0])]
    part = _added_part(node) if node.name == "update" and budget else None
    earlier = part and _parts(node.args[0], budget - 1)
    return [*earlier, (node.params["region"], part)] if part and earlier else []


def _joined(build: Builder, shape: Shape, parts: list[tuple[Region, Node]]) -> Node | None:
    """The parts side by side, if they fill one axis in turn and all of the others."""
    for axis, size in enumerate(shape):
        pieces = sorted(parts, key=lambda pair: pair[0].spans[axis].start)
        edges = [0, *(region.spans[axis].stop for region, _ in pieces)]
        filling = [Region.along(shape, axis, range(*edge)) for edge in itertools.pairwise(edges)]
        if edges[-1] == size and [region.spans for region, _ in pieces] == [box.spans for box in filling]:
            pairs = zip(pieces, filling, strict=True)
            return build(
                "concat", *(build("reshape", p, shape=box.shape) for (_, p), box in pairs), axis=axis
            )
    return None


def _filled(build: Builder, total: Node, region: Region, part: Node, budget: int) -> Node | None:
    """A sum with `part` in the place of the zeros of one of its terms, if those are just at `region`."""
    if parts := _parts(total):
        return _joined(build, total.shape, [*parts, (region, part)])
    if budget and total.name == "add" and total.args[0].shape == total.args[1].shape:
        earlier, later = total.args
        if later.name == "embed" and (found := _filled(build, later, region, part, 0)):
            return build("add", earlier, found)
        if found := _filled(build, earlier, region, part, budget - 1):
            return build("add", found, later)
    return None


def join_parts(build: Builder, node: Node) -> Node | None:
    """A rewrite of an `update`: the cotangents of the pieces of a rotation or a split are joined again."""
    part = _added_part(node) if node.size > _LARGE else None
    return part and _filled(build, node.args[0], node.params["region"], part, _MOST_PARTS)


def sum_in_place(build: Builder, node: Node) -> Node | None:
    """The rewrite of an `add`."""
    first, second = node.args
    if first.shape != second.shape or node.size == 1 or node.dtype.kind not in "fc":
        return None
    for whole, sparse in (first, second), (second, first):
        if not is_number(sparse, 0) and (add := increment(build, sparse)) is not None:
            return add(whole)
    return None
