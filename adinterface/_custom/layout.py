"""A structure with its arrays taken out, so that they can pass through a callback and be put back."""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adinterface import _primitives as p
from adinterface._call.tangents import fitting
from adinterface._core.traced import TracedArray, form_of, in_form, scope_of
from adinterface._frontend.array.operands import as_array, fresh
from adinterface._libraries import (
    CUPY,
    NUMPY,
    NUMPY_ARRAY,
    Array,
    Like,
    Spec,
    convert,
    is_floating,
    is_inexact,
    like_of,
)
from adinterface._pytree.parameters import Partition, is_differentiated, is_numeric_array, spec_of
from adinterface._pytree.walk import Flat

_VALUES = str | bytes | int | float | complex | type | enum.Enum | np.dtype | None


def _like(leaf: Any) -> Like:
    """The kind of ordinary object that opaque code gets for a leaf."""
    if type(leaf) is not TracedArray:
        return like_of(leaf)
    backend = scope_of(leaf).backend
    if backend.library == CUPY.name:
        return Like(CUPY, CUPY.placement_on(backend.device), "array")
    return Like(NUMPY, None, form_of(leaf))


def _copy(leaf: Any) -> Any:
    if not is_numeric_array(leaf):
        return leaf
    like = like_of(leaf)
    return like.make(like.library.detach(leaf))


def as_object(array: Array, like: Like) -> Any:
    """An array that nothing else holds as an object of the kind `like`, or if traced, as standing for one."""
    if type(array) is TracedArray:
        return in_form(fresh(array), "array" if array.shape else like.form)
    if like.form == "number":
        return array.item()
    return array if like is NUMPY_ARRAY else like.make(array, fresh=True)


def on_host(leaf: Any) -> Array:
    """An ordinary array or a number as a NumPy array. A traced array stays."""
    return leaf if type(leaf) in (np.ndarray, TracedArray) else convert(leaf, NUMPY, None)


def made_up(spec: Spec) -> Array:
    """An array at which to run an opaque function for the shapes of its results, where there are no values.

    Most functions accept its distinct, rising numbers between 0 and 1, or index 0. A square matrix is
    symmetric and positive definite.
    """
    shape, dtype = spec
    if not is_inexact(dtype):
        return np.full(shape, dtype.kind == "b", dtype)
    values = np.linspace(0.25, 0.75, math.prod(shape)).reshape(shape)
    if len(shape) > 1 and shape[-1] == shape[-2] > 1:
        values = (values + np.swapaxes(values, -1, -2)) / (8 * shape[-1]) + np.eye(shape[-1]) / 2
    return values.astype(dtype)


class HostArrays(Partition):
    """Where the arrays of a structure stand. Tied places count apart, so a rule gives partial derivatives.

    The differentiated leaves come first, unless it is `constant`, and then those that `passes` accepts. It
    keeps copies of the other leaves.

    Attributes:
        count: How many of them are differentiated.
        specs: The shape and dtype of each.
        is_loss: Whether the structure is just one real number.
    """

    def __init__(self, flat: Flat, passes: Callable[[Any], bool], *, constant: bool = False) -> None:
        leaves = flat.leaves
        varies = [not constant and is_differentiated(*pair) for pair in zip(leaves, flat.roles, strict=True)]
        places = [place for place, flag in enumerate(varies) if flag]
        self.count = len(places)
        places += [place for place, flag in enumerate(varies) if not flag and passes(leaves[place])]
        shell = Flat(None, flat.name)
        shell.treedef, shell.roles, shell.leaves = flat.treedef, flat.roles, leaves
        super().__init__(shell, places, ties=False)
        self.specs, self._likes = [*map(spec_of, self.leaves)], [*map(_like, self.leaves)]
        self._is_bare = flat.treedef is None and bool(places)
        self.is_loss = self._is_bare and not self.specs[0].shape and is_floating(self.specs[0].dtype)
        self._others = [place for place, slot in enumerate(self.slots) if slot is None]
        self.release()
        shell.leaves = [*map(_copy, shell.leaves)]

    def give_numpy(self) -> None:
        """Let `value` and `derivative` hold NumPy's arrays, whatever the structure held."""
        self._likes = [like if like.library is NUMPY else NUMPY_ARRAY for like in self._likes]

    def value(self, arrays: Sequence[Array]) -> Any:
        """The structure around these arrays, which nothing else may hold."""
        if self._is_bare:
            return as_object(arrays[0], self._likes[0])
        return self.flat.build(
            self.merged([*map(as_object, arrays, self._likes)], map(_copy, self.flat.leaves))
        )

    def derivative(self, arrays: Sequence[Array]) -> Any:
        """The tangent or the cotangent that has these arrays at the differentiated places."""
        if self._is_bare:
            return as_object(arrays[0], self._likes[0])
        return super().derivative(
            [*map(as_object, arrays, self._likes), *[None] * (len(self.leaves) - len(arrays))]
        )

    def read(self, tree: Any, name: str) -> list[Array]:
        """What another structure of this form, which is checked, has at the differentiated places."""
        if self._is_bare and type(tree) is np.ndarray and (tree.shape, tree.dtype) == self.specs[0]:
            return [tree]
        found, arrays = self.flat.match(tree, name), []
        for place, spec in zip(self.places[: self.count], self.specs, strict=False):
            leaf = fitting(found[place], spec, functools.partial(self.path_in, name, place))
            arrays.append(p.cast(as_array(on_host(leaf)), spec.dtype))
        return arrays

    def stranger(self) -> str | None:
        """The path of a leaf that is neither among the arrays nor a plain value, if there is one."""
        leaves = self.flat.leaves
        return next((self.flat.path(i) for i in self._others if not isinstance(leaves[i], _VALUES)), None)

    def arrays(self, tree: Any) -> list[Array] | None:
        """The arrays of a structure that differs from this one only in their values; else `None`."""
        if self._is_bare and type(tree) is np.ndarray:
            return [tree] if (tree.shape, tree.dtype) == self.specs[0] else None
        flat, own = Flat(tree, self.flat.name), self.flat
        if flat.treedef != own.treedef or [spec_of(flat.leaves[i]) for i in self.places] != self.specs:
            return None
        for place in self._others:
            leaf, known = flat.leaves[place], own.leaves[place]
            if type(leaf) is not type(known) or (isinstance(leaf, _VALUES) and leaf != known):
                return None
        return [on_host(flat.leaves[place]) for place in self.places]
