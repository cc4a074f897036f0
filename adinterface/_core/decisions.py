"""Comparisons of differentiated values, and the Python decisions that hold only at one point."""

from __future__ import annotations

from adinterface._compat.frames import user_line
from adinterface._core.checks import example
from adinterface._core.scope import known
from adinterface._core.traced import TracedArray
from adinterface._libraries import Array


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
        # A bound on a magnitude, as in `abs(p) < 1e-12`, is another way to ask whether it is zero.
        if a._radicand is not None and scope.bit:
            scope.equality = a, False
    elif a is not b and scope.bit:
        scope.equality = result, if_equal


def note_decision(flag: TracedArray) -> None:
    """After Python has taken the truth of an array, which may come from the latest test for equality."""
    scope = flag._scope
    equality, scope.equality = scope.equality, None
    if flag._active:
        equality = flag, False
    if equality is None or scope.trace_state.equal_at:
        return
    array, if_equal = equality
    if (values := example(array)) is None and (values := known(array)) is not None:
        values = array._scope.backend.to_numpy(values)
    if values is not None and (values == if_equal).any():
        scope.trace_state.equal_at = user_line()
