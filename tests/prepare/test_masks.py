"""Shapes that depend on values compile: with one program for every mask, or else one for each length."""

import numpy as np
import pytest

import adinterface as ad
from support import numerical_gradient


def rewritten(x):
    x = x.copy()
    for _ in range(3):
        x[x > 0] = np.log(x[x > 0]) + 0.9
        x[x < -0.3] *= x[0, 0]
    return np.sum(x**2)


def power_of_a_parameter(x):
    return np.sum(x[x > 0] ** x[0, 1]) + np.sum(np.sqrt(-x[x < 0] * (2 + x[0, 0])))


def rows(x):
    kept = x[x[:, 0] > 0]
    return np.sum(np.linalg.norm(kept, axis=1)[:, None] * kept[:, 1:] * x[0, 1:]) + kept.prod(axis=0).sum()


def neighbours(x):
    r2 = np.sum((x[:, None] - x) ** 2, axis=-1)
    i, j = np.nonzero(np.triu(r2 < 2, 1))
    d = x[i] - x[j]
    push, forces = d / np.sum(d * d, axis=1, keepdims=True), np.zeros_like(x)
    np.add.at(forces, i, push)
    np.subtract.at(forces, j, push)
    return np.sum(forces**2) + np.sum(np.bincount(i, np.sqrt(r2[i, j]), minlength=len(x)) ** 2)


def written_by_position(x):
    x, at = x.copy(), np.where(x > 0)
    x[at] = np.sqrt(x[at])
    x[x[:, 0] < 0, 1] += 2 * x[x[:, 0] < 0, 2]
    return np.sum(x**3) + np.sum(np.argwhere(x > 0.5)[:, 1])


def in_a_scan(x):
    def step(u, row):
        u[u > 0] = np.sqrt(u[u > 0]) - row[u > 0]
        return u, np.sum(u[u < 0])

    return np.sum(ad.scan(step, x[0], x)[1] ** 2)


def statistics(x):
    top = x[x >= x[0, 0]]
    return top.mean() * top.max() + top.min() + np.where(top > 0.5, top, 0).sum() + np.all(top > 0)


def narrowed(x):
    r = x[x > 0]
    whole = (3 * x).astype(int)
    shells = np.bincount((3 * r[r < 0.9]).astype(int), r[r < 0.9], minlength=3)
    return r @ r + np.dot(r, r**2) + shells @ shells + np.sum(2 ** whole[whole >= 0]) * x[0, 0]


def counted(x):
    return len(x[x > 0]) * np.sum(x**2)


def made_like(x):
    return np.sum(np.ones(x[x > 0].shape)) * x[0, 0]


def in_order(x):
    return np.sum(np.cumsum(x[x > 0]) ** 2) + np.sum(x[:, x[0] > 0] ** 2)


def through_a_view(x):
    kept = x[x[:, 0] > 0]
    column = kept[:, 1]
    kept *= 3
    column += 1
    return np.sum(kept**2) + np.sum(column**3)


def two_masks(x):
    y = np.zeros_like(x)
    y[x > 0] = x[::-1][x[::-1] > 0] ** 2
    return np.sum(y * x) + np.extract(x < 0, x).sum() + np.compress(x[0] > 0, x, axis=1).sum()


def distinct(x):
    values, first, inverse, counts = np.unique(np.round(x), True, True, True)
    kinds = np.unique(x > 0, axis=0, return_counts=True)[1]
    return np.sum(x * counts[inverse]) + x.ravel()[first] @ (values + 2) + kinds[0] * len(kinds)


def binned(x):
    return np.mean(np.bincount((3 * x.ravel() + 3).astype(int), x.ravel()) ** 2)


FOR_ANY_MASK = [rewritten, power_of_a_parameter, rows, neighbours, written_by_position, in_a_scan]
FOR_ANY_MASK += [statistics, narrowed]
FOR_EACH_LENGTH = [counted, made_like, in_order, through_a_view, two_masks, distinct, binned]


def _check(f, engine, count):
    x = np.random.default_rng(1).uniform(-1, 1, (3, 5, 3))
    p = ad.prepare(ad.value_and_gradient, f, engine)
    for point in [x[0], -abs(x[1]), x[2], abs(x[1]), x[0]][:count]:
        y, g = p(point)
        assert np.isclose(y, f(point), rtol=1e-10) and p.info.compiled == (engine.name in ("numpy", "jax"))
        assert np.allclose(g, numerical_gradient(f, point, 1e-7), rtol=1e-5, atol=1e-5)
    return p.info.preparations


@pytest.mark.parametrize("f", FOR_ANY_MASK)
def test_one_program_serves_every_mask(f):
    assert _check(f, ad.AutoNumPy(), 5) == 1


@pytest.mark.parametrize("f", FOR_EACH_LENGTH)
def test_a_length_is_a_decision(f):
    assert _check(f, ad.AutoNumPy(), 3) > 1


@pytest.mark.parametrize("f", [power_of_a_parameter, in_order])
def test_on_every_engine(engine, f):
    _check(f, engine, 2)


@pytest.mark.parametrize("op", [ad.evaluate, ad.jacobian])
def test_a_selection_as_the_result(op):
    p = ad.prepare(op, lambda x: x[x > 0] ** 2, ad.AutoNumPy())
    for x in np.array([[1.0, -2, 3], [-1, 2, 3], [-1, -2, -3], [1, 2, 3]]):
        expected = x[x > 0] ** 2 if op is ad.evaluate else np.diag(2 * x)[x > 0]
        assert np.array_equal(p(x), expected) and p.info.compiled
    assert p.info.preparations == 3


def test_second_derivatives_leave_out_what_is_not_selected():
    p = ad.prepare(ad.hessian, lambda x: np.sum(np.log(x[x > 0])), ad.AutoNumPy())
    assert np.array_equal(p(np.array([0.0, 2.0, -1.0])), np.diag([0, -0.25, 0])) and p.info.compiled


def test_a_long_neighbour_list_is_compiled_again_only_when_it_outgrows_its_room():
    def energy(x):
        i, j = np.nonzero(abs(x[:, None] - x) < 1)
        return np.sum((x[i] - x[j]) ** 2)

    p, rng = ad.prepare(ad.evaluate, energy, ad.AutoNumPy()), np.random.default_rng(0)
    for spread in 30, 25, 40, 0.5, 30:
        x = rng.uniform(0, spread, 70)
        assert np.isclose(p(x), energy(x)) and p.info.compiled
    assert p.info.preparations == 2


def test_numpys_errors_are_raised():
    p = ad.prepare(ad.gradient, lambda x: np.max(x[x > 0]), ad.AutoNumPy(), np.ones(2))
    with pytest.raises(ValueError, match=r"zero-size|empty"):
        p(-np.ones(2))
    p = ad.prepare(ad.gradient, lambda x: np.sum(x[x > 0] * x[x > 1]), ad.AutoNumPy(), np.full(4, 2.0))
    with pytest.raises(ValueError, match="broadcast"):
        p(np.array([0.5, 0.5, 2, 2]))
