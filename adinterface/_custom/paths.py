"""Recording a solver's callable, with both sides of each Python `if`, or else as it runs at one point."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from adinterface._call.body_state import recorded_once
from adinterface._call.running import pending_flag
from adinterface._compat.frames import user_line
from adinterface._control.bodies import as_flag
from adinterface._core.checks import CHOOSER
from adinterface._core.context import setting
from adinterface._core.errors import ADError, NotConcreteError, StructureError, warn_slow
from adinterface._core.reruns import with_shape_discovery
from adinterface._core.scope import current, known, recording
from adinterface._core.traced import TracedArray, value_of
from adinterface._frontend.array.operands import fresh
from adinterface._ir import control
from adinterface._ir.building import joined
from adinterface._ir.callback import HostCallback, callback
from adinterface._ir.function import Function
from adinterface._ir.operation import Arrays, specs_of
from adinterface._ir.recorder import RECORDER, record
from adinterface._jit.path_tracing import PathRecorder, TooLong
from adinterface._libraries import Array, Spec

_MOST_FORKS = 63
_Traced: TypeAlias = tuple[Function, list[TracedArray]]


class _Fork(BaseException):
    """Ends a run at a predicate that has no answer yet. The user's `except Exception` must not see it."""

    def __init__(self, predicate: TracedArray) -> None:
        self.predicate, self.line = predicate, user_line()


def _along(body: Callable[..., Arrays], arrays: Arrays, answers: Sequence[bool]) -> list[Array]:
    """`body(*arrays)` with these answers to its branches. Its results are NaN where a check in it fails."""
    scope, left = current(), iter(answers)
    assert scope is not None

    def choose(predicate: TracedArray) -> bool | None:
        if current() is not scope or predicate.size != 1 or known(predicate) is not None:
            return None
        if (answer := next(left, None)) is None:
            raise _Fork(predicate)
        return answer

    with setting(CHOOSER, choose):
        results = list(body(*map(fresh, arrays)))
    for flag in scope.arrays(pending_flag(scope)):
        results = [np.where(flag, result, np.nan) for result in results]
    return results


def _raising(error: Exception, specs: Sequence[Spec], predicate: Array) -> _Traced:
    def fail(_: Array) -> Arrays:
        raise error

    return record(lambda: callback(predicate, host=HostCallback("raise", specs, fail)), [])


def _stateless(trace: Callable[[], _Traced], body: Callable[..., Arrays]) -> _Traced:
    return recorded_once(trace, body, lambda found: found[:1], runs_in_python=False)


def record_paths(
    body: Callable[..., Arrays], specs: Sequence[Spec], examples: Callable[[], Arrays]
) -> _Traced:
    """`record`, for a body with floating results. A custom rule in it learns its shapes from `examples()`."""
    forks: list[str] = []

    def explore(arrays: Arrays, answers: Sequence[bool]) -> list[Array]:
        try:
            return _along(body, arrays, answers)
        except _Fork as fork:
            predicate = as_flag(fork.predicate)
            forks.append(fork.line)
        line, sides, errors = forks[-1], {}, []
        if len(forks) > _MOST_FORKS:
            raise NotConcreteError(
                f"It has more than {_MOST_FORKS + 1} paths through its branches (at {line}).\n"
                "Write a branch with np.where, and a loop with ad.while_loop."
            )
        for answer in False, True:
            try:
                sides[answer] = record(lambda: explore(arrays, [*answers, answer]), [])  # noqa: B023
            except ADError:
                raise
            except Exception as error:  # The user's code raises on this path, which may never be taken.
                errors.append(error)
        found = {tuple(function.output_specs) for function, _ in sides.values()}
        if not found:
            raise errors[0]
        if len(found) > 1:
            raise StructureError(
                f"The result has another shape or dtype on each side of a branch (at {line}).\n"
                "Make them agree."
            )
        (results,) = found
        recorded = [sides.get(side) or _raising(errors[0], results, predicate) for side in (False, True)]
        branches, captured = joined(recorded, 0)
        return control.cond(predicate, *captured, branches=branches)

    def trace() -> _Traced:
        forks.clear()
        return record(lambda *arrays: explore(arrays, []), specs)

    return _stateless(lambda: with_shape_discovery(trace, lambda: body(*examples())), body)


def record_at(body: Callable[..., Arrays], point: Arrays) -> _Traced:
    """`record`, for a body that needs values, as for a mask. The function holds only near these values.

    So it serves one uncompiled call, and raises `NotConcreteError` in any other.
    """
    recorder = PathRecorder(RECORDER, lambda text: warn_slow(f"A solver's function {text}."), "always")

    def run(*arrays: Array) -> Arrays:
        recorder.examples.give([*map(value_of, arrays)], [*map(np.array, point)])
        return body(*map(fresh, arrays))

    def trace() -> _Traced:
        try:
            return record(run, specs_of(point), recorder)
        except TooLong as stop:
            raise stop.error from None

    if recording() is None:
        function, captured = _stateless(trace, body)
        if all(known(array) is not None for array in captured):
            return function, captured
    raise NotConcreteError(f"A solver's function needs the values of its arguments (at {user_line()}).")
