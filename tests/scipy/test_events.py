"""`events=` in `solve_ivp`, against SciPy's values and closed forms."""

import numpy as np
import pytest
import scipy.integrate

import adinterface as ad
from adinterface._ir.callback import HostCallback
from adinterface.scipy.integrate import solve_ivp
from sampling import in_turn
from solver_models import METHODS, TIGHT, drop, event
from support import assert_close, numerical_gradient

NATIVE = ad.AutoNumPy()


@pytest.mark.parametrize("method", METHODS)
def test_an_event_with_each_method(method):
    x = np.array([9.8, 100.0])

    def f(x):
        result = drop(x, method)
        return result.t_events[0][0] + 0.1 * result.y_events[0][0, 1] + result.t[-1] * result.y[1, -1]

    def exact(x):
        t = np.sqrt(2 * x[1] / x[0])
        return t - 0.1 * x[0] * t - x[0] * t * t

    op = ad.value_gradient_and_hessian if method in in_turn(METHODS, 6) else ad.value_and_gradient
    for found, expected in zip(op(f, NATIVE, x), op(exact, NATIVE, x), strict=True):
        assert_close(found, expected, rtol=1e-6, atol=1e-9)


def test_events_are_scipys():
    def solve(w, solve_ivp):
        events = [event(lambda t, y: y[0], 3), event(lambda t, y: y[1] - 0.5, 0, 1), lambda t, y: y[0] - 9]
        return solve_ivp(
            lambda t, y: [y[1], -w * y[0]], (0, 30), [1.0, 0], t_eval=np.arange(30), events=events
        )

    def f(w):
        result = solve(w, solve_ivp)
        return [result.t, result.y, *result.t_events, *result.y_events, result.status, result.nfev]

    expected = solve(1.3, scipy.integrate.solve_ivp)
    expected = [
        expected.t,
        expected.y,
        *expected.t_events,
        *expected.y_events,
        expected.status,
        expected.nfev,
    ]
    prepared = ad.prepare(ad.gradient, lambda w: (f(w)[2].sum(), f(w)), NATIVE, 3.0, has_aux=True)
    for ours, theirs in zip(prepared(1.3)[1], expected, strict=True):
        assert_close(ours, theirs, rtol=1e-9, atol=1e-11)


def test_times_events_and_dense_output_together():
    def f(x):
        events = [event(lambda t, y: y[0] - x[1], 2), event(lambda t, y: y[1], False, 1)]
        times = x[2] * np.arange(20)
        found = solve_ivp(
            lambda t, y: [y[1], -x[0] * y[0]], (0, 20), [1.0, 0], "RK45", times, True, events, **TIGHT
        )
        return found.y[0].sum() + found.t_events[0].sum() + found.t_events[1][0] + found.sol(x[1])[0]

    def exact(x):
        w, count = np.sqrt(x[0]), np.floor((2 * np.pi - np.arccos(x[1])) / np.sqrt(x[0]) / x[2])
        return np.cos(w * x[2] * np.arange(int(count) + 1)).sum() + 3 * np.pi / w + np.cos(w * x[1])

    prepared = ad.prepare(ad.gradient, f, NATIVE, np.array([1.0, 0.3, 0.9]))
    for x in np.array([[1, 0.3, 0.9], [1, 0.3, 0.6]]):  # They differ in how many of the times are reached.
        assert_close(prepared(x), numerical_gradient(exact, x), rtol=1e-5)
    assert_close(ad.pushforward(f, NATIVE, x, x), numerical_gradient(exact, x) @ x, rtol=1e-5)


@pytest.mark.parametrize("op", [ad.gradient, ad.derivative])
def test_an_event_that_jumps_across_zero_is_at_its_switch(op):
    def end(function):
        return solve_ivp(lambda t, y: -y, (0, 9), [1.0], events=event(function), **TIGHT).t[-1]

    assert_close(op(lambda c: end(lambda t, y: 1.0 if y[0] > c else -1.0), NATIVE, 0.4), -2.5, rtol=1e-7)
    assert_close(op(lambda c: end(lambda t, y: y[0] if t < c else -y[0]), NATIVE, 0.4), 1, rtol=1e-7)


def bounces(x, solve=solve_ivp):
    t, y, ground = 0.0, [x[1], 0.0], event(lambda t, y: y[0], True, -1)
    while True:
        result = solve(lambda t, y: [y[1], -9.8], (t, 4.0), y, events=ground, **TIGHT)
        if result.status == 0:
            return result.y[0, -1]
        t, y = result.t_events[0][0], [0.0, -x[0] * result.y_events[0][0, 1]]


def bounces_by_hand(x):
    speed = np.sqrt(2 * 9.8 * x[1])
    t = speed / 9.8
    while t + 2 * (speed := x[0] * speed) / 9.8 < 4:
        t = t + 2 * speed / 9.8
    return speed * (4 - t) - 4.9 * (4 - t) ** 2


