"""`AutoSparse` against formulas, on every kind of backend, and inside SciPy's solvers."""

import pickle

import numpy as np
import pytest
import scipy.integrate
import scipy.optimize
import scipy.sparse

import adinterface as ad
import adinterface.numpy as anp
import adinterface.scipy.sparse.linalg
from support import ENGINES, assert_close

NUMPY, DIFFERENCES = ad.AutoNumPy(), ad.AutoFiniteDiff()
SPARSE = ad.AutoSparse(NUMPY)
X = np.linspace(0.3, 1.4, 12)


def bordered(x):
    return np.append(x[0] * np.sin(x[1:]), x @ x)


def bordered_jacobian(x):
    return np.vstack([np.column_stack([np.sin(x[1:]), np.diag(x[0] * np.cos(x[1:]))]), 2 * x])


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


BACKENDS = [
    *ENGINES,
    ad.AutoJAX(mode="forward"),
    ad.AutoAutograd(mode="forward"),
    ad.AutoAutograd(mode="reverse"),
    DIFFERENCES,
    ad.SecondOrder(DIFFERENCES, NUMPY),
]


@pytest.mark.parametrize("backend", BACKENDS, ids=repr)
def test_every_backend(backend):
    sparse, tolerance = ad.AutoSparse(backend), 1e-4 if "FiniteDiff" in repr(backend) else 1e-11
    jacobian = ad.prepare(ad.value_and_jacobian, bordered, sparse, 0 * X)
    for y, J in ad.value_and_jacobian(bordered, sparse, X), jacobian(X):
        assert type(J) is scipy.sparse.csr_array and J.nnz == 34
        assert_close(y, bordered(X))
        assert_close(J.toarray(), bordered_jacobian(X), tolerance, tolerance)
    hessian = ad.prepare(ad.value_gradient_and_hessian, rosenbrock, sparse, 0 * X)
    for y, gradient, H in ad.value_gradient_and_hessian(rosenbrock, sparse, X), hessian(X):
        assert H.nnz == 34 and not (H != H.T).nnz
        assert_close(y, scipy.optimize.rosen(X))
        assert_close(gradient, scipy.optimize.rosen_der(X), tolerance, tolerance)
        assert_close(H.toarray(), scipy.optimize.rosen_hess(X), tolerance, tolerance)


def test_other_operators_are_the_backends():
    both = ad.AutoSparse(ad.SecondOrder(DIFFERENCES, NUMPY))
    assert_close(ad.prepare(ad.gradient, rosenbrock, SPARSE)(X), scipy.optimize.rosen_der(X))
    assert_close(ad.prepare(ad.hvp, rosenbrock, both)(X, X), scipy.optimize.rosen_hess_prod(X, X), 1e-6)
    assert ad.second_derivative(lambda t: t**3, SPARSE, 2.0) == 12
    assert SPARSE.is_available()


def test_differences_take_two_runs_a_colour():
    runs = []

    def f(x):
        runs.append(type(x))
        return np.diff(x**2)

    ad.jacobian(f, ad.AutoSparse(DIFFERENCES), np.ones(500))
    assert runs.count(np.ndarray) == 1 + 2 * (2 + 1)  # The value, two colours, and the check.


@pytest.fixture(params=["unprepared", "prepared"])
def sparsely(request):
    def call(op, f, *args, has_aux=False, backend=SPARSE, **options):
        if request.param == "unprepared":
            return op(f, backend, *args, has_aux=has_aux, **options)
        return ad.prepare(op, f, backend, *args, has_aux=has_aux)(*args, **options)

    return call


