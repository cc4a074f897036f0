"""Random programs: compiled code against NumPy for the value, and against the tape for the gradient."""

import random
import warnings

import numpy as np
import pytest

import adinterface as ad
from adinterface import ops

NATIVE = ad.AutoNumPy()
UNARY = [
    np.tanh, np.sin, np.cos, np.square, np.abs, np.negative, np.arctan, np.sign, np.floor,
    ops.relu, ops.sigmoid,
    lambda a: np.exp(-a * a), lambda a: np.sqrt(a * a + 1), lambda a: np.log1p(a * a), lambda a: 0.5 * a + 1,
    lambda a: a.astype(np.float32).astype(a.dtype), lambda a: np.real(np.exp(1j * a)),
    lambda a: (a * a + 1) ** -3, lambda a: np.tanh(a) ** 5,
]  # fmt: skip
BINARY = [
    np.add, np.subtract, np.multiply, np.maximum, np.minimum, np.logaddexp,
    lambda a, b: a / (1 + b * b), lambda a, b: np.where(a > b, a, 2 * b),
]  # fmt: skip


def random_key(choose, shape):
    def item(size):
        if size and choose.random() < 0.2:
            return choose.randrange(-size, size)
        ends = [None, None, 1, -1, 2]
        return slice(choose.choice(ends), choose.choice(ends), choose.choice([None, None, None, 2, -1]))

    return tuple(item(size) for size in shape)


def fitting(choose, pool, shape):
    """An array of the pool that broadcasts to `shape`."""

    def fits(a):
        return a.ndim <= len(shape) and all(
            n in (1, m) for n, m in zip(a.shape[::-1], shape[::-1], strict=False)
        )

    return choose.choice([a for a in pool if fits(a)])


def step(choose, pool):
    a = choose.choice(pool[-4:] if choose.random() < 0.6 else pool)
    kind = choose.randrange(14)
    axis = choose.randrange(a.ndim) if a.ndim else None
    if kind < 2 or not a.ndim:
        return choose.choice(UNARY)(a)
    if kind < 5:
        return choose.choice(BINARY)(a, fitting(choose, pool, a.shape))
    if kind == 5:
        return a[random_key(choose, a.shape)]
    if kind == 6:
        return np.transpose(a, choose.sample(range(a.ndim), a.ndim))
    if kind == 7:
        shapes = [(a.size,), a.shape[::-1], (1, *a.shape)[-4:] if a.ndim < 4 else a.shape]
        return a.reshape(choose.choice(shapes + [(2, a.size // 2)] * (a.size % 2 == 0)))
    if kind == 8:
        reduce = choose.choice([np.sum, np.sum, np.max, np.min] if a.size else [np.sum])
        axes = tuple(choose.sample(range(a.ndim), choose.randint(1, a.ndim)))
        return reduce(a, axis=axes, keepdims=choose.random() < 0.5)
    if kind == 9:
        return np.concatenate([np.tanh(a), a][:: choose.choice([1, -1])], axis) if a.size < 3000 else -a
    if kind == 10:
        result, key = a.copy(), random_key(choose, a.shape)
        for _ in range(choose.randint(1, 2)):
            source = choose.choice([result[key] * 2, fitting(choose, pool, result[key].shape)])
            result[key] = source
            key = random_key(choose, a.shape)
        return result
    if kind == 11 and a.shape[axis]:
        rows = [choose.randrange(a.shape[axis]) for _ in range(3)]
        return a[(slice(None),) * axis + (rows,)]
    if kind == 12 and a.ndim > 1 and a.shape[-2] < 60:
        return 0.1 * (a @ np.swapaxes(np.sin(a), -1, -2))
    return 0.1 * (a @ np.cos(a[(0,) * (a.ndim - 1)])) if a.size else a + 1


def program(seed):
    def f(x):
        choose, pool = random.Random(seed), list(x)
        for _ in range(30):
            pool.append(step(choose, pool))
        return sum(np.sum(a * (1 + i / 7)) for i, a in enumerate(pool[-8:])), pool[-8:]

    return f


def point(seed, dtype, *, special):
    rng = np.random.default_rng(seed)
    x = [rng.normal(size=shape).astype(dtype) for shape in [(), (5,), (4, 5), (3, 4, 5), (0, 5), (24, 14)]]
    if special:
        x[3].flat[rng.choice(60, 3, replace=False)] = np.nan, np.inf, -np.inf
    x[2], x[5] = np.asfortranarray(x[2]), x[5][::-1, ::2]
    return x


@pytest.mark.parametrize("seed", range(24))
def test_compiled_equals_numpy_and_the_tape(seed):
    f, dtype = program(seed), np.float32 if seed % 4 == 0 else np.float64
    # A step through float32 rounds at its precision in every program.
    close = {"rtol": 2e-3, "atol": 2e-3} if dtype is np.float32 else {"rtol": 1e-6, "atol": 1e-6}
    compiled = ad.prepare(ad.value_and_gradient, f, NATIVE, point(0, dtype, special=False), has_aux=True)
    for special in False, True, False:
        x = point(seed + 1, dtype, special=special)
        (value, arrays), gradient = compiled(x)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            right_value, right_arrays = f([a.copy() for a in x])
            taped, _ = ad.gradient(f, NATIVE, x, has_aux=True)
        for actual, right in zip(
            [value, *arrays, *gradient], [right_value, *right_arrays, *taped], strict=True
        ):
            assert (actual.shape, actual.dtype) == (right.shape, right.dtype)
            np.testing.assert_allclose(actual, right, **close)
    assert compiled.info.compiled
    assert compiled.info.preparations == 1
