"""Choosing the repeats whose iterations differ in their extents, and which padding would make alike."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from adinterface._ir.function import Function, Step, function_of
from adinterface._ir.nodes import Node, inputs_like
from adinterface._ir.recorder import RECORDER
from adinterface._libraries import Array, Spec
from adinterface._passes.padding import Box, CannotPad, Padded, Padder
from adinterface._passes.repeats import Repeat, Table, families

# A loop that comes in fewer sizes than this may as well be prepared once for each.
_MANY_SIZES = 6
# What a scan with a body of its own costs to prepare, in steps.
_OWN_SCAN = 400
# Padding must save more time in preparing than it costs in so many calls.
_CALLS = 1000
# Masks and their pullbacks take as long to compile as so many elements do to compute.
_MASKS = 2 * 10**8


class PaddedStep(NamedTuple):
    """A step as a function of its padded arguments and of one integer from each of `columns`."""

    function: Function
    columns: Sequence[Array]


Plans = dict[Repeat, Mapping[int, PaddedStep]]
"""For each repeat, the steps that need padding, by their positions in an iteration."""


def _padded(
    steps: Sequence[Step], args: Sequence[Box], specs: Sequence[Spec], results: Sequence[Box]
) -> tuple[PaddedStep, list[Box]]:
    """One step of a family on the largest extents, and the boxes of its results."""
    scope, inputs = RECORDER._ambient, inputs_like(specs)
    columns: list[Array] = []
    numbers: dict[bytes, Node] = {}

    def number(column: Array) -> Array:
        if (column == column[0]).all():
            return np.array(column[0])
        if (key := column.tobytes()) not in numbers:
            columns.append(column.copy())
            numbers[key] = Node("input", (), np.dtype(np.int64))
        return scope.wrap(numbers[key])

    found = Padder(steps, results, number)(*map(Padded, scope.arrays(inputs), args))
    outputs = scope.values(y.array for y in found)
    function, _ = function_of([*inputs, *numbers.values()], outputs, lambda node: False)
    return PaddedStep(function, columns), [y.box for y in found]


class _Family:
    """Repeats that do the same but for their extents.

    They get one body, so a loop around them can be rerolled.
    """

    def __init__(self, function: Function, table: Table, members: Sequence[Repeat]) -> None:
        self._function, self._table, self._members = function, table, members
        self._reads = np.vstack([table.reads(repeat) for repeat in members])
        self._results = np.vstack([table.results(repeat) for repeat in members])
        self._starts = np.concatenate([np.arange(s.start, s.stop, s.period) for s in members])
        self._period = members[0].period

    def pays(self, step_cost: int) -> bool:
        table, saved = self._table, {}
        iterations = table.tokens[self._starts[:, None] + np.arange(self._period)]
        if len({row.tobytes() for row in iterations}) < _MANY_SIZES:
            return False
        for repeat in self._members:
            tokens = table.tokens[repeat.start : repeat.stop]
            weight = int(table.weights[repeat.stop] - table.weights[repeat.start])
            is_exact = (tokens[self._period :] == tokens[: -self._period]).all()
            saved[tokens.tobytes()] = min(weight, _OWN_SCAN) if is_exact else weight
        sizes = table.sizes[self._results]
        padded = len(sizes) * int(sizes.max(axis=0)[(sizes != sizes[0]).any(axis=0)].sum())
        return sum(saved.values()) * step_cost > _MASKS + _CALLS * padded

    def plans(self) -> Plans:
        table, function, results = self._table, self._function, self._results
        reads, made, plan = iter(self._reads.T), iter(results.T), {}
        known: dict[int, Box] = {}

        def argument(column: Array) -> Box:
            own = column - results[:, 0]
            if int(own[0]) in known and (own == own[0]).all():
                return known[int(own[0])]
            box = Box.first(table.extents(column), bool(table.is_constant[column].all()))
            if box.ragged and not box.is_constant:
                raise CannotPad
            return box

        for position in range(self._period):
            steps = [function.steps[i] for i in (self._starts + position).tolist()]
            args, slots = (
                [argument(next(reads)) for _ in steps[0].args],
                [next(made) for _ in steps[0].results],
            )
            boxes = [Box.first(table.extents(column)) for column in slots]
            tokens = table.tokens[self._starts + position]
            if (tokens == tokens[0]).all():
                continue
            specs = [
                Spec(box.shape, function.specs[s].dtype) for box, s in zip(args, steps[0].args, strict=True)
            ]
            plan[position], boxes = _padded(steps, args, specs, boxes)
            for column, box in zip(slots, boxes, strict=True):
                if box.ragged:
                    # What outlives its iteration is a state or a row of a stack, and those have one shape.
                    if (table.last_reads[column] >= self._starts + self._period).any():
                        raise CannotPad
                    known[int(column[0] - results[0, 0])] = box
        edges = np.cumsum([0, *(repeat.iterations for repeat in self._members)]).tolist()
        return {
            repeat: {i: PaddedStep(f, [c[first:last] for c in columns]) for i, (f, columns) in plan.items()}
            for repeat, first, last in zip(self._members, edges, edges[1:], strict=False)
        }


def ragged_repeats(function: Function, table: Table, step_cost: int) -> Plans:
    """The repeats that are alike but for their extents, and are worth padding."""
    plans: Plans = {}
    for members in families(table, table.loose_tokens, False) if table.most_sizes >= _MANY_SIZES else ():
        if (family := _Family(function, table, members)).pays(step_cost):
            with contextlib.suppress(CannotPad):
                plans |= family.plans()
    return plans
