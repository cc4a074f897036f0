"""What a step must keep: the structure that Optax sees, exact integers, and the state that it was given."""

import dataclasses
import pickle
from pathlib import Path

import jax
import numpy as np
import optax
import pytest

import adinterface as ad
from adinterface.training import SGD, TrainState, compute_gradients, setup, train_step, update
from frameworks import nn, torch
from stored import optimisers
from support import assert_close


def by_name(params):
    return jax.tree.map_with_path(lambda path, _: "bias" not in jax.tree_util.keystr(path), params)


def nested():
    return {"layer": {"weight": np.array([1.0, 2.0]), "bias": np.array([0.5])}, "gain": np.array([3.0])}


def cubes(params):
    return sum((leaf**3).sum() for leaf in (*params["layer"].values(), params["gain"]))


RULES = {
    "mask by name": lambda: optax.adamw(0.1, weight_decay=0.5, mask=by_name),
    "dict as mask": lambda: optax.adamw(0.1, weight_decay=0.5, mask={"layer": False, "gain": True}),
    "dict as labels": lambda: optax.multi_transform(
        {"a": optax.sgd(0.01), "b": optax.adam(0.1)}, {"layer": {"weight": "a", "bias": "b"}, "gain": "b"}
    ),
}


@pytest.mark.parametrize("backend", [ad.AutoNumPy(), ad.AutoJAX()], ids=str)
@pytest.mark.parametrize("name", RULES)
def test_optax_gets_the_structure_of_the_parameters(name, backend):
    with jax.enable_x64(True):
        optimizer, expected = RULES[name](), nested()
        state = optimizer.init(expected)
        for _ in range(3):
            updates, state = optimizer.update(jax.tree.map(lambda w: 3 * w**2, expected), state, expected)
            expected = optax.apply_updates(expected, updates)

    def objective(model, params, state, data):
        return cubes(params), state, None

    ts = TrainState.create(None, nested(), None, optimizer)
    for _ in range(3):
        ts = train_step(objective, backend, ts, None)[2]
    jax.tree.map(assert_close, ts.params, expected)


@dataclasses.dataclass
class Plain:
    weight: np.ndarray
    bias: np.ndarray
    again: np.ndarray
    fixed: np.ndarray
    size: int = 2


def test_what_optax_sees_of_other_containers():
    seen, w = [], np.ones(2)
    rule = optax.adamw(0.5, weight_decay=1, mask=lambda params: seen.append(params) or by_name(params))
    model = Plain(w, np.ones(1), w, np.ones(3))
    opt = setup(rule, model, frozen=lambda path: path == "fixed")
    model = update(opt, model, ad.tree.zeros_like(model))[1]
    assert [name for name, leaf in seen[0].items() if leaf is None] == ["again", "fixed", "size"]
    assert model.again is model.weight and (model.weight.tolist(), model.bias.tolist()) == ([0.5, 0.5], [1])
    layer = nn.Linear(2, 1)
    zeros = {name: torch.zeros_like(p) for name, p in layer.named_parameters()}
    moved = update(setup(rule, layer), layer, zeros)[1]
    assert torch.allclose(moved.weight, layer.weight / 2) and torch.equal(moved.bias, layer.bias)


