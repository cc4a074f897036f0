"""The switching functions of a whole right-hand side or integrand, collected from its primitives."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from adinterface._core.errors import trace_error
from adinterface._ir import control
from adinterface._ir.building import branched, looped
from adinterface._ir.callback import HostCallback
from adinterface._ir.function import Function
from adinterface._ir.operation import Arrays, Operation, specs_of
from adinterface._ir.primitive import Params, Primitive
from adinterface._ir.recorder import derive, expanded
from adinterface._libraries import Array, is_inexact
from adinterface._primitives.switching import POLYNOMIAL, Kind, switches

ALL: tuple[Kind, ...] = "jump", "kink", "singular"


@dataclass(frozen=True, eq=False)
class Switching(HostCallback):
    """A callback that is smooth in its arguments wherever `probe(*args)` is."""

    probe: Callable[..., Arrays] | None = None


def _vector(arrays: Arrays) -> Array:
    return np.concatenate([np.zeros(0), *(array.astype(float).reshape(-1) for array in arrays)])


def _count(exposed: Function) -> int:
    return exposed.output_specs[-1].shape[0]


def _applied(step: Primitive | Operation, args: Arrays, params: Params) -> list[Array]:
    return list(step(*args, **params)) if isinstance(step, Operation) else [step(*args, **params)]


def _in_step(
    step: Primitive | Operation,
    args: Arrays,
    params: Params,
    varied: Collection[int],
    kinds: tuple[Kind, ...],
) -> list[Array]:
    """The results of a step, and then its pieces and its levels."""

    def plain(*pair: Array) -> list[Array]:
        return [*_applied(step, args, params), *(pair or [np.zeros(0)] * 2)]

    if isinstance(step, Primitive):
        if (found := switches(step, *args, **params)) is not None:
            found = [switch for switch in found if switch.kind in kinds]
            return plain(_vector([s.piece for s in found]), _vector([s.level for s in found]))
        if step.default is None:
            raise trace_error(
                f"A solver's function uses {step.name}, which does not say where it is smooth",
                "Write that step with other functions.",
            )
        return _exposed(expanded(step, args, params), varied, kinds)(*args)
    if isinstance(host := params.get("host"), Switching) and host.probe is not None:
        return plain(*_exposed(derive(host.probe, specs_of(args)), varied, kinds)(*args)[-2:])
    if step is control.cond:
        sides = [_exposed(side, [i - 1 for i in varied], kinds) for side in params["branches"]]

        def side(is_second: bool, *operands: Array) -> Arrays:
            made, blank = sides[is_second](*operands), np.zeros(_count(sides[not is_second]))
            return [*made[:-2], *(_vector([blank, x] if is_second else [x, blank]) for x in made[-2:])]

        return branched(args[0], side, args[1:]) if any(map(_count, sides)) else plain()
    if "body" not in params:
        return plain()
    inputs = varied if step is control.checkpoint else range(len(args))
    if not _count(body := _exposed(params["body"], inputs, kinds)):
        return plain()
    if step is control.checkpoint:
        return body(*args)
    if step is control.scan:
        return step(*args, **{**params, "body": body})
    states = len(body.outputs) - 2

    def iteration(*state: Array) -> Arrays:
        *after, pieces, levels = body(*state[:states], *args[states:])
        return [*after, state[-2] + pieces, np.where(np.abs(levels) < np.abs(state[-1]), levels, state[-1])]

    start = [*args[:states], np.zeros(_count(body)), np.full(_count(body), np.inf)]
    return looped(lambda goes_on, *_: goes_on, iteration, start)


def _exposed(function: Function, inputs: Collection[int], kinds: tuple[Kind, ...]) -> Function:
    """A function with two more outputs: the pieces and the levels of the switches that these inputs reach."""

    def body(*args: Array) -> Arrays:
        values, varying, found = function.with_constants(args), set(inputs), []
        for step, slots, params, results in function.steps:
            operands = [values[slot] for slot in slots]
            if varied := [i for i, x in enumerate(operands) if slots[i] in varying and is_inexact(x.dtype)]:
                *made, pieces, levels = _in_step(step, operands, params, varied, kinds)
                found += [(pieces, levels)] if pieces.size else []
                varying.update(results)
            else:
                made = _applied(step, operands, params)
            values[results[0] : results[-1] + 1] = made
        return [*(values[i] for i in function.outputs), *(_vector([x[i] for x in found]) for i in (0, 1))]

    return derive(body, function.input_specs)


def switches_of(field: Function, kinds: tuple[Kind, ...] = ALL) -> Function:
    """The pieces and the levels, as two vectors, of the switches that time or the state reaches."""
    inputs = range(field.arity)
    return field.kept((switches_of, kinds), lambda: _exposed(field, (0, 1), kinds).selected(inputs, [-2, -1]))


def has_switches(field: Function, kinds: tuple[Kind, ...]) -> bool:
    return bool(_count(switches_of(field, kinds)))


def is_polynomial(field: Function) -> bool:
    """Whether it is one in time and the state, which leaves nothing to look for between a solver's steps."""

    def test() -> bool:
        varying = {0, 1}
        for step, slots, _, results in field.steps:
            if varying.isdisjoint(slots):
                continue
            varying.update(results)
            if step.name in ("divide", "pow") and slots[1] not in varying:
                if step.name == "pow" and not np.isin(field.constants.get(slots[1], 0), (1, 2, 3, 4)).all():
                    return False
            elif not (step.name in POLYNOMIAL or (isinstance(step, Primitive) and step.linear)):
                return False
        return all(is_inexact(field.specs[slot].dtype) for slot in varying)

    return field.kept(is_polynomial, test)
