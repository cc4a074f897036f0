"""Every primitive and every NumPy function on CuPy, against NumPy, SciPy and finite differences."""

import math

import numpy as np
import pytest

import adinterface as ad
from adinterface.extend import PRIMITIVES
from frontend.test_functions import GROUPS, run_rows
from science.kernels import ELEMENTWISE, OTHERS
from science.table import ROWS as SCIENCE_ROWS
from science.test_primitives import disagreements, hard_values
from support import assert_close, numerical_gradient

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore::RuntimeWarning")]


def test_every_primitive_has_a_kernel_or_is_made_of_others(cp):
    from adinterface_native.gpu.kernels import array_kernel

    for primitive in PRIMITIVES.values():
        assert array_kernel(primitive) or primitive.default, primitive


@pytest.mark.parametrize("dtype", ["?", "i1", "i8", "u2", "f4", "f8", "c8"])
def test_primitives_on_hard_values(on_gpu, dtype):
    dtype = np.dtype(dtype)
    values = hard_values(dtype)
    matrix = np.resize(values[::-1], (3, 4))
    if dtype.kind in "fc":
        matrix = (
            (np.sin(np.arange(1, 13)) * (1 + 0.5j if dtype.kind == "c" else 1)).astype(dtype).reshape(3, 4)
        )
    exponents = np.maximum(values, 0) if dtype.kind == "i" else values

    def results(a, exponents, x, with_primitives=True):
        found = {}
        for name, (kinds, count, reference) in ELEMENTWISE.items():
            if dtype.kind in kinds:
                args = [a] if count == 1 else [a[:, None], exponents if name == "pow" else a]
                found[name] = (PRIMITIVES[name] if with_primitives else reference)(*args)
        for name, (kinds, call, reference) in OTHERS.items():
            if dtype.kind in kinds:
                found[name] = call(PRIMITIVES[name], x) if with_primitives else reference(x)
        return found

    actual = on_gpu(ad.evaluate, lambda args: results(*args), (values, exponents.copy(), matrix))
    assert disagreements(actual, results(values, exponents, matrix, with_primitives=False)) == {}


def free_of_signs(rows):
    """Eigenvectors and singular vectors have the signs that the solver gives them."""
    solvers = np.linalg.eigh, np.linalg.svd
    return [row for row in rows if row.function not in solvers or not row.keywords.get("compute_uv", True)]


@pytest.mark.parametrize("group", range(len(GROUPS)))
def test_the_table_of_functions(cp, group):
    run_rows(free_of_signs(GROUPS[group]), ad.AutoCuPy(), prepared=False)


def test_eigenvectors_and_singular_vectors(on_gpu):
    def f(a):
        (values, vectors), (u, s, vh) = np.linalg.eigh(a[:, :, :3]), np.linalg.svd(a, full_matrices=False)
        return np.sum(np.sin((vectors * values[:, None] ** 2) @ vectors.mT)) + np.sum(
            np.sin((u * s[:, None] ** 2) @ vh)
        )

    a = np.random.default_rng(0).normal(size=(2, 3, 4))
    assert_close(on_gpu(ad.gradient, f, a), numerical_gradient(f, a), rtol=1e-6, atol=1e-8)


def test_linear_algebra_transforms_and_special_functions_compiled(cp):
    run_rows([row for row in free_of_signs(SCIENCE_ROWS) if row.compiles], ad.AutoCuPy(), prepared=True)


