"""SciPy's explicit methods as compiled loops, which take the same steps."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import scipy.integrate

from adinterface._control import operations
from adinterface._control.building import looped, scanned
from adinterface._core.callback import Arrays
from adinterface._core.function import Function
from adinterface._core.recording import derive
from adinterface._core.transforms import zeros
from adinterface._custom.formulas import specs_of
from adinterface._custom.hosted import compiled
from adinterface._libraries import Array, Spec
from adinterface.scipy._solving import on_numpy
from adinterface.scipy.integrate._stages import combined, growth, with_row
from adinterface.scipy.integrate._tableaus import Tableau, explicit
from adinterface.scipy.integrate._trajectory import Trajectory, steps_at_once

_FINISHED = "The solver successfully reached the end of the integration interval."


class _State(NamedTuple):
    t: Array
    y: Array
    slope: Array
    size: Array
    attempts: Array
    was_rejected: Array
    has_failed: Array


def _error(tableau: Tableau, slopes: Array, size: Array, scale: Array) -> Array:
    estimates = combined(tableau.errors, slopes[: tableau.errors.shape[1]]) / scale
    squares = np.sum(np.abs(estimates) ** 2, axis=1)
    if len(squares) == 1:
        return size * np.sqrt(squares[0] / len(scale))
    blend = squares[0] + 0.01 * squares[1]
    return np.where(blend == 0, 0, size * squares[0] / np.sqrt(blend * len(scale)))


def _attempt(field: Function, tableau: Tableau, now: _State, given: Arrays) -> tuple[_State, Array, Array]:
    """The state after trying one step, whether that was accepted, and its polynomial."""
    end, direction, rtol, atol, longest, *captured = given
    shortest = 10 * np.finfo(float).eps * np.abs(now.t) + np.finfo(float).tiny
    first = np.where(now.size > longest, longest, np.maximum(now.size, shortest))
    size = np.where(now.was_rejected, now.size, first)
    has_failed = ~(size >= shortest)
    t = now.t + direction * size
    t = np.where(direction * (t - end) > 0, end, t)
    h = t - now.t

    def stage(slopes: Array, position: Array, a: Array, c: Array) -> Arrays:
        (slope,) = field(now.t + c * h, now.y + combined(a, slopes) * h, *captured)
        return [with_row(slopes, slope, position)]

    count = len(tableau.c)
    start = np.where(np.arange(count)[:, None] == 0, now.slope, 0)
    items = [np.arange(1, count), tableau.a[1:], tableau.c[1:]]
    (slopes,) = scanned(operations.scan, stage, [start], items, count - 1)
    last = tableau.errors.shape[1] - 1
    y = now.y + h * combined(tableau.b[:last], slopes[:last])
    error = _error(tableau, slopes, np.abs(h), atol + np.maximum(np.abs(now.y), np.abs(y)) * rtol)
    accepted, factor = (error < 1) & ~has_failed, growth(error, tableau.order)
    after = _State(
        *(np.where(accepted, *pair) for pair in zip([t, y, slopes[last]], now, strict=False)),
        np.abs(h) * np.where(now.was_rejected, np.minimum(factor, 1), factor),
        now.attempts + ~has_failed,
        ~accepted,
        has_failed,
    )
    return after, accepted, np.concatenate([now.y[None], h * combined(tableau.dense, slopes)])


def _stretch(field: Function, tableau: Tableau, *inputs: Array) -> Arrays:
    """Steps until the end, a failure or a full buffer: their count, starts and polynomials, and the state."""
    state, given = _State(*inputs[:7]), inputs[7:]
    shape = len(tableau.dense) + 1, len(state.y)
    room = steps_at_once(shape[0] * shape[1])

    def goes_on(count: Array, knots: Array, polynomials: Array, *rest: Array) -> Array:
        now = _State(*rest)
        return (count < room) & (now.t != given[0]) & ~now.has_failed

    def step(count: Array, knots: Array, polynomials: Array, *rest: Array) -> Arrays:
        after, accepted, polynomial = _attempt(field, tableau, now := _State(*rest), given)
        return [
            count + accepted,
            with_row(knots, now.t, count),
            with_row(polynomials, polynomial, count),
            *after,
        ]

    blank = [zeros(Spec((room,), state.t.dtype)), zeros(Spec((room, *shape), state.y.dtype))]
    return looped(operations.while_loop, goes_on, step, [np.zeros((), np.int64), *blank, *state])


def solve(
    field: Function,
    method: str,
    options: Mapping[str, Any],
    t0: Array,
    end: Array,
    y0: Array,
    captured: Arrays,
) -> Trajectory:
    """The solution of `y' = field(t, y, *captured)`."""
    # SciPy checks the options, and chooses the first step.
    solver = getattr(scipy.integrate, method)(on_numpy(field, captured), float(t0), y0, float(end), **options)
    tableau, direction = explicit(method), float(solver.direction)
    numbers = t0, y0, solver.f, np.float64(solver.h_abs), np.int64(0), False, False
    state = _State(*map(np.asarray, numbers))
    tolerances = [np.full(y0.shape, tolerance, float) for tolerance in (solver.rtol, solver.atol)]
    given = [end, np.asarray(direction), *tolerances, np.asarray(solver.max_step, float), *captured]
    if method not in field.derived:
        field.derived[method] = derive(
            functools.partial(_stretch, field, tableau), specs_of([*state, *given])
        )
    run, knots, polynomials = compiled(field.derived[method]), [], []
    while state.t != end and not state.has_failed:
        count, starts, found, *rest = run([*state, *given])
        state = _State(*rest)
        knots.append(starts[:count])
        polynomials.append(found[:count])
    last = np.zeros((1, len(tableau.dense) + 1, len(y0)), y0.dtype)
    last[0, 0] = state.y
    report = {
        "status": -int(state.has_failed),
        "message": solver.TOO_SMALL_STEP if state.has_failed else _FINISHED,
        "nfev": solver.nfev + int(state.attempts) * (len(tableau.c) - 1),
        "njev": 0,
        "nlu": 0,
    }
    return Trajectory(
        np.concatenate([*knots, [state.t]]), np.concatenate([*polynomials, last]), report, direction
    )
