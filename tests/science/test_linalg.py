import itertools

import numpy as np
import pytest
import scipy.linalg
from numpy import linalg

import adinterface as ad
from adinterface import ops
from science.differences import assert_derivatives, assert_values, call, in_mode, normal, prepared
from support import assert_close, numerical_gradient

REAL_AND_COMPLEX = pytest.mark.parametrize("dtype", [float, complex])


def dominant(*shape, dtype=float):
    return 0.5 * normal(*shape, dtype=dtype) + 3 * np.eye(shape[-1])


def projector(vectors):
    return vectors @ np.conj(vectors).mT


def complete_bases(a):
    q, r = linalg.qr(a, "complete")
    u, _, vh = linalg.svd(a)
    _, _, wide = linalg.svd(a.T)
    return q[:, :2], projector(q[:, 2:]), r, projector(u[:, 2:]), vh, projector(wide[2:].T)


FAMILIES = {
    "systems": ((2, 3, 3), lambda a: (linalg.solve(a, a[0, :, :2]), linalg.solve(a[1], a), linalg.inv(a))),
    "determinants": (
        (4, 4),
        lambda a: (linalg.det(a), linalg.det(a[1:, 1:]), linalg.det(a[2:, 2:]), *linalg.slogdet(a)),
    ),
    "cholesky": ((2, 3, 3), lambda a: (linalg.cholesky(a), linalg.cholesky(a[0], upper=True))),
    "eigh": ((2, 3, 3), lambda a: (*linalg.eigh(a), *linalg.eigh(a[0], "U"))),
    "qr": ((2, 3, 2), lambda a: (*linalg.qr(a), *linalg.qr(a[0].T))),
    "svd": ((2, 3, 2), lambda a: (*linalg.svd(a, False), *linalg.svd(a[0].T, False))),
    "complete bases": ((4, 2), complete_bases),
    "least squares": ((4, 3), lambda a: (linalg.pinv(a.T), *linalg.lstsq(a[:, :2], a[:, 2])[:2])),
}


@REAL_AND_COMPLEX
@pytest.mark.parametrize("family", FAMILIES)
def test_first_and_second_derivatives(engine, family, dtype):
    shape, f = FAMILIES[family]
    x = dominant(*shape, dtype=dtype) if shape[-1] == shape[-2] else normal(*shape, dtype=dtype)
    assert_derivatives(f, engine, x)


@REAL_AND_COMPLEX
def test_solve_triangular_follows_scipy(engine, dtype):
    def with_solver(solve):
        options = [{}, {"lower": True, "trans": "C"}, {"trans": 1, "unit_diagonal": True}]
        return lambda a: [solve(a[:, :3], a[:, 3], **keywords) for keywords in options]

    x = np.c_[dominant(3, 3, dtype=dtype), normal(3)]
    assert_derivatives(
        with_solver(ops.solve_triangular), engine, x, with_solver(scipy.linalg.solve_triangular)
    )


@pytest.mark.parametrize("size", [3, 40])
def test_solve_triangular_on_a_stack(size):
    a, b = dominant(2, size, size), normal(size, 2)
    assert_close(np.tril(a) @ ops.solve_triangular(a, b, lower=True), np.stack([b, b]))


@pytest.mark.parametrize("dtype", ["f4", "f8", "c8"])
def test_vectors_have_the_signs_of_numpy(engine, dtype):
    def f(a):
        return *linalg.eigh(a[:, :5, :5]), *linalg.svd(a[:, :3], False), *linalg.qr(a)

    assert_values(f, engine, normal(20, 8, 8, dtype=dtype), tolerance=1e-9 if dtype == "f8" else 1e-4)


def test_every_norm(engine):
    def f(x):
        vectors = [linalg.norm(x, order, 1) for order in (None, 0, 1, 2, 3, 0.5, -1, np.inf, -np.inf)]
        return vectors + [linalg.norm(x, order) for order in ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)]

    assert_derivatives(f, engine, normal(2, 3, dtype=complex))


