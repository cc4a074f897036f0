"""JAX and PyTorch on a real GPU, and CuPy arrays on their way to them. The stand-in cannot run these."""

import os

import numpy as np
import pytest

import adinterface as ad
from adinterface._core.selectors import resolve
from support import assert_close

pytestmark = pytest.mark.gpu

X = np.array([0.5, -1.0, 2.0])


@pytest.fixture(params=["jax", "torch"])
def name(request, cp):
    # JAX would otherwise take most of the GPU's memory from the other two.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    return request.param


def cubes(x):
    return np.sum(x**3)


@pytest.mark.parametrize("prepare", [False, True])
def test_cupy_and_numpy_arrays_come_back_as_they_went(cp, name, prepare):
    def gradient(backend, x):
        return ad.prepare(ad.gradient, cubes, backend, x)(x) if prepare else ad.gradient(cubes, backend, x)

    result = gradient(ad.backend(name), cp.asarray(X)[::-1])
    assert type(result) is cp.ndarray
    assert_close(result.get(), 3 * X[::-1] ** 2)
    result = gradient(ad.backend(name, device="gpu"), X)
    assert type(result) is np.ndarray
    assert_close(result, 3 * X**2)


def test_dlpack_makes_no_copy(cp, name):
    x = cp.asarray(X)
    value = resolve(ad.backend(name), f"gpu:{x.device.id}").asarray(x)
    assert (value.data_ptr() if name == "torch" else value.unsafe_buffer_pointer()) == x.data.ptr


def test_their_arrays_reach_the_native_engine(cp, name):
    x = resolve(ad.backend(name), "gpu:0").asarray(cp.asarray(X.astype(np.float32)))
    result = ad.gradient(cubes, ad.AutoCuPy(), x)
    assert type(result) is type(x)
    assert_close(cp.from_dlpack(result).get(), 3 * X**2)


def test_leaves_on_the_host_and_on_the_gpu_are_refused(cp, name):
    with pytest.raises(ad.StructureError, match="one device"):
        ad.gradient(lambda x: cubes(x[0] + x[1]), ad.backend(name), (cp.asarray(X), X))


@pytest.mark.parametrize("owner", ["cupy", "torch"])
@pytest.mark.parametrize("prepare", [False, True])
def test_a_slice_that_starts_inside_an_allocation(cp, name, owner, prepare):
    x = cp.arange(1.0, 10.0, dtype=np.float32)
    x = (x if owner == "cupy" else resolve(ad.AutoTorch(), "gpu:0").asarray(x))[1:]
    f, backend = ad.portable(cubes), ad.backend(name)
    result = ad.prepare(ad.gradient, f, backend, x)(x) if prepare else ad.gradient(f, backend, x)
    assert result.tolist() == (3 * np.arange(2.0, 10.0) ** 2).tolist()


def test_results_outlive_the_frameworks_own_buffers(cp, name):
    prepared = ad.prepare(ad.gradient, cubes, ad.backend(name), cp.ones(2**22))
    busy = cp.ones((2048, 2048))
    points = [cp.full(2**22, float(i)) for i in range(12)]
    cp.cuda.Device().synchronize()
    with cp.cuda.Stream(non_blocking=True):
        results = []
        for x in points:
            results.append(prepared(x))
            busy @ busy
        assert [(r.min().item(), r.max().item()) for r in results] == [(3 * i * i,) * 2 for i in range(12)]


def test_a_product_of_integers(cp, name):
    a = np.arange(6).reshape(2, 3) * 2**29 + 1
    result = ad.evaluate(lambda x, a: (x, a @ a.T), ad.backend(name), cp.ones(1), cp.asarray(a))[1]
    assert result.tolist() == (a @ a.T).tolist()


@pytest.mark.parametrize("function", [ad.ops.conv, ad.ops.conv_transpose])
def test_a_float32_convolution_keeps_all_its_bits(cp, name, function):
    rng = np.random.default_rng(0)
    x = [rng.normal(size=shape).astype(np.float32) for shape in [(8, 32, 16, 16), (32, 32, 3, 3)]]

    def f(x):
        return np.sum(function(*x) ** 2)

    wide, narrow = [a.astype(float) for a in x], [cp.asarray(a) for a in x]
    right = [*ad.gradient(f, ad.AutoNumPy(), wide), *ad.hvp(f, ad.AutoNumPy(), wide, wide)]
    found = [*ad.gradient(f, ad.backend(name), narrow), *ad.hvp(f, ad.backend(name), narrow, narrow)]
    for actual, expected in zip(found, right, strict=True):
        assert np.linalg.norm(actual.get() - expected) < 1e-5 * np.linalg.norm(expected)
