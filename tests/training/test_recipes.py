"""Clipping, decay by path, outside optimisers and Python floats, against PyTorch and Optax's own loop."""

import pickle
import warnings
from pathlib import Path

import jax
import numpy as np
import optax
import pytest

import adinterface as ad
from adinterface.training import SGD, Adam, AdamW, TrainState, setup, train_step, update
from frameworks import torch
from support import assert_close

RNG = np.random.default_rng(0)
DATA, W, B = RNG.normal(size=(6, 3)), RNG.normal(size=(3, 3)), RNG.normal(size=3)


def tied_model():
    w = W.copy()
    return {"encode": w, "bias": B.copy(), "decode": w}


def loss(model, data, xp=np):
    return xp.sum((xp.tanh(data @ model["encode"] + model["bias"]) @ model["decode"].T - data) ** 2)


def objective(model, params, state, data):
    return loss(params, data), state, None


def no_decay_on_biases(path):
    return 0.0 if path == "bias" else 0.3


def by_train_step(optimizer, engine, steps=8):
    ts = TrainState.create(None, tied_model(), None, optimizer)
    for _ in range(steps):
        ts = train_step(objective, engine, ts, DATA)[2]
    return ts


def by_update(optimizer, inplace, convert=np.asarray):
    model = ad.tree.map(convert, tied_model())
    opt = setup(optimizer, model)
    for _ in range(8):
        grads = ad.gradient(ad.portable(loss), ad.AutoNumPy(), model, DATA)
        opt, model = update(opt, model, grads, inplace=inplace)
    return model


def require_like(model, w, b):
    assert model["encode"] is model["decode"]
    assert_close(model["encode"], w, rtol=1e-10, atol=1e-12)
    assert_close(model["bias"], b, rtol=1e-10, atol=1e-12)


def by_pytorch(make, bound):
    w, b = (torch.tensor(array, requires_grad=True) for array in (W, B))
    optimizer, norms = make(w, b), []
    for _ in range(8):
        optimizer.zero_grad()
        loss({"encode": w, "bias": b, "decode": w}, torch.tensor(DATA), torch).backward()
        norms.append(torch.nn.utils.clip_grad_norm_([w, b], bound))
        optimizer.step()
    assert min(norms) < bound < max(norms)
    return w.detach(), b.detach()


RECIPE = AdamW(0.1, weight_decay=no_decay_on_biases, clip_norm=7.0)


@pytest.fixture(scope="module")
def recipe_by_pytorch():
    def make(w, b):
        groups = [{"params": [w], "weight_decay": 0.3}, {"params": [b], "weight_decay": 0.0}]
        return torch.optim.AdamW(groups, lr=0.1)

    return by_pytorch(make, 7.0)


def test_clipping_with_masked_decay_in_a_training_step(engine, recipe_by_pytorch):
    require_like(by_train_step(RECIPE, engine).params, *recipe_by_pytorch)


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
@pytest.mark.parametrize("inplace", [False, True])
def test_clipping_with_masked_decay_in_an_update(inplace, convert, recipe_by_pytorch):
    require_like(by_update(RECIPE, inplace, convert), *recipe_by_pytorch)


def test_clipping_with_momentum():
    expected = by_pytorch(lambda w, b: torch.optim.SGD([w, b], 0.01, momentum=0.5), 7.0)
    require_like(by_update(SGD(0.01, momentum=0.5, clip_norm=7.0), False), *expected)


def test_the_norm_of_a_complex_gradient_counts_both_parts_and_no_frozen_array():
    model, grads = [np.zeros(1, complex), np.zeros(1)], [np.array([3 + 4j]), np.array([100.0])]
    _, model = update(setup(SGD(1.0, clip_norm=1.0), model, lambda path: path == "[1]"), model, grads)
    assert_close(model[0], [-0.6 - 0.8j], rtol=1e-6)


