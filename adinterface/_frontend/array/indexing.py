"""Reading and writing with NumPy's indices: basic, integer and boolean, alone or mixed."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from adinterface import _primitives as p
from adinterface._core.checks import check
from adinterface._core.scope import to_host
from adinterface._core.traced import TracedArray
from adinterface._frontend.array.axes import permute, unpermute
from adinterface._frontend.array.operands import as_array, fresh
from adinterface._frontend.array.views import assign, fitted, view, with_shape
from adinterface._libraries import Array, Shape
from adinterface._primitives.reductions import INDEX

_INVALID = (
    "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) and integer or boolean arrays "
    "are valid indices"
)


class _Basic(NamedTuple):
    """A basic index: select a region, reverse some axes, then insert new ones."""

    region: p.Region | None
    flipped: Shape
    selected: Shape
    shape: Shape

    def read(self, x: Array) -> Array:
        if self.region is not None:
            x = p.slice(x, region=self.region)
        if self.flipped:
            x = p.flip(x, axes=self.flipped)
        return with_shape(x, self.shape)

    def write(self, x: Array, part: Array) -> Array:
        if 0 in self.shape:
            return x
        part = with_shape(part, self.selected)
        if self.flipped:
            part = p.flip(part, axes=self.flipped)
        return part if self.region is None else p.update(x, part, region=self.region)


class _Advanced(NamedTuple):
    """Index arrays, as one list of rows of an array whose indexed axes are moved to the front and merged.

    `shape` is that of the broadcast index arrays, and `position` is where NumPy puts it in the result.
    """

    axes: Shape
    rows: Array
    shape: Shape
    position: int

    def _order(self, x: Array) -> Shape:
        return self.axes + tuple(axis for axis in range(x.ndim) if axis not in self.axes)

    def table(self, x: Array) -> Array:
        moved = permute(x, self._order(x))
        count = len(self.axes)
        return with_shape(moved, (math.prod(moved.shape[:count]), *moved.shape[count:]))

    def from_table(self, table: Array, x: Array) -> Array:
        order = self._order(x)
        return unpermute(with_shape(table, tuple(x.shape[axis] for axis in order)), order)

    def _result_order(self, rest: int) -> Shape:
        count = len(self.shape)
        before = count + self.position
        return (*range(count, before), *range(count), *range(before, count + rest))

    def read(self, x: Array) -> Array:
        table = self.table(x)
        taken = with_shape(p.take(table, self.rows), self.shape + table.shape[1:])
        return permute(taken, self._result_order(table.ndim - 1))

    def rows_of(self, value: Any, table: Array) -> Array:
        """A value to be written, with one row for each index."""
        order = self._result_order(table.ndim - 1)
        full = self.shape + table.shape[1:]
        part = fitted(value, table, tuple(full[axis] for axis in order))
        return with_shape(unpermute(part, order), self.rows.shape + table.shape[1:])


_Parsed: TypeAlias = tuple[_Basic, _Advanced | None, bool]
_BOUNDS = frozenset({int, type(None)})


def _out_of_bounds(index: object, axis: int, size: int) -> IndexError:
    return IndexError(f"index {index} is out of bounds for axis {axis} with size {size}")


def _item(item: Any) -> Any:
    """One item of an index, as an int, a slice, `None`, `...`, or an integer or boolean array."""
    if type(item) is int or type(item) is slice or item is None or item is Ellipsis:
        return item
    if isinstance(item, np.integer):
        return int(item)
    if isinstance(item, float | str | np.floating):
        raise IndexError(_INVALID)
    if hasattr(item, "__index__") and not hasattr(item, "shape") and not isinstance(item, bool):
        return operator.index(item)
    array = as_array(item)
    if array.dtype.kind not in "biu":
        if not (isinstance(item, list | tuple) and array.size == 0):
            raise IndexError("arrays used as indices must be of integer (or boolean) type")
        array = array.astype(INDEX)
    return array


def _is_array(item: Any) -> bool:
    return hasattr(item, "shape")


def _axes_used(item: Any) -> int:
    if item is None or item is Ellipsis:
        return 0
    return item.ndim if _is_array(item) and item.dtype.kind == "b" else 1


def _mask_indices(mask: Array, shape: Shape, axis: int) -> Sequence[Array]:
    for i, size in enumerate(mask.shape, axis):
        if size != shape[i]:
            raise IndexError(
                f"boolean index did not match indexed array along axis {i}; size of axis is {shape[i]} but "
                f"size of corresponding boolean axis is {size}"
            )
    if type(mask) is TracedArray:
        mask = to_host(mask, "A boolean index, whose result has a shape that depends on data,")
    return np.nonzero(np.atleast_1d(mask))


def in_bounds(index: Array, axis: int, size: int) -> Array:
    """An index array as int64 from 0 to `size - 1`. One that is out of bounds raises NumPy's error."""
    index = p.cast(index, INDEX)
    if not index.size:
        return index
    valid = (index >= -size) & (index < size)

    def error() -> Exception:
        return _out_of_bounds(np.asarray(index)[~np.asarray(valid)].flat[0], axis, size)

    if not size:
        raise IndexError(f"cannot take from axis {axis}, which has size 0")
    check(valid, error)
    return np.where(valid, np.where(index < 0, index + size, index), 0)


