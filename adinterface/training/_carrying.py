"""State that one step hands to the next, in a form that lets the same program serve them both."""

from __future__ import annotations

import copy
import operator
import random
from typing import Any

import numpy as np

from adinterface._core.scope import current, kind_of
from adinterface._core.traced import TracedArray
from adinterface._frontend.array.operands import fresh
from adinterface._libraries import library_of
from adinterface._libraries.torch import is_generator
from adinterface._pytree.parameters import as_kind, is_numeric_array, spec_of
from adinterface._pytree.walk import Flat
from adinterface.training._gradients import array_like

_GENERATORS = np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random


def own_copy(leaf: Any) -> Any:
    if not is_numeric_array(leaf) or kind_of(leaf).form != "array":
        return leaf
    library = library_of(leaf)
    return as_kind(fresh(leaf) if library is None else library.copy(leaf), kind_of(leaf), fresh=True)


def with_own_streams(state: Any) -> Any:
    """A state whose random generators are copies, so that a step advances only those that it returns."""
    flat = Flat(state, "state")
    streams = [leaf for leaf in flat.leaves if isinstance(leaf, _GENERATORS) or is_generator(leaf)]
    copies = dict(zip(map(id, streams), copy.deepcopy(streams), strict=True)) if streams else {}
    return flat.build([copies.get(id(leaf), leaf) for leaf in flat.leaves]) if copies else state


def _has_room(new: int, old: int, limit: int) -> bool:
    """Whether an integer moves so slowly that it will stay far below `limit` in the next step."""
    growth = -(-abs(new) // max(abs(old), 1))
    return abs(new) * growth**4 < limit and min(abs(new), abs(new - old)) < 2**31


def with_exact_integers(state: Any, old: Any, paths: set[str]) -> Any:
    """A new state in which an array that stands for a Python integer is one again before it can wrap.

    `paths` are those that have held Python integers in this run, and is added to.
    """
    before = Flat(old, "state")
    if current() is not None or not (paths or int in map(type, before.leaves)):
        return state
    values = dict(zip(before.paths(), before.leaves, strict=True))
    paths |= {path for path, leaf in values.items() if type(leaf) is int}
    new, exact = Flat(state, "state"), {}
    for place, (path, leaf) in enumerate(zip(new.paths(), new.leaves, strict=True)):
        if path in paths and all(map(_is_integer, (leaf, values.get(path)))) and type(leaf) is not int:
            limit = np.iinfo(spec_of(leaf).dtype).max // 2
            if not _has_room(int(leaf), int(values[path]), limit):
                exact[place] = int(leaf)
    return new.build([exact.get(place, leaf) for place, leaf in enumerate(new.leaves)]) if exact else state


def _is_integer(leaf: Any) -> bool:
    return type(leaf) is int or (
        is_numeric_array(leaf) and not leaf.shape and spec_of(leaf).dtype.kind == "i"
    )


def _carried(new: Any, old: Any) -> Any:
    """A leaf of the new state, as a 0-d array where a scalar would make the next step compile anew."""
    if type(new) is int:
        return np.array(new) if type(old) is int and new != old and _has_room(new, old, 2**62) else new
    if not is_numeric_array(new) or new.shape:
        return new
    was_array = is_numeric_array(old) and kind_of(old).form == "array"
    if not was_array and spec_of(new).dtype.kind not in "iu":
        return new
    like = kind_of(old) if was_array and not old.shape else array_like(new)
    return as_kind(fresh(new) if type(new) is TracedArray else new, like)


def next_state(state: Any, old: Flat) -> Any:
    new, before = Flat(state, old.name), dict(zip(old.paths(), old.leaves, strict=True))
    leaves = [_carried(leaf, before.get(path)) for path, leaf in zip(new.paths(), new.leaves, strict=True)]
    return state if all(map(operator.is_, leaves, new.leaves)) else new.build(leaves)
