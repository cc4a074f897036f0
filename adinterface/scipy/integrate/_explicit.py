"""SciPy's explicit methods as compiled loops, which take the same steps."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import scipy.integrate

from adinterface._ir.building import looped
from adinterface._ir.function import Function
from adinterface._ir.operation import Arrays
from adinterface._ir.primitive import zeros
from adinterface._libraries import Array, Spec
from adinterface._passes.licm import scanned
from adinterface._primitives.indexed import row, with_row
from adinterface.scipy._solving import evaluated
from adinterface.scipy.integrate._events import Events
from adinterface.scipy.integrate._runge_kutta import Tableau, combined, explicit, growth
from adinterface.scipy.integrate._trajectory import Arguments, Stretch, Trajectory, report_of, steps_at_once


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

    count = len(tableau.c)  # The stages are a loop, so the right-hand side is compiled once.
    start = np.where(np.arange(count)[:, None] == 0, now.slope, 0)
    items = [np.arange(1, count), tableau.a[1:], tableau.c[1:]]
    (slopes,) = scanned(stage, [start], items, count - 1)
    last = tableau.errors.shape[1] - 1
    y = now.y + h * combined(tableau.b[:last], slopes[:last])
    error = _error(tableau, slopes, np.abs(h), atol + np.maximum(np.abs(now.y), np.abs(y)) * rtol)
    accepted, factor = (error < 1) & ~has_failed, growth(error, tableau.order)
    t, y, slope = (np.where(accepted, *pair) for pair in zip([t, y, slopes[last]], now, strict=False))
    after = _State(
        t,
        y,
        slope,
        np.abs(h) * np.where(now.was_rejected, np.minimum(factor, 1), factor),
        now.attempts + ~has_failed,
        ~accepted,
        has_failed,
    )
    return after, accepted, np.concatenate([now.y[None], h * combined(tableau.dense, slopes)])


def _first_size(field: Function, order: int, t: Array, y: Array, slope: Array, given: Arrays) -> Array:
    """Hairer's guess, from the slope and its change over a short step."""
    end, direction, rtol, atol, longest, *captured = given

    def norm(x: Array) -> Array:
        return np.sqrt(np.sum(np.abs(x / (atol + np.abs(y) * rtol)) ** 2)) / len(y) ** 0.5

    size, speed, span = norm(y), norm(slope), np.abs(end - t)
    short = np.minimum(np.where((size < 1e-5) | (speed < 1e-5), 1e-6, 0.01 * size / speed), span)
    (later,) = field(t + short * direction, y + short * direction * slope, *captured)
    rate = np.fmax(speed, norm(later - slope) / short)
    guess = np.where(rate <= 1e-15, np.maximum(1e-6, short * 1e-3), (0.01 / rate) ** (1 / order))
    return functools.reduce(np.minimum, [100 * short, guess, span, longest])


def _stretch(field: Function, method: str, events: Events | None, most: int, *inputs: Array) -> Arrays:
    """Steps until the end, a failure or a full buffer: their count, starts and polynomials, and the state.

    A `size` or a `most` of zero leaves the choice open. It also stops after a step with an event in it.
    """
    t, y, size, *given = inputs
    tableau, (slope,), no = explicit(method), field(t, y, *given[5:]), np.zeros((), bool)
    size = np.where(size == 0, _first_size(field, tableau.order, t, y, slope, given), size)
    state = _State(t, y, slope, size, np.zeros((), np.int64), no, no)
    shape = len(tableau.dense) + 1, len(state.y)
    room = most or steps_at_once(shape[0] * shape[1])

    def goes_on(count: Array, knots: Array, polynomials: Array, *rest: Array) -> Array:
        now = _State(*rest)
        is_open = (count < room) & (now.t != given[0]) & ~now.has_failed
        if events is None:
            return is_open
        last = np.maximum(count - 1, 0)
        (old,) = events.function(row(knots, last), row(polynomials, last)[0], *given[5:])
        return is_open & (
            (count == 0) | ~events.happen(old, events.function(now.t, now.y, *given[5:])[0]).any()
        )

    def step(count: Array, knots: Array, polynomials: Array, *rest: Array) -> Arrays:
        after, accepted, polynomial = _attempt(field, tableau, now := _State(*rest), given)
        record = with_row(knots, now.t, count), with_row(polynomials, polynomial, count)
        return [count + accepted, *record, *after]

    blank = [zeros(Spec((room,), state.t.dtype)), zeros(Spec((room, *shape), state.y.dtype))]
    return looped(goes_on, step, [np.zeros((), np.int64), *blank, *state])


