"""A preparation gives the answer of plain `f`, or says that it does not; and it stays within bounds."""

import functools
import gc
import io
import multiprocessing
import re
import sys
import threading
import tracemalloc
import warnings

import jax
import numpy as np
import pytest

import adinterface as ad
from adinterface._jit import path_tracing, progress
from support import assert_close

X = np.array([1.0, 2.0])
pytestmark = pytest.mark.filterwarnings("error::adinterface.ConsistencyWarning")


def is_plain(x):
    """Unlike `type`, this asks for no slope check."""
    return hasattr(x, "__array_wrap__")


def asks_for_the_type(x):
    return np.sum(x**2) if is_plain(x) else np.sum(x)


@pytest.mark.parametrize("op", [ad.gradient, ad.value_and_gradient, ad.hessian])
def test_a_program_that_differs_from_plain_f_warns_with_both_values(engine, op):
    with pytest.warns(ad.ConsistencyWarning, match=r"y is 3\.0 .* but 5\.0") as caught:
        ad.prepare(op, asks_for_the_type, engine, X)(X)
    assert [w.filename for w in caught if w.category is ad.ConsistencyWarning] == [__file__]


def test_check_gradient_makes_the_same_comparison(engine):
    with pytest.warns(ad.ConsistencyWarning, match=r"y is 3\.0 .* but 5\.0"):
        assert not ad.check_gradient(asks_for_the_type, engine, X)


@pytest.mark.parametrize("x", [X, np.zeros(2)])
def test_at_most_three_runs_are_plain_and_change_no_argument(engine, x):
    plain = []

    def f(x, c):
        plain.append(is_plain(x))
        x += 1
        return np.sum(x * c)

    start = x.copy()
    p = ad.prepare(ad.gradient, f, engine, start, X)
    assert_close([p(start, X), start], [X, x])
    assert 1 <= sum(plain) <= 3


def test_f_that_raises_on_ordinary_arrays_is_not_compared(engine):
    def f(x):
        assert type(x) is not np.ndarray
        return np.sum(x**2)

    assert_close(ad.prepare(ad.gradient, f, engine, X)(X), 2 * X)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_and_nan_are_no_inconsistency(engine, dtype):
    def f(x):
        return np.sum(np.exp(np.log(x)) - x), np.log(-x[0])

    x = np.linspace(0.1, 2, 100).astype(dtype)
    with np.errstate(all="ignore"):
        ad.prepare(ad.value_and_gradient, f, engine, x, has_aux=True)


def scanned(x, step):
    last, ys = ad.scan(lambda u, c: (step(u) + c, u), x, np.ones(10_000))
    return np.sum(last + ys[-1])


def nested(x, step):
    def repeat(step, x):
        return ad.while_loop(lambda s: s[0] < 100, lambda s: (s[0] + 1, step(s[1])), (0, x))[1]

    return np.sum(repeat(lambda u: repeat(step, u + 1), x))


@pytest.mark.parametrize("f", [scanned, nested])
def test_long_loops_are_checked_by_their_first_steps(compiler, f):
    steps = []

    def halved(u):
        steps.append(1)
        return u / 2 + 1

    assert ad.prepare(ad.evaluate, f, compiler)(X, halved) == {scanned: 16, nested: 4}[f]
    assert len(steps) < 200
    with pytest.warns(ad.ConsistencyWarning):
        ad.prepare(ad.evaluate, f, compiler, X, lambda u: u / (2 if is_plain(u) else 3))


def test_an_operator_that_f_calls_is_not_prepared_with_its_loops_cut():
    inner = ad.prepare(ad.evaluate, lambda x: nested(x, lambda u: u), ad.AutoNumPy())
    assert ad.prepare(ad.evaluate, lambda x: 2 * inner(x), ad.AutoNumPy())(X) == 406
    assert inner(X) == 203


