"""Rewrites that make a graph cheaper and keep its values to rounding, NaN and infinity included."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from adinterface.extend import Node, Operation, Params, Spec, expanded
from adinterface_native.graph.builder import Builder
from adinterface_native.graph.complex_parts import into_parts
from adinterface_native.graph.extremes import skip_losers
from adinterface_native.graph.increments import join_parts, sum_in_place
from adinterface_native.graph.nodes import is_host_constant, is_number, unbroadcast
from adinterface_native.graph.operations import OPERATIONS

Rewrite = Callable[[Builder, Node], Node | None]
"""Gives a cheaper node with the same values, or `None`."""

_RULES: defaultdict[str, list[Rewrite]] = defaultdict(list)
_SMALL_PART = 64
# Below this many multiplications, a call to BLAS costs more than a loop.
_SMALL_PRODUCT = 1024
# A power by multiplication may be wrong by about this many units in the last place. A table of powers, which
# has much more to gain, may go further, and is computed in float64.
_LARGEST_EXPONENT, _LARGEST_IN_A_TABLE = 16, 256


class Simplifier(Builder):
    """A builder that gives each new node to the first rewrite that applies."""

    def rewritten(self, node: Node) -> Node | None:
        assert node.primitive is not None
        if node.primitive._is_composite:
            return self.inline(expanded(node.primitive, node.args, node.params), node.args)[0]
        if not node.size:
            return self.constant(np.empty(node.shape, node.dtype))
        for rewrite in _RULES.get(node.name, ()):
            if simpler := rewrite(self, node):
                return simpler
        return (node.primitive.elementwise and _elementwise(self, node)) or into_parts(self, node)

    def operate(
        self, operation: Operation, args: Sequence[Node], params: Params, specs: Sequence[Spec]
    ) -> list[Node]:
        if operation.name not in OPERATIONS:
            return self.inline(expanded(operation, args, params), args)
        return OPERATIONS[operation.name](operation.name, self, args, params)


def _rewrites(*names: str) -> Callable[[Rewrite], Rewrite]:
    """Declare a rewrite of some primitives, to be tried after those above it."""

    def declare(rewrite: Rewrite) -> Rewrite:
        for name in names:
            _RULES[name].append(rewrite)
        return rewrite

    return declare


def _elementwise(build: Builder, node: Node) -> Node | None:
    """Compute before broadcasting, and at once if the arguments are constants."""
    assert node.primitive is not None
    cores = tuple(map(unbroadcast, node.args))
    if cores != node.args:
        return build("broadcast_to", build.apply(node.primitive, cores, node.params), shape=node.shape)
    if all(map(is_host_constant, cores)) and node.size <= max(core.size for core in cores):
        return build.constant(node.primitive.numpy(*(core.value for core in cores), **node.params))
    return _whole_power(build, node) if node.name == "pow" else None


def _whole_power(build: Builder, node: Node) -> Node | None:
    """A power by repeated squaring, with a factor for each bit of the exponents."""
    base, exponent = node.args
    if node.dtype.char not in "fd" or not is_host_constant(exponent):
        return None
    counts, largest = np.abs(exponent.value), _LARGEST_IN_A_TABLE if exponent.shape else _LARGEST_EXPONENT
    if not np.all((counts <= largest) & (counts % 1 == 0)):
        return None
    if counts.max() > _LARGEST_EXPONENT:
        base = build.cast(base, np.dtype(np.float64))
    one = power = build.number(1, base.dtype)
    if (exponent.value < 0).any():  # Inverting first overflows only where the result does.
        base = build("where", build.constant(exponent.value < 0), build("divide", one, base), base)
    while counts.any():
        power = build("multiply", power, build("where", build.constant(counts % 2 == 1), base, one))
        counts, base = counts // 2, build("square", base)
    return build("broadcast_to", build.cast(power, node.dtype), shape=node.shape)


@_rewrites("reshape", "permute_dims", "flip", "slice", "broadcast_to", "unfold")
def _(build: Builder, node: Node) -> Node | None:
    core = unbroadcast(node.args[0])
    is_needless = not core.shape and (node.name != "broadcast_to" or core is not node.args[0])
    return build("broadcast_to", core, shape=node.shape) if is_needless else None


@_rewrites("sum", "max", "min", "scatter_add", "matmul", "embed")
def _(build: Builder, node: Node) -> Node | None:
    return None if node.args[0].size else build.zeros(node)


@_rewrites("reshape", "broadcast_to", "stop_gradient", "sum", "max", "min")
def _(build: Builder, node: Node) -> Node | None:
    return node.args[0] if node.args[0].shape == node.shape else None


@_rewrites("reshape", "broadcast_to")
def _(build: Builder, node: Node) -> Node | None:
    (x,) = node.args
    return build(node.name, x.args[0], shape=node.shape) if x.name == node.name else None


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
    return build("reshape", node.args[-1], shape=node.shape) if node.args[-1].size == node.size else None


@_rewrites("update", "update_at", "put_rows", "add_rows")
def _(build: Builder, node: Node) -> Node | None:
    return None if node.args[1].size else node.args[0]


@_rewrites("concat")
def _(build: Builder, node: Node) -> Node | None:
    parts = [part for part in node.args if part.size]
    if len(parts) == 1:
        return parts[0]
    return build("concat", *parts, **node.params) if len(parts) < len(node.args) else None


@_rewrites("matmul")
def _(build: Builder, node: Node) -> Node | None:
    """Outer, small, dot and integer products, in forms that fuse."""
    a, b = node.args
    (rows, inner), columns = a.shape[-2:], b.shape[-1]
    if inner == 1:
        return build("multiply", a, b)
    is_small = rows * inner * columns <= _SMALL_PRODUCT or rows * columns == 1
    if node.dtype.kind not in "iu" and not (node.dtype.char in "fdFD" and is_small):
        return None
    left = build("reshape", a, shape=(*a.shape, 1))
    right = build("reshape", b, shape=(*b.shape[:-2], 1, inner, columns))
    terms = build("multiply", left, right)
    return build("reshape", build("sum", terms, axes=(len(terms.shape) - 2,)), shape=node.shape)


@_rewrites("multiply")
def _(build: Builder, node: Node) -> Node | None:
    # A complex product with one turns an infinite part into NaN.
    for one, other in node.args, node.args[::-1]:
        if node.dtype.kind != "c" and is_number(one, 1):
            return build("broadcast_to", other, shape=node.shape)
    return None


@_rewrites("bitwise_and")
def _(build: Builder, node: Node) -> Node | None:
    return build.zeros(node) if any(is_number(arg, 0) for arg in node.args) else None


@_rewrites("where")
def _(build: Builder, node: Node) -> Node | None:
    condition, *branches = node.args
    for value, branch in zip((1, 0), branches, strict=True):
        if is_number(condition, value):
            return build("broadcast_to", branch, shape=node.shape)
    return None


_rewrites("add")(sum_in_place)
_rewrites("update")(join_parts)
_rewrites("sum")(skip_losers)
