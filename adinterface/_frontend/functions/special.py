"""The ufuncs of `scipy.special` that are written in primitives, and the means to declare the others."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from adinterface._compat.scipy import special_ufunc, ufunc_name
from adinterface._core.errors import trace_error
from adinterface._frontend.array.registry import UFUNCS, ufunc
from adinterface._frontend.functions.host_callbacks import Formula, elementwise
from adinterface._libraries import Array
from adinterface._primitives import activations, special
from adinterface._primitives.elementwise import stop_gradient

_ROOT_HALF = math.sqrt(0.5)


class _Ufuncs:
    """SciPy's ufuncs, imported at their first use, and bare whatever `SCIPY_ARRAY_API` says."""

    def __getattr__(self, name: str) -> Any:
        found = vars(self)[name] = special_ufunc(name)
        return found


S = _Ufuncs()


def real_only(name: str) -> Callable[[Callable[..., Array]], Callable[..., Array]]:
    """Declare a function as the traced form of a ufunc, for real operands."""

    def declare(function: Callable[..., Array]) -> Callable[..., Array]:
        def checked(*operands: Array) -> Array:
            if any(operand.dtype.kind == "c" for operand in operands):
                raise trace_error(
                    f"scipy.special.{name.lstrip('_')} has no derivative rule for complex numbers",
                    "Pass real numbers, or give it a rule with ad.custom_rule.",
                )
            result = function(*operands)
            return result if type(result) is tuple else result[()]

        UFUNCS[name] = checked
        return function

    return declare


def by_scipy(name: str, *slopes: Formula | None, real: bool = False) -> None:
    """Declare a ufunc that SciPy computes, by its slopes. Unless it is `real`, it is holomorphic."""
    function = elementwise(f"scipy.special.{name}", lambda *args: getattr(S, name)(*args), *slopes)
    (real_only if real else ufunc)(ufunc_name(name))(function)


def _times_log(x: Array, y: Array, log: Callable[[Array], Array], edge: int) -> Array:
    """`x * log(y)`, and zero with its derivatives where `x` is zero and the logarithm is not finite."""
    unusable = (y == edge) | np.isinf(y) if y.dtype.kind == "c" else (y <= edge) | (y == math.inf)
    return x * log(np.where((x == 0) & unusable, edge + 1, y))


_xlogy = ufunc("xlogy")(functools.partial(_times_log, log=np.log, edge=0))
ufunc("xlog1py")(functools.partial(_times_log, log=np.log1p, edge=-1))


@real_only("logit")
def _logit(x: Array) -> Array:
    # Near one half, the quotient would round away the digits of the result.
    central = (x > 0.3) & (x < 0.7)
    middle, outer = np.where(central, x, 0.5), np.where(central, 0.5, x)
    return np.where(central, 2 * np.arctanh(2 * middle - 1), np.log(outer) - np.log1p(-outer))


@real_only("ndtr")
def _ndtr(x: Array) -> Array:
    return 0.5 * special.erfc(x * -_ROOT_HALF)


@real_only("log_ndtr")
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


@real_only("gamma")
def _gamma(x: Array) -> Array:
    return _gamma_sign(x) * np.exp(special.gammaln(x))


_STIRLING = 1 / 156, -691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12


def _stirling_rest(x: Array) -> Array:
    """What Stirling's formula lacks of `gammaln`, for arguments of ten or more."""
    inverse = 1 / x
    square = inverse * inverse
    return inverse * functools.reduce(lambda rest, coefficient: rest * square + coefficient, _STIRLING)


def log_rising(x: Array, step: Array) -> Array:
    """`gammaln(x + step) - gammaln(x)`, which keeps its digits for a large `x`."""
    is_large = (x >= 10) & (x + step >= 10)
    large, far, small, near = (
        np.where(is_large == side, value, 10) for side in (True, False) for value in (x, step)
    )
    series = (large - 0.5) * np.log1p(far / large) + far * (np.log(large + far) - 1)
    series = series + (_stirling_rest(large + far) - _stirling_rest(large))
    return np.where(is_large, series, special.gammaln(small + near) - special.gammaln(small))


def _is_pole(x: Array) -> Array:
    return (x <= 0) & (x == np.floor(x))


def _beta_parts(a: Array, b: Array) -> tuple[Array, Array, Array]:
    """Arguments with the same beta function up to a sign, the larger first, and that sign.

    Where the poles of one argument and of the sum cancel, SciPy gives a limit, which has no derivative.
    """
    high: Array = np.where(a < b, b, a)
    low: Array = np.where(a < b, a, b)
    is_limit = _is_pole(low) & (high > 0) & _is_pole(high + low)
    cusp = np.sqrt(np.where(is_limit, high - stop_gradient(high) + (low - stop_gradient(low)), 1))
    sign = np.where(is_limit, 1 - 2 * (np.where(is_limit, np.floor(high), 0) % 2), 1)
    return high, np.where(is_limit, 1 - low - high + cusp, low), sign


