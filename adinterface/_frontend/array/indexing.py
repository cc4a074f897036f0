"""Reading and writing with NumPy's indices: basic, integer and boolean, alone or mixed."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterator
from types import EllipsisType
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from adinterface import _primitives as p
from adinterface._core.checks import check, decide
from adinterface._core.members import serves
from adinterface._core.scope import known, recording, request_cross_check, require_alive, to_host
from adinterface._core.traced import TracedArray, bare, in_form
from adinterface._frontend.array import selections
from adinterface._frontend.array.axes import flat, permute, unpermute
from adinterface._frontend.array.operands import as_array, fresh
from adinterface._frontend.array.views import assign, fitted, is_writable, of_unknown_layout, view, with_shape
from adinterface._libraries import Array, Shape
from adinterface._primitives.reductions import INDEX

# Index arrays address the whole array when that is this many times larger than what they select.
_SMALL_PART = 8
_NO_BYTES = np.dtype("V0")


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
        return x if self.shape == self.selected else p.reshape(x, shape=self.shape)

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
_Axis: TypeAlias = tuple[int, Any, bool]
"""The size of an axis; the int, the range or the array of positions taken from it; and whether it is new."""

_BOUNDS = frozenset({int, type(None)})


def _bound(bound: Any) -> Any:
    if type(bound) is not TracedArray or bound._shape or bound._dtype.kind not in "iu":
        return bound
    need = "A slice's bound (for a window, index with i + np.arange(n); for a growing part, use a mask)"
    return int(decide(bound, need))


def _item(item: Any) -> Any:
    """One item of an index, as an int, a slice, `None`, `...` or an array, unless NumPy is to refuse it."""
    if type(item) is slice:
        return slice(_bound(item.start), _bound(item.stop), _bound(item.step))
    if type(item) is not TracedArray:
        if type(item) in _BOUNDS or item is Ellipsis or isinstance(item, float | str | np.floating):
            return item
        if hasattr(item, "__index__") and not hasattr(item, "shape") and not isinstance(item, bool):
            return operator.index(item)
    array = as_array(item)
    if not array.shape and array.dtype.kind in "iu":
        if type(array) is not TracedArray:
            return int(array)
        require_alive(array)
        number = known(array)
        return array if number is None else int(number)
    return array.astype(INDEX) if isinstance(item, list | tuple) and not array.size else array


def _is_array(item: Any) -> bool:
    return type(item) is TracedArray or isinstance(item, np.ndarray | np.bool_)


def _without_values(item: Any) -> Any:
    """An item that NumPy checks as it would this one, but for the values in an array."""
    if type(item) in (int, slice) or not _is_array(item):
        return item
    return np.zeros(item.shape if item.dtype.kind == "b" else 0, item.dtype)


def _axes_used(item: Any) -> int:
    if item is None or item is Ellipsis:
        return 0
    return 1 if type(item) in (int, slice) or item.dtype.kind != "b" else int(item.ndim)


def _nonzero(mask: Array) -> Any:
    if selections.is_unknown(mask):
        return selections.exact_indices(np.atleast_1d(mask))
    if type(mask) is TracedArray:
        mask = to_host(mask, "A boolean index, whose result has a shape that depends on data,")
    return np.atleast_1d(mask).nonzero()


def in_bounds(index: Array, axis: int, size: int) -> Array:
    """An index array as int64 from 0 to `size - 1`. One that is out of bounds raises NumPy's error."""
    index = p.cast(index, INDEX)
    if not index.size:
        return index
    valid = (index >= -size) & (index < size)

    def error() -> Exception:
        first = np.asarray(index)[~np.asarray(valid)].flat[0]
        return IndexError(f"index {first} is out of bounds for axis {axis} with size {size}")

    if not size:
        raise IndexError(f"cannot take from axis {axis}, which has size 0")
    if type(index) is not TracedArray and valid.all():
        return np.where(index < 0, index + size, index)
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


def _axes(shape: Shape, items: list[Any]) -> Iterator[_Axis]:
    """A valid index that has an ellipsis, with one item for each axis."""
    axis = 0
    for item in items:
        if type(item) is int or type(item) is slice:
            count, taken = 1, [range(shape[axis])[item]]
        elif item is Ellipsis:
            count = len(shape) - sum(map(_axes_used, items))
            taken = [*map(range, shape[axis : axis + count])]
        elif item is None:
            count, taken = 0, [range(1)]
        else:
            count = _axes_used(item)
            taken = _nonzero(item) if item.dtype.kind == "b" else [in_bounds(item, axis, shape[axis])]
        for i, positions in enumerate(taken, axis):
            yield (shape[i], positions, False) if count else (1, positions, True)
        axis += count


def _ascending(span: range) -> range:
    if len(span) < 2:
        return range(span[0], span[0] + 1) if span else range(0)
    return range(span[0], span[-1] + 1, span.step) if span.step > 0 else _ascending(span[::-1])


