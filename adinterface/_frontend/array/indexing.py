"""Reading and writing with NumPy's indices: basic, integer and boolean, alone or mixed."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from adinterface import _primitives as p
from adinterface._core.checks import check, decide
from adinterface._core.members import serves
from adinterface._core.scope import known, recording, request_cross_check, require_alive, to_host
from adinterface._core.traced import TracedArray, bare, form_of, in_form
from adinterface._frontend.array import selections
from adinterface._frontend.array.axes import flat, permute, unpermute
from adinterface._frontend.array.operands import as_array, fresh
from adinterface._frontend.array.views import assign, fitted, is_writable, of_unknown_layout, view, with_shape
from adinterface._libraries import Array, Shape
from adinterface._primitives.reductions import INDEX

_INVALID = (
    "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) and integer or boolean arrays "
    "are valid indices"
)
# Index arrays address the whole array when that is this many times larger than what they select.
_SMALL_PART = 8


class _Basic(NamedTuple):
    """A basic index: select a region, reverse some axes, then insert new ones.

    Traced integers are `offsets` of the region along the axes `moved`.
    """

    region: p.Region | None
    flipped: Shape
    selected: Shape
    shape: Shape
    moved: Shape = ()
    offsets: tuple[Array, ...] = ()

    def read(self, x: Array) -> Array:
        if self.offsets:
            x = p.slice_at(x, *self.offsets, region=self.region, axes=self.moved)
        elif self.region is not None:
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
        if self.offsets:
            return p.update_at(x, part, *self.offsets, region=self.region, axes=self.moved)
        return part if self.region is None else p.update(x, part, region=self.region)


class _Advanced(NamedTuple):
    """Index arrays, as `rows` of a table: the array with its axes in `order`, and the first `merged` as one.

    The rows that are taken fill `shape`, which is that of the broadcast index arrays followed by the other
    axes. `placed` is the order in which NumPy's result has those.
    """

    order: Shape
    merged: int
    rows: Array
    shape: Shape
    placed: Shape

    def table(self, x: Array) -> Array:
        moved = permute(x, self.order)
        return with_shape(moved, (math.prod(moved.shape[: self.merged]), *moved.shape[self.merged :]))

    def read(self, x: Array) -> Array:
        return permute(with_shape(p.take(self.table(x), self.rows), self.shape), self.placed)

    def write(self, scatter: p.Primitive, x: Array, value: Any) -> Array:
        part = fitted(value, x, tuple(self.shape[axis] for axis in self.placed))
        if not part.size:
            return x
        table = self.table(x)
        rows = with_shape(unpermute(part, self.placed), self.rows.shape + table.shape[1:])
        table = scatter(table, rows, self.rows)
        return unpermute(with_shape(table, tuple(x.shape[axis] for axis in self.order)), self.order)


_Parsed: TypeAlias = tuple[_Basic, _Advanced | None, Literal["scalar", "view", "copy"]]
_BOUNDS = frozenset({int, type(None)})


def _out_of_bounds(index: object, axis: int, size: int) -> IndexError:
    return IndexError(f"index {index} is out of bounds for axis {axis} with size {size}")


def _bound(bound: Any) -> Any:
    if type(bound) is not TracedArray or bound._shape or bound._dtype.kind not in "iu":
        return bound
    need = "A slice's bound (for a window, index with i + np.arange(n); for a growing part, use a mask)"
    return int(decide(bound, need))


def _item(item: Any) -> Any:
    """One item of an index, as an int, a slice, `None`, `...`, or an integer or boolean array."""
    if type(item) is int or item is None or item is Ellipsis:
        return item
    if type(item) is slice:
        return slice(*map(_bound, (item.start, item.stop, item.step)))
    if type(item) is not TracedArray:
        if isinstance(item, float | str | np.floating):
            raise IndexError(_INVALID)
        if hasattr(item, "__index__") and not hasattr(item, "shape") and not isinstance(item, bool):
            return operator.index(item)
    array = as_array(item)
    if not array.shape and array.dtype.kind in "iu":
        if type(array) is not TracedArray:
            return int(array)
        require_alive(array)
        number = known(array)
        return array if number is None else int(number)
    if array.dtype.kind not in "biu":
        if not (isinstance(item, list | tuple) and array.size == 0):
            raise IndexError("arrays used as indices must be of integer (or boolean) type")
        array = array.astype(INDEX)
    return array


def _is_array(item: Any) -> bool:
    return type(item) is TracedArray or isinstance(item, np.ndarray | np.generic)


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
    if selections.is_unknown(mask):
        return selections.exact_indices(np.atleast_1d(mask))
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
    """An index as a basic part, then an advanced part; and what it gives."""
    if type(key) is int:
        return _parse_basic(shape, key)
    items: list[Any] = []
    for item in key if type(key) is tuple else (key,):
        if type(item) is slice:
            item = item.start, item.stop, item.step
            if not _BOUNDS.issuperset(map(type, item)):
                return _parse_anew(shape, key)
        elif type(item) is np.int64:
            item = int(item)
        elif type(item) is not int and item is not None and item is not Ellipsis:
            return _parse_anew(shape, key)
        items.append(item)
    return _parse_basic(shape, *items)


@functools.lru_cache(maxsize=4096)
def _parse_basic(shape: Shape, *items: Any) -> _Parsed:
    """Slices come as tuples, since they cannot be hashed before Python 3.12."""
    return _parse_anew(shape, tuple(slice(*item) if type(item) is tuple else item for item in items))


def _parse_anew(shape: Shape, key: Any) -> _Parsed:
    given = key if isinstance(key, tuple) else (key,)
    items = [_item(item) for item in given]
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
    offsets: dict[int, Array] = {}
    # For each axis of `result`, the axis that it runs along and its step; (-1, 0) for a new one.
    courses: list[tuple[int, int]] = []
    kept = 0
    # Where each integer or array stands, among the items and in the result.
    picks: list[tuple[int, int]] = []
    for number, item in enumerate(items if ellipses else [*items, ...]):
        axis = len(selection)
        if item is None:
            result.append(1)
            courses.append((-1, 0))
        elif type(item) is TracedArray and not item.shape and item.dtype.kind != "b":
            picks.append((number, len(result)))
            selection.append(0)
            offsets[axis] = in_bounds(item, axis, shape[axis])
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
            courses.append((axis, span.step if len(span) > 1 else 1))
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
                courses += [(-1, 0)] * (not count)
            selection += map(range, shape[axis : axis + count])
            result += shape[axis : axis + count]
            courses += ((i, 1) for i in range(axis, axis + count))
            kept += count
    region = p.Region(selection)
    basic = _Basic(
        None if region.shape == shape else region,
        tuple(flipped),
        region.shape,
        tuple(result),
        tuple(offsets),
        tuple(offsets.values()),
    )
    if not arrays:
        # An array of no axes selects as an integer does, but NumPy copies the result.
        copies = any(
            form_of(i) == "array" if type(i) is TracedArray else type(i) is np.ndarray for i in given
        )
        return basic, None, "scalar" if not result and not ellipses else "copy" if copies else "view"
    adjacent = picks[-1][0] - picks[0][0] == len(picks) - 1
    advanced = _merge(arrays, basic.shape, picks[0][1] if adjacent else 0)
    is_direct = basic.region is None and not flipped and advanced.order == tuple(range(len(result)))
    if is_direct or not 0 < _SMALL_PART * math.prod(advanced.shape) < math.prod(shape):
        return basic, advanced, "copy"
    rows, count = _rows_in_whole(shape, region, basic, courses, dict(arrays))
    whole = advanced._replace(order=tuple(range(len(shape))), merged=count, rows=rows)
    return _Basic(None, (), shape, shape), whole, "copy"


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
    axes = tuple(axis for axis, _ in arrays)
    others = tuple(axis for axis in range(len(shape)) if axis not in axes)
    rank, before = len(common), len(common) + position
    placed = (*range(rank, before), *range(rank), *range(before, rank + len(others)))
    return _Advanced(axes + others, len(axes), flat(rows), common + tuple(shape[i] for i in others), placed)


def _rows_in_whole(
    shape: Shape, region: p.Region, basic: _Basic, courses: list[tuple[int, int]], arrays: dict[int, Array]
) -> tuple[Array, int]:
    """The selection as rows of the array itself, so that nothing else is moved; and how many axes merge."""
    whole = {axis for i, (axis, step) in enumerate(courses) if i not in arrays and step == 1}
    count = len(shape)
    while count - 1 in whole and region.axes[count - 1] == range(shape[count - 1]):
        count -= 1
    strides = {-1: 0} | {axis: math.prod(shape[axis + 1 : count]) for axis in range(count)}
    backwards = {axis for axis, step in courses if step < 0}
    rows: Array = np.int64(0)
    for axis, span in enumerate(region.axes[:count]):
        rows += strides[axis] * (span if isinstance(span, int) else span[-(axis in backwards)])
    for axis, offset in zip(basic.moved, basic.offsets, strict=True):
        rows = rows + offset * strides[axis]
    for i, index in arrays.items():
        rows = rows + index * strides[courses[i][0]]
    for i, (axis, step) in enumerate(courses):
        if i not in arrays and axis < count:
            rows = with_shape(rows, (*rows.shape, 1)) + np.arange(basic.shape[i]) * (step * strides[axis])
    return flat(rows), count


@functools.lru_cache(maxsize=4096)
def _element(position: int) -> p.Region:
    return p.Region((position,))


def _selecting(x: Array, key: Any) -> tuple[selections.Rows, tuple[Array, ...], tuple[Any, ...]] | None:
    """`selections.index_of` for a key that fits `x`, with the rest as a basic index of `x` itself."""
    if (found := selections.index_of(key)) is None:
        return None
    rows, indices, rest = found
    count = len(indices) or rows.mask.ndim
    fits = count <= x.ndim and all(x.shape[:count]) and (indices or rows.mask.shape == x.shape[:count])
    return (rows, indices, (slice(None),) * count + rest) if fits else None


def _selected(x: Array, key: Any) -> Array | None:
    """`x[key]` as a selection, if it is one that needs no length."""
    part = (selections.narrowed if type(key) is TracedArray else selections.part_of)(x, key)
    if part is not None or (found := _selecting(x, key)) is None:
        return part
    rows, indices, basic = found
    part = getitem(rows.scope.adopt(x), basic)
    return rows.select(getitem(part, indices) if indices else part)


def _wrote_selected(write: Callable[..., None], x: TracedArray, key: Any, value: Any) -> bool:
    """`write(x, key, value)` for a key that selects, if that needs no length."""
    if (found := _selecting(x, key)) is None:
        return False
    rows, indices, basic = found
    part, count = getitem(x, basic), len(indices) or rows.mask.ndim
    rest = part.shape[count:]
    if (dense := selections.aligned(value, rows, 1 + len(rest))) is None:
        return False
    dense = fitted(dense, x, rows.mask.shape + rest)
    if indices:  # What is not selected goes to a further row, which is dropped.
        padded, first = np.concatenate([part, part[:1]]), in_bounds(indices[0], 0, len(part))
        write(padded, (rows.filled(first, len(part)), *indices[1:]), dense)
        assign(part, padded[:-1])
    else:
        mask = with_shape(rows.mask, rows.mask.shape + (1,) * len(rest))
        assign(part, np.where(mask, dense if write is setitem else part + dense, part))
    return True


@serves("__getitem__")
def getitem(x: Array, key: Any) -> Array:
    """`x[key]`. Either may be plain."""
    x = bare(x)
    if type(key) is not int and recording() and (selected := _selected(x, key)) is not None:
        return selected
    shape = x.shape
    if type(key) is int and len(shape) == 1 and 0 <= key < shape[0]:
        return p.slice(x, region=_element(key))
    basic, advanced, gives = _parse(shape, key)
    if gives == "view":
        if type(x) is TracedArray and x._form != "array":
            x = in_form(fresh(x), "array")
        outline = basic._replace(offsets=()).read if basic.offsets else None
        return view(x, basic.read, basic.write, outline=outline)
    if advanced is None:
        result = basic.read(x)
        if gives == "copy":
            return in_form(result, "array") if type(result) is TracedArray else np.array(result)
        return fresh(x) if result is x else result
    result = advanced.read(basic.read(x))
    # NumPy lays the indexed axes out first, wherever they stand in the result.
    return result if advanced.placed[0] == 0 else of_unknown_layout(result)


def _is_back_in_place(value: Any, x: TracedArray, basic: _Basic) -> bool:
    """Whether a write is the second half of `x[key] += ...`, whose first half has done it all."""
    link = value._view if type(value) is TracedArray else None
    return (
        link is not None
        and link.parent is x
        and getattr(link.write, "__self__", None) is basic
        and is_writable(x)
    )


def _ends_a_swap(value: Any, x: TracedArray) -> bool:
    """Whether a write may be the second of `x[i], x[j] = x[j], x[i]`, which loses a row in NumPy too.

    NumPy's `shuffle` does that to whatever its C code does not take for an array.
    """
    link = value._view if type(value) is TracedArray else None
    return link is not None and link.parent is x and link.seen == link.root._version - 1


@serves("__setitem__")
def setitem(x: TracedArray, key: Any, value: Any) -> None:
    """`x[key] = value`. Among repeated indices the last wins, as in NumPy."""
    key = bare(key)
    if type(key) is not int and recording() and _wrote_selected(setitem, x, key, value):
        return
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
        if type(key) is int and _ends_a_swap(value, x):
            request_cross_check(
                "shuffled the rows of a traced array", "Write x = x[rng.permutation(len(x))]."
            )
        if not _is_back_in_place(value, x, basic):
            assign(x, basic.write(x, fitted(value, x, basic.shape)))
    else:
        assign(x, basic.write(x, advanced.write(p.put_rows, basic.read(x), value)))


def add_at(x: TracedArray, key: Any, value: Any) -> None:
    """`np.add.at(x, key, value)`: repeated indices accumulate."""
    if recording() and _wrote_selected(add_at, x, key, value):
        return
    basic, advanced, _ = _parse(x.shape, key)
    if advanced is None:
        assign(x, basic.write(x, basic.read(x) + fitted(value, x, basic.shape)))
    else:
        assign(x, basic.write(x, advanced.write(p.add_rows, basic.read(x), value)))
