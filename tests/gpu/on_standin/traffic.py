"""What crosses between the host and the GPU, and what waits for it."""

import cupy
import numpy as np
import pytest

import adinterface as ad
from adinterface import training
from adinterface_native.gpu import source
from benchmarks import toolkits
from benchmarks.workloads import WORKLOADS
from gpu.standin import kernels, machine
from support import assert_close

GPU = ad.AutoCuPy()
A = np.sin(np.arange(1600.0)).reshape(40, 40)


def traffic(call):
    with machine.counting() as events:
        call()
    del events["launch"]
    return dict(events)


def loss(x, data):
    return np.mean(np.tanh(2.5 * (data @ x) + 1) ** 2) + x[0] * np.max(x)


def test_an_unprepared_call_on_cupy_arrays_moves_nothing():
    x, data = cupy.ones(40), cupy.asarray(A)
    assert traffic(lambda: ad.value_and_gradient(loss, GPU, x, data)) == {}
    assert traffic(lambda: ad.hvp(loss, GPU, x, x, data)) == {}


def test_numpy_arrays_go_up_once_a_call_and_the_result_comes_down_once():
    x = np.ones(40)
    prepared = ad.prepare(ad.gradient, loss, GPU, x, A)
    for call in lambda: ad.gradient(loss, GPU, x, A), lambda: prepared(x, A):
        assert traffic(call) == {"upload": 2, "download": 1, "sync": 1}


def test_a_closed_over_array_goes_up_once_for_all_calls():
    def f(x):
        return np.sum(np.tanh(A @ np.sin(A @ x)))

    x, made = cupy.ones(40), []
    assert traffic(lambda: ad.gradient(f, GPU, x)) == {"upload": 1}
    assert traffic(lambda: made.append(ad.prepare(ad.gradient, f, GPU, x))) == {"upload": 1, "sync": 1}
    assert traffic(lambda: made[0](x)) == {}


def test_a_replay_with_checks_and_a_changing_number_moves_nothing():
    def f(x, rows, scale):
        return scale * np.sum(np.linalg.solve(x @ x.T + np.eye(40), x[0])[rows])

    x, rows = cupy.asarray(A), cupy.asarray([3, 3, 7])
    prepared = ad.prepare(ad.gradient, f, GPU, x, rows, 1.0)
    doubled = prepared(x, rows, 2.0).get()
    assert traffic(lambda: prepared(x, rows, 3.0)) == {}
    assert_close(2 * prepared(x, rows, 3.0).get(), 3 * doubled)


def test_a_training_step_uploads_only_the_optimisers_coefficients():
    def objective(model, params, state, data):
        return loss(params["w"], data), state, {}

    data = cupy.asarray(A)
    ts = training.TrainState.create(None, {"w": cupy.ones(40)}, None, training.Adam(0.01))
    first, _, ts = training.train_step(objective, GPU, ts, data)
    for _ in range(3):
        last, _, ts = training.train_step(objective, GPU, ts, data)
    assert float(last) < float(first)
    assert traffic(lambda: training.train_step(objective, GPU, ts, data)) == {"upload": 1}


def test_the_fallback_moves_nothing_either(monkeypatch):
    monkeypatch.setattr(source, "translation_unit", lambda loops: "nonsense")
    x = cupy.ones(40)
    with pytest.warns(ad.PerformanceWarning):
        prepared = ad.prepare(ad.gradient, lambda x: loss(x, A), GPU, x)
    assert traffic(lambda: prepared(x)) == {}


def test_scratch_memory_is_kept_for_each_stream_and_never_shared(monkeypatch):
    x = cupy.ones(1000)
    prepared = ad.prepare(ad.evaluate, np.sum, GPU, x)
    one, other, launches = cupy.cuda.Stream(), cupy.cuda.Stream(), []
    monkeypatch.setattr(kernels, "addresses", [launches])
    scratch = []
    for stream in one, other, one:
        launches.clear()
        with stream:
            prepared(x)
        assert {ptr for ptr, _ in launches} == {stream.ptr}
        scratch.append(launches[0][1])
    assert scratch[0].ctypes.data == scratch[2].ctypes.data != scratch[1].ctypes.data


@pytest.mark.parametrize("name", ["mlp", "conv"])
def test_a_float32_model_is_fused_and_has_no_float64_value(name, monkeypatch):
    workload, texts, write = WORKLOADS[name](), [], source.translation_unit
    monkeypatch.setattr(source, "translation_unit", lambda loops: texts.append(write(loops)) or texts[-1])
    f, args = workload.function(toolkits.portable()), (workload.x, *workload.constants)
    value = ad.prepare(ad.value_and_gradient, f, GPU, *args)(*args)[0]
    assert_close(value, f(*args), rtol=1e-4)
    (text,) = texts
    assert "double" not in text


def test_a_chain_of_elementwise_operations_is_one_launch():
    x = cupy.ones(100)
    prepared = ad.prepare(ad.gradient, lambda x: np.sum(np.sin(x) * np.exp(-x * x)), GPU, x)
    with machine.counting() as events:
        prepared(x)
    assert events == {"launch": 1}


def test_the_benchmark_waits_for_each_step():
    from benchmarks import gpu

    workload = WORKLOADS["tiny"]()
    for step in gpu.native(workload).values():
        assert traffic(step) == {"sync": 1}
        assert_close(step()[0].get(), workload.function(toolkits.portable())(workload.x))
