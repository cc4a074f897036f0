"""The pattern of a function's Jacobian, by walking its steps with a node of a graph for each element."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from adinterface._core.scope import isolated
from adinterface._ir import control, rules
from adinterface._ir.callback import callback
from adinterface._ir.function import Function, Step, functions_in
from adinterface._ir.operation import bits_of
from adinterface._ir.primitive import Primitive
from adinterface._ir.recorder import expanded
from adinterface._libraries import Array, Spec, is_inexact
from adinterface._transforms.sparsity.graph import DependencyGraph
from adinterface._transforms.sparsity.patterns import Pattern
from adinterface._transforms.sparsity.row_sets import RowSets, RowsMix

Nodes: TypeAlias = Sequence[Array | None]
"""For each array, the node of each element; or `None` if it carries no derivative."""

Known: TypeAlias = Sequence[Array | None]
"""For each array, its values; or `None` if they are not known or not needed."""

Through: TypeAlias = Callable[[DependencyGraph, Nodes, Known], Nodes]
"""Gives the nodes of a step's results, which may yet have to be broadcast, from those of its arguments."""

_NONE, _ONE = np.zeros((), int), np.ones((), int)
# A scan whose states have more elements than this, over all its steps, may count as having any length.
_LONG_SCAN = 2**16


def _spread(nodes: Array | None, spec: Spec) -> Array:
    nodes = _NONE if nodes is None else nodes
    return nodes if nodes.shape == spec.shape else np.broadcast_to(nodes, spec.shape)


def _union(graph: DependencyGraph, parts: Iterable[Array | None]) -> Array | None:
    given = [part for part in parts if part is not None]
    return functools.reduce(graph.union, given) if given else None


class _Task(NamedTuple):
    """What a walk does at one step.

    Attributes:
        computes: The part of it whose values are needed, if any.
        through: Its rule, if a result carries a derivative to an output.
        indexing: The positions of the arguments whose values are indices, or lead to one inside a body.
        ended: The slots that no later step reads.
    """

    step: Step
    computes: Step | None
    through: Through | None
    indexing: Sequence[int]
    ended: set[int]


class _Plan:
    """Activity analysis, for derivatives from the inputs whose bits are set and the values of some outputs.

    Attributes:
        active: The slots that carry a derivative.
        indexing: The inputs whose values are needed.
    """

    def __init__(self, function: Function, inputs: int, wanted: Sequence[int] = ()) -> None:
        self.function, self._tasks = function, list[_Task]()
        of_all_slots = dataclasses.replace(function, outputs=range(len(function.specs)), derived={})
        self.active = {slot for slot, sources in enumerate(of_all_slots.sources) if sources & inputs}
        needed = {function.outputs[j] for j in wanted}
        # Backwards from the outputs: the slots whose derivatives reach one, and those read later.
        reaching, read = set(function.outputs), set(function.outputs)
        for step in reversed(function.steps):
            moves = not self.active.isdisjoint(step.results) and not reaching.isdisjoint(step.results)
            computes = None if needed.isdisjoint(step.results) else step.pruned(needed)
            through, indexing = _rule_for(step, function.specs, self.active) if moves else (None, [])
            if moves:
                reaching.update(step.args)
                needed.update(step.args[i] for i in indexing)
            if computes:
                needed.update(computes.args)
            if moves or computes:
                self._tasks.append(_Task(step, computes, through, indexing, set(step.args) - read))
                read.update(step.args)
        self.indexing = [slot for slot in range(function.arity) if slot in needed]

    def walk(
        self, graph: DependencyGraph, inputs: Nodes, given: Known, relied: dict[int, Array] | None = None
    ) -> tuple[Nodes, Known]:
        """The nodes and the values of the outputs. `relied` gets each index that was used, by its slot."""
        function = self.function
        nodes, values = function.slots(inputs), function.with_constants(given)
        for step, computes, through, indexing, ended in reversed(self._tasks):
            if computes:
                _compute(computes, values)
            if through:
                known: list[Array | None] = [None] * len(step.args)
                for i in indexing:
                    known[i] = values[step.args[i]]
                    if relied is not None and known[i] is not None:
                        relied[step.args[i]] = known[i]
                found = through(graph, [nodes[slot] for slot in step.args], known)
                for slot, part in zip(step.results, found, strict=True):
                    if part is not None and slot in self.active:
                        nodes[slot] = _spread(part, function.specs[slot])
            for slot in ended:
                nodes[slot] = values[slot] = None
        return [nodes[slot] for slot in function.outputs], [values[slot] for slot in function.outputs]


