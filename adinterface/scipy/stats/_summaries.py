"""Statistics of samples."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy.stats

from adinterface._frontend.array.operands import as_array, as_inexact
from adinterface._frontend.functions.host_callbacks import is_active, on_stacks
from adinterface._frontend.functions.special import S
from adinterface._libraries import Array, Spec
from adinterface._primitives.elementwise import stop_gradient
from adinterface.scipy._overrides.borrowing import borrowed
from adinterface.scipy._registry import NoRule, implements


def _count(x: Array, axis: Any) -> int:
    return int(x.size if axis is None else np.prod([x.shape[i] for i in np.atleast_1d(axis)]))


@implements("stats.moment")
def moment(a: Any, order: Any, axis: Any, center: Any, keepdims: bool) -> Array:
    if np.ndim(order):
        return np.stack([moment(a, k, axis, center, keepdims) for k in order])
    if order != int(order):
        raise ValueError("All elements of `order` must be integral.")
    x = as_inexact(a)
    centre = np.mean(x, axis, keepdims=True) if center is None else center
    return np.mean((x - centre) ** int(order), axis, keepdims=keepdims)


def _standardised(x: Array, order: int, axis: Any, keepdims: bool) -> Array:
    return moment(x, order, axis, None, keepdims) / moment(x, 2, axis, None, keepdims) ** (order / 2)


@implements("stats.skew")
def skew(a: Any, axis: Any, bias: bool, keepdims: bool) -> Array:
    found, n = _standardised(x := as_inexact(a), 3, axis, keepdims), _count(x, axis)
    return found if bias or n < 3 else found * (math.sqrt(n * (n - 1)) / (n - 2))


@implements("stats.kurtosis")
def kurtosis(a: Any, axis: Any, fisher: bool, bias: bool, keepdims: bool) -> Array:
    found, n = _standardised(x := as_inexact(a), 4, axis, keepdims), _count(x, axis)
    if not bias and n > 3:
        found = ((n * n - 1) * found - 3 * (n - 1) ** 2) / ((n - 2) * (n - 3)) + 3
    return found - 3 if fisher else found


@implements("stats.sem")
def sem(a: Any, axis: Any, ddof: int, keepdims: bool) -> Array:
    return np.std(x := as_inexact(a), axis, ddof=ddof, keepdims=keepdims) / math.sqrt(_count(x, axis))


@implements("stats.variation")
def variation(a: Any, axis: Any, ddof: int, keepdims: bool) -> Array:
    return np.std(x := as_inexact(a), axis, ddof=ddof, keepdims=keepdims) / np.mean(
        x, axis, keepdims=keepdims
    )


@implements("stats.zmap")
def zmap(scores: Any, compare: Any, axis: Any, ddof: int) -> Array:
    x = as_inexact(compare)
    return (as_inexact(scores) - np.mean(x, axis, keepdims=True)) / np.std(x, axis, ddof=ddof, keepdims=True)


@implements("stats.zscore")
def zscore(a: Any, axis: Any, ddof: int) -> Array:
    return zmap(a, a, axis, ddof)


def _average(x: Array, axis: Any, weights: Any, keepdims: Any) -> Array:
    return np.average(x, axis, None if weights is None else as_array(weights), keepdims=keepdims)


@implements("stats.gmean")
def gmean(a: Any, axis: Any, weights: Any, keepdims: bool) -> Array:
    return np.exp(_average(np.log(as_inexact(a)), axis, weights, keepdims))


@implements("stats.hmean")
def hmean(a: Any, axis: Any, weights: Any, keepdims: bool) -> Array:
    x = as_inexact(a)
    return 1 / _average(np.where(x < 0, math.nan, 1) / x, axis, weights, keepdims)


@implements("stats.pmean")
def pmean(a: Any, p: Any, **options: Any) -> Array:
    # At a power of zero SciPy takes a branch that has no slope in it.
    if not is_active(p) or not -0.01 < p < 0.01 or options.keys() - {"axis", "weights", "keepdims"}:
        return borrowed("stats.pmean", a, p, **options)
    how = options.get("axis", 0), options.get("weights"), options.get("keepdims", False)
    return S.inv_boxcox(_average(S.boxcox(as_inexact(a), p), *how), p)


@implements("stats.entropy")
def entropy(pk: Any, qk: Any, base: float | None, axis: Any, keepdims: bool) -> Array:
    if base is not None and base <= 0:
        raise ValueError("`base` must be a positive number or `None`.")
    arrays = np.broadcast_arrays(*(as_inexact(x) for x in (pk, qk) if x is not None))
    shares = [x / np.sum(x, axis, keepdims=True) for x in arrays]
    total = np.sum(S.entr(*shares) if qk is None else S.rel_entr(*shares), axis, keepdims=keepdims)
    return total if base is None else total / math.log(base)


@implements("stats.boxcox")
def boxcox(x: Any, lmbda: Any) -> Array:
    if lmbda is None:
        raise NoRule("lmbda=None")
    return S.boxcox(as_inexact(x), lmbda)


@implements("stats.yeojohnson")
def yeojohnson(x: Any, lmbda: Any) -> Array:
    if lmbda is None:
        raise NoRule("lmbda=None")
    is_negative = (x := as_inexact(x)) < 0
    sign = np.where(is_negative, -1, 1).astype(x.dtype)
    return sign * S.boxcox1p(sign * x, 1 + sign * (lmbda - 1))


@implements("stats.boxcox_llf")
def boxcox_llf(lmb: Any, data: Any, axis: Any, keepdims: bool, nan_policy: str) -> Array:
    if nan_policy not in ("propagate", "omit"):
        raise NoRule(f"nan_policy={nan_policy!r}")
    is_kept = ~np.isnan(x := as_inexact(data)) | (nan_policy == "propagate")
    logs, over = np.log(np.where(is_kept, x, 1)), {"axis": axis, "keepdims": True, "where": is_kept}
    # In units of the sample with the largest power, nothing overflows.
    sign = np.copysign(1, stop_gradient(as_inexact(lmb))).astype(x.dtype)
    unit = sign * np.max(sign * stop_gradient(logs), initial=-math.inf, **over)
    spread = np.log(np.var(S.boxcox(np.exp(logs - unit), lmb), **over)) / 2 + lmb * unit
    return np.sum((lmb - 1) * logs - spread, axis, keepdims=keepdims, where=is_kept)


_ranks = on_stacks(
    "rankdata",
    scipy.stats.rankdata,
    [1],
    lambda x, method: [Spec(x.shape, scipy.stats.rankdata([0.0], method).dtype)],
)


@implements("stats.rankdata")
def rankdata(a: Any, method: str, axis: int | None) -> Array:
    x = as_inexact(a)
    # The host callback takes no infinity, and the order among the finite values is all that matters.
    lines = np.clip(
        x.reshape(-1) if axis is None else np.moveaxis(x, axis, -1),
        np.finfo(x.dtype).min,
        np.finfo(x.dtype).max,
    )
    ranks = _ranks(lines, method=method)
    return ranks if axis is None else np.moveaxis(ranks, -1, axis)