def _parse(shape: Shape, key: Any) -> _Parsed:
    """An index as a basic part, then an advanced part; and whether it gives a scalar."""
    items: list[Any] = []
    for item in key if type(key) is tuple else (key,):
        if type(item) is slice:
            item = item.start, item.stop, item.step
            if not _BOUNDS.issuperset(map(type, item)):
                return _parse_anew(shape, key)
        elif type(item) is not int and item is not None and item is not Ellipsis:
            return _parse_anew(shape, key)
        items.append(item)
    return _parse_basic(shape, *items)


@functools.lru_cache(maxsize=4096)
def _parse_basic(shape: Shape, *items: Any) -> _Parsed:
    """Slices come as tuples, since they cannot be hashed before Python 3.12."""
    return _parse_anew(shape, tuple(slice(*item) if type(item) is tuple else item for item in items))


def _parse_anew(shape: Shape, key: Any) -> _Parsed:
    items = [_item(item) for item in key] if isinstance(key, tuple) else [_item(key)]
    used = sum(map(_axes_used, items))
    ellipses = sum(item is Ellipsis for item in items)
    if ellipses > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if used > len(shape):
        raise IndexError(
            f"too many indices for array: array is {len(shape)}-dimensional, but {used} were indexed"
        )
    selection: list[int | range] = []
    flipped: list[int] = []
    result: list[int] = []
    arrays: list[tuple[int, Array]] = []
    kept = 0
    # Where each integer or array stands, among the items and in the result.
    picks: list[tuple[int, int]] = []
    for number, item in enumerate(items if ellipses else [*items, ...]):
        axis = len(selection)
        if item is None:
            result.append(1)
        elif type(item) is int:
            if not -shape[axis] <= item < shape[axis]:
                raise _out_of_bounds(item, axis, shape[axis])
            picks.append((number, len(result)))
            selection.append(item % shape[axis])
        elif type(item) is slice:
            span = range(*item.indices(shape[axis]))
            if span.step < 0 and len(span) > 1:
                flipped.append(kept)
            step = abs(span.step) if len(span) > 1 else 1
            first = min(span[0], span[-1]) if span else 0
            selection.append(range(first, first + (len(span) - 1) * step + 1, step))
            result.append(len(span))
            kept += 1
        else:
            count = len(shape) - used if item is Ellipsis else _axes_used(item)
            if item is not Ellipsis:
                picks.append((number, len(result)))
                is_mask = item.dtype.kind == "b"
                indices = (
                    _mask_indices(item, shape, axis) if is_mask else [in_bounds(item, axis, shape[axis])]
                )
                arrays += enumerate(indices, len(result))
                result += [1] * (not count)
            selection += map(range, shape[axis : axis + count])
            result += shape[axis : axis + count]
            kept += count
    region = p.Region(selection)
    basic = _Basic(None if region.shape == shape else region, tuple(flipped), region.shape, tuple(result))
    if not arrays:
        return basic, None, not result and not ellipses
    adjacent = picks[-1][0] - picks[0][0] == len(picks) - 1
    return basic, _merge(arrays, basic.shape, picks[0][1] if adjacent else 0), False


