"""Each kind of evidence fails on a planted fault, and the stand-in refuses what CuPy refuses."""

import gc

import cupy
import numpy as np
import pytest

import adinterface as ad
from adinterface_native.compile import scalars
from adinterface_native.cpu import sizes
from adinterface_native.gpu import kernels as eager
from adinterface_native.gpu import linalg, modules, program, source
from adinterface_testsuite import Scenario
from gpu.on_standin.conformance import require_conformance
from gpu.standin import kernels, machine
from support import assert_close

X = np.array([0.5, -1.0, 2.0, 0.3])
SCENARIO = Scenario("sine", lambda x: np.sum(np.sin(x[[0, 0, 3]]) / 3) + np.sum(x * x), X)


@pytest.fixture(autouse=True)
def keep_faults_apart(monkeypatch):
    monkeypatch.setattr(kernels, "built", {})
    eager._built_in.cache_clear()
    yield
    eager._built_in.cache_clear()


def test_with_no_fault_the_scenario_passes():
    require_conformance(SCENARIO, "gradient", "float32")
    kernels.check_with_nvrtc(list(kernels.built))


def assigned(rows, indices, size):
    result = cupy.zeros(size)
    result[indices] += rows
    return result


@pytest.mark.parametrize(
    ("name", "kernel", "message"),
    [
        ("scatter_add", assigned, "FAIL"),
        ("sin", lambda x: np.sin(np.asarray(x)), "Implicit conversion"),
        ("sin", lambda x: cupy.sin(x) * np.ones(1), "Unsupported type"),
        ("sum", lambda x, axes: cupy.sum(x, axes, keepdims=True, initial=0), "does not bind to the real"),
        ("sum", lambda x, axes: cupy.vecdot(x, cupy.ones(len(x))), "no attribute"),
    ],
)
def test_a_fault_in_an_eager_kernel_fails_the_suite(monkeypatch, name, kernel, message):
    monkeypatch.setitem(eager._KERNELS, name, kernel)
    with pytest.raises(AssertionError, match=message):
        require_conformance(SCENARIO, "gradient")


def test_a_wait_in_a_library_call_fails_the_suite(monkeypatch):
    monkeypatch.setitem(eager._KERNELS, "cumulative_sum", lambda x, axis: x.any() and cupy.cumsum(x, axis))
    with pytest.raises(AssertionError, match="sync"):
        require_conformance(Scenario("running sum", lambda x: np.cumsum(x) ** 2, X), "gradient")


def test_a_transfer_in_a_replay_fails_the_suite(monkeypatch):
    monkeypatch.setattr(program, "on_device", lambda x: cupy.asarray(cupy.asnumpy(x)))
    with pytest.raises(AssertionError, match="download"):
        require_conformance(SCENARIO, "gradient")


def test_trusting_cufft_with_any_spectrum_fails_the_suite(monkeypatch):
    scenario = Scenario("spectrum", np.fft.rfft, X)
    require_conformance(scenario, "gradient")
    monkeypatch.setitem(eager._KERNELS, "irfft", cupy.fft.irfft)
    eager._built_in.cache_clear()
    with pytest.raises(AssertionError, match="FAIL"):
        require_conformance(scenario, "gradient")


def test_trusting_a_factorisation_would_return_numbers():
    indefinite = cupy.asarray([[1.0, 2.0], [2.0, 1.0]])
    assert np.isfinite(cupy.linalg.cholesky(indefinite).get()).all()
    assert np.isnan(linalg.cholesky(indefinite).get()).all()


def plant(monkeypatch, right, wrong):
    write = source.KernelModule.text
    monkeypatch.setattr(source.KernelModule, "text", lambda unit: write(unit).replace(right, wrong))


@pytest.mark.parametrize(
    ("right", "wrong"), [("i0 * 1]", "0]"), ("cos(", "sin("), ("total0 = 0", "total0 = 1")]
)
def test_a_fault_in_generated_text_fails_behind_the_shim(monkeypatch, right, wrong):
    plant(monkeypatch, right, wrong)
    with pytest.raises(AssertionError, match="prepared"):
        require_conformance(Scenario("sine", lambda x: np.sum(np.sin(x)) ** 2, X), "gradient")


def normalised(size):
    def f(x):
        return x / np.sum(x, axis=0)[::-1]

    x = np.linspace(1, 2, 3 * size).reshape(size, 3)
    # At another point, or a race could find the right values left in memory by the preparation.
    assert_close(ad.prepare(ad.evaluate, f, ad.AutoCuPy(), x + 1)(x), f(x))


