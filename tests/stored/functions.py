"""What the stored samples refer to by name."""

import numpy as np

from adinterface_testsuite import layers


def cubes(x):
    return np.sum(x**3)


def cubes_pullback(x, y, dy):
    return 3 * x**2 * dy


def cubes_pushforward(x, y, dx):
    return np.sum(3 * x**2 * dx)


def jax_cubes(x):
    return (x**3).sum()


def fill_squares(y, x):
    y[:] = x**2


DATA = np.linspace(-1, 1, 8, dtype=np.float32).reshape(4, 2)


def objective(model, params, state, data):
    y, state = layers.apply(model, data, params, state)
    return np.mean(y**2), state, {}


def cube_residual(u, x):
    return u**3 - x


def cube_root(x):
    return np.cbrt(x)
