"""Flattening a structure, rebuilding it, and matching another structure against it."""

from __future__ import annotations

import types
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from adinterface._core.errors import StructureError
from adinterface._core.traced import TracedArray, bare
from adinterface._libraries import library_of
from adinterface._libraries.conversion import is_lasting
from adinterface._pytree.frameworks import framework_node
from adinterface._pytree.keys import is_of
from adinterface._pytree.labelled import SERIES, labelled_node
from adinterface._pytree.nodes import (
    DICT,
    FREE,
    FROZEN,
    LIST,
    MAPPING_PROXY,
    TUPLE,
    Instance,
    NodeType,
    is_plain_class,
)

MAX_DEPTH = 200

TreeDef: TypeAlias = Any
"""A structure without its leaves: `None` for a leaf, or `(node, static, treedefs of the children)`."""

Opener: TypeAlias = Callable[[Any], NodeType | None]

_NODES: dict[type, NodeType | None] = {
    list: LIST,
    tuple: TUPLE,
    dict: DICT,
    types.MappingProxyType: MAPPING_PROXY,
    np.ndarray: None,
    TracedArray: None,
}
# A node holds its class, so only a cycle of its own keeps it, until the collector comes.
_OF_MORTAL_CLASSES: weakref.WeakKeyDictionary[type, weakref.ref[NodeType] | None] = (
    weakref.WeakKeyDictionary()
)


def register_node(cls: type, node: NodeType | None) -> None:
    """Say how to open a type, or with `None` that it is a leaf."""
    _NODES[cls] = node


def node_of(value: object) -> NodeType | None:
    """How to open a value, or `None` for a leaf."""
    cls = type(value)
    if cls in _NODES:
        return _NODES[cls]
    if cls in _OF_MORTAL_CLASSES:
        reference = _OF_MORTAL_CLASSES[cls]
        if reference is None:
            return None
        if (known := reference()) is not None:
            return known
    node = None
    if library_of(value) is None:
        node = labelled_node(cls) or framework_node(cls) or (Instance(cls) if is_plain_class(cls) else None)
    if is_lasting(cls):
        _NODES[cls] = node
    elif node is None:
        _OF_MORTAL_CLASSES[cls] = None
    else:
        node.itself = node
        _OF_MORTAL_CLASSES[cls] = weakref.ref(node)
    return node


def _holds_arrays(root: object) -> bool:
    seen, pending = {id(root): root}, [root]
    while pending:
        value = pending.pop()
        node = node_of(value)
        if node is None:
            if type(value) is TracedArray or isinstance(value, np.ndarray) or library_of(value):
                return True
            continue
        for child in node.split(value)[0]:
            if id(child) not in seen:
                seen[id(child)] = child
                pending.append(child)
    return False


class _TooDeep(Exception):
    """Collects the way down while it rises: `(container, label of the child taken)`, innermost first."""

    def __init__(self) -> None:
        self.steps: list[tuple[object, str]] = []

    def explain(self, name: str) -> StructureError:
        path = name
        first_seen: dict[int, str] = {}
        for container, label in reversed(self.steps):
            if id(container) in first_seen:
                return StructureError(
                    f"{path} is {first_seen[id(container)]} again, so the structure has a cycle.\n"
                    "Remove the reference back, or describe the type with ad.tree.register."
                )
            first_seen[id(container)] = path
            path += label
        return StructureError(
            f"{path[:60]}... has more than {MAX_DEPTH} levels of nesting.\nKeep its arrays in a list."
        )


