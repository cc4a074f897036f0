"""float16 and bfloat16 accumulate in float32, forward and backward, and keep their dtype."""

import ml_dtypes
import numpy as np
import pytest

import adinterface as ad
from adinterface import ops
from adinterface_testsuite import layers

HALVES = pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16], ids=["float16", "bfloat16"])
COUNT = 5000
ROWS = np.zeros(COUNT, int)

# Each is a function of `b`, two ones, and of `x`, 5,000 rows of two ones.
SUMS = {
    "a broadcast sum": lambda b, x: x + b,
    "softmax": lambda b, x: ops.softmax(x * b, 0) * b,
    "a broadcast product": lambda b, x: x * b,
    "a broadcast quotient": lambda b, x: x / b,
    "a broadcast choice": lambda b, x: np.where(x > 0, b, x),
    "broadcast_to": lambda b, x: np.broadcast_to(b, x.shape),
    "sum": lambda b, x: np.sum(x * b, 0),
    "mean": lambda b, x: np.mean(x * b, 0),
    "nanmean": lambda b, x: np.nanmean(20 * x * b, 0),
    "average": lambda b, x: np.average(20 * x * b, 0, x[:, 0]),
    "var": lambda b, x: np.var(x.T * b[:, None] * np.array([[0], [40]], x.dtype)),
    "std": lambda b, x: np.std(b * np.array([0, 800], x.dtype)),
    "norm": lambda b, x: np.linalg.norm(20 * x * b),
    "cumsum": lambda b, x: np.cumsum(x * b, 0)[-1],
    "matmul": lambda b, x: x[:, 0] @ (x * b),
    "a product with a vector": lambda b, x: x @ b,
    "einsum": lambda b, x: np.einsum("ij,j,ij->j", x, b, x),
    "take": lambda b, x: b[ROWS],
    "max": lambda b, x: np.max(x * b, 0),
    "log_softmax": lambda b, x: ops.log_softmax(x * b, 1),
    "logsumexp": lambda b, x: ops.logsumexp(x * b, 0),
    "conv": lambda b, x: ops.conv(x.T[None], b.reshape(1, 2, 1)),
    "avg_pool": lambda b, x: ops.avg_pool((x * b).T[None], 1000),
}


def assert_rounded(actual, expected, dtype):
    assert actual.dtype == dtype
    np.testing.assert_allclose(actual.astype(float), expected, 0.02, 0.01)


def all_sums(point, x):
    results = [f(b, x) for f, b in zip(SUMS.values(), point, strict=False)]
    return sum(np.sum(y.astype(np.float32)) for y in results), results


@HALVES
def test_sums_forward_and_backward(request, run, dtype):
    # JAX takes long to compile them, so it gets the first two only.
    sums = [*SUMS.items()][: 2 if "jax" in request.node.name else None]
    b, x = np.ones(2), np.ones((COUNT, 2))
    (_, results), slopes = run(
        ad.value_and_gradient, all_sums, [b.astype(dtype) for _ in sums], x.astype(dtype), has_aux=True
    )
    wrong = {}
    for (name, f), y, slope in zip(sums, results, slopes, strict=True):
        differences = [np.sum(f(b + h, x) - f(b - h, x)) / 2e-6 for h in 1e-6 * np.eye(2)]
        try:
            assert_rounded(y, f(b, x), dtype)
            assert np.sum(y.astype(float)) == pytest.approx(np.sum(f(b, x)), 0.02)
            assert_rounded(slope, differences, dtype)
        except AssertionError:
            wrong[name] = y.dtype, y.flat[0], slope, differences
    assert not wrong, "\n".join(map(str, wrong.items()))


def test_the_cotangent_of_what_a_scan_closes_over(run):
    def f(w, x):
        def part(state, item):
            return state, ad.cond(item > 0, lambda: w[2] * item, lambda: w[3] * item)

        def step(state, row):
            return state, np.sum(w[:2] * row) + ad.scan(part, state, row)[1][0]

        return np.sum(ad.scan(step, 0.0, x)[1].astype(np.float32))

    w, x = np.ones(100, ml_dtypes.bfloat16), np.ones((300, 2), ml_dtypes.bfloat16)
    assert_rounded(run(ad.gradient, f, w, x)[:4], [300, 300, 300, 0], w.dtype)


@HALVES
def test_a_normalisation_with_one_large_entry(run, dtype):
    x = np.ones(768, dtype)
    x[0] = 400
    assert_rounded(run(ad.evaluate, layers.LayerNorm(768, dtype=dtype), x)[0], 767**0.5, dtype)


@HALVES
def test_a_softmax_of_ordinary_arrays(dtype):
    assert_rounded(ops.softmax(np.zeros(COUNT, dtype))[:1] * dtype(COUNT), [1], dtype)
