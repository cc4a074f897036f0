"""The structures that enter and leave a body, and what must stay the same about them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from adinterface import _primitives as p
from adinterface._compat.frames import user_line
from adinterface._core.errors import StructureError
from adinterface._core.traced import TracedArray, bare, form_of, veiled
from adinterface._frontend.array.operands import NUMBERS, operand
from adinterface._libraries import Array, DType, Form, Shape, Spec, like_of
from adinterface._pytree.nodes import FREE, LIST, STATIC, TUPLE
from adinterface._pytree.parameters import Partition, first_tied, is_numeric_array, spec_of
from adinterface._pytree.walk import Flat, TreeDef, describe, node_of

_T = TypeVar("_T")
_RANKS = {"b": 0, "i": 1, "u": 1, "f": 2, "V": 2, "c": 3}


class Kind(NamedTuple):
    """What an array or a number is, apart from its value."""

    shape: Shape
    dtype: DType
    form: Form

    @classmethod
    def of(cls, leaf: Any) -> Kind:
        if type(leaf) is TracedArray:
            return cls(*spec_of(leaf), form_of(leaf))
        # A number that JAX traces is an array of a weak type.
        is_weak = getattr(leaf, "weak_type", False) and not leaf.shape
        return cls(*spec_of(leaf), "number" if is_weak else like_of(leaf).form)

    @property
    def spec(self) -> Spec:
        return Spec(self.shape, self.dtype)

    def row(self, axis: int = 0) -> Kind:
        shape = (*self.shape[:axis], *self.shape[axis + 1 :])
        return Kind(shape, self.dtype, "array" if shape else "scalar")

    def joined(self, other: Kind) -> Kind | None:
        """The kind that can hold both, in which a number takes any dtype that is wide enough."""
        if self.shape != other.shape:
            return None
        if self.form == other.form == "number":
            return max(self, other, key=lambda kind: _RANKS[kind.dtype.kind])
        if self.form == "number":
            return other.joined(self)
        fits = other.form == "number" and _RANKS[other.dtype.kind] <= _RANKS[self.dtype.kind]
        return self if fits or self.dtype == other.dtype else None

    def __str__(self) -> str:
        if self.form == "number":
            return f"a Python {type(self.dtype.type().item()).__name__}"
        return f"{self.dtype} of shape {self.shape}"


def cast(leaf: Any, kind: Kind) -> Array:
    """A number, a NumPy array or a traced array as an array with the dtype of `kind`."""
    return p.cast(leaf, kind.dtype) if type(leaf) is TracedArray else np.asarray(leaf, kind.dtype)


def _as_leaf(leaf: Any) -> Any:
    return operand(leaf) if type(leaf) is np.ndarray and leaf.dtype.kind == "O" and leaf.size else bare(leaf)


def _varies(leaf: Any, role: int) -> bool:
    if type(leaf) in NUMBERS:
        return role == FREE
    return type(leaf) is TracedArray or (role != STATIC and is_numeric_array(leaf))


class Operands(Partition):
    """The arrays and numbers of a pytree that enters or leaves a body. A tie among them may yet be undone.

    Attributes:
        kinds: What each of `leaves` is.
        firsts: For each of them, the position of the first that is the same array.
    """

    def __init__(self, tree: Any, name: str) -> None:
        flat = Flat(tree, name)
        flat.leaves = [_as_leaf(leaf) for leaf in flat.leaves]
        pairs = enumerate(zip(flat.leaves, flat.roles, strict=True))
        super().__init__(flat, [place for place, pair in pairs if _varies(*pair)], ties=False)
        self.kinds = [Kind.of(leaf) for leaf in self.leaves]
        self.firsts = _ties(self.leaves)

    def distinct(self, items: Sequence[_T]) -> list[_T]:
        """Of one item for each place, those that are not tied to an earlier one."""
        return [item for i, item in enumerate(items) if self.firsts[i] == i]

    def build(self, distinct: Sequence[Any]) -> Any:
        """The structure, with these in the place of its distinct arrays and numbers."""
        placed = dict(zip(self.distinct(range(len(self.firsts))), map(bare, distinct), strict=True))
        leaves = map(placed.__getitem__, self.firsts)
        return self.replace(
            [veiled(x) if type(x) is TracedArray and form_of(x) == "number" else x for x in leaves]
        )

    @property
    def arrays(self) -> list[Any]:
        """The distinct arrays and numbers."""
        return self.distinct(self.leaves)

    def map(self, function: Callable[[Any], Any]) -> Any:
        """The structure, with `function` applied to each of those."""
        return self.build([function(leaf) for leaf in self.arrays])

    def separate(self, keys: Sequence[object]) -> None:
        """Undo the ties between places whose keys differ."""
        seen: dict[object, int] = {}
        self.firsts = [seen.setdefault(pair, i) for i, pair in enumerate(zip(self.firsts, keys, strict=True))]

    def receive(self, tree: Any, wording: Wording) -> list[Any]:
        """What another structure of this layout holds at each place.

        The layout gives way where it can: a number takes a dtype, and a tie that `tree` lacks is undone.
        """
        found = [_as_leaf(leaf) for leaf in _matched(self.flat.treedef, tree, self.flat.name, wording)]
        for place, (old, new) in enumerate(zip(self.flat.leaves, found, strict=True)):
            if (slot := self.slots[place]) is None:
                if old is not new and (_varies(new, FREE) != _varies(old, FREE) or not _is_equal(old, new)):
                    raise wording.error(self.flat.path(place), _shown(old), _shown(new))
                continue
            kind = self.kinds[slot]
            joined = kind.joined(Kind.of(new)) if _varies(new, FREE) else None
            if joined is None:
                raise wording.error(self.flat.path(place), str(kind), _shown(new))
            self.kinds[slot] = joined
        leaves = [found[place] for place in self.places]
        self.separate(_ties(leaves))
        return leaves


class Wording(NamedTuple):
    """How to say that two structures differ: where each was met, and the remedy."""

    first: str
    second: str
    remedy: str

    def error(self, path: str, old: str, new: str) -> StructureError:
        return StructureError(
            f"{path} is {old} {self.first}, and {new} {self.second} (at {user_line()}).\n{self.remedy}"
        )


def _ties(leaves: Sequence[Any]) -> list[int]:
    seen: dict[int, int] = {}
    return [first_tied(leaf, position, seen) for position, leaf in enumerate(leaves)]


def _is_equal(old: Any, new: Any) -> bool:
    return type(new) is not TracedArray and type(old) is type(new) and np.all(old == new) is np.True_


def _shown(value: Any) -> str:
    if _varies(value, FREE):
        return str(Kind.of(value))
    return repr(value) if isinstance(value, str) else describe(value)


def _matched(treedef: TreeDef, value: Any, path: str, wording: Wording) -> Iterator[Any]:
    """The leaves of a structure in the order of `treedef`. The keys of a dict may come in any order."""
    if treedef is None:
        yield value
        return
    node, static, children = treedef
    is_alike = node_of(value) is node
    items = node.match(static, value) if is_alike else None
    if items is None or len(items) != len(children):
        length = f" of length {len(children)}" if node in (LIST, TUPLE) else ""
        raise wording.error(path, node.describe(static) + length, _shown(value))
    for position, (child, item) in enumerate(zip(children, items, strict=True)):
        yield from _matched(child, item, path + node.label(static, position), wording)
