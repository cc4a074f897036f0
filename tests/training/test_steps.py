import copy
import dataclasses
import gc
import pathlib
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import psutil
import pytest

import adinterface as ad
from adinterface.training import SGD, Adam, AdamW, TrainState, apply_gradients, compute_gradients, train_step
from frameworks import torch
from support import assert_close

SAMPLE = pathlib.Path(__file__).with_name("train_state_v1.pickle")
DATA = np.array([3.0, -1.0])


def objective(model, params, state, data):
    error = params["w"] * params["scale"] + params["again"] + params["fixed"] - data
    new_state = {"mean": 0.5 * state["mean"] + 0.5 * error, "count": state["count"] + 1}
    return (error**2).sum() * model["weight"], new_state, {"error": error, "name": "stats"}


def create(optimizer, make=np.array):
    w = make([1.0, 2.0])
    params = {"w": w, "again": w, "fixed": make([0.0, 1.0]), "scale": 2.0}
    state = {"mean": make([0.0, 0.0]), "count": make(0)}
    return TrainState.create(
        {"weight": 0.5}, params, state, optimizer, frozen=("fixed", "scale").__contains__
    )


def run_steps(backend, ts, count, function=objective):
    for _ in range(count):
        ts = train_step(function, backend, ts, DATA)[2]
    return ts


def in_two_calls(function, backend, ts, data):
    grads, loss, stats, after = compute_gradients(function, backend, ts, data)
    assert after.step == ts.step and after.params is ts.params
    return loss, stats, apply_gradients(after, grads)


both_styles = pytest.mark.parametrize("step", [train_step, in_two_calls])


@both_styles
def test_a_step_by_formula(engine, step):
    runs = []

    def counted(*args):
        runs.append(1)
        return objective(*args)

    first = ts = create(SGD(0.1))
    w, mean = np.array([1.0, 2.0]), np.zeros(2)
    for count in 1, 2, 3:
        error = 3 * w + [0.0, 1.0] - DATA
        w, mean = w - 0.3 * error, (mean + error) / 2
        loss, stats, ts = step(counted, engine, ts, DATA)
        assert_close(loss, np.sum(error**2) / 2)
        assert_close(stats["error"], error)
        assert_close(ts.params["w"], w)
        assert_close(ts.state["mean"], mean)
        assert ts.step == ts.state["count"] == count and stats["name"] == "stats"
    assert ts.params["w"] is ts.params["again"] and ts.params["fixed"] is first.params["fixed"]
    assert type(ts.params["scale"]) is float and ts.params["scale"] == 2
    assert first.step == 0 and first.params["w"].tolist() == [1, 2]
    is_traced_once = engine.name in ("numpy", "jax") or (engine.name == "torch" and step is in_two_calls)
    assert len(runs) == (2 if is_traced_once else 3)  # A preparation also runs it on ordinary arrays.


@pytest.mark.parametrize("make", [torch.tensor, jnp.array], ids=["tensors", "jax arrays"])
def test_a_framework_s_arrays_stay_its_own_on_every_engine(engine, make):
    def squares(model, params, state, data):
        return ((params - data) ** 2).sum(), state, None

    ts = TrainState.create(None, make([1.0, 2.0]), None, SGD(0.25, momentum=0.5))
    for _ in range(2):
        loss, _, ts = train_step(squares, engine, ts, make([3.0, 0.0]))
    assert type(ts.params) is type(loss) is type(make(1.0)) and ts.params.dtype == make(1.0).dtype
    assert ts.params.tolist() == [3, 0]


def test_a_step_is_one_graph_for_torch_compile(monkeypatch):
    graphs = []
    # The recorded graph is what is under test, and Inductor would take a minute.
    monkeypatch.setattr(torch, "compile", lambda graph, **options: graphs.append(graph) or graph)
    ts = run_steps(ad.AutoTorch(compile=True), create(SGD(0.1, momentum=0.5)), 2)
    assert_close(ts.params["w"], [1.0, -1.84])
    assert len(graphs) == 1 and ts.params["w"] is ts.params["again"]


def test_finite_differences_train_too():
    ts = run_steps(ad.AutoFiniteDiff(), create(SGD(0.1)), 1)
    assert_close(ts.params["w"], [1.0, -0.4])
    assert ts.params["w"] is ts.params["again"] and ts.state["count"] == 1


