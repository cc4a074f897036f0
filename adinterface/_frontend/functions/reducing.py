"""NumPy's reductions and scans."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from adinterface import _primitives as p
from adinterface._core.decisions import is_shared, note_kink
from adinterface._frontend.array import ufunc_methods
from adinterface._frontend.array.axes import flat, reduced_shape
from adinterface._frontend.array.operands import as_array, fresh
from adinterface._frontend.array.registry import FUNCTIONS, implements, where_offered
from adinterface._frontend.array.ufunc_methods import axes_of
from adinterface._frontend.array.views import with_shape
from adinterface._libraries import Array, Shape
from adinterface._primitives.elementwise import BOOL


def reduce(primitive: p.Primitive, x: Array, axes: Shape, keepdims: bool) -> Array:
    """Apply a reducing primitive, over any number of axes."""
    if not axes:
        return fresh(x)
    result = primitive(x, axes=axes)
    if primitive is p.max or primitive is p.min:
        note_kink(result, x, result, is_shared)
    return result if keepdims else p.reshape(result, shape=reduced_shape(x.shape, axes, False))


@implements(np.sum)
def sum(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Array:
    x = as_array(a)
    if dtype is None and initial is None and where is True and x.dtype.kind not in "biu":
        return reduce(p.sum, x, axes_of(x, axis), keepdims)
    return ufunc_methods.reduce(np.add, x, axis, dtype, keepdims, initial, where)


@implements(np.prod)
def prod(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Array:
    return ufunc_methods.reduce(np.multiply, a, axis, dtype, keepdims, initial, where)


def _extreme(
    ufunc: Any, primitive: p.Primitive, x: Array, axis: Any, keepdims: bool, initial: Any, where: Any
) -> Array:
    if initial is None and where is True and x.dtype.kind != "c" and 0 not in x.shape:
        return reduce(primitive, x, axes_of(x, axis), keepdims)
    return ufunc_methods.reduce(ufunc, x, axis, None, keepdims, initial, where)


@implements(np.max, np.amax)
def max(a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True) -> Array:
    return _extreme(np.maximum, p.max, as_array(a), axis, keepdims, initial, where)


@implements(np.min, np.amin)
def min(a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True) -> Array:
    return _extreme(np.minimum, p.min, as_array(a), axis, keepdims, initial, where)


@implements(*where_offered("minmax"))
def minmax(
    a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> tuple[Array, Array]:
    least, most = initial if type(initial) is tuple else (initial, initial)
    return (
        min(a, axis, keepdims=keepdims, initial=least, where=where),
        max(a, axis, keepdims=keepdims, initial=most, where=where),
    )


@implements(np.ptp)
def ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
    return max(a, axis, keepdims=keepdims) - min(a, axis, keepdims=keepdims)


@implements(np.any)
def any(a: Any, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Array:
    return ufunc_methods.reduce(np.logical_or, a, axis, None, keepdims, None, where)


@implements(np.all)
def all(a: Any, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Array:
    return ufunc_methods.reduce(np.logical_and, a, axis, None, keepdims, None, where)


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
    return sum(p.cast(as_array(a), BOOL), axis, keepdims=keepdims)


def _position(primitive: p.Primitive, a: Any, axis: int | None, keepdims: bool) -> Array:
    x = as_array(a)
    shape = reduced_shape(x.shape, axes_of(x, axis), keepdims)
    if axis is None or not x.shape:
        x, axis = flat(x), 0
    axis = normalize_axis_index(axis, x.ndim)
    if not x.shape[axis]:
        raise ValueError(f"attempt to get {primitive.name} of an empty sequence")
    if x.dtype.kind == "c":
        best = (max if primitive is p.argmax else min)(x, axis, keepdims=True)
        x, primitive = (x == best) | np.isnan(x), p.argmax
    extreme = p.max if primitive is p.argmax else p.min
    note_kink(x, x, x, lambda x, _: is_shared(x, extreme(x, axes=(axis,))))
    return with_shape(primitive(p.cast(x, np.dtype(np.int8)) if x.dtype == BOOL else x, axis=axis), shape)


@implements(np.argmax)
def argmax(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Array:
    return _position(p.argmax, a, axis, keepdims)


@implements(np.argmin)
def argmin(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Array:
    return _position(p.argmin, a, axis, keepdims)


def _scans(ufunc: Any) -> tuple[Callable[..., Array], Callable[..., Array]]:
    def classic(a: Any, axis: int | None = None, dtype: Any = None) -> Array:
        x = as_array(a)
        return ufunc_methods.accumulate(
            ufunc, flat(x) if axis is None or not x.shape else x, axis or 0, dtype
        )

    def standard(
        x: Any, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
    ) -> Array:
        if axis is None and np.ndim(x) > 1:
            raise ValueError("For arrays which have more than one dimension ``axis`` argument is required.")
        totals = classic(x, axis, dtype)
        if not include_initial:
            return totals
        axis = normalize_axis_index(axis or 0, totals.ndim)
        start = p.full(totals, reduced_shape(totals.shape, (axis,), True), ufunc.identity)
        return p.concat(start, totals, axis=axis)

    return classic, standard


for _ufunc, _names in {np.add: "cumsum cumulative_sum", np.multiply: "cumprod cumulative_prod"}.items():
    for _name, _scan in zip(_names.split(), _scans(_ufunc), strict=True):
        FUNCTIONS[getattr(np, _name)] = _scan
