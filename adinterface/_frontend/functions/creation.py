"""NumPy's functions that describe, create, choose and convert."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from adinterface import _primitives as p
from adinterface._core.errors import trace_error
from adinterface._core.scope import current, innermost
from adinterface._core.traced import (
    C_ORDER,
    FORTRAN_ORDER,
    TracedArray,
    form_of,
    in_form,
    order_of,
    with_order,
)
from adinterface._frontend.array.operands import as_array, fresh, operand, promote, result_type, to_dtype
from adinterface._frontend.array.registry import borrow, implements
from adinterface._frontend.array.views import laid_out_as, layout_of, shares_memory, view
from adinterface._libraries import Array, Shape
from adinterface._primitives.elementwise import BOOL


def as_shape(shape: Any) -> Shape:
    if type(shape) is tuple or (type(shape) is not int and np.iterable(shape)):
        return tuple(map(operator.index, shape))
    return (operator.index(shape),)


def as_real(x: Array, name: str) -> Array:
    """An argument of a function that has no meaning for complex numbers."""
    if x.dtype.kind == "c":
        raise TypeError(f"{name} takes real numbers, not {x.dtype}. Apply it to x.real or np.abs(x).")
    return x


def is_fortran(a: Array, order: Any, allowed: str = "CFAK") -> bool:
    """Whether NumPy's `order` argument asks for Fortran's order of the elements of `a`."""
    letter = "C" if order is None else order.upper()
    if letter not in tuple(allowed):
        raise ValueError(f"order must be one of {', '.join(allowed)} (got {order!r})")
    if letter in "CF" or a.ndim < 2:
        return letter == "F"
    layout = layout_of(a)
    if layout is True or (layout is not None and layout.flags.c_contiguous):
        return False
    if layout is not None and (letter == "A" or layout.flags.f_contiguous):
        return bool(layout.flags.f_contiguous)
    raise trace_error(
        f"order={letter!r} depends on a memory layout that a traced array does not have",
        'Pass order="C" or order="F".',
    )


def in_order(result: Array, order: Any, model: Array = None) -> Array:
    """A new array, noted to have the memory order that `order` gives to a copy of `model`."""
    if order is None or order in ("K", "A", "k", "a"):
        return laid_out_as(model, result)
    return with_order(result, FORTRAN_ORDER if is_fortran(result, order) else C_ORDER)


def mutable(array: Array) -> Array:
    """A new array, even at shape `()`, where most operations give a scalar."""
    result = fresh(array)
    return in_form(result, "array") if type(result) is TracedArray else result


@implements(np.result_type)
def _result_type(*arrays_and_dtypes: Any) -> Any:
    return np.result_type(
        *(
            (result_type(item).type(0).item() if form_of(item) == "number" else item.dtype)
            if type(item) is TracedArray
            else item
            for item in arrays_and_dtypes
        )
    )


@implements(np.full_like)
def full_like(a: Array, fill_value: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None) -> Array:
    fill = operand(fill_value)
    running = current()
    scope = innermost((a, fill))
    if (
        scope is not None
        and scope.bit
        and running is not None
        and running.backend.engine == scope.backend.engine
    ):
        scope = running
    fill = to_dtype(fill, a.dtype if dtype is None else np.dtype(dtype), scope)
    result = mutable(np.broadcast_to(fill, a.shape if shape is None else as_shape(shape)))
    return in_order(result, order, a) if type(result) is TracedArray else result


@implements(np.zeros_like, np.empty_like)
def zeros_like(a: Array, dtype: Any = None, order: Any = "K", *, shape: Any = None) -> Array:
    return full_like(a, 0, dtype, order, shape=shape)


@implements(np.ones_like)
def ones_like(a: Array, dtype: Any = None, order: Any = "K", *, shape: Any = None) -> Array:
    return full_like(a, 1, dtype, order, shape=shape)


@implements(np.copy)
def copy(a: Array, order: Any = "K") -> Array:
    return in_order(mutable(a), order, a)


@implements(np.astype)
def astype(x: Array, dtype: Any, *, copy: bool = True) -> Array:
    dtype = np.dtype(dtype)
    if dtype.kind in "OSUMm":
        return np.array(x, dtype)
    if dtype == x.dtype and not copy and form_of(x) != "number":
        return x
    converted = to_dtype(x, dtype, None)
    result = mutable(converted) if form_of(x) == "array" else fresh(converted)
    return with_order(result, order_of(x))


@implements(np.where)
def where(condition: Any, x: Any = None, y: Any = None) -> Array:
    if x is None or y is None:
        if x is not y:
            raise ValueError("either both or neither of x and y should be given")
        return np.nonzero(as_array(condition))
    result = p.where(p.cast(as_array(condition), BOOL), *promote(x, y))
    return result if result.shape else mutable(result)


@implements(np.clip)
def clip(
    a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None, dtype: Any = None
) -> Array:
    if (a_min is not None or a_max is not None) and (min is not None or max is not None):
        raise ValueError(
            "Passing `min` or `max` keyword argument when `a_min` and `a_max` are provided is forbidden."
        )
    low, high = (min if a_min is None else a_min), (max if a_max is None else a_max)
    result = fresh(as_array(a))
    if result.dtype.kind in "iu":
        limits = np.iinfo(result.dtype)
        low = None if type(low) is int and low <= limits.min else low
        high = None if type(high) is int and high >= limits.max else high
    if low is not None:
        result = np.maximum(result, operand(low), dtype=dtype)
    return result if high is None else np.minimum(result, operand(high), dtype=dtype)


@implements(np.real)
def real(val: Array) -> Array:
    if val.dtype.kind != "c":
        return val
    return in_form(view(val, p.real, lambda z, re: p.complex(re, p.imag(z))), form_of(val))


@implements(np.imag)
def imag(val: Array) -> Array:
    if val.dtype.kind != "c":
        return in_form(view(val, lambda x: p.full(x, x.shape, 0), None), form_of(val))
    return in_form(view(val, p.imag, lambda z, im: p.complex(p.real(z), im)), form_of(val))


@implements(np.can_cast)
def can_cast(from_: Array, to: Any, casting: Any = "safe") -> bool:
    return np.can_cast(from_.dtype, to, casting)


for _function in np.shares_memory, np.may_share_memory:
    implements(_function)(functools.partial(shares_memory, _function))
borrow(np, "common_type iscomplexobj isrealobj ndim shape size")
borrow(np, "diag_indices_from tril_indices_from triu_indices_from")