def test_raw_jax_code_on_numpy_parameters_stays_in_32_bits():
    def raw(model, params, state, data):
        return jnp.sum(params**2), state, jnp.zeros(1)

    ts = TrainState.create(None, np.ones(2, np.float32), None, SGD(0.25))
    _, stats, ts = train_step(ad.raw(raw), ad.AutoJAX(), ts, None)
    assert type(ts.params) is np.ndarray and ts.params.tolist() == [0.5, 0.5] and stats.dtype == np.float32


def test_the_newest_parameters_are_used(engine):
    ts = run_steps(engine, create(Adam(0.1)), 1)
    ts.params["w"][:] = 0
    assert train_step(objective, engine, ts, DATA)[0] == 6.5
    ts = dataclasses.replace(ts, params=ad.tree.map(lambda leaf: 0 * leaf, ts.params))
    assert train_step(objective, engine, ts, DATA)[0] == 5


def test_the_objective_may_write_into_its_state(engine):
    def counts(model, params, state, data):
        state["count"] += 1
        state["seen"] = state["count"]
        return np.sum(params**2), state, None

    first = TrainState.create(None, np.ones(1), {"count": np.zeros(1)}, SGD(0.1))
    assert run_steps(engine, first, 3, counts).state["count"] == 3
    assert first.state == {"count": 0}


def test_a_counter_in_the_state_does_not_prepare_at_each_step(engine):
    runs = []

    def counts(model, params, state, data):
        runs.append(1)
        new = {"steps": state["steps"] + 1, "positive": state["positive"] + np.sum(params > 0)}
        return np.sum(params ** state["power"]), state | new, None

    ts = TrainState.create(None, np.ones(2), {"steps": 0, "positive": 0, "power": 2}, SGD(0.1))
    ts = run_steps(engine, ts, 5, counts)
    assert ts.state == {"steps": 5, "positive": 10, "power": 2} and type(ts.state["power"]) is int
    assert len(runs) == (4 if engine.name in ("numpy", "jax") else 5)


def test_a_jax_key_in_the_state_gives_new_noise_at_each_step():
    runs = []

    def noisy(model, params, key, data):
        runs.append(1)
        key, draw = jax.random.split(key)
        return params * jax.random.normal(draw, dtype=params.dtype), key, None

    ts = run_steps(
        ad.AutoJAX(), TrainState.create(None, jnp.zeros(()), jax.random.key(0), SGD(1.0)), 2, noisy
    )
    ts = run_steps(ad.AutoJAX(), pickle.loads(pickle.dumps(ts)), 1, noisy)
    key, expected = jax.random.key(0), 0.0
    for _ in range(3):
        key, draw = jax.random.split(key)
        expected -= jax.random.normal(draw)
    assert_close(ts.params, expected, rtol=1e-6)
    assert len(runs) == 2


def test_a_nan_in_the_state_or_the_statistics_reaches_no_parameter(engine):
    def spoiled(model, params, state, data):
        return np.sum(params**2), np.sqrt(-params), np.log(-params)

    with np.errstate(invalid="ignore"):
        ts = run_steps(engine, TrainState.create(None, np.ones(1), np.zeros(1), SGD(0.25)), 1, spoiled)
    assert ts.params == 0.5 and np.isnan(ts.state)


@both_styles
@pytest.mark.parametrize("result", [lambda loss: loss, lambda loss: (loss, None)])
def test_an_objective_must_return_three_things(engine, step, result):
    ts = create(SGD(0.1))
    with pytest.raises(ad.StructureError, match=r"\(loss, new_state, stats\)"):
        step(lambda *args: result(objective(*args)[0]), engine, ts, DATA)
    assert ts.step == 0 and ts.params["w"].tolist() == [1, 2] and ts.state["count"] == 0


def test_misplaced_arguments_and_misfit_gradients_are_named():
    ts = create(SGD(0.1))
    with pytest.raises(TypeError, match="ts must be a TrainState"):
        train_step(objective, ad.AutoNumPy(), DATA, ts)
    with pytest.raises(ad.StructureError, match=r"grads\.w is an array of shape \(3,\)"):
        apply_gradients(ts, {**ts.params, "w": np.ones(3)})
    with pytest.raises(ad.StructureError, match=r"no state for params\.more"):
        run_steps(ad.AutoNumPy(), dataclasses.replace(ts, params={**ts.params, "more": np.ones(1)}), 1)


