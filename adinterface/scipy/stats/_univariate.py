"""SciPy's distributions of one variable, with methods that take traced arrays, from a table of formulas."""

from __future__ import annotations

import functools
import importlib
import math
from collections.abc import Sequence
from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np
import scipy.stats

from adinterface import _primitives as p
from adinterface._compat.scipy import parse_arguments, with_traced_support
from adinterface._core.checks import check
from adinterface._core.scope import isolated
from adinterface._core.traced import TracedArray
from adinterface._frontend.array.operands import as_array
from adinterface._frontend.functions.host_callbacks import Formula, elementwise
from adinterface._libraries import Array
from adinterface.scipy._registry import RULES, NoRule, implements, is_traced, object_override, replaces
from adinterface.scipy.special._functions import real
from adinterface.scipy.stats._formulas import INF, Formulas

_CIRCULAR = "vonmises", "wrapcauchy"
_NEEDS = {"median": "ppf", "interval": "ppf", "std": "var", "stats": "var"}
_METHODS = (
    "pdf logpdf pmf logpmf cdf logcdf sf logsf ppf isf median interval support mean var std entropy stats "
    "nnlf moment expect fit fit_loc_scale rvs"
)


def double(value: Any) -> Array:
    return p.cast(real(value), np.dtype(float))


def _where(condition: Array, chosen: Array, otherwise: Array) -> Array:
    """`np.where`, at no cost for a condition that is known to hold. `chosen` has the whole shape."""
    is_known = type(condition) is not TracedArray and np.all(condition)
    return chosen if is_known else np.where(condition, chosen, otherwise)


def _is_endless(end: Array) -> bool:
    return type(end) is float and math.isinf(end)


