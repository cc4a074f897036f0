"""Loops over products of slices, which are prepared as one product."""

import numpy as np
import pytest

import adinterface as ad
from adinterface_native.compile.loops import Product, all_steps
from native.plans import NATIVE
from support import assert_close

N = 18


def triangle(a, b):
    return [a[:, i] @ b[:, i:] for i in range(N)]


def by_elements(a, b):
    return [np.dot(a[i, 3:], b.T[j, 1:-2]) for i in range(2, 12) for j in range(5, 14)]


def by_rows(a, b):
    return [a[i] @ b[0] ** 2 for i in range(N)] + [b[:i] @ a[i] for i in range(N)]


def shared_vector(a, b):
    v = np.sin(b[:, 1])
    return [v @ a[:, j] for j in range(N)] + [a.T[j : j + 2] @ v for j in range(N - 1)]


def in_a_stack(a, b):
    cube = np.stack([a, b], 1)
    return [cube[i, 1][None] @ cube[:, 0].T[:, : i + 1] for i in range(N)]


def strided(a, b):
    return [a[::2, i] @ b[1::2, i:] for i in range(N)] + [a[i, :i] @ b[:i, i] for i in range(N)]


def rewritten(a, b):
    for i in range(1, N):
        a[:, i] = a[:, i - 1] @ b / 9
    return [a]


def diagonal(a, b):
    return [a[i] @ b[:, i] for i in range(N)]


def total(x, parts):
    return sum(np.sum(np.sin(part * (1 + i / 7))) for i, part in enumerate(parts(x[0] * 1, x[1])))


@pytest.mark.parametrize(
    "parts", [triangle, by_elements, by_rows, shared_vector, in_a_stack, strided, rewritten, diagonal]
)
def test_values_and_gradients(parts):
    x, direction = np.random.default_rng(0).random((2, 2, N, N))
    value, gradient = ad.prepare(ad.value_and_gradient, total, NATIVE, x, parts)(x, parts)
    assert_close(value, total(x, parts), rtol=1e-11)
    assert_close(np.sum(gradient * direction), total(x + 1e-30j * direction, parts).imag / 1e-30, rtol=1e-10)


def test_a_triangle_is_one_product_and_two_backwards(plans):
    x = np.random.default_rng(0).random((2, 200, N))
    ad.prepare(ad.gradient, total, NATIVE, x, triangle)
    steps = plans[0].steps
    assert sum(type(step) is Product for step in steps) == 3
    assert not any(type(s) is Product for step in steps for block in step.blocks for s in all_steps(block))


def test_what_no_turn_asks_for_takes_no_part():
    def f(a, b):
        return sum(np.sum(a[:, i] @ b[:, i:]) for i in range(N))

    a, b = np.ones((2, 5, N))
    b[2, 0] = np.nan
    expected = np.tile(N - np.arange(N, dtype=float), (5, 1))
    expected[2, 0] = np.nan
    np.testing.assert_equal(ad.prepare(ad.gradient, f, NATIVE, a, np.ones_like(b))(a, b), expected)