def _compute(step: Step, values: list[Array | None]) -> None:
    """Fill in the results of a step, if what they are computed from is known."""
    args = [values[slot] for slot in step.args]
    if all(arg is not None for arg in args):
        found = step.operation(*args, **step.params)
        for slot, value in zip(step.results, found if type(found) is list else [found], strict=True):
            values[slot] = np.asarray(value)


def _of_loop(body: Function, states: int, active: int, flag: Sequence[int]) -> _Plan:
    """The plan of a step, which also computes any state that later steps need."""
    wanted: list[int] = []
    while True:
        plan = _Plan(body, active, wanted)
        needed = [slot for slot in plan.indexing if slot < states]
        if (needed := sorted({*needed, *wanted, *(flag if needed else ())})) == wanted:
            return plan
        wanted = needed


def _rule_for(step: Step, specs: Sequence[Spec], active_slots: set[int]) -> tuple[Through, Sequence[int]]:
    """The rule of a step that carries a derivative, and the positions of its index arguments."""
    operation, params = step.operation, step.params
    if isinstance(operation, Primitive):
        if operation.elementwise or not (operation._depends or operation.default):
            return functools.partial(_through_all, operation.elementwise, 1), []
        if operation._depends:
            indices = [i for i, slot in enumerate(step.args) if not is_inexact(specs[slot].dtype)]
            return functools.partial(_through_primitive, operation, step, specs), indices
        lead, bodies = 0, [expanded(operation, [specs[slot] for slot in step.args], params)]
    elif isinstance(operation, control.Control):
        lead, bodies = operation.lead, list(functions_in(params))
    else:
        is_elementwise = operation is callback and params["host"].elementwise
        return functools.partial(_through_all, is_elementwise, len(step.results)), []
    active = bits_of(i for i, slot in enumerate(step.args) if slot in active_slots)
    moved = bits_of(j for j, slot in enumerate(step.results) if slot in active_slots)
    if operation is control.scan:
        plan = _of_loop(bodies[0], params["states"], active | moved % 2 ** params["states"], [])
        return functools.partial(_through_scan, plan, step), plan.indexing
    if operation is control.while_loop:
        plan = _of_loop(bodies[0], len(step.results), active | moved, [0])
        # A tolerance may change at every call, and must not change the pattern.
        exact = [i for i in plan.indexing if not is_inexact(specs[step.args[i]].dtype)]
        is_followed = any(slot < len(step.results) for slot in plan.indexing)
        return functools.partial(_through_while, plan), sorted({0, *exact}) if is_followed else exact
    plans = [_Plan(body, active >> lead) for body in bodies]

    def through_any(graph: DependencyGraph, nodes: Nodes, known: Known) -> Nodes:
        sides = [plan.walk(graph, nodes[lead:], known[lead:])[0] for plan in plans]
        return [_union(graph, parts) for parts in zip(*sides, strict=True)]

    return through_any, sorted({slot + lead for plan in plans for slot in plan.indexing})


def _through_all(is_elementwise: bool, count: int, graph: DependencyGraph, nodes: Nodes, _: Known) -> Nodes:
    """Each of `count` results depends on all of the arguments, or on the same element of each."""
    parts = (
        nodes if is_elementwise else (graph.linked(part, _ONE, _ONE) for part in nodes if part is not None)
    )
    return [_union(graph, parts)] * count


