"""Which leaves of a structure are differentiated, and which of them are tied."""

from __future__ import annotations

from typing import Any

import numpy as np

from adinterface._compat.collector import held_by
from adinterface._core.errors import StructureError
from adinterface._core.scope import current, kind_of
from adinterface._core.traced import TracedArray, activity, bare, in_form, scope_of
from adinterface._libraries import NUMPY, DType, Like, Spec, is_inexact, library_of
from adinterface._pytree.nodes import ARRAYS_ONLY, FREE
from adinterface._pytree.partition import Partition
from adinterface._pytree.walk import Flat, describe


def dtype_of(leaf: Any) -> DType | None:
    """The dtype of an array of any kind; `None` for anything else."""
    if type(leaf) is np.ndarray:
        return leaf.dtype
    if type(leaf) is TracedArray:
        dtype: DType = bare(leaf).dtype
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
