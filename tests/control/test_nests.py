"""Random nests of the five constructs, against the Python code that they mean and its differences."""

import random

import numpy as np
import pytest

import adinterface as ad
from control.meanings import PYTHON
from sampling import seeds
from support import ENGINES, assert_close, numerical_gradient

DATA = np.random.default_rng(0).normal(size=(5, 3))
V = np.array([0.3, 0.7, -0.2])

# Each maps a vector of three and the one that is closed over to another, and is smooth.
SIMPLE = [
    lambda u, w: np.sin(u) * w,
    lambda u, w: np.tanh(u @ w) + u / 2,
    lambda u, w: np.cos(u[::-1] + w[0]),
    lambda u, w: w / 2,
    lambda u, w: u,
    lambda u, w: np.ones_like(u),
    lambda u, w: np.stack([u[0], np.sqrt(u[1] - 99), w[2]])[[0, 2, 2]],
]


def nest(choose, depth):
    """A random function of `(flow, u, w)`."""
    if not depth:
        simple = choose(SIMPLE)
        return lambda flow, u, w: simple(u, w)
    a, b = nest(choose, depth - 1), nest(choose, choose(range(depth)))
    options, limit = (
        {"reverse": choose([False, True]), "checkpoint": choose([False, True])},
        choose([0, 1, 2]),
    )

    def scan(flow, u, w):
        def step(state, item):
            new = a(flow, state["u"] + item, w)
            return {"u": new, "old": state["u"], "total": state["total"] + new @ state["old"]}, new[0]

        last, ys = flow.scan(step, {"u": u, "old": w, "total": 0}, DATA[limit:] * w[1], **options)
        return b(flow, last["u"], last["old"]) + np.sin(last["total"] + ys[0] - ys[-1]) / 4

    def counted(flow, u, w):
        def step(v, i):
            v[i] += np.sin(a(flow, v.copy(), w)[i - 1]) * u[2 - i]
            return v, None

        return flow.scan(step, u, np.arange(3), **options)[0]

    def while_loop(flow, u, w):
        def step(state):
            return a(flow, state[0], w), state[1] + 0.7 + np.sin(state[0][0]) / 3

        v, time = flow.while_loop(lambda state: state[1] < limit, step, (u, np.sin(u[1] + 0.1)))
        return v * np.cos(time)

    def cond(flow, u, w):
        z = np.sin(7 * u[limit] + w[0] + 0.1)
        return flow.cond(
            z > 0, lambda v: a(flow, v, w) * np.sqrt(z) ** 6, lambda v: b(flow, w, v) + np.sqrt(-z) ** 6, u
        )

    def vmap(flow, u, w):
        rows = DATA[:2] + u
        if limit:
            return DATA[0, :2] @ flow.vmap(lambda row: a(flow, row, w))(rows)
        return DATA[0, :2] @ flow.vmap(lambda row, other: a(flow, u, row) * other[0])(rows, rows)

    def checkpoint(flow, u, w):
        return b(flow, flow.checkpoint(lambda v: a(flow, v, w))(u), w)

    return choose([scan, counted, while_loop, cond, vmap, checkpoint])


@pytest.mark.parametrize("seed", seeds(12))
@np.errstate(invalid="ignore")
def test_a_random_nest(seed):
    choose = random.Random(seed).choice
    program, x = nest(choose, choose([2, 2, 3])), np.random.default_rng(seed).normal(size=3) / 2
    engine, is_prepared = ENGINES[seed % 4], seed // 4 % 3 != 0

    def f(x, flow=ad):
        return V @ program(flow, np.sin(x), x) + x[0] ** 3

    def run(op, *args):
        return ad.prepare(op, f, engine)(*args) if is_prepared else op(f, engine, *args)

    def slope(x):
        return numerical_gradient(lambda x: f(x, PYTHON), x, 1e-5)

    assert_close(f(x), f(x, PYTHON))
    match choose(["gradient", "gradient", "pushforward", "hvp"]):
        case "gradient":
            value, gradient = run(ad.value_and_gradient, x)
            assert_close(value, f(x, PYTHON))
            assert_close(gradient, slope(x), rtol=1e-6, atol=1e-7)
        case "pushforward":
            assert_close(run(ad.pushforward, x, V), slope(x) @ V, rtol=1e-6, atol=1e-7)
        case "hvp":
            expected = (slope(x + 2e-5 * V) - slope(x - 2e-5 * V)) / 4e-5
            assert_close(run(ad.hvp, x, V), expected, rtol=1e-4, atol=1e-4)
