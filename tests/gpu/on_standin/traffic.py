"""What crosses between the host and the GPU, and what waits for it."""

import cupy
import numpy as np
import pytest

import adinterface as ad
from adinterface import training
from adinterface_native.gpu import source
from benchmarks import large, toolkits
from benchmarks.workloads import WORKLOADS
from gpu import test_programs as programs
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


# Whether the derivative is finite, which decides if unused elements must be looked for.
ONE_FLAG = {"download": 1, "sync": 1}


def test_an_unprepared_call_on_cupy_arrays_moves_only_a_flag_for_each_order():
    x, data = cupy.asarray(A[0]), cupy.asarray(A)
    assert traffic(lambda: ad.value_and_gradient(loss, GPU, x, data)) == ONE_FLAG
    assert traffic(lambda: ad.hvp(lambda x: np.sum(np.tanh(x)), GPU, x, x)) == {"download": 2, "sync": 2}
    # And one for whether the maximum is tied.
    assert traffic(lambda: ad.hvp(loss, GPU, x, x, data)) == {"download": 3, "sync": 3}


def test_numpy_arrays_go_up_once_a_call_and_the_result_comes_down_once():
    x = np.ones(40)
    prepared = ad.prepare(ad.gradient, loss, GPU, x, A)
    assert traffic(lambda: prepared(x, A)) == {"upload": 2, "download": 1, "sync": 1}
    assert traffic(lambda: ad.gradient(loss, GPU, x, A)) == {"upload": 2, "download": 2, "sync": 2}


def test_a_closed_over_array_goes_up_once_for_all_calls():
    def f(x):
        return np.sum(np.tanh(A @ np.sin(A @ x)))

    x, made = cupy.ones(40), []
    assert traffic(lambda: ad.gradient(f, GPU, x)) == {"upload": 1, **ONE_FLAG}
    # Once for the program, and once for the run that shows whether it must look for unused elements.
    assert traffic(lambda: made.append(ad.prepare(ad.gradient, f, GPU, x)))["upload"] == 2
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
    monkeypatch.setattr(source.KernelModule, "text", lambda unit: "nonsense")
    x = cupy.ones(40)
    with pytest.warns(ad.PerformanceWarning):
        prepared = ad.prepare(ad.gradient, lambda x: loss(x, A), GPU, x)
    assert traffic(lambda: prepared(x)) == {}


def test_scratch_memory_is_kept_for_each_stream_and_never_shared(monkeypatch):
    x = cupy.ones(100_000)
    prepared = ad.prepare(ad.evaluate, np.sum, GPU, x)
    one, other, launches = cupy.cuda.Stream(), cupy.cuda.Stream(), []
    monkeypatch.setattr(kernels, "listeners", [launches])
    scratch = []
    for stream in one, other, one:
        launches.clear()
        with stream:
            prepared(x)
        assert {ptr for ptr, _, _ in launches} == {stream.ptr}
        scratch.append(launches[0][2][0])
    assert scratch[0] == scratch[2] != scratch[1]


def test_a_chain_of_elementwise_operations_is_one_launch():
    x = cupy.ones(100)
    prepared = ad.prepare(ad.gradient, lambda x: np.sum(np.sin(x) * np.exp(-x * x)), GPU, x)
    with machine.counting() as events:
        prepared(x)
    assert events == {"launch": 1}


def grids(monkeypatch, f, x):
    """The blocks of each kernel that a prepared call runs."""
    prepared, launches = ad.prepare(ad.evaluate, f, GPU, x), []
    monkeypatch.setattr(kernels, "listeners", [launches])
    assert_close(prepared(x), f(x))
    return [blocks for _, blocks, _ in launches]


@pytest.mark.parametrize(("shape", "axis"), [((1_000_003,), 0), ((200_001, 3), 0), ((3, 200_001), 1)])
def test_a_large_sum_takes_two_kernels(monkeypatch, shape, axis):
    x = np.random.default_rng(0).random(shape)
    first, second = grids(monkeypatch, lambda x: np.sum(x, axis), x)
    assert first >= 128
    assert second <= 3


def test_a_row_softmax_fills_the_device(monkeypatch):
    found = grids(monkeypatch, ad.ops.softmax, np.random.default_rng(0).random((4096, 100)))
    assert min(blocks for blocks in found if blocks > 1) >= 512


# Release 0.1.0 launched 21, 77, 2813, 6, 4, 29 and 12 generated kernels for these, besides its products.
@pytest.mark.parametrize(
    ("name", "most"),
    [("mlp", 21), ("conv", 77), ("ode", 20), ("rosenbrock", 5), ("tiny", 1), ("mixture", 29), ("nbody", 12)],
)
def test_a_workload_takes_no_more_launches_than_it_did_and_no_wider_floats(name, most, monkeypatch):
    workload, texts, write = WORKLOADS[name](), [], source.KernelModule.text
    monkeypatch.setattr(source.KernelModule, "text", lambda unit: texts.append(write(unit)) or texts[-1])
    f, args = workload.function(toolkits.portable()), (workload.x, *workload.constants)
    prepared = ad.prepare(ad.value_and_gradient, f, GPU, *args)
    with machine.counting() as events:
        value, _ = prepared(*args)
    assert_close(value, f(*args), rtol=1e-4)
    assert events["launch"] <= most
    (text,) = texts
    assert ("double" in text) == (name not in ("mlp", "conv"))


def test_the_schedules_of_the_large_workloads_meet_their_targets():
    figures = large.counted([*large.GPU_TARGETS])
    assert [figure for figure in figures if figure.is_missed] == []


@pytest.mark.parametrize("size", programs.SIZES)
@pytest.mark.parametrize("f", [programs.filtered, programs.nested, programs.switching, programs.counted])
def test_a_scan_never_waits_and_a_small_one_is_one_launch(f, size):
    x = cupy.asarray(programs.point(size))
    prepared = ad.prepare(ad.gradient, f, GPU, x)
    with machine.counting() as events:
        prepared(x)
    assert set(events) == {"launch"}
    assert events["launch"] == 1 or size != min(programs.SIZES)


def test_a_small_while_loop_stays_on_the_device_and_a_large_one_waits_at_each_turn():
    small, large = (cupy.asarray(programs.point(size)) for size in programs.SIZES)
    prepared = ad.prepare(ad.evaluate, programs.shrinking, GPU, small)
    assert traffic(lambda: prepared(small)) == {}
    prepared(large)
    assert traffic(lambda: prepared(large)) == {"download": 3, "sync": 3}


def test_a_callback_passes_through_the_host():
    x = cupy.ones(3)
    prepared = ad.prepare(ad.evaluate, programs.with_a_rule, GPU, x)
    assert traffic(lambda: prepared(x)).keys() == {"download", "sync", "upload"}


def test_a_guard_waits_once_and_a_draw_is_uploaded():
    x, rng = cupy.ones(3), np.random.default_rng(0)
    guarded, random = (
        ad.prepare(ad.gradient, programs.branching, GPU, x),
        ad.prepare(ad.gradient, programs.noisy, GPU, x, rng),
    )
    assert traffic(lambda: guarded(x)) == {"download": 1, "sync": 1}
    assert traffic(lambda: random(x, rng)) == {"upload": 1}


def test_the_benchmark_waits_for_each_step():
    from benchmarks import gpu

    workload = WORKLOADS["tiny"]()
    for step, events in zip(
        gpu.native(workload).values(), [{"sync": 1}, {"sync": 2, "download": 1}], strict=True
    ):
        assert traffic(step) == events
        assert_close(step()[0].get(), workload.function(toolkits.portable())(workload.x))
