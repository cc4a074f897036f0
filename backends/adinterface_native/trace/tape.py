"""Reverse mode: a list of the primitives applied, and one loop back over it.

A part of a long array costs only the part, both ways: see `Version` and `Totals`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from adinterface.extend import Operation, Primitive, Region, Spec, Value, Values, ValuesMap, linearise_values
from adinterface_native._compat import is_sole_holder
from adinterface_native.graph.nodes import Shape
from adinterface_native.trace.totals import (
    ADD_ROWS,
    LONG_ARRAY,
    PUT_ROWS,
    RESHAPE,
    SLICE,
    SLICE_AT,
    TAKE,
    UPDATE,
    UPDATE_AT,
    Totals,
    is_small_part,
)
from adinterface_native.trace.tracers import Params, Trace, Tracer, Version

if TYPE_CHECKING:
    from adinterface_native._backend import NativeBackend

# Where their values are known, taping the path taken is cheaper than their pullbacks, which compute it again.
_DECIDED_BY_VALUES = "while_loop", "cond"
_WRITES = frozenset({UPDATE, PUT_ROWS, ADD_ROWS})
_AT_FIXED_PLACES = {SLICE_AT: SLICE, UPDATE_AT: UPDATE}
_ON_PARTS = frozenset({RESHAPE, SLICE, TAKE, *_WRITES, *_AT_FIXED_PLACES})

_spec = functools.lru_cache(maxsize=4096)(Spec)


def _moved(region: Region, axes: Shape, offsets: Values) -> Region:
    shifts = dict(zip(axes, map(int, offsets), strict=True))
    return Region(
        [
            range(span.start + by, span.stop + by, span.step) if isinstance(span, range) else span + by
            for span, by in ((span, shifts.get(axis, 0)) for axis, span in enumerate(region.axes))
        ]
    )


class _Linearised(NamedTuple):
    """The step of an operation. Its results are the next `results` values, whose steps are `None`."""

    pull: ValuesMap
    results: int
    parents: list[int]


class Tape(Trace):
    """Each step keeps only the values that its rule reads."""

    def __init__(self, engine: NativeBackend) -> None:
        super().__init__()
        self.engine = engine
        self.steps: list[Any] = []
        self.holds_tracers = False
        self._shapes: dict[int, Shape] = {}

    def watch(self, value: Value) -> Tracer:
        self.steps.append(None)
        return Tracer(self, value, len(self.steps) - 1, value.shape, value.dtype)

    def process(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Value:
        is_long = primitive in _ON_PARTS and math.prod(args[0].shape) >= LONG_ARRAY
        if is_long and primitive is RESHAPE:
            return self._reshaped(args[0], params)
        if is_long and primitive in _AT_FIXED_PLACES and self.engine.counts_views:
            count = len(args) - len(params["axes"])
            if Tracer not in map(type, args[count:]):
                region = _moved(params["region"], params["axes"], args[count:])
                return self.process(_AT_FIXED_PLACES[primitive], args[:count], {"region": region})
        is_free = is_long and primitive in _WRITES and self._is_free(args[0])
        values, positions, parents = list(args), [], []
        is_direct = self.engine.runs_rules_directly
        for position, arg in enumerate(args):
            if type(arg) is Tracer:
                if arg.trace is self:
                    positions.append(position)
                    parents.append(arg.index)
                    values[position] = arg.inner
                if type(values[position]) is Tracer:
                    is_direct = False
        if is_free and is_direct and is_small_part(values[1], values[0]):
            y, version = values[0], _overwritten(args[0].version, primitive, values, params)
        elif is_direct:
            y, version = primitive.numpy(*values, **params), None
        else:
            y, version = self.engine.apply(primitive, values, params), None
        if not primitive.differentiable or y.dtype.kind in "biu":
            return y
        if type(y) is Tracer:
            self.holds_tracers = True
        elif is_long and primitive is SLICE and is_small_part(y, values[0]):
            y = y.copy()  # A view would keep each version of an array that a loop is filling.
        elif is_long and primitive in _WRITES and version is None and self.engine.counts_views:
            version = Version(np.ascontiguousarray(y))
        wanted = tuple(positions)
        reads = primitive.reads(wanted)
        for position, value in enumerate(values):
            if position not in reads:
                values[position] = _spec(value.shape, value.dtype)
        kept = y if -1 in reads else _spec(y.shape, y.dtype)
        result = Tracer(self, y, len(self.steps), y.shape, y.dtype)
        self.steps.append((primitive, kept, tuple(values), wanted, params, tuple(parents)))
        return result if version is None else result.following(version)

    def _reshaped(self, x: Tracer, params: Params) -> Tracer:
        """A long array in another shape has no step of its own, so that both share one cotangent."""
        self._shapes.setdefault(x.index, x.shape)
        if x.version is not None:
            return Tracer(self, None, x.index, params["shape"], x.dtype).following(x.version)
        return Tracer(self, self.engine.apply(RESHAPE, [x.inner], params), x.index, params["shape"], x.dtype)

    def _is_free(self, array: Value) -> bool:
        """Whether an earlier write made an array that nothing but its tracers can see."""
        version = array.version if self.owns(array) else None
        if version is None or version.undo is not None:
            return False
        return version.array.base is None and is_sole_holder(version)

    def operate(self, engine: NativeBackend, operation: Operation, args: Values, params: Params) -> Values:
        if operation.name in _DECIDED_BY_VALUES and not any(type(self.behind(arg)) is Tracer for arg in args):
            return engine.by_default(operation, args, params)
        values = [arg.inner if self.owns(arg) else arg for arg in args]
        wanted = tuple(position for position, arg in enumerate(args) if self.owns(arg))
        specs = operation.abstract([Spec(value.shape, value.dtype) for value in values], params)
        bits, sources = sum(1 << i for i in wanted), operation.sources(len(args), len(specs), params)
        followed = [bits & own and spec.dtype.kind in "fc" for own, spec in zip(sources, specs, strict=True)]
        if not any(followed):
            return self.engine.operate(operation, values, params)
        results, pull = linearise_values(self.engine, operation, values, wanted, params)
        self.holds_tracers |= Tracer in map(type, values)
        self.steps.append(_Linearised(pull, len(results), [args[position].index for position in wanted]))
        tracers = [self.watch(y) for y in results]
        return [tracer if flag else tracer.inner for tracer, flag in zip(tracers, followed, strict=True)]

    @staticmethod
    def behind(value: Value) -> Value:
        """What the tapes follow: an array, or another kind of trace's tracer."""
        while type(value) is Tracer and type(value.trace) is Tape:
            value = value.inner
        return value

    def backward(self, ends: Sequence[int | None], cotangents: Values, count: int) -> list[Value]:
        """The cotangents of the first `count` values watched, given those of the values at `ends`."""
        engine = self.engine
        concrete = not self.holds_tracers and not any(type(dy) is Tracer for dy in cotangents)
        totals = Totals(engine, len(self.steps), self._shapes, concrete)
        for end, dy in zip(ends, cotangents, strict=True):
            if end is not None:
                totals.add(end, dy)
        backend, values = totals.backend, totals.values
        for index in range(len(self.steps) - 1, count - 1, -1):
            step = self.steps[index]
            if type(step) is _Linearised:
                given = [totals.pop(index + 1 + number) for number in range(step.results)]
                parts = step.pull(given) if any(dy is not None for dy in given) else ()
                for parent, part in zip(step.parents, parts, strict=False):
                    if part is not None:
                        totals.add(parent, part)
            elif step is not None and values[index] is not None:
                primitive, y, args, wanted, params, parents = step
                if primitive in _WRITES:
                    totals.through_write(index, *step)
                    continue
                dy = totals.pop(index)
                if primitive in _ON_PARTS and totals.added_to_part(parents[0], primitive, dy, args, params):
                    continue
                parts = primitive.pull(backend, dy, y, args, wanted, params)
                for place, parent in enumerate(parents):
                    totals.add(parent, parts[place])
        return [totals.pop(index) for index in range(count)]


def _overwritten(old: Version, primitive: Primitive, values: Values, params: Params) -> Version:
    """Write in place, and give the array to a new version."""
    array, part, *indices = values
    key, new = indices[0] if indices else params["region"].key, Version(old.array)
    old.array, old.undo = None, (new, array.shape, key, array[key].copy())
    if primitive is ADD_ROWS:
        np.add.at(array, key, part)
    else:
        array[key] = part
    return new
