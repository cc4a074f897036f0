"""Distributions of vectors, and kernel density estimates."""

from __future__ import annotations

import copy
import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.stats

from adinterface import ops
from adinterface._compat.scipy import mends_chances
from adinterface._core.checks import check
from adinterface._core.errors import trace_error
from adinterface._frontend.array.operands import as_array
from adinterface._frontend.functions.host_callbacks import Formula
from adinterface._frontend.functions.special import S, log_rising
from adinterface._libraries import Array
from adinterface._primitives.elementwise import stop_gradient
from adinterface._primitives.matrices import diagonal
from adinterface.numpy._classes import StandIn
from adinterface.scipy._registry import (
    RULES,
    Composite,
    NoRule,
    implements,
    is_traced,
    object_override,
    replaces,
    stand_in,
)
from adinterface.scipy.special._functions import logsumexp, multigammaln
from adinterface.scipy.stats._univariate import double

_LOG_2PI = math.log(2 * math.pi)


_CENTRE_AND_SPREAD = {
    "multivariate_normal": ("mean", "cov"),
    "multivariate_t": ("loc", "shape"),
    "wishart": ("", "scale"),
    "invwishart": ("", "scale"),
}


class _Frozen(Composite):
    """A distribution whose parameters are traced. They are its attributes, and its methods pass them on."""

    def __init__(self, name: str, parameters: dict[str, Any]) -> None:
        self.original, given = type(getattr(scipy.stats, name)), dict(parameters)
        given.pop("seed", None)
        if name in _CENTRE_AND_SPREAD:
            centre, spread = _CENTRE_AND_SPREAD[name]
            given[centre], given[spread] = _in_full(given.get(centre), given.get(spread))
            given["dim"] = len(given[spread])
        vars(self).update(given, _name=name)

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_") or (rule := RULES.get(f"stats.{self._name}.{attribute}")) is None:
            return super().__getattr__(attribute)
        wanted = inspect.signature(rule).parameters.keys() & vars(self).keys()
        return functools.partial(rule, **{key: vars(self)[key] for key in wanted})


def _override(name: str, density: str) -> Any:
    original = getattr(scipy.stats, name)

    def freeze(self: Any, *args: Any, **keywords: Any) -> Any:
        parameters = dict(inspect.signature(original).bind(*args, **keywords).arguments)
        if is_traced(parameters):
            return _Frozen(name, parameters)
        frozen = original(*args, **keywords)
        for method in (density, f"log{density}"):
            setattr(frozen, method, _AtPoints(getattr(frozen, method), name, method, parameters))
        return frozen

    methods = [key for key in dir(original) if key[0] != "_" and inspect.ismethod(getattr(original, key))]
    return object_override(f"stats.{name}", original, methods, __call__=freeze, __reduce__=lambda self: name)


class _AtPoints:
    """A method of one of SciPy's frozen distributions, which also takes traced points."""

    def __init__(self, plain: Callable[..., Any], name: str, method: str, parameters: dict[str, Any]) -> None:
        self._plain = plain
        self._name = name
        self._method = method
        self._parameters = copy.deepcopy(parameters)

    def __call__(self, x: Any) -> Any:
        if not is_traced(x):
            return self._plain(x)
        return getattr(_Frozen(self._name, self._parameters), self._method)(x)


def _distribution(name: str, method: str) -> Callable[[Formula], Formula]:
    """Declare a distribution by the logarithm of its `pdf` or `pmf`, which is the only rule that it needs."""

    def declare(log: Formula) -> Formula:
        implements(f"stats.{name}.log{method}")(log)
        plain = functools.wraps(log)(lambda *args, **keywords: np.exp(log(*args, **keywords)))
        implements(f"stats.{name}.{method}")(plain)
        replaces(f"stats.{name}")(_override(name, method))
        return log

    return declare


def _in_full(centre: Any, spread: Any) -> tuple[Array, Array]:
    """The centre, and the matrix of a spread that may be a number, a diagonal or a matrix."""
    if isinstance(spread, scipy.stats.Covariance):
        spread = spread.covariance
    matrix = double(1 if spread is None else spread)
    size = np.size(centre) if centre is not None else len(matrix) if matrix.ndim else 1
    mean = np.zeros(size) if centre is None else double(centre)
    if size == 1 and matrix.size == 1:
        mean, matrix = mean.reshape(1), matrix.reshape(1, 1)
    if mean.ndim != 1 or matrix.shape not in ((), (size,), (size, size)):
        raise ValueError(f"A centre of shape {mean.shape} does not go with a spread of shape {matrix.shape}.")
    return mean, matrix if matrix.ndim == 2 else matrix * np.eye(size)


def _ellipsoid(centre: Any, spread: Any, allow_singular: bool = False) -> tuple[Array, Array]:
    """The centre, and the Cholesky factor of the spread."""
    mean, matrix = _in_full(centre, spread)
    if allow_singular:  # SciPy then leaves out each direction whose variance is below this share.
        variances = np.linalg.eigvalsh(stop_gradient(matrix))
        check(
            ~(np.abs(variances) <= 1e6 * np.finfo(float).eps * variances[-1]),
            lambda: trace_error(
                "A distribution with a singular covariance has no derivative rule",
                "Add a small multiple of the identity, such as 1e-8 of its largest entry.",
            ),
        )
    return mean, np.linalg.cholesky(matrix)


