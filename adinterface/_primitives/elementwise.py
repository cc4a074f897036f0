"""Elementwise primitives and their rules. The conventions at kinks are settled here."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from adinterface._ir.primitive import Primitive, define, rule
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


def elementwise(name: str, dtype: Callable[[DType], DType] | None = None, **options: Any) -> Primitive:
    """An elementwise primitive. `dtype` gives the result's dtype from the last argument's."""

    def abstract(*args: Spec, **params: Any) -> tuple[Shape, DType]:
        return broadcast_shape(*args), args[-1].dtype if dtype is None else dtype(args[-1].dtype)

    options.setdefault("standard", lambda xp: getattr(xp, name, None))
    return define(name, abstract, elementwise=True, **options)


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


add = elementwise("add")
subtract = elementwise("subtract")
multiply = elementwise("multiply")
divide = elementwise("divide")
negative = elementwise("negative")
square = elementwise("square")
sqrt = elementwise("sqrt")
pow = elementwise("pow")
remainder = elementwise("remainder")
exp = elementwise("exp")
expm1 = elementwise("expm1")
log = elementwise("log")
log1p = elementwise("log1p")
sin = elementwise("sin")
cos = elementwise("cos")
tan = elementwise("tan")
asin = elementwise("asin")
acos = elementwise("acos")
atan = elementwise("atan")
sinh = elementwise("sinh")
cosh = elementwise("cosh")
tanh = elementwise("tanh")
asinh = elementwise("asinh")
acosh = elementwise("acosh")
atanh = elementwise("atanh")

# These take real arguments only.
abs = elementwise("abs")
maximum = elementwise("maximum")
minimum = elementwise("minimum")
atan2 = elementwise("atan2")
hypot = elementwise("hypot", default=_hypot_by_scaling)
sech_squared = elementwise(
    "sech_squared", standard=None, numpy=_sech_squared, default=_sech_squared_in_two_parts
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
conj = elementwise("conj", linear=True)
real = elementwise("real", real_dtype, linear=True)
imag = elementwise("imag", real_dtype, linear=True)


def _join_parts(re: Array, im: Array) -> Array:
    z = np.empty(broadcast_shape(re, im), complex_dtype(re.dtype))
    z.real, z.imag = re, im
    return z


complex = elementwise("complex", complex_dtype, standard=None, numpy=_join_parts, linear=True)
"""`re + 1j * im` from two real arrays, exact at infinities."""

where = elementwise("where", linear=True)
stop_gradient = _flat("stop_gradient", standard=None, numpy=lambda x: x)


def _astype_kernel(xp: Any) -> Callable[..., Array]:
    return lambda x, dtype: xp.astype(x, getattr(xp, dtype.name))


astype = define(
    "astype",
    lambda x, dtype: (x.shape, dtype),
    standard=_astype_kernel,
    numpy=lambda x, dtype: x.astype(dtype),
    elementwise=True,
    linear=True,
)
"""Never from complex to real: `real` does that."""


@rule(add, 0)
@rule(add, 1)
@rule(subtract, 0)
@rule(remainder, 0)
def _(dy: Array, y: Spec, a: Spec, b: Spec) -> Array:
    return dy


@rule(subtract, 1)
def _(dy: Array, y: Spec, a: Spec, b: Spec) -> Array:
    return -dy


@rule(multiply, 0)
def _(dy: Array, y: Spec, a: Spec, b: Array) -> Array:
    return dy * b


@rule(multiply, 1)
def _(dy: Array, y: Spec, a: Array, b: Spec) -> Array:
    return dy * a


@rule(divide, 0)
def _(dy: Array, y: Spec, a: Spec, b: Array) -> Array:
    return dy / b


@rule(divide, 1)
def _(dy: Array, y: Array, a: Spec, b: Array) -> Array:
    return -(dy / b) * y


@rule(remainder, 1)
def _(dy: Array, y: Spec, a: Array, b: Array) -> Array:
    return -dy * (a // b)


@rule(negative)
def _(dy: Array, y: Spec, x: Spec) -> Array:
    return -dy


@rule(square)
def _(dy: Array, y: Spec, x: Array) -> Array:
    return dy * (2 * x)


@rule(sqrt)
def _(dy: Array, y: Array, x: Spec) -> Array:
    return dy / (2 * y)


@rule(pow, 0)
def _(dy: Array, y: Spec, a: Array, b: Array) -> Array:
    # 0**0 is the constant 1. The base is changed, not the exponent, so that the mixed derivative survives.
    return dy * (b * np.where((a == 0) & (b == 0), 1, a) ** (b - 1))


@rule(pow, 1)
def _(dy: Array, y: Array, a: Array, b: Spec) -> Array:
    return dy * (y * np.log(np.where(a == 0, 1, a)))


@rule(exp)
def _(dy: Array, y: Array, x: Spec) -> Array:
    return dy * y


@rule(expm1)
def _(dy: Array, y: Spec, x: Array) -> Array:
    return dy * np.exp(x)


@rule(log)
def _(dy: Array, y: Spec, x: Array) -> Array:
    return dy / x


@rule(log1p)
def _(dy: Array, y: Spec, x: Array) -> Array:
    return dy / (1 + x)


@rule(sin)
def _(dy: Array, y: Spec, x: Array) -> Array:
    return dy * np.cos(x)


@rule(cos)
def _(dy: Array, y: Spec, x: Array) -> Array:
    return -dy * np.sin(x)


@rule(tan)
def _(dy: Array, y: Array, x: Array) -> Array:
    return dy * (_tanh_slope(1j * x) if x.dtype.kind == "c" else 1 + y * y)


def _one_minus_square(x: Array) -> Array:
    """The product keeps the digits of the value near 1, and the square those of the derivative near 0."""
    return np.where(np.abs(x.real) < 0.5, 1 - x * x, (1 - x) * (1 + x))


@rule(asin)
def _(dy: Array, y: Spec, x: Array) -> Array:
    return dy / np.sqrt(_one_minus_square(x))


@rule(acos)
def _(dy: Array, y: Spec, x: Array) -> Array:
    return -dy / np.sqrt(_one_minus_square(x))


@rule(atan)
def _(dy: Array, y: Spec, x: Array) -> Array:
    if x.dtype.kind == "c":
        return dy / _one_minus_square(1j * x)
    return dy * np.square(1 / np.hypot(1, x))


@rule(sinh)
def _(dy: Array, y: Spec, x: Array) -> Array:
    return dy * np.cosh(x)


@rule(cosh)
def _(dy: Array, y: Spec, x: Array) -> Array:
    return dy * np.sinh(x)


def _tanh_slope(x: Array) -> Array:
    if x.dtype.kind != "c":
        return sech_squared(x)
    decay = np.exp(np.where(x.real < 0, x, -x))
    return np.square(2 * decay / (1 + decay * decay))


@rule(tanh)
def _(dy: Array, y: Spec, x: Array) -> Array:
    return dy * _tanh_slope(x)


@rule(sech_squared)
def _(dy: Array, y: Array, x: Array) -> Array:
    return dy * (-2 * y * np.tanh(x))


@rule(asinh)
def _(dy: Array, y: Array, x: Array) -> Array:
    return dy / (np.cosh(y) if x.dtype.kind == "c" else np.hypot(1, x))


@rule(acosh)
def _(dy: Array, y: Spec, x: Array) -> Array:
    return dy / (np.sqrt(x - 1) * np.sqrt(x + 1))


@rule(atanh)
def _(dy: Array, y: Spec, x: Array) -> Array:
    return dy / _one_minus_square(x)


@rule(abs)
def _(dy: Array, y: Spec, x: Array) -> Array:
    return dy * np.sign(x)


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


def _unless_zero(radius: Array) -> Array:
    return np.where(radius == 0, 1, radius)


def _cosine(along: Array, across: Array, radius: Array) -> Array:
    """`along / radius`. Near 1 the derivative of that would cancel, so there it comes from the sine."""
    is_steep, radius = np.abs(across) < np.abs(along), _unless_zero(radius)
    smaller = np.where(is_steep, across, along) / radius
    return np.where(is_steep, np.sign(along) * np.sqrt(1 - smaller * smaller), smaller)


@rule(hypot, 0)
def _(dy: Array, y: Array, a: Array, b: Array) -> Array:
    return dy * _cosine(a, b, y)


@rule(hypot, 1)
def _(dy: Array, y: Array, a: Array, b: Array) -> Array:
    return dy * _cosine(b, a, y)


def _over_squared_radius(x: Array, a: Array, b: Array) -> Array:
    # XLA would merge two divisions into one by the square, which overflows or underflows.
    inverse = 1 / _unless_zero(np.hypot(a, b))
    return np.where(inverse == 0, 0, x) * inverse * inverse


@rule(atan2, 0)
def _(dy: Array, y: Spec, a: Array, b: Array) -> Array:
    return dy * _over_squared_radius(b, a, b)


@rule(atan2, 1)
def _(dy: Array, y: Spec, a: Array, b: Array) -> Array:
    return -dy * _over_squared_radius(a, a, b)


@rule(where, 1)
def _(dy: Array, y: Spec, condition: Array, a: Spec, b: Spec) -> Array:
    return np.where(condition, dy, 0)


@rule(where, 2)
def _(dy: Array, y: Spec, condition: Array, a: Spec, b: Spec) -> Array:
    return np.where(condition, 0, dy)


@rule(conj)
def _(dy: Array, y: Spec, x: Spec) -> Array:
    return conj(dy)


@rule(real)
def _(dy: Array, y: Spec, x: Spec) -> Array:
    return astype(dy, dtype=x.dtype)


@rule(imag)
def _(dy: Array, y: Spec, x: Spec) -> Array:
    return complex(np.zeros((), dy.dtype), -dy)


@rule(complex, 0)
def _(dy: Array, y: Spec, re: Spec, im: Spec) -> Array:
    return real(dy)


@rule(complex, 1)
def _(dy: Array, y: Spec, re: Spec, im: Spec) -> Array:
    return -imag(dy)


@rule(astype)
def _(dy: Array, y: Spec, x: Spec, *, dtype: DType) -> Array:
    return cast(dy, x.dtype)


def cast(x: Array, dtype: DType) -> Array:
    """`x` in another dtype, without its imaginary part if that dtype is real."""
    if x.dtype.kind == "c" and dtype.kind != "c":
        x = x != 0 if dtype.kind == "b" else real(x)
    return x if x.dtype == dtype else astype(x, dtype=dtype)


def widened(terms: Array, are_many: bool) -> Array:
    """Terms in a dtype in which they can be added one by one."""
    return cast(terms, np.promote_types(terms.dtype, np.float64 if are_many else np.float32))
