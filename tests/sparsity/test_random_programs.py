"""The sparse result is the dense one. Set ADINTERFACE_SEEDS for a longer run."""

import numpy as np
import pytest

import adinterface as ad
from sampling import seeds
from sparsity.programs import STEPS, arguments, program

DENSE = ad.AutoNumPy()
SPARSE = ad.AutoSparse(DENSE)


def cases(seed):
    f = program(seed)
    yield ad.jacobian, f
    yield ad.hessian, lambda *args: np.sum(np.sin(f(*args)))


def assert_same(sparse, dense, seed):
    assert sparse.has_canonical_format
    np.testing.assert_allclose(
        sparse.toarray(), dense, rtol=1e-9, atol=1e-11, err_msg=str(program(seed).steps)
    )


@pytest.mark.parametrize("seed", seeds(len(STEPS)))
def test_unprepared(seed):
    random = np.random.default_rng(seed)
    for op, f in cases(seed):
        args = arguments(random, zeros=0.4 * (seed % 2))
        found, pattern = op(f, SPARSE, *args), ad.sparsity(op, f, *args)
        assert_same(found, op(f, DENSE, *args), seed)
        assert np.array_equal(found.indptr, pattern.indptr) and np.array_equal(found.indices, pattern.indices)


@pytest.mark.parametrize("seed", seeds(len(STEPS)))
def test_prepared_at_zeros_and_called_with_other_indices(seed, monkeypatch):
    if seed % 2:  # The native compiler then treats these small products as it would large ones.
        monkeypatch.setattr("adinterface_native.graph.entries._Expansion._spend", lambda *_: None)
    random = np.random.default_rng(seed)
    op, f = list(cases(seed))[seed % 3 == 0]
    x, indices, factors = arguments(random, zeros=1)
    prepared = ad.prepare(op, f, SPARSE, x, indices, factors)
    x, others, factors = arguments(random, zeros=0.2)
    for new in indices.copy(), others:
        indices[:] = new
        assert_same(prepared(x, indices, factors), op(f, DENSE, x, indices, factors), seed)
        assert prepared.info.compiled