def test_structures_aux_and_single_precision(sparsely):
    def f(x):
        return {"second": x["u"] * x["v"][0], "first": x["v"][1]}, x["u"].sum()

    x = {"u": np.float32([1, 2]), "v": np.float32([3, 4])}
    J, aux = sparsely(ad.jacobian, f, x, has_aux=True)
    assert J.dtype == np.float32 and aux == 3
    assert_close(J.toarray(), [[3, 0, 1, 0], [0, 3, 2, 0], [0, 0, 0, 1]])
    H, aux = sparsely(ad.hessian, lambda x: (x[0] ** 2 * x[1], "aux"), (3.0, 5.0), has_aux=True)
    assert H.nnz == 3 and aux == "aux"
    assert_close(H.toarray(), [[10, 6], [6, 0]])


@pytest.mark.parametrize("backend", [NUMPY, ad.AutoAutograd(mode="forward")], ids=repr)
def test_complex_numbers(backend):
    sparse, z = ad.AutoSparse(backend), X + 1j * X[::-1]
    assert_close(
        ad.jacobian(lambda z: np.append(z[0] * np.sin(z[1:]), z @ z), sparse, z).toarray(),
        bordered_jacobian(z),
    )
    assert_close(ad.jacobian(lambda x: 1j * bordered(x), sparse, X).toarray(), 1j * bordered_jacobian(X))
    J = ad.jacobian(lambda z: bordered(z.real + 2 * z.imag), sparse, z)
    assert_close(J.toarray(), (1 + 2j) * bordered_jacobian(z.real + 2 * z.imag))
    J = ad.jacobian(lambda x: (x[0] * x[1], x[0] ** 2), sparse, (2.0, 3j))
    assert_close(J.toarray(), [[3j, 2], [4, 0]])
    with pytest.raises(ad.UnsupportedError, match="not holomorphic"):
        ad.jacobian(np.conj, sparse, z)


def test_an_infinite_slope_stays_in_its_entry(sparsely):
    with np.errstate(all="ignore"):
        J = sparsely(ad.jacobian, lambda x: np.sqrt(x[1:]) + 3 * x[:-1], np.array([1.0, 0.0, 4.0, 1.0]))
    np.testing.assert_array_equal(J.data, [3, np.inf, 3, 0.25, 3, 0.5])


def test_a_custom_rule_with_no_pushforward(sparsely):
    sine = ad.custom_rule(np.sin, lambda x, y, dy: dy * np.cos(x))
    expected = np.eye(len(X))
    expected[:, 0] += X * np.cos(X[0])
    expected += (np.sin(X[0]) - 1) * np.eye(len(X))
    assert_close(sparsely(ad.jacobian, lambda x: x * sine(x[0]), X).toarray(), expected)


def test_a_pullback_that_is_no_gradient_gives_no_symmetry():
    flipped = ad.custom_rule(lambda x: x, lambda x, y, dy: -dy, traceable=True)

    def f(x):
        return x[0] * flipped(x[1]) ** 2

    dense = ad.hessian(f, NUMPY, X[:2])
    assert_close(ad.hessian(f, SPARSE, X[:2]).toarray(), dense)


def test_many_colours_go_in_several_batches(monkeypatch):
    monkeypatch.setattr("adinterface._sparsity.products._BATCH_ELEMENTS", 1)
    assert_close(ad.jacobian(np.cumsum, SPARSE, np.ones(40)).toarray(), np.tri(40))


def test_compiled_entries_round_as_the_formula_does():
    def f(x, weights):
        steps = np.diff(np.where(x > 0, x, -x) / weights)
        return np.append(steps * np.roll(x, 3)[1:], 0.1 * (x - offsets) ** 2)

    size = 2000
    offsets, weights = 1e9 + np.arange(size), np.linspace(1, 2, size)
    x, signs = offsets + 1e-3, np.sign(np.cos(np.arange(size)))
    prepared = ad.prepare(ad.jacobian, f, SPARSE)
    assert_close(prepared(x, weights)[size - 1 :].data, 0.2 * (x - offsets), 1e-14, 0)
    x, rolled = signs * weights**2, scipy.sparse.eye_array(size, format="csr")[np.roll(range(size), 3)[1:]]
    slopes = scipy.sparse.diags_array(signs / weights, format="csr")
    expected = (rolled @ x)[:, None] * (slopes[1:] - slopes[:-1]) + np.diff(weights)[:, None] * rolled
    assert abs(prepared(x, weights)[: size - 1] - expected).max() < 1e-13


