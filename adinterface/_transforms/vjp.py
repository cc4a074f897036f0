"""Reverse mode: the vector-Jacobian product (VJP) of what a tape has followed."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType

from adinterface._core.backend import Values
from adinterface._ir.function import Function
from adinterface._ir.operation import Arrays, Derivatives, Pull, nonzero, or_zeros, picked
from adinterface._ir.primitive import Params, Primitive, zeros
from adinterface._ir.recorder import expanded, record
from adinterface._ir.rules import on_values, registers
from adinterface._ir.tracing import ON_ARRAYS
from adinterface._libraries import Array, Shape, Spec, is_inexact
from adinterface._primitives.shapes import reshape
from adinterface._transforms.cotangents import PlainSums
from adinterface._transforms.jvp import tangent_of
from adinterface._transforms.tape import Linearised, Tape


class Pullback:
    """The linear map that a tape holds, to `outputs` from the first values that it watched.

    Those are the inputs at the positions `wanted`.
    """

    def __init__(self, tape: Tape, wanted: Sequence[int], outputs: Values) -> None:
        self._tape, self._wanted = tape, wanted
        self._ends, self._shapes = tape.places(outputs), [y.shape for y in outputs]

    def __call__(self, cotangents: Values, start: Mapping[int, Array] = MappingProxyType({})) -> list[Array]:
        """The cotangents of the inputs, added to the running totals in `start`. `None` is a zero."""
        seeds = [*start.values(), *cotangents]
        totals = PlainSums(self._tape, seeds).sweep([*start, *self._ends], seeds, len(self._wanted))
        return [*map(self._tape.interpreter.pinned, totals)]

    def by_position(self, cotangents: Mapping[int, Array], totals: Mapping[int, Array]) -> dict[int, Array]:
        """The same, with each derivative under the position of its output or input, and zeros left out."""
        start = {self._wanted.index(i): total for i, total in totals.items()}
        parts = self([*map(cotangents.get, range(len(self._ends)))], start)
        return {self._wanted[place]: part for place, part in nonzero(parts).items()}

    @functools.cached_property
    def _last_reads(self) -> Mapping[int | None, int]:
        steps = self._tape.steps
        reads = {parent: place for place, step in enumerate(steps) if step is not None for parent in step[5]}
        return {**reads, **dict.fromkeys(self._ends, len(steps))}

    def _pushed(self, step: Linearised, tangents: Values) -> Values:
        return on_values(
            self._tape.interpreter.backend,
            lambda args, dx, results: step.operation._jvp(args, dx, step.params, results)[1],
            *(step.args, tangents, step.results),
        )

    def push(self, tangents: Values) -> list[Array]:
        """The tangents of the outputs, by the JVP rules on what the tape kept. So `f` need not run again."""
        interpreter, found = self._tape.interpreter, dict[int | None, Array](enumerate(tangents))

        def tangent_at(place: int | None, shape: Shape) -> Array:
            if (tangent := found.get(place)) is None or tangent.shape == shape:
                return tangent
            return interpreter.apply(reshape, [tangent], {"shape": shape})

        for place, step in enumerate(self._tape.steps):
            if step is None or all(found.get(parent) is None for parent in step[5]):
                continue
            primitive, y, args, wanted, params, parents = step[:6]
            given: list[Array] = [None] * len(args)
            for position, parent in zip(wanted, parents, strict=True):
                given[position] = tangent_at(parent, args[position].shape)
            for parent in parents:
                if self._last_reads[parent] == place:
                    found.pop(parent, None)
            if type(step) is Linearised:
                found.update(enumerate(self._pushed(step, given), place + 1))
            else:
                found[place] = tangent_of(interpreter, primitive, given, y, args, params)
        return [*map(interpreter.pinned, map(tangent_at, self._ends, self._shapes))]


def taped(tape: Tape, function: Function, args: Arrays, wanted: Sequence[int]) -> list[Array]:
    """The outputs of a function, on a new tape that watches the inputs at the positions `wanted`."""
    inputs = list(args)
    for position in wanted:
        inputs[position] = tape.watch(args[position])
    return ON_ARRAYS.run(function, inputs, differentiates=True)


@registers("vjp", "function")
def vjp(function: Function, args: Arrays, wanted: Sequence[int]) -> tuple[list[Array], Pullback]:
    """The outputs at `args`, and their pullback to the inputs at the positions `wanted`.

    It takes NumPy arrays, traced arrays or a mixture, so inside a recording it gives another function.
    """
    outputs = taped(tape := Tape(ON_ARRAYS), function, args, wanted)
    return [*map(tape.lower, outputs)], Pullback(tape, wanted, outputs)


@registers("vjp", "default")
def _of_default(
    primitive: Primitive, dy: Array, args: Arrays, wanted: Sequence[int], params: Params
) -> Arrays:
    pull = vjp(expanded(primitive, args, params), args, wanted)[1]
    return or_zeros(pull.by_position({0: dy}, {}), wanted, args, [dy])


@registers("jvp", "transpose")
def transposed(linear: Pull, domain: Sequence[Spec], seeds: Iterable[Array]) -> Derivatives:
    """The transpose of a linear map, applied to `seeds`: its own pullback at zero.

    This gives a JVP to a rule that has only a VJP, and the other way round.
    """
    moving = [position for position, spec in enumerate(domain) if is_inexact(spec.dtype)]
    given: list[Array] = []

    def body(*inputs: Array) -> list[Array]:
        pairs = zip(linear(picked(inputs, moving, range(len(domain)))), seeds, strict=True)
        kept = [(part, seed) for part, seed in pairs if part is not None and seed is not None]
        given.extend(seed for _, seed in kept)
        return [part for part, _ in kept]

    specs = [domain[position] for position in moving]
    function, captured = record(body, specs)
    pull = vjp(function, [*map(zeros, specs), *captured], range(len(specs)))[1]
    return picked(pull(given), moving, range(len(domain)))
