"""Which slots of a function carry a derivative, and whose values decide where derivatives go."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from adinterface._core.scope import isolated
from adinterface._ir import control
from adinterface._ir.function import Function, Step, functions_in
from adinterface._ir.operation import Operation, bits_of
from adinterface._ir.recorder import expanded
from adinterface._libraries import Spec, is_inexact


class StepActivity(NamedTuple):
    """What a walk does at one step.

    Attributes:
        moves: Whether a result carries a derivative to an output.
        computes: The part of it whose values are needed, if any.
        indexing: The positions of the arguments whose values are indices, or lead to one inside a body.
        bodies: The plan of each function that the step runs.
        ended: The slots that no later step reads.
    """

    step: Step
    moves: bool
    computes: Step | None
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


def _of_loop(body: Function, states: int, active: int, flag: Sequence[int]) -> Activity:
    """The plan of a step, which also computes any state that later steps need."""
    wanted: list[int] = []
    while True:
        plan = plan_of(body, active, wanted)
        needed = [slot for slot in plan.indexing if slot < states]
        if (needed := sorted({*needed, *wanted, *(flag if needed else ())})) == wanted:
            return plan
        wanted = needed


def _inside(step: Step, specs: Sequence[Spec], active_slots: set[int]) -> tuple[list[int], list[Activity]]:
    """The index arguments of a step that moves, and the plans of its bodies."""
    operation, params = step.operation, step.params
    active = bits_of(i for i, slot in enumerate(step.args) if slot in active_slots)
    moved = [j for j, slot in enumerate(step.results) if slot in active_slots]
    if operation is control.scan:
        states = params["states"]
        plan = _of_loop(params["body"], states, active | bits_of(j for j in moved if j < states), [])
        return plan.indexing, [plan]
    if operation is control.while_loop:
        plan = _of_loop(params["body"], len(step.results), active | bits_of(moved), [0])
        flag = [0] if any(slot < len(step.results) for slot in plan.indexing) else []
        # A tolerance may change at every call, and must not change the pattern.
        exact = [i for i in sorted({*flag, *plan.indexing}) if not is_inexact(specs[step.args[i]].dtype)]
        return exact, [plan]
    if isinstance(operation, control.Control):
        plans = [plan_of(body, active >> operation.lead) for body in functions_in(params)]
        return sorted({slot + operation.lead for plan in plans for slot in plan.indexing}), plans
    if isinstance(operation, Operation) or operation.elementwise:
        return [], []
    if operation._depends is not None or operation.default is None:
        return [i for i, slot in enumerate(step.args) if not is_inexact(specs[slot].dtype)], []
    with isolated():
        plan = plan_of(expanded(operation, [specs[slot] for slot in step.args], params), active)
    return plan.indexing, [plan]


def plan_of(function: Function, inputs: int, wanted: Sequence[int] = ()) -> Activity:
    """The plan for derivatives from the inputs whose bits are set, and the values of the outputs `wanted`."""
    of_all_slots = dataclasses.replace(function, outputs=range(len(function.specs)), derived={})
    active = {slot for slot, sources in enumerate(of_all_slots.sources) if sources & inputs}
    needed, tasks = {function.outputs[j] for j in wanted}, []
    # Backwards from the outputs: the slots whose derivatives reach one, and those that a later task reads.
    reaching, read = set(function.outputs), set(function.outputs)
    for step in reversed(function.steps):
        moves = not active.isdisjoint(step.results) and not reaching.isdisjoint(step.results)
        computes = None if needed.isdisjoint(step.results) else step.pruned(needed)
        indexing, bodies = _inside(step, function.specs, active) if moves else ([], [])
        if moves:
            reaching.update(step.args)
            needed.update(step.args[i] for i in indexing)
        if computes:
            needed.update(computes.args)
        if moves or computes:
            tasks.append(StepActivity(step, moves, computes, indexing, bodies, set(step.args) - read))
            read.update(step.args)
    return Activity(function, active, needed, tasks[::-1])
