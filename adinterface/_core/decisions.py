"""What holds only at one point: Python's decisions on equality, and ties at a kink."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from adinterface._compat.frames import is_called_by_user, user_line
from adinterface._core.checks import example, guard
from adinterface._core.scope import current, known
from adinterface._core.trace_state import TraceState
from adinterface._core.traced import TracedArray
from adinterface._libraries import Array

_DISPATCH = "adinterface._core.", "adinterface._frontend.array.", "adinterface._frontend.functions.ufuncs"


def note_comparison(a: Array, b: Array, result: Array, if_equal: bool | None) -> None:
    """After `a` is compared with `b`. `if_equal` is what equal elements give, for `==` and `!=`."""
    if type(a) is not TracedArray or not a._active:
        a, b = b, a
        if type(a) is not TracedArray or not a._active:
            return
    scope = result._scope
    if not scope.trace_state.compared_at:
        scope.trace_state.compared_at = user_line()
    if if_equal is None:
        note_kink(a, a, b)
    # A bound on a magnitude, as in `abs(p) < 1e-12`, is another way to ask whether it is zero.
    if scope.bit and (a._radicand is not None if if_equal is None else a is not b):
        scope.equality = array, value = (a, False) if if_equal is None else (result, if_equal)
        if is_called_by_user(_DISPATCH):
            # It may select, as in `np.where`. But distances are zero on their diagonal wherever x is.
            is_x = scope.was_given(a if a._view is None else a._view.root)
            _note_equality(array, value, np.any if is_x else np.all)


def note_decision(flag: TracedArray) -> None:
    """After Python has taken the truth of an array, which may come from the latest test for equality."""
    scope = flag._scope
    equality, scope.equality = scope.equality, None
    if flag._active:
        equality = flag, False
    if equality is not None:
        _note_equality(*equality, np.any)


def _note_equality(array: TracedArray, if_equal: bool, holds: Callable[[Array], Array]) -> None:
    """Keep the line if `holds` of the elements that are `if_equal`, as far as those are known."""
    scope = array._scope
    if scope.trace_state.equal_at or not array.size:
        return
    if (values := example(array)) is None and (values := known(array)) is not None:
        values = scope.backend.to_numpy(values)
    if values is not None and holds(values == if_equal):
        scope.trace_state.equal_at = user_line()


def note_kink(y: Array, a: Array, b: Array, are_tied: Callable[[Array, Array], Array] = operator.eq) -> Array:
    """`y`, which has a kink where `are_tied(a, b)`. That matters only to a second derivative."""
    if type(y) is not TracedArray or not y._active:
        return y
    scope = y._scope
    state, equality = scope.trace_state, scope.equality
    if scope.body_bit:  # A body is traced once, for all values.
        state.has_tie = True
    elif not state.has_tie and (state.is_second_order or y._active & (y._active - 1)):
        values = [known(x) if type(x) is TracedArray else x for x in (a, b)]
        if scope.backend.device == "cpu" and all(x is not None for x in values):
            state.has_tie = bool(np.any(are_tied(*map(scope.backend.to_numpy, values))))
        else:
            is_tied, scope.equality = np.any(are_tied(a, b)), equality
            state.ties = is_tied if state.ties is None else state.ties | is_tied
    return y


def is_shared(x: Array, extremes: Array) -> Array:
    """For `note_kink`: whether more than one element has one of these values, which keep the axes of `x`."""
    return np.sum(x == extremes) > extremes.size


@contextmanager
def ties_apart(*, carried_on: bool) -> Iterator[TraceState]:
    """Inside, `has_tie` tells only of this part of the run. Unless `carried_on`, that is then forgotten."""
    state = TraceState() if (scope := current()) is None else scope.trace_state
    had_tie, state.has_tie = state.has_tie, False
    try:
        yield state
    finally:
        state.has_tie = had_tie or (carried_on and state.has_tie)


def decided(flag: TracedArray) -> bool | None:
    """The truth of a boolean, if it can be had. A prepared operator has a path for each answer."""
    if (found := example(flag)) is not None:
        return bool(guard(flag, found))
    return None if (found := known(flag)) is None else bool(found)


def decide_ties(state: TraceState) -> None:
    """As a run ends, find out whether it had a tie."""
    ties, state.ties = state.ties, None
    state.has_tie = state.has_tie or not ties._scope.alive or decided(ties) is not False
