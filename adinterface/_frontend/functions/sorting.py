"""Sorting and searching. A sort is a stable order and a gather, so equal entries keep their places."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from adinterface import _primitives as p
from adinterface._core.checks import check
from adinterface._core.decisions import decided, note_kink
from adinterface._core.traced import TracedArray, activity, scope_of
from adinterface._frontend.array.axes import permute, pick, pick_along, unpermute
from adinterface._frontend.array.operands import as_array, fresh, promote
from adinterface._frontend.array.registry import borrow, computes, implements, where_offered
from adinterface._frontend.array.views import laid_out_as
from adinterface._frontend.functions.creation import as_real
from adinterface._frontend.functions.host_callbacks import broadcasting
from adinterface._frontend.functions.shaping import on_axis
from adinterface._ir.callback import HostCallback
from adinterface._libraries import Array, Shape, Spec
from adinterface._primitives.elementwise import BOOL
from adinterface._primitives.reductions import INDEX


def _order(x: Array, axis: int, descending: bool | None = False) -> Array:
    if descending:  # NaN stays last, and equal entries stay in their order.
        x = ~x if x.dtype.kind in "biu" else -x
    if x.dtype.kind == "c":
        return lexsort((p.imag(x), p.real(x), np.isnan(x)), axis)
    moved = (*(i for i in range(x.ndim) if i != axis), axis)
    lines = permute(p.cast(x, np.dtype(np.int8)) if x.dtype == BOOL else x, moved)
    note_kink(lines, lines, order := p.argsort(lines), _has_ties)
    return unpermute(order, moved)


def _has_ties(x: Array, order: Array, axis: int = -1) -> Array:
    lines = np.moveaxis(pick_along(x, order, axis % x.ndim), axis, 0)
    return np.any(lines[1:] == lines[:-1])


@functools.partial(broadcasting, [0])
def _numpys_order(shape: Shape, _: object, axis: int) -> HostCallback:
    return HostCallback("argsort", [Spec(shape, INDEX)], lambda x: [np.argsort(x, axis)])


def _may_be_constant(x: Array) -> bool:
    return type(x) is TracedArray and not activity(x) and scope_of(x).backend.device == "cpu"


def _require_kind(kind: str | None, stable: bool | None) -> None:
    """Every kind of sort may give the stable order; NumPy judges whether the arguments name one."""
    np.sort(np.empty(0), kind=kind, stable=stable)  # type: ignore[arg-type]


@implements(np.argsort)
def argsort(
    a: Array,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    stable: bool | None = None,
    descending: bool | None = None,
) -> Array:
    _require_kind(kind, stable)
    x, axis = on_axis(a, axis, takes_scalar=True)
    order = _order(x, axis, descending)
    # A constant is traced only when it is prepared, so it needs the order that NumPy gives it otherwise.
    is_open = kind in (None, "quicksort") and not stable and not descending
    if is_open and _may_be_constant(x) and decided(_has_ties(x, order, axis)):
        return _numpys_order(x, axis=axis - x.ndim)[0]
    return order


@implements(np.sort)
def sort(
    a: Array,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    stable: bool | None = None,
    descending: bool | None = None,
) -> Array:
    _require_kind(kind, stable)
    x, axis = on_axis(a, axis)
    return laid_out_as(x, pick_along(x, _order(x, axis, descending), axis))


@implements(np.lexsort)
def lexsort(keys: Any, axis: int = -1) -> Array:
    first, *rest = [as_array(key) for key in keys]
    if any(key.shape != first.shape for key in rest):
        raise ValueError("all keys need to be the same shape")
    if not first.shape:
        return np.intp(0)
    axis = normalize_axis_index(axis, first.ndim)
    order = _order(first, axis)
    for key in rest:
        order = pick_along(order, _order(pick_along(key, order, axis), axis), axis)
    return order


@implements(np.argpartition)
def argpartition(a: Array, kth: Any, axis: int | None = -1, *, descending: bool | None = None) -> Array:
    x, axis = on_axis(a, axis, takes_scalar=True)
    size, kth = x.shape[axis], as_array(kth)
    if kth.dtype.kind not in "iu":
        raise TypeError("Partition index must be integer")
    check((kth >= -size) & (kth < size), lambda: ValueError(f"kth out of bounds ({size})"))
    # NumPy leaves the order within each part open, and a full sort is one such order.
    return _order(x, axis, descending)


@implements(np.partition)
def partition(a: Array, kth: Any, axis: int | None = -1, *, descending: bool | None = None) -> Array:
    x, axis = on_axis(a, axis)
    return pick_along(x, argpartition(x, kth, axis, descending=descending), axis)


@implements(*where_offered("top_k"))
def top_k(
    a: Array, k: int, *, axis: int | None = -1, mode: str = "largest", sorted: bool = True
) -> tuple[Array, Array]:
    x, axis = on_axis(a, axis)
    if mode not in ("largest", "smallest"):
        raise ValueError(f'mode must be "largest" or "smallest", not {mode!r}.')
    if k < 0 or (x.size and k > x.shape[axis]):
        raise ValueError(f"k must lie between 0 and {x.shape[axis]}, not at {k}.")
    order = fresh(_order(x, axis, mode == "largest")[(slice(None),) * axis + (slice(k),)])
    return pick_along(x, order, axis), order


def _precedes(a: Array, b: Array) -> Array:
    return a < b if a.dtype.kind in "biu" else (a < b) | (np.isnan(b) & ~np.isnan(a))


@computes(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Array:
    if side not in ("left", "right"):
        raise ValueError(f"search side must be 'left' or 'right' (got {side!r})")
    table, values = promote(a, v, weak=False)
    if table.ndim != 1:
        raise ValueError(f"searchsorted needs a one-dimensional array, not one of shape {table.shape}")
    if sorter is not None:
        table = np.take(table, as_array(sorter))
    # A binary search whose steps do not depend on the values, so that it compiles.
    size, low = len(table), np.zeros_like(values, INDEX)
    while size:
        half = max(size // 2, 1)
        probe = pick(table, low + (half - 1))
        passed = _precedes(probe, values) if side == "left" else ~_precedes(values, probe)
        low, size = np.where(passed, low + half, low), size - half
    return low


@computes(np.digitize)
def digitize(x: Array, bins: Array, right: bool = False) -> Array:
    side = "left" if right else "right"
    rises = np.all(bins[1:] >= bins[:-1])
    check(
        rises | np.all(bins[1:] <= bins[:-1]),
        lambda: ValueError("bins must be monotonically increasing or decreasing"),
    )
    found = searchsorted(np.where(rises, bins, bins[::-1]), as_real(x, "np.digitize"), side)
    return np.where(rises, found, len(bins) - found)


@implements(np.isin)
def isin(element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False) -> Array:
    x, table = promote(element, test_elements, weak=False)
    if not table.size:
        return np.full_like(x, invert, BOOL)
    table = sort(table, None)
    found = pick(table, np.minimum(searchsorted(table, x), len(table) - 1)) == x
    return ~found if invert else found


borrow(np, "sort_complex", array=lambda a, copy: fresh(as_array(a)))
