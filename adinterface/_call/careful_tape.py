"""Reverse mode by the shared rules, with a note of the used elements beside each cotangent.

It takes NumPy arrays, traced arrays or a mixture, so its pullback can itself be differentiated or compiled.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias, TypeVar

import numpy as np

from adinterface._core import transforms
from adinterface._ir.function import Function, Step
from adinterface._ir.operation import Operation, Pull, bits_of, positions_in
from adinterface._ir.primitive import Params, Primitive
from adinterface._libraries import Array, Spec, is_inexact
from adinterface._transforms.masked_rules import COUNT, Cotangent, only, pull_used

Parts: TypeAlias = Sequence[Cotangent | None]
CarefulPull: TypeAlias = Callable[[Parts], Parts]
Slots: TypeAlias = Sequence[int | None]
_T = TypeVar("_T")


class Tape:
    """The steps so far. An array that is followed has a slot, and the first `count` slots are the inputs."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._new_slots = itertools.count(count)
        self._steps: list[tuple[CarefulPull, Sequence[int], Slots]] = []

    def apply(
        self, operation: Primitive | Operation, args: Sequence[Array], slots: Slots, params: Params
    ) -> tuple[Sequence[Array], Slots]:
        """The results of one step, and their slots."""
        parents = {position: slot for position, slot in enumerate(slots) if slot is not None}
        specs = [Spec(arg.shape, arg.dtype) for arg in args]
        if isinstance(operation, Operation):
            results = operation.abstract(specs, params)
            sources = operation.sources(len(args), len(results), params)
        else:
            results, sources = [Spec(*operation.abstract(*specs, **params))], [-operation.differentiable]
        moved = bits_of(parents)
        own = [
            next(self._new_slots) if bits & moved and is_inexact(spec.dtype) else None
            for spec, bits in zip(results, sources, strict=True)
        ]
        if own.count(None) == len(own):
            return transforms._results(operation, args, params), own
        found, pull = self.linearise(operation, args, tuple(parents), params)
        self._steps.append((pull, list(parents.values()), own))
        return found, own

    def linearise(
        self, operation: Primitive | Operation, args: Sequence[Array], wanted: Sequence[int], params: Params
    ) -> tuple[Sequence[Array], CarefulPull]:
        """The results of one step, and their pullback to the arguments at the positions `wanted`."""
        if isinstance(operation, Operation):
            has_body = "body" in params or "branches" in params
            return (_through_bodies if has_body else _opaque)(operation, args, wanted, params)
        if not operation.has_rule:
            return linearise(transforms.expanded(operation, args, params), args, wanted)
        y = operation(*args, **params)
        return [y], lambda dy: pull_used(operation, dy[0], y, args, wanted, params)

    def pull(self, ends: Slots, cotangents: Parts) -> Parts:
        """The cotangents of the inputs, given those of the arrays in the slots `ends`."""
        totals: dict[int | None, Cotangent] = {}

        def add(slots: Slots, parts: Parts) -> None:
            for slot, part in zip(slots, parts, strict=True):
                if slot is not None and part is not None:
                    totals[slot] = totals[slot].plus(part) if slot in totals else part

        add(ends, cotangents)
        with np.errstate(all="ignore"):
            for pull, parents, results in reversed(self._steps):
                if any(slot in totals for slot in results):
                    add(parents, pull([totals.pop(slot, None) for slot in results]))
        return [totals.get(slot) for slot in range(self._count)]


def linearise(
    function: Function, args: Sequence[Array], wanted: Sequence[int]
) -> tuple[list[Array], CarefulPull]:
    """The outputs at `args`, and their pullback to the inputs at the positions `wanted`."""
    tape, values, slots = Tape(len(wanted)), function.with_constants(args), function.slots([None] * len(args))
    for slot, position in enumerate(wanted):
        slots[position] = slot
    for operation, reads, params, results in function.steps:
        place = slice(results[0], results[-1] + 1)
        values[place], slots[place] = tape.apply(
            operation, [values[i] for i in reads], [slots[i] for i in reads], params
        )
    ends = [slots[i] for i in function.outputs]
    return [values[i] for i in function.outputs], lambda cotangents: tape.pull(ends, cotangents)