@pytest.mark.parametrize("convert", [np.array, torch.tensor])
def test_a_large_array_in_place(convert):
    start, gradient = RNG.normal(size=(2, 513, 601))
    expected = torch.tensor(start, requires_grad=True)
    theirs, model = torch.optim.AdamW([expected], 0.1), convert(start)
    opt = setup(AdamW(0.1, clip_norm=1.0), model)
    for scale in 1, -2:
        expected.grad = torch.tensor(scale * gradient)
        torch.nn.utils.clip_grad_norm_([expected], 1.0)
        theirs.step()
        assert update(opt, model, convert(scale * gradient), inplace=True)[1] is model
    assert_close(model, expected.detach(), rtol=1e-10, atol=1e-12)


def test_pytorch_notices_that_a_large_tensor_was_updated_in_place():
    model = torch.ones(2**18, requires_grad=True)
    stale = torch.sum(model * model)
    update(setup(SGD(0.1), model), model, torch.ones(2**18), inplace=True)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale.backward()


def chain():
    schedule = optax.cosine_decay_schedule(0.1, 10)
    return optax.chain(optax.clip_by_global_norm(7.0), optax.adamw(schedule, weight_decay=0.1))


@pytest.fixture(scope="module")
def chain_by_optax():
    def untied(pair):
        return loss({"encode": pair[0], "bias": pair[1], "decode": pair[0]}, DATA, jax.numpy)

    with jax.enable_x64(True):
        optimizer, pair = chain(), [W, B]
        state = optimizer.init(pair)
        for _ in range(8):
            updates, state = optimizer.update(jax.grad(untied)(pair), state, pair)
            pair = optax.apply_updates(pair, updates)
    return pair


def test_an_optax_chain_in_a_training_step(engine, chain_by_optax):
    params = by_train_step(chain(), engine).params
    assert type(params["bias"]) is np.ndarray
    require_like(params, *chain_by_optax)


@pytest.mark.parametrize(("inplace", "convert"), [(False, np.asarray), (True, torch.tensor)])
def test_an_optax_chain_in_an_update(inplace, convert, chain_by_optax):
    require_like(by_update(chain(), inplace, convert), *chain_by_optax)


class Averaging:
    """Descent along the mean of the gradients so far."""

    def init(self, params):
        return {"count": 0, "sums": [np.zeros_like(array) for array in params]}

    def update(self, grads, state, params):
        count, sums = state["count"] + 1, [a + b for a, b in zip(state["sums"], grads, strict=True)]
        return [np.multiply(total, -0.01 / count) for total in sums], {"count": count, "sums": sums}


class Opaque(Averaging):
    def update(self, grads, state, params):
        return super().update([np.array(gradient.tolist()) for gradient in grads], state, params)


def averaged_by_hand():
    model, sums = tied_model(), {"encode": 0, "bias": 0}
    for count in range(1, 9):
        grads = ad.gradient(loss, ad.AutoAutograd(), model, DATA)
        for name in sums:
            sums[name] += grads[name]
            model[name] -= 0.01 * sums[name] / count
    return model["encode"], model["bias"]


@pytest.mark.parametrize("optimizer", [Averaging(), Opaque()], ids=["portable", "opaque"])
def test_an_optimiser_of_your_own(engine, optimizer):
    require_like(by_train_step(optimizer, engine).params, *averaged_by_hand())


def test_a_portable_optimiser_is_a_part_of_the_compiled_step():
    info = by_train_step(Averaging(), ad.AutoNumPy())._cache(objective, ad.AutoNumPy()).step.info
    assert (info.compiled, info.preparations) == (True, 2)


def test_an_outside_optimiser_leaves_an_array_with_no_gradient():
    model = {"a": np.ones(2), "b": np.ones(2)}
    _, model = update(setup(optax.adamw(0.5, weight_decay=1), model), model, {"a": np.zeros(2), "b": None})
    assert (model["a"].tolist(), model["b"].tolist()) == ([0.5, 0.5], [1, 1])


