"""Arrays that are updated in large parts, again and again."""

import random

import numpy as np
import pytest

import adinterface as ad
from adinterface_native.compile.loops import For
from native.plans import NATIVE, work
from support import assert_close


def plain_scan(step, state, length):
    for _ in range(length):
        state = step(state, None)[0]
    return state, None


def slope_along(f, x, direction, *constants):
    """By a complex step, which has no rounding error to speak of."""
    return f(x + 1e-30j * direction, *constants).imag / 1e-30


def random_stencil(seed, shape, length):
    def f(x, scan):
        def step(state, _):
            choose, arrays = random.Random(seed), list(state)
            for _ in range(4):
                sizes = [n - choose.choice([0, 1, 2, 2]) for n in shape]
                target, a, b = (
                    tuple(
                        slice(at := choose.randint(0, n - size), at + size)
                        for n, size in zip(shape, sizes, strict=True)
                    )
                    for _ in range(3)
                )
                u, v, w = (choose.choice(arrays) for _ in range(3))
                kind = choose.randrange(4)
                if kind == 0:
                    u[target] += 0.3 * (v[a] - w[b])
                elif kind == 1:
                    u[target] = np.sin(v[a]) * w[b] + 0.5
                elif kind == 2:
                    changed = u.copy()
                    changed[target] = 0.25
                    arrays[choose.randrange(2)] = changed * np.cos(v)
                else:
                    u[target] = v[a]
            return tuple(arrays), None

        u, v = scan(step, (x[0] * 1, x[1] * 1), length=length)[0]
        return np.sum(u * x[1] + np.sin(v))

    return f


@pytest.mark.parametrize("seed", range(9))
def test_random_stencils(seed):
    shape = [(300,), (13, 21), (6, 5, 11)][seed % 3]
    f, (x, direction) = (
        random_stencil(seed, shape, 4 + seed % 2),
        np.random.default_rng(0).random((2, 2, *shape)),
    )
    value, gradient = ad.prepare(ad.value_and_gradient, f, NATIVE, x, ad.scan)(x, ad.scan)
    assert_close(value, f(x, plain_scan), rtol=1e-12)
    assert_close(np.sum(gradient * direction), slope_along(f, x, direction, plain_scan), rtol=1e-10)


def test_a_step_in_place_is_one_pass_each_way(plans):
    def f(u, scan):
        def step(u, _):
            u[1:-1] += 0.25 * (u[:-2] - 2 * u[1:-1] + u[2:])
            return u, None

        return np.sum(scan(step, u * 1, length=21)[0] ** 2)

    x, direction = np.random.default_rng(0).random((2, 500))
    gradient = ad.prepare(ad.gradient, f, NATIVE, x, ad.scan)(x, ad.scan)
    assert_close(gradient @ direction, slope_along(f, x, direction, plain_scan), rtol=1e-12)
    assert work([step for step in plans[0].steps if type(step) is For]) <= (2 * 21 + 2) * x.size
