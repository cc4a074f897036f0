"""`cond` and `checkpoint`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np

from adinterface._control import bodies
from adinterface._control.bodies import Body, Stage, as_flag, attempt, own, stage_for, truth
from adinterface._control.layouts import Kind, Operands, Wording, cast
from adinterface._core.checks import assume
from adinterface._core.errors import warn_slow
from adinterface._core.scope import known
from adinterface._core.traced import TracedArray, activity, value_of
from adinterface._ir import control
from adinterface._ir.building import branched
from adinterface._ir.operation import Arrays
from adinterface._libraries import Array

_P = ParamSpec("_P")
_R = TypeVar("_R")

_BRANCHES = Wording(
    "in if_true", "in if_false", "Make both branches return the same structure, shapes and dtypes."
)


def _record_branches(
    stage: Stage, if_true: Callable[..., Any], if_false: Callable[..., Any], operands: Operands
) -> tuple[Body, Body]:
    recorded = stage.record_call(lambda: if_true(*operands.map(own)))
    layout = recorded.layout
    return stage.record(lambda: (layout.receive(if_false(*operands.map(own)), _BRANCHES), layout)), recorded


def cond(predicate: Any, if_true: Callable[..., _R], if_false: Callable[..., _R], *operands: Any) -> _R:
    """`if_true(*operands) if predicate else if_false(*operands)`, for a predicate that may depend on data.

    Both branches are traced, and must return the same structure, shapes and dtypes. Only the one that is
    taken is computed and differentiated.

    >>> ad.gradient(lambda x: ad.cond(x > 0, np.sqrt, np.square, x), ad.AutoNumPy(), -3.0)
    -6.0
    """
    bodies.require_callable(if_true=if_true, if_false=if_false)
    predicate = truth(predicate, "The predicate of cond")
    given = Operands(operands, "operands")
    stage = stage_for(Operands(predicate, "predicate"), given)

    def taken() -> _R:
        return (if_true if predicate else if_false)(*given.map(own))

    branches, _ = attempt(stage, lambda stage: _record_branches(stage, if_true, if_false, given), taken)
    if stage is not None and branches is not None:
        layout, has_checks = branches[0].layout, any(body.has_checks for body in branches)

        # What both branches read is one operand, so that it has one cotangent.
        keys = [[(id(value_of(array)), activity(array)) for array in body.captured] for body in branches]
        shared = dict(zip([*keys[0], *keys[1]], [*branches[0].captured, *branches[1].captured], strict=True))

        def side(is_true: bool, *captured: Array) -> Arrays:
            arrays = dict(zip(shared, captured, strict=True))
            leaves = branches[is_true].function(*(arrays[key] for key in keys[is_true]))
            holds = leaves.pop() if branches[is_true].has_checks else np.True_
            return [*map(cast, layout.distinct(leaves), layout.distinct(layout.kinds)), *[holds] * has_checks]

        flag, captured = as_flag(stage.enter(predicate, Kind.of(predicate))), list(shared.values())
        value = known(flag) if type(flag) is TracedArray else flag
        results = branched(flag, side, captured) if value is None else list(side(bool(value), *captured))
        if not has_checks or assume(results.pop()):
            result: _R = stage.left(layout, results)
            return result
    return taken()


def checkpoint(fn: Callable[_P, _R]) -> Callable[_P, _R]:
    """`fn`, for which reverse mode keeps only the inputs, and runs it again when it needs the rest.

    >>> frugal = ad.checkpoint(lambda x: np.sin(np.sin(x)))
    >>> ad.gradient(frugal, ad.AutoNumPy(), 0.0)
    1.0
    """
    bodies.require_callable(fn=fn)

    @functools.wraps(fn, updated=())
    def frugal(*args: _P.args, **keywords: _P.kwargs) -> _R:
        given = Operands((args, keywords), "arguments")

        def run() -> _R:
            args, keywords = given.map(own)
            return fn(*args, **keywords)

        body, obstacle = attempt(stage_for(given), lambda stage: stage.record_call(run), run)
        if body is not None:
            results = control.checkpoint(*body.captured, body=body.function)
            if body.passes(results):
                result: _R = body.stage.left(body.layout, body.layout.distinct(results))
                return result
        result = bodies.frugally(run, given.leaves)
        if obstacle:
            warn_slow(f"checkpoint saved no memory. {obstacle}")
        return result

    return frugal
