"""Kernels with several results, lanes, masks, scatters and complex parts, against plain `f`."""

import os

import numpy as np
import pytest

import adinterface as ad
from native import fusible
from support import assert_close

pytestmark = pytest.mark.gpu

SEEDS = range(*map(int, os.environ.get("ADINTERFACE_FUSION_SEEDS", f"0:{len(fusible.STAGES)}").split(":")))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program_agrees_with_plain_f(cp, seed, monkeypatch):
    f, x, direction = fusible.program(seed)
    monkeypatch.setattr("adinterface_native.compile.fusion.LARGE", 1024)
    prepared = ad.prepare(ad.value_and_gradient, f, ad.AutoCuPy(), x)
    value, gradient = prepared(x)
    assert prepared.info.compiled
    assert_close(value, f(x), rtol=1e-10)
    assert_close(np.sum(gradient * direction), fusible.slope(f, x, direction), rtol=1e-5)
    assert_close(gradient, ad.gradient(f, ad.AutoNumPy(), x), rtol=1e-9, atol=1e-11)
