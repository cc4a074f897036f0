"""Special matrices."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg

from adinterface._core.checks import check
from adinterface._frontend.array.operands import as_array, as_inexact, promote
from adinterface._libraries import Array
from adinterface.scipy._registry import NoRule, implements


def arranged(function: Callable[..., Array], *values: Any) -> Array:
    """A function that places its arguments' elements among zeros. It is run on their labels."""
    arrays = promote(*values, weak=False)
    starts = itertools.accumulate((array.size for array in arrays), initial=1)
    labels = [
        np.arange(start, start + x.size).reshape(x.shape) for x, start in zip(arrays, starts, strict=False)
    ]
    elements = np.concatenate([np.zeros(1, arrays[0].dtype), *(array.reshape(-1) for array in arrays)])
    return elements[np.asarray(function(*labels)).astype(int)]


@implements("linalg.toeplitz")
def toeplitz(c: Any, r: Any) -> Array:
    return arranged(scipy.linalg.toeplitz, c, np.conj(as_array(c)) if r is None else r)


@implements("linalg.hankel")
def hankel(c: Any, r: Any) -> Array:
    return arranged(scipy.linalg.hankel, *([c] if r is None else [c, r]))


@implements("linalg.circulant")
def circulant(c: Any) -> Array:
    return arranged(scipy.linalg.circulant, c)


@implements("linalg.block_diag")
def block_diag(*arrs: Any) -> Array:
    return arranged(scipy.linalg.block_diag, *arrs)


@implements("linalg.leslie")
def leslie(f: Any, s: Any) -> Array:
    return arranged(scipy.linalg.leslie, f, s)


@implements("linalg.convolution_matrix")
def convolution_matrix(a: Any, n: int, mode: str) -> Array:
    return arranged(lambda a: scipy.linalg.convolution_matrix(a, n, mode), a)


@implements("linalg.diagsvd")
def diagsvd(s: Any, M: int, N: int) -> Array:
    return arranged(lambda s: scipy.linalg.diagsvd(s, M, N), s)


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
    row = -_monic(a)
    if row.ndim > 1 or len(row) < 2:
        raise NoRule("a stack of polynomials, or one of a degree below two")
    # The coefficients are labelled from 2, so that SciPy's zeros and ones keep their own places.
    places = scipy.linalg.fiedler_companion(np.append(1.0, -np.arange(2, len(row) + 2))).astype(int)
    return np.concatenate([np.arange(2, dtype=row.dtype), row])[places]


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
