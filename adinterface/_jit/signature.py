"""The signature of a call: which of its leaves are inputs of compiled code, and which are fixed in it."""

from __future__ import annotations

import copy
import dataclasses
import enum
import functools
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from adinterface._core.errors import StructureError
from adinterface._core.scope import is_transformed
from adinterface._core.traced import TracedArray
from adinterface._frontend.array.operands import is_sparse
from adinterface._jit.task import Uncompilable
from adinterface._libraries import Array
from adinterface._pytree.keys import is_table, value_key, version_of
from adinterface._pytree.nodes import CALLABLES, FREE, STATIC, TUPLE, Children, NodeType
from adinterface._pytree.parameters import dtype_of, first_tied, is_differentiated, is_numeric_array
from adinterface._pytree.walk import Flat, TreeDef, build, node_of

# Immutable, though they compare by identity.
_MARKERS = frozenset({"object", "ellipsis", "dtype", "layout", "memory_format", "Device"})
# A smaller broadcast view is just copied, so that it shares a program with dense arrays.
_WORTH_KEEPING_BROADCAST = 2**16
# The pattern of each sparse format that has its values in one array.
_INDICES: dict[str, Callable[[Any], Any]] = {
    "coo": lambda matrix: matrix.coords,
    "dia": lambda matrix: [matrix.offsets],
    **dict.fromkeys(["csr", "csc", "bsr"], lambda matrix: [matrix.indptr, matrix.indices]),
}


class Position(int):
    """Stands among the leaves of a structure for the item at this position of a list."""


class _Sparse(NodeType):
    """A sparse matrix, whose values are an input and whose pattern is fixed. `static` has no values."""

    def split(self, container: Any) -> tuple[Children, Any]:
        from adinterface._frontend.sparse import with_data

        return [container.data], with_data(container, None)

    def build(self, static: Any, children: Children) -> Any:
        from adinterface._frontend.sparse import with_data

        if not isinstance(children[0], np.ndarray) and type(children[0]) is not TracedArray:
            raise Uncompilable(
                f"a {type(static).__name__}, which raw code gets as an argument, may change unseen; pass its "
                "arrays instead, or close over it if it never changes"
            )
        # SciPy may sort a pattern in place.
        return with_data(copy.deepcopy(static), children[0])

    def key(self, static: Any) -> Any:
        return static.shape, *((index.dtype, index.tobytes()) for index in _INDICES[static.format](static))

    def label(self, static: Any, position: int) -> str:
        return ".data"


_SPARSE = _Sparse()


def _has_own_equality(value: object) -> bool:
    return type(value).__hash__ not in (None, object.__hash__) and not dataclasses.is_dataclass(value)


def _inside_object(value: Any) -> NodeType | None:
    """The node of an object that holds no array, so that a change to one of its attributes is seen."""
    is_known = is_sparse(value) and type(value).__module__.startswith(("scipy.", "adinterface."))
    if is_known and value.format in _INDICES:
        return _SPARSE
    node = node_of(value)
    return None if node is None or _has_own_equality(value) or not node.split(value)[0] else node


def _inside_constant(value: object) -> NodeType | None:
    return CALLABLES.get(type(value)) or _inside_object(value)


def is_value(leaf: Any) -> bool:
    """Whether `value_key` tells all that `f` can learn from a leaf, but for what a function closes over."""
    if leaf is None or isinstance(leaf, int | str | type | enum.Enum | types.FunctionType | types.ModuleType):
        return True
    if is_table(leaf):
        return True
    if isinstance(leaf, types.MethodType):
        return node_of(leaf.__self__) is not None or is_value(leaf.__self__)
    if isinstance(leaf, types.BuiltinMethodType):
        owner = leaf.__self__
        return type(owner).__name__ == "PyCapsule" or (not isinstance(owner, set) and is_value(owner))
    if hasattr(leaf, "__next__") or isinstance(leaf, tuple | list | dict):
        return False
    if isinstance(leaf, np.ndarray):
        return type(leaf) is np.ndarray and not leaf.dtype.hasobject
    if (node := node_of(leaf)) is not None:
        return _has_own_equality(leaf) or not node.split(leaf)[0]
    return isinstance(leaf, slice | set) or callable(leaf) or _has_own_equality(leaf) or _is_marker(leaf)


def _is_marker(leaf: object) -> bool:
    package = type(leaf).__module__.partition(".")[0]
    return type(leaf).__name__ in _MARKERS and package in ("builtins", "torch", "jaxlib")


def repeated_axes(array: Array) -> tuple[int, ...]:
    """The axes along which a NumPy array only repeats its elements."""
    return tuple(axis for axis, size in enumerate(array.shape) if size > 1 and not array.strides[axis])


def compact(array: Array) -> Array:
    """A view that broadcasts to a NumPy array, and repeats nothing."""
    axes = repeated_axes(array)
    return array[tuple(slice(1 if axis in axes else None) for axis in range(array.ndim))]