def test_a_sparse_jacobian_inside_f(sparsely):
    def newton_step(x, target):
        residual, J = ad.value_and_jacobian(lambda u: u**2 - target, SPARSE, x)
        return np.sum(x - adinterface.scipy.sparse.linalg.spsolve(J, residual))

    assert_close(sparsely(ad.gradient, newton_step, X, 2 * X), 0.5 - 1 / X)


def test_a_sparse_matrix_among_the_constants():
    def f(x, matrix):
        return matrix @ x**2

    prepared = ad.prepare(ad.jacobian, f, SPARSE)
    for seed in 0, 1:
        matrix = scipy.sparse.random_array((5, len(X)), density=0.3, format="csr", random_state=seed)
        matrix.data[0] = 0
        for J in prepared(X, matrix), ad.jacobian(f, SPARSE, X, matrix):
            assert J.nnz == matrix.nnz
            assert_close(J.toarray(), matrix.toarray() * 2 * X)


def test_each_result_is_the_callers_own():
    prepared = ad.prepare(ad.jacobian, lambda x: x**2, SPARSE, np.zeros(3))
    first = prepared(np.array([0.0, 1.0, 2.0]))
    assert first.nnz == 3
    first.eliminate_zeros()
    assert_close(prepared(np.ones(3)).toarray(), 2 * np.eye(3))
    assert_close(first.toarray(), np.diag([0.0, 2, 4]))
    first.check_format()


def test_out(sparsely):
    out = ad.jacobian(bordered, SPARSE, 0 * X)
    assert sparsely(ad.value_and_jacobian, bordered, X, out=out)[1] is out
    assert_close(out.toarray(), bordered_jacobian(X))
    for misfit in out.toarray(), out[::-1], out.astype(np.float32):
        with pytest.raises(ad.StructureError, match=r"^out "):
            sparsely(ad.jacobian, bordered, X, out=misfit)


def test_only_an_index_into_x_prepares_again():
    def f(x, where, table, rows):
        return x[where] * table[rows]

    x, where, table = np.ones(3), np.array([0, 2]), np.array([2.0, 3.0, 5.0])
    prepared = ad.prepare(ad.jacobian, f, SPARSE, x, where, table, np.array([0, 1]))
    assert_close(prepared(x, where, -table, np.array([2, 0])).toarray(), [[-5, 0, 0], [0, 0, -2]])
    assert prepared.info.preparations == 1
    for moved in [1, 1], [0, 2], [1, 1]:
        where[:] = moved
        assert_close(prepared(x, where, table, np.array([0, 0])).toarray(), 2 * np.eye(3)[moved])
    assert prepared.info.compiled and prepared.info.preparations == 2
    with pytest.raises(IndexError):
        prepared(x, np.array([0, 3]), table, where)


def test_indices_are_guarded_on_jax():
    prepared = ad.prepare(ad.jacobian, lambda x, i: x[i], ad.AutoSparse(ad.AutoJAX()))
    for indices in [0, 1], [2, 0]:
        assert_close(prepared(np.ones(3), np.array(indices)).toarray(), np.eye(3)[indices])
        assert prepared.info.compiled


def test_random_indices(sparsely):
    def f(x, random):
        return x[random.integers(len(x), size=4)]

    expected = np.eye(len(X))[f(np.arange(len(X)), np.random.default_rng(5))]
    assert_close(sparsely(ad.jacobian, f, X, np.random.default_rng(5)).toarray(), expected)


