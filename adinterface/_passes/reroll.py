"""Loop rerolling: turning the repeats of a function into scans, from the innermost loops outwards."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from adinterface import _primitives as p
from adinterface._core.backend import Values
from adinterface._core.scope import isolated
from adinterface._ir.function import Function, Step
from adinterface._ir.nodes import Node, applied
from adinterface._ir.operation import parted, rows_of, specs_of
from adinterface._ir.recorder import RECORDER, close_over
from adinterface._libraries import Array, Shape, Spec
from adinterface._passes.constant_propagation import mapped, propagate_constants
from adinterface._passes.licm import hoisted_scan
from adinterface._passes.ragged_loops import PaddedStep, Plans, ragged_repeats
from adinterface._passes.repeats import LAG, MOVABLE, Bodies, Repeat, Table, families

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


def _rows(stack: Array, span: range) -> Array:
    return (
        stack if len(span) == stack.shape[0] else p.slice(stack, region=p.Region.along(stack.shape, 0, span))
    )


def _start(span: int | range) -> int:
    return span.start if isinstance(span, range) else span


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
            rows = _rows(low.stack, range(low.number, low.number + len(rest) + 1))
            rows = np.moveaxis(rows if direction > 0 else p.flip(rows, axes=(0,)), 0, axis)
            parts.append(
                _value(
                    p.reshape(
                        rows, shape=(*shape[:axis], len(rest) * shape[axis] + shape[axis], *shape[axis + 1 :])
                    )
                )
            )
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
        self._states: dict[tuple[int, tuple[int | None, ...]], Hashable] = {}
        self._xs: dict[Hashable, Array] = {}
        self._captured: dict[Hashable, Array] = {}
        # Each value of the body has a key. That of a result is its position among those of an iteration.
        self._plan: list[tuple[Callable[[Values], Values], list[Hashable], Sequence[int]]] = []
        self._rows: dict[int, Hashable] = {}
        columns = iter(rewriter.table.reads(repeat).T)
        for position in range(repeat.start, repeat.start + repeat.period):
            step = self._function.steps[position]
            if (found := padded.get(position - repeat.start)) is not None:
                specs = found.function.input_specs[: len(step.args)]
                keys = [self._padded_source(next(columns), spec) for spec in specs]
                keys += [self._given(self._xs, column) for column in found.columns]
                self._plan.append((found.function.on(RECORDER), keys, step.results))
                continue
            keys = [self._source(next(columns)) for _ in step.args]
            if step.operation.name in MOVABLE:
                self._plan_moving(position, keys)
            else:
                self._plan_step(step, keys)

    def _plan_step(self, step: Step, keys: list[Hashable]) -> None:
        specs = [self._function.specs[slot] for slot in step.results]
        self._plan.append(
            (lambda args: applied(step.operation, args, step.params, specs), keys, step.results)
        )

    def _padded_source(self, column: Array, spec: Spec) -> Hashable:
        """`_source`, with constants padded to `spec`."""
        constants: list[Array] = [self._function.constants.get(slot) for slot in column.tolist()]
        if any(x is None for x in constants) or all(np.shape(x) == spec.shape for x in constants):
            return self._source(column)
        stack = np.zeros((len(column), *spec.shape), spec.dtype)
        for row, constant in zip(stack, constants, strict=True):
            row[tuple(map(slice, np.shape(constant)))] = constant
        return self._given(self._xs, stack)

    def _given(self, table: dict[Hashable, Array], array: Array, key: Hashable = None) -> Hashable:
        key = object() if key is None else key
        table[key] = _wrap(array)
        return key

    def _state(self, source: int, first: tuple[int | None, ...]) -> Hashable:
        """What was at `source` as many iterations ago as `first` has slots, which stand in at first."""
        if not first:
            return source
        if (source, first) not in self._states:
            self._states[source, first] = self._state(source, first[1:])
        return source, first

    def _source(self, column: Array) -> Hashable:
        """The key of an argument, given its slot at each iteration."""
        first, constants, read = int(column[0]), self._function.constants, self._rewriter.read
        if column[-1] >= self._base:
            iteration, source = divmod(int(column[-1]) - self._base, self._width)
            return self._state(source, tuple(column[: len(column) - 1 - iteration].tolist()))
        if (column == first).all():
            key = None if first in constants else ("slot", first)
            return key if key in self._captured else self._given(self._captured, read(first), key)
        slots, order = np.unique(column, return_inverse=True)
        if self._rewriter.table.is_constant[slots].all():
            return self._given(self._xs, np.array([constants[slot] for slot in column.tolist()]))
        shape = (1, *self._function.specs[first].shape)
        stack = p.concat(*(p.reshape(_wrap(read(slot)), shape=shape) for slot in slots.tolist()), axis=0)
        return self._given(self._xs, _value(p.take(stack, order)))

    def _plan_moving(self, position: int, keys: list[Hashable]) -> None:
        """A read or a write, as one at offsets."""
        steps = self._function.steps[position : self._repeat.stop : self._repeat.period]
        step, name, region = steps[0], steps[0].operation.name, steps[0].params["region"]
        starts = np.array([[*map(_start, each.params["region"].axes)] for each in steps], np.int64)
        if (
            name == "slice"
            and keys[0] in self._captured
            and self._plan_rows(step, self._captured[keys[0]], starts)
        ):
            return
        count, shape = 1 if name.startswith("slice") else 2, self._function.specs[step.args[0]].shape
        axes, offsets = list(step.params.get("axes", ())), keys[count:]
        loose = [axis for axis, span in enumerate(region.axes) if span != range(shape[axis])]
        for axis in loose:
            column = starts[:, axis].copy()
            is_steady = (column == column[0]).all()
            axes.append(axis)
            offsets.append(
                self._given(self._captured, column[0, ...]) if is_steady else self._given(self._xs, column)
            )
        params = {
            "region": region._shifted(loose, [-_start(region.axes[axis]) for axis in loose]),
            "axes": tuple(axes),
        }
        moved = Step(p.slice_at if count == 1 else p.update_at, (), params, step.results) if axes else step
        self._plan_step(moved, [*keys[:count], *offsets])

    def _plan_rows(self, step: Step, whole: Array, starts: Array) -> bool:
        """Take evenly spaced rows of an array as an item of the scan, if that is what a read takes."""
        spans, strides = list(step.params["region"].axes), np.diff(starts, axis=0)
        moving = np.flatnonzero(strides[0]).tolist()
        if len(moving) != 1 or type(spans[axis := moving[0]]) is range or (strides != strides[0]).any():
            return False
        stride = int(strides[0, axis])
        spans[axis] = range(int(starts[:, axis].min()), int(starts[:, axis].max()) + 1, abs(stride))
        region = p.Region(spans)
        rows = whole if region.shape == whole.shape else p.slice(whole, region=region)
        if place := sum(type(span) is range for span in spans[:axis]):
            rows = p.permute_dims(rows, axes=(place, *(i for i in range(rows.ndim) if i != place)))
        rows = rows if stride > 0 else p.flip(rows, axes=(0,))
        self._rows[step.results[0] - self._base] = self._given(self._xs, _value(rows))
        return True

    def _needed_later(self) -> tuple[dict[int, Hashable], list[int]]:
        """The results that outlive the repeat: the states that end as some, and the sources to stack."""
        iterations, last, stacked = self._repeat.iterations, {}, []
        is_needed = self._rewriter.table.last_reads[self._results] >= self._repeat.stop
        for source in np.flatnonzero(is_needed.any(axis=0)).tolist():
            needed = np.flatnonzero(is_needed[:, source]).tolist()
            if source in self._rows or needed[0] < iterations - LAG:
                stacked.append(source)
                continue
            for iteration in needed:
                held = (
                    key for key in self._states if key[0] == source and len(key[1]) == iterations - iteration
                )
                last[int(self._results[iteration, source])] = next(held, None) or self._state(
                    source, (None,) * (iterations - iteration)
                )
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
        last, stacked = self._needed_later()
        computed = [source for source in stacked if source not in self._rows]
        state, xs, captured = (
            [self._first(*key) for key in self._states],
            self._xs.values(),
            self._captured.values(),
        )

        def iteration(inputs: list[Node]) -> Values:
            known: dict[Hashable, Array] = dict(
                zip([*self._states, *self._xs, *self._captured], inputs, strict=True)
            )
            known.update({source: known[key] for source, key in self._rows.items()})
            for run, keys, results in self._plan:
                found = run([known[key] for key in keys])
                known.update(zip((slot - self._base for slot in results), found, strict=True))
            return [known[key] for key in [*self._states.values(), *computed]]

        body, _ = close_over(iteration, [*specs_of(state), *rows_of(xs), *specs_of(captured)])
        ends, stacks = parted(
            hoisted_scan(body, state, [*xs], [*captured], self._repeat.iterations), len(state)
        )
        values, final = self._rewriter.values, dict[Hashable, Array](zip(self._states, ends, strict=True))
        for slot, key in last.items():
            values[slot] = _value(final[key])
        columns = dict(zip(computed, stacks, strict=True))
        for source in stacked:
            stack = self._xs[self._rows[source]] if source in self._rows else columns[source]
            for number, slot in enumerate(self._results[:, source].tolist()):
                values[slot] = _Row(stack, number)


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


def _rerolled(
    function: Function, bodies: Bodies, inner: Callable[[Function], Function], step_cost: int
) -> Function:
    rerolled = function = mapped(function, bodies, inner)
    for _ in range(_MOST_PASSES):
        table = Table(rerolled, bodies)
        if not (plans := ragged_repeats(rerolled, table, step_cost)):
            exact = families(table, table.tokens, False) or families(table, table.tokens, True)
            plans = {repeat: {} for members in exact for repeat in members}
        if not plans:
            break
        rerolled = _rewritten(rerolled, table, plans)
    return function if rerolled is function else propagate_constants(rerolled, bodies)


def reroll(function: Function, step_cost: int) -> Function:
    """The same function, with its repeats as scans, and those of its bodies too.

    What changes from one iteration to the next (offsets, numbers, rows of an array) becomes the items of the
    scan, and results that are collected become its `ys`. It is `function` itself if nothing repeats.

    A loop whose slices grow or shrink is padded if that pays, for a compiler that takes as long over one step
    as `step_cost` elements take to compute.
    """
    bodies = Bodies()

    @functools.cache
    def each(body: Function) -> Function:
        return _rerolled(body, bodies, each, step_cost)

    with isolated():
        return each(function)