def test_a_loop_that_restarts_at_each_event(run):
    x = np.array([0.8, 3.0])
    assert_close(run(ad.gradient, bounces, x), ad.gradient(bounces_by_hand, NATIVE, x), rtol=1e-7)


def test_a_prepared_loop_follows_the_number_of_events():
    prepared, v = ad.prepare(ad.hvp, bounces, NATIVE, np.array([0.8, 9.0]), np.ones(2)), np.array([1.0, 2.0])
    for x in np.array([[0.8, 9.0], [0.8, 4.0], [0.81, 9.1]]):
        assert_close(prepared(x, v), ad.hvp(bounces_by_hand, NATIVE, x, v), rtol=1e-6)


def swing(x, method="RK45", solve=solve_ivp, **options):
    """From the time x[2] towards x[3], until the position falls to x[1]. Passing 1.5 is noted."""
    events = [event(lambda t, y: y[0] - 1.5, False), event(lambda t, y: y[0] - x[1])]
    found = solve(lambda t, y: [y[1], -x[0] * y[0]], x[2:4], [1.0, x[4]], method, events=events, **options)
    # DOP853 makes its interpolant at every step, where SciPy's saves those evaluations until it needs one.
    counts = [found.status, found.nfev][: 1 if method == "DOP853" else 2]
    return found.t[-1] + 0.3 * found.y[1, -1], [*found.t_events, *found.y_events, *counts]


@pytest.mark.parametrize("method", in_turn(METHODS[:3], 3))
def test_a_brief_solve_with_events_needs_no_python_until_it_grows(method, monkeypatch):
    options = {"rtol": 1e-7, "atol": 1e-9, "max_step": 0.1}
    x, names, run = np.array([1.3, 0.2, 0, 5, 0]), [], HostCallback.run
    monkeypatch.setattr(HostCallback, "run", lambda host, args: names.append(host.name) or run(host, args))
    prepared = ad.prepare(
        ad.value_and_gradient, lambda x: swing(x, method, **options), NATIVE, x, has_aux=True
    )
    points = {
        (1.1, 0.3, 0.5, 5, 0.1): False,
        (1.1, 0.3, 0.5, -5, 0.1): False,  # Backwards.
        (1e-3, 0.3, 0, 90, 0): True,  # Too many steps.
        (1.1, 0.3, 0, 9, 2): True,  # The other event comes first.
    }
    for x, calls_python in points.items():
        names.clear()
        (value, rest), gradient = prepared(x := np.array(x, float))
        assert bool(names) == calls_python
        exact, expected = swing(x, method, scipy.integrate.solve_ivp, **options)
        for ours, theirs in zip([value, *rest], [exact, *expected], strict=True):
            assert_close(ours, theirs, rtol=1e-9, atol=1e-12)
        assert_close(gradient, ad.gradient(swung, NATIVE, x), rtol=1e-5, atol=1e-6)


def swung(x):
    w, way = np.sqrt(x[0]), np.sign(x[3] - x[2])
    radius = np.hypot(1, x[4] / w)
    angle = way * np.arccos(x[1] / radius)
    return x[2] + (np.arctan(x[4] / w) + angle) / w - 0.3 * w * radius * np.sin(angle)


def test_a_brief_solve_still_refuses_a_tangent():
    def f(p):
        top = event(lambda t, y: y[0] - p)
        return solve_ivp(lambda t, y: [y[1], -2], (0, 2), [0, 2.0], events=top, max_step=1e-2).t[-1]

    prepared = ad.prepare(ad.gradient, f, NATIVE, 0.75)
    assert_close(prepared(0.84), 1.25)
    with pytest.raises(ad.ConvergenceError, match="at a tangent"):
        prepared(1 - 2e-4)


def test_of_many_roots_in_a_step_it_finds_scipys():
    def roots(w, solve):
        events = [lambda t, y: np.sin(w * y[0]), lambda t, y: np.floor(y[0] - w) + 0.5, lambda t, y: y[0]]
        return solve(lambda t, y: [1.0], (0, 90), [0.0], events=events).t_events

    for w in np.linspace(1, 9, 12):
        ours = ad.gradient(lambda w: (w, roots(w, solve_ivp)), NATIVE, w, has_aux=True)[1]
        assert_close(np.hstack(ours), np.hstack(roots(w, scipy.integrate.solve_ivp)), rtol=1e-12)


def test_an_event_that_is_nan_within_a_step_is_refused():
    def f(p):
        hole = event(lambda t, y: np.sign(t - p) * np.sqrt(abs(t - p) - 0.1))
        return solve_ivp(lambda t, y: [0 * p], (0, 1), [0.0], events=hole, first_step=1).t[-1]

    with pytest.raises(ValueError, match="NaN in the step"):
        ad.gradient(f, NATIVE, 0.5)
