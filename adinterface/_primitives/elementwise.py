"""Elementwise primitives and their rules. The conventions at kinks are settled here."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from adinterface._ir.primitive import Primitive, Rule, define, rule
from adinterface._libraries import Array, DType, Shape, Spec, complex_dtype, real_dtype

BOOL = np.dtype(bool)


def broadcast_shape(*args: Spec) -> Shape:
    shape = args[0].shape
    for arg in args:
        if arg.shape and arg.shape != shape:
            shape = _broadcast(shape, arg.shape) if shape else arg.shape
    return shape


def _broadcast(first: Shape, second: Shape) -> Shape:
    rank = max(len(first), len(second))
    pairs = zip((1,) * (rank - len(first)) + first, (1,) * (rank - len(second)) + second, strict=True)
    shape = []
    for a, b in pairs:
        if a != b and a != 1 and b != 1:
            shapes = f"{first}".replace(" ", "") + " " + f"{second}".replace(" ", "")
            raise ValueError(f"operands could not be broadcast together with shapes {shapes} ")
        shape.append(b if a == 1 else a)
    return tuple(shape)


def elementwise(
    name: str, *rules: Rule, dtype: Callable[[DType], DType] | None = None, **options: Any
) -> Primitive:
    """An elementwise primitive, with the `rule` of each argument if it is one expression.

    `dtype` gives the result's dtype from the last argument's.
    """

    def abstract(*args: Spec, **params: Any) -> tuple[Shape, DType]:
        return broadcast_shape(*args), args[-1].dtype if dtype is None else dtype(args[-1].dtype)

    options.setdefault("standard", lambda xp: getattr(xp, name, None))
    primitive = define(name, abstract, elementwise=True, **options)
    for position, formula in enumerate(rules):
        rule(primitive, position)(formula)
    return primitive


def _flat(name: str, **options: Any) -> Primitive:
    return elementwise(name, differentiable=False, **options)


def _predicate(name: str, **options: Any) -> Primitive:
    return _flat(name, dtype=lambda _: BOOL, **options)


def _hypot_by_scaling(a: Array, b: Array) -> Array:
    a, b = np.abs(a), np.abs(b)
    high: Array = np.where(a < b, b, a)
    low: Array = np.where(a < b, a, b)
    is_infinite = np.isinf(a) | np.isinf(b)
    ratio = np.where(is_infinite, 0, low) / np.where(is_infinite | (high == 0), 1, high)
    return np.where(is_infinite, np.inf, high * np.sqrt(1 + ratio * ratio) + np.where(low != low, low, 0))


def _signbit_by_division(x: Array) -> Array:
    with np.errstate(divide="ignore"):
        return np.where(x == 0, 1 / np.where(x == 0, stop_gradient(x), 1), x) < 0


def _sech_squared(x: Array) -> Array:
    with np.errstate(over="ignore"):
        size = np.cosh(x)
        size *= size
    return np.reciprocal(size, out=size) if size.shape else 1 / size


def _sech_squared_in_two_parts(x: Array) -> Array:
    # Near zero, the derivatives of the exponential form would cancel.
    decay = np.exp(-2 * np.abs(x))
    return np.where(np.abs(x) < 1, 1 - np.square(np.tanh(x)), 4 * decay / np.square(1 + decay))


def _one_minus_square(x: Array) -> Array:
    """The product keeps the digits of the value near 1, and the square those of the derivative near 0."""
    return np.where(np.abs(x.real) < 0.5, 1 - x * x, (1 - x) * (1 + x))


def _tanh_slope(x: Array) -> Array:
    if x.dtype.kind != "c":
        return sech_squared(x)
    decay = np.exp(np.where(x.real < 0, x, -x))
    return np.square(2 * decay / (1 + decay * decay))


def _unless_zero(radius: Array) -> Array:
    return np.where(radius == 0, 1, radius)


def _cosine(along: Array, across: Array, radius: Array) -> Array:
    """`along / radius`. Near 1 the derivative of that would cancel, so there it comes from the sine."""
    is_steep, radius = np.abs(across) < np.abs(along), _unless_zero(radius)
    smaller = np.where(is_steep, across, along) / radius
    return np.where(is_steep, np.sign(along) * np.sqrt(1 - smaller * smaller), smaller)


def _over_squared_radius(x: Array, a: Array, b: Array) -> Array:
    # XLA would merge two divisions into one by the square, which overflows or underflows.
    inverse = 1 / _unless_zero(np.hypot(a, b))
    return np.where(inverse == 0, 0, x) * inverse * inverse


add = elementwise("add", lambda dy, _y, _a, _b: dy, lambda dy, _y, _a, _b: dy)
subtract = elementwise("subtract", lambda dy, _y, _a, _b: dy, lambda dy, _y, _a, _b: -dy)
multiply = elementwise("multiply", lambda dy, _y, _a, b: dy * b, lambda dy, _y, a, _b: dy * a)
divide = elementwise("divide", lambda dy, _y, _a, b: dy / b, lambda dy, y, _a, b: -(dy / b) * y)
remainder = elementwise("remainder", lambda dy, _y, _a, _b: dy, lambda dy, _y, a, b: -dy * (a // b))
pow = elementwise("pow")
negative = elementwise("negative", lambda dy, _y, _x: -dy)
square = elementwise("square", lambda dy, _y, x: dy * (2 * x))
sqrt = elementwise("sqrt", lambda dy, y, _x: dy / (2 * y))
exp = elementwise("exp", lambda dy, y, _x: dy * y)
expm1 = elementwise("expm1", lambda dy, _y, x: dy * np.exp(x))
log = elementwise("log", lambda dy, _y, x: dy / x)
log1p = elementwise("log1p", lambda dy, _y, x: dy / (1 + x))
sin = elementwise("sin", lambda dy, _y, x: dy * np.cos(x))
cos = elementwise("cos", lambda dy, _y, x: -dy * np.sin(x))
tan = elementwise("tan", lambda dy, y, x: dy * (_tanh_slope(1j * x) if x.dtype.kind == "c" else 1 + y * y))
asin = elementwise("asin", lambda dy, _y, x: dy / np.sqrt(_one_minus_square(x)))
acos = elementwise("acos", lambda dy, _y, x: -dy / np.sqrt(_one_minus_square(x)))
atan = elementwise("atan")
sinh = elementwise("sinh", lambda dy, _y, x: dy * np.cosh(x))
cosh = elementwise("cosh", lambda dy, _y, x: dy * np.sinh(x))
tanh = elementwise("tanh", lambda dy, _y, x: dy * _tanh_slope(x))
asinh = elementwise("asinh", lambda dy, y, x: dy / (np.cosh(y) if x.dtype.kind == "c" else np.hypot(1, x)))
acosh = elementwise("acosh", lambda dy, _y, x: dy / (np.sqrt(x - 1) * np.sqrt(x + 1)))
atanh = elementwise("atanh", lambda dy, _y, x: dy / _one_minus_square(x))

# These take real arguments only.
abs = elementwise("abs", lambda dy, _y, x: dy * np.sign(x))
maximum = elementwise("maximum")
minimum = elementwise("minimum")
atan2 = elementwise(
    "atan2",
    lambda dy, _y, a, b: dy * _over_squared_radius(b, a, b),
    lambda dy, _y, a, b: -dy * _over_squared_radius(a, a, b),
)
hypot = elementwise(
    "hypot",
    lambda dy, y, a, b: dy * _cosine(a, b, y),
    lambda dy, y, a, b: dy * _cosine(b, a, y),
    default=_hypot_by_scaling,
)
sech_squared = elementwise(
    "sech_squared",
    lambda dy, y, x: dy * (-2 * y * np.tanh(x)),
    standard=None,
    numpy=_sech_squared,
    default=_sech_squared_in_two_parts,
)
"""The slope of `tanh`. `1 - tanh(x)**2` loses its digits as `tanh` nears 1."""

sign = _flat("sign")
floor = _flat("floor")
ceil = _flat("ceil")
trunc = _flat("trunc")
round = _flat("round", numpy=np.rint)
floor_divide = _flat("floor_divide")

equal = _predicate("equal")
not_equal = _predicate("not_equal")
less = _predicate("less")
less_equal = _predicate("less_equal")
signbit = _predicate("signbit", default=_signbit_by_division)

# All but the shifts take booleans too.
bitwise_and = _flat("bitwise_and")
bitwise_or = _flat("bitwise_or")
bitwise_xor = _flat("bitwise_xor")
bitwise_invert = _flat("bitwise_invert")
bitwise_left_shift = _flat("bitwise_left_shift")
bitwise_right_shift = _flat("bitwise_right_shift")

# These take complex arguments only.
conj: Primitive = elementwise("conj", transpose=lambda dy, y, x: conj(dy))
real = elementwise("real", dtype=real_dtype, transpose=lambda dy, y, x: astype(dy, dtype=x.dtype))
imag: Primitive = elementwise(
    "imag", dtype=real_dtype, transpose=lambda dy, y, x: complex(np.zeros((), dy.dtype), -dy)
)


def _join_parts(re: Array, im: Array) -> Array:
    z = np.empty(broadcast_shape(re, im), complex_dtype(re.dtype))
    z.real, z.imag = re, im
    return z


complex: Primitive = elementwise(
    "complex",
    lambda dy, _y, _re, _im: real(dy),
    lambda dy, _y, _re, _im: -imag(dy),
    dtype=complex_dtype,
    standard=None,
    numpy=_join_parts,
    linear=True,
)
"""`re + 1j * im` from two real arrays, exact at infinities."""

where = elementwise("where", linear=True)
stop_gradient = _flat("stop_gradient", standard=None, numpy=lambda x: x)


def _astype_kernel(xp: Any) -> Callable[..., Array]:
    return lambda x, dtype: xp.astype(x, getattr(xp, dtype.name))


astype: Primitive = define(
    "astype",
    lambda x, dtype: (x.shape, dtype),
    standard=_astype_kernel,
    numpy=lambda x, dtype: x.astype(dtype, copy=False),
    elementwise=True,
    transpose=lambda dy, y, x, **_: cast(dy, x.dtype),
)
"""Never from complex to real: `real` does that."""


@rule(pow, 0)
def _(dy: Array, y: Spec, a: Array, b: Array) -> Array:
    # 0**0 is the constant 1. The base is changed, not the exponent, so that the mixed derivative survives.
    return dy * (b * np.where((a == 0) & (b == 0), 1, a) ** (b - 1))


@rule(pow, 1)
def _(dy: Array, y: Array, a: Array, b: Spec) -> Array:
    return dy * (y * np.log(np.where(a == 0, 1, a)))


@rule(atan)
def _(dy: Array, y: Spec, x: Array) -> Array:
    if x.dtype.kind == "c":
        return dy / _one_minus_square(1j * x)
    return dy * np.square(1 / np.hypot(1, x))


def _share(dy: Array, loses: Array, ties: Array) -> Array:
    return np.where(loses, 0, np.where(ties, 0.5 * dy, dy))


@rule(maximum, 0)
@rule(minimum, 1)
def _(dy: Array, y: Spec, a: Array, b: Array) -> Array:
    return _share(dy, a < b, a == b)


@rule(maximum, 1)
@rule(minimum, 0)
def _(dy: Array, y: Spec, a: Array, b: Array) -> Array:
    return _share(dy, b < a, a == b)


@rule(where, 1)
def _(dy: Array, y: Spec, condition: Array, a: Spec, b: Spec) -> Array:
    return np.where(condition, dy, 0)


@rule(where, 2)
def _(dy: Array, y: Spec, condition: Array, a: Spec, b: Spec) -> Array:
    return np.where(condition, 0, dy)


def cast(x: Array, dtype: DType) -> Array:
    """`x` in another dtype, without its imaginary part if that dtype is real."""
    if x.dtype.kind == "c" and dtype.kind != "c":
        x = x != 0 if dtype.kind == "b" else real(x)
    return x if x.dtype == dtype else astype(x, dtype=dtype)


def widened(terms: Array, are_many: bool) -> Array:
    """Terms in a dtype in which they can be added one by one."""
    return cast(terms, np.promote_types(terms.dtype, np.float64 if are_many else np.float32))
