"""Arrays whose length depends on values, such as `x[mask]`, while `f` is recorded.

Such a selection is held at full size, beside its mask. Elementwise work, sums, and reads and writes at the
same places go on in that form, so one program serves every mask. Anything else needs the length, which is
then a decision with a guard.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from adinterface import _primitives as p
from adinterface._core.checks import check, decide, example, guard
from adinterface._core.scope import Scope, recording, require_alive
from adinterface._core.traced import TracedArray, View, value_of
from adinterface._frontend.array.axes import flat
from adinterface._frontend.array.operands import fresh, operand
from adinterface._frontend.array.views import with_shape
from adinterface._ir.nodes import Node
from adinterface._libraries import Array, Shape, is_inexact
from adinterface._primitives.reductions import INDEX

OPEN: dict[Scope, list[Rows]] = {}
"""The latest masks of each running scope that has any. While it is empty, there is no selection."""

_REMEMBERED, _DEEPEST = 8, 6
# The positions in a longer mask get room for about as many as there are, and not for all that there may be.
_SHORT_MASK = 1024
_NEED = "A shape that depends on data"


def is_unknown(array: Any) -> bool:
    """Whether an array is being recorded with no values, so that a shape cannot simply follow from them."""
    if type(array) is not TracedArray or (scope := recording()) is None:
        return False
    return type(value_of(array)) is Node and array.size > 0 and vars(scope.backend).get("_reveals") == "never"


def _first(mask: Array, count: int) -> Array:
    """The positions of the first `count` true elements of a vector, and zeros where it has fewer."""
    places = np.cumsum(mask) - 1
    places = np.where(mask & (places < count), places, count)
    return p.scatter_add(np.arange(len(mask), dtype=INDEX), places, size=count + 1)[:count].copy()


def positions(mask: Array) -> Array:
    """`np.flatnonzero(mask)`, whose length is a decision."""
    return _first(flat(mask), int(decide(np.sum(mask), _NEED)))


def unravelled(places: Array, shape: Shape) -> list[Array]:
    """`np.unravel_index`, for places that are known to be in bounds."""
    indices = []
    for size in shape[:0:-1]:
        indices.append(places % size)
        places = places // size
    return [places, *indices[::-1]]


def exact_indices(mask: Array) -> list[Array]:
    """`np.nonzero(mask)`, whose length is a decision."""
    return unravelled(positions(mask), mask.shape)


def _are_alike(a: Any, b: Any, depth: int = _DEEPEST) -> bool:
    """Whether two values are computed in the same way, as `x > 0` is on both sides of an assignment."""
    if a is b or type(a) is not type(b):
        return a is b
    if type(a) is not Node:
        return bool(a.dtype == b.dtype and a.shape == b.shape and a.tobytes() == b.tobytes())
    is_same_step = depth > 0 and a.primitive is not None and a.primitive is b.primitive
    return (
        is_same_step
        and (len(a.args), a.params) == (len(b.args), b.params)
        and all(_are_alike(*pair, depth - 1) for pair in zip(a.args, b.args, strict=True))
    )


class Rows:
    """The places that a mask selects."""

    def __init__(self, mask: Array, scope: Scope) -> None:
        self.mask, self.scope = fresh(mask), scope
        self.exact: Array | None = None

    @staticmethod
    def of(mask: Array) -> Rows:
        scope = recording()
        assert scope is not None
        if scope not in OPEN:
            OPEN[scope] = []
            scope.endings.append(functools.partial(OPEN.__delitem__, scope))
        found = next((rows for rows in OPEN[scope] if _are_alike(value_of(rows.mask), value_of(mask))), None)
        if found is None:
            OPEN[scope] = [found := Rows(mask, scope), *OPEN[scope][:_REMEMBERED]]
        return found

    def filled(self, dense: Array, value: Any) -> Array:
        """A selection at full size, with `value` where it selects nothing."""
        mask = with_shape(self.mask, self.mask.shape + (1,) * (dense.ndim - self.mask.ndim))
        return np.where(mask, dense, np.asarray(value).astype(dense.dtype))

    def select(self, dense: Array) -> TracedArray:
        """`dense[mask]`. What is done at the other places cannot bring a NaN into a derivative."""
        return self.holding(self.filled(dense, 1) if is_inexact(dense.dtype) else fresh(dense))

    def holding(self, dense: Array) -> TracedArray:
        return Selection(self, self.scope.adopt(dense)).array

    @functools.cached_property
    def indices(self) -> tuple[Rows, list[Array]]:
        """The mask's `np.nonzero`, as a list with room to spare, and the rows of it that are in use."""
        count, room = np.sum(self.mask), self.mask.size
        if room > _SHORT_MASK and (found := example(count)) is not None:
            room = min(room, max(_SHORT_MASK, 2 ** (int(found) * 5 // 4).bit_length()))
        if room < self.mask.size:
            guard(np.maximum(count, room), np.asarray(room, count.dtype))
        places = _first(flat(self.mask), room)
        return Rows(np.arange(room) < count, self.scope), unravelled(places, self.mask.shape)


class Selection(tuple[int, ...]):
    """The shape of an array whose length is not yet decided. Any use of it, or of the values, decides it.

    Attributes:
        dense: The array with the mask's axes in place of its first.
        source: For a view of another selection, how to take it again once that is an ordinary traced array.
    """

    def __new__(cls, rows: Rows, dense: TracedArray) -> Selection:
        return super().__new__(cls, (-1, *dense.shape[rows.mask.ndim :]))

    def __init__(self, rows: Rows, dense: TracedArray) -> None:
        self.rows, self.dense, self.is_shared = rows, dense, False
        self.source: Callable[[], TracedArray] | None = None
        self.array = array = TracedArray(dense._value, self, dense.dtype, rows.scope, dense._active)
        # As a view that is out of date, it is read again before its value is used.
        array._view = View(rows.mask, rows.mask, lambda _: self.decided(), None, -1)

    def decided(self) -> TracedArray:
        array, rows = self.array, self.rows
        if array._shape is self:
            require_alive(array)
            with rows.scope.resumed():
                if rows.exact is None:
                    rows.exact = positions(rows.mask)
                table = with_shape(self.dense, (rows.mask.size, *self.dense.shape[rows.mask.ndim :]))
                found = self.source() if self.source else p.take(table, rows.exact)
            array._take(found)
            array._shape, array._view = found._shape, found._view
        return array

    def __radd__(self, other: Shape) -> Shape:
        return other + self.decided()._shape


def _deciding(name: str) -> Callable[..., Any]:
    return lambda self, *args: getattr(self.decided()._shape, name)(*args)


for _name in "getitem", "iter", "contains", "eq", "ne", "hash", "add", "mul", "repr":
    setattr(Selection, f"__{_name}__", _deciding(f"__{_name}__"))


def selection_of(value: Any) -> Selection | None:
    """What a value is held as, if it is a selection that the running code can keep at full size."""
    if type(value) is not TracedArray or type(found := value._shape) is not Selection:
        return None
    return found if found.rows.exact is None and found.rows.scope is recording() else None


def aligned(value: Any, rows: Rows, ndim: int) -> Any:
    """An operand at full size, for a result with these rows and `ndim` axes; `None` if it does not fit."""
    if (found := selection_of(value)) is not None:
        return found.dense if found.rows is rows and len(found) == ndim else None
    rank = getattr(value := operand(value), "ndim", 0)
    return value if rank < ndim else value[0] if rank == ndim and len(value) == 1 else None


def elementwise(function: Callable[..., Any], args: Sequence[Any]) -> Any:
    """`function(*args)` as a selection, or `None` if that needs the length."""
    if (first := next(filter(None, map(selection_of, args)), None)) is None:
        return None
    rows, operands = first.rows, []
    for given in args:
        arg: Any = None if given is None else aligned(given, rows, len(first))
        if arg is None and given is not None:
            return None
        if selection_of(given) is not None and arg.dtype.kind in "iu":
            arg = rows.filled(arg, 1)  # What is left out must fail no check, as a negative exponent would.
        elif type(arg) is TracedArray and arg._active and selection_of(given) is None:
            # Its derivative is a sum over the rows, in which those that are left out must have no part.
            if arg._form == "number" and is_inexact(dtype := first.dense.dtype):
                arg = p.cast(arg, np.result_type(dtype, 1j if arg.dtype.kind == "c" else 1.0))
            arg = rows.filled(with_shape(arg, (1,) * (first.dense.ndim - arg.ndim) + arg.shape), 1)
        operands.append(arg)
    result = function(*operands)
    return tuple(map(rows.holding, result)) if type(result) is tuple else rows.holding(result)


def overwritten(target: Any, value: Any) -> bool:
    """`target[...] = value` for two selections that are alike, if nothing else shares the first."""
    old, new = selection_of(target), selection_of(value)
    if old is None or new is None or old.is_shared or old.rows is not new.rows:
        return False
    if fits := (old.dense.shape, old.dense.dtype) == (new.dense.shape, new.dense.dtype):
        old.dense, target._active = new.dense, new.dense._active
    return fits


def _is_basic(items: Sequence[Any]) -> bool:
    return all(item is None or item is Ellipsis or type(item) in (int, slice) for item in items)


def _is_vector(value: Any, rows: Rows, kinds: str) -> bool:
    """Whether a value is a selection with these rows, no other axis, and one of some kinds of dtype."""
    found = selection_of(value)
    return found is not None and found.rows is rows and len(found) == 1 and value.dtype.kind in kinds


def index_of(x: Array, key: Any) -> tuple[Rows, tuple[Array, ...], tuple[Any, ...]] | None:
    """The parts of an index of `x` that starts with a mask, or with selections of integers.

    They are its rows, those integers at full size, and the rest as a basic index of `x` itself.
    """
    items = key if type(key) is tuple else (key,)
    if not items or type(head := items[0]) is not TracedArray:
        return None
    if (first := selection_of(head)) is not None:
        rows = first.rows
        vectors = itertools.takewhile(lambda item: _is_vector(item, rows, "iu"), items)
        indices = tuple(rows.filled(vector._shape.dense, 0) for vector in vectors)
        count, rest = len(indices), items[len(indices) :]
    elif head._dtype.kind == "b" and is_unknown(head) and head.shape == x.shape[: head.ndim]:
        count, indices, rest = head.ndim, (), items[1:]
    else:
        return None
    if not (0 < count <= x.ndim and _is_basic(rest) and all(x.shape[:count])):
        return None
    return rows if indices else Rows.of(head), indices, (slice(None),) * count + rest


def part_of(x: Any, key: Any) -> TracedArray | None:
    """`x[key]` for a selection, and a basic index that keeps its rows or a mask that has the same rows."""
    if (whole := selection_of(x)) is None:
        return None
    if _is_vector(key, whole.rows, "b"):
        return Rows.of(whole.rows.mask & key._shape.dense).select(whole.dense)
    if not (items := key if type(key) is tuple else (key,)) or not _is_basic(items):
        return None
    if items[0] is Ellipsis and sum(item is not None for item in items) <= len(whole):
        items = slice(None), *items
    if items[0] != slice(None):
        return None
    part = Selection(whole.rows, fresh(whole.dense[items[:1] * whole.rows.mask.ndim + items[1:]]))
    part.source = lambda: whole.decided()[key]
    whole.is_shared = part.is_shared = True
    return part.array


def inner(a: Any, b: Any) -> Array | None:
    """`a @ b` for two selections of the same elements."""
    left = selection_of(a)
    fits = left and len(left) == 1 and is_inexact(a.dtype) and _is_vector(b, left.rows, "biufcV")
    return np.sum(a * b) if fits else None


# For each reduction, what may stand in the rows that are left out.
_OF_FLOATS: dict[Any, float] = {np.mean: 0, np.max: -np.inf, np.min: np.inf}
_REDUCTIONS = _OF_FLOATS | {np.sum: 0, np.any: 0, np.prod: 1, np.all: 1}
_ELEMENTWISE = {np.where: 3, np.clip: 3, np.copy: 1, np.nan_to_num: 1, np.zeros_like: 1, np.ones_like: 1}


def called(function: Callable[..., Any], args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """One of NumPy's functions on selections, or `None` if that needs their length."""
    if _ELEMENTWISE.get(function) == len(args) and not keywords:
        return elementwise(function, args)
    if function is np.dot and len(args) == 2 and not keywords:
        return inner(*args)
    most = 2 if function in _REDUCTIONS else 1 if function is np.linalg.norm else 0
    if not 0 < len(args) <= most or keywords.keys() - {"axis", "keepdims"}:
        return None
    if (found := selection_of(args[0])) is None:
        return None
    rows, dense, given = found.rows, found.dense, args[1] if len(args) > 1 else keywords.get("axis")
    axes = range(len(found)) if given is None else np.lib.array_utils.normalize_axis_tuple(given, len(found))
    others = tuple(operator.index(axis) + rows.mask.ndim - 1 for axis in axes if axis)
    if 0 not in axes:
        return rows.holding(function(dense, **{**keywords, "axis": others}))
    if function not in _REDUCTIONS or keywords.get("keepdims"):
        return None
    if function in _OF_FLOATS and dense.dtype.char not in "fd":
        return None
    filled, reduced = rows.filled(dense, _REDUCTIONS[function]), (*range(rows.mask.ndim), *others)
    if function is np.mean:
        count = np.sum(rows.mask) * math.prod(dense.shape[axis] for axis in others)
        return np.sum(filled, reduced) / count.astype(dense.dtype)
    if function in (np.max, np.min):
        check(np.any(rows.mask), lambda: ValueError("zero-size array to a reduction that has no identity"))
    return function(filled, reduced)
