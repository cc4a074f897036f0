"""Reverse mode: a list of the primitives applied, and one loop back over it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from adinterface.extend import PRIMITIVES, Primitive, Spec, Value, Values
from adinterface_native._tracing import Params, Trace, Tracer

if TYPE_CHECKING:
    from adinterface_native._backend import NativeBackend

_ADD, _SLICE, _UPDATE = (PRIMITIVES[name] for name in ("add", "slice", "update"))


class Tape(Trace):
    """Each step keeps only the values that its rule reads."""

    def __init__(self, engine: NativeBackend) -> None:
        super().__init__()
        self.engine = engine
        self.steps: list[Any] = []
        self.holds_tracers = False

    def watch(self, value: Value, step: Any = None) -> Tracer:
        self.steps.append(step)
        return Tracer(self, value, len(self.steps) - 1, value.shape, value.dtype)

    def process(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Value:
        values, wanted, parents = [], [], []
        for position, arg in enumerate(args):
            if type(arg) is Tracer and arg.trace is self:
                wanted.append(position)
                parents.append(arg.index)
                arg = arg.inner
            values.append(arg)
        y = self.engine.apply(primitive, values, params)
        if not primitive.differentiable or y.dtype.kind in "biu":
            return y
        if type(y) is Tracer:
            self.holds_tracers = True
        reads = primitive.reads(tuple(wanted))
        saved = [value if i in reads else Spec(value.shape, value.dtype) for i, value in enumerate(values)]
        return self.watch(
            y, (primitive, y if -1 in reads else Spec(y.shape, y.dtype), saved, wanted, params, parents)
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
            dy = totals.values[index]
            if dy is None:
                continue
            primitive, y, args, wanted, params, parents = self.steps[index]
            # An element of a long array must not cost a pass over all of it.
            if concrete and primitive is _SLICE:
                totals.owned(parents[0], args[0])[params["region"].key] += dy
            elif concrete and primitive is _UPDATE:
                totals.split(index, y, params["region"].key, dict(zip(wanted, parents, strict=True)))
            else:
                for parent, part in zip(
                    parents, primitive.pull(backend, dy, y, args, wanted, params), strict=True
                ):
                    totals.add(parent, part)
            totals.values[index] = None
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

    def owned(self, index: int, spec: Spec) -> Value:
        """The total at `index`, as an array that may be written to."""
        if index not in self.private:
            arrays, total = self.engine.arrays, self.values[index]
            self.values[index] = arrays.zeros(*spec) if total is None else arrays.array(total, order="C")
            self.private.add(index)
        return self.values[index]

    def split(self, index: int, spec: Spec, key: Any, parents: dict[int, int]) -> None:
        """The rule of `update`, in place: the region's cotangent goes to the part, and the rest to the array."""
        total = self.owned(index, spec)
        if 1 in parents:
            self.add(parents[1], total[key].copy())
        if 0 in parents:
            total[key] = 0
            self.add(parents[0], total, private=True)