def _through_primitive(
    primitive: Primitive,
    step: Step,
    specs: Sequence[Spec],
    graph: DependencyGraph,
    nodes: Nodes,
    known: Known,
) -> Nodes:
    args = [specs[slot] if value is None else value for slot, value in zip(step.args, known, strict=True)]
    if primitive._depends is rules.moving and all(is_inexact(a.dtype) or type(a) is not Spec for a in args):
        moved = [_spread(part, a) if type(a) is Spec else a for part, a in zip(nodes, args, strict=True)]
        return [np.asarray(primitive.numpy(*moved, **step.params))]
    assert primitive._depends is not None
    links = primitive._depends(specs[step.results[0]], *args, **step.params)
    return [_union(graph, (graph.linked(nodes[i], *labels) for i, *labels in links if nodes[i] is not None))]


def _any_number_of_steps(
    graph: DependencyGraph, plan: _Plan, states: int, nodes: Nodes, known: Known
) -> Nodes:
    """The state of a loop, as nodes that depend on its start and on what a step makes of them."""
    specs = plan.function.output_specs[:states]
    state = [graph.new(*spec.shape) if slot in plan.active else None for slot, spec in enumerate(specs)]
    after, _ = plan.walk(graph, [*state, *nodes[states:]], [*[None] * states, *known[states:]])
    for own, *parts in zip(state, nodes, after, strict=False):
        for part in parts:
            if own is not None and part is not None:
                graph.join(own.ravel(), part.ravel())
    return state


def _through_while(plan: _Plan, graph: DependencyGraph, nodes: Nodes, known: Known) -> Nodes:
    states = len(plan.function.outputs)
    while known[0] is not None:
        if not known[0]:
            return nodes[:states]
        after, values = plan.walk(graph, nodes, known)
        nodes, known = [*after, *nodes[states:]], [*values, *known[states:]]
    return _any_number_of_steps(graph, plan, states, nodes, known)


def _through_scan(plan: _Plan, step: Step, graph: DependencyGraph, nodes: Nodes, known: Known) -> Nodes:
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
        after, found = plan.walk(graph, inputs(state, nodes, i), inputs(values, known, i))
        state, values = after[:states], found[:states]
        for y, row in zip(ys, after[states:], strict=True):
            if y is not None and row is not None:
                y[i] = row
    return [*state, *ys]


def pattern_of(
    function: Function, wanted: Sequence[int], value: Callable[[int], Array | None] = lambda position: None
) -> tuple[Pattern, Mapping[int, Array]]:
    """The pattern of the outputs' Jacobian in the inputs `wanted`, laid end to end; and what it rests on.

    `value(position)` gives another input as a NumPy array, if it is known. It is asked only for those that
    lead to an index. The pattern holds while the slots in the second result have the values that are there.
    """
    plan, specs = _Plan(function, bits_of(wanted)), function.specs
    indices = set(plan.indexing) - plan.active
    known = [value(i) if i in indices else None for i in range(function.arity)]

    def through(kind: type[DependencyGraph]) -> tuple[Pattern, Mapping[int, Array]]:
        graph = kind([specs[i] for i in wanted])
        nodes, relied = dict(zip(wanted, map(np.asarray, graph.inputs), strict=True)), dict[int, Array]()
        with isolated(), np.errstate(all="ignore"):
            found, _ = plan.walk(graph, [*map(nodes.get, range(function.arity))], known, relied)
        outputs = [_spread(*pair).ravel() for pair in zip(found, function.output_specs, strict=True)]
        return graph.pattern(np.concatenate([np.zeros(0, int), *outputs])), relied

    with contextlib.suppress(RowsMix):
        return through(RowSets)
    return through(DependencyGraph)
