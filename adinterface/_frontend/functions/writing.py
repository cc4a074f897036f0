"""NumPy's functions that write into their first argument."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from adinterface import _primitives as p
from adinterface._compat.numpy import undispatched
from adinterface._core.scope import current, innermost
from adinterface._core.traced import TracedArray
from adinterface._frontend.array.axes import flat, pick
from adinterface._frontend.array.operands import as_array, operand, require_cast, result_type
from adinterface._frontend.array.registry import implements
from adinterface._frontend.array.ufunc_methods import as_mask
from adinterface._frontend.array.views import assign, fitted, with_shape
from adinterface._frontend.functions.creation import mutable
from adinterface._frontend.functions.rearranging import bounded, index_along
from adinterface._libraries import Array
from adinterface._primitives.elementwise import BOOL

Target: TypeAlias = Array
"""An array that is written to. Dispatch must not convert it, since that may make a copy."""


def _writes(function: Callable[..., None]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """`implements`, with a plain target written through a traced copy, so that no derivative is dropped."""

    def declare(write: Callable[..., None]) -> Callable[..., None]:
        @implements(function)
        @functools.wraps(write)
        def into(target: Array, *args: Any, **keywords: Any) -> None:
            if type(target) is TracedArray:
                write(target, *args, **keywords)
                return
            scope = innermost((*args, *keywords.values())) or current()
            assert scope is not None
            copy = mutable(scope.adopt(as_array(target)))
            write(copy, *args, **keywords)
            assign(target, copy)

        return write

    return declare


@_writes(np.copyto)
def copyto(dst: Target, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    src = operand(src)
    require_cast(src.dtype if hasattr(src, "dtype") else result_type(dst, src), dst.dtype, casting)
    assign(dst, src if where is True else p.where(as_mask(where), fitted(src, dst, dst.shape), dst))


@_writes(np.put)
def put(a: Target, ind: Any, v: Any, mode: str = "raise") -> None:
    if as_array(v).size:
        a.flat[flat(bounded(ind, a.size, mode))] = v


def _mask_for(a: Array, mask: Any) -> Array:
    mask = p.cast(as_array(mask), BOOL)
    if mask.size != a.size:
        raise ValueError("mask and data must be the same size")
    return with_shape(mask, a.shape)


@_writes(np.putmask)
def putmask(a: Target, mask: Any, values: Any) -> None:
    mask, values = _mask_for(a, mask), as_array(values)
    if values.size:
        assign(a, p.where(mask, p.cast(np.resize(values, a.shape), a.dtype), a))


@_writes(np.place)
def place(arr: Target, mask: Any, vals: Any) -> None:
    mask, values = _mask_for(arr, mask), p.cast(flat(as_array(vals)), arr.dtype)
    if not values.size:
        if np.any(mask):
            raise ValueError("Cannot insert from an empty array!")
        return
    turns = with_shape((np.cumsum(mask) - 1) % values.size, arr.shape)
    assign(arr, p.where(mask, pick(values, turns), arr))


_writes(np.fill_diagonal)(undispatched(np.fill_diagonal))


@_writes(np.put_along_axis)
def put_along_axis(arr: Target, indices: Array, values: Any, axis: int | None) -> None:
    if axis is None:
        arr.flat[index_along(flat(arr), indices, 0)] = values
    else:
        undispatched(np.put_along_axis)(arr, indices, values, axis)
