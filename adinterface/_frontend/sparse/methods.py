"""The traced forms of the methods of a sparse matrix. A result stores every entry that could be nonzero."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse import issparse

from adinterface._core.scope import request_cross_check
from adinterface._core.traced import TracedArray
from adinterface._frontend.array.operands import NUMBERS, as_array, fresh, operand
from adinterface._frontend.sparse import assembly
from adinterface._frontend.sparse.classes import IN_ONE_ARRAY, Matrix, Unserved, class_like, serves, with_data
from adinterface._frontend.sparse.patterns import (
    Entries,
    Labels,
    assembled,
    entries,
    entrywise,
    fixed,
    moved,
    summed,
    taken,
    without_duplicates,
)
from adinterface._libraries import Array

_KEEP_ZERO = (
    "arcsin arcsinh arctan arctanh ceil deg2rad expm1 floor log1p rad2deg rint sign sin sinh sqrt tan tanh "
    "trunc"
)


def _is_matrix(matrix: Matrix) -> bool:
    return isinstance(matrix, scipy.sparse.spmatrix)


def _is_scalar(value: Any) -> bool:
    return type(value) in NUMBERS or (
        not issparse(value) and _is_operand(value) and not as_array(value).shape
    )


def _is_operand(value: Any) -> bool:
    """Whether an operator is ours to answer, unlike one with a `LinearOperator`."""
    return getattr(type(value), "__array_ufunc__", True) is not None


def _compressed(matrix: Matrix) -> str:
    return "csc" if matrix.format == "csc" else "csr"


def _dense_result(matrix: Matrix, array: Array) -> Array:
    if _is_matrix(matrix):
        request_cross_check(
            "got a traced array where a sparse matrix gives an np.matrix",
            "Use csr_array and its kin, or .toarray(), which give arrays.",
        )
    return array


def _become(matrix: Matrix, other: Matrix) -> Matrix:
    if matrix.format not in IN_ONE_ARRAY:
        assembly.take_over(matrix, other)
    elif other.format != matrix.format:
        raise Unserved
    else:
        matrix.__dict__ = vars(other)
    return matrix


@serves("__init__")
def _construct(
    self: Matrix, arg1: Any, shape: Any = None, dtype: Any = None, copy: bool = False, **others: Any
) -> None:
    # The format and the kind are known from the class alone.
    format, shape = self.format, fixed(shape)
    if format not in IN_ONE_ARRAY:
        compressed = class_like(self, "csr")(arg1, shape, dtype)
        class_like(self, format).__mro__[1].__init__(self, compressed.shape, dtype=compressed.dtype)  # type: ignore[misc]
        assembly.take_over(self, compressed)
        return
    if type(arg1) is not tuple:
        source = arg1 if issparse(arg1) else as_array(arg1)
        made = assembled(
            entries(np.atleast_2d(source) if _is_matrix(self) and source.ndim < 2 else source), self, format
        )
        if shape is not None and tuple(shape) != made.shape:
            raise ValueError(f"inconsistent shapes: {shape} != {made.shape}")
    elif all(map(_is_scalar, arg1)):
        made = type(self)(fixed(arg1), **others)
    else:
        data, pattern = as_array(arg1[0]), fixed(arg1[1:])
        has_coords = len(pattern) == 1 and format != "dia"
        cls = class_like(self, "coo" if has_coords else format)
        made = cls((np.zeros(data.shape), *pattern), shape=shape, copy=True, **others)
        if made.data.size < data.size:  # SciPy leaves out what lies past the last row.
            data = data[: len(made.data)]
        made = with_data(made, data if data.shape == made.data.shape else data.reshape(made.data.shape))
        made = made if made.format == format else assembled(entries(made), self, format)
    made.data = made.data.astype(made.dtype if dtype is None else dtype, copy=copy)
    self.__dict__ = vars(made)


# Formats, and the selection of entries.


@serves("asformat")
def _as_format(self: Matrix, format: str | None, copy: bool = False) -> Matrix:
    if format is None or format == self.format:
        return _copy(self) if copy else self
    if format in ("lil", "dok"):
        return assembly.converted(self, format)
    if format == "coo":
        labels = Labels()
        return labels.values(labels.of_matrix(self).tocoo())
    return assembled(entries(self), self, format)


for _format in "coo", "csr", "csc", "dia", "lil", "dok":
    serves(f"to{_format}")(lambda self, copy=False, format=_format: _as_format(self, format, copy))


@serves("copy")
def _copy(self: Matrix) -> Matrix:
    return with_data(Labels().of_matrix(self), fresh(self.data))


@serves("toarray")
def _to_array(self: Matrix, order: str | None = None) -> Array:
    parts = entries(self)
    return summed(parts.values, parts.keys(), math.prod(self.shape)).reshape(self.shape)


@serves("todense")
def _to_dense(self: Matrix, order: str | None = None) -> Array:
    return _dense_result(self, _to_array(self))


def _move(name: str, self: Matrix, *args: Any, **keywords: Any) -> Any:
    result = moved(self, operator.methodcaller(name, *fixed(args), **keywords))
    return result if issparse(result) or result.ndim < 2 else _dense_result(self, result)


for _name in "__getitem__", "diagonal", "getcol", "getrow", "reshape", "sorted_indices":
    serves(_name)(functools.partial(_move, _name))


@serves("transpose")
def _transpose(self: Matrix, axes: Any = None, copy: bool = False) -> Matrix:
    if copy or self.format not in ("coo", "csr", "csc"):
        return moved(self, lambda labels: labels.transpose(axes))
    return with_data(with_data(self, np.empty(self.data.shape)).transpose(axes), self.data)


def _write(self: Matrix, value: Any, write: Callable[[Matrix, Any], None]) -> None:
    labels = Labels()
    target = labels.of_block(self)
    source = _to_array(value) if issparse(value) else as_array(value)
    write(target, labels.of_array(source.astype(self.dtype)))
    _become(self, labels.values(target))


@serves("__setitem__")
def _set_item(self: Matrix, key: Any, value: Any) -> None:
    if self.format not in IN_ONE_ARRAY:
        return assembly.write(self, key, value)
    return _write(self, value, lambda target, labels: operator.setitem(target, fixed(key), labels))


@serves("setdiag")
def _set_diagonal(self: Matrix, values: Any, k: int = 0) -> None:
    _write(self, values, lambda target, labels: target.setdiag(labels, fixed(k)))


@serves("sum_duplicates", "sort_indices")
def _sort(self: Matrix) -> None:
    _become(self, without_duplicates(self))


@serves("eliminate_zeros", "prune")
def _keep_pattern(self: Matrix) -> None:
    """A value that happens to be zero may have a slope, so it stays."""


# Functions of each value.


def _mapped(self: Matrix, function: Callable[[Array], Array], *, is_linear: bool = False) -> Matrix:
    matrix = self if is_linear else without_duplicates(self)
    matrix = matrix if matrix.format in IN_ONE_ARRAY else matrix.tocsr()
    return with_data(Labels().of_matrix(matrix), function(matrix.data))


for _name in "__abs__", *_KEEP_ZERO.split():
    serves(_name)(functools.partial(_mapped, function=getattr(np, _name.strip("_"))))


@serves("__neg__")
def _negative(self: Matrix) -> Matrix:
    return _mapped(self, np.negative, is_linear=True)


@serves("conj", "conjugate")
def _conjugate(self: Matrix, copy: bool = True) -> Matrix:
    return _mapped(self, np.conj, is_linear=True)


@serves("astype")
def _as_type(self: Matrix, dtype: Any, casting: str = "unsafe", copy: bool = True) -> Matrix:
    return _mapped(self, lambda data: data.astype(dtype, casting=casting))


@serves("power")
def _power(self: Matrix, n: Any, dtype: Any = None) -> Matrix:
    if not _is_scalar(n) or not n:
        raise NotImplementedError("A sparse matrix takes only a scalar power, and not 0.")
    return _mapped(self, lambda data: (data if dtype is None else data.astype(dtype)) ** n)


# Sums.


@serves("sum")
def _sum(self: Matrix, axis: int | None = None, dtype: Any = None) -> Array:
    parts = entries(self)
    values = parts.values.astype(np.sum(np.zeros(0, self.dtype), dtype=dtype).dtype)
    if axis is None or self.ndim == 1:
        return np.sum(values, axis)
    if self.ndim > 2 or isinstance(axis, tuple):
        raise Unserved
    kept = 1 - np.lib.array_utils.normalize_axis_index(axis, 2)
    sums = summed(values, parts.coords[kept], self.shape[kept])
    return _dense_result(self, np.expand_dims(sums, axis)) if _is_matrix(self) else sums


@serves("mean")
def _mean(self: Matrix, axis: int | None = None, dtype: Any = None) -> Array:
    return _sum(self, axis, dtype) / (math.prod(self.shape) if axis is None else self.shape[axis])


@serves("__add__", "__radd__", "__iadd__")
def _add(self: Matrix, other: Any) -> Any:
    if not _is_operand(other):
        return NotImplemented
    if _is_scalar(other):
        if type(other) is TracedArray or other != 0:
            raise NotImplementedError("adding a nonzero scalar to a sparse array is not supported")
        return _copy(self)
    if not issparse(other):
        return _dense_result(self, _to_array(self) + np.broadcast_to(operand(other), self.shape))
    if other.shape != self.shape:
        raise ValueError(f"inconsistent shapes: {self.shape} and {other.shape}")
    left, right = entries(self), entries(other)
    coords = [np.concatenate(pair) for pair in zip(left.coords, right.coords, strict=True)]
    values = np.concatenate([left.values, right.values])
    return assembled(Entries(coords, values, self.shape), self, _compressed(self))


@serves("__sub__", "__isub__")
def _subtract(self: Matrix, other: Any) -> Any:
    return (
        _add(self, -(other if issparse(other) else operand(other))) if _is_operand(other) else NotImplemented
    )


@serves("__rsub__")
def _subtract_from(self: Matrix, other: Any) -> Any:
    return _add(_negative(self), other)


# Products.


def _with_dense(self: Matrix, other: Array, combine: Callable[[Array, Array], Array]) -> Matrix:
    if _is_scalar(other):
        return _mapped(self, lambda data: combine(data, other), is_linear=True)
    other, parts = as_array(other), entries(self)
    if np.broadcast_shapes(self.shape, other.shape) != self.shape:
        raise Unserved
    other = other.reshape((1,) * (self.ndim - other.ndim) + other.shape)
    positions = np.ravel_multi_index(tuple(parts.coords), other.shape, mode="clip")
    values = combine(parts.values, taken(other.reshape(-1), positions))
    return assembled(parts._replace(values=values), self, "coo")


@serves("multiply")
def _multiply(self: Matrix, other: Any) -> Matrix:
    if not issparse(other):
        return _with_dense(self, other, operator.mul)
    return entrywise(lambda a, b: a.multiply(b), self, other)


@serves("__truediv__")
def _divide(self: Matrix, other: Any) -> Matrix:
    if issparse(other):
        raise Unserved
    return _with_dense(self, other, operator.truediv)


def _scale(combine: Callable[[Array, Any], Array], self: Matrix, other: Any) -> Any:
    if not _is_scalar(other) or self.format not in IN_ONE_ARRAY:
        return NotImplemented
    self.data = combine(self.data, other).astype(self.dtype, casting="same_kind")
    return self


serves("__imul__")(functools.partial(_scale, operator.mul))
serves("__itruediv__")(functools.partial(_scale, operator.truediv))


def _sparse_product(self: Matrix, other: Matrix) -> Matrix:
    left, right = entries(self), entries(other)
    order = np.argsort(right.coords[0], kind="stable")
    starts = np.searchsorted(right.coords[0][order], np.arange(other.shape[0] + 1))
    counts = np.diff(starts)[left.coords[1]]
    here = np.repeat(np.arange(len(counts)), counts)
    there = order[np.arange(len(here)) + (starts[left.coords[1]] - np.cumsum(counts) + counts)[here]]
    values = taken(left.values, here) * taken(right.values, there)
    parts = Entries([left.coords[0][here], right.coords[1][there]], values, (self.shape[0], other.shape[1]))
    return assembled(parts, self, _compressed(self))


def _applied(parts: Entries, x: Array) -> Array:
    """The product of a matrix with a dense vector or matrix."""
    rows, columns = parts.coords
    values = parts.values if x.ndim == 1 else parts.values[:, None]
    return summed(values * taken(x, columns), rows, parts.shape[0])


def _factor(value: Any) -> Any:
    """An operand of `@`. A sparse vector is made dense."""
    if _is_scalar(value):
        raise ValueError("Scalar operands are not allowed, use '*' instead")
    return as_array(value) if not issparse(value) else value if value.ndim > 1 else _to_array(value)


@serves("__matmul__")
def _product(first: Any, second: Any) -> Any:
    if not (_is_operand(first) and _is_operand(second)):
        return NotImplemented
    left, right = _factor(first), _factor(second)
    if not issparse(left) and not issparse(right):
        return left @ right
    if left.ndim > 2 or right.ndim > 2:
        raise Unserved
    if left.shape[-1] != right.shape[0]:
        raise ValueError(f"matmul: dimension mismatch, between {left.shape[-1]} and {right.shape[0]}")
    if issparse(left):
        return _sparse_product(left, right) if issparse(right) else _applied(entries(left), right)
    coords, values, shape = entries(right)
    return _applied(Entries(coords[::-1], values, shape[::-1]), left.T).T


@serves("__rmatmul__")
def _reflected_product(self: Matrix, other: Any) -> Any:
    return _product(other, self)


@serves("__mul__")
def _times(self: Matrix, other: Any) -> Any:
    return _product(self, other) if _is_matrix(self) and not _is_scalar(other) else _multiply(self, other)


@serves("__rmul__")
def _reflected_times(self: Matrix, other: Any) -> Any:
    return _product(other, self) if _is_matrix(self) and not _is_scalar(other) else _multiply(self, other)
