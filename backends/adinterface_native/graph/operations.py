"""Loops, branches, checkpoints and callbacks as nodes of a graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from adinterface.extend import Function, Spec
from adinterface_native.graph.builder import Builder
from adinterface_native.graph.nodes import Compound, Graph, Node, unbroadcast
from adinterface_native.trace.tracers import Params

Nodes: TypeAlias = Sequence[Node]
Inline: TypeAlias = Callable[[Function, Nodes], list[Node]]
"""Adds the steps of a function to the graph, and gives its outputs."""


def _has_parts(build: Builder, spec: Spec | Node) -> bool:
    return build.in_parts and spec.dtype.char in "FD"


def _apart(build: Builder, nodes: Iterable[Node]) -> list[Node]:
    """The nodes, with two parts for a complex one. Joining them at each turn would cost the whole array."""
    return [
        part
        for node in nodes
        for part in ((build("real", node), build("imag", node)) if _has_parts(build, node) else (node,))
    ]


def _together(build: Builder, nodes: Nodes, like: Iterable[Spec | Node]) -> list[Node]:
    """The inverse of `_apart`."""
    rest = iter(nodes)
    return [build("complex", next(rest), next(rest)) if _has_parts(build, s) else next(rest) for s in like]


def _is_constant(node: Node) -> bool:
    return unbroadcast(node).name == "constant"


def _loop(name: str, build: Builder, inline: Inline, args: Nodes, params: Params) -> list[Node]:
    function: Function = params["body"]
    states = params.get("states", len(function.outputs))
    end = states + params.get("items", 0)
    state, xs = _apart(build, args[:states]), _apart(build, args[states:end])
    body = build.body(
        [*state, *(Spec(x.shape[1:], x.dtype) for x in xs)],
        lambda inputs: _apart(build, inline(function, [*_together(build, inputs, args[:end]), *args[end:]])),
    )
    ys = [Spec((params["length"], *y.shape), y.dtype) for y in body.outputs[len(state) :]]
    own = {key: params[key] for key in ("length", "reverse") if key in params}
    results = build.results(Compound(name, [*state, *xs], [body], own, states=len(state)), [*state, *ys])
    return _together(build, results, function.output_specs)


def _cond(name: str, build: Builder, inline: Inline, args: Nodes, params: Params) -> list[Node]:
    (predicate, *given), branches = args, params["branches"]
    if predicate.name == "constant":
        return inline(branches[bool(predicate.value)], given)
    # What a branch makes of its own inputs stays inside it.
    passed = [node for node in dict.fromkeys(given) if not _is_constant(node)]
    operands = _apart(build, passed)

    def body(branch: Function) -> Graph:
        def run(inputs: Nodes) -> list[Node]:
            inside = dict(zip(passed, _together(build, inputs, passed), strict=True))
            return _apart(build, inline(branch, [inside.get(node, node) for node in given]))

        return build.body(operands, run)

    bodies = [body(branch) for branch in branches]
    results = build.results(Compound(name, operands, bodies, args=(predicate,)), bodies[0].outputs)
    return _together(build, results, branches[0].output_specs)


def _checkpoint(name: str, build: Builder, inline: Inline, args: Nodes, params: Params) -> list[Node]:
    def unshared(node: Node) -> Node:
        if _is_constant(node):
            return node
        return _together(build, [build.unshared(part) for part in _apart(build, [node])], [node])[0]

    return inline(params["body"], [unshared(node) for node in args])


def _callback(name: str, build: Builder, inline: Inline, args: Nodes, params: Params) -> list[Node]:
    return build.results(Compound(name, args, [], params), params["host"].results)


OPERATIONS = {
    "scan": _loop,
    "while_loop": _loop,
    "cond": _cond,
    "checkpoint": _checkpoint,
    "callback": _callback,
}
"""By an operation's name, `add(name, build, inline, args, params)`, which gives its results."""
