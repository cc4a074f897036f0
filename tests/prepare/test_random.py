"""Draws are fresh at every call, with the stream of plain NumPy; hidden randomness is never frozen."""

import copy
import itertools
import random
import types

import jax.numpy as jnp
import numpy as np
import pytest

import adinterface as ad
import adinterface.numpy as anp
from adinterface.training import SGD, TrainState, train_step
from support import assert_close, numerical_gradient


def many_draws(x, rng, table, rate):
    order = x.copy()
    rng.shuffle(order)
    kept = rng.random(x.shape) > rate
    parts = [
        x * kept,
        x * rng.standard_normal(4, dtype=np.float32),
        x * rng.uniform(-1, 1) * rng.integers(1, 9),
        x * rng.binomial(3, rate, 4),
        x[rng.permutation(4)] * table[rng.choice(len(table), 4, replace=False)],
        rng.permutation(x) ** 2 * rng.choice(table, size=4, p=table / np.sum(table)),
        order * rng.poisson(table[:4]),
        x * rng.gamma(2.0, size=4) * rng.multivariate_normal(np.zeros(4), np.eye(4)),
    ]
    rng.random(3)  # A draw that is not used still moves the stream.
    return np.sum(np.arange(4) * sum(parts))


def is_compiled(p, engine):
    return p.info.compiled == (engine.name in ("numpy", "jax"))


def test_each_call_draws_what_plain_f_would(engine):
    x, table = np.array([1.0, -2.0, 3.0, 0.5]), np.arange(1.0, 7.0)
    ours, plain = np.random.default_rng(0), np.random.default_rng(0)
    p = ad.prepare(ad.value_and_gradient, many_draws, engine, x, ours, table, 0.5)
    for rate in 0.5, 0.5, 0.2, 0.7:
        slope = numerical_gradient(lambda x, r=rate: many_draws(x, copy.deepcopy(plain), table, r), x)
        y, g = p(x, ours, table, rate)
        assert_close(y, many_draws(x, plain, table, rate))
        assert_close(g, slope)
        assert is_compiled(p, engine)
    assert ours.random() == plain.random()


def reparameterised(x, rng):
    a, b = x[0], np.exp(x[1])
    draws = [rng.normal(a, b), rng.uniform(a, a + b, (3, 2)), rng.lognormal(a, sigma=b), rng.exponential(b)]
    return sum(np.sum(np.sin(draw)) for draw in [*draws, rng.laplace(a[0], scale=b[0])])


@pytest.mark.parametrize("source", ["generator", "global"])
def test_draws_are_differentiable_in_their_parameters(run, source):
    def seeded():
        np.random.seed(3)
        return np.random.default_rng(3) if source == "generator" else anp.random

    x, rng = np.array([[0.3, -0.2], [-1.0, 0.1]]), seeded()
    y, g = run(ad.value_and_gradient, reparameterised, x, rng)
    following = rng.random()
    assert_close(y, reparameterised(x, rng := seeded()))
    assert following == rng.random()
    assert_close(g, numerical_gradient(lambda x: reparameterised(x, seeded()), x))


def test_the_global_stream_compiles_under_the_drop_in_import(engine):
    def f(x):
        return np.sum(x * anp.random.randn(2) * (anp.random.rand(2) < 0.8)) * anp.random.randint(1, 5)

    np.random.seed(0)
    expected = [f(np.ones(2)) for _ in range(4)]
    np.random.seed(0)
    p = ad.prepare(ad.value_and_gradient, f, engine, np.ones(2))
    assert_close([p(np.ones(2))[0] for _ in range(4)], expected)
    assert is_compiled(p, engine) and p.info.preparations == 1


HOLDERS = [
    (lambda rng: rng.random, lambda c: c()),
    (lambda rng: {"rng": rng}, lambda c: c["rng"].random()),
    (lambda rng: [rng, types.SimpleNamespace(rng=rng)], lambda c: min(c[0].random(), c[1].rng.random())),
]


@pytest.mark.parametrize(("hold", "draw"), HOLDERS)
def test_a_generator_may_stand_anywhere_and_be_another_at_each_call(compiler, hold, draw):
    p = ad.prepare(ad.gradient, lambda x, c: x * draw(c), compiler, 1.0, hold(np.random.default_rng(9)))
    for seed in range(3):
        ours, plain = hold(np.random.default_rng(seed)), hold(np.random.default_rng(seed))
        assert [p(1.0, ours) for _ in range(3)] == [draw(plain) for _ in range(3)] and p.info.compiled


def test_a_branch_on_a_draw_keeps_the_stream(engine):
    def f(x, rng):
        return x * (rng.normal() if rng.random() < 0.5 else rng.integers(9, size=3).sum())

    ours, plain = np.random.default_rng(1), np.random.default_rng(1)
    p = ad.prepare(ad.gradient, f, engine, 1.0, ours)
    assert [p(1.0, ours) for _ in range(12)] == [f(1.0, plain) for _ in range(12)] and is_compiled(p, engine)