def test_a_recursion_is_compiled_without_its_repeats():
    def fibonacci(x, n):
        return x[n] if n < 2 else fibonacci(x, n - 1) + fibonacci(x, n - 2)

    p = ad.prepare(ad.gradient, fibonacci, ad.AutoNumPy())
    assert p(X, 16).tolist() == [610, 987] and p._latest.program.steps < 20


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_long_preparation_shows_itself_only_on_a_terminal(is_terminal, monkeypatch):
    shown = threading.Event()

    class Stream(io.StringIO):
        def isatty(self):
            return is_terminal

        def flush(self):
            shown.set()

    monkeypatch.setattr(progress, "PATIENCE", 0.01)
    monkeypatch.setattr(sys, "stderr", stream := Stream())
    wait = shown.wait
    ad.prepare(ad.gradient, lambda x: (wait(10 if is_terminal else 0.05), x)[1], ad.AutoNumPy(), 1.0)
    pattern = r"\rThe prepared gradient is tracing f \(\d+ s\).*\r +\r" if is_terminal else ""
    assert re.fullmatch(pattern, stream.getvalue(), re.DOTALL)


@pytest.mark.filterwarnings("ignore::adinterface.ConsistencyWarning")
def test_a_chaotic_program_prepares_and_runs(engine):
    def logistic(x):
        for _ in range(2000):
            x = 3.9 * x * (1 - x)
        return x

    p = ad.prepare(ad.evaluate, logistic, engine, 0.3)
    assert 0 < p(0.3) < 1 and p(0.0) == 0 and p.info.compiled == (engine.name in ("numpy", "jax"))


def test_with_no_x_it_prepares_at_the_first_call(engine):
    p = ad.prepare(ad.hvp, lambda x, c: np.sum(c * x**2), engine)
    assert p.info.preparations == 0 and not p.info.compiled
    assert_close([p(X, X, X), p(X, X, 2 * X)], [2 * X**2, 4 * X**2])
    assert p.info.preparations == 1
    with pytest.raises(TypeError, match=r"functools\.partial"):
        p(X, X, c=X)


def test_a_float_that_has_changed_is_still_a_python_float(engine):
    def f(x, c):
        try:
            return np.sum(x) * (1 / c + hasattr(c, "__len__"))
        except ZeroDivisionError:
            return np.sum(-x)

    p = ad.prepare(ad.gradient, f, engine, X, 1.5)
    assert_close([p(X, c)[0] for c in (2.5, 0.0, 4.0)], [0.4, -1, 0.25])


def test_a_float_that_is_told_from_a_traced_one_runs_uncompiled():
    p = ad.prepare(ad.gradient, lambda x, c: x * (c if type(c) is float else 0), ad.AutoNumPy(), 1.0, 1.5)
    with pytest.warns(ad.PerformanceWarning, match=r"constants\[0\].*isinstance"):
        assert p(1.0, 2.5) == 2.5


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_while_another_thread_prepares():
    entered, leave = threading.Event(), threading.Event()

    def f(x):
        if threading.current_thread() is other:
            entered.set()
            leave.wait()
        return np.sum(x**3)

    def in_child():
        sys.exit(p(np.ones(2)).tolist() != [3, 3] or not p.info.compiled or not gc.isenabled())

    p = ad.prepare(ad.gradient, f, ad.AutoNumPy())
    other = threading.Thread(target=p, args=[np.ones(2)])
    other.start()
    entered.wait()
    child = multiprocessing.get_context("fork").Process(target=in_child)
    child.start()
    leave.set()
    other.join()
    child.join(120)
    child.kill()
    assert child.exitcode == 0


def test_singledispatch_on_a_constant(run):
    scale = functools.singledispatch(lambda c: 0.0)
    scale.register(np.ndarray, lambda c: c)
    assert_close(run(ad.gradient, lambda x, c: np.sum(x * scale(c)), X, X), X)


def test_another_byte_order(run):
    a = (2 * np.eye(3)).astype(">f8")
    y, g = run(ad.value_and_gradient, lambda x, a: np.linalg.slogdet(a)[1] * x[0], X.astype(">f8"), a)
    assert_close([y, *g], [np.log(8), np.log(8), 0])