def _half_log_det(factor: Array) -> Array:
    return np.sum(np.log(diagonal(factor)))


def _distances(x: Any, mean: Array, factor: Array) -> Array:
    """The squares of Mahalanobis's distances, with no axis of length one."""
    points = double(x)
    offsets = (points[..., None] if points.ndim < 2 and len(mean) == 1 else points) - mean
    whitened = ops.solve_triangular(factor, offsets.reshape(-1, len(mean)).T, lower=True)
    return np.squeeze(np.sum(whitened * whitened, 0).reshape(offsets.shape[:-1]))[()]


@_distribution("multivariate_normal", "pdf")
def _normal_log(x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Array:
    centre, factor = _ellipsoid(mean, cov, allow_singular)
    return -0.5 * (_distances(x, centre, factor) + len(centre) * _LOG_2PI) - _half_log_det(factor)


@implements("stats.multivariate_normal.entropy")
def _normal_entropy(mean: Any = None, cov: Any = 1) -> Array:
    centre, factor = _ellipsoid(mean, cov, True)
    return 0.5 * len(centre) * (1 + _LOG_2PI) + _half_log_det(factor)


@_distribution("multivariate_t", "pdf")
def _student_log(x: Any, loc: Any = None, shape: Any = 1, df: Any = 1) -> Array:
    if type(df) is float and df == math.inf:
        return _normal_log(x, loc, shape, True)
    (centre, factor), freedom = _ellipsoid(loc, shape, True), double(1 if df is None else df)
    check(freedom > 0, lambda: ValueError("'df' must be greater than zero."))
    half = np.float64(len(centre) / 2)
    norm = log_rising(freedom / 2, half) - half * np.log(freedom * math.pi) - _half_log_det(factor)
    return norm - (freedom / 2 + half) * np.log1p(_distances(x, centre, factor) / freedom)


def _concentrations(alpha: Any) -> Array:
    a = double(alpha)
    if a.ndim != 1:
        raise ValueError(f"Parameter vector 'a' must be one dimensional, but a.shape = {a.shape}.")
    check(~(a <= 0), lambda: ValueError("All parameters must be greater than 0"))
    return a


def _log_beta(a: Array) -> Array:
    return np.sum(S.gammaln(a)) - S.gammaln(np.sum(a))


@_distribution("dirichlet", "pdf")
def _dirichlet_log(x: Any, alpha: Any) -> Array:
    a, shares = _concentrations(alpha), double(x)
    if len(shares) == len(a) - 1:
        shares = np.concatenate([shares, 1 - np.sum(shares, 0, keepdims=True)])
    if len(shares) != len(a):
        raise ValueError(
            f"x of shape {shares.shape} must have as many entries as alpha {a.shape}, or one fewer."
        )
    is_inside = np.all((shares >= 0) & (shares <= 1)) & np.all(np.abs(np.sum(shares, 0) - 1) <= 1e-9)
    check(is_inside, lambda: ValueError("The input vector 'x' must lie within the normal simplex."))
    return np.squeeze(np.sum(S.xlogy(a - 1, shares.T), -1).T - _log_beta(a))[()]


@implements("stats.dirichlet.mean")
def _dirichlet_mean(alpha: Any) -> Array:
    return (a := _concentrations(alpha)) / np.sum(a)


@implements("stats.dirichlet.var")
def _dirichlet_var(alpha: Any) -> Array:
    return (mean := _dirichlet_mean(alpha)) * (1 - mean) / (np.sum(double(alpha)) + 1)


@implements("stats.dirichlet.entropy")
def _dirichlet_entropy(alpha: Any) -> Array:
    a = _concentrations(alpha)
    return _log_beta(a) + (np.sum(a) - len(a)) * S.psi(np.sum(a)) - np.sum((a - 1) * S.psi(a))


def _log_arrangements(counts: Array, n: Array) -> tuple[Array, Array]:
    """Whether counts are possible in `n` trials, and the logarithm of the number of their orders."""
    is_possible = np.all((counts >= 0) & (counts == np.floor(counts)), -1) & (np.sum(counts, -1) == n)
    return is_possible, S.gammaln(n + 1) - np.sum(S.gammaln(np.abs(counts) + 1), -1)


@_distribution("multinomial", "pmf")
def _multinomial_log(x: Any, n: Any, p: Any) -> Array:
    counts, chances = double(x), double(p)
    rest, last = 1 - np.sum(chances[..., :-1], -1, keepdims=True), chances[..., -1:]
    adds_up = np.abs(rest - last) <= 10 * np.finfo(np.result_type(as_array(p).dtype, np.float32)).eps
    # The last chance moves with the others, since SciPy has no other value for chances that do not add up.
    rest = np.where(
        adds_up, rest + stop_gradient(last - rest), rest + 0 * last if mends_chances() else math.nan
    )
    chances = np.concatenate([chances[..., :-1], rest], -1)
    is_possible, orders = _log_arrangements(counts, double(n))
    found = np.where(is_possible, orders + np.sum(S.xlogy(counts, chances), -1), -math.inf)
    is_valid = np.all((chances >= 0) & (chances <= 1), -1) & (double(n) >= 0)
    return (found * np.where(is_valid, 1, math.nan))[()]


@_distribution("dirichlet_multinomial", "pmf")
def _dirichlet_multinomial_log(x: Any, alpha: Any, n: Any) -> Array:
    counts, a, trials = double(x), double(alpha), double(n)
    check(~(a <= 0), lambda: ValueError("`alpha` must contain only positive values."))
    is_possible, orders = _log_arrangements(counts, trials)
    found = orders + np.sum(log_rising(a, counts), -1) - log_rising(np.sum(a, -1), trials)
    return np.where(is_possible, found, -math.inf)[()]


def _wishart_log(is_inverse: bool, /, x: Any, df: Any, scale: Any) -> Array:
    factor, freedom = _ellipsoid(None, scale)[1], double(df)
    size, points = len(factor), double(x)
    check(freedom > size - 1, lambda: ValueError("Degrees of freedom must exceed the dimension minus 1."))
    if size > 1 and (points.ndim not in (2, 3) or points.shape[:2] != (size, size)):
        raise NoRule(
            f"an x of shape {points.shape}, which is not a matrix of the scale's size or a stack of them"
        )
    roots = np.linalg.cholesky(matrices := np.moveaxis(points.reshape(size, size, -1), -1, 0))
    logs = np.sum(np.log(diagonal(roots)), -1)
    if is_inverse:
        trace = np.sum(ops.solve_triangular(*np.broadcast_arrays(roots, factor), lower=True) ** 2, (-2, -1))
    else:  # Here SciPy reads both triangles of x.
        whitening = ops.solve_triangular(factor, np.eye(size), lower=True)
        trace = np.sum(whitening.T @ whitening * matrices, (-2, -1))
    norm = freedom * size / 2 * math.log(2) + multigammaln(freedom / 2, size)
    gap = (-1 if is_inverse else 1) * freedom * (logs - _half_log_det(factor))
    return np.squeeze(gap - (size + 1) * logs - trace / 2 - norm)[()]


_distribution("wishart", "pdf")(lambda x, df, scale: _wishart_log(False, x, df, scale))
_distribution("invwishart", "pdf")(lambda x, df, scale: _wishart_log(True, x, df, scale))


@stand_in("stats.gaussian_kde")
class gaussian_kde(scipy.stats.gaussian_kde, metaclass=StandIn):  # type: ignore[misc]
    """`scipy.stats.gaussian_kde`, whose data, weights, bandwidth and points may be traced."""

    def __init__(self, dataset: Any, bw_method: Any = None, weights: Any = None) -> None:
        if not is_traced((dataset, bw_method, weights)):
            super().__init__(dataset, bw_method, weights)
            return
        self.dataset = np.atleast_2d(double(dataset))
        self.d, self.n = self.dataset.shape
        shares = np.ones(self.n) if weights is None else double(weights)
        if self.dataset.size < 2 or shares.shape != (self.n,):
            raise ValueError("`dataset` input should have multiple elements, and `weights` one for each.")
        self._weights = shares / np.sum(shares)
        self._neff = 1 / np.sum(self._weights**2)
        named = {None: self.scotts_factor, "scott": self.scotts_factor, "silverman": self.silverman_factor}
        if bw_method is None or type(bw_method) is str:
            if bw_method not in named:
                raise ValueError("`bw_method` should be 'scott', 'silverman', a scalar or a callable.")
            self.factor = named[bw_method]()
        else:
            self.factor = bw_method(self) if callable(bw_method) else bw_method
        offsets = self.dataset - (self.dataset @ self._weights)[:, None]
        self.covariance = (offsets * self._weights) @ offsets.T * (self.factor**2 / (1 - 1 / self._neff))
        self.cho_cov = np.linalg.cholesky(self.covariance)
        self.log_det = 2 * _half_log_det(self.cho_cov) + self.d * _LOG_2PI

    @property
    def inv_cov(self) -> Array:
        return np.linalg.inv(self.covariance) if is_traced(self.covariance) else super().inv_cov

    def _is_traced(self, points: Any) -> bool:
        return is_traced((points, self.covariance))

    def logpdf(self, x: Any) -> Array:
        if not self._is_traced(x):
            return super().logpdf(x)
        points = np.atleast_2d(double(x))
        points = points.T if len(points) != self.d and points.shape == (1, self.d) else points
        if len(points) != self.d:
            raise ValueError(f"points have dimension {len(points)}, dataset has dimension {self.d}")
        here, there = (ops.solve_triangular(self.cho_cov, y, lower=True) for y in (points, self.dataset))
        exponents = -0.5 * np.sum((here[:, :, None] - there[:, None, :]) ** 2, 0)
        return logsumexp(exponents, 1, self.weights, False, False) - self.log_det / 2

    def evaluate(self, points: Any) -> Array:
        return np.exp(self.logpdf(points)) if self._is_traced(points) else super().evaluate(points)

    __call__ = evaluate