class _Placed:
    """A distribution with its shapes, location and scale, which has the methods of a frozen distribution."""

    def __init__(
        self, formulas: Formulas, is_discrete: bool, shapes: Sequence[Any], loc: Any, scale: Any
    ) -> None:
        self._law, self._is_discrete = formulas, is_discrete
        self._shapes, self._loc, self._scale = [*map(double, shapes)], double(loc), double(scale)
        self._low, self._high = self._formula("support")(*self._shapes)

    def _checked(self, result: Array, is_usable: Array = True) -> Array:
        """A result that is NaN, with its derivatives, wherever an argument is not allowed."""
        is_valid = (
            self._law.valid(*self._shapes)
            & (self._scale > 0)
            & ~np.isnan(p.stop_gradient(self._loc))
            & is_usable
        )
        if type(is_valid) is TracedArray or not np.all(is_valid):
            result = result * np.where(is_valid, 1, math.nan)
        arrays = (result, self._loc, self._scale, *self._shapes)
        shape = np.broadcast_shapes(*map(np.shape, arrays))
        return as_array(result if np.shape(result) == shape else result + np.zeros(shape))[()]

    def _standard(self, x: Array) -> Array:
        z = (x - self._loc) / self._scale
        return np.floor(z) if self._is_discrete else z

    def _inner(self) -> Array:
        """A point of the support, to stand for those outside it."""
        low, high = (p.stop_gradient(double(end)) for end in (self._low, self._high))
        start = np.where(np.isfinite(low), low, np.minimum(high, 1) - 2)
        return start if self._is_discrete else start + np.minimum(high - start, 2) / 2

    def _density(self, x: Any, formula: Formula, outside: float) -> Array:
        x = double(x)
        z, low, high = self._standard(x), self._low, self._high
        is_inside: Array = z == x - self._loc if self._is_discrete else True
        if not _is_endless(low):
            is_inside = is_inside & (z > low if self._law.is_open else z >= low)
        if not _is_endless(high):
            is_inside = is_inside & (z < high if self._law.is_open else z <= high)
        if is_inside is True:
            return self._checked(formula(z, *self._shapes))
        found = formula(np.where(is_inside, z, self._inner()), *self._shapes)
        return self._checked(np.where(is_inside, found, outside), ~np.isnan(p.stop_gradient(z)))

    def logpdf(self, x: Any) -> Array:
        return self._density(x, lambda *args: self._law.log(*args) - np.log(self._scale), -INF)

    def pdf(self, x: Any) -> Array:
        density = self._law.density or (lambda *args: np.exp(self._law.log(*args)))
        return self._density(x, lambda *args: density(*args) / self._scale, 0)

    logpmf, pmf = logpdf, pdf

    def _formula(self, method: str) -> Formula:
        formula = self._law.formula(method)
        assert formula is not None
        return formula

    def _tail(self, method: str, before: float, after: float, x: Any) -> Array:
        x = double(x)
        # An infinite edge of a bin must not meet the scale, whose derivative would be NaN.
        is_finite = ~np.isinf(x)
        z = _where(is_finite, self._standard(_where(is_finite, x, 0)), p.stop_gradient(x))
        is_before = (z < self._low) | (z == -INF) if self._is_discrete else z <= self._low
        is_after = z >= self._high
        found = self._formula(method)(np.where(is_before | is_after, self._inner(), z), *self._shapes)
        return self._checked(np.where(is_before, before, np.where(is_after, after, found)), ~np.isnan(z))

    cdf = functools.partialmethod(_tail, "cdf", 0, 1)
    sf = functools.partialmethod(_tail, "sf", 1, 0)
    logcdf = functools.partialmethod(_tail, "logcdf", -INF, 0)
    logsf = functools.partialmethod(_tail, "logsf", 0, -INF)

    def _placed(self, z: Array) -> Array:
        if type(z) is not TracedArray and np.isfinite(z).all():
            return self._loc + self._scale * z
        is_endless = np.isinf(z)
        return np.where(is_endless, z, self._loc + self._scale * np.where(is_endless, 0, z))

    def _quantile(self, method: str, q: Any, at_zero: Array, at_one: Array) -> Array:
        q = double(q)
        is_inside = (q > 0) & (q < 1)
        z = self._formula(method)(_where(is_inside, q, 0.5), *self._shapes)
        z = _where(is_inside, z, np.where(q == 0, at_zero, at_one) + _undefined(q, is_inside))
        return self._checked(self._placed(z), (q >= 0) & (q <= 1))

    def ppf(self, q: Any) -> Array:
        return self._quantile("ppf", q, self._low - self._is_discrete, self._high)

    def isf(self, q: Any) -> Array:
        return self._quantile("isf", q, self._high, self._low - self._is_discrete)

    def median(self) -> Array:
        return self.ppf(0.5)

    def interval(self, confidence: Any) -> tuple[Array, Array]:
        level = double(confidence)
        check(~((level < 0) | (level > 1)), lambda: ValueError("alpha must be between 0 and 1 inclusive"))
        return self.ppf((1 - level) / 2), self.ppf((1 + level) / 2)

    def support(self) -> tuple[Array, Array]:
        return self._checked(self._placed(self._low)), self._checked(self._placed(self._high))

    def mean(self) -> Array:
        return self._checked(self._placed(self._formula("mean")(*self._shapes)))

    def var(self) -> Array:
        return self._checked(self._scale**2 * self._formula("var")(*self._shapes))

    def std(self) -> Array:
        return np.sqrt(self.var())

    def stats(self, moments: str = "mv") -> Any:
        if set(moments) - set("mv"):
            raise NoRule(f"moments={moments!r}")
        found = [method() for letter, method in (("m", self.mean), ("v", self.var)) if letter in moments]
        return found[0] if len(found) == 1 else tuple(found)

    def entropy(self) -> Array:
        return self._checked(self._formula("entropy")(*self._shapes) + np.log(self._scale))


def _undefined(q: Array, is_inside: Array) -> Array:
    """Zero, with a slope that is not finite where `q` is at an end."""
    return np.sqrt(np.where(is_inside, 1, q - p.stop_gradient(q)))


def _method(formulas: Formulas, original: Any, method: str, /, *args: Any, **keywords: Any) -> Any:
    """Call a method of `_Placed`. Its own argument comes before the shapes, or for `stats` after them all."""
    is_discrete = isinstance(original, scipy.stats.rv_discrete)
    start = 0 if method in ("median", "support", "mean", "var", "std", "entropy", "stats") else 1
    stop = original.numargs + 2 - is_discrete if method == "stats" else len(args)
    named = [keywords.pop(key) for key in ("x", "k", "q", "confidence", "moments") if key in keywords]
    placed = _Placed(formulas, is_discrete, *parse_arguments(original, *args[start:stop], **keywords))
    return getattr(placed, method)(*args[:start], *args[stop:], *named)