def _merge(arrays: list[tuple[int, Array]], shape: Shape, position: int) -> _Advanced:
    shapes = [index.shape for _, index in arrays]
    try:
        common = np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " ".join(map(str, shapes))
        raise IndexError(
            f"shape mismatch: indexing arrays could not be broadcast together with shapes {listed}"
        ) from None
    rows = arrays[0][1]
    for axis, index in arrays[1:]:
        rows = rows * shape[axis] + index
    return _Advanced(
        tuple(axis for axis, _ in arrays), with_shape(rows, (math.prod(common),)), common, position
    )


def getitem(x: Array, key: Any) -> Array:
    """`x[key]`. Either may be plain."""
    if type(key) is int and x.ndim == 1 and 0 <= key < x.shape[0]:
        return p.slice(x, region=p.Region((key,)))
    basic, advanced, is_scalar = _parse(x.shape, key)
    if advanced is None:
        return (
            (fresh(x) if basic.region is None else basic.read(x))
            if is_scalar
            else view(x, basic.read, basic.write)
        )
    result = advanced.read(basic.read(x))
    if type(result) is TracedArray:
        # NumPy lays the indexed axes out first, wherever they stand in the result.
        result._permuted |= advanced.position > 0
    return result


def setitem(x: TracedArray, key: Any, value: Any) -> None:
    """`x[key] = value`. Among repeated indices the last wins, as in NumPy."""
    if type(key) in (TracedArray, np.ndarray) and key.dtype.kind == "b" and key.shape == x.shape[: key.ndim]:
        rest, part = x.shape[key.ndim :], as_array(value)
        if not rest and part.ndim > 1:
            raise TypeError("NumPy boolean array indexing assignment requires a 0 or 1-dimensional input")
        if part.ndim <= len(rest) or (part.ndim == len(rest) + 1 and len(part) == 1):
            # The same for every selected row, so the number of rows need not be known.
            mask = with_shape(key, key.shape + (1,) * len(rest))
            assign(x, p.where(mask, fitted(value, x, rest), x))
            return
    basic, advanced, _ = _parse(x.shape, key)
    if advanced is None:
        assign(x, basic.write(x, fitted(value, x, basic.shape)))
        return
    selected = basic.read(x)
    table = advanced.table(selected)
    rows = advanced.rows_of(value, table)
    if rows.size:
        source = p.last_position(advanced.rows, size=len(table))
        written = with_shape(source >= 0, (len(table),) + (1,) * (table.ndim - 1))
        table = p.where(written, p.take(rows, np.maximum(source, 0)), table)
    assign(x, basic.write(x, advanced.from_table(table, selected)))


def add_at(x: TracedArray, key: Any, value: Any) -> None:
    """`np.add.at(x, key, value)`: repeated indices accumulate."""
    basic, advanced, _ = _parse(x.shape, key)
    selected = basic.read(x)
    if advanced is None:
        assign(x, basic.write(x, selected + fitted(value, x, basic.shape)))
        return
    table = advanced.table(selected)
    table = table + p.scatter_add(advanced.rows_of(value, table), advanced.rows, size=len(table))
    assign(x, basic.write(x, advanced.from_table(table, selected)))