def test_norms_are_flat_at_zero(run):
    def f(x):
        vectors = sum(linalg.norm(x[0], order) for order in (1, 2, 3, 0.5, -1, np.inf))
        return linalg.norm(x) ** 2 + vectors + sum(linalg.norm(x, order) for order in ("nuc", 1, 2))

    value, gradient = run(ad.value_and_gradient, f, np.zeros((2, 2)))
    assert value == 0
    assert_close(gradient, np.zeros((2, 2)))


def leibniz(a):
    """The determinant as the polynomial that it is."""
    rows = range(len(a))
    orders = itertools.permutations(rows)
    return sum(round(linalg.det(np.eye(len(a))[list(order)])) * np.prod(a[rows, order]) for order in orders)


@pytest.mark.parametrize("size", [3, 4])
def test_det_is_smooth_at_singular_matrices_and_at_the_identity(engine, size):
    rank_two = np.arange(size * size, dtype=float).reshape(size, size) / 8
    zero_row = dominant(size, size) * (np.arange(size) > 0)[:, None]
    stack, v = np.stack([rank_two, zero_row, np.zeros_like(rank_two), np.eye(size)]), normal(size, size)
    tangent = np.stack([v] * 4)
    gradients, products = call(ad.gradient_and_hvp, lambda a: linalg.det(a).sum(), engine, stack, tangent)
    for a, gradient, product in zip(stack, gradients, products, strict=True):
        assert_close(gradient, numerical_gradient(leibniz, a, 0.1))
        assert_close(product, numerical_gradient(lambda a: leibniz(a + 1e-20j * v).imag * 1e20, a, 0.1))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_repeated_values_are_harmless_without_the_vectors(engine, mode):
    def f(a):
        values = linalg.eigh(a).eigenvalues
        return np.sum(values**3) + np.sum(linalg.svd(a).S ** 2) + np.sum(linalg.pinv(a) * normal(3, 3))

    x = np.diag([2.0, 2.0, 1.0])
    assert_close(call(ad.gradient, f, in_mode(engine, mode), x), numerical_gradient(f, x), atol=1e-7)


def test_vectors_of_repeated_values_never_give_a_wrong_number(engine):
    def root(a):
        values, vectors = linalg.eigh(a)
        return np.sum(vectors * np.sqrt(values) @ vectors.T)

    assert not np.isfinite(call(ad.gradient, root, engine, np.eye(2))[1, 0])


def test_pinv_of_low_rank_and_with_a_large_cutoff(engine):
    def f(x):
        return linalg.pinv(x[:, :1] * x[:, 1], 1e-10), linalg.pinv(x, 0.5)

    x = normal(3, 2) * [1, 0.2]
    assert linalg.matrix_rank(x, rtol=0.5) == 1
    loss = lambda x: sum(np.sum(part * normal(*part.shape)) for part in f(x))  # noqa: E731
    assert_close(call(ad.gradient, loss, engine, x), numerical_gradient(loss, x), atol=1e-7)


@pytest.mark.parametrize("function", [linalg.cholesky, linalg.eigvalsh])
def test_the_triangle_that_is_not_read_has_no_gradient(run, function):
    x = dominant(3, 3)
    x[0, 2] = np.nan
    gradient = run(ad.gradient, lambda a: np.sum(function(a) ** 3), x)
    assert_close(gradient, numerical_gradient(lambda a: np.sum(function(a) ** 3), np.tril(x)))
    assert not np.triu(gradient, 1).any()


FAILURES = {
    "not positive definite": (linalg.cholesky, [[1, 2], [2, 1]]),
    "Singular matrix": (linalg.inv, [[1, 2], [2, 4]]),
    "Singular": (lambda a: linalg.solve(a, np.zeros(2)), [[1, 2], [2, 4]]),
    "diagonal holds a zero": (lambda a: ops.solve_triangular(a, np.ones(2)), [[1, 2], [2, 0]]),
    "SVD did not converge": (linalg.svdvals, [[1, 2], [2, np.nan]]),
}


