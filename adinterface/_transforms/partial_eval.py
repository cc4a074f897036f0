"""Partial evaluation: a forward pass that gives residuals, and the backward passes that read them."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence

from adinterface._core.backend import Values
from adinterface._core.scope import Scope, isolated
from adinterface._ir.function import Function, Step
from adinterface._ir.nodes import Node
from adinterface._ir.operation import bits_of, grouped, specs_of
from adinterface._ir.recorder import RECORDER, close_over
from adinterface._libraries import Array
from adinterface._transforms.vjp import vjp

_VIEWS = frozenset({"reshape", "broadcast_to", "permute_dims", "flip", "stop_gradient"})
_CHEAP = _VIEWS | {
    *("add", "subtract", "multiply", "negative", "square", "where", "astype", "conj", "slice"),
    *("less", "less_equal", "equal", "not_equal", "bitwise_and", "bitwise_or", "bitwise_invert"),
}


class Split:
    """`body`, linearised in the inputs at `wanted`. Those at `at_hand` will be given to `pull` as well.

    Attributes:
        forward: Maps the inputs to the outputs, then the residuals.
        moving: The positions of the outputs that depend on the wanted inputs.
    """

    def __init__(self, body: Function, wanted: Sequence[int], at_hand: Sequence[int]) -> None:
        self._body, self._wanted, self._at_hand = body, wanted, at_hand
        self.moving = [j for j, bits in enumerate(body.sources) if bits & bits_of(wanted)]
        # It never ends, since the pullback is recorded again for each choice of cotangents.
        with isolated():
            self._scope = Scope(RECORDER, differentiates=True, compiles=True, is_body=True)
        self._backward: dict[Hashable, tuple[Function, list[Node], list[int]]] = {}
        self._kept: dict[tuple[object, ...], Node] = {}

        def run(inputs: list[Node]) -> Values:
            with self._scope.resumed():
                outputs, self._pull = vjp(body, self._scope.arrays(inputs), wanted)
                values = self._scope.values(outputs)
            self._read = self._recorded(tuple(self.moving), {})[1]
            return [*values, *self._read]

        whole, count = close_over(run, body.input_specs)[0], len(body.outputs)
        stored = _worth_storing(whole, whole.outputs[count:], at_hand)
        self.forward = whole.cut(range(body.arity), [*whole.outputs[:count], *stored])
        self._restore = whole.cut([*at_hand, *stored], whole.outputs[count:])

    def _recorded(
        self, given: tuple[int, ...], totals: Mapping[int, Array]
    ) -> tuple[Function, list[Node], list[int]]:
        """The pullback, what it reads of the forward pass, and the inputs that it gives cotangents to."""
        body, scope, reached = self._body, self._scope, list[int]()
        specs = [*(body.specs[body.outputs[j]] for j in given), *specs_of(totals.values())]

        def run(inputs: list[Node]) -> Values:
            with scope.resumed():
                parts = self._pull.by_position(*grouped(scope.arrays(inputs), given, totals))
                reached.extend(parts)
                return scope.values(parts.values())

        if (key := (given, tuple(totals), *specs)) not in self._backward:
            self._backward[key] = *self._reusing(*close_over(run, specs)), reached
        return self._backward[key]

    def _reusing(self, backward: Function, read: list[Node]) -> tuple[Function, list[Node]]:
        """A pullback that reads what is kept anyway, as `cos(x)` may be, where it would compute it again."""
        if not self._backward:
            self._kept = {(n.primitive, *map(id, n.args)): n for n in read if n.primitive and not n.params}
        own = range(backward.arity - len(read))
        nodes = dict(enumerate(read, len(own)))
        for operation, args, params, results in backward.steps:
            if (
                not params
                and (node := self._kept.get((operation, *(id(nodes.get(slot)) for slot in args)))) is not None
            ):
                nodes[results[0]] = node
        if len(nodes) == len(read):
            return backward, read
        used = {arg for step in backward.steps if step.results[0] not in nodes for arg in step.args}
        nodes = {slot: node for slot, node in nodes.items() if slot in used or slot in backward.outputs}
        return backward.cut([*own, *nodes], backward.outputs), list(nodes.values())

    def pull(
        self,
        at_hand: Sequence[Array],
        residuals: Sequence[Array],
        cotangents: Mapping[int, Array],
        totals: Mapping[int, Array] = {},
    ) -> dict[int, Array]:
        """The cotangents of the inputs, by position, added to their running `totals`. Zeros are left out."""
        given = tuple(j for j in self.moving if j in cotangents)
        backward, read, reached = self._recorded(given, totals)
        restored = dict(zip(self._read, self._restore(*at_hand, *residuals), strict=True))
        parts = backward(*(cotangents[j] for j in given), *totals.values(), *(restored[v] for v in read))
        return dict(zip(reached, parts, strict=True))


def split(body: Function, wanted: Sequence[int], at_hand: Sequence[int]) -> Split:
    """`Split`, made once."""
    return body.kept(("split", tuple(wanted), tuple(at_hand)), lambda: Split(body, wanted, at_hand))


def _worth_storing(function: Function, read: Sequence[int], at_hand: Collection[int]) -> list[int]:
    """Few slots from which, with those at hand, the slots in `read` follow cheaply."""
    makers = {slot: step for step in function.steps for slot in step.results}
    needed = set()
    for slot in read:
        while slot in makers and makers[slot].operation.name in _VIEWS:
            slot = makers[slot].args[0]
        needed.add(slot)

    def size(slot: int) -> int:
        return math.prod(function.specs[slot].shape)

    def follows(step: Step | None, slot: int, is_free: Callable[[int], bool]) -> bool:
        # A part is stored, or else whoever stores what is at hand would keep the whole for its sake.
        return (
            step is not None
            and step.operation.name in _CHEAP
            and all(is_free(arg) and (size(arg) <= size(slot) or arg in needed) for arg in step.args)
        )

    free, stored = {*at_hand, *function.constants}, []
    for slot in range(len(function.specs)):
        if slot in free or follows(makers.get(slot), slot, free.__contains__):
            free.add(slot)
        elif slot in needed:
            free.add(slot)
            stored.append(slot)
    return stored
