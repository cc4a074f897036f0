"""Which leaves of a structure are differentiated, and which of them are tied."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from adinterface._compat.collector import held_by
from adinterface._core.errors import StructureError
from adinterface._core.scope import current, kind_of
from adinterface._core.traced import TracedArray, activity, bare, in_form, scope_of
from adinterface._libraries import NUMPY, DType, Like, Spec, is_inexact, library_of
from adinterface._pytree.nodes import ARRAYS_ONLY, FREE, STATIC
from adinterface._pytree.walk import Flat, describe


def dtype_of(leaf: Any) -> DType | None:
    """The dtype of an array of any kind; `None` for anything else."""
    if (is_numpys := type(leaf) is np.ndarray) or type(leaf) is TracedArray:
        dtype: DType = (leaf if is_numpys else bare(leaf)).dtype
        return dtype
    library = library_of(leaf)
    return None if library is None else library.dtype(leaf)


def spec_of(leaf: Any) -> Spec:
    """The shape and dtype of an array or a number."""
    dtype = dtype_of(leaf)
    return Spec((), np.asarray(leaf).dtype) if dtype is None else Spec(tuple(bare(leaf).shape), dtype)


def is_numeric_array(leaf: Any) -> bool:
    dtype = dtype_of(leaf)
    return dtype is not None and (dtype.kind in "biufc" or (dtype.kind == "V" and not dtype.fields))


def is_differentiated(leaf: Any, role: int = FREE) -> bool:
    if role > ARRAYS_ONLY:
        return False
    dtype = dtype_of(leaf)
    if dtype is None:
        return role == FREE and isinstance(leaf, float | complex)
    return is_inexact(dtype) and not (role == ARRAYS_ONLY and kind_of(leaf).form == "number")


def as_kind(array: Any, like: Like, *, fresh: bool = False) -> Any:
    """A computed array as an object of the kind `like` or, if it is traced, as standing for one.

    A traced array must be one that nothing else refers to.
    """
    scope = current()
    if type(array) is TracedArray:
        in_form(array, "array" if array.shape else like.form_for(array.dtype))
        (scope or scope_of(array)).stands_for(array, like)
    elif scope is not None and scope.style == "raw" and scope.backend.owns(array):
        scope.stands_for(array, like)
    elif not (library_of(array) or NUMPY).is_tracer(array):
        return like.make(array, fresh=fresh)
    return array


def at_rest(leaf: Any) -> Any:
    """A module's parameter without the gradient that it requires, unless an operator is following it."""
    library = library_of(leaf)
    return leaf if library is None or current() is not None else library.detach(leaf)


def _is_odd(array: Any) -> bool:
    return library_of(array) is None or array.dtype.kind in "OV"


def _refuse_odd_array(leaf: Any, path: str) -> None:
    if isinstance(leaf, np.ma.MaskedArray):
        raise StructureError(
            f"{path} is a masked array, whose mask a derivative would ignore.\n"
            f"Pass {path}.filled(0.0), or apply the mask inside f."
        )
    if library_of(leaf) is None:
        raise StructureError(
            f"{path} is of type {type(leaf).__name__}, whose operations differ from an array's.\n"
            f"Pass np.asarray({path})."
        )
    raise StructureError(
        f"{path} is an array of objects or records.\nPass {path}.astype(float), or its arrays in a list."
    )


def _hides_derivative(leaf: Any) -> bool:
    if dtype_of(leaf) is not None:
        return False
    found = next((value for value in held_by(leaf) if type(value) is TracedArray), None)
    return found is not None and bool(activity(found))


def can_tie(leaf: Any) -> bool:
    """Whether a leaf is, or stands for, a mutable array. Anything else is a value, with no identity."""
    if type(leaf) is np.ndarray:
        return True
    like = kind_of(leaf)
    return like.library.mutable and (like.form == "array" or bool(getattr(leaf, "shape", ())))


def first_tied(leaf: Any, position: int, seen: dict[int, int]) -> int:
    """The position at which a leaf was first seen if it is tied, and otherwise `position`."""
    first = seen.setdefault(id(leaf), position)
    return first if first == position or can_tie(leaf) else position


