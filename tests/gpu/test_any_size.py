"""From a program's second size on, the GPU's kernels read their sizes from a table."""

import numpy as np
import pytest

import adinterface as ad

pytestmark = pytest.mark.gpu

X = np.array([0.5, 0.3, 0.2])


def test_a_new_length_of_a_known_range_compiles_nothing(cp, monkeypatch):
    from adinterface_native.gpu import modules

    texts, compiled = [], modules._compiled
    monkeypatch.setattr(modules, "_compiled", lambda text: texts.append(text) or compiled(text))
    p = ad.prepare(ad.gradient, lambda x, t: np.mean((x[0] * np.exp(-x[1] * t) + x[2]) ** 2), ad.AutoCuPy())
    for n, count in (20, 1), (31, 2), (300, 2), (1000, 2), (77, 2), (1500, 3), (4001, 3):
        t = np.linspace(0, 1, n)
        decay = np.exp(-X[1] * t)
        residual = 2 * (X[0] * decay + X[2]) / n
        np.testing.assert_allclose(
            p(X, t), [residual @ decay, -X[0] * residual @ (t * decay), residual.sum()]
        )
        assert p.info.compiled and len(texts) == count, n


def mixed(x, t):
    rows = np.exp(t[:, None] * x)
    shares = rows / rows.sum(axis=1, keepdims=True)
    levels = ad.scan(lambda level, item: (np.tanh(level * x + item), level), x, t)[1]
    picked = x[(t * 2.99).astype(int)]
    return np.mean(shares * levels) + np.max(t * x[0]) + np.sum(np.diff(picked * t) ** 2)


def test_the_kernels_for_any_size_agree_with_plain_f(cp):
    p = ad.prepare(ad.value_and_gradient, mixed, ad.AutoCuPy())
    for n in 20, 27, 45, 3:
        t = np.random.default_rng(n).random(n)
        value, gradient = p(X, t)
        differences = [(mixed(X + h, t) - mixed(X - h, t)) / 2e-6 for h in 1e-6 * np.eye(3)]
        assert p.info.compiled
        np.testing.assert_allclose(value, mixed(X, t), 1e-12)
        np.testing.assert_allclose(gradient, differences, 1e-6)
