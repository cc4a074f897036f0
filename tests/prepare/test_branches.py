"""Plain `if` and `while` compile: one program for each path, with a guard for each decision."""

import tracemalloc
import warnings

import numpy as np
import pytest

import adinterface as ad
from support import assert_close, numerical_gradient


def is_compiled(p, engine):
    return p.info.compiled == (engine.name in ("numpy", "jax"))


def piecewise(x):
    if x[0] > 0:
        return np.sum(x**2) if x[1] > 0 else x[0] * x[1]
    return np.sum(np.sin(x))


POINTS = [np.array(point) for point in ([1.0, 2.0], [-1.0, 2.0], [3.0, -1.0], [2.0, 5.0], [-2.0, -2.0])]


def test_each_path_is_prepared_once(engine):
    p = ad.prepare(ad.value_and_gradient, piecewise, engine, POINTS[0])
    for x in POINTS * 2:
        y, g = p(x)
        assert_close(y, piecewise(x))
        assert_close(g, numerical_gradient(piecewise, x))
        assert is_compiled(p, engine)
    assert p.info.preparations == (1 if engine.name == "autograd" else 3)


def test_second_order_and_forward_operators(compiler):
    products = ad.prepare(ad.hvp, piecewise, compiler, POINTS[0], np.ones(2))
    slopes = ad.prepare(ad.pushforward, piecewise, compiler, POINTS[0], np.ones(2))
    for x, expected in zip(POINTS, [[2.0, 2.0], -np.sin(POINTS[1]), [1.0, 1.0]], strict=False):
        assert_close(products(x, np.ones(2)), expected)
        assert_close(slopes(x, np.ones(2)), numerical_gradient(piecewise, x).sum())
    assert products.info.compiled and slopes.info.compiled


def test_a_branch_inside_an_operator_inside_f(compiler):
    p = ad.prepare(ad.evaluate, lambda x: x - ad.gradient(piecewise, compiler, x), compiler)
    for x in POINTS:
        assert_close(p(x), x - numerical_gradient(piecewise, x))
    assert p.info.compiled and p.info.preparations == 3


def test_newtons_method_takes_as_many_turns_as_it_needs(engine):
    def root(p):
        u = np.ones_like(p)
        while np.max(np.abs(u**3 + u - p)) > 1e-12:
            u = u - (u**3 + u - p) / (3 * u**2 + 1)
        return u

    p = ad.prepare(ad.gradient, lambda p: np.sum(root(p)), engine, np.array([1.0, 9.0]))
    for x in np.array([[1.0, 9.0], [3.0, 2.5], [1.0, 900.0], [1.1, 9.1]]):
        assert_close(p(x), 1 / (3 * root(x) ** 2 + 1))
        assert is_compiled(p, engine)


def test_a_call_goes_straight_to_a_path_that_fits_its_first_failed_guard():
    calls = []
    seen = ad.custom_rule(lambda x: calls.append(1) or x, lambda x, y, dy: dy)

    def f(x):
        x = seen(x)
        return sum(item * (2 if item > 0 else 3) for item in x)

    signs = [np.array([a, b, c]) for a in (1.0, -1.0) for b in (1.0, -1.0) for c in (1.0, -1.0)]
    p = ad.prepare(ad.gradient, f, ad.AutoNumPy())
    for x in signs:
        p(x)
    calls.clear()
    p(signs[-1])
    each, calls[:] = len(calls), []
    assert_close(p(signs[0]), [2.0] * 3)
    assert len(calls) <= 4 * each


def test_paths_may_return_different_structures(engine):
    def f(x, flag):
        return (np.sum(x), {"a": x}) if flag and x[0] > 0 else (np.sum(2 * x), ["none", x[:1]])

    p = ad.prepare(ad.gradient, f, engine, np.ones(2), np.array(True), has_aux=True)
    for x, flag in (np.zeros(2), True), (np.ones(2), False), (np.ones(2), True):
        g, aux = p(x, np.array(flag))
        assert g.tolist() == [1 if flag and x[0] else 2] * 2 and type(aux) is type(f(x, flag)[1])


def test_nothing_on_a_wrong_path_raises_or_shows(engine):
    def f(x, at):
        if at < len(x) and x[0] > 0:
            return np.log(x[0]) * x[at] + np.linalg.cholesky(np.diag(x))[0, 0]
        return np.sum(x)

    p = ad.prepare(ad.gradient, f, engine, np.ones(2), np.array(1))
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        for x, at in (-np.ones(2), 1), (np.ones(2), 7), (np.zeros(2), 0):
            assert p(x, np.array(at)).tolist() == [1, 1] and is_compiled(p, engine)


def test_nothing_on_a_wrong_path_reaches_a_callback(engine):
    reached = []

    def root(x):
        reached.append(("value", float(x)))
        return np.sqrt(x)

    def pull(x, y, dy):
        reached.append(("pullback", float(x)))
        return dy / (2 * y)

    rule = ad.custom_rule(root, pull)

    def f(x):
        y = rule(x[0]) if x[0] > 0 else x[0]
        return y * x[1] if x[1] > 0 else x[1]

    p = ad.prepare(ad.gradient, f, engine, np.array([4.0, 1.0]))
    assert_close(p(np.array([-4.0, 3.0])), [3.0, -4.0])
    assert_close(p(np.array([16.0, 1.0])), [0.125, 4.0])
    assert_close(p(np.array([9.0, -1.0])), [0.0, 1.0])
    assert min(x for _, x in reached) > 0 and ("pullback", 9.0) not in reached and is_compiled(p, engine)


