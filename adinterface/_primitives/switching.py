"""Where each primitive is not smooth. A solver needs to know, since moving such a place changes an integral.

A primitive is smooth, or has a switching function, or has a default in primitives that say.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from adinterface._ir.primitive import PRIMITIVES, Primitive
from adinterface._libraries import Array

Kind = Literal["jump", "kink", "singular"]
"""What changes at a switch: the value, or only the slope, or nothing unless a later step divides by zero."""


class Switch(NamedTuple):
    """The switching function of one application of a primitive, element by element.

    Attributes:
        piece: Says which smooth piece the arguments are in.
        level: It is smooth within that piece, and is zero at its nearest edge.
    """

    kind: Kind
    piece: Array
    level: Array


POLYNOMIAL = frozenset(
    "add subtract multiply negative square matmul det cofactor conv conv_transpose avg_pool".split()  # noqa: SIM905
)
"""With the linear primitives, those that cannot be steep in one place and flat around it."""

# Those of matrices are smooth while rank and the spectrum's order hold. A solver refuses a jump there.
_SMOOTH = POLYNOMIAL | frozenset(
    """exp expm1 sin cos tan sinh cosh tanh sech_squared sigmoid erf erfc ndtri gammaln polygamma logaddexp
    softplus silu gelu logsumexp softmax log_softmax stop_gradient solve solve_triangular cholesky qr eigh svd
    pinv last_position bitwise_and bitwise_or bitwise_xor bitwise_invert bitwise_left_shift
    bitwise_right_shift""".split()  # noqa: SIM905
)


def _sign(kind: Kind, level: Array) -> list[Switch]:
    parts = [level.real, level.imag] if level.dtype.kind == "c" else [level]
    return [Switch(kind, np.sign(part), part) for part in parts]


def _whole(x: Array) -> list[Switch]:
    return [Switch("jump", np.floor(x), x - np.rint(x))]


def _cut(part: str) -> Callable[[Array], list[Switch]]:
    """For a function whose complex form has a branch cut where this part is zero."""
    return lambda x: _sign("jump", getattr(x, part)) if x.dtype.kind == "c" else []


def _winner(kind: Kind, x: Array, axes: tuple[int, ...]) -> list[Switch]:
    """The largest element, and its lead."""
    last = np.moveaxis(x, axes, range(-len(axes), 0))
    rows = last.reshape(*last.shape[: -len(axes)], -1)
    if rows.shape[-1] < 2:
        return []
    first = np.argmax(rows, -1, keepdims=True)
    others = np.where(np.arange(rows.shape[-1]) == first, -np.inf, rows)
    lead = np.take_along_axis(rows, first, -1) - np.max(others, -1, keepdims=True)
    return [Switch(kind, first, lead)]


def _order(x: Array) -> list[Switch]:
    """The later of each two neighbours in the order, and their distance."""
    order = np.argsort(x, -1, kind="stable")
    return [Switch("jump", order[..., 1:], np.diff(np.take_along_axis(x, order, -1)))]


def _cast(x: Array, dtype: np.dtype[Any]) -> list[Switch]:
    return _whole(x) if dtype.kind in "iu" else _sign("singular", x) if dtype.kind == "b" else []


_SWITCHES: dict[str, Callable[..., list[Switch]]] = {
    **dict.fromkeys(["less", "less_equal"], lambda a, b: _sign("jump", a - b)),
    **dict.fromkeys(["equal", "not_equal"], lambda a, b: _sign("singular", a - b)),
    **dict.fromkeys(["sign", "signbit"], lambda x: _sign("jump", x)),
    **dict.fromkeys(["floor", "ceil", "trunc"], _whole),
    **dict.fromkeys(["floor_divide", "remainder"], lambda a, b: _whole(a / b)),
    "round": lambda x: _whole(x + 0.5),
    "astype": _cast,
    "atan2": lambda a, b: _sign("jump", a) + _sign("singular", b),
    "argmax": lambda x, axis: _winner("jump", x, (axis,)),
    "argmin": lambda x, axis: _winner("jump", -x, (axis,)),
    "argsort": _order,
    "slogdet": lambda x: _sign("jump", PRIMITIVES["det"](x)),
    **dict.fromkeys(["log", "log1p", "sqrt", "asin", "acos", "acosh", "atanh"], _cut("imag")),
    **dict.fromkeys(["atan", "asinh"], _cut("real")),
    **dict.fromkeys(["abs", "relu"], lambda x: _sign("kink", x)),
    **dict.fromkeys(["maximum", "minimum"], lambda a, b: _sign("kink", a - b)),
    "max": lambda x, axes: _winner("kink", x, axes),
    "min": lambda x, axes: _winner("kink", -x, axes),
    # These make a jump of `v / sqrt(v * v)`, `abs(v) / v` and their like.
    "divide": lambda a, b: _sign("singular", b),
    "square": lambda x: _sign("singular", x),
    "pow": lambda a, b: _sign("singular", a),
    "multiply": lambda a, b: _sign("singular", a) if a is b else [],
    "matmul": lambda a, b: _sign("singular", a) if a.size == b.size == a.shape[-1] else [],
    "hypot": lambda a, b: _sign("singular", a) + _sign("singular", b),
}


def switches(primitive: Primitive, *args: Array, **params: Any) -> list[Switch] | None:
    """Those of a primitive of floating arguments, or `None` if it does not say, or its default does."""
    if PRIMITIVES.get(primitive.name) is primitive and primitive.name in _SWITCHES:
        return _SWITCHES[primitive.name](*args, **params)
    return [] if primitive.linear or primitive.name in _SMOOTH else None


def is_declared(primitive: Primitive) -> bool:
    return bool(primitive.linear or primitive.default) or primitive.name in _SMOOTH | _SWITCHES.keys()
