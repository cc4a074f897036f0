"""Kernels with several results, lanes, masks, scatters and complex parts, against plain `f`."""

import numpy as np
import pytest

import adinterface as ad
from adinterface import ops
from native import fusible
from sampling import seeds
from support import assert_close

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("seed", seeds(len(fusible.STAGES)))
def test_a_random_program_agrees_with_plain_f(cp, seed, monkeypatch):
    f, x, direction = fusible.program(seed)
    monkeypatch.setattr("adinterface_native.compile.fusion.LARGE", 1024)
    prepared = ad.prepare(ad.value_and_gradient, f, ad.AutoCuPy(), x)
    value, gradient = prepared(x)
    assert prepared.info.compiled
    assert_close(value, f(x), rtol=1e-10)
    assert_close(np.sum(gradient * direction), fusible.slope(f, x, direction), rtol=1e-5)
    assert_close(gradient, ad.gradient(f, ad.AutoNumPy(), x), rtol=1e-9, atol=1e-11)


def test_loops_over_the_same_rows_share_a_kernel(cp, monkeypatch):
    from adinterface_native.gpu import launches

    def f(x, bias):
        weights = ops.softmax(x + bias)
        centred = weights - np.mean(weights, axis=-1, keepdims=True)
        # Each of these reads other rows than its own.
        return centred / np.sum(centred**2, axis=-1, keepdims=True)[::-1] + centred[:, ::-1]

    grids, launch = [], launches._OneBlock.launch
    monkeypatch.setattr(launches._OneBlock, "launch", lambda *args: grids.append(launch(*args)) or grids[-1])
    x, other, bias = (np.random.default_rng(i).normal(size=(2, 130, 260)) for i in range(3))
    prepared = ad.prepare(ad.evaluate, f, ad.AutoCuPy(), other, bias[0])
    assert_close(prepared(x, bias[0]), f(x, bias[0]), rtol=1e-9, atol=1e-11)
    assert [launch.grid for launch in grids] == [2 * 130]


def test_one_kernel_with_many_reductions_fits_in_shared_memory(cp):
    def f(x):
        return [np.sum(x[:size]) for size in range(20, 50)]

    x = np.sin(np.arange(50.0))
    prepared = ad.prepare(ad.evaluate, f, ad.AutoCuPy(), x + 1)
    assert prepared.info.compiled
    assert_close(prepared(x), f(x), rtol=1e-12, atol=1e-13)
