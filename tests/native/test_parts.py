"""Reads and writes of small parts of a large array: their derivatives, and that they cost only the part."""

import numpy as np
import pytest

import adinterface as ad
from adinterface.extend import PRIMITIVES
from adinterface_native import _backend
from native.plans import NATIVE, work
from support import assert_close, numerical_gradient

SIZE, TURNS = 60, 40
ENDS = np.stack([np.arange(TURNS), (np.arange(TURNS) * 7) % 9], 1)


def through_index_arrays(x, ends):
    table = np.zeros_like(x, shape=(SIZE, SIZE))
    for i, pair in enumerate(ends):
        table[np.ix_(pair, pair)] += x[i % 3] * np.array([[1.0, -1.0], [-2.0, 1.0]])
        table[pair, 5] = np.sin(table[3, pair]) * x[1]
        np.add.at(table, pair, table[i] * x[2] / 9)
    return np.sum(np.sin(table))


def through_growing_slices(x, ends):
    table = np.zeros_like(x, shape=(SIZE, SIZE)) + x[0]
    for i in range(1, TURNS):
        table[i, :i] = np.sin(table[i - 1, :i] * x[1] + table[:i, 0] @ table[1, :i] / SIZE) * x[2]
    return np.sum(table**2)


def through_traced_integers(x, ends):
    def step(table, pair):
        table[pair[0], 2:6] = np.sin(table[3:7, pair[1]] + x[1]) * x[2]
        return table, None

    return np.sum(ad.scan(step, np.zeros_like(x, shape=(SIZE, SIZE)) + x[0], ends)[0] ** 2)


PROGRAMS = through_index_arrays, through_growing_slices, through_traced_integers
X, V = np.array([0.3, -0.8, 0.6]), np.array([1.0, 0.5, -2.0])


@pytest.fixture
def passes(monkeypatch):
    """The primitives that have made a new array as large as the table, on NumPy's arrays."""
    seen = []
    for primitive in PRIMITIVES.values():

        def counted(*args, kernel=primitive.numpy, name=primitive.name, **params):
            y = kernel(*args, **params)
            seen.extend([name] * (np.size(y) >= SIZE**2 and y.base is None))
            return y

        monkeypatch.setitem(vars(primitive), "numpy", counted)
    return seen


@pytest.mark.parametrize("f", PROGRAMS)
def test_the_tape(f, passes, monkeypatch):
    monkeypatch.setattr(_backend, "_WORTH_COMPILING", 0)  # As for a scan of many more steps.
    gradient, product = ad.gradient(f, NATIVE, X, ENDS), ad.hvp(f, NATIVE, X, V, ENDS)
    assert len(passes) < 50, passes
    assert_close(gradient, numerical_gradient(lambda x: f(x, ENDS), X), rtol=1e-6)
    assert_close(product, numerical_gradient(lambda x: ad.gradient(f, NATIVE, x, ENDS) @ V, X), rtol=1e-6)


@pytest.mark.parametrize("f", PROGRAMS)
def test_compiled(f, plans):
    product = ad.prepare(ad.hvp, f, NATIVE, X, V, ENDS)(X, V, ENDS)
    assert_close(product, ad.hvp(f, NATIVE, X, V, ENDS), rtol=1e-9)
    assert work(plans[0].steps) < 50 * SIZE**2


def test_every_version_of_a_reshaped_array_can_still_be_read():
    def f(x):
        y, kept = np.outer(np.tile(x, 10), np.tile(x, 10)).T, []
        for i in range(6):
            y[[i, i, 7], [2, 2, i]] = np.sin(y[[1, i, 3], i])
            np.add.at(y, [i, i], y[i + 1] / 3)
            kept.append(y.copy().reshape(-1) if i % 2 else y.copy())
        return sum(np.sum(np.cos(version.reshape(-1)[:300] * i)) for i, version in enumerate(kept))

    value, gradient = ad.value_and_gradient(f, NATIVE, X)
    assert_close(value, f(X))
    assert_close(gradient, numerical_gradient(f, X), rtol=1e-6)
