"""Generated code against NumPy: special values, accuracy, integers, large loops and products."""

import math

import numpy as np
import pytest
import scipy.special

import adinterface as ad
from adinterface import ops
from support import assert_close

NATIVE = ad.AutoNumPy()


def compiled(f, *args):
    prepared = ad.prepare(ad.evaluate, f, NATIVE, *args)
    assert prepared.info.compiled
    return prepared(*args)


def special_values(dtype):
    info = np.finfo(dtype)
    positive = [
        0,
        info.smallest_subnormal,
        info.tiny,
        1e-9,
        0.5,
        1,
        1.5,
        2.5,
        20,
        88.5,
        100,
        709,
        740,
        info.max,
        np.inf,
    ]
    return np.array([*positive, *(-float(value) for value in positive), np.nan], dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_elementwise_functions_treat_special_values_as_numpy_does(dtype):
    unary = [
        np.exp, np.expm1, np.log, np.log1p, np.sqrt, np.sin, np.cos, np.tanh, np.sinh, np.arctan,
        np.arcsin, np.abs, np.sign, np.floor, np.ceil, np.trunc, np.rint, np.signbit, np.isnan, np.isinf,
        scipy.special.erf,
    ]  # fmt: skip
    binary = [
        np.maximum,
        np.minimum,
        np.power,
        np.arctan2,
        np.hypot,
        np.logaddexp,
        np.divide,
        np.less,
        np.equal,
    ]

    def f(x):
        return (
            [g(x) for g in unary]
            + [g(x[:, None], x) for g in binary]
            + [np.max(x), np.min(x[:-1]), np.sum(x)]
        )

    x = special_values(dtype)
    with np.errstate(all="ignore"):
        expected = f(x)
    for actual, right in zip(compiled(f, x), expected, strict=True):
        assert actual.dtype == right.dtype
        np.testing.assert_allclose(
            actual, right, rtol=6 * np.finfo(dtype).eps, atol=np.finfo(dtype).smallest_subnormal
        )


@pytest.mark.parametrize(("dtype", "limit"), [(np.float32, 87), (np.float64, 708)])
def test_exp_and_tanh_are_within_three_units_in_the_last_place(dtype, limit):
    rng = np.random.default_rng(0)
    x = np.concatenate(
        [rng.uniform(-limit, limit, 50_000), rng.normal(size=50_000), rng.normal(size=5000) * 1e-6]
    )
    x = x.astype(dtype)
    for actual, function in zip(
        compiled(lambda x: (np.exp(x), np.tanh(x)), x), (np.exp, np.tanh), strict=True
    ):
        exact = function(x.astype(np.longdouble))
        assert np.max(np.abs(actual - exact) / np.spacing(np.abs(actual))) <= 3


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64, np.uint8, np.uint64])
def test_integers_wrap_divide_and_shift_as_in_numpy(dtype):
    info = np.iinfo(dtype)
    values = [info.min, info.max, 0, 1, 2, 7, 63, 64, 100] + ([-1, -7] if info.min else [])
    n = np.array(values, dtype)

    def f(x, n):
        a, b = n[:, None], n
        return [
            a + b,
            a - b,
            a * b,
            a // b,
            a % b,
            a << b,
            a >> b,
            a ^ b,
            ~n,
            -n,
            np.abs(n),
            a @ a.T,
            np.max(n),
        ]

    with np.errstate(all="ignore"):
        expected = f(0.0, n)
    for actual, right in zip(compiled(f, 0.0, n), expected, strict=True):
        np.testing.assert_array_equal(actual, right, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_long_sums_are_as_accurate_as_numpys(dtype):
    x = np.full(3_000_001, 0.1, dtype)
    exact = math.fsum(x.tolist())
    error = abs(float(compiled(np.sum, x)) - exact)
    assert error <= max(abs(float(np.sum(x)) - exact), 3 * np.finfo(dtype).eps * exact)


def test_loops_shared_between_threads():
    x = np.random.default_rng(0).normal(size=(7, 301, 211))

    def f(x):
        y = np.tanh(x)
        sums = [np.sum(y * x, axis=axes) for axes in (0, 1, 2, (0, 1), (0, 2), (1, 2), None)]
        return [y.T + 1, np.max(y * x), np.min(y * x, axis=(0, 1)), *sums]

    for actual, right in zip(compiled(f, x), f(x), strict=True):
        assert_close(actual, right, rtol=1e-12, atol=1e-11)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_products_of_every_layout(dtype):
    x = np.random.default_rng(0).normal(size=(3, 80, 80)).astype(dtype)

    def f(x):
        a, b = x[0], x[1]
        matrices = [
            a[:40, :40],
            a[:40, :40].T,
            a[::2, :40],
            a[::2, ::2],
            a[:39:-1, 40:],
            np.broadcast_to(a[0, :40], (40, 40)),
        ]
        vectors = [b[0, :40], b[:40, 0], b[1, ::2], b[2, :39:-1]]
        return [
            *(left @ right for left in matrices for right in matrices + vectors),
            *(vector @ matrix for vector in vectors for matrix in matrices),
            a @ x, x @ b, x[:, None] @ np.swapaxes(x, 1, 2), x[::-1] @ x,
        ]  # fmt: skip

    for actual, right in zip(compiled(f, x), f(x.astype(float)), strict=True):
        assert_close(actual, right, rtol=0, atol=500 * np.finfo(dtype).eps)


def test_a_write_never_reaches_a_value_that_is_still_needed():
    def f(x):
        y = np.tanh(x)
        first, before = y[0], y[1:4].copy()
        y[1:] = y[:-1] * 2
        y[0] = y[5] + y[4]
        y[2:5] = y[2:5][::-1]
        z = y.copy()
        for i in range(1, 6):
            z[i] = z[i - 1] * y[i]
        return first, before, y, z

    x = np.linspace(-1, 2, 6)
    for actual, right in zip(compiled(f, x), f(x), strict=True):
        assert_close(actual, right)


def test_convolution_windows():
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(2, 2, 9)), rng.normal(size=(3, 2, 3))
    dy = rng.normal(size=(2, 3, 4))

    def f(x):
        return ops.conv(x, w, stride=2, padding=1, dilation=2)

    expected = np.zeros((2, 2, 11))
    for position, offset in np.ndindex(4, 3):
        expected[:, :, 2 * position + 2 * offset] += dy[:, :, position] @ w[:, :, offset]
    assert_close(ad.prepare(ad.pullback, f, NATIVE, x, dy)(x, dy), expected[:, :, 1:-1])


