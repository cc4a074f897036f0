"""Loops, branches, checkpoints and callbacks as nodes of a graph."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from adinterface.extend import Function, Node, Operation, Params, Spec
from adinterface_native.graph.builder import Builder
from adinterface_native.graph.complex_parts import is_complex
from adinterface_native.graph.deferred_products import Deferred, defer_products, with_products
from adinterface_native.graph.nodes import Compound, unbroadcast

Nodes: TypeAlias = Sequence[Node]


def _apart(build: Builder, nodes: Iterable[Node]) -> list[Node]:
    """The nodes, with two parts for a complex one. Joining them at each step would cost the whole array."""
    parts: list[Node] = []
    for node in nodes:
        parts += (build("real", node), build("imag", node)) if is_complex(node) else (node,)
    return parts


def _together(build: Builder, nodes: Nodes, like: Iterable[Spec | Node]) -> list[Node]:
    """The inverse of `_apart`."""
    rest = iter(nodes)
    return [build("complex", next(rest), next(rest)) if is_complex(s) else next(rest) for s in like]


def _is_constant(node: Node) -> bool:
    return unbroadcast(node).name == "constant"


def _loop(name: str, build: Builder, args: Nodes, params: Params) -> list[Node]:
    function: Function = params["body"]
    states = params.get("states", len(function.outputs))
    end = states + params.get("items", 0)
    state, xs = _apart(build, args[:states]), _apart(build, args[states:end])
    deferred: dict[int, list[Deferred]] = {}

    def run(inputs: list[Node]) -> list[Node]:
        outputs = _apart(build, build.inline(function, [*_together(build, inputs, args[:end]), *args[end:]]))
        if name == "scan":
            deferred.update(defer_products(build, inputs, outputs, len(state)))
        return outputs

    body = build.body([*state, *(Spec(x.shape[1:], x.dtype) for x in xs)], run)
    ys = [Spec((params["length"], *y.shape), y.dtype) for y in body.outputs[len(state) :]]
    own = {key: params[key] for key in ("length", "reverse") if key in params}
    results = build.results(Compound(name, [*state, *xs], [body], own, len(state)), [*state, *ys])
    rows = [*body.outputs[len(state) :], *body.inputs[len(state) :]]
    stacks = dict(zip(rows, [*results[len(state) :], *xs], strict=True))
    for position, products in deferred.items():
        results[position] = with_products(build, state[position], products, stacks)
    return _together(build, results, function.output_specs)


def _cond(name: str, build: Builder, args: Nodes, params: Params) -> list[Node]:
    (predicate, *given), branches = args, params["branches"]
    if predicate.name == "constant":
        return build.inline(branches[bool(predicate.value)], given)
    # What a branch makes of its own inputs stays inside it.
    passed = [node for node in dict.fromkeys(given) if not _is_constant(node)]
    operands = _apart(build, passed)

    def run(branch: Function, inputs: Nodes) -> list[Node]:
        inside = dict(zip(passed, _together(build, inputs, passed), strict=True))
        return _apart(build, build.inline(branch, [inside.get(node, node) for node in given]))

    bodies = [build.body(operands, functools.partial(run, branch)) for branch in branches]
    results = build.results(Compound(name, operands, bodies, {}), bodies[0].outputs, predicate)
    return _together(build, results, branches[0].output_specs)


def _checkpoint(name: str, build: Builder, args: Nodes, params: Params) -> list[Node]:
    def unshared(node: Node) -> Node:
        if _is_constant(node):
            return node
        return _together(build, [build.unshared(part) for part in _apart(build, [node])], [node])[0]

    return build.inline(params["body"], [unshared(node) for node in args])


def _callback(name: str, build: Builder, args: Nodes, params: Params) -> list[Node]:
    def call() -> list[Node]:
        return build.results(Compound(name, args, [], params), params["host"].results)

    if not build.has_fast_paths or (fast_path := params["host"].fast_path) is None:
        return call()
    holds, *found = build.inline(fast_path([Spec(arg.shape, arg.dtype) for arg in args]), args)
    bodies = [build.body([], lambda _: _apart(build, call())), build.body([], lambda _: _apart(build, found))]
    results = build.results(Compound("cond", [], bodies, {}), bodies[0].outputs, holds)
    return _together(build, results, found)


def _entries(name: str, build: Builder, args: Nodes, params: Params) -> list[Node]:
    from adinterface_native.graph.entries import entries  # It imports SciPy.

    (product, *outputs), positions = args, params["positions"]
    found = entries(build, product, positions, outputs)
    return [found or build("take", build.flat(product), build.constant(positions))]


class _Entries(Operation):
    """`entries(product, *outputs, positions=)` gives some elements of a derivative times constant seeds."""

    name = "entries"

    def abstract(self, args: Sequence[Spec], params: Params) -> Sequence[Spec]:
        return [Spec(params["positions"].shape, args[0].dtype)]

    def default(self, args: Sequence[Any], params: Params) -> Sequence[Any]:
        return [args[0].reshape(-1)[params["positions"]]]


ENTRIES = _Entries()

OPERATIONS = {
    "entries": _entries,
    "scan": _loop,
    "while_loop": _loop,
    "cond": _cond,
    "checkpoint": _checkpoint,
    "callback": _callback,
}
"""By an operation's name, `add(name, build, args, params)`, which gives its results."""
