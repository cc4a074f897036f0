"""Complex arithmetic as real arithmetic, which fuses and vectorises.

A rewritten node is `complex(re, im)`. The next operation takes it apart again for nothing, so the parts are
joined in memory only for a result or a call to NumPy.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TypeAlias

from adinterface.extend import Node, Spec, real_dtype
from adinterface_native.graph.builder import Builder

Parts: TypeAlias = tuple[Node, Node]

# These act on each part alone, and leave their other arguments (a condition, indices) as they are.
_ARITHMETIC = frozenset({"add", "subtract", "negative", "where", "sum"})
# So do these, but on an array that is in memory already they cost nothing.
_VIEWS = frozenset({"reshape", "permute_dims", "flip", "slice", "unfold"})
# And so do these, which NumPy does as well on a large array in memory, though not at each iteration of a
# loop.
_COPIES = frozenset({"concat", "embed", "take", "scatter_add"})
_PARTIAL = frozenset({"slice_at", "update", "update_at", "put_rows", "add_rows"})
_LARGE_COPY = 2**12
# Beyond this many multiplications, one complex product in NumPy is faster than four real ones in C.
_LARGE_PRODUCT = 2**15


def is_complex(node: Node | Spec) -> bool:
    return node.dtype.char in "FD"


def _parts(build: Builder, z: Node) -> Parts:
    return build("real", z), build("imag", z)


def separately(build: Builder, node: Node) -> Parts:
    """An operation on each part alone."""
    re, im = (
        build(node.name, *(build(part, arg) if is_complex(arg) else arg for arg in node.args), **node.params)
        for part in ("real", "imag")
    )
    return re, im


def _product(build: Builder, node: Node) -> Parts:
    (a, b), (c, d) = _parts(build, node.args[0]), _parts(build, node.args[-1])
    times = "matmul" if node.name == "matmul" else "multiply"
    re = build("subtract", build(times, a, c), build(times, b, d))
    return re, build("add", build(times, a, d), build(times, b, c))


def _quotient(build: Builder, node: Node) -> Parts:
    """Smith's formula, as in NumPy: dividing by the larger part of the divisor first avoids overflow."""
    (a, b), (c, d) = _parts(build, node.args[0]), _parts(build, node.args[1])
    zero, one = build.number(0, a.dtype), build.number(1, a.dtype)
    is_wide = build("less_equal", build("abs", d), build("abs", c))
    large, small = build("where", is_wide, c, d), build("where", is_wide, d, c)
    is_zero = build("bitwise_and", build("equal", c, zero), build("equal", d, zero))
    ratio = build("where", is_zero, zero, build("divide", small, large))
    size = build("where", is_zero, zero, build("add", large, build("multiply", small, ratio)))
    a_scaled, b_scaled = (build("where", is_zero, zero, build("multiply", x, ratio)) for x in (a, b))
    re = build("where", is_wide, build("add", a, b_scaled), build("add", a_scaled, b))
    im = build("where", is_wide, build("subtract", b, a_scaled), build("subtract", b_scaled, a))
    scale = build("divide", one, size)
    return build("multiply", re, scale), build("multiply", im, scale)


def _conjugate(build: Builder, node: Node) -> Parts:
    re, im = _parts(build, node.args[0])
    return re, build("negative", im)


def _cast(build: Builder, node: Node) -> Parts:
    (x,), dtype = node.args, real_dtype(node.dtype)
    re, im = _parts(build, x) if x.dtype.kind == "c" else (x, build.number(0, dtype))
    return build.cast(re, dtype), build.cast(im, dtype)


def _exponential(build: Builder, node: Node) -> Parts:
    """`exp(re) * (cos(im), sin(im))`, with C's answers where that would multiply infinity by zero."""
    re, im = _parts(build, node.args[0])
    number = functools.partial(build.number, dtype=re.dtype)
    # The size may overflow although neither part does, so a large one is applied as two factors.
    limit = 80 if re.dtype.itemsize == 4 else 700
    is_large = build("less", number(limit), re)
    size = build("exp", build("where", is_large, build("subtract", re, number(limit)), re))
    rest = build("where", is_large, number(math.exp(limit)), number(1))
    angle = build("where", build("equal", re, number(-math.inf)), number(0), im)
    cos, sin = build("cos", angle), build("sin", angle)
    x, y = (build("multiply", build("multiply", factor, size), rest) for factor in (cos, sin))
    is_lost = build("bitwise_and", build("equal", re, number(math.inf)), build("not_equal", cos, cos))
    return build("where", is_lost, re, x), build("where", build("equal", im, number(0)), im, y)


_FORMULAS: dict[str, Callable[[Builder, Node], Parts]] = {
    **dict.fromkeys(_ARITHMETIC | _VIEWS | _COPIES | _PARTIAL, separately),
    "multiply": _product,
    "square": _product,
    "matmul": _product,
    "divide": _quotient,
    "conj": _conjugate,
    "astype": _cast,
    "exp": _exponential,
}


def into_parts(build: Builder, node: Node) -> Node | None:
    """The rewrite that takes complex arithmetic apart."""
    if node.name in ("real", "imag") and node.args[0].name == "complex":
        return build("broadcast_to", node.args[0].args[node.name == "imag"], shape=node.shape)
    if not is_complex(node) or node.name not in _FORMULAS:
        return None
    is_large_copy = node.name in _COPIES and node.size > _LARGE_COPY and not any(a.depth for a in node.args)
    if (node.name in _VIEWS or is_large_copy) and not any(arg.name == "complex" for arg in node.args):
        return None
    if node.name == "matmul" and node.size * node.args[0].shape[-1] > _LARGE_PRODUCT:
        return None
    return build("complex", *_FORMULAS[node.name](build, node))
