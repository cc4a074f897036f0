"""An export, built for Arm and run under QEMU. `make test-platforms` sets that up."""

import numpy as np
import pytest

import adinterface as ad
from exported import Program

pytestmark = pytest.mark.platforms


def test_an_export_gives_the_right_numbers_on_arm(tmp_path):
    def f(x, a):
        for _ in range(100):
            x = 0.99 * x + 0.001
        return x @ np.linalg.solve(a, x) + np.sum(np.sort(x)[:2]) + np.sum(np.abs(np.fft.fft(x)) ** 2)

    p = ad.prepare(ad.gradient, f, ad.AutoNumPy(), np.arange(20.0), np.eye(20))
    program = Program(p, tmp_path, ("aarch64-linux-gnu-gcc", "-O2", "-static"), ["qemu-aarch64"])
    assert (tmp_path / "main").read_bytes()[18] == 183  # ELF's number for AArch64.
    rng, shrunk = np.random.default_rng(0), 0.99**100
    x, a = rng.normal(size=20), rng.normal(size=(20, 20))
    u, inverse = shrunk * x + 0.1 * (1 - shrunk), np.linalg.inv(a)
    status, (gradient,) = program(x, a)
    assert status == 0
    np.testing.assert_allclose(
        gradient, shrunk * ((inverse + inverse.T) @ u + (u <= np.sort(u)[1]) + 40 * u), 1e-10
    )
