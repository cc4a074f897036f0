"""Running the user's function: its errors, the modules it may change, and the checks it put off."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adinterface._call.error_hints import add_hint
from adinterface._compat.frames import traceback_until
from adinterface._core.backend import Backend, Value
from adinterface._core.decisions import decide_ties
from adinterface._core.errors import REFUSALS, ADError
from adinterface._core.members import HiddenMemberError
from adinterface._core.reruns import Rerun
from adinterface._core.scope import Scope, value_for
from adinterface._core.trace_state import CrossCheck
from adinterface._libraries import Array, is_inexact
from adinterface._pytree.nodes import NodeType

StateLayout = Sequence[tuple[NodeType, int]]
"""For each module, the node that can store its state, and the number of arrays in that."""


def run_watched(
    f: Callable[..., Any], arguments: Callable[[], Sequence[Any]], scope: Scope
) -> tuple[Any, Sequence[Any]]:
    """`f(*arguments())`, and those arguments.

    A refusal that does not come out of `f` asks for a cross-check.
    """
    trace_state, hid = scope.trace_state, scope.trace_state.hides_members
    refusals = REFUSALS.get()
    refusals = [] if refusals is None else refusals
    token, before = REFUSALS.set(refusals), len(refusals)
    try:
        trace_state.hides_members = scope.style == "portable" and not trace_state.needs_members
        try:
            y = run(f, args := arguments(), scope)
        except (AttributeError, TypeError) as error:
            # A library may raise an error of its own from ours.
            if not trace_state.hides_members or HiddenMemberError not in map(type, (error, error.__cause__)):
                raise
            # `x.sum()` on a Python float fails on ordinary numbers, but every framework allows it.
            trace_state.hides_members, trace_state.needs_members = False, True
            Rerun.MEMBER.instead()
            y = run(f, args := arguments(), scope)
        if trace_state.ties is not None:
            decide_ties(trace_state)
    finally:
        trace_state.hides_members = hid and not trace_state.needs_members
        REFUSALS.reset(token)
    for what, line, remedy in refusals[before:]:
        route = f'caught, or called a library that caught, the refusal "{what}"'
        trace_state.cross_checks.setdefault(route, CrossCheck(route, line, remedy))
    return y, args


def run(f: Callable[..., Any], args: Sequence[Any], scope: Scope) -> Any:
    """`f(*args)`. An exception keeps its type, and gets a note if the remedy is known."""
    try:
        return f(*args)
    except Exception as error:
        if (ours := _masked_refusal(error)) is not None:
            # SciPy's compiled code may have gone on to call `f`'s callback after our refusal.
            frames = traceback_until(error, "scipy") if type(error) is SystemError else error.__traceback__
            add_hint(ours.with_traceback(frames), f, args, scope.style)
            raise ours from None
        add_hint(error, f, args, scope.style)
        raise


def _masked_refusal(error: Exception) -> ADError | None:
    """Our refusal, if compiled code has turned it into an error of its own."""
    cause = error.__cause__ or error.__context__
    # NumPy says "setting an array element with a sequence", and SciPy's root finders go on regardless.
    is_mask = type(error) is SystemError or (type(error) is ValueError and "sequence" in str(error))
    if not is_mask or not isinstance(cause, Exception):
        return None
    return cause if isinstance(cause, ADError) else _masked_refusal(cause)


def module_state(copies: Sequence[tuple[NodeType, Any]]) -> tuple[StateLayout, list[Any]]:
    """The arrays that a run may have changed in its copies of the modules, and where they belong."""
    states = [node.state(copy) for node, copy in copies]
    layout = [(node.after(copy), len(state)) for (node, copy), state in zip(copies, states, strict=True)]
    return layout, [array for state in states for array in state]


def commit_state(layout: StateLayout, modules: Sequence[Any], arrays: Sequence[Any]) -> None:
    """Store such arrays in the caller's own modules."""
    rest = iter(arrays)
    for (node, count), module in zip(layout, modules, strict=False):
        node.commit(module, [next(rest) for _ in range(count)])


def pending_flag(scope: Scope) -> list[Value]:
    """The least of the checks put off in `scope`, which is 1 if all hold, or nothing if there were none."""
    if not scope.checks:
        return []
    checks: list[Array] = [scope.wrap(check) for check in scope.checks]
    return [value_for(scope.backend, functools.reduce(np.minimum, checks))]


def spoiled(backend: Backend, value: Value, flag: Value) -> Value:
    """`value`, as NaN if a flag that nobody can read is false."""
    if not is_inexact(backend.dtype(value)):
        return value
    wrap: Callable[[Value], Array] = backend._ambient.wrap
    return value_for(backend, np.where(wrap(flag), wrap(value), np.nan))
