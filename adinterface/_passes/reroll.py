"""Loop rerolling: turning the repeats of a function into scans, from the innermost loops outwards."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from adinterface import _primitives as p
from adinterface._core.backend import Values
from adinterface._core.scope import isolated
from adinterface._ir.function import Function, Step, function_of, functions_in, with_functions
from adinterface._ir.nodes import Node, applied
from adinterface._ir.operation import Operation, parted
from adinterface._ir.recorder import RECORDER, close_over
from adinterface._libraries import Array, Shape, Spec
from adinterface._passes.constant_propagation import propagate_constants
from adinterface._passes.licm import hoisted_scan
from adinterface._passes.ragged_loops import PaddedStep, Plans, ragged_repeats
from adinterface._passes.repeats import LAG, MOVABLE, Repeat, Table, families

# Each pass rolls one level of a nest, or the loops that read what those of the last pass collected.
_MOST_PASSES = 12

_wrap = RECORDER._ambient.wrap


def _value(array: Array) -> Array:
    return RECORDER._ambient.values([array])[0]


class _Row(NamedTuple):
    """What one iteration of a scan gave.

    It is read from the stack anew at each use, so that the read can be rerolled.
    """

    stack: Array
    number: int


def _start(span: int | range) -> int:
    return span.start if isinstance(span, range) else span


def _spaced_rows(whole: Array, region: p.Region, starts: Array) -> Array | None:
    """What a read takes from `starts` at each iteration, if that is evenly spaced rows of an array."""
    spans, strides = list(region.axes), np.diff(starts, axis=0)
    moving = np.flatnonzero(strides[0]).tolist()
    if len(moving) != 1 or type(spans[axis := moving[0]]) is range or (strides != strides[0]).any():
        return None
    stride = int(strides[0, axis])
    spans[axis] = range(int(starts[:, axis].min()), int(starts[:, axis].max()) + 1, abs(stride))
    region = p.Region(spans)
    rows = whole if region.shape == whole.shape else p.slice(whole, region=region)
    if place := sum(type(span) is range for span in spans[:axis]):
        rows = p.permute_dims(rows, axes=(place, *(i for i in range(rows.ndim) if i != place)))
    return rows if stride > 0 else p.flip(rows, axes=(0,))


class _Rewriter:
    """A function, recorded again with some of its repeats as scans."""

    def __init__(self, function: Function, table: Table, inputs: Values) -> None:
        self.function, self.table = function, table
        self.values: list[Any] = function.with_constants(inputs)
        self._reshaped: dict[tuple[int, Shape], tuple[Array, Array]] = {}

    def read(self, slot: int) -> Array:
        if type(value := self.values[slot]) is not _Row:
            return value
        return _value(p.slice(value.stack, region=p.Region.along(value.stack.shape, 0, value.number)))

    def keep(self, steps: Sequence[Step]) -> None:
        values, specs = self.values, self.function.specs
        for operation, slots, params, results in steps:
            args: Values = [values[slot] for slot in slots]
            if _Row in map(type, args):
                if operation is p.reshape:
                    values[results[0]] = self._reshape(args[0], params["shape"])
                    continue
                args = (
                    self._joined(slots, params["axis"]) if operation is p.concat else [*map(self.read, slots)]
                )
            place = slice(results[0], results[-1] + 1)
            values[place] = applied(operation, args, params, specs[place])

    def _reshape(self, row: _Row, shape: Shape) -> _Row:
        if (key := (id(row.stack), shape)) not in self._reshaped:
            self._reshaped[key] = row.stack, p.reshape(row.stack, shape=(row.stack.shape[0], *shape))
        return _Row(self._reshaped[key][1], row.number)

    def _joined(self, slots: Sequence[int], axis: int) -> Values:
        """The parts of a concatenation, with each run of rows of one stack as one part."""

        def run(direction: int, item: tuple[int, int]) -> Hashable:
            row = self.values[item[1]]
            return (id(row.stack), row.number - direction * item[0]) if type(row) is _Row else item[0]

        numbers = [row.number for slot in slots if type(row := self.values[slot]) is _Row]
        direction, parts = 1 if numbers[0] <= numbers[-1] else -1, []
        for _, items in itertools.groupby(enumerate(slots), functools.partial(run, direction)):
            first, *rest = (slot for _, slot in items)
            if not rest:
                parts.append(self.read(first))
                continue
            low, shape = self.values[first if direction > 0 else rest[-1]], self.function.specs[first].shape
            rows, span = low.stack, range(low.number, low.number + len(rest) + 1)
            if len(span) < rows.shape[0]:
                rows = p.slice(rows, region=p.Region.along(rows.shape, 0, span))
            rows = np.moveaxis(rows if direction > 0 else p.flip(rows, axes=(0,)), 0, axis)
            shape = (*shape[:axis], len(span) * shape[axis], *shape[axis + 1 :])
            parts.append(_value(p.reshape(rows, shape=shape)))
        return parts


class _Scan:
    """One repeat, as a body and the arguments of a scan.

    Every constant and every offset is an argument of its own, even if all iterations share it. So the scans
    of an inner loop have the same body in all iterations of the outer one.
    """

    def __init__(self, rewriter: _Rewriter, repeat: Repeat, padded: Mapping[int, PaddedStep]) -> None:
        self._rewriter, self._repeat, self._function = rewriter, repeat, rewriter.function
        self._results = rewriter.table.results(repeat)
        self._base, self._width = int(self._results[0, 0]), self._results.shape[1]
        # The inputs of the body, and what the scan is given for each.
        self._states: dict[tuple[int, tuple[int | None, ...]], Node] = {}
        self._xs: dict[Node, Array] = {}
        self._captured: dict[Node, Array] = {}
        self._captured_slots: dict[int, Node] = {}
        # The results of one iteration. A `source` is a position among them.
        self._made: list[Node] = []
        columns = iter(rewriter.table.reads(repeat).T)
        for position in range(repeat.start, repeat.start + repeat.period):
            step = self._function.steps[position]
            if (found := padded.get(position - repeat.start)) is not None:
                specs = found.function.input_specs[: len(step.args)]
                args = [self._padded_argument(next(columns), spec) for spec in specs]
                self._made += found.function.on(RECORDER)([*args, *map(self._item, found.columns)])
                continue
            args = [self._argument(next(columns)) for _ in step.args]
            is_movable = step.operation.name in MOVABLE
            self._made += self._at_offsets(position, args) if is_movable else self._applied(step, args)

    def _applied(self, step: Step, args: Sequence[Node]) -> list[Node]:
        return applied(step.operation, args, step.params, [self._function.specs[s] for s in step.results])

    def _item(self, rows: Array) -> Node:
        """An input of the body that is one of these rows at each iteration."""
        self._xs[node := Node("input", rows.shape[1:], rows.dtype)] = _wrap(rows)
        return node

    def _steady(self, array: Array) -> Node:
        """An input of the body that is the same at all iterations."""
        self._captured[node := Node("input", array.shape, array.dtype)] = _wrap(array)
        return node

    def _state(self, source: int, first: tuple[int | None, ...]) -> Node:
        """What was at `source` as many iterations ago as `first` has slots, which stand in at first."""
        if not first:
            return self._made[source]
        for lag in range(1, len(first) + 1):
            if (key := (source, first[-lag:])) not in self._states:
                self._states[key] = Node("input", *self._function.specs[self._base + source])
        return self._states[source, first]

    def _argument(self, column: Array) -> Node:
        """An argument in the body, given its slot at each iteration."""
        first, constants, read = int(column[0]), self._function.constants, self._rewriter.read
        if column[-1] >= self._base:
            iteration, source = divmod(int(column[-1]) - self._base, self._width)
            return self._state(source, tuple(column[: len(column) - 1 - iteration].tolist()))
        if (column == first).all():
            if first in constants or first not in self._captured_slots:
                self._captured_slots[first] = self._steady(read(first))
            return self._captured_slots[first]
        slots, order = np.unique(column, return_inverse=True)
        if self._rewriter.table.is_constant[slots].all():
            return self._item(np.array([constants[slot] for slot in column.tolist()]))
        shape = (1, *self._function.specs[first].shape)
        stack = p.concat(*(p.reshape(_wrap(read(slot)), shape=shape) for slot in slots.tolist()), axis=0)
        return self._item(_value(p.take(stack, order)))

    def _padded_argument(self, column: Array, spec: Spec) -> Node:
        """`_argument`, with constants padded to `spec`."""
        constants: list[Array] = [self._function.constants.get(slot) for slot in column.tolist()]
        if any(x is None for x in constants) or all(np.shape(x) == spec.shape for x in constants):
            return self._argument(column)
        stack = np.zeros((len(column), *spec.shape), spec.dtype)
        for row, constant in zip(stack, constants, strict=True):
            row[tuple(map(slice, np.shape(constant)))] = constant
        return self._item(stack)

    def _at_offsets(self, position: int, args: list[Node]) -> list[Node]:
        """A read or a write, as one at offsets."""
        steps = self._function.steps[position : self._repeat.stop : self._repeat.period]
        step, name, region = steps[0], steps[0].operation.name, steps[0].params["region"]
        starts = np.array([[*map(_start, each.params["region"].axes)] for each in steps], np.int64)
        whole = self._captured.get(args[0]) if name == "slice" else None
        if whole is not None and (rows := _spaced_rows(whole, region, starts)) is not None:
            return [self._item(_value(rows))]
        shape = self._function.specs[step.args[0]].shape
        loose = [axis for axis, span in enumerate(region.axes) if span != range(shape[axis])]
        for column in map(np.array, starts.T[loose]):
            args.append(self._steady(column[0, ...]) if (column == column[0]).all() else self._item(column))
        if axes := (*step.params.get("axes", ()), *loose):
            params = {"region": region._shifted(loose, -starts[0, loose]), "axes": axes}
            step = Step(p.slice_at if name.startswith("slice") else p.update_at, (), params, step.results)
        return self._applied(step, args)

    def _needed_later(self) -> tuple[dict[int, Node], list[int]]:
        """The results that outlive the repeat: the states that end as some, and the sources to stack."""
        iterations, last, stacked = self._repeat.iterations, {}, []
        is_needed = self._rewriter.table.last_reads[self._results] >= self._repeat.stop
        for source in np.flatnonzero(is_needed.any(axis=0)).tolist():
            needed = np.flatnonzero(is_needed[:, source]).tolist()
            if self._made[source] in self._xs or needed[0] < iterations - LAG:
                stacked.append(source)
                continue
            for iteration in needed:
                lag = iterations - iteration
                held = (first for own, first in self._states if own == source and len(first) == lag)
                last[int(self._results[iteration, source])] = self._state(source, next(held, (None,) * lag))
        return last, stacked

    def _first(self, source: int, first: tuple[int | None, ...]) -> Array:
        if first[0] is not None:
            return _wrap(self._rewriter.read(first[0]))
        shape, dtype = self._function.specs[self._base + source]
        zero = np.zeros((), dtype)
        return _wrap(
            applied(p.broadcast_to, [zero], {"shape": shape}, [Spec(shape, dtype)])[0] if shape else zero
        )

    def apply(self) -> None:
        """Record the scan, and give the rewriter those of its results that are needed later."""
        last, stacked = self._needed_later()
        states, xs, captured = self._states, self._xs, self._captured
        ys = [self._made[source] for source in stacked if self._made[source] not in xs]
        outputs = [*(self._state(source, first[1:]) for source, first in states), *ys]
        body, _ = function_of([*states.values(), *xs, *captured], outputs, lambda node: False)
        start = [self._first(*key) for key in states]
        found = hoisted_scan(body, start, [*xs.values()], [*captured.values()], self._repeat.iterations)
        ends, stacks = parted(found, len(states))
        final, whole = dict(zip(states.values(), ends, strict=True)), xs | dict(zip(ys, stacks, strict=True))
        for slot, state in last.items():
            self._rewriter.values[slot] = _value(final[state])
        for source in stacked:
            for number, slot in enumerate(self._results[:, source].tolist()):
                self._rewriter.values[slot] = _Row(whole[self._made[source]], number)


def _rewritten(function: Function, table: Table, plans: Plans) -> Function:
    def run(inputs: list[Node]) -> Values:
        rewriter, done = _Rewriter(function, table, inputs), 0
        for repeat, padded in sorted(plans.items()):
            rewriter.keep(function.steps[done : repeat.start])
            _Scan(rewriter, repeat, padded).apply()
            done = repeat.stop
        rewriter.keep(function.steps[done:])
        return [rewriter.read(slot) for slot in function.outputs]

    return close_over(run, function.input_specs)[0]


def _with_bodies(function: Function, change: Callable[[Function], Function]) -> Function:
    """A function with `change` applied to each of its bodies, or itself if that changes none."""
    steps, has_changed = list(function.steps), False
    for position, step in enumerate(steps):
        if isinstance(step.operation, Operation):
            has_changed |= any(
                change(body).fingerprint != body.fingerprint for body in functions_in(step.params)
            )
            steps[position] = step._replace(params=with_functions(step.params, change))
    return dataclasses.replace(function, steps=steps, derived={}) if has_changed else function


def reroll(function: Function, step_cost: int) -> Function:
    """The same function, with its repeats as scans, and those of its bodies too.

    What changes from one iteration to the next (offsets, numbers, rows of an array) becomes the items of the
    scan, and results that are collected become its `ys`. It is `function` itself if nothing repeats.

    A loop whose slices grow or shrink is padded if that pays, for a compiler that takes as long over one step
    as `step_cost` elements take to compute.
    """
    done: dict[bytes, Function] = {}

    def once(body: Function) -> Function:
        if body.fingerprint not in done:
            done[body.fingerprint] = each(body)
        return done[body.fingerprint]

    def each(body: Function) -> Function:
        rerolled = body = _with_bodies(body, once)
        for _ in range(_MOST_PASSES):
            table = Table(rerolled)
            if not (plans := ragged_repeats(rerolled, table, step_cost)):
                exact = families(table, table.tokens, False) or families(table, table.tokens, True)
                plans = {repeat: {} for members in exact for repeat in members}
            if not plans:
                break
            rerolled = _rewritten(rerolled, table, plans)
        return body if rerolled is body else propagate_constants(rerolled)

    with isolated():
        return each(function)
