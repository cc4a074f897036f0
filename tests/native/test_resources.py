"""What the native engine keeps and repeats, counted rather than timed."""

import tracemalloc

import numpy as np
import pytest

import adinterface as ad
from adinterface_native.compile.loops import Loop
from adinterface_native.compile.lowering import lower
from adinterface_native.compile.memory import plan_memory
from adinterface_native.cpu import program
from support import assert_close, numerical_gradient

NATIVE = ad.AutoNumPy()


def with_peak(call):
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture
def graphs(monkeypatch):
    """The graphs that are compiled during a test."""
    seen = []
    monkeypatch.setattr(program, "lower", lambda graph, **how: seen.append(graph) or lower(graph, **how))
    return seen


def test_dead_and_repeated_work_is_removed(graphs):
    def f(x):
        np.exp(x)
        return np.sin(x) + np.sin(x)

    assert_close(ad.prepare(ad.evaluate, f, NATIVE, np.zeros(3))(np.ones(3)), np.full(3, 2 * np.sin(1)))
    assert [node.name for node in graphs[0].nodes] == ["sin", "add"]


def test_a_chain_with_slices_and_a_sum_needs_no_memory_but_its_results():
    def f(v):
        return np.sum(np.diff(v) ** 2 * v[1:])

    x = np.linspace(0, 1, 200_000)
    p = ad.prepare(ad.value_and_gradient, f, NATIVE, x)
    (value, _), peak = with_peak(lambda: p(x))
    assert_close(value, f(x))
    assert peak < 1.05 * x.nbytes


def test_a_compiled_loop_over_elements_is_linear(graphs):
    def f(x):
        y = np.zeros_like(x)
        for i in range(len(x)):
            y[i] = x[i] * x[i]
        return np.sum(y * x)

    x = np.arange(300.0)
    assert_close(ad.prepare(ad.gradient, f, NATIVE, x)(x), 3 * x**2)
    plan = lower(graphs[0], on_cpu=True)
    plan_memory(plan)
    assert sum(np.prod(step.extents) for step in plan.steps if isinstance(step, Loop)) < 20 * len(x)


@pytest.mark.parametrize("prepare", [False, True])
def test_a_constant_met_at_every_step_is_stored_once(prepare):
    matrix = np.random.default_rng(0).dirichlet(np.ones(300), 300)

    def f(u):
        for _ in range(100):
            u = matrix.T @ u
        return np.sum(u)

    x = np.ones(300)
    gradient, peak = with_peak(
        lambda: ad.prepare(ad.gradient, f, NATIVE, x)(x) if prepare else ad.gradient(f, NATIVE, x)
    )
    assert_close(gradient, np.ones(300))
    assert peak < 10 * matrix.nbytes


@pytest.mark.parametrize(("prepare", "length"), [(False, 100_000), (True, 3000)])
def test_a_long_chain_needs_no_recursion(prepare, length):
    def f(x):
        for _ in range(length):
            x = x * 1.00001
        return x

    gradient = ad.prepare(ad.gradient, f, NATIVE, 1.0)(2.0) if prepare else ad.gradient(f, NATIVE, 2.0)
    assert_close(gradient, 1.00001**length)


def test_filling_the_rows_of_an_array_keeps_one_version_of_it():
    def f(start):
        u = np.zeros_like(start, shape=(1000, 20))
        u[0] = start
        for i in range(1, len(u)):
            u[i] = u[i - 1] * start
        return np.sum(u[-1])

    gradient, peak = with_peak(lambda: ad.gradient(f, NATIVE, np.ones(20)))
    assert_close(gradient, np.full(20, 1000.0))
    assert peak < 20 * 1000 * 20 * 8


def test_earlier_versions_survive_writes_in_place():
    def f(x):
        y, kept = np.tile(x, 300), []
        for i in range(6):
            y[i] = y[i + 1] * y[i + 2]
            kept.append(y.copy() if i % 2 else y[:400] ** 2)
        y[:3] = y[1:4]
        return sum(np.sum(np.sin(version[:9])) for version in [*kept, y])

    x = np.array([0.3, -0.8, 1.1])
    value, gradient = ad.value_and_gradient(f, NATIVE, x)
    assert_close(value, f(x))
    assert_close(gradient, numerical_gradient(f, x))
    rows = [numerical_gradient(lambda x, i=i: numerical_gradient(f, x, 1e-3)[i], x, 1e-3) for i in range(3)]
    assert_close(ad.hessian(f, NATIVE, x), rows, rtol=1e-6, atol=1e-6)