@pytest.mark.parametrize(("version", "name"), [(2, "chain"), (2, "listed"), (3, "chain")])
@pytest.mark.parametrize("way", ["train_step", "update"])
def test_a_stored_state_of_optax_resumes(version, name, way):
    """Each sample was stored after three steps, and that of version 2 by the release 0.1.0."""
    ts = pickle.loads(Path(__file__).with_name(f"optax_state_v{version}.pickle").read_bytes())[name]
    ts = pickle.loads(pickle.dumps(ts))
    with jax.enable_x64(True):
        rule, start = optimisers.RULES[name], optimisers.parameters()
        state = rule.init(pair := [start["w"], start["b"]])
        for _ in range(5):
            error = 2 * (pair[0] ** 2 + pair[1] - optimisers.DATA)
            updates, state = rule.update([2 * pair[0] * error, error], state, pair)
            pair = optax.apply_updates(pair, updates)
    opt, params = ts.opt_state, ts.params
    for _ in range(2):
        if way == "train_step":
            ts = train_step(optimisers.objective, ad.AutoJAX(), ts, optimisers.DATA)[2]
            opt, params = ts.opt_state, ts.params
        else:
            grads = compute_gradients(optimisers.objective, ad.AutoAutograd(), ts, optimisers.DATA)[0]
            update(opt, params, grads, inplace=True)
    assert_close([params["again"], params["b"]], pair)
    assert type(optax.tree.get(opt._outside[1], "mu")) is (dict if name == "chain" else list)


@pytest.mark.parametrize("dtype", [None, "float32", "bfloat16"])
def test_arrays_that_share_memory_are_refused(dtype):
    w = np.ones((2, 2)) if dtype is None else torch.ones(2, 2, dtype=getattr(torch, dtype))
    with pytest.raises(ad.StructureError, match=r"model\.a and model\.b .* share memory"):
        setup(SGD(0.1), {"a": w, "b": w.T})
    with pytest.raises(ad.StructureError, match="share memory"):
        TrainState.create(None, {"a": w, "b": w[0]}, None, SGD(0.1), frozen=lambda path: path == "b")
    assert setup(SGD(0.1), {"a": w[:, 0], "b": w[:, 1]}).step == 0


@pytest.mark.parametrize("step", [train_step, compute_gradients])
def test_an_integer_in_the_state_does_not_wrap(engine, step):
    def objective(model, params, state, data):
        return np.sum(params**2), {"scale": state["scale"] * 1000, "count": state["count"] + 1}, None

    ts = TrainState.create(None, np.ones(2), {"scale": 1, "count": 0}, SGD(0.1))
    for done in range(8):
        ts = step(objective, engine, ts, None)[-1]
        ts = pickle.loads(pickle.dumps(ts)) if done == 1 else ts
    assert ts.state == {"scale": 10**24, "count": 8} and type(ts.state["scale"]) is int


def test_a_large_counter_stays_an_input_of_one_program():
    def objective(model, params, state, data):
        return np.sum(params**2), state + 10**6, None

    ts = TrainState.create(None, np.ones(2), 10**12, SGD(0.1))
    for _ in range(6):
        ts = train_step(objective, ad.AutoNumPy(), ts, None)[2]
    assert ts.state == 10**12 + 6 * 10**6
    assert ts._cache(objective, ad.AutoNumPy()).step.info.preparations == 2


@pytest.mark.parametrize("step", [train_step, compute_gradients])
def test_a_step_leaves_the_generator_of_its_argument(engine, step):
    def objective(model, params, state, data):
        return np.sum(params * state["rng"].normal(size=2)), state, None

    first = TrainState.create(None, np.ones(2), {"rng": np.random.default_rng(0)}, SGD(0.0))
    (*_, loss, _, second), again = step(objective, engine, first, None), step(objective, engine, first, None)
    expected = np.random.default_rng(0).normal(size=(2, 2)).sum(axis=1)
    assert_close([loss, again[-3], step(objective, engine, second, None)[-3]], expected[[0, 0, 1]])
    assert first.state["rng"].normal() == np.random.default_rng(0).normal()


def test_a_step_leaves_a_generator_of_pytorchs():
    def objective(model, params, state, data):
        return (params * torch.randn(2, generator=state)).sum(), state, None

    first = TrainState.create(None, torch.ones(2), torch.Generator().manual_seed(0), SGD(0.0))
    loss, _, second = train_step(objective, ad.AutoTorch(), first, None)
    losses = [loss, train_step(objective, ad.AutoTorch(), second, None)[0]]
    assert losses == [torch.randn(2, generator=first.state).sum() for _ in range(2)]
