"""The masked VJP: reverse mode in which each cotangent notes which of its elements are used.

The others add nothing, even where a slope is not finite. It is the ordinary tape with another kind of
cotangent, and takes arrays of any kind, so its pullback can itself be differentiated or compiled.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from adinterface._core.backend import Value, Values
from adinterface._ir.callback import callback
from adinterface._ir.control import Control
from adinterface._ir.function import Function
from adinterface._ir.operation import Arrays, Operation, Pull, bits_of, picked, positions_in
from adinterface._ir.primitive import Params, Primitive, zeros
from adinterface._ir.recorder import derive
from adinterface._ir.tracing import ON_ARRAYS, Tracer
from adinterface._libraries import Array, Spec, is_inexact
from adinterface._transforms.masked_rules import COUNT, Applied, Cotangent, only, pull_used
from adinterface._transforms.tape import Linearised, Sums, Tape
from adinterface._transforms.vjp import taped
from adinterface._transforms.vmap import vmap

Parts: TypeAlias = Sequence[Cotangent | None]
MaskedPull: TypeAlias = Callable[[Parts], Parts]
_T = TypeVar("_T")


class MaskedTape(Tape):
    """Each step keeps all its values, as arrays, since a mask may depend on any of them."""

    def process(self, primitive: Primitive, args: Values, params: Params) -> Value:
        interpreter, values = self.interpreter, [*map(self.lower, args)]
        spec = interpreter.spec_of(y := interpreter.apply(primitive, values, params))
        if not primitive.differentiable or not is_inexact(spec.dtype):
            return y
        wanted = [position for position, arg in enumerate(args) if self.owns(arg)]
        backend = interpreter.backend
        result, *arrays = [y, *values] if backend is None else backend._ambient.arrays([y, *values])
        self.steps.append((primitive, result, arrays, wanted, params, [args[i].tag for i in wanted]))
        return Tracer(self, y, len(self.steps) - 1, *spec)

    def linearise(
        self, operation: Operation, args: Arrays, wanted: Sequence[int], params: Params
    ) -> tuple[Arrays, MaskedPull]:
        if isinstance(operation, Control):
            return _of_control(operation, args, wanted, params)
        return (_of_shadowed if operation is _SHADOWED else _of_callback)(args, wanted, params)

    def pull_step(self, place: int, given: Parts) -> Parts:
        """The cotangents of the followed arguments of the step at a place, from those of its results."""
        if type(step := self.steps[place]) is Linearised:
            parts: Parts = step.pull(given)
            return parts
        assert given[0] is not None
        return pull_used(Applied(*step[:5]), given[0])

    def pullback(self, count: int, outputs: Values) -> MaskedPull:
        """From the cotangents of `outputs` to those of the first `count` values watched."""
        ends = self.places(outputs)
        return lambda cotangents: _MaskedSums(self).sweep(ends, cotangents, count)


class _MaskedSums(Sums):
    """The `Sums` of `Cotangent`s."""

    _tape: MaskedTape

    def add(self, place: int, part: Cotangent) -> None:
        self._totals[place] = self._totals[place].plus(part) if place in self._totals else part

    def through_primitive(self, place: int, step: Any) -> None:
        self.add_all(step[5], self._tape.pull_step(place, [self.pop(place)]))

    def through_operation(self, places: range, step: Linearised) -> None:
        self.add_all(step.parents, self._tape.pull_step(places[0] - 1, [*map(self.pop, places)]))


def masked_vjp(function: Function, args: Arrays, wanted: Sequence[int]) -> tuple[list[Array], MaskedPull]:
    """The outputs at `args`, and their masked pullback to the inputs at the positions `wanted`."""
    outputs = taped(tape := MaskedTape(ON_ARRAYS), function, args, wanted)
    return [*map(tape.lower, outputs)], tape.pullback(len(wanted), outputs)


def _of_callback(args: Arrays, wanted: Sequence[int], params: Params) -> tuple[Arrays, MaskedPull]:
    """A callback uses all of its arguments if any result is used, unless it says that it is elementwise."""
    results, pull = callback._vjp(args, wanted, params)
    is_elementwise = params["host"].elementwise

    def pull_parts(cotangents: Parts) -> Parts:
        masks: list[Array] = [part.used for part in cotangents if part is not None]
        used = None
        if not any(mask is None for mask in masks):
            used = sum((mask if is_elementwise else np.any(mask) for mask in masks), COUNT.type(0)) > 0
        values = pull([None if part is None else part.value for part in cotangents])
        return [None if value is None else only(value, used) for value in values]

    return results, pull_parts


# A loop or a branch needs no rule of its own here. Each array gets a shadow, whose cotangent counts its uses,
# and the operation's ordinary pullback carries both.


def _paired(first: Iterable[_T], second: Iterable[_T]) -> list[_T]:
    return [item for pair in zip(first, second, strict=True) for item in pair]


def _shadow_specs(specs: Sequence[Spec]) -> list[Spec]:
    return _paired(specs, (Spec(spec.shape, COUNT) for spec in specs))


def _with_shadows(arrays: Arrays, near: Arrays) -> list[Array]:
    return _paired(arrays, (zeros(Spec(array.shape, COUNT), *near) for array in arrays))


def _split(parts: Parts) -> list[Array | None]:
    return [half for part in parts for half in ((None, None) if part is None else (part.value, part.counts))]


def _joined(halves: Sequence[Array | None]) -> Parts:
    pairs = zip(halves[::2], halves[1::2], strict=True)
    return [
        None if value is None or counts is None else Cotangent(value, counts > 0) for value, counts in pairs
    ]


class _Shadowed(Operation):
    """`body`, with a shadow after each argument and each result."""

    name = "shadowed"

    def abstract(self, args: Sequence[Spec], params: Params) -> Sequence[Spec]:
        return _shadow_specs(params["body"].output_specs)

    def default(self, args: Arrays, params: Params) -> Arrays:
        return _with_shadows(params["body"](*args[::2]), args)

    def _vjp(self, args: Arrays, wanted: Sequence[int], params: Params) -> tuple[Arrays, Pull]:
        own = [position // 2 for position in wanted if position % 2 == 0]
        results, pull = masked_vjp(params["body"], args[::2], own)

        def pull_halves(cotangents: Sequence[Array | None]) -> list[Array | None]:
            places = _paired((2 * i for i in own), (2 * i + 1 for i in own))
            return picked(_split(pull(_joined(cotangents))), places, wanted)

        return _with_shadows(results, args), pull_halves

    def _vmap(self, args: Arrays, batched: Sequence[bool], params: Params) -> Arrays:
        return _with_shadows(vmap(params["body"], args[::2], batched[::2]), args)

    def sources(self, count: int, results: int, params: Params) -> Sequence[int]:
        own = [bits_of(2 * i for i in positions_in(bits)) for bits in params["body"].sources]
        return _paired(own, (bits << 1 for bits in own))


_SHADOWED = _Shadowed()


def _shadowed(body: Function) -> Function:
    specs = _shadow_specs(body.input_specs)
    return body.kept(_SHADOWED, lambda: derive(functools.partial(_SHADOWED, body=body), specs))


def _of_shadowed(args: Arrays, wanted: Sequence[int], params: Params) -> tuple[Arrays, MaskedPull]:
    own = [position for position in wanted if position % 2 == 0]
    results, pull = masked_vjp(params["body"], args[::2], [position // 2 for position in own])
    return _with_shadows(results, args), lambda cotangents: picked(pull(cotangents[::2]), own, wanted)


def _of_control(
    operation: Control, args: Arrays, wanted: Sequence[int], params: Params
) -> tuple[Arrays, MaskedPull]:
    lead = operation.lead
    changed = operation.with_bodies(params, _shadowed, sorted([*range(len(args)), *range(lead, len(args))]))
    places = [2 * position - lead + half for position in wanted for half in (0, 1)]
    pairs, pull = operation._vjp([*args[:lead], *_with_shadows(args[lead:], args)], places, changed)
    return pairs[::2], lambda cotangents: _joined(pull(_split(cotangents)))
