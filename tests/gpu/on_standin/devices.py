"""The choice among two GPUs, and the reasons for which there is none."""

import sys

import cupy
import numpy as np
import pytest

import adinterface as ad
from adinterface_native.compile.loops import Access, Buffer, Loop, Statement
from adinterface_native.gpu import source, tiling
from gpu.standin import kernels, machine
from gpu.standin.machine import getDevice


def on(device, values):
    with cupy.cuda.Device(device):
        return cupy.asarray(values)


def test_a_call_runs_where_x_lives_and_restores_the_current_device(on_gpu):
    def f(x, weights):
        assert getDevice() == 1
        return np.sum(x * x * weights * np.array([1.0, 2.0]))

    gradient = on_gpu(ad.gradient, f, on(1, [1.0, 2.0]), on(0, [3.0, 3.0]))
    assert (gradient.device.id, gradient.get().tolist()) == (1, [6.0, 24.0])
    assert cupy.cuda.runtime.getDevice() == 0


def test_a_pullback_and_out_work_on_the_other_device():
    x, out = on(1, [1.0, 2.0]), on(1, [0.0, 0.0])
    assert ad.vjp(np.square, ad.AutoCuPy(), x)[1](x).get().tolist() == [2.0, 8.0]
    ad.gradient(lambda x: np.sum(x * x), ad.AutoCuPy(), x, out=out)
    assert out.get().tolist() == [2.0, 4.0]


def device_used(backend, x):
    used = []
    gradient = ad.gradient(lambda x: used.append(getDevice()) or np.sum(x), backend, x)
    assert type(gradient) is type(x)
    assert gradient.device == x.device
    return used[0]


def test_the_selector_then_x_then_the_current_device_decide():
    assert device_used(ad.AutoCuPy(device="gpu:1"), on(0, [1.0])) == 1
    assert device_used(ad.AutoCuPy(device="gpu"), on(1, [1.0])) == 1
    assert device_used(ad.AutoCuPy(), np.ones(1)) == 0
    with cupy.cuda.Device(1):
        assert device_used(ad.AutoCuPy(), np.ones(1)) == 1


def test_leaves_on_two_devices_are_refused():
    with pytest.raises(ad.StructureError, match=r"gpu:0 and .* gpu:1"):
        ad.gradient(lambda x: np.sum(x[0] + x[1]), ad.AutoCuPy(), (on(0, [1.0]), on(1, [1.0])))


def require_refusal(device, cause):
    backend = ad.AutoCuPy(device=device)
    assert not backend.is_available()
    with pytest.raises(ad.BackendUnavailableError, match=cause):
        ad.gradient(lambda x: pytest.fail("f ran"), backend, np.ones(2))


@pytest.mark.parametrize(
    ("driver", "device", "cause"),
    [
        ({"version": 0, "status": 35}, "gpu:2", "no NVIDIA driver"),
        ({"version": 11000, "status": 35}, "gpu:2", "driver is too old"),
        ({"status": 100}, "gpu:2", "sees no GPU"),
        ({"devices": 0}, "gpu:2", "sees no GPU"),
        ({"status": 999}, "gpu:2", "failed to start .CUDA error 999"),
        ({}, "gpu:2", "there is no gpu:2"),
        ({}, "cpu", "only on a GPU"),
    ],
)
def test_each_cause_is_named(monkeypatch, driver, device, cause):
    monkeypatch.setattr(machine, "driver", machine.driver | driver)
    require_refusal(device, cause)


def test_no_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    for name in [name for name in sys.modules if name.startswith("adinterface_native.gpu")]:
        monkeypatch.delitem(sys.modules, name)
    require_refusal("gpu:2", "pip install cupy-cuda13x")


def test_an_array_of_more_than_two_billion_elements_gets_wide_indices():
    dtype, size = np.dtype(np.float32), 3 * 2**30
    read, write = (Access(Buffer(size, dtype), 0, strides) for strides in ((1, 3), (2**30, 1)))
    loop = Loop((3, 2**30), (Statement("load", dtype, (), (0, 0)),), (0,), [read], [write])
    unit = source.KernelModule()
    unit.on_a_grid(source.function(*next(tiling.tiled(loop))), 2)
    assert " int " not in unit.text()
    kernels.check_with_nvrtc([unit.text()])
