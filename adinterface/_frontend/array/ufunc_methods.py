"""The methods of a binary ufunc: `reduce`, `accumulate`, `reduceat` and `at`.

An associative ufunc is applied pairwise, in a logarithmic number of steps. Nothing is divided, so the
derivatives of a product are exact at zeros, to any order.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from adinterface import _primitives as p
from adinterface._core.decisions import is_shared, note_kink
from adinterface._core.scope import innermost
from adinterface._core.traced import TracedArray
from adinterface._frontend.array import indexing
from adinterface._frontend.array.axes import merged, part, reduced_shape
from adinterface._frontend.array.operands import as_array, fresh, native, operand, to_dtype, values_of
from adinterface._frontend.array.views import assign, with_shape
from adinterface._libraries import Array, DType, Shape
from adinterface._primitives.elementwise import BOOL

_ASSOCIATIVE = frozenset(
    {np.add, np.multiply, np.maximum, np.minimum, np.fmax, np.fmin, np.hypot, np.logaddexp, np.logaddexp2}
    | {np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.logical_and, np.logical_or, np.logical_xor}
)
_PRIMITIVES: dict[Any, p.Primitive] = {
    np.add: p.sum,
    np.maximum: p.max,
    np.minimum: p.min,
    np.logical_or: p.max,
    np.logical_and: p.min,
}


def axes_of(x: Array, axis: Any) -> Shape:
    """NumPy's `axis` argument as sorted, non-negative axes."""
    if axis is None:
        return tuple(range(x.ndim))
    if type(axis) is int:
        return (normalize_axis_index(axis, x.ndim),) if x.shape or axis not in (0, -1) else ()
    return tuple(sorted(normalize_axis_tuple(axis, x.ndim)))


def as_mask(where: Any) -> Array:
    """A `where=` argument as a boolean array."""
    mask = as_array(where)
    if mask.dtype != BOOL and hasattr(where, "dtype"):
        raise TypeError(
            f"Cannot cast array data from {mask.dtype!r} to dtype('bool') according to the rule 'safe'"
        )
    return p.cast(mask, BOOL)


@functools.cache
def _accumulator(ufunc: Any, dtype: DType) -> DType:
    found: DType = ufunc.reduce(np.ones(1, dtype)).dtype
    return found


def _accumulable(ufunc: Any, array: Any, dtype: Any) -> Array:
    x = as_array(array)
    return p.cast(x, _accumulator(ufunc, x.dtype) if dtype is None else native(dtype))


def _pairwise(ufunc: Any, x: Array) -> Array:
    spare = []
    while (size := x.shape[-1]) > 1:
        half = size // 2
        if size % 2:
            spare.append(part(x, -1, size - 1, size))
        x = ufunc(part(x, -1, 0, half), part(x, -1, half, 2 * half))
    for item in spare:
        x = ufunc(x, item)
    return x


def _in_order(ufunc: Any, x: Array, axis: int, total: Array = None, mask: Array = None) -> list[Array]:
    """The running totals along an axis. A `mask` needs a `total` to start from."""
    totals = []
    for i in range(x.shape[axis]):
        new = part(x, axis, i, i + 1) if total is None else ufunc(total, part(x, axis, i, i + 1))
        totals.append(total := new if mask is None else np.where(part(mask, axis, i, i + 1), new, total))
    return totals


def _fold(ufunc: Any, x: Array, axes: Shape) -> Array:
    primitive = p.max if ufunc is np.add and x.dtype == BOOL else _PRIMITIVES.get(ufunc)
    if ufunc is np.hypot:
        x = np.abs(x)  # A single element is combined with the identity too.
    if primitive is None or (x.dtype.kind == "c" and ufunc is not np.add) or not axes:
        return _pairwise(ufunc, merged(x, axes))
    total = primitive(x, axes=axes)
    if primitive is not p.sum:
        note_kink(total, x, total, is_shared)
    return total