def test_the_floating_point_mode_is_left_alone():
    tiny = np.finfo(float).smallest_subnormal
    assert compiled(lambda x: x * 2, np.full(100, tiny))[0] == 2 * tiny > 0
    assert np.float64(tiny) * 2 > 0


def test_a_long_maximum_keeps_nan_and_infinities():
    x = np.tile(np.linspace(-3, -1, 100), (4, 1))
    x[1, 57], x[2], x[3] = np.nan, -np.inf, np.inf
    for actual, right in zip(compiled(lambda x: (x.max(1), x.min(1)), x), (x.max(1), x.min(1)), strict=True):
        np.testing.assert_array_equal(actual, right)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_products_with_ragged_tiles(dtype):
    """Small integers make every product exact. An infinity must reach its own row or column, and no other."""
    rng = np.random.default_rng(0)
    sizes = [
        (2, 700, 300),
        (7, 257, 17),
        (301, 5, 133),
        (613, 515, 9),
        (65, 1, 530),
        (13, 70, 33),
        (90, 300, 270),
    ]
    pairs = [[rng.integers(1, 9, shape).astype(dtype) for shape in ((m, k), (k, n))] for m, k, n in sizes]
    for a, b in pairs:
        a[-1, -1] = b[0, -1] = np.inf

    def f(pairs):
        return [[a @ b, b.T @ a.T, a.T @ a, b @ b.T, np.stack([a, 2 * a, -a]) @ b] for a, b in pairs]

    with np.errstate(invalid="ignore"):  # A BLAS may multiply its own padding.
        np.testing.assert_equal(compiled(f, pairs), f(pairs))