@pytest.mark.parametrize(
    ("size", "right", "wrong"),
    [(5000, "total0;\n__syncthreads();", "total0;"), (40, "); __syncthreads();", ");")],
    ids=["within a reduction", "between two loops"],
)
def test_a_race_fails_behind_the_shim(monkeypatch, size, right, wrong):
    normalised(size)
    plant(monkeypatch, right, wrong)
    with pytest.raises(ad.ConsistencyWarning, match="on ordinary arrays"):
        normalised(size)


def test_a_barrier_that_only_some_threads_reach_fails_behind_the_shim(monkeypatch):
    plant(monkeypatch, "total0;\n__syncthreads();", "total0; if (lane < half) __syncthreads();")
    with pytest.raises(RuntimeError, match="waited at a barrier"):
        normalised(5000)


def test_giving_cufft_a_misaligned_view_fails(monkeypatch):
    monkeypatch.setitem(eager._KERNELS, "rfft", cupy.fft.rfft)
    with pytest.raises(RuntimeError, match="CUFFT"):
        ad.prepare(ad.evaluate, lambda x: np.fft.rfft(x[1:]), ad.AutoCuPy(), X)(X)


def modules_left_by_preparing():
    gc.collect()
    sizes._HISTORIES.clear()
    gc.collect()
    before = len(kernels.loaded)
    for size in 2, 3:
        ad.prepare(ad.gradient, lambda x: np.sum(np.sinh(x)), ad.AutoCuPy(), np.ones(size))
    sizes._HISTORIES.clear()  # The module for any size is kept for the next.
    gc.collect()
    return len(kernels.loaded) - before


def test_a_module_goes_with_its_program_unless_cupy_memoises_it(monkeypatch):
    def memoised(unit, sizing):
        module = cupy.RawModule(code=unit.text(), options=source.OPTIONS)
        return {name: module.get_function(name) for name in unit.names}

    assert modules_left_by_preparing() == 0
    monkeypatch.setattr(modules, "load", memoised)
    assert modules_left_by_preparing() == 2


def generated_in_float32():
    ad.prepare(ad.gradient, lambda x: np.sum(np.sin(x) * x * 0.3), ad.AutoCuPy(), X.astype(np.float32))
    return list(kernels.built)


@pytest.mark.parametrize(("name", "text"), [("multiply", "{0} * 1.1 * {1}"), ("cos", "cos((double){0})")])
def test_float64_arithmetic_in_a_float32_kernel_is_found(monkeypatch, name, text):
    monkeypatch.setitem(scalars._FLOAT, name, text)
    with pytest.raises(AssertionError, match="holds float64 arithmetic"):
        kernels.check_with_nvrtc(generated_in_float32())


def test_text_that_only_a_cpu_compiler_takes_is_found(monkeypatch):
    monkeypatch.setitem(scalars._FLOAT, "multiply", "__builtin_nexttowardf({0} * {1}, 0)")
    texts = generated_in_float32()
    with pytest.raises(kernels.CompileException, match="nexttoward"):
        kernels.check_with_nvrtc(texts)


@pytest.mark.parametrize(
    "code",
    [
        "cupy.errstate",
        "cupy.unstack",
        "cupy.cumulative_prod",
        "cupy.maximum.reduce",
        "x.flags.writeable",
        "x.__array_namespace__",
        "[1, 2][cupy.arange(2)[0]]",
        "x + [1.0, 2.0]",
        "cupy.sum(np.ones(2))",
        "cupy.add(x, x, where=True)",
        "cupy.var(x, correction=1)",
        "cupy.zeros(2, device='cpu')",
        "cupy.argsort(x, stable=True)",
        "cupy.reshape(x, shape=(2,))",
        "cupy.clip(x, min=0)",
        "cupy.multiply.at(x, [0], x[:1])",
        "cupy.add.at(x.astype(complex), [0], x[:1])",
        "cupy.add.at(x.astype('i2'), [0], x[:1])",
        "cupy.linalg.solve(cupy.ones((3, 2, 2)), cupy.ones((1, 2, 1)))",
    ],
)
def test_the_stand_in_refuses_what_cupy_refuses(code):
    with pytest.raises((AttributeError, TypeError, ValueError)):
        eval(code, {"cupy": cupy, "np": np, "x": cupy.ones(2)})


@pytest.mark.parametrize("code", ["float(x[0])", "bool(x[0])", "x[0].item()", "x[x > 0]", "cupy.unique(x)"])
def test_the_stand_in_counts_what_synchronises(code):
    with machine.counting() as events:
        eval(code, {"cupy": cupy, "x": cupy.ones(2)})
    assert events["sync"] == 1


def test_the_stand_in_is_silent_where_cupy_is():
    x = cupy.arange(3.0)
    assert x[cupy.asarray([4])].tolist() == [1.0]
    x[cupy.asarray([0, 0])] = cupy.asarray([5.0, 6.0])
    assert x.tolist() == [5.0, 1.0, 2.0]