def reduce(
    ufunc: Any,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Array:
    """`ufunc.reduce`."""
    x = _accumulable(ufunc, array, dtype)
    axes = axes_of(x, axis)
    shape = reduced_shape(x.shape, axes, keepdims)
    is_empty = not math.prod(x.shape[i] for i in axes)
    start = None if initial is None else to_dtype(operand(initial), x.dtype, innermost((x, initial)))
    mask = None if where is True else np.broadcast_to(as_mask(where), x.shape)
    if ufunc.identity is None and (mask is not None or is_empty or ufunc not in _ASSOCIATIVE):
        # NumPy refuses what would need an identity, or an order among several axes.
        model = np.ones([min(size, 1) for size in x.shape], x.dtype)
        ufunc.reduce(model, axes, where=mask is None, initial=None if start is None else 1)
    neutral = start
    if ufunc.identity is not None and (mask is not None or is_empty):
        neutral = np.asarray(ufunc.identity).astype(x.dtype)
    first = neutral if start is None else start
    if is_empty:
        return fresh(np.full_like(x, first, shape=shape))
    if ufunc in _ASSOCIATIVE:
        total = _fold(ufunc, x if mask is None else p.where(mask, x, neutral), axes)
        total = total if start is None else ufunc(total, start)
    else:
        total = _in_order(ufunc, merged(x, axes), -1, first, None if mask is None else merged(mask, axes))[-1]
    is_ready = type(total) is TracedArray and total is not x and total.shape == shape
    return total if is_ready else p.reshape(total, shape=shape)


def accumulate(ufunc: Any, array: Any, axis: int = 0, dtype: Any = None) -> Array:
    """`ufunc.accumulate`."""
    x = _accumulable(ufunc, array, dtype)
    if not x.shape:
        raise TypeError("cannot accumulate on a scalar")
    axis = normalize_axis_index(axis, x.ndim)
    size = x.shape[axis]
    if size < 2:
        return fresh(x)
    if ufunc is np.add and x.dtype != BOOL:
        return p.cumulative_sum(x, axis=axis)
    if ufunc not in _ASSOCIATIVE:
        return p.concat(*_in_order(ufunc, x, axis), axis=axis)
    reach = 1
    while reach < size:
        combined = ufunc(part(x, axis, 0, size - reach), part(x, axis, reach, size))
        x, reach = p.concat(part(x, axis, 0, reach), combined, axis=axis), 2 * reach
    return x


def reduceat(ufunc: Any, array: Any, indices: Any, axis: int = 0, dtype: Any = None) -> Array:
    """`ufunc.reduceat`."""
    x = _accumulable(ufunc, array, dtype)
    axis = normalize_axis_index(axis, x.ndim)
    starts, size = values_of(indices, "reduceat").tolist(), x.shape[axis]
    for start in starts:
        if not 0 <= start < size:
            raise IndexError(f"index {start} out-of-bounds in {ufunc.__name__}.reduceat [0, {size})")
    totals = [
        reduce(ufunc, part(x, axis, start, max(stop, start + 1)), axis, x.dtype, keepdims=True)
        for start, stop in zip(starts, [*starts[1:], size], strict=False)
    ]
    return p.concat(*totals, axis=axis) if totals else part(x, axis, 0, 0)


def at(ufunc: Any, target: Any, key: Any, *value: Any) -> None:
    """`ufunc.at`: an element that is indexed several times is operated on each time."""
    if type(target) is not TracedArray:
        scope = innermost((*map(operand, value), *(key if isinstance(key, tuple) else (key,))))
        assert scope is not None
        traced = scope.constant(target)
        at(ufunc, traced, key, *value)
        assign(target, traced)
    elif (
        ufunc in (np.add, np.subtract)
        and np.can_cast(as_array(value[0]).dtype, target.dtype, "same_kind")
        and target.dtype != BOOL
    ):
        amount = as_array(value[0])
        if ufunc is np.subtract:
            amount = -(amount if amount.dtype == target.dtype else p.cast(amount, target.dtype))
        indexing.add_at(target, key, value[0] if ufunc is np.add else amount)
    else:
        _at_in_rounds(ufunc, target, key, value)


def _at_in_rounds(ufunc: Any, target: TracedArray, key: Any, value: tuple[Any, ...]) -> None:
    chosen = indexing.getitem(np.arange(target.size).reshape(target.shape), key)
    places = values_of(chosen, f"{ufunc.__name__}.at").ravel()
    others = [with_shape(np.broadcast_to(as_array(item), chosen.shape), places.shape) for item in value]
    flat: Array = p.reshape(target, shape=(target.size,))
    waiting = np.arange(places.size)
    while waiting.size:
        first = np.unique(places[waiting], return_index=True)[1]
        now = waiting[first]
        flat[places[now]] = ufunc(flat[places[now]], *(other[now] for other in others))
        waiting = np.delete(waiting, first)
    assign(target, with_shape(flat, target.shape))