def test_many_small_products_shared_between_threads():
    x = np.random.default_rng(0).normal(size=(301, 20, 20))
    assert_close(compiled(lambda x: x @ x[::-1], x), x @ x[::-1])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_whole_powers(dtype):
    x = np.concatenate([special_values(dtype), np.random.default_rng(0).normal(size=200).astype(dtype)])

    def f(x):
        return np.stack([x**n for n in range(-17, 18)])

    with np.errstate(all="ignore"):
        expected = f(x.astype(np.longdouble)).astype(dtype)
    actual, info = compiled(f, x), np.finfo(dtype)
    np.testing.assert_allclose(actual, expected, rtol=16 * info.eps, atol=4 * info.smallest_subnormal)
    assert np.array_equal(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]))


def test_fourier_transforms_shared_between_threads():
    x = np.random.default_rng(0).normal(size=(257, 256))

    def f(x):
        return np.fft.fft2(x), np.fft.rfft(x), np.fft.irfft(x)

    for actual, right in zip(compiled(f, x), f(x), strict=True):
        assert_close(actual, right)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("lower", [True, False])
def test_triangular_systems_of_every_layout(dtype, lower):
    x = (np.random.default_rng(0).normal(size=(30, 30)) + 20 * np.eye(30)).astype(dtype)

    def systems(x):
        return [(a, b) for a in (x, x.T, x[::-1, ::-1]) for b in (x[:, :7], x[:3].T, x[0])]

    results = compiled(lambda x: [ops.solve_triangular(a, b, lower=lower) for a, b in systems(x)], x)
    for solution, (a, b) in zip(results, systems(x), strict=True):
        triangle = np.tril(a) if lower else np.triu(a)
        assert_close(triangle @ solution, b, rtol=0, atol=200 * np.finfo(dtype).eps)
    x[4, 4] = 0
    with pytest.raises(np.linalg.LinAlgError):
        compiled(lambda x: ops.solve_triangular(x, x, lower=lower), x)


@pytest.mark.parametrize(("dtype", "rows"), [(np.float64, 200_001), (np.float32, 1000)])
def test_a_long_sum_of_rows_keeps_its_digits(dtype, rows):
    x = np.full((rows, 4), 0.1, dtype)
    total = ad.prepare(ad.evaluate, lambda x: np.sum(x, axis=0), NATIVE, x)
    x[rows // 2, 1:] = np.inf, np.nan, -np.inf
    expected = [math.fsum(x[:, 0]), np.inf, np.nan, -np.inf]
    np.testing.assert_allclose(total(x), expected, rtol=16 * np.finfo(dtype).eps)


def test_pairwise_distances_are_never_stored(plans):
    def f(means, cloud):
        return ((cloud[:, None] - means) ** 2).sum(axis=-1).min(axis=1).sum()

    rng = np.random.default_rng(0)
    cloud, (means, direction) = rng.random((2101, 32)), rng.random((2, 7, 32))
    nearest = ((cloud[:, None] - means) ** 2).sum(axis=-1).argmin(axis=1)
    counts = np.bincount(nearest, minlength=7)[:, None]
    gradient, product = ad.prepare(ad.gradient_and_hvp, f, NATIVE, means, direction, cloud)(
        means, direction, cloud
    )
    assert_close(gradient, 2 * (counts * means - np.eye(7)[nearest].T @ cloud), rtol=1e-9)
    assert_close(product, 2 * counts * direction)
    assert plans[0].scratch_bytes < cloud.nbytes


def test_any_and_all_of_many_elements():
    x = np.zeros((4, 77))
    x[1, 76], x[2, 0], x[3] = 1, 1, 1

    def f(x):
        return [test(x > 0, axis=1) for test in (np.any, np.all)], np.all(x.astype(np.float32) < 1, axis=1)

    np.testing.assert_equal(compiled(f, x), f(x))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8, np.int64])
def test_kernels_that_differ_in_a_number(dtype):
    def f(x):
        return [x * dtype(number) for number in (-128, -3.5, -0.0, 2, 3.1, 5, 127)]

    x = np.arange(-3, 9).astype(dtype)
    assert [y.tobytes() for y in compiled(f, x)] == [y.tobytes() for y in f(x)]
