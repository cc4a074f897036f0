"""Special matrices."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg

from adinterface._core.checks import check
from adinterface._frontend.array.operands import as_array, as_inexact, promote
from adinterface._libraries import Array
from adinterface.scipy._registry import implements

# The parameters that hold no elements.
_OPTIONS = "n", "mode", "M", "N"


def arranged(function: Callable[..., Array], *values: Any, **keywords: Any) -> Array:
    """A function that places its arguments' elements among zeros. It is run on their labels."""
    keys = [key for key, value in keywords.items() if value is not None and key not in _OPTIONS]
    arrays = promote(*values, *map(keywords.get, keys), weak=False)
    starts = itertools.accumulate((array.size for array in arrays), initial=1)
    labels = [
        np.arange(start, start + x.size).reshape(x.shape) for x, start in zip(arrays, starts, strict=False)
    ]
    keywords.update(zip(keys, labels[len(values) :], strict=True))
    elements = np.concatenate([np.zeros(1, arrays[0].dtype), *(array.reshape(-1) for array in arrays)])
    return elements[np.asarray(function(*labels[: len(values)], **keywords)).astype(int)]


for _name in "block_diag", "circulant", "convolution_matrix", "diagsvd", "hankel", "leslie":
    implements(f"linalg.{_name}")(functools.partial(arranged, getattr(scipy.linalg, _name)))


@implements("linalg.toeplitz")
def toeplitz(c: Any, r: Any) -> Array:
    return arranged(scipy.linalg.toeplitz, c, np.conj(as_array(c)) if r is None else r)


def _monic(a: Any) -> Array:
    c = np.atleast_1d(as_inexact(a))
    check(c[..., 0] != 0, lambda: ValueError("The first coefficient(s) of `a` must not be zero."))
    return c[..., 1:] / c[..., :1]


@implements("linalg.companion")
def companion(a: Any) -> Array:
    row = -_monic(a)
    if not (size := row.shape[-1]):
        raise ValueError("The length of `a` along the last axis must be at least 2.")
    return np.where(np.arange(size)[:, None] == 0, row[..., None, :], np.eye(size, k=-1, dtype=row.dtype))


@implements("linalg.fiedler_companion")
def fiedler_companion(a: Any) -> Array:
    # A one goes first, so that it is its own label, and SciPy's ones stand for it.
    one = np.ones((), (row := -_monic(a)).dtype)
    return arranged(lambda one, row: scipy.linalg.fiedler_companion(np.insert(-row, 0, one, -1)), one, row)


@implements("linalg.fiedler")
def fiedler(a: Any) -> Array:
    x = np.atleast_1d(as_array(a))
    return np.abs(x[..., :, None] - x[..., None, :])


@implements("linalg.khatri_rao")
def khatri_rao(a: Any, b: Any) -> Array:
    a, b = as_array(a), as_array(b)
    if a.ndim < 2 or b.ndim < 2 or a.shape[-1] != b.shape[-1]:
        raise ValueError("The arrays should be matrices with the same number of columns.")
    products = a[..., :, None, :] * b[..., None, :, :]
    return products.reshape(*products.shape[:-3], -1, a.shape[-1])