def test_a_generator_in_the_state_of_training(engine):
    def objective(model, params, state, data):
        return np.sum(params * state["rng"].random(2)), state, None

    rng = np.random.default_rng(0)
    ts = TrainState.create(None, np.zeros(2), {"rng": rng}, SGD(1.0))
    for _ in range(4):
        ts = train_step(objective, engine, ts, None)[2]
    assert rng.random() == np.random.default_rng(0).random()
    assert_close(ts.params, -np.random.default_rng(0).random((4, 2)).sum(0))


def test_f_may_change_the_object_that_holds_its_generator():
    def f(x, c):
        c.calls += 1
        return c.rng.normal(x)

    c = types.SimpleNamespace(rng=(rng := np.random.default_rng(0)), calls=0)
    assert ad.gradient(f, ad.AutoNumPy(), 1.0, c) == 1 and c.calls == 1 and c.rng is rng


def test_finite_differences_see_one_draw():
    x = np.array([[0.3, -0.2], [-1.0, 0.1]])
    assert ad.check_gradient(reparameterised, ad.AutoNumPy(), x, np.random.default_rng(0))


def test_draws_that_cannot_be_served_are_refused(run):
    rng = np.random.default_rng(0)
    with pytest.raises(ad.TraceError, match=r"(?s)gamma would drop.*stop_gradient"):
        run(ad.gradient, lambda x, rng: x * rng.gamma(x), 1.0, rng)
    with pytest.raises(ValueError, match="scale < 0"):
        run(ad.gradient, lambda x, rng: rng.normal(0.0, x), -1.0, rng)


@pytest.mark.filterwarnings("ignore::adinterface.PerformanceWarning")
@pytest.mark.parametrize("source", ["passed", "closed over", "global"])
def test_a_draw_in_a_scan_is_fresh(run, source, recwarn):
    own = np.random if source == "global" else np.random.default_rng(0)
    plain = np.random.RandomState(0) if source == "global" else np.random.default_rng(0)
    np.random.seed(0)

    def f(x, rng=own):
        return ad.scan(lambda total, _: (total + x * rng.random(), None), 0 * x, length=5)[0]

    assert_close(run(ad.gradient, f, 1.0, *[own] * (source == "passed")), plain.random(5).sum())
    assert own.random() == plain.random()


def test_faint_noise_is_not_frozen():
    with pytest.warns(ad.PerformanceWarning, match="is random"):
        p = ad.prepare(
            ad.gradient, lambda x: 1e6 + x * np.random.default_rng().random(), ad.AutoNumPy(), 1e-3
        )
    assert p(1.0) != p(1.0)


def test_a_draw_into_a_plain_list_runs_uncompiled_with_the_right_stream(compiler):
    def f(x, rng):
        rng.shuffle(items := [1.0, 2.0, 3.0, 4.0])
        return x * items[0]

    ours, plain = np.random.default_rng(0), np.random.default_rng(0)
    with pytest.warns(ad.PerformanceWarning, match="shuffle"):
        p = ad.prepare(ad.gradient, f, compiler, 1.0, ours)
    assert [p(1.0, ours) for _ in range(6)] == [f(1.0, plain) for _ in range(6)]


def hidden_sources():
    rng, steps = np.random.default_rng(0), itertools.count(1)
    return {
        "global": lambda: np.random.random(),
        "closed over": lambda: rng.random(),
        "standard library": lambda: random.random(),
        "unseeded": lambda: np.random.default_rng().random(),
        "counter": lambda: next(steps),
    }


@pytest.mark.parametrize("start", [1.0, 0.0])
@pytest.mark.parametrize("name", hidden_sources())
def test_hidden_randomness_and_state_are_never_frozen(engine, name, start, recwarn):
    source = hidden_sources()[name]
    p = ad.prepare(ad.gradient, lambda x: np.sum(x * source()), engine, np.full(2, start))
    assert len({p(np.ones(2))[0] for _ in range(10)}) == 10 and not p.info.compiled
    messages = [
        str(w.message) for w in recwarn if w.category in (ad.PerformanceWarning, ad.ConsistencyWarning)
    ]
    assert ["np.random.Generator" in text for text in messages] == [True] * (engine.name != "autograd")


def test_a_mask_that_agrees_by_chance_is_not_frozen_and_loses_no_draw(compiler):
    rng = np.random.default_rng(0)
    with pytest.warns(ad.PerformanceWarning, match="random"):
        p = ad.prepare(ad.gradient, lambda x: x * (rng.random() < 0.7), compiler, 1.0)
    assert [p(1.0) for _ in range(9)] == list(np.random.default_rng(0).random(9) < 0.7)


def test_hidden_randomness_in_training_and_in_raw_code():
    def objective(model, params, state, data):
        return params.sum() * np.random.random(), state, None

    for params in np.ones(1), jnp.ones(1):
        ts = TrainState.create(None, params, None, SGD(1.0))
        with pytest.warns(ad.PerformanceWarning, match="random"):
            losses = {float(train_step(objective, ad.AutoJAX(), ts, None)[0]) for _ in range(10)}
        assert len(losses) == 10


def test_f_that_seeds_its_own_stream_compiles(compiler):
    def f(x):
        np.random.seed(0)
        return x * np.random.random() * np.random.default_rng(1).random()

    p = ad.prepare(ad.gradient, f, compiler, 1.0)
    assert p(2.0) == f(1.0) and p.info.compiled
