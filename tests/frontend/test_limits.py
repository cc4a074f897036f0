"""What the manual lists as silent, as refused and as uncompiled, claim by claim."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided, sliding_window_view

import adinterface as ad
from support import assert_close

X = np.array([1.5, 2.0])
NATIVE = ad.AutoNumPy()


def stored_as_an_integer(x):
    counts = np.zeros_like(x, int)
    counts[0] = x[0]
    return 1.0 * counts.sum()


def bisection(x):
    low, high = 0.0, 2.0
    for _ in range(10):
        middle = (low + high) / 2
        low, high = (middle, high) if middle**2 < x[0] else (low, middle)
    return low


@pytest.mark.parametrize("f", [stored_as_an_integer, lambda x: float(str(x[0])), bisection])
def test_a_derivative_that_is_zero(f):
    value, slope = ad.value_and_gradient(f, NATIVE, X)
    assert value == f(X) and not slope.any()


def test_ties_and_lists():
    def weighted(pair):
        return np.sum(pair[0] + 10 * pair[1])

    assert_close(ad.gradient(weighted, NATIVE, (X, X)), [[11, 11], [11, 11]])
    assert ad.gradient(lambda x: x[0] * (2 * x)[3], NATIVE, [3, 2.0]) == [None, 3.0]


@pytest.mark.parametrize(
    "ask",
    [
        lambda x: (x[0] > 0) is np.True_,
        lambda x: hasattr(x, "__array_wrap__"),
    ],
)
def test_only_a_comparison_notices_a_question_about_identity(ask):
    def f(x):
        return x[0] * ask(x)

    assert not ad.gradient(f, NATIVE, X).any()
    with pytest.warns(ad.ConsistencyWarning):
        ad.prepare(ad.gradient, f, ad.AutoAutograd(), X)


@pytest.mark.parametrize(
    "write",
    [
        "np.zeros(2)[0] = x[0]",
        "np.add(x, 1, out=np.zeros(2))",
        "x.shape = 2, 1",
        "x.resize(3)",
        "x.flags.writeable = False",
        "np.asarray(x)[0] = 0",
        "np.nditer(x, ['refs_ok'], [['readwrite']])",
        "as_strided(x, (2,), x.strides)[0] = 0",
        "sliding_window_view(x, 2, writeable=True)[0] = 0",
    ],
)
def test_a_write_that_is_refused(write):
    def f(x):
        exec(write, {"np": np, "as_strided": as_strided, "sliding_window_view": sliding_window_view, "x": x})
        return x.sum()

    with pytest.raises((ad.TraceError, ValueError)) as caught:
        ad.gradient(f, NATIVE, X)
    assert caught.type is ad.TraceError or caught.value.__notes__


@pytest.mark.parametrize(
    ("slow", "quick"),
    [
        (lambda x: x[0] * round(x[1]), lambda x: x[0] * np.round(x[1])),
        (lambda x: np.trim_zeros(x * (x > 1.7)).sum(), lambda x: np.sum(x, where=x > 1.7)),
    ],
)
def test_code_that_needs_values_and_its_remedy(slow, quick):
    with pytest.warns(ad.PerformanceWarning):
        uncompiled = ad.prepare(ad.gradient, slow, NATIVE, X)
    assert_close(ad.prepare(ad.gradient, quick, NATIVE, X)(X), uncompiled(X))
