"""The tape of reverse mode: a list of the steps applied, and one sweep back over it.

What the sweep does at a step depends on the kind of cotangent, so that is left to `Sums`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from adinterface._core.backend import Value, Values
from adinterface._ir.operation import Arrays, Operation
from adinterface._ir.primitive import Params, Primitive
from adinterface._ir.rules import on_values
from adinterface._ir.tracing import Interpreter, Trace, Tracer
from adinterface._libraries import Shape, shared_spec
from adinterface._primitives.shapes import reshape


class Linearised(NamedTuple):
    """An operation on the tape. Its results have the next places. `pull` takes and gives arrays."""

    operation: Operation
    results: Values
    args: Values
    wanted: Sequence[int]
    params: Params
    parents: Sequence[int]
    pull: Callable[..., Any]


class Tape(Trace):
    """A tracer's tag is its place in `steps`.

    Attributes:
        steps: `None` for a value that is watched. A primitive's is `(primitive, result, args, wanted, params,
            parents)`, where `parents` are the places of the arguments at the positions `wanted`, and a value
            that its rule does not read is only a `Spec`.
        shapes: The shape at each place that the reshapes of an array share, so that they share a cotangent.
        holds_tracers: Whether a step keeps a value that another trace follows.
    """

    def __init__(self, interpreter: Interpreter) -> None:
        super().__init__(interpreter)
        self.steps: list[Any] = []
        self.shapes: dict[int, Shape] = {}
        self.holds_tracers = False

    def watch(self, value: Value) -> Tracer:
        self.steps.append(None)
        return Tracer(self, value, len(self.steps) - 1, *self.interpreter.spec_of(value))

    def _kept(self, value: Value) -> Value:
        value = self.interpreter.pinned(value)
        self.holds_tracers |= type(value) is Tracer
        return value

    def process(self, primitive: Primitive, args: Values, params: Params) -> Value:
        interpreter = self.interpreter
        if primitive is reshape:
            (x,) = args
            self.shapes.setdefault(x.tag, x.shape)
            y = interpreter.apply(reshape, [x.inner], params)
            return Tracer(self, y, x.tag, params["shape"], x.dtype)
        wanted: tuple[int, ...]
        if len(args) == 1:
            (x,) = args
            values, wanted, parents, is_nested = [x.inner], (0,), (x.tag,), type(x.inner) is Tracer
        else:
            values, positions, places = [*args], [], []
            for position, arg in enumerate(args):
                if type(arg) is Tracer and arg.trace is self:
                    positions.append(position)
                    places.append(arg.tag)
                    values[position] = arg.inner
            wanted, parents = tuple(positions), tuple(places)
            is_nested = Tracer in map(type, values)
        if is_nested:
            y = interpreter.apply(primitive, values, params)
        else:
            y = interpreter.compute(primitive)(*values, **params)
        shape, dtype = y.shape, y.dtype
        if not primitive.differentiable or dtype.kind in "biu":
            return y
        reads = primitive.reads(wanted)
        for position, value in enumerate(values):
            if position not in reads:
                values[position] = shared_spec(value.shape, value.dtype)
            elif is_nested:
                values[position] = self._kept(value)
        kept = shared_spec(shape, dtype) if -1 not in reads else self._kept(y) if is_nested else y
        self.steps.append((primitive, kept, tuple(values), wanted, params, parents))
        return Tracer(self, y, len(self.steps) - 1, shape, dtype)

    def linearise(
        self, operation: Operation, args: Arrays, wanted: Sequence[int], params: Params
    ) -> tuple[Arrays, Callable[..., Any]]:
        """The results of an operation, and their pullback for this tape's kind of cotangent."""
        return operation._vjp(args, wanted, params)

    def operate(self, operation: Operation, args: Values, params: Params) -> Values:
        wanted, followed = self.follow(operation, args, params)
        if not any(followed):
            return self.interpreter.operate(operation, [*map(self.lower, args)], params)
        values, pulls = [self._kept(self.lower(arg)) for arg in args], []

        def run(arrays: Arrays) -> Arrays:
            results, pull = self.linearise(operation, arrays, wanted, params)
            pulls.append(pull)
            return results

        results, parents = on_values(self.interpreter.backend, run, values), [args[i].tag for i in wanted]
        self.steps.append(Linearised(operation, results, values, wanted, params, parents, *pulls))
        tracers = [*map(self.watch, results)]
        return [tracer if flag else tracer.inner for tracer, flag in zip(tracers, followed, strict=True)]

    def places(self, values: Values) -> list[int | None]:
        """The place of each value that it follows."""
        return [value.tag if self.owns(value) else None for value in values]


class Sums:
    """One backward sweep over a tape, with the cotangents so far by place. Each kind has a subclass."""

    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        self._totals: dict[int, Any] = {}
        self.holds = self._totals.__contains__

    def add(self, place: int, part: Any) -> None:
        raise NotImplementedError

    def pop(self, place: int) -> Any:
        """The complete total at a place, or `None` for zero."""
        return self._totals.pop(place, None)

    def through_primitive(self, place: int, step: Any) -> None:
        """Pass the cotangent of a result on to the arguments."""
        raise NotImplementedError

    def through_operation(self, places: range, step: Linearised) -> None:
        raise NotImplementedError

    def add_all(self, places: Iterable[int | None], parts: Iterable[Any]) -> None:
        """`add`, wherever there is a place and a part."""
        for place, part in zip(places, parts, strict=True):
            if place is not None and part is not None:
                self.add(place, part)

    def sweep(self, places: Iterable[int | None], seeds: Iterable[Any], count: int) -> list[Any]:
        """From the cotangents at some places, those of the first `count` values that the tape watched."""
        steps, holds, through_primitive = self._tape.steps, self.holds, self.through_primitive
        with np.errstate(all="ignore"):
            self.add_all(places, seeds)
            for place in range(len(steps) - 1, -1, -1):
                step = steps[place]
                if type(step) is Linearised:
                    if any(map(holds, results := range(place + 1, place + 1 + len(step.results)))):
                        self.through_operation(results, step)
                elif step is not None and holds(place):
                    through_primitive(place, step)
            return [*map(self.pop, range(count))]
