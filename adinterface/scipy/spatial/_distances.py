"""Distances between vectors. Each metric works along the last axis of arrays that broadcast."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np
import scipy.spatial.distance

from adinterface._core.checks import check
from adinterface._frontend.array.operands import as_array, as_inexact
from adinterface._frontend.functions.host_callbacks import Formula
from adinterface._frontend.functions.special import S
from adinterface._libraries import Array
from adinterface._primitives.elementwise import stop_gradient
from adinterface.scipy._registry import NoRule, implements, is_traced
from adinterface.scipy.linalg._matrices import arranged

_METRICS: dict[str, Formula] = {}


def _metric(function: Formula) -> Formula:
    """Declare a metric, for `cdist` and `pdist` and as a function of two vectors."""
    _METRICS[function.__name__] = function

    def of_vectors(**arguments: Any) -> Array:
        u, v = (as_inexact(arguments.pop(key)) for key in names[:2])
        if u.ndim != 1 or v.ndim != 1:
            raise ValueError("Input vector should be 1-D.")
        return function(u, v, **arguments)

    names = list(inspect.signature(function).parameters)
    of_vectors.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
    implements(f"spatial.distance.{function.__name__}")(of_vectors)
    return function


def _total(terms: Array, w: Any) -> Array:
    return np.sum(terms if w is None else terms * as_array(w), -1)


def _root(squares: Array) -> Array:
    """A square root whose slope at zero is zero, as that of a norm is: two points may be the same."""
    return np.where(squares == 0, 0, np.sqrt(np.where(squares == 0, 1, squares)))[()]


@_metric
def sqeuclidean(u: Array, v: Array, w: Any = None) -> Array:
    return _total((u - v) ** 2, w)


@_metric
def minkowski(u: Array, v: Array, p: Any = 2, w: Any = None) -> Array:
    if p <= 0:
        raise ValueError("p must be greater than 0")
    if w is None and not is_traced(p):
        return np.linalg.norm(u - v, p, -1)
    if p == np.inf:
        return chebyshev(u, v, w)
    total = _total(np.abs(u - v) ** p, w)
    return np.where(total == 0, 0, np.where(total == 0, 1, total) ** (1 / p))[()]


@_metric
def euclidean(u: Array, v: Array, w: Any = None) -> Array:
    return minkowski(u, v, 2, w)


@_metric
def cityblock(u: Array, v: Array, w: Any = None) -> Array:
    return _total(np.abs(u - v), w)


@_metric
def chebyshev(u: Array, v: Array, w: Any = None) -> Array:
    return np.max(np.abs(u - v) if w is None else np.where(as_array(w) > 0, np.abs(u - v), 0), -1)


@_metric
def seuclidean(u: Array, v: Array, V: Any) -> Array:
    return np.linalg.norm((u - v) / np.sqrt(as_array(V)), axis=-1)


@_metric
def mahalanobis(u: Array, v: Array, VI: Any) -> Array:
    return _root(np.sum((u - v) @ np.atleast_2d(as_array(VI)) * (u - v), -1))


@_metric
def cosine(u: Array, v: Array, w: Any = None) -> Array:
    raw = 1 - _total(u * v, w) / np.sqrt(_total(u * u, w) * _total(v * v, w))
    # Only rounding takes it out of range, and the clip must not hide its curvature there.
    return raw + stop_gradient(np.clip(raw, 0, 2) - raw)


@_metric
def correlation(u: Array, v: Array, w: Any = None) -> Array:
    return cosine(*(x - np.average(x, -1, w if w is None else as_array(w), keepdims=True) for x in (u, v)), w)


@_metric
def canberra(u: Array, v: Array, w: Any = None) -> Array:
    sizes = np.abs(u) + np.abs(v)
    return _total(np.abs(u - v) / np.where(sizes == 0, 1, sizes), w)


@_metric
def braycurtis(u: Array, v: Array, w: Any = None) -> Array:
    return _total(np.abs(u - v), w) / _total(np.abs(u + v), w)


@_metric
def jensenshannon(p: Array, q: Array, base: Any = None) -> Array:
    p, q = (x / np.sum(x, -1, keepdims=True) for x in (p, q))
    total = np.sum(S.rel_entr(p, (p + q) / 2) + S.rel_entr(q, (p + q) / 2), -1) / 2
    return _root(total if base is None else total / np.log(base))


def _rows(x: Any) -> Array:
    rows = as_array(x)
    if rows.ndim != 2:
        raise ValueError("The points must be a 2-dimensional array.")
    return rows.astype(np.promote_types(rows.dtype, float))


def _measured(u: Array, v: Array, metric: Any, everyone: Array, options: dict[str, Any]) -> Array:
    if options.pop("out", None) is not None:
        raise NoRule("out=")
    if callable(metric):
        u, v = np.broadcast_arrays(u, v)
        pairs = zip(u.reshape(-1, u.shape[-1]), v.reshape(-1, u.shape[-1]), strict=True)
        return as_array([metric(*pair, **options) for pair in pairs]).reshape(u.shape[:-1])
    if (function := _METRICS.get(name := metric.lower())) is None:
        raise NoRule(f"metric={metric!r}")
    if name == "seuclidean" and options.get("V") is None:
        options["V"] = np.var(everyone, 0, ddof=1)
    if name == "mahalanobis" and options.get("VI") is None:
        options["VI"] = np.linalg.inv(np.atleast_2d(np.cov(everyone.T)))
    return function(u, v, **options)


@implements("spatial.distance.cdist")
def cdist(XA: Any, XB: Any, metric: Any, **options: Any) -> Array:
    a, b = _rows(XA), _rows(XB)
    if a.shape[1] != b.shape[1]:
        raise ValueError("XA and XB must have the same number of columns (i.e. feature dimension.)")
    return _measured(a[:, None], b[None], metric, np.concatenate([a, b]), options)


@implements("spatial.distance.pdist")
def pdist(X: Any, metric: Any, **options: Any) -> Array:
    first, second = np.triu_indices(len(x := _rows(X)), 1)
    return _measured(x[first], x[second], metric, x, options)


@implements("spatial.distance.squareform")
def squareform(X: Any, force: str, checks: bool) -> Array:
    x = as_array(X)
    if x.ndim != 2 or force.lower() == "tomatrix":
        return arranged(lambda labels: scipy.spatial.distance.squareform(labels, force), x)
    if x.shape[0] != x.shape[1]:
        raise ValueError("The matrix argument must be square.")
    if checks:
        is_valid = np.all(x == x.T) & np.all(np.diagonal(x) == 0)
        check(
            is_valid, lambda: ValueError("Distance matrix 'X' must be symmetric, with a diagonal of zeros.")
        )
    return x[np.triu_indices(len(x), 1)]


@implements("spatial.distance_matrix")
def distance_matrix(x: Any, y: Any, p: Any, threshold: int) -> Array:
    return cdist(x, y, "minkowski", p=p)
