"""Large stacks of matrices on JAX, whose threads would otherwise wait for one another."""

import os
import subprocess
import sys

import numpy as np
import pytest
from numpy import linalg

import adinterface as ad
from support import assert_close

MANY_SOLVES = """
import numpy as np
import adinterface as ad

stacks = list(np.random.default_rng(0).random((12, 4, 72, 72)) + 72 * np.eye(72))
slopes = ad.prepare(ad.gradient, lambda x: sum(np.linalg.inv(a).sum() for a in x), ad.AutoJAX(), stacks)
for _ in range(50):
    found = np.stack(slopes(stacks))
inverses = np.linalg.inv(stacks).mT
np.testing.assert_allclose(found, -inverses @ np.ones((72, 72)) @ inverses, 1e-9)
"""


def test_independent_stacks_finish_on_two_threads():
    subprocess.run(
        [sys.executable, "-c", MANY_SOLVES], env={**os.environ, "PJRT_NPROC": "2"}, timeout=120, check=True
    )


@pytest.mark.parametrize(
    "function",
    [linalg.cholesky, linalg.det, linalg.eigvalsh, linalg.svdvals, lambda a: linalg.solve(a, a[0, 0, :, :2])],
)
def test_a_stack_with_two_leading_axes(function):
    factors, direction = np.random.default_rng(0).normal(size=(2, 3, 40, 5, 5))
    a, direction = factors @ factors.mT / 5 + np.eye(5), direction + direction.mT

    def f(a):
        return np.sum(np.sin(function(a) / 9))

    value, slope = ad.prepare(ad.value_and_gradient, f, ad.AutoJAX(), a)(a)
    assert_close(value, f(a))
    difference = (f(a + 1e-6 * direction) - f(a - 1e-6 * direction)) / 2e-6
    np.testing.assert_allclose(np.vdot(slope, direction), difference, 1e-6)