def _parse_anew(shape: Shape, key: Any) -> _Parsed:
    given = key if isinstance(key, tuple) else (key,)
    items = [*map(_item, given)]
    np.empty(shape, _NO_BYTES)[tuple(map(_without_values, items))]  # This raises NumPy's errors.
    has_ellipsis = EllipsisType in map(type, items)
    axes = [*_axes(shape, items if has_ellipsis else [*items, ...])]
    selection: list[int | range] = []
    flipped: list[int] = []
    result: list[int] = []
    arrays: dict[int, Array] = {}
    offsets: dict[int, Array] = {}
    for size, taken, is_new in axes:
        if type(taken) is not int and type(taken) is not range:
            if taken.shape:
                arrays[len(result)], taken = taken, range(size)
            else:
                offsets[len(selection)], taken = taken, 0
        if type(taken) is range:
            if taken.step < 0 and len(taken) > 1:
                flipped.append(sum(type(span) is range for span in selection))
            result.append(len(taken))
        if not is_new:
            selection.append(_ascending(taken) if type(taken) is range else taken)
    region = p.Region(selection)
    part = None if region.shape == shape else region
    basic = _Basic(part, tuple(flipped), region.shape, tuple(result), tuple(offsets), tuple(offsets.values()))
    if not arrays:
        if not result and not has_ellipsis:
            return basic, None, "scalar"
        # An array of no axes selects as an integer does, but NumPy copies the result.
        copies = any(type(i) is np.ndarray or (type(i) is TracedArray and i._form == "array") for i in given)
        return basic, None, "copy" if copies else "view"
    # The index arrays' axes stay in place only if nothing but integers stands between them.
    picks = [i for i, item in enumerate(items) if type(item) is int or _is_array(item)]
    advanced = _merge(arrays, basic.shape, min(arrays) if picks[-1] - picks[0] < len(picks) else 0)
    is_direct = part is None and not flipped and advanced.order == tuple(range(len(result)))
    if is_direct or not 0 < _SMALL_PART * math.prod(advanced.shape) < math.prod(shape):
        return basic, advanced, "copy"
    rows, count = _rows_in_whole(axes)
    whole = advanced._replace(order=tuple(range(len(shape))), merged=count, rows=rows)
    return _Basic(None, (), shape, shape), whole, "copy"


def _merge(arrays: dict[int, Array], shape: Shape, position: int) -> _Advanced:
    shapes = [index.shape for index in arrays.values()]
    try:
        common = np.broadcast_shapes(*shapes) if len(set(shapes)) > 1 else shapes[0]
    except ValueError:
        listed = " ".join(map(str, shapes))
        raise IndexError(
            f"shape mismatch: indexing arrays could not be broadcast together with shapes {listed}"
        ) from None
    (_, rows), *rest = arrays.items()
    for axis, index in rest:
        rows = rows * shape[axis] + index
    others = tuple(axis for axis in range(len(shape)) if axis not in arrays)
    rank, before = len(common), len(common) + position
    placed = (*range(rank, before), *range(rank), *range(before, rank + len(others)))
    return _Advanced(
        (*arrays, *others), len(arrays), flat(rows), common + tuple(shape[i] for i in others), placed
    )


def _rows_in_whole(axes: list[_Axis]) -> tuple[Array, int]:
    """The selection as rows of the array itself, so that nothing else is moved; and how many axes merge."""
    while type(axes[-1][1]) is range and axes[-1][1] == range(axes[-1][0]):
        axes = axes[:-1]
    sizes, positions, are_new = zip(*axes, strict=True)
    terms = [(taken, math.prod(sizes[i + 1 :])) for i, taken in enumerate(positions)]
    spans = [(taken, stride) for taken, stride in terms if type(taken) is range]
    rows: Array = np.int64(sum(span.start * stride for span, stride in spans))
    rows += sum(taken * stride for taken, stride in terms if type(taken) is int)
    rows = sum((taken * stride for taken, stride in terms if _is_array(taken)), rows)
    for span, stride in spans:
        rows = with_shape(rows, (*rows.shape, 1)) + np.arange(len(span)) * (span.step * stride)
    return flat(rows), are_new.count(False)


@functools.lru_cache(maxsize=4096)
def _element(position: int) -> p.Region:
    return p.Region((position,))


def _selected(x: Array, key: Any) -> Array | None:
    """`x[key]` as a selection, if it is one that needs no length."""
    if (part := selections.part_of(x, key)) is not None or (found := selections.index_of(x, key)) is None:
        return part
    rows, indices, basic = found
    part = getitem(rows.scope.adopt(x), basic)
    return rows.select(getitem(part, indices) if indices else part)


def _wrote_selected(write: Callable[..., None], x: TracedArray, key: Any, value: Any) -> bool:
    """`write(x, key, value)` for a key that selects, if that needs no length."""
    if (found := selections.index_of(x, key)) is None:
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
    if advanced is not None:
        assign(x, basic.write(x, advanced.write(p.put_rows, basic.read(x), value)))
        return
    if type(value) is TracedArray and (link := value._view) is not None and link.parent is x:
        # The second write of `x[i], x[j] = x[j], x[i]` loses a row, in NumPy too. NumPy's `shuffle` does that
        # to whatever its C code does not take for an array.
        if type(key) is int and link.seen == link.root._version - 1:
            remedy = "Write x = x[rng.permutation(len(x))]."
            request_cross_check("shuffled the rows of a traced array", remedy)
        if getattr(link.write, "__self__", None) is basic and is_writable(x):
            return  # This is the second half of `x[key] += ...`, whose first half has done it all.
    assign(x, basic.write(x, fitted(value, x, basic.shape)))


def add_at(x: TracedArray, key: Any, value: Any) -> None:
    """`np.add.at(x, key, value)`: repeated indices accumulate."""
    if recording() and _wrote_selected(add_at, x, key, value):
        return
    basic, advanced, _ = _parse(x.shape, key)
    if advanced is None:
        assign(x, basic.write(x, basic.read(x) + fitted(value, x, basic.shape)))
    else:
        assign(x, basic.write(x, advanced.write(p.add_rows, basic.read(x), value)))
