"""Compiled complex arithmetic, which is done on real and imaginary parts, against NumPy's."""

import random

import numpy as np
import pytest

import adinterface as ad
from adinterface_native.compile.loops import External, all_steps
from support import assert_close, numerical_gradient

NATIVE = ad.AutoNumPy()


def written(a, b):
    result = a.copy()
    result[1] = b[:, 2] * result[0]
    result[:, 0] = result[:, 0][::-1]
    return result


STEPS = [
    lambda a, b: a * b, lambda a, b: a + b, lambda a, b: a - b[0], lambda a, b: -np.conj(a),
    lambda a, b: np.square(a) / 4, lambda a, b: np.exp(0.2j * a), lambda a, b: a * b.real,
    lambda a, b: a.imag + 1j * np.abs(b), lambda a, b: np.where(a.real > b.imag, a, 2j),
    lambda a, b: a.T, lambda a, b: a[::-1] * b[:, :1], lambda a, b: a - b.mean(0),
    lambda a, b: a + b.sum() / 9,
    lambda a, b: np.concatenate([a[1:], b[:1]]), lambda a, b: a[[2, 0, 0, 1]], lambda a, b: np.fft.fft(a) / 2,
    lambda a, b: a @ b / 4, lambda a, b: a.T.reshape(-1).reshape(4, 4), lambda a, b: np.pad(a[1:-1, 1:-1], 1),
    written, lambda a, b: np.broadcast_to(a[1], (4, 4)), lambda a, b: a.real * (1 + 0j),
]  # fmt: skip


@pytest.mark.parametrize("seed", range(12))
def test_random_programs(seed):
    def f(z):
        choose, pool = random.Random(seed), [z[:4], z[1:]]
        for _ in range(16):
            pool.append(choose.choice(STEPS)(choose.choice(pool[-3:]), choose.choice(pool)))
        return sum(np.sum(np.sin((a * (1 + 2j)).real / 50)) for a in pool), pool[-6:]

    z = np.random.default_rng(seed).uniform(-1, 1, (5, 8)).view(complex)
    prepared = ad.prepare(ad.value_and_gradient, f, NATIVE, np.ones_like(z), has_aux=True)
    (_, arrays), gradient = prepared(z)
    assert prepared.info.compiled
    for actual, right in zip(arrays, f(z)[1], strict=True):
        assert actual.dtype == right.dtype
        assert_close(actual, right, rtol=1e-11, atol=1e-12)
    assert_close(gradient, numerical_gradient(lambda z: f(z)[0], z), rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize(("dtype", "large"), [(np.complex64, 89.0), (np.complex128, 710.0)])
def test_special_values(dtype, large):
    values = [0.0, -0.0, 1e-20, 1.5, -3.0, large, -large, 5000.0, np.inf, -np.inf, np.nan]
    z = np.array([complex(re, im) for re in values for im in values], dtype)

    def f(z):
        return np.exp(z), z * (2 - 1j), z * 3.0, np.conj(z) + 1, z.astype(np.complex64), z.real.astype(dtype)

    with np.errstate(all="ignore"):
        expected = f(z)
    info = np.finfo(dtype)
    for actual, right in zip(ad.prepare(ad.evaluate, f, NATIVE, z)(z), expected, strict=True):
        assert actual.dtype == right.dtype
        for part in np.real, np.imag:
            np.testing.assert_allclose(part(actual), part(right), rtol=8 * info.eps, atol=info.tiny)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_division(dtype):
    info = np.finfo(dtype)
    values = [0.0, -0.0, info.tiny * 64, 1.5, -3.25, info.max / 64, np.inf, -np.inf, np.nan]
    z = np.array([complex(re, im) for re in values for im in values], dtype)
    with np.errstate(all="ignore"):
        expected = z[:, None] / z
        actual = ad.prepare(ad.evaluate, lambda z: z[:, None] / z, NATIVE, np.ones_like(z))(z)
    for part in np.real, np.imag:
        np.testing.assert_allclose(part(actual), part(expected), rtol=8 * info.eps, atol=info.tiny)


def test_a_loop_over_blocks_never_leaves_c(plans):
    def f(x, blocks):
        def step(total, i):
            total[i // 2] += blocks[i] @ x / (2 + blocks[np.array([0, 1]) + i // 3, 0])
            return total, None

        return np.sum(np.abs(ad.scan(step, blocks * 0, np.arange(len(blocks)))[0]))

    blocks = np.random.default_rng(0).random((6, 2, 4)).view(complex)
    x = blocks[0] + 1
    value, gradient = ad.prepare(ad.value_and_gradient, f, NATIVE, x, blocks)(x, blocks)
    terms = np.array([blocks[i] @ x / (2 + blocks[i // 3 : i // 3 + 2, 0]) for i in range(6)])
    assert_close(value, np.sum(np.abs(terms[::2] + terms[1::2])))
    assert_close(gradient, numerical_gradient(lambda x: f(x, blocks), x), rtol=1e-6)
    assert not any(type(step) is External for step in all_steps(plans[0].steps))