def test_booleans_that_are_not_stored_as_one(run):
    mask = np.uint8([0, 255]).view(bool)
    assert_close(run(ad.gradient, lambda x, m: np.sum(x * m), X, mask), [0.0, 1.0])
    assert_close(run(ad.gradient, lambda x: np.sum(x * mask), X), [0.0, 1.0])
    assert_close(run(ad.gradient, lambda x, m: np.sum(x * (m == [False, True])), X, mask), [1.0, 1.0])


def test_a_broadcast_constant_is_not_copied(engine):
    def f(x, c):
        return np.sum(x * (c[0] + c[7]))

    v = np.arange(40_000.0)
    tracemalloc.start()
    try:
        p = ad.prepare(ad.gradient, f, engine, v, np.broadcast_to(v, (40_000, 40_000)))
        assert_close(p(v, np.broadcast_to(v + 1, (40_000, 40_000))), 2 * v + 2)
        assert_close(p(v, np.broadcast_to(v[:, None], (40_000, 40_000))), np.full(40_000, 7.0))
        assert tracemalloc.get_traced_memory()[1] < 1e8
    finally:
        tracemalloc.stop()


def test_cycling_through_more_shapes_than_are_kept_warns_once():
    p = ad.prepare(ad.evaluate, lambda x: x, ad.AutoNumPy())
    with pytest.warns(ad.PerformanceWarning, match="more than 32 forms") as caught:
        assert [len(p(np.ones(n))) for n in [*range(1, 35), 1, 2, 3]] == [*range(1, 35), 1, 2, 3]
    assert len(caught) == 1


def looping(x, turns):
    for _ in range(turns):
        x = np.sin(x)
    return x


def test_a_long_recording_warns_and_an_endless_one_is_refused(compiler, monkeypatch):
    monkeypatch.setattr(path_tracing, "MANY_OPERATIONS", 200)
    monkeypatch.setattr(path_tracing, "MOST_OPERATIONS", 5000)
    line = f"{__file__}:{looping.__code__.co_firstlineno + 1}"
    with pytest.warns(ad.PerformanceWarning, match=f"loop at {line}.*ad.scan") as caught:
        assert ad.prepare(ad.gradient, looping, compiler, 0.0, 300)(0.0, 300) == 1
    assert len(caught) == 1
    with warnings.catch_warnings(), pytest.raises(ad.UnsupportedError, match=f"loop at {line}"):
        warnings.simplefilter("ignore", ad.PerformanceWarning)
        ad.prepare(ad.gradient, looping, compiler, 0.0, 10**12)
    assert gc.isenabled()


@pytest.mark.filterwarnings("ignore::adinterface.PerformanceWarning")
def test_only_a_loop_that_is_bound_to_pass_the_limit_is_stopped_early(monkeypatch):
    monkeypatch.setattr(path_tracing, "MANY_OPERATIONS", 200)
    monkeypatch.setattr(path_tracing, "MOST_OPERATIONS", 5000)
    turns = []

    def counted(x):
        for turn in range(3, 10**7):
            turns.append(turn)
            x = np.sin(x)

    def endless(x):
        while turns:
            turns.append(0)
            x = np.sin(x)

    def left_early(x):
        for turn in range(10**7):
            if turn == 1000:
                break
            x = np.sin(x)
        return x

    for f, least, most in (counted, 400, 410), (endless, 5400, 5420):
        with pytest.raises(ad.UnsupportedError, match=f":{f.__code__.co_firstlineno + 1}"):
            ad.prepare(ad.gradient, f, ad.AutoNumPy(), 0.0)
        assert least <= len(turns) <= most
    assert ad.prepare(ad.gradient, left_early, ad.AutoNumPy(), 0.0)(0.0) == 1


def test_a_plain_loop_becomes_a_scan_on_jax(monkeypatch):
    loops, scan = [], jax.lax.scan
    monkeypatch.setattr(jax.lax, "scan", lambda *a, **k: loops.append(1) or scan(*a, **k))
    slope = ad.prepare(ad.gradient, looping, ad.AutoJAX(), 1.0, 500)(1.0, 500)
    assert_close(slope, np.prod([np.cos(looping(1.0, n)) for n in range(500)]))
    assert loops
