"""Special functions of real arguments, and their rules. SciPy is imported when one is first computed."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from adinterface._ir.primitive import Primitive, Rule, rule
from adinterface._libraries import Array, Spec
from adinterface._primitives.elementwise import elementwise, sech_squared


def _special(name: str, scipy_name: str, formula: Rule, **options: Any) -> Primitive:
    """A function of `scipy.special` that keeps its argument's dtype, and its rule."""

    def kernel(x: Array) -> Any:
        import scipy.special

        return getattr(scipy.special, scipy_name)(x).astype(x.dtype, copy=False)

    return elementwise(name, formula, standard=None, numpy=kernel, **options)


def _erfc_by_fraction(x: Array) -> Array:
    """`1 - erf(x)`, and where that would cancel, Laplace's continued fraction."""
    is_far = x > 1.5
    far = np.where(is_far, np.minimum(x, 30), 2)
    fraction = far + 6.5
    for k in range(100, 0, -1):
        fraction = far + (k / 2) / fraction
    return np.where(is_far, np.exp(-far * far) / (math.sqrt(math.pi) * fraction), 1 - erf(x))


_ERF_SLOPE = 2 / math.sqrt(math.pi)

sigmoid = _special("sigmoid", "expit", lambda dy, _y, x: dy * (0.25 * sech_squared(0.5 * x)))
erf = _special("erf", "erf", lambda dy, _y, x: dy * (_ERF_SLOPE * np.exp(-x * x)))
erfc = _special(
    "erfc", "erfc", lambda dy, _y, x: dy * (-_ERF_SLOPE * np.exp(-x * x)), default=_erfc_by_fraction
)
gammaln = _special("gammaln", "gammaln", lambda dy, _y, x: dy * polygamma(x, order=0))
ndtri = _special("ndtri", "ndtri", lambda dy, y, _x: dy * (math.sqrt(2 * math.pi) * np.exp(0.5 * y * y)))


def _polygamma(x: Array, order: int) -> Array:
    import scipy.special

    values = scipy.special.polygamma(order, x) if order else scipy.special.digamma(x)
    return values.astype(x.dtype, copy=False)


polygamma: Primitive = elementwise("polygamma", standard=None, numpy=_polygamma)
"""Derivative number `order + 1` of `gammaln`."""


def _cotangent_derivative(x: Array, order: int) -> Array:
    """That derivative of `pi * cot(pi * x)`, which is a polynomial in the cotangent."""
    polynomial = np.polynomial.Polynomial([0, math.pi])
    for _ in range(order):
        polynomial = polynomial.deriv() * np.polynomial.Polynomial([-math.pi, 0, -math.pi])
    cot = 1 / np.tan(math.pi * (x - np.rint(x)))
    return functools.reduce(lambda total, term: total * cot + term, polynomial.coef[::-1].tolist())


@rule(polygamma)
def _(dy: Array, y: Spec, x: Array, *, order: int) -> Array:
    # Kernels reach a negative argument by steps of one, which loses digits and may take for ever.
    is_negative = x < 0
    direct = polygamma(np.where(is_negative, 1 - x, x), order=order + 1)
    poles = _cotangent_derivative(np.where(is_negative, x, 0.25), order + 1)
    return dy * np.where(is_negative, (direct if order % 2 else -direct) - poles, direct)


def _gap(a: Array, b: Array) -> Array:
    """`a - b`, and zero between equal infinities."""
    both_infinite = (a == b) & np.isinf(a)
    return np.where(both_infinite, 0, a) - np.where(both_infinite, 0, b)


logaddexp = elementwise(
    "logaddexp", lambda dy, _y, a, b: dy * sigmoid(_gap(a, b)), lambda dy, _y, a, b: dy * sigmoid(_gap(b, a))
)
