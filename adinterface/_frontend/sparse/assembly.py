"""LIL and DOK matrices that hold traced values, for assembly by `A[i, j] += v` at a cost for each entry."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from adinterface._core.traced import TracedArray
from adinterface._frontend.array.operands import as_array, fresh
from adinterface._frontend.sparse.classes import Matrix, class_like
from adinterface._frontend.sparse.patterns import Entries, assembled, entries, fixed, without_duplicates
from adinterface._libraries import Array

_IN_PLACE = "setdiag", "resize", "__imul__", "__itruediv__", "__iadd__", "__isub__"


def _stacked(self: Matrix, stored: dict[tuple[int, int], Any], shape: tuple[int, ...]) -> Matrix:
    coords = np.array([*stored], np.int64).reshape(-1, 2).T
    values = np.stack([*stored.values()]) if stored else np.zeros(0, self.dtype)
    return assembled(Entries([*coords], values, shape), self, "csr")


def _compressed(self: Matrix) -> Matrix:
    if self._whole is None:
        self._whole = _stacked(self, self._stored, self.shape)
    return self._whole


def _places(self: Matrix, key: Any) -> list[Array]:
    """The row and the column of each element that an index selects."""
    key = fixed(key)
    if type(key) is tuple and len(key) == 2 and all(isinstance(i, int | np.integer) for i in key):
        return [np.array(range(size)[i]) for size, i in zip(self.shape, key, strict=True)]
    grids = np.broadcast_arrays(*np.indices(self.shape, sparse=True))
    return [np.asarray(grid[key.toarray() if scipy.sparse.issparse(key) else key]) for grid in grids]


def _get(self: Matrix, key: Any) -> Any:
    rows, columns = _places(self, key)
    if not rows.ndim:
        value = self._stored.get((int(rows), int(columns)), self.dtype.type(0))
        return fresh(value) if type(value) is TracedArray else value
    if rows.ndim != 2:
        return _compressed(self)[key]
    found = {at: self._stored.get((rows[at], columns[at])) for at in np.ndindex(rows.shape)}
    return _stacked(self, {(i, j): x for (i, j), x in found.items() if x is not None}, rows.shape)


def _set(self: Matrix, key: Any, value: Any) -> None:
    rows, columns = _places(self, key)
    source = as_array(value.toarray() if scipy.sparse.issparse(value) else value).astype(self.dtype)
    if source.shape != rows.shape:
        source = (
            source.reshape(rows.shape) if source.size == rows.size else np.broadcast_to(source, rows.shape)
        )
    for at in np.ndindex(rows.shape):
        self._stored[place := (int(rows[at]), int(columns[at]))] = element = source[at]
        if type(element) is not TracedArray and element == 0:
            del self._stored[place]
    self._whole = None


def _delegated(name: str) -> Callable[..., Any]:
    def method(self: Matrix, *args: Any, **keywords: Any) -> Any:
        if name not in _IN_PLACE:
            return getattr(_compressed(self), name)(*args, **keywords)
        result = getattr(changed := _compressed(self).copy(), name)(*args, **keywords)
        if result is None or scipy.sparse.issparse(result):
            take_over(self, changed if result is None else result)
        return self if scipy.sparse.issparse(result) else result

    return method


@functools.cache
def _assembling(cls: type) -> type:
    ours = {name for name, member in vars(cls).items() if callable(member) and name != "__init__"}
    members: dict[str, Any] = {name: _delegated(name) for name in ours - {"asformat"} | {"__iter__"}}
    members |= {name: property(operator.attrgetter(f"_as_csr.{name}")) for name in ("data", "nnz", "size")}
    members |= {"_as_csr": property(_compressed), "__getitem__": _get, "__setitem__": _set}
    members["copy"] = lambda self: converted(self, self.format)
    members["asformat"] = lambda self, format, copy=False: _compressed(self).asformat(
        format or self.format, True
    )
    members["tocsr"] = lambda self, copy=False: _compressed(self).copy()
    return type(cls)(cls.__name__, (cls,), members | {"__module__": cls.__module__})


def take_over(matrix: Matrix, source: Matrix) -> None:
    """Make a LIL or DOK proxy one that can hold traced values, with the entries of `source`."""
    (rows, columns), values, shape = entries(without_duplicates(source.tocsr()))
    stored = dict(zip(zip(rows.tolist(), columns.tolist(), strict=True), values, strict=True))
    matrix.__class__ = _assembling(class_like(matrix, matrix.format))
    matrix.__dict__.update(_stored=stored, _whole=None, _shape=shape)
    # A traced array under this name is how the rest of the front end tells a traced matrix.
    matrix.__dict__["data"] = values if type(values) is TracedArray else vars(matrix).get("data")


def write(matrix: Matrix, key: Any, value: Any) -> None:
    """The first write of a traced value."""
    take_over(matrix, matrix)
    _set(matrix, key, value)
    matrix.__dict__["data"] = as_array(value.data if scipy.sparse.issparse(value) else value)


def converted(matrix: Matrix, format: str) -> Matrix:
    made = class_like(matrix, format)(matrix.shape, dtype=matrix.dtype)
    take_over(made, matrix)
    return made
