"""A structure's differentiated leaves as one real vector, and back."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from adinterface import _primitives as p
from adinterface._call.calculus import from_vector, real_parts, real_specs, size_of
from adinterface._call.tangents import fitting
from adinterface._core.traced import TracedArray
from adinterface._frontend.array.operands import as_array, fresh
from adinterface._frontend.array.views import with_shape
from adinterface._libraries import NUMPY, Array, Spec, convert, like_of
from adinterface._structure.nodes import STATIC
from adinterface._structure.parameters import Parameters, spec_of
from adinterface._structure.walk import Flat


class Packing:
    """The layout of an ordinary structure. Tied places count apart, so a rule gives partial derivatives.

    Attributes:
        places: Where the differentiated leaves stand.
        spec: The shape and dtype of the vector.
        vector: The structure's own values.
    """

    def __init__(self, flat: Flat) -> None:
        self._parameters = parameters = Parameters(flat)
        self.flat = flat
        self.places = [place for place, slot in enumerate(parameters.slots) if slot is not None]
        leaves = [flat.leaves[place] for place in self.places]
        self._specs = [spec_of(leaf) for leaf in leaves]
        self._likes = [like_of(leaf) for leaf in leaves]
        parts = real_specs(self._specs)
        wide = any(part.dtype.itemsize > 4 for part in parts)
        self.spec = Spec((size_of(parts),), np.dtype(np.float64 if wide else np.float32))
        self.vector = self.pack([convert(leaf, NUMPY, None) for leaf in leaves])

    def pack(self, leaves: Sequence[Any]) -> Array:
        """NumPy arrays or traced arrays, one for each of `places`, as a vector."""
        arrays = [p.cast(as_array(leaf), spec.dtype) for leaf, spec in zip(leaves, self._specs, strict=True)]
        parts = [with_shape(p.cast(part, self.spec.dtype), (part.size,)) for part in real_parts(arrays)]
        return p.concat(*parts, axis=0) if parts else np.zeros(*self.spec)

    def unpack(self, vector: Array) -> list[Any]:
        """The leaves in a vector: traced if it is, and otherwise of the kinds that the structure held."""
        leaves = []
        for array, like in zip(from_vector(vector, self._specs), self._likes, strict=True):
            if type(array) is TracedArray:
                array = fresh(array)
                array._form = "array" if array.shape else like.form
            leaves.append(array if type(array) is TracedArray else like.make(array))
        return leaves

    def _placed(self, leaves: Sequence[Any], others: list[Any]) -> list[Any]:
        for place, leaf in zip(self.places, leaves, strict=True):
            others[place] = leaf
        return others

    def build(self, leaves: Sequence[Any]) -> Any:
        """The structure with other leaves at `places`."""
        return self.flat.build(self._placed(leaves, self.flat.leaves.copy()))

    def value(self, vector: Array | None = None) -> Any:
        """The structure that a vector holds; by default, a copy of the original."""
        return self.build(self.unpack(self.vector if vector is None else vector))

    def derivative(self, vector: Array) -> Any:
        """The tangent or cotangent that a vector holds."""
        pairs = zip(self.flat.leaves, self.flat.roles, strict=True)
        others = [leaf if role == STATIC else None for leaf, role in pairs]
        return self.flat.build_derivative(self._placed(self.unpack(vector), others))

    def read(self, tree: Any, name: str) -> Array:
        """The vector of another structure of this form, which is checked."""
        found, leaves = self.flat.match(tree, name), []
        for place, spec in zip(self.places, self._specs, strict=True):
            leaf = fitting(found[place], spec, functools.partial(self._parameters.path_in, name, place))
            leaves.append(leaf if type(leaf) is TracedArray else convert(leaf, NUMPY, None))
        return self.pack(leaves)
