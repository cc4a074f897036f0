"""What `f` returned: its arrays as a backend's values, and the way back to the user's objects."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from adinterface._core.backend import Value
from adinterface._core.errors import StructureError
from adinterface._core.scope import Scope, differentiating_bits, value_for
from adinterface._core.traced import TracedArray, activity, scope_of
from adinterface._frontend.array.operands import is_traced_sparse, operand
from adinterface._libraries import NUMBER, Like, library_of, like_of
from adinterface._pytree.parameters import Parameters, Partition
from adinterface._pytree.walk import Flat


class Origin(NamedTuple):
    """What a returned array should become, and which differentiations it depends on."""

    like: Like
    active: int


def _is_traced(leaf: Any, scope: Scope) -> bool:
    if type(leaf) is TracedArray:
        return scope_of(leaf).backend.engine == scope.backend.engine or not scope_of(leaf).alive
    return scope.backend.owns(leaf)


def _origin(leaf: Any, scope: Scope) -> Origin:
    if type(leaf) is TracedArray:
        return Origin(scope.like_of(leaf), activity(leaf))
    if scope.backend.owns(leaf):
        return Origin(scope.like_of(leaf), differentiating_bits(scope.backend))
    is_own_kind = scope.style == "plain" and scope.like is not NUMBER
    return Origin(like_of(leaf) if is_own_kind else scope.like, 0)


def is_foreign_array(leaf: Any) -> bool:
    """Whether a leaf is an array of a kind that no backend knows, such as a `Series` or a quantity."""
    cls = type(leaf)
    return cls is not TracedArray and library_of(leaf) is None and hasattr(cls, "__array__")


def gathered(result: Any, name: str) -> Flat:
    """What `f` returned, with the traced numbers of each object array or pandas object as one array."""
    flat = Flat(result, name)
    for place, leaf in enumerate(flat.leaves):
        if type(leaf) is TracedArray:
            continue
        is_wrapper = is_foreign_array(leaf) or is_traced_sparse(leaf)
        if is_wrapper and TracedArray in map(type, getattr(leaf, "__dict__", {}).values()):
            raise StructureError(
                f"{flat.path(place)} is a {type(leaf).__name__} around a traced array, which cannot leave "
                "f.\nReturn its numbers, as with .magnitude or .data."
            )
        has_array = isinstance(leaf, np.ndarray) or hasattr(leaf, "__pandas_priority__")
        array = np.asarray(leaf) if is_wrapper and has_array else leaf
        if type(array) is np.ndarray and array.dtype.kind == "O" and TracedArray in map(type, array.flat):
            flat.leaves[place] = operand(array)
    return flat


def _read(part: Partition | None, scope: Scope, *, copy: bool) -> tuple[list[Value], list[Origin]]:
    values, origins = [], []
    for leaf in part.leaves if part else ():
        values.append(value_for(scope.backend, leaf, copy=copy))
        origins.append(_origin(leaf, scope))
    return values, origins


class Output:
    """A structure that `f` returned, read while `scope` is running.

    Attributes:
        parameters: Its differentiated leaves, if it is a result to differentiate.
        values, shapes, origins: The value, the shape and the origin of each of those.
        extras, extra_origins: The same for its other traced leaves.
    """

    def __init__(self, tree: Any, name: str, scope: Scope, *, differentiated: bool) -> None:
        self.flat = flat = gathered(tree, name)
        self.parameters = Parameters(flat) if differentiated else None
        self.values, self.origins = _read(self.parameters, scope, copy=scope.style != "raw")
        self.shapes = [tuple(value.shape) for value in self.values]
        slots = self.parameters.slots if self.parameters else [None] * len(flat.leaves)
        traced, self._plain_at = [], []
        for place, leaf in enumerate(flat.leaves):
            if slots[place] is not None:
                continue
            if _is_traced(leaf, scope):
                traced.append(place)
            elif (library := library_of(leaf)) and library.mutable and not isinstance(leaf, np.generic):
                self._plain_at.append(place)
        self._others = others = Partition(flat, traced, ties=True)
        self.extras, self.extra_origins = _read(others, scope, copy=False)
        if traced:
            others.release()

    def release(self) -> tuple[list[Value], list[Value]]:
        """Give up `values` and `extras`, since JAX takes a tracer that outlives its trace for a leak."""
        released, self.values, self.extras = (self.values, self.extras), [], []
        if self.parameters is not None:
            self.parameters.release()
        return released

    def leaves_with(self, extras: Sequence[Any]) -> list[Any]:
        """Its leaves, with the finished `extras` in their places and a copy of each ordinary array."""
        leaves = self._others.merged(extras)
        if self._plain_at:
            copies = {
                id(leaves[place]): like_of(leaves[place]).make(leaves[place]) for place in self._plain_at
            }
            for place in self._plain_at:
                leaves[place] = copies[id(leaves[place])]
        return leaves
