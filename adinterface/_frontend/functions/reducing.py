"""NumPy's reductions and scans, and their forms that skip NaNs."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from adinterface import _primitives as p
from adinterface._core.checks import check
from adinterface._core.decisions import is_shared, note_kink
from adinterface._frontend.array import ufunc_methods
from adinterface._frontend.array.axes import reduced_shape
from adinterface._frontend.array.operands import fresh
from adinterface._frontend.array.registry import borrow, computes, implements, where_offered
from adinterface._frontend.array.ufunc_methods import axes_of
from adinterface._frontend.array.views import with_shape
from adinterface._frontend.functions.shaping import on_axis
from adinterface._libraries import Array, Shape, is_inexact
from adinterface._primitives.elementwise import BOOL


def reduce(primitive: p.Primitive, x: Array, axes: Shape, keepdims: bool) -> Array:
    """Apply a reducing primitive, over any number of axes."""
    if not axes:
        return fresh(x)
    result = primitive(x, axes=axes)
    if primitive is p.max or primitive is p.min:
        note_kink(result, x, result, is_shared)
    return result if keepdims else p.reshape(result, shape=reduced_shape(x.shape, axes, False))


def without_nan(x: Array, number: float) -> Array:
    """`x` with a number for each NaN. That comes before any arithmetic, so the derivative there is zero."""
    return np.where(np.isnan(x), number, x) if is_inexact(x.dtype) else x


def _with_identity(function: Callable[..., Array], ufunc: Any) -> Callable[..., Array]:
    @functools.wraps(function)
    def skipping(a: Array, *args: Any, **keywords: Any) -> Array:
        return function(without_nan(a, ufunc.identity), *args, **keywords)

    return skipping


def _totals(name: str, ufunc: Any) -> Callable[..., Array]:
    """Declare `sum` or `prod` and its scan, each with its form that skips NaNs."""

    def total(
        a: Array,
        axis: Any = None,
        dtype: Any = None,
        *,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Array:
        is_plain = dtype is None and initial is None and where is True
        if is_plain and ufunc is np.add and a.dtype.kind not in "biu":
            return reduce(p.sum, a, axes_of(a, axis), keepdims)
        return ufunc_methods.reduce(ufunc, a, axis, dtype, keepdims, initial, where)

    def scan(a: Array, axis: int | None = None, dtype: Any = None) -> Array:
        return ufunc_methods.accumulate(ufunc, *on_axis(a, axis, takes_scalar=True), dtype)

    for prefix, function in ("", total), ("cum", scan):
        implements(getattr(np, prefix + name))(function)
        implements(getattr(np, f"nan{prefix}{name}"))(_with_identity(function, ufunc))
    return total


def _extremes(name: str, ufunc: Any, loser: float) -> Callable[..., Array]:
    """Declare `max` or `min` and its position, each with its form that skips NaNs. `loser` never wins."""
    primitive = p.PRIMITIVES[name]

    @implements(getattr(np, name), getattr(np, f"a{name}"))
    def extreme(
        a: Array, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Array:
        if initial is None and where is True and a.dtype.kind != "c" and 0 not in a.shape:
            return reduce(primitive, a, axes_of(a, axis), keepdims)
        return ufunc_methods.reduce(ufunc, a, axis, None, keepdims, initial, where)

    @computes(getattr(np, f"nan{name}"))
    def nan_extreme(
        a: Array, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Array:
        result = extreme(without_nan(a, loser), axis, keepdims=keepdims, initial=initial, where=where)
        if initial is not None or not is_inexact(a.dtype):
            return result
        return np.where(np.all(np.isnan(a), axis, keepdims=keepdims), np.nan, result)[()]

    @implements(getattr(np, f"arg{name}"))
    def position(a: Array, axis: int | None = None, *, keepdims: bool = False) -> Array:
        shape = reduced_shape(a.shape, axes_of(a, axis), keepdims)
        x, along = on_axis(a, axis, takes_scalar=True)
        if not x.shape[along]:
            raise ValueError(f"attempt to get arg{name} of an empty sequence")
        if x.dtype.kind == "c":
            is_best = (x == extreme(x, along, keepdims=True)) | np.isnan(x)
            return with_shape(np.argmax(is_best, along), shape)
        note_kink(x, x, x, lambda x, _: is_shared(x, primitive(x, axes=(along,))))
        x = p.cast(x, np.dtype(np.int8)) if x.dtype == BOOL else x
        return with_shape(p.PRIMITIVES[f"arg{name}"](x, axis=along), shape)

    @implements(getattr(np, f"nanarg{name}"))
    def nan_position(a: Array, axis: int | None = None, *, keepdims: bool = False) -> Array:
        if a.size:
            check(~np.all(np.isnan(a), axis), lambda: ValueError("All-NaN slice encountered"))
        return position(without_nan(a, loser), axis, keepdims=keepdims)

    return extreme


sum, prod = _totals("sum", np.add), _totals("prod", np.multiply)
max, min = _extremes("max", np.maximum, -np.inf), _extremes("min", np.minimum, np.inf)


@implements(*where_offered("minmax"))
def minmax(
    a: Array, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> tuple[Array, Array]:
    least, most = initial if type(initial) is tuple else (initial, initial)
    return (
        min(a, axis, keepdims=keepdims, initial=least, where=where),
        max(a, axis, keepdims=keepdims, initial=most, where=where),
    )


@implements(np.ptp)
def ptp(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return max(a, axis, keepdims=keepdims) - min(a, axis, keepdims=keepdims)


@implements(np.any)
def any(a: Array, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Array:
    return ufunc_methods.reduce(np.logical_or, a, axis, None, keepdims, None, where)


@implements(np.all)
def all(a: Array, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Array:
    return ufunc_methods.reduce(np.logical_and, a, axis, None, keepdims, None, where)


@implements(np.count_nonzero)
def count_nonzero(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return sum(p.cast(a, BOOL), axis, keepdims=keepdims)


borrow(np, "cumulative_prod cumulative_sum")
