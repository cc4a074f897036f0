"""The methods of a binary ufunc: `reduce`, `accumulate`, `reduceat` and `at`.

An associative ufunc is applied pairwise, in a logarithmic number of steps. Nothing is divided, so the
derivatives of a product are exact at zeros, to any order.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from adinterface import _primitives as p
from adinterface._core.scope import innermost
from adinterface._core.traced import TracedArray
from adinterface._frontend.array import indexing
from adinterface._frontend.array.axes import merged, part, reduced_shape
from adinterface._frontend.array.operands import as_array, fresh, native, operand, to_dtype, values_of
from adinterface._frontend.array.views import assign, with_shape
from adinterface._libraries import Array, DType, Shape
from adinterface._primitives.elementwise import BOOL

_LOGICAL = np.logical_and, np.logical_or, np.logical_xor
_ASSOCIATIVE = frozenset(
    {np.add, np.multiply, np.maximum, np.minimum, np.fmax, np.fmin, np.hypot, np.logaddexp, np.logaddexp2}
    | {np.bitwise_and, np.bitwise_or, np.bitwise_xor, *_LOGICAL}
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


def _accumulator(ufunc: Any, dtype: DType) -> DType:
    if ufunc in _LOGICAL:
        return BOOL
    if ufunc is np.add or ufunc is np.multiply:
        return np.dtype(np.uint64 if dtype.kind == "u" else np.int64) if dtype.kind in "biu" else dtype
    loop: DType = ufunc.resolve_dtypes((None, dtype, None), reduction=True)[0]
    return loop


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


def _in_order(ufunc: Any, x: Array, axis: int) -> list[Array]:
    totals = [part(x, axis, 0, 1)]
    for i in range(1, x.shape[axis]):
        totals.append(ufunc(totals[-1], part(x, axis, i, i + 1)))
    return totals


def _fold(ufunc: Any, x: Array, axes: Shape, start: Array | None) -> Array:
    primitive = _PRIMITIVES.get(ufunc)
    if ufunc not in _ASSOCIATIVE:
        if len(axes) > 1:
            raise ValueError(
                f"reduction operation {ufunc.__name__!r} is not reorderable, so it takes one axis"
            )
        x = merged(x, axes)
        if start is not None:
            x = p.concat(p.broadcast_to(start, shape=(*x.shape[:-1], 1)), x, axis=x.ndim - 1)
        return _in_order(ufunc, x, -1)[-1]
    if ufunc is np.hypot:
        x = np.abs(x)  # A single element is combined with the identity too.
    if ufunc is np.add and x.dtype == BOOL:
        primitive = p.max
    if primitive is None or (x.dtype.kind == "c" and ufunc is not np.add) or not axes:
        total = _pairwise(ufunc, merged(x, axes))
    else:
        total = primitive(x, axes=axes)
    return total if start is None else ufunc(total, start)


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
    if where is not True or is_empty:
        neutral = start if ufunc.identity is None else np.asarray(ufunc.identity).astype(x.dtype)
        if neutral is None:
            raise ValueError(
                f"zero-size array to reduction operation {ufunc.__name__} which has no identity"
                if is_empty
                else f"reduction operation {ufunc.__name__!r} does not have an identity, so to use a where "
                "mask one has to specify 'initial'"
            )
        if is_empty:
            return fresh(np.full_like(x, neutral if start is None else start, shape=shape))
        mask = np.broadcast_to(as_mask(where), x.shape)
        if ufunc not in _ASSOCIATIVE:
            return _masked_in_order(ufunc, x, mask, axes, neutral, shape)
        x = p.where(mask, x, neutral)
    total = _fold(ufunc, x, axes, start)
    is_ready = type(total) is TracedArray and total is not x and total.shape == shape
    return total if is_ready else p.reshape(total, shape=shape)


def _masked_in_order(ufunc: Any, x: Array, mask: Array, axes: Shape, total: Array, shape: Shape) -> Array:
    x, mask = merged(x, axes), merged(mask, axes)
    for i in range(x.shape[-1]):
        total = np.where(mask[..., i], ufunc(total, x[..., i]), total)
    return p.reshape(total, shape=shape)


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
