import jax.numpy as jnp
import numpy as np
import pytest

import adinterface as ad
from frameworks import torch
from support import assert_close


def total(p):
    return sum(leaf.sum() for leaf in p.values())


def test_one_array_at_two_places_is_one_parameter(run):
    s = np.array([1.0, 2.0])
    g = run(ad.gradient, total, {"a": s, "b": s, "c": s.copy()})
    assert g["a"] is g["b"]
    assert_close(g["a"], [2.0, 2.0])
    assert_close(g["c"], [1.0, 1.0])


def test_tensors_are_tied_and_jax_arrays_are_not():
    s = torch.tensor([1.0, 2.0])
    g = ad.gradient(total, ad.AutoTorch(), {"a": s, "b": s, "c": s.clone()})
    assert g["a"] is g["b"] and g["a"].tolist() == [2, 2] and g["c"].tolist() == [1, 1]
    x = dict.fromkeys("ab", jnp.ones(2))
    for g in ad.gradient(total, ad.AutoJAX(), x), ad.prepare(ad.gradient, total, ad.AutoJAX(), x)(x):
        assert g["a"].tolist() == g["b"].tolist() == [1, 1]


def test_numbers_views_and_constants_are_never_tied(run):
    s, number, scalar = np.array([1.0, 2.0]), 3.0, np.float64(3.0)

    def f(p, c):
        return np.sum(p[0] * c + 10 * p[1]) + p[2] + 2 * p[3] + p[4] + 2 * p[5]

    g = run(ad.gradient, f, (s, s[:], number, number, scalar, scalar), s)
    assert_close(g[0], [1.0, 2.0])
    assert_close(g[1], [10.0, 10.0])
    assert g[2:] == (1, 2, 1, 2)


def test_a_write_through_one_place_shows_at_the_other(run):
    def f(p):
        p[0][0] = 0.0
        return np.sum(p[1] ** 2)

    s = np.array([1.0, 2.0])
    assert_close(run(ad.gradient, f, [s, s])[0], [0.0, 4.0])
    assert_close(s, [1.0, 2.0])


def test_tangents_at_tied_places_must_be_equal(run):
    def f(p):
        return np.sum(p[0] * p[1])

    s, v = np.array([1.0, 2.0]), np.array([1.0, 10.0])
    assert run(ad.pushforward, f, (s, s), (v, v.copy())) == 42
    with pytest.raises(ad.StructureError, match=r"dx\[0\] and dx\[1\] differ"):
        run(ad.pushforward, f, (s, s), (v, 2 * v))


def test_traced_arrays_are_tied_as_the_arrays_they_stand_for(run, engine):
    def f(x):
        inner = ad.gradient(lambda p: np.sum(p[0] * p[1]), engine, (x, x))
        return np.sum(inner[0])

    assert_close(run(ad.gradient, f, np.array([1.0, 2.0])), [2.0, 2.0])
    assert run(ad.gradient, f, 3.0) == 1