def leaves_of(treedef: TreeDef, value: Any) -> Iterator[Any]:
    """The leaves of a structure whose treedef is known."""
    if treedef is None:
        yield value
    else:
        for child, item in zip(treedef[2], treedef[0].split(value)[0], strict=True):
            yield from leaves_of(child, item)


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
    """The contents of some arguments as they are now, by which to see and undo what `f` changes in them.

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


Template: TypeAlias = Callable[[Sequence[Any]], Snapshot]


class Signature:
    """The arguments of a prepared call, taken apart.

    Attributes:
        leaves: Every leaf of every argument, by place.
        places: Those of each argument.
        inputs: The places of the arrays, with a tied one once, of the differentiated numbers, and `moving`.
        ties: For each later place of a tied array, its first.
        floats: The places of the floats in the constants that are fixed, as each is until it changes.
        moving: Those of the others.
        values: The places of the leaves that are fixed in the compiled code.
        generators: The places of NumPy's random generators among the constants.
        broadcast: The places of the large constants that repeat their elements, which are never copied.
        opaque: The places of the objects that may change unseen.
    """

    def __init__(self, args: Sequence[Any], varying: int) -> None:
        """`varying` is the number of arguments before the constants."""
        self.args = tuple(args)
        self.leaves: list[Any] = []
        self.roles: list[int] = []
        self.modules: list[tuple[NodeType, Any]] = []
        self.inputs: list[int] = []
        self.ties: dict[int, int] = {}
        self.floats: list[int] = []
        self.moving: list[int] = []
        self.values: list[int] = []
        self.opaque: list[int] = []
        self.generators: list[int] = []
        self.broadcast: set[int] = set()
        self.places: list[range] = []
        self.tie_groups: list[dict[int, int]] = []
        self._flats: list[Flat] = []
        for number, argument in enumerate(args):
            start = len(self.leaves)
            if number <= varying:
                self.tie_groups.append({})  # Nothing is tied between x, the tangent and the constants.
            name = f"constants[{number - varying}]" if number >= varying else "the tangent" if number else "x"
            look_inside = _inside_constant if number >= varying else _inside_object
            try:
                flat = Flat(argument, name, look_inside=look_inside, varies=number < varying)
            except StructureError:  # It has a cycle, which is an error only where it is differentiated.
                flat = Flat(None, name)
                self.opaque.append(len(self.leaves))
                self.leaves.append(argument)
            else:
                for leaf, role in zip(flat.leaves, flat.roles, strict=True):
                    self._add(leaf, role, is_constant=number >= varying, is_tangent=0 < number < varying)
            self.roles += flat.roles
            self.modules += flat.modules
            self._flats.append(flat)
            self.places.append(range(start, len(self.leaves)))
        self.treedef: TreeDef = TUPLE, None, tuple(flat.treedef for flat in self._flats)

    def _add(self, leaf: Any, role: int, *, is_constant: bool, is_tangent: bool) -> None:
        place = len(self.leaves)
        if is_tangent and type(leaf) is int and role == FREE:
            leaf = float(leaf)
        self.leaves.append(leaf)
        if is_numeric_array(leaf) and not issubclass(type(leaf), np.generic):
            is_large = is_constant and type(leaf) is np.ndarray and leaf.size > _WORTH_KEEPING_BROADCAST
            if is_large and repeated_axes(leaf):
                self.broadcast.add(place)
            first = first_tied(leaf, place, self.tie_groups[-1])
            if first == place:
                self.inputs.append(place)
            else:
                self.ties[place] = first
        elif not is_constant and is_differentiated(leaf, role):
            self.inputs.append(place)
        elif is_constant and role != STATIC and isinstance(leaf, float | complex | np.inexact):
            self.floats.append(place)
        elif is_constant and type(leaf) is np.random.Generator:
            self.generators.append(place)
        else:
            (self.values if is_value(leaf) else self.opaque).append(place)

    def let_move(self, floats: Sequence[int]) -> None:
        """Make inputs of some of `floats`."""
        self.inputs, self.moving = [*self.inputs, *floats], [*self.moving, *floats]
        self.floats = sorted(set(self.floats).difference(floats))

    @functools.cached_property
    def paths(self) -> list[str]:
        return [path for flat in self._flats for path in flat.paths()]

    def at(self, places: Iterable[int]) -> list[Any]:
        return [self.leaves[place] for place in places]

    def describe(self, place: int) -> str:
        leaf = self.leaves[place]
        return f"{self.paths[place]} (of type {type(getattr(leaf, '__self__', leaf)).__name__})"

    def fixed_objects(self) -> list[Any]:
        """What has attributes or code that no guard looks into: the values, and the containers' types."""
        found, pending = self.at(self.values), [self.treedef]
        while pending:
            if (treedef := pending.pop()) is not None:
                node, static, children = treedef
                found.append(static if node is CALLABLES[types.MethodType] else getattr(node, "cls", None))
                pending += children
        return found

    def has_tracers(self) -> bool:
        """Whether an input belongs to a transformation that is running, or has run, around this call."""
        return any(type(leaf) is TracedArray or is_transformed(leaf) for leaf in self.at(self.inputs))

    def template(self, places: Sequence[int]) -> Template:
        """A function that makes the arguments again, with other leaves at these places.

        A part that holds none of them stays the same object. The function keeps no input alive.
        """
        positions = {place: Position(position) for position, place in enumerate(places)}
        marks = (positions.get(self.ties.get(place, place)) for place in range(len(self.leaves)))
        parts: list[Any] = []
        whole, pruned = self.treedef, _prune(self.treedef, self.args, marks, parts)
        return lambda new: Snapshot(
            whole, build(pruned, (new[x] if type(x) is Position else x for x in parts))
        )


def _prune(treedef: TreeDef, value: Any, marks: Iterator[Position | None], parts: list[Any]) -> TreeDef:
    """A treedef in which each part that has no marked leaf is a leaf. Its leaves are added to `parts`."""
    if treedef is None:
        parts.append(value if (mark := next(marks)) is None else mark)
        return None
    (node, static, treedefs), start = treedef, len(parts)
    pairs = zip(treedefs, node.split(value)[0], strict=True)
    pruned = tuple([_prune(child, item, marks, parts) for child, item in pairs])
    if node.stateful or any(pruned) or Position in map(type, parts[start:]):
        return node, static, pruned
    parts[start:] = [value]
    return None
