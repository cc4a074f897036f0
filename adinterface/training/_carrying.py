"""State that one step hands to the next, in a form that lets the same program serve them both."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from adinterface._core.scope import kind_of
from adinterface._core.traced import TracedArray
from adinterface._frontend.array.operands import fresh
from adinterface._libraries import library_of
from adinterface._pytree.parameters import as_kind, is_numeric_array, spec_of
from adinterface._pytree.walk import Flat
from adinterface.training._gradients import array_like


def own_copy(leaf: Any) -> Any:
    if not is_numeric_array(leaf) or kind_of(leaf).form != "array":
        return leaf
    library = library_of(leaf)
    return as_kind(fresh(leaf) if library is None else library.copy(leaf), kind_of(leaf), fresh=True)


def _carried(new: Any, old: Any) -> Any:
    """A leaf of the new state, as a 0-d array where a scalar would make the next step compile anew."""
    if type(new) is int:
        return np.array(new) if type(old) is int and new != old else new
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
