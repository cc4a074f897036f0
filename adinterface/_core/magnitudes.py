"""Arrays that are known to be square roots, so that their squares are smooth.

`abs`, `hypot`, `norm` and `std` have the slope 0 at zero, and the chain rule would then give their squares
no curvature there. So each notes its own square. The note follows the array as it is moved or scaled, and
stands in when the array is multiplied by itself.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from adinterface._core.decisions import note_kink
from adinterface._core.traced import TracedArray
from adinterface._libraries import Array, Shape, is_floating

if TYPE_CHECKING:
    from adinterface._ir.primitive import Params, Primitive

# A note keeps the arrays that it was made from, so a loop must not lengthen it for ever.
_LONGEST = 12
_MOVES = frozenset(
    {"broadcast_to", "concat", "flip", "permute_dims", "reshape", "slice", "slice_at", "take", "where"}
)


class Magnitude(NamedTuple):
    """An array equals `factor() * sqrt(square())`. Both give new arrays of its shape.

    Attributes:
        factor: `None` for 1.
        origin: Equal for two arrays whose roots are the same, element by element in C order.
    """

    square: Callable[[], Array]
    factor: Callable[[], Array] | None
    origin: Hashable
    steps: int = 0


def _held(array: TracedArray) -> TracedArray:
    """The array as it is now, without its note."""
    array._sync()
    return TracedArray(array._value, array._shape, array._dtype, array._scope, array._active)


def as_root(root: Array, square: Callable[..., Array], *operands: Array, kind: Hashable = None) -> Array:
    """A new array `root`, noted to be the square root of `square(*operands)`."""
    if type(root) is TracedArray and is_floating(root._dtype):
        held = [_held(x) if type(x) is TracedArray else np.array(x) for x in operands]
        origin = kind, *(id(x._value if type(x) is TracedArray else x) for x in held)
        note_kink(root, root, 0)
        root._radicand = Magnitude(lambda: square(*held).copy(), None, origin)
    return root


def _spread(array: Array, shape: Shape) -> Array:
    return array if array.shape == shape else np.broadcast_to(array, shape).copy()


def _origin_in(array: TracedArray, shape: Shape) -> Hashable:
    """The origin of an array once it is broadcast."""
    assert array._radicand is not None
    origin = array._radicand.origin
    return origin if math.prod(array._shape) == math.prod(shape) else (origin, array._shape, shape)


def _factor_of(array: TracedArray) -> Callable[[], Array]:
    held, note = _held(array), array._radicand
    return held._fresh if note is None else note.factor or (lambda: np.ones_like(held))


def _moved(primitive: Primitive, args: Sequence[TracedArray], params: Params) -> Magnitude:
    """An argument that has no note is its own factor, with a root of 1."""
    held, notes = list(map(_held, args)), [arg._radicand for arg in args]
    factors, pairs = list(map(_factor_of, args)), list(zip(held, notes, strict=True))

    def square() -> Array:
        parts = [n.square() if n else np.ones_like(x) if is_floating(x._dtype) else x for x, n in pairs]
        return primitive(*parts, **params)

    def factor() -> Array:
        return primitive(*(part() for part in factors), **params)

    sources = [(x._shape, note.origin if note else id(x._value)) for x, note in pairs]
    origin = sources[0][1] if primitive.name == "reshape" else (primitive, *params.values(), *sources)
    is_bare = all(note.factor is None if note else not is_floating(x._dtype) for x, note in pairs)
    return Magnitude(square, None if is_bare else factor, origin)


def _scaled(primitive: Primitive, args: Sequence[TracedArray], params: Params, y: TracedArray) -> Magnitude:
    root = next(arg for arg in args if arg._radicand is not None)
    assert root._radicand is not None
    square, shape, dtype = root._radicand.square, y._shape, y._dtype
    factors = [_factor_of(arg) if arg is root else _held(arg)._fresh for arg in args]
    return Magnitude(
        lambda: _spread(square().astype(dtype), shape),
        lambda: primitive(*(part() for part in factors), **params),
        _origin_in(root, shape),
    )


def _smooth_product(a: TracedArray, b: TracedArray, y: Array, among: Array | None = None) -> Array:
    """`y`, which is the product of two arrays with one root, made smooth where it is zero."""
    assert a._radicand is not None and b._radicand is not None
    smooth = a._radicand.square()
    factors = [note.factor for note in (a._radicand, b._radicand) if note.factor is not None]
    if not factors and among is None:
        return _spread(smooth, y.shape)
    for factor in factors:
        smooth = smooth * factor()
    # Elsewhere the factors might overflow or underflow where their product does not.
    is_zero = (y == 0) & (smooth == 0)
    return np.where(is_zero if among is None else is_zero & among, smooth, y)


def _as_square(primitive: Primitive, args: Sequence[TracedArray], y: TracedArray) -> Array | None:
    """The result of a primitive that squares a root."""
    a, b = args[0], args[-1]
    if a._radicand is None:
        return None
    if primitive.name == "pow":
        is_known = type(b._value) is np.ndarray
        return None if is_known and 2 not in np.asarray(b._value) else _smooth_product(a, a, y, b == 2)
    if b._radicand is None:
        return None
    if primitive.name == "matmul":
        is_dot = a._shape[-2] == 1 and b._shape == (*a._shape[:-2], a._shape[-1], 1)
        is_same = is_dot and a._radicand.origin == b._radicand.origin
        return np.sum(a * b.reshape(a._shape), -1, keepdims=True) if is_same else None
    return _smooth_product(a, b, y) if _origin_in(a, y._shape) == _origin_in(b, y._shape) else None


def follow(primitive: Primitive, args: Sequence[TracedArray], params: Params, y: TracedArray) -> TracedArray:
    """The result `y` of a primitive, of which some argument has a note."""
    name = primitive.name
    if not is_floating(y._dtype):
        return y
    if name in ("square", "multiply", "pow", "matmul"):
        square = _as_square(primitive, args, y)
        if square is not None:
            y._take(square)
            return y
    steps = 1 + max(arg._radicand.steps for arg in args if arg._radicand is not None)
    if steps <= _LONGEST:
        if name in _MOVES:
            y._radicand = _moved(primitive, args, params)._replace(steps=steps)
        elif name in ("multiply", "negative", "astype") or (name == "divide" and args[0]._radicand):
            y._radicand = _scaled(primitive, args, params, y)._replace(steps=steps)
    return y
