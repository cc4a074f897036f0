"""A product that a scan adds to a total at each step, as for a weight's gradient, becomes one after the scan.

The sum of `a[t] @ b[t]` over the steps is the product of all the `a` side by side with all the `b` stacked.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from adinterface.extend import Node
from adinterface_native.graph.builder import Builder
from adinterface_native.graph.nodes import Compound, Graph

# A smaller total is added to in registers.
_LARGE_TOTAL = 1024


class Deferred(NamedTuple):
    """`left.T @ right` at one step. Each has the elements of a matrix with `rows` rows, in C order."""

    left: Node
    right: Node
    rows: int


def _flat(node: Node) -> Node:
    return node.args[0] if node.name == "reshape" else node


def _as_product(build: Builder, node: Node) -> Deferred | None:
    if node.name == "permute_dims" and len(node.shape) == 2:
        inner = _as_product(build, node.args[0])
        return inner and Deferred(inner.right, inner.left, inner.rows)
    if node.name not in ("matmul", "multiply") or len(node.shape) != 2:
        return None
    a, b = node.args
    if node.name == "matmul":
        return Deferred(_flat(build("permute_dims", a, axes=(1, 0))), _flat(b), b.shape[0])
    is_outer = (a.shape, b.shape) == ((node.shape[0], 1), (1, node.shape[1]))
    return Deferred(_flat(a), _flat(b), 1) if is_outer else None


def _reads(graph: Graph) -> Iterator[Node]:
    yield from graph.outputs
    for node in graph.nodes:
        yield from node.args
        if type(node) is Compound:
            yield from node.operands
            for body in node.bodies:
                yield from _reads(body)


def defer_products(
    build: Builder, inputs: Sequence[Node], outputs: list[Node], states: int
) -> dict[int, list[Deferred]]:
    """For the body at hand, the products of each state that only sums them. Their factors join `outputs`.

    The new stacks take at most twice the memory of those that the scan reads.
    """
    totals = [i for i in range(states) if inputs[i].size > _LARGE_TOTAL and inputs[i].dtype.char in "fd"]
    readers, items = Counter(_reads(build.so_far(outputs)) if totals else ()), inputs[states:]
    found, room = {}, 2 * sum(item.size for item in items)
    for i in totals:
        total, products = outputs[i], list[Deferred]()
        while total.name == "add" and readers[total] == 1 and total.args[1].shape == total.shape:
            if (product := _as_product(build, _flat(total.args[1]))) is None:
                break
            total, products = total.args[0], [*products, product]
        factors = dict.fromkeys(factor for product in products for factor in product[:2])
        new = [factor for factor in factors if factor not in (*items, *outputs[states:])]
        size = sum(factor.size for factor in new)
        if products and total is inputs[i] and readers[total] == 1 and size <= room:
            found[i], outputs[i], room = products, total, room - size
            outputs += new
    return found


def with_products(
    build: Builder, total: Node, products: Sequence[Deferred], stacks: Mapping[Node, Node]
) -> Node:
    """The last value of a state that starts as `total`. `stacks` has each factor at all steps."""
    for left, right, rows in products:
        a, b = (
            build("reshape", stacks[f], shape=(stacks[f].shape[0] * rows, f.size // rows))
            for f in (left, right)
        )
        product = build("matmul", build("permute_dims", a, axes=(1, 0)), b)
        total = build("add", total, build("reshape", product, shape=total.shape))
    return total