def test_an_error_on_another_path_is_raised_as_it_is(engine):
    def f(x):
        if x < 0:
            raise KeyError("negative")
        return x**2 if x > 0.5 else x

    p = ad.prepare(ad.gradient, f, engine, 1.0)
    for _ in range(20):
        with pytest.raises(KeyError, match="negative"):
            p(-1.0)
    assert p(3.0) == 6 and is_compiled(p, engine)
    assert p(0.25) == 1 and is_compiled(p, engine)


def test_a_path_that_cannot_be_compiled_leaves_the_others_compiled(compiler):
    p = ad.prepare(
        ad.gradient, lambda x: np.sum(x if x[0] > 0 else np.trim_zeros(x * (x > 0))), compiler, np.ones(2)
    )
    with pytest.warns(ad.PerformanceWarning, match="some calls uncompiled.*trim_zeros"):
        assert p(np.array([-1.0, 1.0])).tolist() == [0, 1] and not p.info.compiled
    assert p(np.ones(2)).tolist() == [1, 1] and p.info.compiled


def test_past_the_bound_on_paths_it_warns_once_and_stays_right():
    def halved(x):
        while x > 1:
            x = x / 2
        return x

    p = ad.prepare(ad.gradient, halved, ad.AutoNumPy(), 0.75)
    with pytest.warns(ad.PerformanceWarning, match=f"paths.*:{halved.__code__.co_firstlineno + 1}") as caught:
        assert [p(0.75 * 2**n) for n in range(20)] == [0.5**n for n in range(20)]
    assert len(caught) == 1 and not p.info.compiled and p.info.preparations == 16
    assert p(3.0) == 0.25 and p.info.compiled


def test_with_a_branch_for_each_element_it_gives_up_early(monkeypatch):
    monkeypatch.setattr("adinterface._jit.cache_entries._MOST_STEPS", 0)
    p = ad.prepare(ad.gradient, lambda x: sum(max(item, 0) for item in x), ad.AutoTorch())
    for x in np.random.default_rng(0).normal(size=(4, 70)):
        assert_close(p(x), 1.0 * (x > 0))
    assert p.info.preparations == 2


def test_integers_that_steer_python_are_guarded(engine):
    def f(x, starts, turns):
        weights = [1.0, 10.0, 100.0]
        return sum(weights[turns] * np.sum(x[starts[i] : starts[i + 1]]) * (i + 1) for i in range(turns))

    p = ad.prepare(ad.gradient, f, engine)
    for starts, turns, expected in ([0, 1, 3], 2, [100, 200, 200]), ([1, 3, 3], 1, [0, 10, 10]):
        assert p(np.ones(3), np.array(starts), np.array(turns)).tolist() == expected
        assert is_compiled(p, engine)


def test_a_loop_that_tests_large_arrays_keeps_few_of_them(monkeypatch):
    monkeypatch.setattr("adinterface._ir.examples._FIRST_BUDGET", 2**18)

    def f(u):
        early = 2 * u
        while u[0] < 100:
            u = u + 1
        return u[0] if (early - u)[0] < 0 else -u[0]

    x = np.zeros(2**13)
    ad.prepare(ad.evaluate, f, ad.AutoNumPy(), x)  # It loads the compiler.
    tracemalloc.start()
    try:
        assert ad.prepare(ad.evaluate, f, ad.AutoNumPy(), x)(x) == 100
        assert tracemalloc.get_traced_memory()[1] < 50 * x.nbytes
    finally:
        tracemalloc.stop()


def test_a_failed_check_that_f_handles_is_not_called_compiled(engine):
    def f(a):
        try:
            return np.sum(np.linalg.cholesky(a))
        except np.linalg.LinAlgError:
            return np.sum(a * a)

    p = ad.prepare(ad.gradient, f, engine, np.eye(2))
    assert_close(p(-np.eye(2)), -2 * np.eye(2))
    assert not p.info.compiled and p.info.reason
    assert_close(p(4 * np.eye(2)), [[0.25, 0.0], [0.5, 0.25]])
    assert is_compiled(p, engine)


def test_unused_elements_that_are_not_finite_get_a_careful_program(engine):
    runs = []

    def f(x):
        runs.append(1)
        y = np.sum(np.where(x > 0, np.sqrt(x), 0))
        return y if x[-1] > 0 else 2 * y

    with np.errstate(all="ignore"):
        p = ad.prepare(ad.gradient, f, engine, np.ones(3))
        points = np.array([[1.0, 1.0, 1.0], [-1.0, 0.0, 4.0], [4.0, 1.0, -1.0]])
        for _ in range(2):
            runs.clear()
            assert_close([p(x) for x in points], [[0.5] * 3, [0, 0, 0.25], [0.5, 1, 0]])
    assert is_compiled(p, engine) and (not runs or engine.name == "autograd")


def test_a_stray_point_does_not_make_later_calls_masked():
    p = ad.prepare(ad.gradient, lambda x: np.sum(np.sqrt(x)[1:]), ad.AutoNumPy(), np.ones(2))
    with np.errstate(all="ignore"):
        for _ in range(2):
            assert np.isnan(p(-np.ones(2))[1]) and p.info.compiled
            assert not p._latest._programs[0].is_masked
        assert p(np.array([0.0, 4.0])).tolist() == [0, 0.25]
    assert p._latest._programs[0].is_masked
