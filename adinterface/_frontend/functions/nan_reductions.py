"""The reductions that skip NaNs. A NaN is replaced before any arithmetic, so its derivative is zero."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from adinterface._core.checks import check
from adinterface._frontend.array.operands import as_array
from adinterface._frontend.array.registry import FUNCTIONS, computes, implements
from adinterface._frontend.array.ufunc_methods import as_mask
from adinterface._frontend.functions import reducing, statistics
from adinterface._libraries import Array, is_inexact


def _filled(x: Array, number: float) -> Array:
    return np.where(np.isnan(x), number, x) if is_inexact(x.dtype) else x


def _with_neutral(function: Callable[..., Array], neutral: int) -> Callable[..., Array]:
    @functools.wraps(function)
    def skipping(a: Any, *args: Any, **keywords: Any) -> Array:
        return function(_filled(as_array(a), neutral), *args, **keywords)

    return skipping


def _masked(function: Callable[..., Array]) -> Callable[..., Array]:
    @functools.wraps(function)
    def skipping(a: Any, *args: Any, where: Any = True, **keywords: Any) -> Array:
        x = as_array(a)
        return function(_filled(x, 0), *args, where=~np.isnan(x) & as_mask(where), **keywords)

    return skipping


def _extreme(function: Callable[..., Array], loser: float) -> Callable[..., Array]:
    def skipping(
        a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Array:
        x = as_array(a)
        result = function(_filled(x, loser), axis, keepdims=keepdims, initial=initial, where=where)
        if initial is not None or not is_inexact(x.dtype):
            return result
        return np.where(np.all(np.isnan(x), axis, keepdims=keepdims), np.nan, result)[()]

    return skipping


def _position(function: Callable[..., Array], loser: float) -> Callable[..., Array]:
    def skipping(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Array:
        x = as_array(a)
        if x.size:
            check(~np.all(np.isnan(x), axis), lambda: ValueError("All-NaN slice encountered"))
        return function(_filled(x, loser), axis, keepdims=keepdims)

    return skipping


computes(np.nanmax)(_extreme(reducing.max, -np.inf))
computes(np.nanmin)(_extreme(reducing.min, np.inf))
implements(np.nanargmax)(_position(reducing.argmax, -np.inf))
implements(np.nanargmin)(_position(reducing.argmin, np.inf))
implements(np.nansum)(_with_neutral(reducing.sum, 0))
implements(np.nanprod)(_with_neutral(reducing.prod, 1))
implements(np.nancumsum)(_with_neutral(FUNCTIONS[np.cumsum], 0))
implements(np.nancumprod)(_with_neutral(FUNCTIONS[np.cumprod], 1))
implements(np.nanmean)(_masked(statistics.mean))


@implements(np.nanvar)
@functools.wraps(statistics.var)
def nanvar(*args: Any, **keywords: Any) -> Array:
    square = _masked(statistics.var)(*args, **keywords)
    x = as_array(args[0] if args else keywords["a"])
    axis = args[1] if len(args) > 1 else keywords.get("axis")
    count = np.sum(
        ~np.isnan(x) & as_mask(keywords.get("where", True)), axis, keepdims=keywords.get("keepdims", False)
    )
    # With no degree of freedom left, `var` divides by zero, but this gives NaN.
    return square * np.where(count > keywords.get("correction", keywords.get("ddof", 0)), 1, np.nan).astype(
        square.dtype
    )


implements(np.nanstd)(statistics.root_of(nanvar))


@computes(np.nanquantile)
def nanquantile(a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False) -> Array:
    return statistics.quantiles(statistics.as_real(a), q, axis, method, keepdims, skips_nan=True)


@computes(np.nanpercentile)
def nanpercentile(
    a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False
) -> Array:
    return nanquantile(a, statistics.as_fraction(q), axis, method=method, keepdims=keepdims)


@computes(np.nanmedian)
def nanmedian(a: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
    return statistics.quantiles(a, 0.5, axis, "linear", keepdims, skips_nan=True)