class Partition:
    """A pytree with some leaves taken out, so that they can go through a flat function and be put back.

    The treedef and the other leaves stay in `flat`.

    Attributes:
        leaves: Those taken out.
        slots: For each place in `flat`, the position of its leaf in `leaves`, or `None`.
        places: For each of `leaves`, the first place where it stands.
    """

    __slots__ = "flat", "leaves", "places", "slots"

    def __init__(self, flat: Flat, places: Iterable[int], *, ties: bool) -> None:
        """It takes the leaves at `places`, in that order.

        With `ties`, an array in two places is taken once.
        """
        self.flat = flat
        self.leaves: list[Any] = []
        self.slots: list[int | None] = [None] * len(flat.leaves)
        self.places: list[int] = []
        seen: dict[int, int] = {}
        for place in places:
            leaf, new = flat.leaves[place], len(self.leaves)
            self.slots[place] = slot = first_tied(leaf, new, seen) if ties else new
            if slot == new:
                self.leaves.append(leaf)
                self.places.append(place)

    def release(self) -> None:
        """Keep none of the leaves taken out."""
        self.leaves = [None] * len(self.leaves)
        self.flat.leaves = self.merged(self.leaves)

    def merged(self, leaves: Sequence[Any], others: Iterable[Any] | None = None) -> list[Any]:
        """A leaf for every place: one of `leaves` where one was taken out, and elsewhere that of `others`."""
        pairs = zip(self.slots, self.flat.leaves if others is None else others, strict=True)
        return [old if slot is None else leaves[slot] for slot, old in pairs]

    def replace(self, leaves: Sequence[Any]) -> Any:
        """The pytree with these in the place of those taken out, and the others as they are."""
        return self.flat.build(self.merged(leaves))

    def derivative(self, leaves: Sequence[Any]) -> Any:
        """`replace`, for a derivative: the other leaves are `None`, but for static fields."""
        flat = self.flat
        others = [old if role == STATIC else None for old, role in zip(flat.leaves, flat.roles, strict=True)]
        return flat.build_derivative(self.merged(leaves, others))

    def path(self, slot: int) -> str:
        return self.flat.path(self.places[slot])

    def path_in(self, name: str, place: int) -> str:
        """The path of a place in another pytree of this form."""
        return name + self.flat.path(place).removeprefix(self.flat.name)


class Parameters(Partition):
    """The differentiated leaves of a pytree, with a tied array once."""

    __slots__ = ()

    def __init__(self, flat: Flat) -> None:
        places = []
        for place, (leaf, role) in enumerate(zip(flat.leaves, flat.roles, strict=True)):
            if is_differentiated(leaf, role):
                places.append(place)
            elif role <= ARRAYS_ONLY and issubclass(type(leaf), np.ndarray) and _is_odd(leaf):
                _refuse_odd_array(leaf, flat.path(place))
            elif role == FREE and flat.name == "y" and _hides_derivative(leaf):
                raise StructureError(
                    f"{flat.path(place)} is {describe(leaf)} around a traced array, which cannot leave f.\n"
                    "Return its numbers, or describe the type with ad.tree.register."
                )
        super().__init__(flat, places, ties=True)

    @classmethod
    def of(cls, tree: Any, name: str = "x") -> Parameters:
        return cls(Flat(tree, name, varies=True))

    def inner_path(self, place: int) -> str:
        """The path of a place without its root, as users see it: `layers[1].w`."""
        return self.path_in("", place).removeprefix(".")

    def paths(self) -> list[str]:
        """The inner path of each of `leaves`."""
        return [self.inner_path(place) for place in self.places]

    def match(self, other: Any, name: str) -> list[list[tuple[int, Any]]]:
        """For each differentiated leaf, `(place, what other holds there)` at each place where it stands."""
        found: list[list[tuple[int, Any]]] = [[] for _ in self.leaves]
        for place, (slot, value) in enumerate(zip(self.slots, self.flat.match(other, name), strict=True)):
            if slot is not None:
                found[slot].append((place, value))
        return found
