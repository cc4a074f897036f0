"""Rewrites that make a graph cheaper and keep its values to rounding, NaN and infinity included."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from adinterface.extend import Node
from adinterface_native.graph.builder import Builder, Rewrite
from adinterface_native.graph.extremes import skip_losers
from adinterface_native.graph.increments import join_parts, sum_in_place
from adinterface_native.graph.nodes import is_host_constant, is_number, unbroadcast

_MOVES = frozenset({"reshape", "permute_dims", "flip", "slice", "broadcast_to", "unfold"})
_SMALL_PART = 64
_RULES: dict[str, Rewrite] = {}


def _rewrites(*names: str) -> Callable[[Rewrite], Rewrite]:
    def declare(rewrite: Rewrite) -> Rewrite:
        _RULES.update(dict.fromkeys(names, rewrite))
        return rewrite

    return declare


def simplify(build: Builder, node: Node) -> Node | None:
    """The rewrites that suit every way of running a graph."""
    assert node.primitive is not None
    if not node.size:
        return build.constant(np.empty(node.shape, node.dtype))
    if node.name in _MOVES:
        core = unbroadcast(node.args[0])
        if not core.shape and (node.name != "broadcast_to" or core is not node.args[0]):
            return build("broadcast_to", core, shape=node.shape)
    rewrite = _RULES.get(node.name)
    simpler = None if rewrite is None else rewrite(build, node)
    return _elementwise(build, node) if simpler is None and node.primitive.elementwise else simpler


def _elementwise(build: Builder, node: Node) -> Node | None:
    """Compute before broadcasting, and at once if the arguments are constants."""
    assert node.primitive is not None
    cores = tuple(map(unbroadcast, node.args))
    if cores != node.args:
        return build("broadcast_to", build.apply(node.primitive, cores, node.params), shape=node.shape)
    if all(map(is_host_constant, cores)) and node.size <= max(core.size for core in cores):
        return build.constant(node.primitive.numpy(*(core.value for core in cores), **node.params))
    return None


@_rewrites("stop_gradient")
def _(build: Builder, node: Node) -> Node | None:
    return node.args[0]


@_rewrites("reshape", "broadcast_to")
def _(build: Builder, node: Node) -> Node | None:
    (x,) = node.args
    if x.shape == node.shape:
        return x
    if x.name == node.name:
        return build(node.name, x.args[0], shape=node.shape)
    return None


@_rewrites("permute_dims")
def _(build: Builder, node: Node) -> Node | None:
    (x,), axes = node.args, node.params["axes"]
    if x.name == "permute_dims":
        return build("permute_dims", x.args[0], axes=tuple(x.params["axes"][axis] for axis in axes))
    moved = [axis for axis in axes if x.shape[axis] != 1]
    return build("reshape", x, shape=node.shape) if moved == sorted(moved) else None


@_rewrites("slice")
def _(build: Builder, node: Node) -> Node | None:
    (x,) = node.args
    # A large part is cheaper to read from where it was written than to keep or compute a second time.
    is_direct = x.name == "embed" or (x.name == "update" and node.size <= _SMALL_PART)
    if is_direct and x.params["region"] == node.params["region"]:
        return x.args[-1]
    return build("reshape", x, shape=node.shape) if node.size == x.size else None


@_rewrites("embed", "update")
def _(build: Builder, node: Node) -> Node | None:
    part = node.args[-1]
    if part.size == node.size:
        return build("reshape", part, shape=node.shape)
    if not part.size:
        return node.args[0] if node.name == "update" else build.full(node, 0)
    return join_parts(build, node) if node.name == "update" else None


@_rewrites("update_at", "put_rows", "add_rows")
def _(build: Builder, node: Node) -> Node | None:
    return None if node.args[1].size else node.args[0]


@_rewrites("concat")
def _(build: Builder, node: Node) -> Node | None:
    parts = [part for part in node.args if part.size]
    if len(parts) == 1:
        return parts[0]
    return build("concat", *parts, **node.params) if len(parts) < len(node.args) else None


@_rewrites("sum", "max", "min")
def _(build: Builder, node: Node) -> Node | None:
    (x,) = node.args
    if x.shape == node.shape:
        return x
    return None if x.size else build.full(node, 0)


@_rewrites("scatter_add")
def _(build: Builder, node: Node) -> Node | None:
    return None if node.args[0].size else build.full(node, 0)


@_rewrites("matmul")
def _(build: Builder, node: Node) -> Node | None:
    inner = node.args[0].shape[-1]
    if inner == 1:
        return build("multiply", *node.args)
    return None if inner else build.full(node, 0)


@_rewrites("multiply")
def _(build: Builder, node: Node) -> Node | None:
    # A complex product with one turns an infinite part into NaN.
    for one, other in node.args, node.args[::-1]:
        if node.dtype.kind != "c" and is_number(one, 1):
            return build("broadcast_to", other, shape=node.shape)
    return None


@_rewrites("bitwise_and")
def _(build: Builder, node: Node) -> Node | None:
    return build.full(node, 0) if any(is_number(arg, 0) for arg in node.args) else None


@_rewrites("where")
def _(build: Builder, node: Node) -> Node | None:
    condition, *branches = node.args
    for value, branch in zip((1, 0), branches, strict=True):
        if is_number(condition, value):
            return build("broadcast_to", branch, shape=node.shape)
    return None


_rewrites("add")(sum_in_place)

# Below this many multiplications, a call to BLAS costs more than a loop.
_SMALL_PRODUCT = 1024
# A power by multiplication may be wrong by about this many units in the last place. A table of powers, which
# has much more to gain, may go further, and is computed in float64.
_LARGEST_EXPONENT, _LARGEST_IN_A_TABLE = 16, 256


def _whole_power(build: Builder, node: Node) -> Node | None:
    """A power by repeated squaring, with a factor for each bit of the exponents."""
    base, exponent = node.args
    if node.dtype.char not in "fd" or not is_host_constant(exponent):
        return None
    counts, largest = np.abs(exponent.value), _LARGEST_IN_A_TABLE if exponent.shape else _LARGEST_EXPONENT
    if not np.all((counts <= largest) & (counts % 1 == 0)):
        return None
    if counts.max() > _LARGEST_EXPONENT and node.dtype != np.float64:
        base = build("astype", base, dtype=np.dtype(np.float64))
    one = power = build.constant(np.ones((), base.dtype))
    if (exponent.value < 0).any():  # Inverting first overflows only where the result does.
        base = build("where", build.constant(exponent.value < 0), build("divide", one, base), base)
    while counts.any():
        power = build("multiply", power, build("where", build.constant(counts % 2 == 1), base, one))
        counts, base = counts // 2, build("square", base)
    power = power if power.dtype == node.dtype else build("astype", power, dtype=node.dtype)
    return build("broadcast_to", power, shape=node.shape)


def _product_as_a_sum(build: Builder, node: Node) -> Node | None:
    if node.dtype.char not in "fdFD" + np.typecodes["AllInteger"]:
        return None
    a, b = node.args
    (rows, inner), columns = a.shape[-2:], b.shape[-1]
    if node.dtype.kind in "fc" and rows * inner * columns > _SMALL_PRODUCT and rows * columns > 1:
        return None
    left = build("reshape", a, shape=(*a.shape, 1))
    right = build("reshape", b, shape=(*b.shape[:-2], 1, inner, columns))
    terms = build("multiply", left, right)
    return build("reshape", build("sum", terms, axes=(len(terms.shape) - 2,)), shape=node.shape)


_FOR_LOOPS: dict[str, Rewrite] = {
    "pow": _whole_power,
    "matmul": _product_as_a_sum,
    "sum": skip_losers,
}


def simplify_for_loops(build: Builder, node: Node) -> Node | None:
    """`simplify`, with whole powers, and small, dot and integer products, in forms that fuse."""
    simpler, rewrite = simplify(build, node), _FOR_LOOPS.get(node.name)
    return rewrite(build, node) if simpler is None and rewrite is not None else simpler
