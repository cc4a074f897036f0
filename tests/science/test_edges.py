"""Derivatives at the edges: hidden ties, squares of roots, narrow sums, special values and zeros."""

import numpy as np
import pytest

import adinterface as ad
from scipy import special
from support import assert_close, numerical_gradient

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

norm = np.linalg.norm
WEIGHTS = np.arange(9.0).reshape(3, 3) ** 0.5


def rotations_of(values, count):
    q = np.linalg.qr(np.random.default_rng(0).normal(size=(count, 3, 3)))[0]
    return (q * values) @ q.mT


def exponential(a):
    w, v = np.linalg.eigh(a + a.mT)
    return np.sum(WEIGHTS * ((v * np.exp(w / 2)[..., None, :]) @ v.mT))


def polar_factor(a):
    u, _, vh = np.linalg.svd(a)
    return np.sum(WEIGHTS * (u @ vh))


def symmetric(a):
    return np.sum(np.exp(np.linalg.eigh(a + a.mT)[0] / 2)) + np.sum(np.linalg.svdvals(a) ** 3)


def test_ties_hidden_by_rounding(run):
    stack = rotations_of([1, 1, 2], 40)
    functions = exponential, polar_factor, symmetric
    *with_vectors, of_values = run(
        ad.gradient,
        lambda x: sum(f(a) for f, a in zip(functions, x, strict=True)),
        [stack.copy() for _ in functions],
    )
    for f, gradients in zip(functions, with_vectors, strict=False):
        for a, gradient in zip(stack, gradients, strict=True):
            if np.isfinite(gradient).all():
                assert_close(gradient, numerical_gradient(f, a), 1e-6, 1e-7)
    w, v = np.linalg.eigh(stack)
    assert_close(of_values, (v * (np.exp(w) + 3 * w**2)[:, None]) @ v.mT)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("values", [[1, 1, 2], [1e-3, 1e-3, 2], [1, 1, 1], [-1, 1, 2]])
def test_second_derivatives_at_hidden_ties(values, dtype):
    for f in exponential, polar_factor, symmetric:
        for a in rotations_of(values, 3):
            gradient, product = ad.gradient_and_hvp(f, ad.AutoNumPy(), a.astype(dtype), WEIGHTS.astype(dtype))
            if f is symmetric or np.isfinite(gradient).all():
                assert_close(gradient, numerical_gradient(f, a), 1e-3, 1e-3)
            if np.isfinite(product).all():
                ends = [numerical_gradient(f, a + step * WEIGHTS) for step in (1e-4, -1e-4)]
                assert_close(product, (ends[0] - ends[1]) / 2e-4, 1e-2, 1e-2)


def mirrored(x):
    return np.concatenate([x, -x])


def squared_in_place(a):
    a *= a
    return a


# The sum of each is x @ x.
SQUARES = {
    "norm": lambda x: norm(x) ** 2,
    "spectrum": lambda x: np.abs(np.fft.fft(x)) ** 2 / 2,
    "hypot": lambda x: np.square(np.hypot(x[0], x[1])),
    "std": lambda x: 2 * (a := np.std(mirrored(x))) * a,
    "abs": lambda x: np.abs(x) ** 2.0,
    "two calls": lambda x: np.abs(x) * np.abs(x) / 2 + norm(x) * norm(x) / 4,
    "two calls of std": lambda x: 2 * (y := mirrored(x)).std() * y.std(),
    "nanstd": lambda x: 2 * np.nanstd(np.append(mirrored(x), np.nan)) ** 2,
    "weighted": lambda x: np.array([0.25, 0.75]) * (a := norm(x)) * a,
    "scaled": lambda x: 9 * (-norm(x) / 3) ** 2,
    "array of exponents": lambda x: np.power(np.abs(x), [2, 2]),
    "dot": lambda x: (a := np.abs(x)) @ a,
    "einsum": lambda x: np.einsum("i,i", a := np.abs(x), a),
    "elements": lambda x: (a := np.abs(x))[0] * a[0] + a[[1]] ** 2,
    "joined": lambda x: np.stack([np.abs(x[0]), x[1]]) ** 2,
    "chosen": lambda x: np.where([True, False], np.abs(x), x) ** 2,
    "rows": lambda x: norm(x[:, None], axis=1, keepdims=True).T ** 2,
    "Frobenius": lambda x: norm(np.diag(x), "fro") ** 2,
    "norm of abs": lambda x: norm(np.abs(x + 0j)) ** 2,
    "in place": lambda x: squared_in_place(np.abs(x)),
}


def test_the_curvature_of_a_square(run):
    def f(x):
        return sum(np.sum(square(x)) for square in list(SQUARES.values())[:4])

    assert_close(run(ad.hessian, f, np.zeros(2)), 8 * np.eye(2))


