"""The ufuncs of `scipy.special`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from adinterface._core.errors import trace_error
from adinterface._frontend.array.registry import UFUNCS, ufunc
from adinterface._libraries import Array
from adinterface._primitives import activations, special

_ROOT_HALF = math.sqrt(0.5)


def _real_only(name: str) -> Callable[[Callable[..., Array]], Callable[..., Array]]:
    """Declare a function as the traced form of a ufunc, for real operands."""

    def declare(function: Callable[..., Array]) -> Callable[..., Array]:
        def checked(*operands: Array) -> Array:
            if any(operand.dtype.kind == "c" for operand in operands):
                raise trace_error(
                    f"scipy.special.{name} has no derivative rule for complex numbers",
                    "Pass real numbers, or give it a rule with ad.custom_rule.",
                )
            return function(*operands)[()]

        UFUNCS[name] = checked
        return function

    return declare


def _times_log(x: Array, y: Array, log: Callable[[Array], Array], edge: int) -> Array:
    """`x * log(y)`, and zero with its derivatives where `x` is zero and the logarithm is not finite."""
    unusable = (y == edge) | np.isinf(y) if y.dtype.kind == "c" else (y <= edge) | (y == math.inf)
    return x * log(np.where((x == 0) & unusable, edge + 1, y))


@ufunc("xlogy")
def _xlogy(x: Array, y: Array) -> Array:
    return _times_log(x, y, np.log, 0)


@ufunc("xlog1py")
def _xlog1py(x: Array, y: Array) -> Array:
    return _times_log(x, y, np.log1p, -1)


@_real_only("logit")
def _logit(x: Array) -> Array:
    # Near one half, the quotient would round away the digits of the result.
    central = (x > 0.3) & (x < 0.7)
    middle, outer = np.where(central, x, 0.5), np.where(central, 0.5, x)
    return np.where(central, 2 * np.arctanh(2 * middle - 1), np.log(outer) - np.log1p(-outer))


@_real_only("ndtr")
def _ndtr(x: Array) -> Array:
    return 0.5 * special.erfc(x * -_ROOT_HALF)


@_real_only("log_ndtr")
def _log_ndtr(x: Array) -> Array:
    # Below the edge the distribution function would soon underflow, and its asymptotic series is exact.
    edge = -20 if x.dtype.itemsize >= 8 else -8
    far, near, positive = np.minimum(x, edge + 1), np.where(x < edge, edge, x), x > 0
    inverse = 1 / (far * far)
    series = functools.reduce(lambda rest, k: -k * inverse * (1 + rest), range(17, 0, -2), 0.0)
    asymptotic = np.log1p(series) - np.log(-far) - 0.5 * (far * far + math.log(2 * math.pi))
    tail = _ndtr(np.where(positive, -near, near))
    direct = np.where(positive, np.log1p(-tail), np.log(np.where(positive, 1, tail)))
    return np.where(x < edge, asymptotic, direct)


def _gamma_sign(x: Array) -> Array:
    one = np.ones_like(x)
    pole = (x < 0) & (x == np.floor(x))
    return np.where(pole, math.nan, np.where(np.signbit(x) & ((x == 0) | (np.floor(x) % 2 == 1)), -one, one))


@_real_only("gamma")
def _gamma(x: Array) -> Array:
    return _gamma_sign(x) * np.exp(special.gammaln(x))


@_real_only("betaln")
def _betaln(a: Array, b: Array) -> Array:
    return special.gammaln(a) + special.gammaln(b) - special.gammaln(a + b)


@_real_only("beta")
def _beta(a: Array, b: Array) -> Array:
    return _gamma_sign(a) * _gamma_sign(b) * _gamma_sign(a + b) * np.exp(_betaln(a, b))


@_real_only("entr")
def _entr(x: Array) -> Array:
    size = np.where(x < 0, 0, x)
    return np.where(x < 0, -math.inf, -_xlogy(size, size))


@_real_only("rel_entr")
def _rel_entr(x: Array, y: Array) -> Array:
    limit = ((x <= 0) | (y <= 0)) & (x == x) & (y == y)
    above, below = np.where(limit, 1, x), np.where(limit, 1, y)
    infinite = limit & ((x != 0) | (y < 0))
    return np.where(infinite, math.inf, above * np.log(above / below))


@_real_only("kl_div")
def _kl_div(x: Array, y: Array) -> Array:
    return _rel_entr(x, y) - x + y


@_real_only("huber")
def _huber(delta: Array, r: Array) -> Array:
    size = np.abs(r)
    return np.where(delta < 0, math.inf, np.where(size <= delta, 0.5 * r * r, delta * (size - 0.5 * delta)))


_real_only("erf")(special.erf)
_real_only("erfc")(special.erfc)
_real_only("expit")(special.sigmoid)
_real_only("gammaln")(special.gammaln)
_real_only("ndtri")(special.ndtri)
_real_only("erfcinv")(lambda x: special.ndtri(0.5 * x) * -_ROOT_HALF)
_real_only("log_expit")(lambda x: -activations.softplus(-x))
_real_only("psi")(functools.partial(special.polygamma, order=0))
