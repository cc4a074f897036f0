"""Which slots of a function carry a derivative, and whose values decide where derivatives go."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from adinterface._core.scope import isolated
from adinterface._ir import control
from adinterface._ir.function import Function, Step
from adinterface._ir.operation import Operation, bits_of, positions_in
from adinterface._ir.recorder import expanded
from adinterface._libraries import Spec, is_inexact


class StepActivity(NamedTuple):
    """What a walk does at one step.

    Attributes:
        moves: Whether a result carries a derivative to an output.
        computes: Whether the value of a result is needed.
        indexing: The positions of the arguments whose values are indices, or lead to one inside a body.
        bodies: The plan of each function that the step runs.
        ended: The slots that no later step reads.
    """

    step: Step
    moves: bool
    computes: bool
    indexing: Sequence[int]
    bodies: Sequence[Activity]
    ended: set[int]


class Activity(NamedTuple):
    """How to walk a function.

    Attributes:
        active: The slots that carry a derivative.
        needed: The slots whose values are needed.
    """

    function: Function
    active: set[int]
    needed: set[int]
    tasks: Sequence[StepActivity]

    @property
    def indexing(self) -> list[int]:
        """The inputs whose values are needed."""
        return [slot for slot in range(self.function.arity) if slot in self.needed]


def _moved(step: Step, specs: Sequence[Spec], active: int) -> list[int]:
    """The positions of the results that get a derivative from the arguments whose bits are in `active`."""
    operation = step.operation
    if isinstance(operation, Operation):
        sources = operation.sources(len(step.args), len(step.results), step.params)
    else:
        sources = [-operation.differentiable]
    return [j for j, bits in enumerate(sources) if bits & active and is_inexact(specs[step.results[j]].dtype)]


def _of_loop(body: Function, states: int, active: int, flag: Sequence[int]) -> Activity:
    """The plan of a step, which also computes any state that later steps need."""
    wanted: list[int] = []
    while True:
        plan = plan_of(body, active, wanted)
        needed = [slot for slot in plan.indexing if slot < states]
        if (needed := sorted({*needed, *wanted, *(flag if needed else ())})) == wanted:
            return plan
        wanted = needed


def _inside(
    step: Step, specs: Sequence[Spec], active: int, moved: Iterable[int]
) -> tuple[list[int], list[Activity]]:
    """The index arguments of a step that moves, and the plans of its bodies."""
    operation, params = step.operation, step.params
    if operation is control.scan:
        states = params["states"]
        plan = _of_loop(params["body"], states, active | bits_of(j for j in moved if j < states), [])
        return plan.indexing, [plan]
    if operation is control.while_loop:
        plan = _of_loop(params["body"], len(step.results), active | bits_of(moved), [0])
        flag = [0] if any(slot < len(step.results) for slot in plan.indexing) else []
        # A tolerance may change at every call, and must not change the pattern.
        return [i for i in sorted({*flag, *plan.indexing}) if not is_inexact(specs[step.args[i]].dtype)], [
            plan
        ]
    if operation is control.cond:
        plans = [plan_of(branch, active >> 1) for branch in params["branches"]]
        return sorted({slot + 1 for plan in plans for slot in plan.indexing}), plans
    if operation is control.checkpoint:
        body = params["body"]
    elif isinstance(operation, Operation) or operation.elementwise:
        return [], []
    elif operation._depends is None and operation.default is not None:
        with isolated():
            body = expanded(operation, [specs[slot] for slot in step.args], params)
    else:
        return [i for i, slot in enumerate(step.args) if not is_inexact(specs[slot].dtype)], []
    plan = plan_of(body, active)
    return plan.indexing, [plan]


def _read(step: Step, needed: set[int]) -> Iterable[int]:
    """The slots that the needed results of a step are computed from."""
    if not isinstance(step.operation, Operation):
        return step.args
    used = [slot in needed for slot in step.results]
    return [step.args[i] for i in step.operation._pruned(len(step.args), used, step.params)[0]]


def plan_of(function: Function, inputs: int, wanted: Sequence[int] = ()) -> Activity:
    """The plan for derivatives from the inputs whose bits are set, and the values of the outputs `wanted`."""
    active, specs = set(positions_in(inputs)), function.specs
    flows: dict[int, tuple[int, list[int]]] = {}
    for number, step in enumerate(function.steps):
        bits = bits_of(i for i, slot in enumerate(step.args) if slot in active)
        if bits and (moved := _moved(step, specs, bits)):
            flows[number] = bits, moved
            active.update(step.results[j] for j in moved)
    needed = {function.outputs[j] for j in wanted}
    return Activity(function, active, needed, _tasks(function, flows, needed))


def _tasks(
    function: Function, flows: Mapping[int, tuple[int, list[int]]], needed: set[int]
) -> list[StepActivity]:
    """Work backwards from the outputs, adding to `needed`."""
    reaching, read, tasks = set(function.outputs), set(function.outputs), []
    for number, step in reversed(list(enumerate(function.steps))):
        moves = number in flows and not reaching.isdisjoint(step.results)
        computes = not needed.isdisjoint(step.results)
        indexing, bodies = _inside(step, function.specs, *flows[number]) if moves else ([], [])
        if moves:
            reaching.update(step.args)
            needed.update(step.args[i] for i in indexing)
        if computes:
            needed.update(_read(step, needed))
        if moves or computes:
            tasks.append(StepActivity(step, moves, computes, indexing, bodies, set(step.args) - read))
            read.update(step.args)
    return tasks[::-1]