def test_indices_that_change_unseen_are_refused():
    random = np.random.default_rng(0)
    with pytest.raises(ad.TraceError, match="random or keeps state"):
        ad.jacobian(lambda x: x[random.permutation(len(x))], SPARSE, X)
    before = np.random.get_state()
    np.random.seed(0)
    J = ad.jacobian(lambda x: x[anp.random.permutation(len(x))], SPARSE, X)
    np.random.set_state(before)
    assert_close(J.toarray(), np.eye(len(X))[np.random.RandomState(0).permutation(len(X))])


def test_raw_code_needs_a_pattern():
    import jax
    import jax.numpy as jnp
    import torch

    pattern = np.eye(2, 3) + np.eye(2, 3, 1)
    for backend, x in (ad.AutoJAX(), jnp.array([1.0, 2, 3])), (ad.AutoTorch(), torch.tensor([1.0, 2, 3])):
        with pytest.raises(ad.UnsupportedError, match="pattern="):
            ad.jacobian(lambda x: x[1:] * x[:-1], ad.AutoSparse(backend), x)
        given = ad.AutoSparse(backend, pattern=pattern)
        J = ad.prepare(ad.jacobian, lambda x: x[1:] * x[:-1], given, x)(x)
        assert type(J.data) is np.ndarray
        assert_close(J.toarray(), [[2, 1, 0], [0, 3, 2]])
        assert ad.jacobian(ad.portable(np.sin), ad.AutoSparse(backend), x).nnz == 3
    with pytest.raises(ad.UnsupportedError, match="outside raw code and transforms"):
        jax.jit(lambda x: ad.jacobian(jnp.sin, ad.AutoSparse(ad.AutoJAX(), pattern=np.eye(3)), x))(np.ones(3))


def test_code_that_cannot_be_traced_needs_a_pattern():
    def f(x):
        return scipy.linalg.toeplitz(np.asarray(x, float))[0]

    with pytest.raises(ad.TraceError) as caught:
        ad.jacobian(f, ad.AutoSparse(DIFFERENCES), X)
    assert "pattern=" in caught.value.__notes__[-1]
    assert_close(ad.jacobian(f, ad.AutoSparse(DIFFERENCES, pattern=np.eye(12)), X).toarray(), np.eye(12))


def test_a_given_pattern_keeps_its_stored_zeros(sparsely):
    given = ad.AutoSparse(NUMPY, pattern=ad.hessian(rosenbrock, SPARSE, 0 * X))
    assert_close(sparsely(ad.hessian, rosenbrock, X, backend=given).toarray(), scipy.optimize.rosen_hess(X))


@pytest.mark.parametrize("backend", [NUMPY, DIFFERENCES], ids=repr)
def test_a_bad_pattern_is_caught_at_preparation(backend):
    with pytest.raises(ad.StructureError, match=r"shape \(3, 3\), but the Jacobian has \(12, 12\)"):
        ad.prepare(ad.jacobian, bordered, ad.AutoSparse(backend, pattern=np.eye(3)), X)
    with pytest.raises(ad.StructureError, match=r"shape \(12, 3\), but the Hessian has \(12, 12\)"):
        ad.prepare(ad.hessian, rosenbrock, ad.AutoSparse(backend, pattern=np.eye(12, 3)), X)
    pattern = bordered_jacobian(X) != 0
    pattern[4, 5] = False
    with pytest.raises(ad.StructureError, match="too small: it lacks row 4, column 5,"):
        ad.prepare(ad.jacobian, bordered, ad.AutoSparse(backend, pattern=pattern), X)
    with pytest.raises(ad.StructureError, match="too small"):
        ad.prepare(ad.hessian, rosenbrock, ad.AutoSparse(backend, pattern=np.eye(12)), X)


def test_a_pattern_that_only_later_is_too_small():
    prepared = ad.prepare(ad.jacobian, lambda x: x * x[0], ad.AutoSparse(NUMPY, pattern=np.eye(12)), 0 * X)
    with pytest.raises(ad.StructureError, match="column 0"):
        prepared(X)


def test_a_kink_is_no_missing_entry():
    J = ad.jacobian(lambda x: np.abs(np.diff(x)) + np.max(x[:3]), ad.AutoSparse(DIFFERENCES), np.zeros(4))
    assert J.nnz == 10


