"""Prepared sparse Jacobians whose rows each read a few gathered rows of `x`."""

import numpy as np
import pytest

import adinterface as ad
from adinterface._sparsity import operators
from support import assert_close

CAMERAS, POINTS, COUNT = 3, 5, 40


@pytest.fixture
def products(monkeypatch):
    """How many products each compression takes."""
    counts, sweeps = [], operators._sweeps

    def counting(*args):
        counts.append(operators.cost_of(found := sweeps(*args)))
        return found

    monkeypatch.setattr(operators, "_sweeps", counting)
    return counts


def projected(x, camera, point):
    cameras, points = x[: 8 * CAMERAS].reshape(-1, 8), x[8 * CAMERAS : -1].reshape(-1, 3)
    c, p = cameras[camera], points[point]
    return np.sin(c[:, :2] * np.sum(c[:, 2:5] * p, axis=1, keepdims=True)) * np.sum(c[:, 5:], axis=1)[:, None]


def with_a_shared_scale(x, camera, point):
    return projected(x, camera, point) * x[-1]


def with_rows_that_coincide(x, camera, point):
    rows = x[:-1].reshape(-1, 13)
    return np.sum(rows[camera] * np.cos(rows[point % CAMERAS]), axis=1)


def by_differences(f, x, *constants):
    steps = 1e-6 * np.eye(len(x))
    return np.transpose([np.ravel(f(x + h, *constants) - f(x - h, *constants)) / 2e-6 for h in steps])


def arguments(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=8 * CAMERAS + 3 * POINTS + 1)
    return x, rng.integers(CAMERAS, size=COUNT), rng.integers(-POINTS, POINTS, COUNT)


@pytest.mark.parametrize(
    ("f", "count"), [(projected, 2), (with_a_shared_scale, 3), (with_rows_that_coincide, 1)]
)
def test_a_few_pullbacks_do_for_any_indices(products, f, count):
    prepared = ad.prepare(ad.value_and_jacobian, f, ad.AutoSparse(ad.AutoNumPy()), *arguments(0))
    assert prepared.info.compiled
    assert min(products) == count
    for args in (arguments(1)[0], *arguments(0)[1:]), arguments(2):
        value, jacobian = prepared(*args)
        assert_close(value, f(*args), rtol=1e-12)
        assert_close(jacobian.toarray(), by_differences(f, *args), rtol=1e-6, atol=1e-7)
        assert jacobian.nnz == ad.sparsity(ad.jacobian, f, *args).nnz


def test_on_each_engine(engine):
    args = arguments(0)
    found = ad.prepare(ad.jacobian, ad.portable(projected), ad.AutoSparse(engine), *args)(*args)
    assert_close(found.toarray(), by_differences(projected, *args), rtol=1e-6, atol=1e-7)


def test_a_random_draw_is_the_same_in_the_value_and_the_jacobian():
    def f(x, camera, point, rng):
        return projected(x, camera, point) * rng.normal(size=(COUNT, 1))

    args, rng = arguments(0), np.random.default_rng(0)
    prepared = ad.prepare(ad.value_and_jacobian, f, ad.AutoSparse(ad.AutoNumPy()), *args, rng)
    for _ in range(2):
        value, jacobian = prepared(*args, rng)
        noise = np.reshape(value / projected(*args), (-1, 1))
        assert_close(jacobian.toarray(), noise * by_differences(projected, *args), rtol=1e-6, atol=1e-7)


def test_unused_elements_stay_out():
    def f(x, camera):
        rows = x.reshape(-1, 6)[camera]
        return np.sum(np.where(rows > 0, np.sqrt(rows), 0), axis=1)

    x, camera = np.tile([4.0, -1, 0, 1, 0.25, -3], CAMERAS), arguments(0)[1]
    with np.errstate(all="ignore"):
        found = ad.prepare(ad.jacobian, f, ad.AutoSparse(ad.AutoNumPy()), x, camera)(x, camera)
    assert_close(found.toarray(), np.kron(np.eye(CAMERAS)[camera], [0.25, 0, 0, 0.5, 1, 0]))


@pytest.mark.parametrize("mixes", [False, True])
def test_the_pattern_of_a_batch_is_exact_whether_or_not_its_rows_stay_apart(mixes):
    def f(x):
        a, b, shared = x
        y = np.stack([np.sum(a[:, :2] * shared, axis=1), a[:, 2] * b, np.ones(9)], axis=1)
        return y * np.roll(b, 2)[:, None] if mixes else y

    def flat(v):
        return f((v[:27].reshape(9, 3), v[27:36], v[36:]))

    v = np.random.default_rng(0).uniform(1, 2, 38)
    found = ad.sparsity(ad.jacobian, f, (v[:27].reshape(9, 3), v[27:36], v[36:]))
    np.testing.assert_array_equal(found.toarray(), by_differences(flat, v) != 0)
