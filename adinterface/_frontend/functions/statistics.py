"""Means, variances, correlations and quantiles, and their forms that skip NaNs."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from adinterface import _primitives as p
from adinterface._core.checks import check
from adinterface._core.magnitudes import as_root
from adinterface._frontend.array.axes import merged, part, permute, pick, pick_along, reduced_shape
from adinterface._frontend.array.dispatch import unsupported
from adinterface._frontend.array.operands import as_array, as_inexact, native, operand, result_type
from adinterface._frontend.array.registry import computes, implements
from adinterface._frontend.array.ufunc_methods import as_mask, axes_of
from adinterface._frontend.array.views import of_unknown_layout, with_shape
from adinterface._frontend.functions import reducing
from adinterface._frontend.functions.creation import as_real
from adinterface._frontend.functions.ufuncs import squared_magnitude
from adinterface._libraries import Array, DType, is_half, real_dtype
from adinterface._primitives.half import SINGLE, in_single
from adinterface._primitives.reductions import INDEX

_PLAIN_OPTIONS = int, bool, tuple, type(None)


def _count(x: Array, axis: Any, keepdims: bool, where: Any, dtype: DType) -> Any:
    if where is True:
        return math.prod([x.shape[i] for i in axes_of(x, axis)])
    return np.sum(np.broadcast_to(as_mask(where), x.shape), axis, real_dtype(dtype), keepdims=keepdims)


@implements(np.mean)
def mean(
    a: Array, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
) -> Array:
    x = as_inexact(a) if dtype is None else p.cast(a, native(dtype))
    wide = p.cast(x, SINGLE) if is_half(x.dtype) else x
    total = reducing.sum(wide, axis, keepdims=keepdims, where=where)
    return p.cast(total / _count(x, axis, keepdims, where, total.dtype), x.dtype)


@implements(np.var)
def var(
    a: Array,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
    _divisor: float = 0,
) -> Array:
    """With no degree of freedom left it divides by `_divisor`, which is NaN for `np.nanvar`."""
    if correction is not None:
        if ddof != 0:
            raise ValueError("ddof and correction can't be provided simultaneously.")
        ddof = correction
    x = as_inexact(a)
    if dtype is None and is_half(x.dtype):
        return in_single(var)(
            x, axis, ddof=ddof, keepdims=keepdims, where=where, mean=mean, _divisor=_divisor
        )
    deviation = x - (np.mean(x, axis, dtype, keepdims=True, where=where) if mean is None else operand(mean))
    if where is not True:
        deviation = np.where(as_mask(where), deviation, 0)
    total = reducing.sum(squared_magnitude(deviation), axis, dtype, keepdims=keepdims)
    freedom = _count(x, axis, keepdims, where, total.dtype) - ddof
    freedom = max(freedom, 0) if type(freedom) in (int, float) else np.where(freedom <= 0, _divisor, freedom)
    return p.cast(total / freedom, total.dtype)


def _root_of(variance: Callable[..., Array]) -> Callable[..., Array]:
    """The standard deviation that goes with a variance. Its derivative at a constant array is zero."""

    @functools.wraps(variance)
    def deviation(a: Array, *args: Any, **keywords: Any) -> Array:
        if is_half(a.dtype) and len(args) < 2 and keywords.get("dtype") is None:
            return in_single(deviation)(a, *args, **keywords)
        square = variance(a, *args, **keywords)
        is_zero = square <= 0  # Unlike ==, this gives way when ties are broken.
        root = p.where(is_zero, p.full(square, (), 0), np.sqrt(np.where(is_zero, 1, square)))
        is_plain = all(type(option) in _PLAIN_OPTIONS for option in (*args, *keywords.values()))
        kind = (variance, args, *keywords.items()) if is_plain else object()
        return as_root(root, lambda _: square, a, kind=kind)

    return deviation


def _masking_nan(function: Callable[..., Array], **options: Any) -> Callable[..., Array]:
    @functools.wraps(function)
    def skipping(a: Array, *args: Any, where: Any = True, **keywords: Any) -> Array:
        kept = ~np.isnan(a) & as_mask(where)
        return function(reducing.without_nan(a, 0), *args, where=kept, **keywords, **options)

    return skipping


_nanvar = implements(np.nanvar)(_masking_nan(var, _divisor=math.nan))
implements(np.nanmean)(_masking_nan(mean))
implements(np.std)(_root_of(var))
implements(np.nanstd)(_root_of(_nanvar))


@implements(np.average)
def average(
    a: Array, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    if weights is None:
        result = mean(a, axis, keepdims=keepdims)
        scale = np.asarray(_count(a, axis, keepdims, True, result.dtype), result.dtype)
    else:
        w = as_array(weights)
        dtype = np.result_type(a.dtype, w.dtype, *(["f8"] if a.dtype.kind in "biu" else []))
        if w.shape != a.shape:
            if axis is None:
                raise TypeError("Axis must be specified when shapes of a and weights differ.")
            axes = np.lib.array_utils.normalize_axis_tuple(axis, a.ndim)
            if w.shape != tuple(a.shape[i] for i in axes):
                raise ValueError("Shape of weights must be consistent with shape of a along specified axis.")
            w = permute(w, tuple(np.argsort(axes).tolist()))
            w = with_shape(w, tuple(size if i in axes else 1 for i, size in enumerate(a.shape)))
        wide = SINGLE if is_half(dtype) else dtype
        scale = reducing.sum(w, axis, wide, keepdims=keepdims)
        check(scale != 0, lambda: ZeroDivisionError("Weights sum to zero, can't be normalized"))
        result = p.cast(reducing.sum(p.cast(a, wide) * w, axis, keepdims=keepdims) / scale, dtype)
    return (result, np.full_like(result, scale)) if returned else result


def _observation_weights(weights: Any, name: str, count: int) -> Array:
    w = p.cast(as_array(weights), np.dtype(float))
    if w.shape != (count,):
        raise RuntimeError(f"incompatible numbers of samples and {name}")
    check(~(w < 0), lambda: ValueError(f"{name} cannot be negative"))
    if name == "fweights":
        check(w == np.rint(w), lambda: TypeError("fweights must be integer"))
    return w


@computes(np.cov)
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Array:
    arrays = [as_array(item) for item in (m, y) if item is not None]
    if any(item.ndim > 2 for item in arrays):
        raise ValueError("m and y must have at most 2 dimensions")
    if ddof is not None and ddof != int(ddof):
        raise ValueError("ddof must be integer")
    dtype = np.result_type(*(item.dtype for item in arrays), np.float64) if dtype is None else native(dtype)
    rows = [np.atleast_2d(p.cast(item, dtype)) for item in arrays]
    if not rowvar:
        rows = [
            row.T if (arrays[0].ndim != 1 if i == 0 else len(row) != 1) else row for i, row in enumerate(rows)
        ]
    x = np.concatenate(rows)
    count = x.shape[1]
    ddof = int(not bias) if ddof is None else ddof
    if fweights is None and aweights is None:
        weighted = centred = x - mean(x, 1, keepdims=True)
        freedom = max(count - ddof, 0)
    else:
        f = 1 if fweights is None else _observation_weights(fweights, "fweights", count)
        a = 1 if aweights is None else _observation_weights(aweights, "aweights", count)
        w: Array = f * a
        centred = x - average(x, 1, w, keepdims=True)
        weighted, freedom = centred * w, np.maximum(np.sum(w) - ddof * np.sum(w * a) / np.sum(w), 0)
    return np.squeeze(centred @ np.conjugate(weighted).T / freedom)


@computes(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Array:
    c = cov(x, y, rowvar, dtype=dtype)
    if not c.shape:
        return c / c
    spread = np.sqrt(np.diagonal(c).real)
    c = c / spread[:, None] / spread
    # Rounding can leave the range; the derivative of the formula is kept where it does.
    rest = p.stop_gradient(c)
    clipped = np.clip(rest.real, -1, 1)
    return c - rest + (p.complex(clipped, np.clip(rest.imag, -1, 1)) if c.dtype.kind == "c" else clipped)


_PLOTTING_POSITIONS = {
    "linear": (1, 1),
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (0.5, 0.5),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
_DISCRETE: dict[str, Callable[[Array, Array], Array]] = {
    "lower": lambda q, n: np.floor(q * (n - 1)),
    "higher": lambda q, n: np.ceil(q * (n - 1)),
    "nearest": lambda q, n: np.rint(q * (n - 1)),
    "inverted_cdf": lambda q, n: np.ceil(q * n - 1),
}


def _rank(q: Array, count: Any, method: str) -> Array:
    if method in _DISCRETE:
        return _DISCRETE[method](q, count)
    if method == "midpoint":
        return (_rank(q, count, "lower") + _rank(q, count, "higher")) / 2
    if method in ("averaged_inverted_cdf", "closest_observation"):
        raise unsupported("quantile", f"method={method!r}")
    if method not in _PLOTTING_POSITIONS:
        raise ValueError(f"{method!r} is not a valid method.")
    alpha, beta = _PLOTTING_POSITIONS[method]
    return q * (count - 1) if method == "linear" else count * q + (alpha + q * (1 - alpha - beta)) - 1


def _quantiles(x: Array, q: Any, axis: Any, method: str, keepdims: bool, *, skips_nan: bool) -> Array:
    """`np.quantile`, or `np.nanquantile`."""
    dtype = x.dtype if method in _DISCRETE else result_type(as_inexact(x), q)
    q = p.cast(as_array(q), np.dtype(float))
    check((q >= 0) & (q <= 1), lambda: ValueError("Quantiles must be in the range [0, 1]"))
    axes = axes_of(x, axis)
    shape = q.shape + reduced_shape(x.shape, axes, keepdims)
    ordered = np.sort(p.cast(merged(x, axes), dtype))
    size, last = ordered.shape[-1], ordered.ndim - 1
    if not size:
        return np.full_like(ordered, np.nan, shape=shape)
    count = np.sum(~np.isnan(ordered), -1, keepdims=True) if skips_nan else size
    top = np.maximum(count - 1, 0)
    rank = _rank(with_shape(q, (q.size,)), count, method)
    rank = np.where(rank >= 0, np.where(rank > top, top, rank), 0)
    below = p.cast(np.floor(rank), INDEX)
    take = pick_along if skips_nan else pick
    result = take(ordered, below, last)
    if method not in _DISCRETE:
        above, share = take(ordered, np.minimum(below + 1, top), last), p.cast(rank - below, dtype)
        gap = above - result
        result = np.where(share < 0.5, result + gap * share, above - gap * (1 - share))
    if not skips_nan:
        result = _spoiled_by_nan(result, ordered)
    return of_unknown_layout(p.reshape(permute(result, (last, *range(last))), shape=shape))


def _spoiled_by_nan(result: Array, ordered: Array) -> Array:
    if ordered.dtype.kind in "biu":
        return result
    size = ordered.shape[-1]
    return np.where(np.isnan(part(ordered, -1, size - 1, size)), np.nan, result)


def _declare_quantile(name: str) -> None:
    @computes(getattr(np, name))
    def quantile(
        a: Array, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False
    ) -> Array:
        x, q = as_real(a, f"np.{name}"), operand(q)
        if name.endswith("percentile"):
            check((q >= 0) & (q <= 100), lambda: ValueError("Percentiles must be in the range [0, 100]"))
            q = q / 100
        return _quantiles(x, q, axis, method, keepdims, skips_nan=name.startswith("nan"))


for _name in "quantile", "percentile", "nanquantile", "nanpercentile":
    _declare_quantile(_name)


@computes(np.nanmedian)
def nanmedian(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return _quantiles(a, 0.5, axis, "linear", keepdims, skips_nan=True)


@computes(np.median)
def median(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    axes = axes_of(a, axis)
    ordered = np.sort(merged(a, axes))
    size = ordered.shape[-1]
    middle = mean(part(ordered, -1, max(size - 1, 0) // 2, min(size // 2 + 1, size)), -1, keepdims=True)
    return p.reshape(
        _spoiled_by_nan(middle, ordered) if size else middle, shape=reduced_shape(a.shape, axes, keepdims)
    )
