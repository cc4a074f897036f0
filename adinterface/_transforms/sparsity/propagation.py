"""The pattern of a function's Jacobian, by walking its steps with a node of a graph for each element."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from adinterface._core.scope import isolated
from adinterface._ir import control, rules
from adinterface._ir.callback import callback
from adinterface._ir.function import Function, Step
from adinterface._ir.operation import Operation, bits_of
from adinterface._ir.primitive import Primitive
from adinterface._libraries import Array, Spec, is_inexact
from adinterface._transforms.sparsity.activity import Activity, StepActivity, plan_of
from adinterface._transforms.sparsity.graph import DependencyGraph
from adinterface._transforms.sparsity.patterns import Pattern
from adinterface._transforms.sparsity.row_sets import RowSets, RowsMix

Nodes: TypeAlias = Sequence[Array | None]
"""For each array, the node of each element; or `None` if it carries no derivative."""

Known: TypeAlias = Sequence[Array | None]
"""For each array, its values; or `None` if they are not known or not needed."""

_NONE, _ONE = np.zeros((), int), np.ones((), int)
_MOVES = rules.moving, rules.reading, rules.writing
# A scan whose states have more elements than this, over all its steps, may count as having any length.
_LONG_SCAN = 2**16


def _spread(nodes: Array | None, spec: Spec) -> Array:
    nodes = _NONE if nodes is None else nodes
    return nodes if nodes.shape == spec.shape else np.broadcast_to(nodes, spec.shape)


def _union(graph: DependencyGraph, parts: Iterable[Array | None]) -> Array | None:
    given = [part for part in parts if part is not None]
    return functools.reduce(graph.union, given) if given else None


def _everything(graph: DependencyGraph, nodes: Nodes) -> Array | None:
    return _union(graph, (graph.linked(part, _ONE, _ONE) for part in nodes if part is not None))


def _through_primitive(
    graph: DependencyGraph,
    primitive: Primitive,
    step: Step,
    specs: Sequence[Spec],
    nodes: Nodes,
    known: Known,
) -> Array | None:
    if primitive.elementwise:
        return _union(graph, nodes)
    if primitive._depends is None:
        return _everything(graph, nodes)
    args = [specs[slot] if value is None else value for slot, value in zip(step.args, known, strict=True)]
    if primitive._depends in _MOVES and all(is_inexact(a.dtype) or type(a) is not Spec for a in args):
        moved = [_spread(part, a) if type(a) is Spec else a for part, a in zip(nodes, args, strict=True)]
        return np.asarray(primitive.numpy(*moved, **step.params))
    links = primitive._depends(primitive, specs[step.results[0]], args, step.params)
    return _union(graph, (graph.linked(nodes[i], *labels) for i, *labels in links if nodes[i] is not None))


def _any_number_of_steps(
    graph: DependencyGraph, plan: Activity, states: int, nodes: Nodes, known: Known
) -> Nodes:
    """The state of a loop, as nodes that depend on its start and on what a step makes of them."""
    specs = plan.function.output_specs[:states]
    state = [graph.new(*spec.shape) if slot in plan.active else None for slot, spec in enumerate(specs)]
    after, _ = _walk(graph, plan, [*state, *nodes[states:]], [*[None] * states, *known[states:]])
    for own, *parts in zip(state, nodes, after, strict=False):
        for part in parts:
            if own is not None and part is not None:
                graph.join(own.ravel(), part.ravel())
    return state


def _through_while(graph: DependencyGraph, plan: Activity, nodes: Nodes, known: Known) -> Nodes:
    states = len(plan.function.outputs)
    while known[0] is not None:
        if not known[0]:
            return nodes[:states]
        after, values = _walk(graph, plan, nodes, known)
        nodes, known = [*after, *nodes[states:]], [*values, *known[states:]]
    return _any_number_of_steps(graph, plan, states, nodes, known)


def _through_scan(graph: DependencyGraph, plan: Activity, step: Step, nodes: Nodes, known: Known) -> Nodes:
    states, length, specs = step.params["states"], step.params["length"], plan.function.output_specs
    end, size = states + step.params["items"], sum(math.prod(spec.shape) for spec in specs[:states])
    ys = [
        np.zeros((length, *spec.shape), int) if slot in plan.active else None
        for slot, spec in zip(plan.function.outputs[states:], specs[states:], strict=True)
    ]
    is_uniform = all(part is None for part in [*nodes[states:end], *known[:end], *ys])
    if is_uniform and length >= size and length * size > _LONG_SCAN:
        return [*_any_number_of_steps(graph, plan, states, nodes, known), *ys]

    def inputs(state: Nodes, args: Nodes, i: int) -> Nodes:
        return [*state, *(None if x is None else x[i, ...] for x in args[states:end]), *args[end:]]

    state, values = nodes[:states], known[:states]
    for i in range(length)[:: -1 if step.params["reverse"] else 1]:
        after, found = _walk(graph, plan, inputs(state, nodes, i), inputs(values, known, i))
        state, values = after[:states], found[:states]
        for y, row in zip(ys, after[states:], strict=True):
            if y is not None and row is not None:
                y[i] = row
    return [*state, *ys]


def _through(
    graph: DependencyGraph, task: StepActivity, specs: Sequence[Spec], nodes: Nodes, known: Known
) -> Nodes:
    """The nodes of the results of a step, which may yet have to be broadcast."""
    step, bodies = task.step, task.bodies
    operation = step.operation
    if operation is control.scan:
        return _through_scan(graph, bodies[0], step, nodes, known)
    if operation is control.while_loop:
        return _through_while(graph, bodies[0], nodes, known)
    if operation is control.cond:
        sides = [_walk(graph, plan, nodes[1:], known[1:])[0] for plan in bodies]
        return [_union(graph, parts) for parts in zip(*sides, strict=True)]
    if bodies:
        return _walk(graph, bodies[0], nodes, known)[0]
    if not isinstance(operation, Operation):
        return [_through_primitive(graph, operation, step, specs, nodes, known)]
    is_elementwise = operation is callback and step.params["host"].elementwise
    return [_union(graph, nodes) if is_elementwise else _everything(graph, nodes)] * len(step.results)


def _compute(step: Step, values: list[Array | None]) -> None:
    """Fill in the results of a step, if what they are computed from is known."""
    args = [values[slot] for slot in step.args]
    if all(arg is not None for arg in args):
        found = step.operation(*args, **step.params)
        for slot, value in zip(step.results, found if type(found) is list else [found], strict=True):
            values[slot] = np.asarray(value)


def _walk(
    graph: DependencyGraph,
    plan: Activity,
    inputs: Nodes,
    given: Known,
    relied: dict[int, Array] | None = None,
) -> tuple[Nodes, Known]:
    """The nodes and the values of the outputs. `relied` gets each value that steered a step, by its slot."""
    function = plan.function
    specs, nodes, values = function.specs, function.slots(inputs), function.with_constants(given)
    for task in plan.tasks:
        step = task.step
        if task.computes:
            _compute(task.computes, values)
        if task.moves:
            known: list[Array | None] = [None] * len(step.args)
            for i in task.indexing:
                known[i] = values[step.args[i]]
                if relied is not None and known[i] is not None:
                    relied[step.args[i]] = known[i]
            found = _through(graph, task, specs, [nodes[slot] for slot in step.args], known)
            for slot, part in zip(step.results, found, strict=True):
                if part is not None and slot in plan.active:
                    nodes[slot] = _spread(part, specs[slot])
        for slot in task.ended:
            nodes[slot] = values[slot] = None
    return [nodes[slot] for slot in function.outputs], [values[slot] for slot in function.outputs]


def pattern_of(
    function: Function, wanted: Sequence[int], value: Callable[[int], Array | None] = lambda position: None
) -> tuple[Pattern, Mapping[int, Array]]:
    """The pattern of the outputs' Jacobian in the inputs `wanted`, laid end to end; and what it rests on.

    `value(position)` gives another input as a NumPy array, if it is known. It is asked only for those that
    lead to an index. The pattern holds while the slots in the second result have the values that are there.
    """
    plan, specs = plan_of(function, bits_of(wanted)), function.specs
    known = [value(i) if i in plan.needed and i not in plan.active else None for i in range(function.arity)]

    def through(kind: type[DependencyGraph]) -> tuple[Pattern, Mapping[int, Array]]:
        graph = kind([specs[i] for i in wanted])
        nodes, relied = dict(zip(wanted, map(np.asarray, graph.inputs), strict=True)), dict[int, Array]()
        with isolated(), np.errstate(all="ignore"):
            found, _ = _walk(graph, plan, [*map(nodes.get, range(function.arity))], known, relied)
        outputs = [_spread(*pair).ravel() for pair in zip(found, function.output_specs, strict=True)]
        return graph.pattern(np.concatenate([np.zeros(0, int), *outputs])), relied

    with contextlib.suppress(RowsMix):
        return through(RowSets)
    return through(DependencyGraph)