def test_an_objective_that_cannot_be_compiled_still_trains():
    def branches(model, params, state, data):
        return np.sum(params**2 if float(ad.stop_gradient(params[0])) > 0 else -params), state, None

    for backend in ad.AutoNumPy(), ad.AutoJAX():
        with pytest.warns(ad.PerformanceWarning, match="train_step runs uncompiled") as caught:
            ts = run_steps(
                backend, TrainState.create(None, np.ones(1), None, SGD(1.0, momentum=0.5)), 2, branches
            )
        assert type(ts.params) is np.ndarray and ts.params == -1 and len(caught) == 1


def test_a_new_objective_at_each_step_is_named():
    ts = create(SGD(0.01))
    with pytest.warns(ad.PerformanceWarning, match="new function each time") as caught:
        for _ in range(12):
            ts = run_steps(ad.AutoAutograd(), ts, 1, lambda *args: objective(*args))
    assert len(caught) == 1


@pytest.mark.parametrize("backend", [ad.AutoNumPy(), ad.AutoJAX()], ids=lambda backend: backend.name)
def test_a_thousand_steps_prepare_once_in_flat_memory(backend):
    runs, rng = [], np.random.default_rng(0)

    def squares(model, params, state, data):
        runs.append(1)
        return np.mean((data @ params) ** 2), state, None

    ts = TrainState.create(None, np.ones((256, 64), np.float32), None, Adam(lambda step: 1e-2 / (1 + step)))
    resident = []
    for steps in 100, 900:
        for _ in range(steps):
            ts = train_step(squares, backend, ts, rng.random((64, 256), np.float32))[2]
        gc.collect()
        resident.append(psutil.Process().memory_info().rss)
    # One array kept at each step would be 58 MB.
    assert len(runs) == 2 and ts.step == 1000 and resident[1] - resident[0] < 8e6


def test_a_pickle_resumes_exactly_and_to_rounding_on_another_backend(engine):
    ts = run_steps(engine, create(AdamW(0.1)), 3)
    stored = pickle.dumps(ts)
    expected, resumed = run_steps(engine, ts, 3), run_steps(engine, pickle.loads(stored), 3)
    assert resumed.step == 6 and resumed.params["w"] is resumed.params["again"]
    assert np.array_equal(resumed.params["w"], expected.params["w"])
    assert np.array_equal(resumed.state["mean"], expected.state["mean"])
    other = ad.AutoTorch() if engine.name == "autograd" else ad.AutoAutograd()
    assert_close(
        run_steps(other, pickle.loads(stored), 3).params["w"], expected.params["w"], rtol=1e-13, atol=0
    )
    assert b"jax" not in stored and b"adinterface.training._" not in stored


def test_float64_jax_arrays_survive_a_pickle():
    with jax.enable_x64(True):
        ts = TrainState.create(None, [jnp.array([1 + 2.0**-40])], None, Adam(0.1))
    for restored in pickle.loads(pickle.dumps(ts)), copy.deepcopy(ts):
        assert isinstance(restored.params[0], jax.Array) and restored.params[0].tolist() == [1 + 2.0**-40]


def test_the_sample_of_version_1_resumes():
    """The sample is `create(AdamW(0.1))` after three steps. Never rewrite it: add one for each version."""
    ts = pickle.loads(SAMPLE.read_bytes())
    assert (ts.step, ts.state["count"], ts.opt_state.optimizer) == (3, 3, AdamW(0.1))
    w = torch.tensor([1.0, 2.0], dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.AdamW([w], 0.1)
    for _ in range(6):
        w.grad = 3 * (3 * w.detach() + torch.tensor([0.0, 1.0] - DATA))
        optimizer.step()
    assert_close(run_steps(ad.AutoNumPy(), ts, 3).params["again"], w.detach(), rtol=0, atol=1e-9)


def test_a_newer_version_is_refused(monkeypatch):
    ts = create(Adam(0.1))
    with monkeypatch.context() as patch:
        patch.setattr("adinterface.training._storage.VERSION", 4)
        newer = pickle.dumps(ts), pickle.dumps(ts.opt_state)
    for stored in newer:
        with pytest.raises(ad.UnsupportedError, match=r"version 4.*up to 3.\nUpgrade"):
            pickle.loads(stored)
