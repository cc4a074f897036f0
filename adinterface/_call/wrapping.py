"""The arguments as `f` sees them on one run."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from adinterface._call.arguments import Argument, map_distinct
from adinterface._core.backend import Values
from adinterface._core.scope import (
    Scope,
    differentiating_bits,
    is_transformed,
    kind_of,
    request_cross_check,
    value_for,
)
from adinterface._core.traced import TracedArray, activity, copy_of, in_form, order_of, with_order
from adinterface._frontend.array.operands import as_proxy
from adinterface._libraries import CUPY, NUMPY, Library, Like, library_of, like_of
from adinterface._pytree.parameters import Parameters, is_numeric_array


def _for_raw_code(leaf: Any, library: Library | None, scope: Scope, nested: bool, private: bool) -> Any:
    backend, like = scope.backend, kind_of(leaf)
    if backend.owns(leaf) and not private and like.device == backend.device:
        assert library is not None
        if nested or not library.is_tracer(leaf):
            return backend.asarray(leaf)
    if library is not None and not nested:
        leaf = library.detach(leaf)
    return scope.present(backend.asarray(value_for(backend, leaf, copy=private or library is NUMPY)), like)


def _passive(scope: Scope, nested: bool, private: bool, leaf: Any) -> Any:
    """A leaf that is not differentiated. A write to a `private` one does not reach the original."""
    if not is_numeric_array(leaf) or issubclass(type(leaf), np.generic):
        return leaf
    library = library_of(leaf)
    if scope.style == "raw":
        return _for_raw_code(leaf, library, scope, nested or is_transformed(leaf), private)
    if library is None:
        if not private:
            return leaf
        copy = copy_of(leaf)
        scope.stands_for(copy, scope.like_of(leaf))
        return copy
    at_home = NUMPY if scope.backend.device == "cpu" else CUPY if scope.like.library is CUPY else None
    if scope.style == "plain" or library is at_home:
        return leaf if not private else np.array(leaf) if library is NUMPY else library.copy(leaf)
    is_cut_off = scope.backend.owns(leaf) and not (nested or is_transformed(leaf))
    traced = scope.constant(library.detach(leaf) if is_cut_off else leaf)
    in_form(traced, "array")
    scope.stands_for(traced, like_of(leaf))
    return traced


def wrap_x(
    x: Parameters,
    likes: Sequence[Like],
    values: Values,
    scope: Scope,
    nested: bool,
    is_followed: bool = False,
) -> Any:
    """`x`, with `values` for its differentiated leaves.

    `nested` says that its engine is already running, and `is_followed` that other leaves keep their graph.
    """
    if scope.style == "portable":
        bit, active = scope.bit if scope.differentiates else 0, []
        # Where only the framework's own transformation is running, this scope's bit stands for it.
        outer = differentiating_bits(scope.backend) if nested else scope.bit
        for value, like, leaf in zip(values, likes, x.leaves, strict=True):
            if type(leaf) is np.ndarray and not leaf.dtype.isnative:
                remedy = "Convert it first, as with .astype(float)."
                request_cross_check("got an x of swapped bytes in the usual order", remedy)
            shown = scope.present(value, like, bit | _activity(leaf, value, outer, scope))
            active.append(with_order(shown, order_of(leaf)))
    else:
        active = list(map(scope.present, values, likes))
    slots, flat = x.slots, x.flat
    if len(active) == len(slots):
        return flat.build(active)
    rest = [leaf for slot, leaf in zip(slots, flat.leaves, strict=True) if slot is None]
    rest = map_distinct(functools.partial(_passive, scope, nested or is_followed, True), rest)
    passive = map(as_proxy, rest) if scope.style == "portable" else iter(rest)
    return flat.build([next(passive) if slot is None else active[slot] for slot in slots])


def _activity(leaf: Any, value: Any, outer: int, scope: Scope) -> int:
    if type(leaf) is TracedArray:
        return activity(leaf)
    return outer if scope.backend.owns(leaf) and (library_of(value) or NUMPY).is_tracer(value) else 0


def wrap_constants(constants: Sequence[Argument], scope: Scope, nested: bool) -> list[Any]:
    """The constants, each as it was passed unless one of its arrays had to be converted."""
    change = functools.partial(_passive, scope, nested, False)
    return [constant.map(change) for constant in constants]