def _settings(field: Function, method: str, options: Mapping[str, Any], span: float) -> Any:
    """The first step or 0, the tolerances and the longest step, once SciPy has checked them."""
    # The check takes as long as a hundred steps, so the latest is kept. Only a first step needs the span.
    first, (size,) = options.get("first_step"), field.specs[1].shape
    key = first and span, [(name, np.asarray(value).tobytes()) for name, value in options.items()]
    if (latest := field.derived.get(_settings)) is None or latest[0] != key:
        solver = getattr(scipy.integrate, method)(lambda t, y: y, 0, np.ones(size), span, **options)
        tolerances = [np.full(size, tolerance, float) for tolerance in (solver.rtol, solver.atol)]
        found = np.asarray(first or 0, float), *tolerances, np.asarray(solver.max_step, float)
        latest = field.derived[_settings] = key, found
    return latest[1]


def steps(
    field: Function, method: str, options: Mapping[str, Any], given: Arguments, events: Events | None
) -> Iterator[Stretch]:
    """Many steps at a time, of which only the last can have an event in it."""
    t, y, span, nfev = given.t0, given.y0, float(given.end) - float(given.t0), 2
    if not np.isfinite(y).all():
        raise ValueError("All components of the initial state `y0` must be finite.")
    size, *limits = _settings(field, method, options, span)
    stretch = functools.partial(_stretch, field, method, events, 0)
    fixed = [given.end, np.asarray(-1.0 if span < 0 else 1.0), *limits, *given.captured]
    while True:
        found = evaluated(field, (method, events), stretch, [t, y, size, *fixed], at_once=True)
        count, knots, polynomials, t, y, _, size, attempts, _, has_failed = found
        nfev += int(attempts) * (len(explicit(method).c) - 1)
        report = report_of(scipy.integrate.OdeSolver.TOO_SMALL_STEP if has_failed else None, nfev)
        yield Stretch(knots[:count], polynomials[:count], t, y, report)
        if has_failed or t == given.end:
            return


def at_once(
    field: Function, method: str, events: Events, most: int, first: float, longest: float, given: Arguments
) -> tuple[Array, Trajectory, Array]:
    """In primitives: whether one stretch is the whole solve, its trajectory, and the counts of a flow."""
    (t0, y0, captured, _, end, rtol, atol, _), sign = given, np.where(given.end < given.t0, -1.0, 1.0)
    size, limits = np.asarray(first), (rtol, atol, np.asarray(longest))
    found = _stretch(field, method, events, most, t0, y0, size, end, sign, *limits, *captured)
    count, knots, polynomials, t, y, _, _, attempts, _, has_failed = found
    last, are_final = np.maximum(count - 1, 0), np.equal(events.limits, 1)
    roots, t, cut, y = events.located(are_final, row(knots, last), t, row(polynomials, last), y, *captured)
    # The last knot is repeated to fill the arrays.
    is_past, happened = np.arange(len(knots)) >= count, ~np.isnan(roots)
    polynomials = np.where(is_past[:, None, None], np.eye(len(cut), 1) * y, with_row(polynomials, cut, last))
    is_ended = np.any(np.isfinite(roots) & are_final)
    is_whole = (
        (happened.sum() == is_ended) & (is_ended | (t == end)) & (count > 0) & is_past[-1] & ~has_failed
    )
    # SciPy refuses or changes any other settings.
    is_valid = np.all(rtol >= 100 * np.finfo(float).eps) & np.all(atol >= 0) & (first <= np.abs(end - t0))
    counts = np.hstack([is_ended, 2 + attempts * (len(explicit(method).c) - 1), 0, 0, happened])
    path = Trajectory(np.where(is_past, t, knots), polynomials, {}, sign)
    return is_whole & is_valid & np.isfinite(y).all(), path, counts
