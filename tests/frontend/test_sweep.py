"""A quick part of the sweep over the public functions of NumPy and SciPy."""

import collections
import random

import numpy as np
import pytest

from frontend import sweep

# Each of these has crashed, or given a wrong number.
KNOWN = [
    "numpy.polynomial.polynomial.polyvalfromroots",
    "scipy.linalg.circulant",
    "scipy.spatial.distance.squareform",
    "scipy.special.erf",
]


@pytest.mark.parametrize("array_api", [False, True])
def test_each_function_is_right_or_names_a_remedy(array_api):
    names = [name for name in sweep.all_names() if name.startswith("scipy") or not array_api]
    names = sorted({*KNOWN, *random.Random(array_api).sample(names, 40 if array_api else 80)})
    rows = list(sweep.sweep(names, 0, array_api))
    assert [row for row in rows if row[2] in sweep.FAULTS] == []
    counts = collections.Counter(row[2] for row in rows)
    assert counts["right"] > 20 and counts["refused"] > 20


def _failing_if_traced(x):
    if type(x) is not np.ndarray:
        raise RuntimeError
    return x


@pytest.mark.parametrize(
    ("function", "verdict"),
    [
        (lambda x: x + hasattr(x, "__array_wrap__"), "wrong"),
        (lambda x: np.array([float(str(item)) for item in x]), "wrong"),
        (_failing_if_traced, "no remedy"),
    ],
)
def test_the_judge_finds_a_fault(function, verdict):
    assert sweep.judge(function, "v", np.random.default_rng(0), False)[0] == verdict
