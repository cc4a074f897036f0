"""CSE before rerolling, for a function that mostly computes the same things again, as a recursion may."""

from __future__ import annotations

from collections.abc import Hashable

from adinterface._ir.function import Function
from adinterface._ir.operation import Operation
from adinterface._passes.repeats import first_copies

# CSE spoils exact repeats, so it comes first only for a long function that it shortens this many times.
_LONG, _SHORTENING = 1000, 4


def early_cse(function: Function) -> Function:
    """The function with each value computed once, or itself if that would leave most of its steps."""
    if len(function.steps) < _LONG:
        return function
    same, steps = list(range(len(function.specs))), []
    known: dict[Hashable, int] = {}
    for slot, first in first_copies(function).items():
        same[slot] = first
    for step in function.steps:
        args, slot = tuple([same[arg] for arg in step.args]), step.results[0]
        if not isinstance(step.operation, Operation):
            same[slot] = known.setdefault((step.operation, args, *step.params.items()), slot)
        if same[slot] == slot:
            steps.append((step, args))
            if _SHORTENING * len(steps) > len(function.steps):
                return function
    outputs = [same[slot] for slot in function.outputs]
    shared = [step._replace(args=args) for step, args in steps]
    whole = Function(function.arity, function.specs, function.constants, shared, outputs)
    return whole.cut(range(function.arity), outputs)