class Flat:
    """A structure taken apart.

    Attributes:
        name: The root of its paths in errors, such as "x".
        leaves: Every leaf, differentiated or not, at each place where it stands.
        roles: The role of the leaf at each place.
        modules: The stateful containers met, each with its node.

    `look_inside` may give a node for what is otherwise a leaf. Nothing in there is differentiated.
    A pandas `Series` is opened only if the structure `varies`, as `x` does. Elsewhere it is plain data.
    """

    __slots__ = "_look_inside", "_paths", "_varies", "leaves", "modules", "name", "roles", "treedef"

    def __init__(
        self, tree: Any, name: str = "x", *, look_inside: Opener | None = None, varies: bool = False
    ) -> None:
        self.name = name
        self.leaves: list[Any] = []
        self.roles: list[int] = []
        self.modules: list[tuple[NodeType, Any]] = []
        self._look_inside, self._varies = look_inside, varies
        self._paths: list[str] | None = None
        try:
            self.treedef: TreeDef = self._walk(tree, FREE, 0)
        except _TooDeep as error:
            raise error.explain(name) from None

    def _walk(self, value: Any, role: int, depth: int) -> TreeDef:
        node = node_of(value)
        if node is not None and (type(node) is not Instance or not node.needs_arrays or _holds_arrays(value)):
            return self._open(node, value, role, depth)
        if self._varies and hasattr(type(value), "iloc") and is_of(type(value), "pandas", "Series"):
            return self._open(SERIES, value, role, depth)
        if self._look_inside is not None and (node := self._look_inside(value)) is not None:
            return self._open(node, value, max(role, FROZEN), depth)
        self.leaves.append(bare(value))
        self.roles.append(role)
        return None

    def _open(self, node: NodeType, value: Any, role: int, depth: int) -> TreeDef:
        if depth >= MAX_DEPTH:
            raise _TooDeep
        if node.stateful:
            self.modules.append((node, value))
        children, static = node.split(value)
        roles = node.roles(static)
        treedefs: list[TreeDef] = []
        try:
            for child in children:
                child_role = role if roles is None else max(role, roles[len(treedefs)])
                if type(child) is np.ndarray:
                    self.leaves.append(child)
                    self.roles.append(child_role)
                    treedefs.append(None)
                else:
                    treedefs.append(self._walk(child, child_role, depth + 1))
        except _TooDeep as error:
            error.steps.append((value, node.label(static, len(treedefs))))
            raise
        return node, static, tuple(treedefs)

    def build(self, leaves: Sequence[Any]) -> Any:
        """The same structure with other leaves."""
        return build(self.treedef, iter(leaves))

    def build_derivative(self, leaves: Sequence[Any]) -> Any:
        """The structure that a derivative has, which for a module is not the module."""
        return build(self.treedef, iter(leaves), "build_derivative")

    def paths(self) -> list[str]:
        """The path of each place, from `name`."""
        if self._paths is None:
            self._paths = [self.name + path for path in _paths(self.treedef)]
        return self._paths

    def path(self, place: int) -> str:
        return self.paths()[place]

    def match(self, other: Any, name: str) -> list[Any]:
        """What `other` holds at each place. A `None` stands for every place below it."""
        found: list[Any] = []
        _match(self.treedef, other, found, [name])
        return found


def build(treedef: TreeDef, leaves: Iterator[Any], method: str = "build") -> Any:
    """A structure from its treedef and its leaves."""
    if treedef is None:
        return next(leaves)
    node, static, children = treedef
    built = [next(leaves) if child is None else build(child, leaves, method) for child in children]
    return getattr(node, method)(static, built)


def _paths(treedef: TreeDef) -> list[str]:
    if treedef is None:
        return [""]
    node, static, children = treedef
    return [node.label(static, i) + path for i, child in enumerate(children) for path in _paths(child)]


def describe(value: object) -> str:
    """A few words on a value, for an error."""
    if value is None:
        return "None"
    shape = getattr(bare(value), "shape", None)
    if shape is not None and (
        type(value) is TracedArray or library_of(value) or isinstance(value, np.ndarray)
    ):
        return f"an array of shape {tuple(shape)}"
    if isinstance(value, dict):
        return f"a dict with the keys {list(value)}"
    if isinstance(value, list | tuple):
        return f"a {type(value).__name__} of length {len(value)}"
    name = type(value).__name__
    return f"{'an' if name[0] in 'aeiouAEIOU' else 'a'} {name}"


def _match(treedef: TreeDef, other: Any, found: list[Any], way: list[Any]) -> None:
    if treedef is None:
        found.append(bare(other))
        return
    node, static, children = treedef
    others = [None] * len(children) if other is None else node.match(static, other)
    if others is None or len(others) != len(children):
        path = way[0] + "".join(step[0].label(*step[1:]) for step in way[1:])
        length = f" of length {len(children)}" if node in (LIST, TUPLE) else ""
        raise StructureError(
            f"{path} is {describe(other)}, where {node.describe(static)}{length} is expected.\n"
            "Give it the same structure; ad.tree.zeros_like makes one."
        )
    for position, (child, other_child) in enumerate(zip(children, others, strict=True)):
        way.append((node, static, position))
        _match(child, other_child, found, way)
        way.pop()
