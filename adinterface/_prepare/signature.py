"""The form of a call's arguments: everything but the values that compiled code takes as inputs."""

from __future__ import annotations

import enum
import functools
import types
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from adinterface._libraries import NUMPY, library_of
from adinterface._structure.nodes import FREE, TUPLE
from adinterface._structure.parameters import is_numeric_array
from adinterface._structure.walk import Flat, node_of

_FLOATS = float, complex, np.inexact


class Signature(Flat):
    """The arguments of a prepared call, taken apart.

    Attributes:
        key: Equal for two calls that one compiled program can serve, if their `floats` allow.
        inputs: The places of the leaves that are inputs, with a tied array once.
        ties: `(place, first place)` for each later place of a tied array.
        floats: The places of the floats that are not differentiated. Each is fixed until it changes.
        constants: The place where the constants begin.
    """

    __slots__ = "constants", "floats", "inputs", "key", "ties"

    def __init__(self, args: Sequence[Any], varying: int) -> None:
        """`varying` is the number of arguments before the constants."""
        self.name, self._open_all = "arguments", True
        self.leaves, self.roles, self.modules = [], [], []
        self.inputs: list[int] = []
        self.ties: list[tuple[int, int]] = []
        self.floats: list[int] = []
        leaves, inputs, skeletons = self.leaves, self.inputs, []
        key: list[Any] = []
        seen: dict[int, int] = {}
        for number, argument in enumerate(args):
            if 0 < number <= varying:
                seen = {}  # Nothing is tied between x, the tangent and the constants.
            start = len(leaves)
            skeletons.append(self.walk(argument, FREE, 0))
            if number < varying:
                self.constants = len(leaves)
            for place in range(start, len(leaves)):
                leaf = leaves[place]
                if type(leaf) is np.ndarray and leaf.dtype.kind in "fiubc":
                    first = seen.setdefault(id(leaf), place)
                    key.append((leaf.shape, leaf.dtype, first))
                elif (first := self._other(place, number, varying, key, seen)) < 0:
                    continue
                if first == place:
                    inputs.append(place)
                else:
                    self.ties.append((place, first))
        self.skeleton = TUPLE, None, tuple(skeletons)
        self.key = key, skeletons

    def _other(self, place: int, number: int, varying: int, key: list[Any], seen: dict[int, int]) -> int:
        """Describe a leaf that is not a NumPy array. Returns its first place if it is an input, or -1."""
        leaf = self.leaves[place]
        if 0 < number < varying and type(leaf) is int:
            leaf = self.leaves[place] = float(leaf)
        if isinstance(leaf, _FLOATS):
            key.append(type(leaf))
            if number < varying and self.roles[place] == FREE:
                return place
            self.floats.append(place)
            return -1
        library = library_of(leaf)
        if library is None or (
            library is NUMPY and (isinstance(leaf, np.generic) or not is_numeric_array(leaf))
        ):
            key.append((type(leaf), leaf if _is_value(leaf) else None))
            return -1
        first = seen.setdefault(id(leaf), place) if library.mutable else place
        key.append((leaf.shape, leaf.dtype, library.placement(leaf), first))
        return first

    def stateful(self) -> Iterator[str]:
        """The types of the leaves that may change without the key showing it."""
        for leaf in self.leaves:
            if not (is_numeric_array(leaf) or _is_value(leaf)):
                yield type(getattr(leaf, "__self__", leaf)).__name__


def _is_value(leaf: Any) -> bool:
    """Whether equality tells all that `f` can learn from a leaf, leaving aside what a function closes over."""
    if leaf is None or isinstance(leaf, int | str | type | enum.Enum | types.FunctionType | types.ModuleType):
        return True
    if isinstance(leaf, types.MethodType | types.BuiltinMethodType):
        owner = leaf.__self__
        return not _is_random_or_iterator(owner) and (node_of(owner) is not None or _is_value(owner))
    if _is_random_or_iterator(leaf):
        return False
    if (
        isinstance(leaf, slice | functools.partial)
        or leaf is Ellipsis
        or type(leaf) is object
        or callable(leaf)
    ):
        return True
    if (node := node_of(leaf)) is not None:
        return not node.split(leaf)[0]
    return type(leaf).__hash__ not in (None, object.__hash__)


def _is_random_or_iterator(value: Any) -> bool:
    return hasattr(value, "__next__") or type(value).__module__.startswith(("random", "numpy.random"))