def _opaque(
    operation: Operation, args: Sequence[Array], wanted: Sequence[int], params: Params
) -> tuple[Sequence[Array], CarefulPull]:
    """A callback uses all of its arguments if any result is used, unless it says that it is elementwise."""
    results, pull = operation.linearise(args, wanted, params)
    is_elementwise = getattr(params.get("host"), "elementwise", False)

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


def _with_shadows(arrays: Sequence[Array], near: Sequence[Array]) -> list[Array]:
    return _paired(arrays, (transforms.zeros(Spec(array.shape, COUNT), *near) for array in arrays))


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

    def default(self, args: Sequence[Array], params: Params) -> Sequence[Array]:
        return _with_shadows(params["body"](*args[::2]), args)

    def linearise(
        self, args: Sequence[Array], wanted: Sequence[int], params: Params
    ) -> tuple[Sequence[Array], Pull]:
        own = [position // 2 for position in wanted if position % 2 == 0]
        results, pull = linearise(params["body"], args[::2], own)

        def pull_halves(cotangents: Sequence[Array | None]) -> list[Array | None]:
            places = _paired((2 * i for i in own), (2 * i + 1 for i in own))
            found = dict(zip(places, _split(pull(_joined(cotangents))), strict=True))
            return [found.get(position) for position in wanted]

        return _with_shadows(results, args), pull_halves

    def batch(self, args: Sequence[Array], batched: Sequence[bool], params: Params) -> Sequence[Array]:
        size = next(len(arg) for arg, flag in zip(args, batched, strict=True) if flag)
        found = zip(*transforms.batch_some(params["body"], args[::2], batched[::2]), strict=True)
        return _with_shadows([transforms.stacked(*pair, size) for pair in found], args)

    def sources(self, count: int, results: int, params: Params) -> Sequence[int]:
        own = [bits_of(2 * i for i in positions_in(bits)) for bits in params["body"].sources]
        return _paired(own, (bits << 1 for bits in own))


_SHADOWED = _Shadowed()


def _shadowed(body: Function) -> Function:
    if _SHADOWED not in body.derived:
        specs, arity = _shadow_specs([*body.input_specs, *body.output_specs]), 2 * body.arity
        results = tuple(range(arity, len(specs)))
        step = Step(_SHADOWED, tuple(range(arity)), {"body": body}, results)
        body.derived[_SHADOWED] = Function(arity, specs, {}, [step], results)
    function: Function = body.derived[_SHADOWED]
    return function


def _through_bodies(
    operation: Operation, args: Sequence[Array], wanted: Sequence[int], params: Params
) -> tuple[Sequence[Array], CarefulPull]:
    if operation is _SHADOWED:
        results, pull_body = linearise(params["body"], args[::2], [i // 2 for i in wanted if i % 2 == 0])

        def pull_bodies(cotangents: Parts) -> Parts:
            found = iter(pull_body(cotangents[::2]))
            return [None if position % 2 else next(found) for position in wanted]

        return _with_shadows(results, args), pull_bodies
    changed = {**params, **{name: 2 * params[name] for name in ("states", "items") if name in params}}
    if "branches" in params:
        lead, changed["branches"] = 1, tuple(map(_shadowed, params["branches"]))
    else:
        lead, changed["body"] = 0, _shadowed(params["body"])
    places = [2 * position - lead + half for position in wanted for half in (0, 1)]
    pairs, pull = operation.linearise([*args[:lead], *_with_shadows(args[lead:], args)], places, changed)
    return pairs[::2], lambda cotangents: _joined(pull(_split(cotangents)))