def test_division_downwards_uses_the_exact_remainder(on_gpu):
    assert on_gpu(ad.evaluate, lambda x: (x // 0.1, x % 0.1), 1.0) == (1.0 // 0.1, 1.0 % 0.1)


def test_the_last_of_repeated_indices_wins_an_assignment(on_gpu, cp):
    def f(x, indices):
        y = np.zeros_like(x)
        y[indices] = x
        return np.sum(y * np.array([1.0, 10.0, 100.0]))

    assert on_gpu(ad.gradient, f, cp.ones(3), cp.asarray([1, 1, 2])).tolist() == [0, 10, 100]


def test_long_reductions_along_every_axis(on_gpu):
    x = np.random.default_rng(0).normal(size=(7, 131, 211))
    x[3, 5, 200] = np.nan

    def f(x):
        y = np.tanh(x[:3])
        sums = [np.sum(y * y, axis=axes) for axes in (0, 1, 2, (0, 1), (0, 2), (1, 2), None)]
        return [y.T + 1, np.max(x), np.max(x, axis=(1, 2)), np.min(x, axis=1), np.sum(x > 0), *sums]

    for actual, right in zip(on_gpu(ad.evaluate, f, x), f(x), strict=True):
        np.testing.assert_allclose(actual, right, rtol=1e-12, strict=True)


def test_a_long_float32_sum_stays_accurate(on_gpu):
    x = np.full(1_000_003, 0.1, np.float32)
    assert_close(on_gpu(ad.evaluate, np.sum, x), math.fsum(x.tolist()), rtol=3e-6)


def test_products_of_every_layout(on_gpu):
    x = np.random.default_rng(0).normal(size=(3, 40, 40))

    def f(x):
        a, repeated = x[0], np.broadcast_to(x[1], (3, 40, 40))
        matrices = [
            a[:20, :20],
            a[:20, :20].T,
            a[::2, ::2],
            a[:19:-1, 20:],
            np.broadcast_to(a[0, :20], (20, 20)),
        ]
        batches = [
            a @ x,
            x @ a,
            x[:, None] @ x.mT,
            x[::-1] @ x,
            repeated @ x,
            repeated @ repeated,
            a @ repeated,
        ]
        return [left @ right for left in matrices for right in matrices] + batches

    for actual, right in zip(on_gpu(ad.evaluate, f, x), f(x), strict=True):
        assert_close(actual, right, rtol=0, atol=1e-12)


SINGULAR = np.array([[1.0, 2.0], [2.0, 4.0]])
FAILURES = {
    "index": (lambda x: np.sum(x[np.argmax(x) + np.array([0, 1])]), np.ones(3), np.arange(3.0), IndexError),
    "solve": (lambda a: np.sum(np.linalg.solve(a, np.ones(2))), np.eye(2), SINGULAR, np.linalg.LinAlgError),
    "cholesky": (
        lambda a: np.sum(np.linalg.cholesky(a)),
        np.eye(2),
        SINGULAR - np.eye(2) / 2,
        np.linalg.LinAlgError,
    ),
}


@pytest.mark.parametrize(("f", "sound", "x", "error"), FAILURES.values(), ids=FAILURES)
def test_a_failed_check_raises_or_compiled_gives_nan(cp, f, sound, x, error):
    with pytest.raises(error):
        ad.gradient(f, ad.AutoCuPy(), cp.asarray(x))
    with pytest.raises(error):
        ad.prepare(ad.gradient, f, ad.AutoCuPy(), cp.asarray(x))
    value, gradient = ad.prepare(ad.value_and_gradient, f, ad.AutoCuPy(), cp.asarray(sound))(cp.asarray(x))
    assert np.isnan(value.get())
    assert np.isnan(gradient.get()).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_ill_conditioned_matrix_is_no_failure(on_gpu, dtype):
    size = 5 if dtype is np.float32 else 10
    hilbert = (1 / (np.arange(size)[:, None] + np.arange(size) + 1)).astype(dtype)
    x, factor = on_gpu(ad.evaluate, lambda a: (np.linalg.solve(a, a[0]), np.linalg.cholesky(a)), hilbert)
    assert_close(hilbert @ x, hilbert[0], rtol=1e-4)
    assert_close(factor @ factor.T, hilbert, rtol=1e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_real_transform_of_a_slice_that_no_complex_number_could_start_at(on_gpu, dtype):
    x = np.sin(np.arange(17, dtype=dtype))
    assert_close(on_gpu(ad.evaluate, lambda x: np.fft.rfft(x[1:]), x), np.fft.rfft(x[1:]), 1e-5, 1e-5)
