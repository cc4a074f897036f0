"""NumPy's elementwise ufuncs, written over the primitives.

Each function gets operands that are already cast to the dtypes of the ufunc's loop.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from adinterface import _primitives as p
from adinterface._core.checks import check
from adinterface._core.decisions import note_comparison, note_kink
from adinterface._core.magnitudes import as_root
from adinterface._frontend.array.operands import fresh
from adinterface._frontend.array.registry import UFUNCS, ufunc
from adinterface._libraries import Array
from adinterface._primitives.elementwise import BOOL

_SAME_NAME = (
    "subtract divide negative square sqrt remainder exp expm1 log log1p sin cos tan sinh cosh tanh "
    "floor_divide signbit bitwise_and bitwise_or bitwise_xor logaddexp"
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
    invert=p.bitwise_invert,
    left_shift=p.bitwise_left_shift,
    right_shift=p.bitwise_right_shift,
    positive=fresh,
    reciprocal=lambda x: p.cast(1 / x, x.dtype),
    log2=lambda x: np.log(x) / math.log(2),
    log10=lambda x: np.log(x) / math.log(10),
    exp2=lambda x: 2**x,
    logical_not=lambda x: ~p.cast(x, BOOL),
    isnan=lambda x: x != x,
)


@ufunc("conjugate")
def _conjugate(x: Array) -> Array:
    return p.conj(x) if x.dtype.kind == "c" else fresh(x)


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
    logical_and=_on_truth(p.bitwise_and),
    logical_or=_on_truth(p.bitwise_or),
    logical_xor=_on_truth(p.bitwise_xor),
    floor=_rounding(p.floor),
    ceil=_rounding(p.ceil),
    trunc=_rounding(p.trunc),
    rint=_rounding(p.round),
)


def _comparison(primitive: p.Primitive) -> Callable[[Array, Array], Array]:
    orders = primitive in (p.less, p.less_equal)
    if_equal = None if orders else primitive is p.equal

    def compare(a: Array, b: Array) -> Array:
        kind = a.dtype.kind
        if kind == "c" and orders:
            is_number = (p.imag(a) == p.imag(a)) & (p.imag(b) == p.imag(b))
            tied = (p.real(a) == p.real(b)) & primitive(p.imag(a), p.imag(b))
            return ((p.real(a) < p.real(b)) & is_number) | tied
        if kind != b.dtype.kind:
            # No dtype holds both int64 and uint64, but a negative number is below every unsigned one.
            unsigned = np.dtype(np.uint64)
            result = primitive(p.cast(a, unsigned), p.cast(b, unsigned))
            negative, outcome = (a < 0, primitive(-1, 0)) if kind == "i" else (b < 0, primitive(0, -1))
            return result | negative if outcome else result & ~negative
        result = primitive(a, b)
        note_comparison(a, b, result, if_equal)
        return result

    return compare


_less, _less_equal = _comparison(p.less), _comparison(p.less_equal)
COMPARISONS: dict[str, Callable[[Array, Array], Array]] = {
    "equal": _comparison(p.equal),
    "not_equal": _comparison(p.not_equal),
    "less": _less,
    "less_equal": _less_equal,
    "greater": lambda a, b: _less(b, a),
    "greater_equal": lambda a, b: _less_equal(b, a),
}
UFUNCS.update(COMPARISONS)


@ufunc("maximum")
def _maximum(a: Array, b: Array) -> Array:
    if a.dtype.kind == "c":
        return p.where(_less_equal(b, a) | (a != a), a, b)
    return p.bitwise_or(a, b) if a.dtype.kind == "b" else note_kink(p.maximum(a, b), a, b)


@ufunc("minimum")
def _minimum(a: Array, b: Array) -> Array:
    if a.dtype.kind == "c":
        return p.where(_less_equal(a, b) | (a != a), a, b)
    return p.bitwise_and(a, b) if a.dtype.kind == "b" else note_kink(p.minimum(a, b), a, b)


def _skipping_nan(extreme: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Array]:
    return lambda a, b: extreme(p.where(a != a, b, a), p.where(b != b, a, b))


@ufunc("power", "float_power")
def _power(base: Array, exponent: Array) -> Array:
    if exponent.dtype.kind == "i":
        check(exponent >= 0, lambda: ValueError("Integers to negative integer powers are not allowed."))
    return p.pow(base, exponent)


@ufunc("copysign")
def _copysign(a: Array, b: Array) -> Array:
    return note_kink(p.where(p.signbit(b), -p.abs(a), p.abs(a)), a, 0)


@ufunc("cbrt")
def _cbrt(x: Array) -> Array:
    root = p.abs(x) ** (1 / 3)
    # One third is not exact. A Newton step that takes no part in the derivative mends the last digits.
    rough, cube = p.stop_gradient(root), p.stop_gradient(p.abs(x))
    is_ordinary = (rough > 0) & (rough < math.inf)
    rough, cube = np.where(is_ordinary, rough, 1), np.where(is_ordinary, cube, 1)
    root = root + (cube / p.square(rough) - rough) / 3
    return p.where(p.signbit(x), -root, root)


@ufunc("fmod")
def _fmod(a: Array, b: Array) -> Array:
    if a.dtype.kind == "u":
        return p.remainder(a, b)
    if a.dtype.kind == "i":  # The lowest integer has no opposite.
        rest = p.remainder(a, b)
        return p.where((rest != 0) & ((a < 0) != (b < 0)), rest - b, rest)
    is_negative = p.signbit(a)
    size = p.remainder(p.where(is_negative, -a, a), p.abs(b))
    return p.where(is_negative, -size, size)


@ufunc("modf")
def _modf(x: Array) -> tuple[Array, Array]:
    is_negative = p.signbit(x)
    size = np.where(np.isinf(x), 0, p.where(is_negative, -x, x))
    fraction = size - p.trunc(size)
    return p.where(is_negative, -fraction, fraction), p.trunc(x)


@ufunc("heaviside")
def _heaviside(x: Array, at_zero: Array) -> Array:
    return p.where(x == 0, at_zero, p.where(x != x, p.stop_gradient(x), p.cast(x > 0, x.dtype)))


@ufunc("ldexp")
def _ldexp(x: Array, exponent: Array) -> Array:
    # In two factors, since the power alone can overflow where the product does not.
    half = exponent // 2
    return x * 2 ** p.cast(half, x.dtype) * 2 ** p.cast(exponent - half, x.dtype)


UFUNCS.update(
    fmax=_skipping_nan(_maximum),
    fmin=_skipping_nan(_minimum),
    divmod=lambda a, b: (np.floor_divide(a, b), np.remainder(a, b)),
    logaddexp2=lambda a, b: np.logaddexp(a * math.log(2), b * math.log(2)) / math.log(2),
    **dict.fromkeys(["deg2rad", "radians"], lambda x: x * (math.pi / 180)),
    **dict.fromkeys(["rad2deg", "degrees"], lambda x: x * (180 / math.pi)),
)


@ufunc("hypot")
def _hypot(a: Array, b: Array) -> Array:
    return as_root(p.hypot(a, b), lambda a, b: p.square(a) + p.square(b), a, b)


def squared_magnitude(x: Array) -> Array:
    """`abs(x)**2`, smooth at zero."""
    return p.square(p.real(x)) + p.square(p.imag(x)) if x.dtype.kind == "c" else p.square(x)


@ufunc("absolute", "fabs")
def _absolute(x: Array) -> Array:
    if x.dtype.kind in "bu":
        return fresh(x)
    return as_root(p.hypot(p.real(x), p.imag(x)) if x.dtype.kind == "c" else p.abs(x), squared_magnitude, x)


@ufunc("sign")
def _sign(x: Array) -> Array:
    if x.dtype.kind != "c":
        return p.sign(note_kink(x, x, 0))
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
    """`x**exponent` by products, which are faster than `pow`; `None` if it has no such form."""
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
            return 1 / x if exponent == -1 else p.square(1 / x)
    return None
