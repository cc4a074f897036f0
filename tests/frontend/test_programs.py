"""Whole programs: random ones, and an ODE solve written with loops."""

import re

import numpy as np
import pytest

import adinterface as ad
from frontend.programs import as_function, random_program, starting_point
from support import assert_close, numerical_gradient

SEEDS = 14, 18, 19


def total(variables):
    return sum(
        np.sum(np.real(v * (1 - 0.5j)) * np.cos(np.arange(v.size)).reshape(v.shape)) for v in variables
    )


def check_program(seed, run):
    """Whether the program ran; one that depends on a layout which is not known is refused."""
    rng = np.random.default_rng(seed)
    x, k = starting_point(rng)
    program = as_function(lines := random_program(rng, x, k, 14))

    def f(x, k):
        variables = program(x, k)
        return total(variables), variables

    try:
        slopes, variables = run(ad.gradient, f, x, k, has_aux=True)
        tolerance = 1e-4 if x[2].itemsize == 4 else 1e-7
        for actual, expected in zip(variables, program(x, k), strict=True):
            assert actual.dtype == expected.dtype.newbyteorder("=")
            assert_close(actual, expected, tolerance, tolerance)
        wide = [item.astype(float) for item in x]
        for _ in range(2):
            moves = [np.full_like(item, rng.normal(size=item.shape)) for item in wide]
            expected = numerical_gradient(
                lambda t, moves=moves: f([a + t * b for a, b in zip(wide, moves, strict=True)], k)[0], 0.0
            )
            assert_close(sum(map(np.vdot, slopes, moves)), expected, 10 * tolerance, 10 * tolerance)
    except Exception as error:
        if isinstance(error, ad.TraceError) and re.search("depends on (its|a memory) layout", str(error)):
            return False
        error.add_note("\n".join([f"seed {seed}:", *lines]))
        raise
    return True


def test_random_programs(run):
    assert all(check_program(seed, run) for seed in SEEDS)


def test_many_random_programs_on_the_native_engine():
    def run(op, f, *args, **options):
        return op(f, ad.AutoNumPy(), *args, **options)

    assert sum(check_program(seed, run) for seed in range(100, 220)) >= 95


def test_many_random_programs_with_traced_constants():
    def run(op, f, *args, **options):
        return ad.prepare(op, f, ad.AutoAutograd(), *args, **options)(*args)

    assert sum(check_program(seed, run) for seed in range(300, 315)) >= 11


def test_the_programs_have_traced_indices_and_unusual_storage():
    arrays, text = [], ""
    for seed in SEEDS:
        x, k = starting_point(rng := np.random.default_rng(seed))
        arrays, text = [*arrays, *x, k], text + "".join(random_program(rng, x, k, 14))
    assert "k[" in text and "np.arg" in text
    assert any(map(np.isfortran, arrays)) and not all(array.dtype.isnative for array in arrays)


SIZES = [(10, 2), (5, 10), (2, 5)]


def rates(u, layers):
    h = u
    for w, b in layers[:-1]:
        h = np.tanh(w @ h + b)
    learned = layers[-1][0] @ h + layers[-1][1]
    du = np.zeros_like(u)
    for i, decay in enumerate([0.3, 0.8]):
        du[i] = -decay * u[i] + learned[i]
    return du


def misfit(point):
    u, layers = point
    h, loss = 0.1, 0.0
    for step in range(3):
        k1 = rates(u, layers)
        k2 = rates(u + h / 2 * k1, layers)
        k3 = rates(u + h / 2 * k2, layers)
        k4 = rates(u + h * k3, layers)
        u = u + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        loss += np.sum((u - np.cos(step)) ** 2)
    return loss


@pytest.fixture(scope="module")
def ode():
    rng = np.random.default_rng(0)
    point = np.array([1.0, -0.5]), [(rng.normal(size=size) / 2, rng.normal(size=size[0])) for size in SIZES]
    vector, unravel = ad.tree.ravel(point)
    return point, numerical_gradient(lambda v: misfit(unravel(v)), vector)


def test_rk4_in_the_state_and_the_parameters(run, ode):
    point, expected = ode
    value, slope = run(ad.value_and_gradient, misfit, point)
    assert_close(value, misfit(point))
    assert_close(ad.tree.ravel(slope)[0], expected)