def _log_beta(high: Array, low: Array) -> Array:
    is_endless = (high == math.inf) & (low > 0) & (low < math.inf)
    finite = special.gammaln(low) - log_rising(np.where(is_endless, 1, high), low)
    return np.where(_is_pole(high) | _is_pole(low), math.inf, np.where(is_endless, -math.inf, finite))


@real_only("betaln")
def _betaln(a: Array, b: Array) -> Array:
    return _log_beta(*_beta_parts(a, b)[:2])


@real_only("beta")
def _beta(a: Array, b: Array) -> Array:
    a, b, sign = _beta_parts(a, b)
    # At a pole of the sum the function passes through zero, with a slope that the reflection formula keeps.
    is_zero, total = _is_pole(a + b), a + b
    whole = np.where(is_zero, np.floor(total), 0)
    apart = np.where(is_zero, total - whole, 0)
    mirrored = special.gammaln(a) + special.gammaln(b) + special.gammaln(1 - whole - apart)
    size = np.exp(np.where(is_zero, mirrored, _log_beta(np.where(is_zero, 1, a), np.where(is_zero, 1, b))))
    factor = np.where(is_zero, (1 - 2 * (whole % 2)) * np.sin(math.pi * apart) / math.pi, _gamma_sign(total))
    return np.where(
        _is_pole(a) | _is_pole(b), math.inf, sign * _gamma_sign(a) * _gamma_sign(b) * factor * size
    )


@real_only("entr")
def _entr(x: Array) -> Array:
    size = np.where(x < 0, 0, x)
    return np.where(x < 0, -math.inf, -_xlogy(size, size))


@real_only("rel_entr")
def _rel_entr(x: Array, y: Array) -> Array:
    limit = ((x <= 0) | (y <= 0)) & (x == x) & (y == y)
    above, below = np.where(limit, 1, x), np.where(limit, 1, y)
    infinite = limit & ((x != 0) | (y < 0))
    # The quotient loses digits near one, and may leave the range of floats far from it.
    is_near = (above < 2 * below) & (below < 2 * above)
    close = np.log1p(
        (np.where(is_near, above, 1) - np.where(is_near, below, 1)) / np.where(is_near, below, 1)
    )
    return np.where(infinite, math.inf, above * np.where(is_near, close, np.log(above) - np.log(below)))


@real_only("kl_div")
def _kl_div(x: Array, y: Array) -> Array:
    return _rel_entr(x, y) - x + y


@real_only("huber")
def _huber(delta: Array, r: Array) -> Array:
    size = np.abs(r)
    return np.where(delta < 0, math.inf, np.where(size <= delta, 0.5 * r * r, delta * (size - 0.5 * delta)))


@real_only("pseudo_huber")
def _pseudo_huber(delta: Array, r: Array) -> Array:
    ratio = r / np.where(delta == 0, 1, delta)
    return np.where(delta < 0, math.inf, delta * r * (ratio / (1 + np.hypot(1, ratio))))


real_only("gammasgn")(lambda x: np.where(x == x, _gamma_sign(x), math.nan))
real_only("erf")(special.erf)
real_only("erfc")(special.erfc)
real_only("expit")(special.sigmoid)
real_only("gammaln")(special.gammaln)
real_only("ndtri")(special.ndtri)
real_only("erfcinv")(lambda x: special.ndtri(0.5 * x) * -_ROOT_HALF)
real_only("log_expit")(lambda x: -activations.softplus(-x))
real_only("psi")(functools.partial(special.polygamma, order=0))


def _also_complex(name: str, slope: Formula) -> None:
    """Give a ufunc that is written in real primitives SciPy's values for a complex operand."""
    real, wide = UFUNCS[name], elementwise(f"scipy.special.{name}", lambda z: getattr(S, name)(z), slope)
    UFUNCS[name] = lambda x: (wide if x.dtype.kind == "c" else real)(x)


def _trigamma(y: Array, z: Array) -> Array:
    """SciPy has none for complex numbers. By reflection, the recurrence and the asymptotic series."""
    is_left = z.real < 0
    right = np.where(is_left, 1 - z, z)
    inverse = 1 / (right + 12)
    bernoulli = 7 / 6, -691 / 2730, 5 / 66, -1 / 30, 1 / 42, -1 / 30, 1 / 6
    series = functools.reduce(lambda rest, number: rest * inverse * inverse + number, bernoulli)
    total = inverse * (1 + inverse * (0.5 + inverse * series)) + sum((right + k) ** -2 for k in range(12))
    turn = np.exp(2j * math.pi * np.where(is_left, np.where(z.imag < 0, -z, z), 0.5))
    return np.where(is_left, -4 * math.pi**2 * turn / (1 - turn) ** 2 - total, total)


_also_complex("erf", lambda y, z: 2 / math.sqrt(math.pi) * np.exp(-z * z))
_also_complex("erfc", lambda y, z: -2 / math.sqrt(math.pi) * np.exp(-z * z))
_also_complex("gamma", lambda y, z: y * S.psi(z))
_also_complex("psi", _trigamma)