def test_a_dense_pattern_warns():
    with pytest.warns(ad.PerformanceWarning, match="is dense"):
        J = ad.jacobian(lambda x: x - np.mean(x), SPARSE, np.ones(70))
    assert_close(J.toarray(), np.eye(70) - 1 / 70)
    with pytest.warns(ad.PerformanceWarning, match="70 pushforwards"):
        ad.jacobian(bordered, ad.AutoSparse(DIFFERENCES), np.ones(70))


@pytest.mark.parametrize(("op", "f"), [(ad.jacobian, np.sin), (ad.hessian, rosenbrock)])
def test_what_is_too_large_to_be_dense(op, f):
    x = np.ones(20_000)
    with pytest.raises(ad.UnsupportedError, match="AutoSparse"):
        op(f, NUMPY, x)
    assert op(f, SPARSE, x).shape == (20_000, 20_000)


def test_the_selector_is_a_value():
    pattern = np.eye(3, dtype=bool)
    given = ad.AutoSparse(NUMPY, pattern=pattern)
    pattern[0, 1] = True
    same = ad.AutoSparse(NUMPY, pattern=scipy.sparse.eye(3))
    assert len({given, same, pickle.loads(pickle.dumps(given))}) == 1
    assert len({given, SPARSE, ad.AutoSparse(NUMPY, pattern=pattern), ad.AutoSparse(DIFFERENCES)}) == 4
    assert repr(given) == "AutoSparse(AutoNumPy(), pattern=<3 of 3 by 3>)"
    prepared = pickle.loads(pickle.dumps(ad.prepare(ad.jacobian, np.square, given)))
    assert_close(prepared(np.ones(3)).toarray(), 2 * np.eye(3))


def test_bad_selectors():
    for backend in "numpy", ad.AutoNumPy, SPARSE:
        with pytest.raises(TypeError, match="takes a selector"):
            ad.AutoSparse(backend)
    with pytest.raises(TypeError, match="goes outside"):
        ad.SecondOrder(SPARSE, NUMPY)
    for pattern in np.ones(3), "banded", {"rows": 3}:
        with pytest.raises(ad.StructureError, match="must be a matrix"):
            ad.AutoSparse(NUMPY, pattern=pattern)


def test_least_squares():
    def residuals(x, target):
        return np.concatenate([np.sinh(x) - np.sinh(target), np.diff(x) - np.diff(target)])

    target = np.linspace(-1, 1, 300)
    jacobian = ad.prepare(ad.jacobian, residuals, SPARSE)
    fit = scipy.optimize.least_squares(residuals, np.zeros(300), jacobian, args=(target,))
    assert scipy.sparse.issparse(fit.jac) and jacobian.info.preparations == 1
    assert_close(fit.x, target, atol=1e-6)


def test_trust_constr():
    gradient, hessian = (ad.prepare(op, rosenbrock, SPARSE) for op in (ad.gradient, ad.hessian))
    fit = scipy.optimize.minimize(rosenbrock, X, method="trust-constr", jac=gradient, hess=hessian)
    assert_close(fit.x, np.ones(len(X)), atol=1e-6)


def test_bdf():
    def heat(u, t):
        return 51**2 * np.diff(np.pad(u, 1), 2)

    mode, rate = np.sin(np.pi * np.arange(1, 51) / 51), 4 * 51**2 * np.sin(np.pi / 102) ** 2
    jacobian = ad.prepare(ad.jacobian, heat, SPARSE)
    solution = scipy.integrate.solve_ivp(
        lambda t, u: heat(u, t), (0, 0.1), mode, "BDF", jac=lambda t, u: jacobian(u, t), rtol=1e-8, atol=1e-10
    )
    assert solution.njev and jacobian.info.compiled
    assert_close(solution.y[:, -1], np.exp(-0.1 * rate) * mode, 1e-6)
