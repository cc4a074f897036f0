"""A function as a graph in which nothing is left to NumPy, BLAS or LAPACK.

Each primitive that would be is expanded into portable code and calls of routines.c. An expansion gets its
floating arguments in double precision, as `numpy.linalg` works.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from adinterface.extend import (
    PRIMITIVES,
    Array,
    Function,
    Node,
    Primitive,
    UnsupportedError,
    expanded,
    real_dtype,
)
from adinterface_native.compile.forms import EXTERNAL, form_of
from adinterface_native.compile.scalars import TYPES
from adinterface_native.graph.complex_parts import separately
from adinterface_native.graph.nodes import Graph
from adinterface_native.graph.simplify import Simplifier

ROUTINE = Primitive("routine", lambda m, **params: (m.shape, m.dtype), differentiable=False)
"""`ROUTINE(m, name=, k=, formula=)` is what a function of routines.c leaves in each matrix of a stack."""


def _run(name: str, parts: list[Array], k: int, axis: int = -1, formula: str = "") -> Array:
    """A routine on matrices that are joined from `parts`. One with fewer leading axes is repeated."""
    lead, dtype = parts[0].shape[:-2], parts[0].dtype
    whole = [np.broadcast_to(part.astype(dtype), (*lead, *part.shape[-2:])) for part in parts]
    return ROUTINE(np.concatenate(whole, axis), name=name, k=k, formula=formula)


def _each(formula: str, *args: Array) -> Array:
    """A C expression of `*a`, and of `a[columns]` for a second argument, at each element."""
    spread = np.broadcast_arrays(*args)
    return _run("each", [x.reshape(1, -1) for x in spread], 0, -2, formula)[0].reshape(spread[0].shape)


def _diagonal(m: Array) -> Array:
    return np.diagonal(m, axis1=-2, axis2=-1)


def _only_if(holds: Array, m: Array) -> Array:
    return np.where(np.all(holds, axis=-1)[..., None, None], m, np.nan)


def _substituted(m: Array) -> Array:
    n = m.shape[-2]
    return _only_if(_diagonal(m) != 0, _run("substitute", [m], n)[..., n:])


def _solve_triangular(a: Array, b: Array, lower: bool) -> Array:
    order = slice(None, None, -1 if lower else 1)
    return _substituted(np.concatenate([a[..., order, order], b[..., order, :]], -1))[..., order, :]


def _slogdet(a: Array) -> tuple[Array, Array]:
    pivots = _diagonal(_run("eliminate", [a], a.shape[-1]))
    size, turn = np.log(np.abs(pivots)).sum(-1), np.angle(pivots).sum(-1)
    return np.where(size == -np.inf, 0, np.exp(1j * turn) if a.dtype.kind == "c" else np.cos(turn)), size


def _det(a: Array) -> Array:
    sign, size = _slogdet(a)
    return sign * np.exp(size)


def _cholesky(a: Array) -> Array:
    factor = _run("factorise", [a], 0)
    return _only_if(_diagonal(factor).real > 0, np.tril(factor))


def _qr(a: Array, complete: bool) -> tuple[Array, Array]:
    rows, n = a.shape[-2:]
    padded = np.concatenate([a, a[..., :1, :]], -2)
    m = _run("reflect", [padded, np.eye(rows + 1, rows if complete else n)], n)
    return m[..., :rows, n:], np.triu(m[..., :n, :n])


def _in_order(values: Array, vectors: Array) -> tuple[Array, Array]:
    order = np.argsort(values, axis=-1)
    return np.take_along_axis(values, order, -1), np.take_along_axis(vectors, order[..., None, :], -1)


def _right_vectors(a: Array) -> tuple[Array, Array]:
    """The singular values, largest first, and their right vectors as columns."""
    (rows, n), scale = a.shape[-2:], np.maximum(np.abs(a).max((-2, -1), keepdims=True), 1e-300)
    m = _only_if(np.isfinite(scale[..., 0]), _run("rotate", [a.mT / scale, np.eye(n)], rows))
    s, v = _in_order(-np.linalg.norm(m[..., :rows], axis=-1), m[..., rows:].mT)
    return -s * scale[..., 0], v


def _svd(a: Array, full: bool = False) -> tuple[Array, Array, Array]:
    if a.shape[-2] < a.shape[-1]:
        v, s, uh = _svd(a.mT, full)
        return uh.mT, s, v.mT
    s, v = _right_vectors(a)
    u, r = _qr(a @ v, full)
    return u, s, (v * np.where(_diagonal(r).real < 0, -1, 1)[..., None, :]).conj().mT


def _eigh(a: Array, lower: bool) -> Array:
    """With no eigenvalue left negative, the singular vectors are the eigenvectors."""
    shift = np.abs(a).sum(-1).max(-1)[..., None, None] * np.eye(a.shape[-1])
    v = _right_vectors(a + shift)[1]
    values, v = _in_order((v.conj() * (a @ v)).sum(-2).real, v)
    return np.concatenate([values[..., None, :], v], -2)


def _pinv(a: Array, rtol: float) -> Array:
    u, s, vh = _svd(a)
    return ((u * np.where(s > rtol * s[..., :1], 1 / s, 0)[..., None, :]) @ vh).conj().mT


def _cofactor(a: Array) -> Array:
    u, s, vh = _svd(a)
    others = np.where(np.eye(s.shape[-1], dtype=bool), 1, s[..., None]).prod(-2, keepdims=True)
    return (_det(u) * _det(vh))[..., None, None] * ((u * others) @ vh).conj()


def _argsort(x: Array) -> Array:
    if x.dtype.kind == "c":
        order = _argsort(x.imag)
        return np.take_along_axis(order, _argsort(np.take_along_axis(x.real, order, -1)), -1)
    keys = x if x.dtype.kind == "f" else (x ^ 2**63 if x.dtype == np.uint64 else x).astype(np.int64)
    n = x.shape[-1]
    return _run("sort", [keys[..., None, :], np.arange(n)[None]], n, -2)[..., 1, :].astype(np.int64)


def _position_of(extreme: Callable[..., Array], x: Array, axis: int) -> Array:
    places = np.arange(x.shape[axis]).reshape(-1, *[1] * (x.ndim - axis - 1))
    is_extreme = (x == extreme(x, axis, keepdims=True)) | np.isnan(x)
    return np.where(is_extreme, places, x.shape[axis]).min(axis, keepdims=True)


def _fft(x: Array, axes: tuple[int, ...], inverse: bool, norm: str) -> Array:
    y = (x.conj() if inverse else x).astype(complex)
    for axis in axes:
        row = np.moveaxis(y, axis, -1)[..., None, :]
        y = np.moveaxis(_run("transform", [row] * 3, x.shape[axis], -2)[..., 0, :], -1, axis)
    power = 0.5 if norm == "ortho" else inverse == (norm == "backward")
    return (y.conj() if inverse else y) * math.prod(x.shape[axis] for axis in axes) ** -float(power)


def _along(axis: int, *bounds: int | None) -> tuple[Any, ...]:
    return ..., slice(*bounds), *[slice(None)] * (-axis - 1)


def _irfft(x: Array, n: int, axis: int, norm: str) -> Array:
    mirrored = x[_along(axis, (n - 1) // 2, 0, -1)].conj()
    return _fft(np.concatenate([x, mirrored], axis), (axis,), True, norm).real


def _divmod(a: Array, b: Array) -> tuple[Array, Array]:
    rest = _each("fmod(*a, a[columns])", a, b)
    is_off = (rest != 0) & ((rest < 0) != (b < 0))
    quotient = np.where(b == 0, a / b, np.round((a - rest) / b - is_off))
    return quotient, np.copysign(np.where(is_off, rest + b, rest), b)


def _pow(a: Array, b: Array) -> Array:
    if a.dtype.kind == "c":
        power = _each("cpow(*a, a[columns])", a, b)
        return np.where(b == 0, 1, np.where((a == 0) & (b.real > 0), 0, power))
    power = np.ones_like(a)
    for bit in range(int(np.iinfo(b.dtype).max).bit_length()):
        power, a = np.where(b >> bit & 1 == 1, power * a, power), a * a
    return power


def _expm1(z: Array) -> Array:
    re = np.expm1(z.real) * np.cos(z.imag) - 2 * np.sin(z.imag / 2) ** 2
    return PRIMITIVES["complex"](re, np.exp(z.real) * np.sin(z.imag))


def _sech_squared(z: Array) -> Array:
    decay = np.exp(-2 * np.where(z.real < 0, -z, z))
    return 4 * decay / ((1 + decay) * (1 + decay))


_IN_COMPLEX_H = ("sqrt", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh")
_INVERSES = ("asin", "acos", "atan", "asinh", "acosh", "atanh")

EXPANSIONS: dict[str, Callable[..., Array]] = {
    "matmul": lambda a, b: (a[..., None] * b[..., None, :, :]).sum(-2),
    "solve": lambda a, b: _substituted(_run("eliminate", [a, b], a.shape[-1])),
    "solve_triangular": _solve_triangular,
    "slogdet": lambda a: np.stack(_slogdet(a), -1),
    "det": _det,
    "cholesky": _cholesky,
    "qr": lambda a, complete: _qr(a, True)[0] if complete else np.concatenate(_qr(a, False), -2),
    "svd": lambda a, full: np.concatenate([x.reshape(*a.shape[:-2], -1) for x in _svd(a, full)], -1),
    "eigh": _eigh,
    "pinv": _pinv,
    "cofactor": _cofactor,
    "argsort": _argsort,
    "argmax": functools.partial(_position_of, np.max),
    "argmin": functools.partial(_position_of, np.min),
    "last_position": lambda at, size: PRIMITIVES["put_rows"](np.full(size, -1), np.arange(len(at)), at),
    "fft": _fft,
    "rfft": lambda x, axis, norm: _fft(x, (axis,), False, norm)[_along(axis, x.shape[axis] // 2 + 1)],
    "irfft": _irfft,
    "floor_divide": lambda a, b: _divmod(a, b)[0],
    "remainder": lambda a, b: _divmod(a, b)[1],
    "pow": _pow,
    "gammaln": functools.partial(_each, "gammaln(*a)"),
    "ndtri": functools.partial(_each, "ndtri(*a)"),
    "polygamma": lambda x, order: _each(f"polygamma(*a, {order})", x),
    # The rest are for complex arguments.
    **{name: functools.partial(_each, f"c{name}(*a)") for name in (*_IN_COMPLEX_H, *_INVERSES)},
    "log1p": lambda z: np.log(1 + z),
    "expm1": _expm1,
    "sech_squared": _sech_squared,
    "abs": lambda z: np.hypot(z.real, z.imag),
    "sign": lambda z: np.where(z == 0, 0, z / np.abs(z)),
    "equal": lambda a, b: (a.real == b.real) & (a.imag == b.imag),
    "not_equal": lambda a, b: (a.real != b.real) | (a.imag != b.imag),
    "astype": lambda z, dtype: z != 0 if dtype.kind == "b" else z.real,
}


def _widened(x: Array) -> Array:
    return x.astype(np.promote_types(x.dtype, float)) if x.dtype.kind in "fc" else x


class _Standalone(Simplifier):
    """The CPU's rewrites, and then those that spare a library."""

    def _expanded(self, node: Node, expansion: Callable[..., Array]) -> Node:
        def default(*args: Array, **params: Any) -> Array:
            wide = args if node.name == "matmul" else map(_widened, args)
            return expansion(*wide, **params).astype(node.dtype)

        primitive = Primitive(node.name, lambda *_, **__: (node.shape, node.dtype), default=default)
        return self.inline(expanded(primitive, node.args, node.params), node.args)[0]

    def _defined_cast(self, node: Node) -> Node:
        """C leaves the cast of a float undefined where no integer holds it."""
        (x,), bounds = node.args, (0, 2.0**64) if node.dtype == np.uint64 else (-(2.0**63), 2.0**63)
        low, high = (self.number(bound, x.dtype) for bound in bounds)
        fits = self("bitwise_and", self("less", low, x), self("less", x, high))
        node.args = (self("where", fits, x, low),)
        return node

    def rewritten(self, node: Node) -> Node | None:
        assert node.primitive is not None
        if (simpler := super().rewritten(node)) is not None or node.primitive is ROUTINE:
            return simpler
        if node.name == "astype" and node.args[0].dtype.char in "fd" and node.dtype.kind in "iu":
            return self._defined_cast(node)
        is_left = node.name == "matmul" or form_of(node, True) is EXTERNAL
        if not is_left or any(real_dtype(x.dtype) not in TYPES for x in (node, *node.args)):
            return None
        if expansion := EXPANSIONS.get(node.name, node.primitive.default):
            return self._expanded(node, expansion)
        if node.dtype.kind == "c" and (node.primitive.linear or node.name == "round"):
            return self("complex", *separately(self, node))
        return None


def standalone_graph(function: Function) -> Graph:
    graph = _Standalone().graph_of(function)
    for node in *graph.inputs, *graph.all_nodes():
        if real_dtype(node.dtype) not in TYPES:
            raise UnsupportedError(f"it computes in {node.dtype}, which C99 lacks.\nUse float32 or float64.")
    return graph
