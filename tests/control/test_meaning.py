"""Each construct against the Python code that it means, and against differences of that code."""

import numpy as np
import pytest

import adinterface as ad
from control.meanings import PYTHON
from support import assert_close, numerical_gradient

X = np.array([0.5, -1.0, 2.0])
V = np.array([0.3, 0.7, -0.2])
DATA = np.random.default_rng(0).normal(size=(7, 3))


def filtering(x, flow, **options):
    def step(state, item):
        mean = np.tanh(state["mean"] * np.sin(x) + item)
        return {"total": state["total"] + mean @ mean, "mean": mean, "count": state["count"] + 1}, mean[0]

    last, ys = flow.scan(step, {"mean": x, "total": 0, "count": 0}, DATA * x[1], **options)
    return last["total"] / last["count"] + ys @ np.arange(7)


def backwards_in_stretches(x, flow):
    return filtering(x, flow, reverse=True, checkpoint=True)


def counted(x, flow):
    def step(table, i):
        table[i] = np.sin(table[i - 1]) * x[i % 3] + table[i, 0]
        return table, None

    return np.sum(flow.scan(step, DATA * x, np.arange(1, 7))[0] ** 2)


def delayed(x, flow):
    """Only after two steps does the first part of the state depend on x."""
    return flow.scan(lambda s, _: ((s[1], s[2], s[0] + np.prod(x) * s[2]), None), (1.0, 2.0, 3.0), length=5)[
        0
    ][0]


def newton(x, flow):
    def residual(u):
        return u**3 + u - x

    root = flow.while_loop(
        lambda u: np.max(np.abs(residual(u))) > 1e-13, lambda u: u - residual(u) / (3 * u**2 + 1), np.ones(3)
    )
    return root @ root


def branching(x, flow):
    def step(total, item):
        z = item @ x
        return total + flow.cond(z > 0, lambda z: np.sqrt(z) * x[0], lambda z: np.log(-z), z), None

    return flow.scan(step, 0.0, DATA)[0]


def lanes(x, flow):
    def lane(row):
        grown = flow.while_loop(lambda u: u < 9, lambda u: u * (1.5 + x[0] ** 2) + np.sqrt(9 - u), row @ x)
        return flow.cond(row[0] > 0, lambda: np.log(row[0]) * grown, lambda: np.sin(grown))

    return np.sum(flow.vmap(lane)(DATA))


def nested(x, flow):
    @flow.checkpoint
    def inner(u, item):
        return flow.scan(lambda u, a: (np.cos(u * a) + x, None), u, item)[0]

    return np.sum(
        flow.vmap(lambda u: flow.scan(lambda u, item: (inner(u, item), u[0]), u, DATA)[1])(np.outer(x, x))
    )


PROGRAMS = [filtering, backwards_in_stretches, counted, delayed, newton, branching, lanes, nested]


@pytest.mark.parametrize("program", PROGRAMS)
def test_on_ordinary_arrays(program):
    assert_close(program(X, ad), program(X, PYTHON))


@pytest.mark.parametrize("program", PROGRAMS)
def test_value_and_gradient(run, program):
    value, gradient = run(ad.value_and_gradient, lambda x: program(x, ad), X)
    assert_close(value, program(X, PYTHON))
    assert_close(gradient, numerical_gradient(lambda x: program(x, PYTHON), X), rtol=1e-6)


def curvature(program):
    def slope(x):
        return numerical_gradient(lambda x: program(x, PYTHON), x)

    return (slope(X + 1e-5 * V) - slope(X - 1e-5 * V)) / 2e-5


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_shared_rules_to_second_order(program):
    """Inside a body, every engine's operators use these rules."""

    def derivatives(x):
        def f(x):
            return program(x, ad)

        return ad.pushforward(f, ad.AutoNumPy(), x, V), ad.hessian(f, ad.AutoNumPy(), x)

    slope, hessian = ad.evaluate(ad.checkpoint(derivatives), ad.AutoNumPy(), X)
    assert_close(slope, numerical_gradient(lambda x: program(x, PYTHON), X) @ V, rtol=1e-6)
    assert_close(hessian @ V, curvature(program), rtol=1e-4, atol=1e-5)
