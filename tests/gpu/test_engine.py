"""`AutoCuPy` as its users meet it: kinds of array, CuPy code, streams, threads and the fallback."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import adinterface as ad
import adinterface.numpy as drop_in
from support import assert_close

pytestmark = pytest.mark.gpu

GPU = ad.AutoCuPy()
X = np.array([0.5, -1.0, 2.0])
A = np.arange(9.0).reshape(3, 3) / 10


def cubes(x):
    return np.sum(x**3)


def test_each_result_is_of_the_kind_of_its_leaf(on_gpu, cp):
    x = cp.asarray(X.astype(np.float32))
    value, gradient = on_gpu(ad.value_and_gradient, cubes, x)
    assert type(value) is type(gradient) is cp.ndarray
    assert (gradient.dtype, gradient.device.id) == (np.float32, x.device.id)
    assert_close(gradient.get(), 3 * X**2)
    value, gradient = on_gpu(ad.value_and_gradient, cubes, X)
    assert (type(value), type(gradient)) == (np.float64, np.ndarray)
    assert_close(gradient, 3 * X**2)
    result = on_gpu(ad.derivative, cubes, 2.0)
    assert (type(result), result) == (float, 12.0)


def test_a_constant_function_gives_cupy_arrays(on_gpu, cp):
    value, gradient = on_gpu(ad.value_and_gradient, lambda x: 2.0, cp.ones(2))
    assert (value.item(), gradient.get().tolist()) == (2.0, [0.0, 0.0])


def test_inputs_of_any_layout_and_of_no_size(on_gpu, cp):
    x = {"flipped": cp.asarray(A).T[::-1], "empty": cp.zeros((0, 2)), "scalar": cp.asarray(X)[2]}
    gradient = on_gpu(ad.gradient, lambda x: sum(map(cubes, x.values())), x)
    assert_close(gradient["flipped"].get(), 3 * A.T[::-1] ** 2)
    assert_close(gradient["scalar"].get(), 12.0)
    assert gradient["empty"].shape == (0, 2)


def test_cupy_code_needs_one_changed_import(on_gpu, cp):
    matrix, rows = cp.asarray(A), cp.asarray([2, 0, 2])

    def code(cp):
        def f(x, weights):
            y = cp.zeros(3)
            y[1:] = (matrix @ x + x @ matrix.T)[1:]
            y += weights * x - x / weights + cp.tanh(weights) + cp.arange(3)
            return (
                cp.sum(cp.where(weights > x, y, 2 * y)) + cp.dot(weights, x[rows]) + cp.asarray(weights).sum()
            )

        return f

    weights = np.array([1.0, 2.0, 0.5])
    factor = np.where(weights > X, 1, 2)
    expected = 2 * factor[1:] @ A[1:] + factor * (weights - 1 / weights) + [2, 0, 1.5]
    args = cp.asarray(X), cp.asarray(weights)
    value, gradient = on_gpu(ad.value_and_gradient, code(drop_in), *args)
    assert_close(value.get(), code(cp)(*args).get())
    assert_close(gradient.get(), expected)


def test_the_drop_in_makes_cupy_data_outside_f_too(cp):
    assert type(drop_in.asarray(cp.ones(2))) is cp.ndarray
    assert drop_in.asnumpy(drop_in.sum(drop_in.exp(cp.zeros(2)))) == 2


def test_a_cupy_function_that_refuses_a_traced_array_names_the_import(cp):
    with pytest.raises((TypeError, ad.TraceError)) as caught:
        ad.gradient(lambda x: cp.tanh(x).sum(), GPU, cp.ones(2))
    assert "adinterface.numpy" in "".join([str(caught.value), *getattr(caught.value, "__notes__", ())])


def test_a_gradient_at_a_constant_point_inside_f(on_gpu, cp):
    def f(x):
        slope = ad.gradient(lambda y: y[0] * y[1] + np.sum(y[1:] * y[1:]), GPU, X)
        return np.sum(x * slope)

    assert_close(on_gpu(ad.gradient, f, cp.ones(3)).get(), [-1.0, -1.5, 4.0])


def test_a_custom_rule_gets_cupy_arrays(cp):
    def cube(x):
        assert type(x) is cp.ndarray
        return x * x * x

    cubed = ad.custom_rule(cube, lambda x, y, dy: 3 * cp.square(x) * dy)
    assert_close(ad.gradient(lambda x: np.sum(cubed(2 * x)), GPU, cp.asarray(X)).get(), 24 * X**2)


def test_ops_take_plain_cupy_arrays(cp):
    assert_close(ad.ops.softmax(cp.asarray(X)).get(), np.exp(X) / np.exp(X).sum())


def test_threads_share_a_program_on_their_own_streams_and_on_one(cp):
    def f(x):
        return np.sum(np.tanh(x) / np.sum(x * x))

    prepared = ad.prepare(ad.gradient, f, GPU, cp.ones(5000))

    def work(seed):
        x = np.random.default_rng(seed).normal(size=5000)
        with cp.cuda.Stream(non_blocking=True) if seed % 2 else cp.cuda.get_current_stream():
            results = [prepared(cp.asarray(x)) for _ in range(5)]
            scale = np.sum(x * x)
            for result in results:
                assert_close(result.get(), 1 / np.cosh(x) ** 2 / scale - 2 * x * np.tanh(x).sum() / scale**2)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(24)))


def test_kernels_that_fail_to_build_leave_cupys_own_operations(cp, monkeypatch):
    from adinterface_native.gpu import source

    text = source.KernelModule.text
    monkeypatch.setattr(source.KernelModule, "text", lambda unit: text(unit).replace("return;", "retrun;"))
    with pytest.warns(ad.PerformanceWarning, match="failed to build.*retrun"):
        prepared = ad.prepare(ad.gradient, lambda x: cubes(A @ x), GPU, cp.ones(3))
    assert not prepared.info.compiled
    assert_close(prepared(cp.asarray(X)).get(), 3 * (A @ X) ** 2 @ A)


def long_chain(x, y):
    for _ in range(4):
        x = np.tanh(x - np.mean(x)) + y
    return np.sum(x * x)


def test_a_program_follows_its_arguments_to_new_addresses(cp):
    points = [np.random.default_rng(seed).normal(size=(2, 3001)) for seed in range(4)]
    prepared = ad.prepare(ad.evaluate, long_chain, GPU, *cp.asarray(points[0]))
    results = [prepared(*cp.asarray(point)) for point in points]
    assert_close([result.get() for result in results], [long_chain(*point) for point in points])


def test_more_arrays_than_one_kernel_takes(cp):
    x = [cp.full(2, float(i)) for i in range(600)]
    doubled = ad.prepare(ad.evaluate, lambda x: [2 * leaf for leaf in x], GPU, x)(x)
    assert cp.stack(doubled).get().tolist() == [[2 * i] * 2 for i in range(600)]


def test_the_examples_of_the_manual(cp):
    page = (Path(__file__).parents[2] / "docs" / "gpu.md").read_text()
    blocks = re.findall(r"^```(?:python|\{\.python \.gpu\})\n(.*?)^```", page, re.S | re.M)
    assert len(blocks) >= 3
    namespace = {}
    for block in blocks:
        exec(block, namespace)
