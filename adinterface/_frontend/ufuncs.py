"""NumPy's elementwise ufuncs, written over the primitives.

Each function gets operands that are already cast to the dtypes of the ufunc's loop.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from adinterface import _primitives as p
from adinterface._frontend.operands import fresh
from adinterface._frontend.registry import UFUNCS, ufunc
from adinterface._libraries import Array
from adinterface._primitives.elementwise import BOOL

_SAME_NAME = (
    "subtract divide negative square sqrt remainder exp expm1 log log1p sin cos tan sinh cosh tanh hypot "
    "floor_divide equal not_equal less less_equal signbit bitwise_and bitwise_or bitwise_xor logaddexp erf erfc"
)
UFUNCS.update({name: p.PRIMITIVES[name] for name in _SAME_NAME.split()})
UFUNCS.update(
    arcsin=p.asin,
    arccos=p.acos,
    arctan=p.atan,
    arcsinh=p.asinh,
    arccosh=p.acosh,
    arctanh=p.atanh,
    arctan2=p.atan2,
    expit=p.sigmoid,
    power=p.pow,
    invert=p.bitwise_invert,
    left_shift=p.bitwise_left_shift,
    right_shift=p.bitwise_right_shift,
    positive=fresh,
    greater=lambda a, b: p.less(b, a),
    greater_equal=lambda a, b: p.less_equal(b, a),
    reciprocal=lambda x: p.cast(1 / x, x.dtype),
    log2=lambda x: p.log(x) / math.log(2),
    log10=lambda x: p.log(x) / math.log(10),
    exp2=lambda x: 2**x,
    conjugate=lambda x: p.conj(x) if x.dtype.kind == "c" else fresh(x),
    logical_not=lambda x: p.bitwise_invert(p.cast(x, BOOL)),
    isnan=lambda x: p.not_equal(x, x),
)


def _or_logical(arithmetic: p.Primitive, logical: p.Primitive) -> Callable[[Array, Array], Array]:
    return lambda a, b: logical(a, b) if a.dtype.kind == "b" else arithmetic(a, b)


def _on_truth(primitive: p.Primitive) -> Callable[[Array, Array], Array]:
    return lambda a, b: primitive(p.cast(a, BOOL), p.cast(b, BOOL))


def _rounding(primitive: p.Primitive) -> Callable[[Array], Array]:
    def rounded(x: Array) -> Array:
        if x.dtype.kind == "c":
            return p.complex(primitive(p.real(x)), primitive(p.imag(x)))
        return fresh(x) if x.dtype.kind in "biu" else primitive(x)

    return rounded


UFUNCS.update(
    add=_or_logical(p.add, p.bitwise_or),
    multiply=_or_logical(p.multiply, p.bitwise_and),
    maximum=_or_logical(p.maximum, p.bitwise_or),
    minimum=_or_logical(p.minimum, p.bitwise_and),
    logical_and=_on_truth(p.bitwise_and),
    logical_or=_on_truth(p.bitwise_or),
    logical_xor=_on_truth(p.bitwise_xor),
    floor=_rounding(p.floor),
    ceil=_rounding(p.ceil),
    trunc=_rounding(p.trunc),
    rint=_rounding(p.round),
)


@ufunc("absolute", "fabs")
def _absolute(x: Array) -> Array:
    if x.dtype.kind == "c":
        return p.hypot(p.real(x), p.imag(x))
    return fresh(x) if x.dtype.kind in "bu" else p.abs(x)


@ufunc("sign")
def _sign(x: Array) -> Array:
    if x.dtype.kind != "c":
        return p.sign(x)
    radius = _absolute(x)
    return np.where(radius == 0, 0, x / np.where(radius == 0, 1, radius))


@ufunc("isinf")
def _isinf(x: Array) -> Array:
    if x.dtype.kind == "c":
        return _isinf(p.real(x)) | _isinf(p.imag(x))
    return x != x if x.dtype.kind in "biu" else p.abs(p.stop_gradient(x)) == math.inf


@ufunc("isfinite")
def _isfinite(x: Array) -> Array:
    if x.dtype.kind == "c":
        return _isfinite(p.real(x)) & _isfinite(p.imag(x))
    return x == x if x.dtype.kind in "biu" else p.abs(p.stop_gradient(x)) < math.inf


def small_power(x: Array, exponent: float) -> Array | None:
    """`x**exponent` by products, which are faster than `pow`; `None` for an exponent that has no such form."""
    match exponent:
        case 1:
            return fresh(x)
        case 2:
            return p.square(x)
        case 3:
            return p.square(x) * x
        case 4:
            return p.square(p.square(x))
        case 0.5:
            return p.sqrt(x)
        case -1 | -2 if x.dtype.kind not in "biu":
            return 1 / (x if exponent == -1 else p.square(x))
    return None
