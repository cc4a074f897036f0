"""Reverse mode: a list of the primitives applied, and one loop back over it."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from adinterface.extend import (
    PRIMITIVES,
    Operation,
    Primitive,
    Spec,
    Value,
    Values,
    ValuesMap,
    linearise_values,
)
from adinterface_native.trace.tracers import Params, Trace, Tracer

if TYPE_CHECKING:
    from adinterface_native._backend import NativeBackend

_ADD, _SLICE, _UPDATE = (PRIMITIVES[name] for name in ("add", "slice", "update"))
# Where their values are known, taping the path taken is cheaper than their pullbacks, which compute it again.
_DECIDED_BY_VALUES = "while_loop", "cond"

# A part is small if its array is this many times larger, and long enough for a copy to matter.
_SMALL_PART, _LONG_ARRAY = 8, 512

_spec = functools.lru_cache(maxsize=4096)(Spec)


def _references(tracer: Tracer) -> int:
    return sys.getrefcount(tracer.inner)


_SOLE_REFERENCE = _references(Tracer(Trace(), object(), 0, (), None)) if hasattr(sys, "getrefcount") else None


def _is_small_part(part: Value, whole: Value) -> bool:
    return type(part) is not Tracer and whole.size >= max(_LONG_ARRAY, _SMALL_PART * part.size)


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
        self._written: set[int] = set()

    def watch(self, value: Value) -> Tracer:
        self.steps.append(None)
        return Tracer(self, value, len(self.steps) - 1, value.shape, value.dtype)

    def process(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Value:
        is_free = primitive is _UPDATE and self._is_free(args[0])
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
        if in_place := is_free and _is_small_part(values[1], values[0]):
            y = values[0]
        elif is_direct:
            y = primitive.numpy(*values, **params)
        else:
            y = self.engine.apply(primitive, values, params)
        if not primitive.differentiable or y.dtype.kind in "biu":
            return y
        if type(y) is Tracer:
            self.holds_tracers = True
        elif primitive is _SLICE and _is_small_part(y, values[0]):
            y = y.copy()  # A view would keep each version of an array that a loop is filling.
        elif primitive is _UPDATE:
            self._written.add(len(self.steps))
        wanted = tuple(positions)
        reads = primitive.reads(wanted)
        for position, value in enumerate(values):
            if position not in reads:
                values[position] = _spec(value.shape, value.dtype)
        kept = y if -1 in reads else _spec(y.shape, y.dtype)
        result = Tracer(self, y, len(self.steps), y.shape, y.dtype)
        self.steps.append((primitive, kept, tuple(values), wanted, params, tuple(parents)))
        if in_place:
            key = params["region"].key
            args[0].undo = result, key, y[key].copy()
            del args[0].inner
            y[key] = args[1].inner if self.owns(args[1]) else args[1]
        return result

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

    def _is_free(self, array: Value) -> bool:
        """Whether an earlier write made an array that nothing but its tracer can see."""
        return (
            self.engine.counts_views
            and self.owns(array)
            and array.index in self._written
            and _SOLE_REFERENCE is not None
            and _references(array) == _SOLE_REFERENCE
        )

    def backward(self, ends: Sequence[int | None], cotangents: Values, count: int) -> list[Value]:
        """The cotangents of the first `count` values watched, given those of the values at `ends`."""
        engine = self.engine
        concrete = not self.holds_tracers and not any(type(dy) is Tracer for dy in cotangents)
        totals = _Totals(engine, len(self.steps), concrete)
        for end, dy in zip(ends, cotangents, strict=True):
            if end is not None:
                totals.add(end, dy)
        backend = None if concrete and engine.runs_rules_directly else engine
        for index in range(len(self.steps) - 1, count - 1, -1):
            dy, step = totals.values[index], self.steps[index]
            if type(step) is _Linearised:
                totals.pull_through(index, step)
            if dy is None or step is None:
                continue
            primitive, y, args, wanted, params, parents = step
            # An element of a long array must not cost a pass over all of it.
            if concrete and primitive is _SLICE:
                totals.owned(parents[0], args[0])[params["region"].key] += dy
            elif concrete and primitive is _UPDATE:
                totals.split(index, y, params["region"].key, dict(zip(wanted, parents, strict=True)))
            else:
                parts = primitive.pull(backend, dy, y, args, wanted, params)
                for place, parent in enumerate(parents):
                    totals.add(parent, parts[place])
            totals.values[index] = None
            totals.private.discard(index)
        return totals.values[:count]


class _Totals:
    """The cotangent of each value so far. Those in `private` are referred to by nothing else."""

    def __init__(self, engine: NativeBackend, count: int, concrete: bool) -> None:
        self.engine = engine
        self.values: list[Value] = [None] * count
        self.private: set[int] = set()
        self.concrete = concrete

    def add(self, index: int, part: Value, *, private: bool = False) -> None:
        total = self.values[index]
        if total is None:
            self.values[index] = part
        elif index in self.private:
            total += part
        else:
            self.values[index] = self.engine.apply(_ADD, (total, part), {})
            private = self.concrete and bool(part.shape)
        if private:
            self.private.add(index)

    def pull_through(self, index: int, step: _Linearised) -> None:
        results = slice(index + 1, index + 1 + step.results)
        cotangents, self.values[results] = self.values[results], [None] * step.results
        if any(dy is not None for dy in cotangents):
            for parent, part in zip(step.parents, step.pull(cotangents), strict=True):
                if part is not None:
                    self.add(parent, part)

    def owned(self, index: int, spec: Spec) -> Value:
        """The total at `index`, as an array that may be written to."""
        if index not in self.private:
            arrays, total = self.engine.arrays, self.values[index]
            self.values[index] = arrays.zeros(*spec) if total is None else arrays.array(total, order="C")
            self.private.add(index)
        return self.values[index]

    def split(self, index: int, spec: Spec, key: Any, parents: dict[int, int]) -> None:
        """The rule of `update`, in place: the part takes the region's cotangent, and the array the rest."""
        total = self.owned(index, spec)
        if 1 in parents:
            self.add(parents[1], total[key].copy())
        if 0 in parents:
            total[key] = 0
            self.add(parents[0], total, private=True)