@pytest.mark.parametrize("name", SQUARES)
def test_a_square_however_it_is_written(name):
    for x in np.zeros(2), np.array([0.0, -3.0]), np.array([1.0, 2.0]):
        found = ad.value_gradient_and_hessian(lambda x: np.sum(SQUARES[name](x)), ad.AutoNumPy(), x)
        for actual, expected in zip(found, (x @ x, 2 * x, 2 * np.eye(2)), strict=True):
            assert_close(actual, expected)


def test_a_root_that_is_no_longer_one_is_multiplied_as_it_is():
    def f(x):
        y = x.copy()
        a, b, c = np.abs(y), np.abs(y), np.abs(y)
        y += 5
        b[0] = 7
        c[::-1][0] *= 3
        whole = a * a, b * b, c**2, a * a[::-1], a[:, None] * a, a * np.abs(y), (1e200 * (1e-200 * a)) ** 2
        return [
            *whole,
            norm(y[None], axis=0) * norm(y[None], axis=1),
            a @ a[::-1],
            a ** [2, 3],
            (a * a[::-1]) ** 2,
        ]

    x = np.array([-1.0, 2.0])
    for actual, expected in zip(ad.evaluate(f, ad.AutoNumPy(), x), f(x), strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize(("dtype", "rows", "tolerance"), [("f2", 5000, 5e-3), ("f4", 2_000_000, 2e-5)])
def test_narrow_sums(run, dtype, rows, tolerance):
    data, columns = np.full((rows, 2), 0.1, dtype), np.broadcast_to([0, 1], (rows, 2))

    def f(x, data, columns):
        uses = data * x[0], data * x[1][columns], data @ x[2], data[:, 0] * np.cumsum(x[3])
        return sum(np.sum(use) for use in uses)

    x = [*(np.zeros(2, dtype) for _ in range(3)), np.zeros(rows, dtype)]
    for gradient in run(ad.gradient, f, x, data, columns):
        assert gradient.dtype == dtype
        assert_close(float(gradient[0]), rows / 10, tolerance)


def test_more_ties_than_float16_can_count(run):
    gradient = run(ad.gradient, lambda x: 1000 * np.max(x), np.ones(70_000, "f2"))
    assert_close(gradient, np.full(70_000, 1 / 70), 2e-3)


@pytest.mark.parametrize("axes", [(0,), (1,), (2,), (0, 2), (1, 2), (0, 1), (0, 1, 2)])
def test_a_long_sum_along_any_axes(axes):
    x = np.random.default_rng(0).integers(100, size=(275, 3, 131))
    for array in x, x.T, x[::-1, :, ::2]:
        actual = ad.evaluate(lambda a: a.sum(axes), ad.AutoNumPy(), array.astype(float))
        np.testing.assert_array_equal(actual, array.sum(axes))


def test_ranges_and_special_values(run):
    def f(x):
        return [
            np.arctan2(*x[0]),
            np.tanh(x[1]),
            special.betaln(x[2], 1),
            special.beta(x[3], 0.5),
            special.rel_entr(x[4], 1e200),
        ]

    x = [np.full(2, 1e-24, "f4"), *map(np.array, (21.0, 1e15, -1.5, 1e-200))]
    values, slopes = run(ad.value_and_pullback, f, x, [1.0] * 5)
    assert_close(values[2:], [-np.log(1e15), 0, -400e-200 * np.log(10)], 1e-12, 0)
    assert_close(slopes[0], [5e23, -5e23], 1e-6)
    assert_close(slopes[1:3], [4 * np.exp(-42), -1e-15], 1e-12, 0)


def test_powers_of_zero(run):
    def f(x):
        return np.sum(np.array([0.0, 2.0]) ** x[0]) + x[1] ** x[0] + np.sum(x[1] ** np.arange(4.0))

    assert_close(run(ad.hessian, f, np.array([2.5, 0])), np.diag([2**2.5 * np.log(2) ** 2, 2]))


def test_signed_zeros(run):
    def f(x):
        a, b = x[:, None], x[2:]
        return [a % b, a // b, np.fmod(a, b), np.modf(x)[0], np.sign(x), np.ceil(x), np.rint(x), np.tanh(x)]

    x = np.array([0.0, -0.0, 2, -2, 0.5, -0.5])
    for actual, expected in zip(run(ad.evaluate, f, x), f(x), strict=True):
        assert_close(actual, expected)
        np.testing.assert_array_equal(np.signbit(actual), np.signbit(expected))


def test_outputs_of_several_shapes_that_do_not_depend_on_x(run):
    def f(x):
        return np.floor(x), np.floor(x[:2]), 2 * x

    assert run(ad.pullback, f, np.ones(3), (np.ones(3), np.ones(2), np.ones(3))).tolist() == [2, 2, 2]
