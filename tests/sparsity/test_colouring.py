"""Any matrix comes back from its products, and the usual shapes take few."""

import numpy as np
import pytest
import scipy.sparse

from adinterface._sparsity.compression import compress, compress_symmetric, cost_of


def pattern_of(matrix):
    return scipy.sparse.csr_array(matrix != 0)


def recovered(matrix, sweeps):
    data = np.full(np.count_nonzero(matrix), np.nan)
    for sweep in sweeps:
        seeds = np.arange(sweep.products_needed)[:, None] == sweep.colours
        products = seeds @ (matrix if sweep.by_rows else matrix.T)
        data[sweep.entries] = products[sweep.products, sweep.places]
    return data


def test_random_matrices_are_recovered():
    random, kinds = np.random.default_rng(0), set()
    for _ in range(150):
        shape = random.integers(1, 40, 2)
        full_rows, full_columns = (random.random(size) < 0.04 for size in shape)
        density = random.uniform(0, 0.5) ** 2 + full_rows[:, None] + full_columns
        matrix = random.normal(size=shape) * (random.random(shape) < density)
        for options in {}, {"forward": False}, {"reverse": False}:
            sweeps = compress(pattern_of(matrix), **options)
            np.testing.assert_array_equal(recovered(matrix, sweeps), matrix[matrix != 0])
            assert all(options.get("reverse" if sweep.by_rows else "forward", True) for sweep in sweeps)
            kinds.add(tuple(sweep.by_rows for sweep in sweeps))
        square = matrix[: min(shape), : min(shape)]
        square = square + square.T
        sweeps = compress_symmetric(pattern_of(square), by_rows=True)
        np.testing.assert_array_equal(recovered(square, sweeps), square[square != 0])
    assert kinds == {(), (False,), (True,), (False, True), (True, False)}


N = 200
BAND = sum(np.eye(N, k=k) for k in (-1, 0, 1))
FIRST = np.eye(N)[0]


@pytest.mark.parametrize(
    ("matrix", "most"),
    [
        (np.eye(N), 1),
        (BAND, 3),
        (BAND + FIRST, 4),
        (BAND + FIRST[:, None], 4),
        (BAND + FIRST + FIRST[:, None], 5),
    ],
    ids=["diagonal", "band", "full column", "full row", "arrow"],
)
def test_products_of_a_jacobian(matrix, most):
    assert cost_of(compress(pattern_of(matrix))) <= most


@pytest.mark.parametrize(
    ("matrix", "most"),
    [(BAND, 3), (np.eye(N) + FIRST + FIRST[:, None], 2), (BAND + FIRST[::-1] + FIRST[::-1, None], 4)],
    ids=["band", "arrow", "band with a last row"],
)
def test_products_of_a_hessian(matrix, most):
    assert cost_of(compress_symmetric(pattern_of(matrix), by_rows=True)) <= most
