"""NumPy's functions that describe, create, choose and convert."""

from __future__ import annotations

from typing import Any

import numpy as np

from adinterface import _primitives as p
from adinterface._frontend.operands import as_array, fresh, operand, promote, result_type, to_dtype
from adinterface._frontend.registry import FUNCTIONS, implements
from adinterface._frontend.views import view
from adinterface._libraries import Array, Shape, real_dtype
from adinterface._primitives.elementwise import BOOL
from adinterface._scope import current, innermost
from adinterface._traced import TracedArray

FUNCTIONS.update(
    {
        np.shape: lambda a: a.shape,
        np.ndim: lambda a: a.ndim,
        np.size: lambda a, axis=None: a.size if axis is None else a.shape[axis],
        np.iscomplexobj: lambda x: x.dtype.kind == "c",
        np.isrealobj: lambda x: x.dtype.kind != "c",
    }
)


def as_shape(shape: Any) -> Shape:
    return tuple(map(int, shape)) if np.iterable(shape) else (int(shape),)


def mutable(array: Array) -> Array:
    """A new array, even at shape `()`, where most operations give a scalar."""
    result = fresh(array)
    if type(result) is TracedArray:
        result._form = "array"
    return result


@implements(np.result_type)
def _result_type(*arrays_and_dtypes: Any) -> Any:
    return np.result_type(
        *(
            (result_type(item).type(0).item() if item._form == "number" else item.dtype)
            if type(item) is TracedArray
            else item
            for item in arrays_and_dtypes
        )
    )


@implements(np.full_like)
def full_like(a: Array, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Array:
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
    result._permuted = getattr(a, "_permuted", False) and result.ndim > 1
    return result


@implements(np.zeros_like, np.empty_like)
def zeros_like(a: Array, dtype: Any = None, *, shape: Any = None) -> Array:
    return full_like(a, 0, dtype, shape=shape)


@implements(np.ones_like)
def ones_like(a: Array, dtype: Any = None, *, shape: Any = None) -> Array:
    return full_like(a, 1, dtype, shape=shape)


@implements(np.copy)
def copy(a: Array) -> Array:
    result = mutable(a)
    result._permuted = a._permuted
    return result


@implements(np.astype)
def astype(x: Array, dtype: Any, *, copy: bool = True) -> Array:
    dtype = np.dtype(dtype)
    if dtype == x.dtype and not copy and x._form != "number":
        return x
    converted = p.cast(x, dtype)
    result = mutable(converted) if x._form == "array" else fresh(converted)
    result._permuted = x._permuted
    return result


@implements(np.where)
def where(condition: Any, x: Any, y: Any) -> Array:
    result = p.where(p.cast(as_array(condition), BOOL), *promote(x, y))
    return result if result.shape else mutable(result)


@implements(np.clip)
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Array:
    low, high = (min if a_min is None else a_min), (max if a_max is None else a_max)
    result = fresh(as_array(a))
    if low is not None:
        result = np.maximum(result, low)
    return result if high is None else np.minimum(result, high)


@implements(np.real)
def real(val: Array) -> Array:
    if val.dtype.kind != "c":
        return val
    return _same_form(view(val, p.real, lambda z, re: p.complex(re, p.imag(z))), val)


@implements(np.imag)
def imag(val: Array) -> Array:
    if val.dtype.kind != "c":
        return _same_form(view(val, lambda x: p.full(x, x.shape, 0), None), val)
    return _same_form(view(val, p.imag, lambda z, im: p.complex(p.real(z), im)), val)


def _same_form(part: TracedArray, whole: TracedArray) -> Array:
    assert part.dtype == real_dtype(whole.dtype)
    part._form = whole._form
    return part