class Misfit(Averaging):
    def update(self, grads, state, params):
        return [np.zeros(5)], state


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (
            lambda: torch.optim.SGD([torch.ones(1, requires_grad=True)]),
            TypeError,
            r"\.grad, and call its step",
        ),
        (lambda: optax.adam, TypeError, r"as in adam\(1e-3\)"),
        (lambda: Adam, TypeError, r"as in Adam\(1e-3\)"),
        (lambda: "adam", TypeError, r"needs init\(params\)"),
        (lambda: Adam(0.1, clip_norm=-1), ValueError, "clip_norm"),
        (lambda: AdamW(0.1, weight_decay=lambda path: path != "b"), ValueError, "the decay itself"),
        (lambda: AdamW(0.1, weight_decay=lambda path: None), ValueError, r"weight_decay\('w'\)"),
        (Misfit, ad.StructureError, r"update for w .*\n.*\(2,\)"),
    ],
)
def test_bad_optimisers(make, error, message):
    model = {"w": np.ones(2)}
    with pytest.raises(error, match=message):
        update(setup(make(), model), model, model, inplace=True)
    assert model["w"].tolist() == [1, 1]


def with_floats(model, params, state, data):
    return np.sum(params["w"] * params["b"] * params["scale"]), state, None


@pytest.mark.parametrize("style", ["update", "train_step"])
def test_a_python_float_with_a_gradient_warns_once(style):
    params = {"w": np.ones(2), "b": 1.0, "scale": 2.0}
    ts = TrainState.create(None, params, None, SGD(0.1), frozen=lambda path: path == "scale")
    opt = ts.opt_state
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(3):
            if style == "update":
                opt, params = update(opt, params, params)
            else:
                params = (ts := train_step(with_floats, ad.AutoNumPy(), ts, None)[2]).params
    (warning,) = caught
    assert warning.filename == __file__
    assert "float at b, which" in str(warning.message)
    assert "np.array(0.0)" in str(warning.message)
    assert params["b"] == 1.0


def test_a_python_float_with_no_gradient_is_silent():
    params = {"w": np.ones(2), "rate": 0.5}
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert update(setup(SGD(1.0), params), params, {"w": np.ones(2), "rate": None})[1]["rate"] == 0.5


def test_a_run_resumes_with_a_decay_that_does_not_pickle(recipe_by_pytorch):
    optimizer = AdamW(0.1, weight_decay=lambda path: no_decay_on_biases(path), clip_norm=7.0)
    fresh = pickle.dumps(by_train_step(optimizer, ad.AutoNumPy(), 3))
    for stored in fresh, Path(__file__).with_name("train_state_v2.pickle").read_bytes():
        ts = pickle.loads(stored)
        for _ in range(5):
            ts = train_step(objective, ad.AutoNumPy(), ts, DATA)[2]
        require_like(ts.params, *recipe_by_pytorch)


def test_a_run_with_an_outside_optimiser_resumes():
    ts = pickle.loads(pickle.dumps(by_train_step(Averaging(), ad.AutoJAX(), 7)))
    require_like(train_step(objective, ad.AutoNumPy(), ts, DATA)[2].params, *averaged_by_hand())


def with_dropout(model, params, rng, data):
    return loss(params, data * (rng.random(data.shape) > 0.3)), rng, None


def test_dropout_follows_the_stream_of_a_plain_loop_and_a_resumed_run_continues_it(engine):
    model, rng, expected = tied_model(), np.random.default_rng(1), []
    opt = setup(Adam(0.01), model)
    for _ in range(20):
        masked = DATA * (rng.random(DATA.shape) > 0.3)
        expected.append(loss(model, masked))
        opt, model = update(opt, model, ad.gradient(loss, ad.AutoAutograd(), model, masked))
    ts, found = TrainState.create(None, tied_model(), np.random.default_rng(1), Adam(0.01)), []
    for step in range(20):
        value, _, ts = train_step(with_dropout, engine, ts, DATA)
        ts = pickle.loads(pickle.dumps(ts)) if step == 11 else ts
        found.append(value)
    assert_close(found, expected, rtol=1e-10)
