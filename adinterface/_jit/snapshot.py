"""Seeing that `f` changed its arguments while it was being prepared, and undoing that."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from adinterface._pytree.keys import value_key, version_of
from adinterface._pytree.nodes import NodeType
from adinterface._pytree.parameters import dtype_of
from adinterface._pytree.walk import TreeDef


class _Record(NamedTuple):
    node: NodeType | None
    value: Any
    static: Any
    children: list[Any]
    key: Any


def _records(treedef: TreeDef, value: Any) -> Iterator[_Record]:
    """Each container and leaf, outermost first. Modules are not opened, since a call may change them."""
    if treedef is None:
        is_array = dtype_of(value) is not None and not issubclass(type(value), np.generic)
        key = (id(value), version_of(value)) if is_array else value_key(value)
        yield _Record(None, value, None, list(value) if type(value) is set else [], key)
        return
    node, _, treedefs = treedef
    if node.stateful:
        yield _Record(node, value, None, [], id(value))
        return
    children, static = node.split(value)
    yield _Record(node, value, static, list(children), (node.key(static), list(map(type, children))))
    for child, item in zip(treedefs, children, strict=False):
        yield from _records(child, item)


class Snapshot:
    """The contents of a structure that has a known treedef, as they are now.

    Attributes:
        modules: The stateful containers in it, each with its node.
    """

    def __init__(self, treedef: TreeDef, tree: Any) -> None:
        self._treedef, self.tree = treedef, tree
        self._records = list(_records(treedef, tree))
        self.modules = [(node, value) for node, value, *_ in self._records if node and node.stateful]

    def has_changed(self) -> bool:
        pairs = zip(self._records, _records(self._treedef, self.tree), strict=False)
        return any(old.key != new.key for old, new in pairs)

    def restore(self) -> None:
        """Put back what each container held. Other threads may be reading those that did not change."""
        for node, value, static, children, _ in self._records:
            if node is None:
                if type(value) is set and value != set(children):
                    value.clear()
                    value.update(children)
            elif not node.stateful:
                now, found = node.split(value)
                if list(map(id, now)) != list(map(id, children)) or node.key(found) != node.key(static):
                    node.refill(value, static, children)
