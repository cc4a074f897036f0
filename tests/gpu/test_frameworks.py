"""JAX and PyTorch on a real GPU, and CuPy arrays on their way to them. The stand-in cannot run these."""

import os

import numpy as np
import pytest

import adinterface as ad
from adinterface._selectors import resolve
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
