"""Special functions of real arguments, and their rules. SciPy is imported when one is first computed."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from adinterface._core.backend import Kernel
from adinterface._ir.primitive import Primitive, rule
from adinterface._libraries import Array, Spec
from adinterface._primitives.elementwise import elementwise, sech_squared


def scipy_kernel(name: str) -> Kernel:
    """A function of `scipy.special` that keeps its argument's dtype."""

    def kernel(x: Array) -> Any:
        import scipy.special

        return getattr(scipy.special, name)(x).astype(x.dtype, copy=False)

    return kernel


def _special(name: str, scipy_name: str, **options: Any) -> Primitive:
    return elementwise(name, standard=None, numpy=scipy_kernel(scipy_name), **options)


def _erfc_by_fraction(x: Array) -> Array:
    """`1 - erf(x)`, and where that would cancel, Laplace's continued fraction."""
    is_far = x > 1.5
    far = np.where(is_far, np.minimum(x, 30), 2)
    fraction = far + 6.5
    for k in range(100, 0, -1):
        fraction = far + (k / 2) / fraction
    return np.where(is_far, np.exp(-far * far) / (math.sqrt(math.pi) * fraction), 1 - erf(x))


sigmoid = _special("sigmoid", "expit")
erf = _special("erf", "erf")
erfc = _special("erfc", "erfc", default=_erfc_by_fraction)
gammaln = _special("gammaln", "gammaln")
ndtri = _special("ndtri", "ndtri")
logaddexp = elementwise("logaddexp")


def _polygamma(x: Array, order: int) -> Array:
    import scipy.special

    values = scipy.special.polygamma(order, x) if order else scipy.special.digamma(x)
    return values.astype(x.dtype, copy=False)


polygamma = elementwise("polygamma", standard=None, numpy=_polygamma)
"""Derivative number `order + 1` of `gammaln`."""

_ERF_SLOPE = 2 / math.sqrt(math.pi)


@rule(sigmoid)
def _(dy: Array, y: Spec, x: Array) -> Array:
    return dy * (0.25 * sech_squared(0.5 * x))


@rule(erf)
def _(dy: Array, y: Spec, x: Array) -> Array:
    return dy * (_ERF_SLOPE * np.exp(-x * x))


@rule(erfc)
def _(dy: Array, y: Spec, x: Array) -> Array:
    return dy * (-_ERF_SLOPE * np.exp(-x * x))


@rule(gammaln)
def _(dy: Array, y: Spec, x: Array) -> Array:
    return dy * polygamma(x, order=0)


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


@rule(ndtri)
def _(dy: Array, y: Array, x: Spec) -> Array:
    return dy * (math.sqrt(2 * math.pi) * np.exp(0.5 * y * y))


def _gap(a: Array, b: Array) -> Array:
    """`a - b`, and zero between equal infinities."""
    both_infinite = (a == b) & np.isinf(a)
    return np.where(both_infinite, 0, a) - np.where(both_infinite, 0, b)


@rule(logaddexp, 0)
def _(dy: Array, y: Spec, a: Array, b: Array) -> Array:
    return dy * sigmoid(_gap(a, b))


@rule(logaddexp, 1)
def _(dy: Array, y: Spec, a: Array, b: Array) -> Array:
    return dy * sigmoid(_gap(b, a))