def _negative_log_likelihood(formulas: Formulas, original: Any, /, theta: Any, x: Any) -> Array:
    is_discrete = isinstance(original, scipy.stats.rv_discrete)
    *shapes, loc, scale = [*theta, 1] if is_discrete else theta
    if original.name == "bernoulli":  # Between 0 and 1, the number of orders is not one.
        return RULES["stats.binom.nnlf"]([1, *theta], x)
    # SciPy does not ask here whether counts are whole, and calls a NaN impossible.
    total = -np.sum(_Placed(formulas, False, shapes, loc, scale).logpdf(x), 0)
    return np.where(np.isnan(total), INF, total)[()]


def _draws(original: Any, /, *args: Any, random_state: Any = None, **keywords: Any) -> Array:
    """SciPy's draws at a location of 0 and a scale of 1, moved and stretched."""
    count = original.numargs + 2
    size = args[count] if len(args) > count else keywords.pop("size", None)
    shapes, loc, scale = parse_arguments(original, *args[:count], **keywords)
    if is_traced(shapes):
        raise NoRule("a traced shape")
    loc, scale = double(loc), double(scale)
    check(scale >= 0, lambda: ValueError("Domain error in arguments. The `scale` must be positive."))
    zeros = np.zeros(np.broadcast_shapes(loc.shape, scale.shape))
    return loc + scale * original.rvs(*shapes, zeros, size=size, random_state=random_state)


def _restored(name: str, state: dict[str, Any]) -> Any:
    cls = type(getattr(importlib.import_module("adinterface.scipy.stats"), name))
    distribution = object.__new__(cls)
    distribution.__setstate__(state)
    return distribution


def _override(name: str, original: Any, formulas: Formulas | None) -> Any:
    """A distribution like SciPy's. Freezing it makes another of its class, so frozen ones follow."""

    def support(self: Any, shapes: Any) -> Any:
        if not is_traced(shapes):
            return None
        return formulas.support(*map(double, shapes)) if formulas and formulas.support else (self.a, self.b)

    members = with_traced_support(type(original), support)
    members["__reduce__"] = lambda self: (_restored, (name, self.__getstate__()))
    return object_override(f"stats.{name}", original, _METHODS.split(), **members)


@functools.cache
def _constant(original: Any, method: str) -> float:
    with isolated():  # An adapted SciPy would give a traced array, which must not outlive `f`.
        return float(getattr(original, method)())


def _completed(formulas: Formulas, original: Any) -> Formulas:
    """The formulas, and from SciPy those that have no slope: constants, and quantiles that move in steps."""
    ends = float(original.a), float(original.b)
    known: dict[str, Any] = {"support": formulas.support or (lambda *shapes: ends)}
    if not original.numargs:
        known |= {key: functools.partial(_constant, original, key) for key in ("mean", "var", "entropy")}
    if isinstance(original, scipy.stats.rv_discrete) and formulas.cdf:
        slopes = [lambda y, *args: np.zeros_like(y)] * (original.numargs + 1)
        known["ppf"] = elementwise(f"scipy.stats.{original.name}.ppf", original.ppf, *slopes)
    return replace(formulas, **known)


def _declare(name: str, original: Any, formulas: Formulas) -> None:
    """Give a distribution the methods that it has formulas for."""
    is_discrete = isinstance(original, scipy.stats.rv_discrete)
    optional = "cdf sf logcdf logsf ppf isf median interval mean var std stats entropy"
    methods = [method for method in optional.split() if formulas.formula(_NEEDS.get(method, method))]
    for method in methods + (["pmf", "logpmf"] if is_discrete else ["pdf", "logpdf", "support"]):
        implements(f"stats.{name}.{method}")(functools.partial(_method, formulas, original, method))
    if not is_discrete and name not in _CIRCULAR:
        implements(f"stats.{name}.rvs")(functools.partial(_draws, original))
    implements(f"stats.{name}.nnlf")(functools.partial(_negative_log_likelihood, formulas, original))


def distributions(*tables: ModuleType) -> dict[str, Any]:
    """Ours for each of SciPy's. Given a traced array, a method that has no formula in `tables` says so."""
    known = {name: x for table in tables for name, x in vars(table).items() if isinstance(x, Formulas)}
    found = {}
    for name, original in vars(scipy.stats).items():
        if isinstance(original, scipy.stats.rv_continuous | scipy.stats.rv_discrete):
            found[name] = _override(name, original, known.get(name))
            if name in known:
                _declare(name, original, _completed(known[name], original))
                replaces(f"stats.{name}")(found[name])
    return found
