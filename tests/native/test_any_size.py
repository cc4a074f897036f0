"""From a program's second size on, a new length runs no compiler."""

import multiprocessing
import os
import threading

import numpy as np
import pytest

import adinterface as ad
from adinterface_native.cpu import cache, sizes, tables, toolchain

pytestmark = pytest.mark.filterwarnings("ignore:.*prepared again and again")

X = np.array([0.5, 0.3, 0.2])


@pytest.fixture
def builds(monkeypatch):
    """The sources that are built during a test, in which no program has been seen before."""
    seen, build = [], tables.build
    monkeypatch.setattr(sizes, "_HISTORIES", {})
    monkeypatch.setattr(tables, "build", lambda text, options: seen.append(text) or build(text, options))
    return seen


def data(n):
    return np.random.default_rng(n).random((2, n))


def fit(x, t, y):
    return np.mean((x[0] * np.exp(-x[1] * t) + x[2] - y) ** 2)


def fit_gradient(x, t, y):
    decay = np.exp(-x[1] * t)
    residual = 2 * (x[0] * decay + x[2] - y) / len(t)
    return np.array([residual @ decay, -x[0] * residual @ (t * decay), residual.sum()])


def test_all_lengths_to_a_million_take_a_few_builds(builds):
    p = ad.prepare(ad.gradient, fit, ad.AutoNumPy())
    for n in *range(1, 7), 17, 128, 129, 513, 4097, 32 * 2000 + 1, 300_007, 1_000_000, 31:
        np.testing.assert_allclose(p(X, *data(n)), fit_gradient(X, *data(n)), 1e-10)
        assert p.info.compiled
    assert len(builds) <= 5


def features(x, t, y):
    return np.sum((np.tanh(t[:, None] * x).sum(axis=1) - y) ** 2) + np.max(x[0] * t)


def test_lengths_past_a_short_one_share_their_kernels(builds):
    p = ad.prepare(ad.gradient, features, ad.AutoNumPy())
    for n in 200, 250, 65, 66, 129, 300:
        t, y = data(n)
        hidden = np.tanh(t[:, None] * X)
        right = 2 * (t * (hidden.sum(axis=1) - y)) @ (1 - hidden**2) + [t.max(), 0, 0]
        np.testing.assert_allclose(p(X, t, y), right, 1e-10)
    assert len(builds) == 2


def gathered(x, t, y):
    rows = (x[:, None] * t)[(y[:2] * 3).astype(int)]
    return np.sum(rows**2) + np.max(t * x[0]) + np.sum(np.cumsum(t * x[1]) * y)


def recurrence(x, t, y):
    def step(state, item):
        state = np.tanh(x[0] * state) + item * x[1:] / len(t)
        return state, np.sum(state**2)

    return np.mean((ad.scan(step, np.zeros(2), t)[1] - y) ** 2)


def lanes(x, t, y):
    return np.sum(ad.scan(lambda u, rate: (u + rate * np.sin(u) * y, None), x[0] * t, x)[0] ** 2)


@pytest.mark.parametrize("f", [gathered, recurrence, lanes])
def test_a_third_size_builds_nothing_even_in_a_new_preparation(builds, f):
    for number, n in enumerate([20, 27, 45, 11, 60]):
        value, gradient = ad.prepare(ad.value_and_gradient, f, ad.AutoNumPy(), X, *data(n))(X, *data(n))
        differences = [(f(X + h, *data(n)) - f(X - h, *data(n))) / 2e-6 for h in 1e-6 * np.eye(3)]
        np.testing.assert_allclose(value, f(X, *data(n)), 1e-12)
        np.testing.assert_allclose(gradient, differences, 1e-6)
        assert len(builds) == min(number + 1, 2)


def test_a_size_that_never_changes_stays_in_the_text(builds):
    p = ad.prepare(ad.evaluate, lambda x: np.sum(np.sin(x), axis=1), ad.AutoNumPy())
    for n in 100, 200, 7:
        np.testing.assert_allclose(p(np.ones((n, 7))), np.full(n, 7 * np.sin(1)))
    assert len(builds) == 2 and "< 7;" in builds[1] and "200" not in builds[1].partition("loop0")[2]


def test_what_is_kept_does_not_grow_with_the_lengths(builds):
    p, kept = ad.prepare(ad.evaluate, fit, ad.AutoNumPy()), []
    for n in range(100, 10_000, 199):
        p(X, *data(n))
        (history,) = sizes._HISTORIES.values()
        kept.append((len(builds), len(history.kernels), sum(map(len, history.templates.values()))))
    assert kept[3] == kept[-1]


def slope(x):
    p = ad.prepare(ad.gradient, lambda x: np.sum(np.cosh(x)) * 1.0625, ad.AutoNumPy(), np.zeros(5))
    return p.info.compiled and p(np.full(5, x))[0]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the workers inherit the count")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_pools_workers_compile_once_between_them(builds, tmp_path, monkeypatch):
    ad.prepare(ad.gradient, np.sin, ad.AutoNumPy(), 1.0)  # Builds the runtime.
    context, compile_ = multiprocessing.get_context("fork"), toolchain._compile
    runs, all_ready, fetch = context.SimpleQueue(), context.Barrier(3), cache.fetch
    monkeypatch.setenv("ADINTERFACE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "fetch", lambda *args: (all_ready.wait(60), fetch(*args))[1])
    monkeypatch.setattr(toolchain, "_compile", lambda *args: runs.put(os.getpid()) or compile_(*args))
    with context.Pool(3) as pool:
        np.testing.assert_allclose(pool.map(slope, [1.0, 2.0, 3.0], 1), 1.0625 * np.sinh([1, 2, 3]))
    assert not runs.empty() and runs.get() and runs.empty()
    assert [path.suffix for path in tmp_path.iterdir()] == [".kernels"]


def test_a_failed_or_stuck_compilation_holds_nobody_up(tmp_path, monkeypatch):
    monkeypatch.setenv("ADINTERFACE_CACHE_DIR", str(tmp_path))
    with pytest.raises(ZeroDivisionError):
        cache.fetch("key", lambda: 1 / 0)
    assert not list(tmp_path.iterdir())
    started, may_end = threading.Event(), threading.Event()
    stuck = threading.Thread(
        target=cache.fetch, args=["key", lambda: started.set() or may_end.wait() * b"late"]
    )
    stuck.start()
    started.wait()
    monkeypatch.setattr(cache, "_POLLS", 3)
    try:
        assert cache.fetch("key", lambda: b"own") == b"own"
    finally:
        may_end.set()
        stuck.join()
