"""Structures as vectors of real coordinates. This is the suite's only use of the facade's walker."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from adinterface._pytree.parameters import Parameters
from adinterface._pytree.walk import Flat

__all__ = ["Coordinates", "Flat", "Vector", "copied", "is_array", "like", "map_leaves", "untied"]

Vector: TypeAlias = np.ndarray[Any, np.dtype[np.float64]]


def is_array(leaf: object) -> bool:
    return type(leaf) is np.ndarray and leaf.dtype.kind in "biufc"


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """`tree` with `function` of every leaf, differentiated or not. One object gives one result."""
    flat = Flat(tree)
    mapped = {id(leaf): leaf for leaf in flat.leaves}
    mapped = {key: function(leaf) for key, leaf in mapped.items()}
    return flat.build([mapped[id(leaf)] for leaf in flat.leaves])


def copied(leaf: Any, dtype: Any = None) -> Any:
    """A copy of an array that keeps its order in memory, its reversed axes and its write protection."""
    if not is_array(leaf):
        return leaf
    flips: Any = (*(slice(None, None, -1 if stride < 0 else 1) for stride in leaf.strides), ...)
    copy = np.array(leaf[flips], dtype, order="K")[flips]
    copy.flags.writeable = leaf.flags.writeable
    return copy


def untied(tree: Any) -> Any:
    flat = Flat(tree)
    return flat.build([copied(leaf) for leaf in flat.leaves])


def like(leaf: Any, values: Any) -> Any:
    """`values` as the kind of object that `leaf` is, in its dtype."""
    if isinstance(leaf, np.ndarray):
        return np.array(values, leaf.dtype)
    return type(leaf)(np.asarray(values).item())


class Coordinates:
    """The differentiated leaves of a structure, as one float64 vector.

    A complex leaf contributes its real parts and then its imaginary parts.
    """

    def __init__(self, tree: Any, name: str) -> None:
        self.parameters = Parameters.of(tree, name)
        self.leaves = self.parameters.leaves
        self.is_complex = [np.iscomplexobj(leaf) for leaf in self.leaves]
        sizes = [np.size(leaf) * (1 + c) for leaf, c in zip(self.leaves, self.is_complex, strict=True)]
        self.spans = [slice(*edges) for edges in itertools.pairwise([0, *itertools.accumulate(sizes)])]
        self.size = sum(sizes)

    def join(self, leaves: Sequence[Any]) -> Vector:
        parts = [np.zeros(0)]
        for leaf, is_complex in zip(leaves, self.is_complex, strict=True):
            values = np.ravel(leaf)
            parts += [values.real, values.imag] if is_complex else [values]
        return np.concatenate(parts, dtype=np.float64)

    def leaves_of(self, tree: Any) -> list[Any]:
        """What a structure of this very form holds at the differentiated places."""
        leaves = Flat(tree).leaves
        return [leaves[place] for place in self.parameters.places]

    def match(self, tree: Any, name: str) -> list[Any]:
        """What a derivative, as a person wrote it, holds at the differentiated places."""
        return [found[0][1] for found in self.parameters.match(tree, name)]

    def part(self, slot: int, array: Any) -> Any:
        """One leaf's share of the last axis, in the leaf's shape, and complex if the leaf is."""
        values = array[..., self.spans[slot]]
        if self.is_complex[slot]:
            real, imaginary = np.split(values, 2, axis=-1)
            values = real + 1j * imaginary
        return values.reshape(array.shape[:-1] + np.shape(self.leaves[slot]))

    def split(self, vector: Vector) -> list[Any]:
        return [like(leaf, self.part(slot, vector)) for slot, leaf in enumerate(self.leaves)]

    def point(self, vector: Vector) -> Any:
        return self.parameters.replace(self.split(vector))

    def tangent(self, vector: Vector) -> Any:
        return self.parameters.derivative(self.split(vector))
