"""Compiled factorisations of small matrices, which bypass NumPy, against NumPy."""

import numpy as np
import pytest

import adinterface as ad
from adinterface import ops
from support import assert_close

NATIVE = ad.AutoNumPy()


def compiled(f, x):
    prepared = ad.prepare(ad.evaluate, f, NATIVE, np.ones_like(x) + np.eye(x.shape[-1], dtype=x.dtype))
    assert prepared.info.compiled
    return prepared(x)


def layouts(x):
    return [
        x,
        x[0, 0],
        x[1].mT,
        x[:, ::-1],
        x[:, :1],
        x[:, 0, ::-1, ::-1],
        np.broadcast_to(x[0, 1], x[0].shape),
    ]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [1, 3, 16, 17])
def test_every_layout(dtype, size):
    x = np.random.default_rng(0).normal(size=(2, 3, size, size)).astype(dtype)

    def f(x):
        results = []
        for a in layouts(x):
            results += [np.linalg.solve(a, a[..., ::2] + 1), *np.linalg.slogdet(a), np.linalg.det(a)]
        for a in layouts(x @ x.mT + size * np.eye(size, dtype=dtype)):
            results += [np.linalg.cholesky(a)]
            results += [ops.solve_triangular(a, a[..., ::2], lower=lower) for lower in (True, False)]
        return results

    for actual, right in zip(compiled(f, x), f(x), strict=True):
        assert actual.dtype == dtype
        assert_close(actual, right, rtol=50 * np.finfo(dtype).eps, atol=50 * np.finfo(dtype).eps)


def test_a_singular_matrix_in_a_stack():
    x = np.array([[[0.0, 2.0], [3.0, 1.0]], [[1.0, 2.0], [2.0, 4.0]]])
    (signs, logarithms), determinants = compiled(lambda x: (np.linalg.slogdet(x), np.linalg.det(x)), x)
    assert signs.tolist() == [-1, 0]
    assert_close(logarithms, [np.log(6), -np.inf])
    assert_close(determinants, [-6.0, 0.0])
    for f in np.linalg.inv, np.linalg.cholesky, lambda x: ops.solve_triangular(x, x):
        with pytest.raises(np.linalg.LinAlgError):
            compiled(f, x)


def test_numpy_is_not_called(monkeypatch):
    x = np.array([[2.0, 1.0], [1.0, 2.0]])
    prepared = ad.prepare(ad.gradient, lambda x: np.linalg.slogdet(x)[1], NATIVE, x)
    for name in "solve", "slogdet":
        monkeypatch.delattr(np.linalg, name)
    assert_close(prepared(x), np.array([[2, -1], [-1, 2]]) / 3)