@pytest.mark.parametrize("message", FAILURES)
def test_failures_raise_as_in_numpy(engine, message):
    function, bad = FAILURES[message]
    good = np.stack([dominant(2, 2)] * 2)
    bad = np.stack([good[0], bad])

    def f(a):
        return np.sum(function(a))

    step = ad.prepare(ad.value_and_gradient, f, engine, good)
    for attempt in (step, lambda a: ad.evaluate(f, engine, a)):
        with pytest.raises(linalg.LinAlgError, match=message):
            attempt(bad)
    assert_close(step(good)[0], f(good))


def test_nan_passes_through_a_solve(run):
    assert np.isnan(run(ad.evaluate, lambda b: linalg.solve(dominant(2, 2), b), np.array([np.nan, 1]))).all()


def test_prepared_lstsq_drops_the_residuals_when_the_rank_falls(engine):
    def f(a):
        return linalg.lstsq(a, np.arange(3.0))

    step = ad.prepare(ad.evaluate, f, engine, normal(3, 2))
    for a in (normal(3, 2), np.ones((3, 2))):
        for actual, expected in zip(step(a), f(a), strict=True):
            assert_close(actual, expected)


@pytest.mark.parametrize("shape", [(0, 0), (0, 2, 2), (2, 0, 0), (3, 0), (0, 3)], ids=str)
def test_empty_matrices(engine, shape):
    def f(a):
        any_shape = [*linalg.svd(a), *linalg.svd(a, False), *linalg.qr(a), *linalg.qr(a, "complete")]
        any_shape += [linalg.pinv(a), linalg.matrix_norm(a, ord=2)]
        if shape[-1] != shape[-2]:
            return [*any_shape, *linalg.lstsq(a, np.ones(len(a)))]
        square = [linalg.inv(a), linalg.det(a), linalg.cholesky(a), linalg.solve(a, a)]
        return [*any_shape, *square, *linalg.slogdet(a), *linalg.eigh(a)]

    assert_values(f, engine, np.zeros(shape))


def test_a_jacobian_batches_the_rules(engine):
    def f(a):
        return linalg.eigh(a)[1][0] + linalg.svdvals(a) + linalg.cholesky(a)[2] + linalg.solve(a, a[0] ** 2)

    x = dominant(3, 3)
    expected = [numerical_gradient(lambda a, i=i: f(a)[i], x) for i in range(3)]
    for mode in ("forward", "reverse"):
        assert_close(prepared(ad.jacobian, f, in_mode(engine, mode), x), expected, atol=1e-8)


@pytest.mark.parametrize(
    "f",
    [
        linalg.inv,
        linalg.eigh,
        lambda a: linalg.svd(a[0]),
        lambda a: linalg.det(a[:, :2].astype(np.float16)),
        lambda a: linalg.solve(a[:, :2], np.ones(3)),
        lambda a: linalg.matrix_power(a[:, :2], 0.5),
        lambda a: linalg.norm(a, 3),
        lambda a: linalg.norm(a[0], "fro"),
        lambda a: linalg.norm(a, axis=(0, -2)),
        lambda a: linalg.qr(a, "thin"),
        lambda a: linalg.eigvalsh(a[:, :2], "X"),
        lambda a: linalg.lstsq(a, np.ones(3)),
        lambda a: linalg.multi_dot([a]),
        lambda a: linalg.outer(a, a),
    ],
)
def test_bad_arguments_raise_what_numpy_raises(f):
    with pytest.raises((ValueError, TypeError)) as expected:
        f(normal(2, 3))
    with pytest.raises(expected.type):
        ad.evaluate(f, ad.AutoNumPy(), normal(2, 3))
