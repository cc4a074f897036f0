"""Sparse matrices inside f: values against SciPy's own, and derivatives against finite differences."""

import dataclasses
import importlib
import pickle
import re
import warnings
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg

import adinterface as ad
from adinterface.scipy import sparse
from adinterface.scipy._registry import RULES
from support import assert_close, numerical_gradient

pytestmark = pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")

ROWS, COLUMNS = np.array([0, 2, 1, 0, 3, 2, 0, 3]), np.array([1, 2, 0, 1, 3, 0, 3, 1])
X = np.array([0.7, -1.2, 0.4, 1.1, 0.9, -0.3, 0.6, 1.5])
DENSE = np.cos(np.arange(16.0)).reshape(4, 4)
FIXED = np.where(DENSE > 0.2, DENSE, 0)


def written(A, key, value):
    A = A.tocsr(copy=True)
    A[key] = value
    return A


def with_diagonal(A, values):
    A = A.tocsr(copy=True)
    A.setdiag(values)
    return A


def scaled_in_place(A, factor):
    alias = A = A.copy()
    A *= factor
    A /= 3
    A += A
    A.sum_duplicates()
    A.eliminate_zeros()
    return alias + A


# Each takes the module, a matrix with duplicates, an ordinary matrix and the values.
CASES = {
    "formats": lambda sp, A, F, x: [A.tocoo(), A.tocsc(), A.tocsr(), A.todia(), A.asformat("csc"), A.copy()],
    "dense": lambda sp, A, F, x: [A.toarray(), type(A)(A.toarray()), type(A)(A), A.astype(complex).real],
    "arrays": lambda sp, A, F, x: [
        sp.csr_array((x[:3], [2, 0, 1], [0, 2, 3])),
        sp.csc_matrix((x[:3], [2, 0, 1], [0, 2, 3]), shape=(4, 2)),
        sp.dia_array((x.reshape(2, 4), [0, -1]), shape=(4, 4)),
        sp.coo_array(([x[0], 2.0], ([0, 1], [1, 1]))),
    ],
    "vectors": lambda sp, A, F, x: [A @ x[:4], x[:4] @ A, F @ x[:4], x[:4] @ F, A @ DENSE[0], DENSE[0] @ A],
    "blocks": lambda sp, A, F, x: [A @ x.reshape(4, 2), x.reshape(2, 4) @ F, A.dot(DENSE), DENSE @ A],
    "products": lambda sp, A, F, x: [A @ A, A @ F, F.T @ A, A * A, A * F, A**2, A**3, A.dot(F)],
    "sums": lambda sp, A, F, x: [A + F, F - A, A - A.T, -A, sum([A, A]), A + DENSE, A.toarray() - F],
    "scaling": lambda sp, A, F, x: [x[0] * A, F * x[1], x[2] * F, A / x[3], 2 * A, scaled_in_place(F, x[0])],
    "each": lambda sp, A, F, x: [A.multiply(F), A.multiply(x[:4]), F.multiply(x[:4, None]), A / (2 + DENSE)],
    "functions": lambda sp, A, F, x: [abs(A), A.sin(), A.power(3), A.expm1(), (A * 1j).conj().imag],
    "parts": lambda sp, A, F, x: [sp.diags_array(x * (1 + 2j)).real, (A * 1j).tolil().imag, F.real],
    "kron's formats": lambda sp, A, F, x: [
        sp.kron(sp.eye_array(2), x.reshape(2, 4)).data,
        sp.kron(x[:2, None], sp.eye(3)).col,
        sp.kron(A, DENSE) @ np.arange(16.0),
        sp.kron(A, DENSE).T + sp.kron(A, sp.eye(4)),
    ],
    "turning": lambda sp, A, F, x: [A.T, A.transpose(copy=True), A.reshape(2, 8)],
    "reducing": lambda sp, A, F, x: [A.sum(), A.sum(0), A.sum(axis=-1), A.mean(), A.mean(1), A.trace()],
    "diagonal": lambda sp, A, F, x: [A.diagonal(), A.diagonal(1), A.diagonal(-2), with_diagonal(F, x[:4])],
    "slicing": lambda sp, A, F, x: [
        (B := A.tocsr())[1:3],
        B[:, ::2],
        B[[3, 0]][:, [1, 3]],
        B[np.ix_([0, 2], [0, 1])],
        B[0, 1],
        B[1, 1],
        B[np.array([True, False, True, True])],
    ],
    "writing": lambda sp, A, F, x: [written(A, (1, 1), x[0]), written(A, (0, slice(None)), 0)],
    "diags": lambda sp, A, F, x: [
        sp.diags(x[:4]),
        sp.diags([x[:3], x[4:], 1.0], [-1, 0, 2], shape=(4, 4), format="csr"),
        sp.diags_array([x[0], -2 * x[0], 1.0], offsets=[-1, 0, 1], shape=(3, 5)),
        sp.spdiags(x.reshape(2, 4), [0, 1], 4, 4),
        x[0] * sp.eye(3) + sp.identity(3),
    ],
    "kron": lambda sp, A, F, x: [sp.kron(A, F), sp.kron(sp.eye(2), A, "csc"), sp.kronsum(A, FIXED[:2, :2])],
    "keys": lambda sp, A, F, x: [sp.kron(A.todok(), F), sp.hstack([F.todok(), A.todok()])],
    "joining": lambda sp, A, F, x: [
        sp.bmat([[A, None], [F, A.T]], format="csr"),
        sp.block_array([[A, sp.coo_array(x[:4, None])]]),
        sp.hstack([A, F]),
        sp.vstack([F, x.reshape(2, 4), A]),
        sp.block_diag([A, FIXED, x[:4].reshape(2, 2)]),
        sp.tril(A),
        sp.triu(A, 1, "csc"),
    ],
}


def results(sp, kind, names):
    def f(x):
        cls = getattr(sp, kind)
        found = [
            item
            for name in names
            for item in CASES[name](sp, cls((x, (ROWS, COLUMNS)), shape=(4, 4)), cls(FIXED), x)
        ]
        dense = [item.toarray() if scipy.sparse.issparse(item) else item for item in found]
        return [np.asarray(item) if type(item) is np.matrix else item for item in dense]

    return f


def scalar(f):
    return lambda x: sum(np.sum(np.sin(y + np.arange(y.size).reshape(y.shape))) for y in f(x))


@pytest.mark.parametrize("kind", [f"{a}_{b}" for a in ("coo", "csr", "csc") for b in ("array", "matrix")])
@pytest.mark.parametrize("name", CASES)
def test_each_operation(name, kind):
    ours, theirs = results(sparse, kind, [name]), results(scipy.sparse, kind, [name])
    for found, expected in zip(ad.vjp(ours, ad.AutoNumPy(), X)[0], theirs(X), strict=True):
        assert_close(found, expected)
    direction = np.cos(np.arange(8.0))
    slope = numerical_gradient(lambda t: scalar(theirs)(X + t * direction), 0.0)
    assert_close(ad.gradient(scalar(ours), ad.AutoNumPy(), X) @ direction, slope, rtol=1e-6)


def test_on_every_engine(run):
    def f(x, sp=sparse):
        A = sp.csr_array((x, (ROWS, COLUMNS)), shape=(4, 4))
        return x[4:] @ ((A.T @ A)[::-1] @ x[:4])

    assert_close(run(ad.gradient, f, X), numerical_gradient(lambda x: f(x, scipy.sparse), X))


def system(sp, x):
    """Neither symmetric nor nearly singular."""
    return sp.csc_array((x, (ROWS, COLUMNS)), shape=(4, 4)) + 4 * sp.eye_array(4)


def positive(sp, x):
    return (system(sp, x) + system(sp, x).conj().T).tocsr()


def as_operator(sp, x):
    return sp.linalg.LinearOperator(
        (4, 4), lambda v: 4 * v.ravel() + x[:4] * np.roll(v.ravel(), 1), dtype=x.dtype
    )


def opaque(sp):
    factors = scipy.sparse.linalg.splu(system(scipy.sparse, X))
    return sp.linalg.LinearOperator((4, 4), factors.solve, lambda v: factors.solve(v, "T"), dtype=float)


TIGHT = {"rtol": 1e-13}
SOLVES = {
    "spsolve": lambda sp, x: [
        sp.linalg.spsolve(system(sp, x), x[:4] ** 2),
        sp.linalg.spsolve(system(sp, x).tocsr(), DENSE),
        sp.linalg.spsolve(system(sp, X), x[:4, None]),
    ],
    "splu": lambda sp, x: [
        (lu := sp.linalg.splu(system(sp, x))).solve(x[4:]),
        lu.solve(DENSE, "T"),
        lu.solve(x[:4], "H"),
        sp.linalg.splu(system(sp, X)).solve(x[:4].real),
    ],
    "factorized": lambda sp, x: [(solve := sp.linalg.factorized(system(sp, x)))(solve(x[:4]))],
    "cg": lambda sp, x: [
        sp.linalg.cg(A := positive(sp, x), x[:4], M=sp.diags_array(1 / A.diagonal()), x0=x[4:], **TIGHT)[0],
        sp.linalg.cg(positive(sp, X), x[:4], **TIGHT)[0],
    ],
    "gmres": lambda sp, x: [
        sp.linalg.gmres(system(sp, x), x[:4], restart=4, **TIGHT)[0],
        sp.linalg.gmres(as_operator(sp, x), np.ones(4), **TIGHT)[0],
        sp.linalg.gmres(opaque(sp), x[:4].real, **TIGHT)[0],
    ],
    "bicgstab": lambda sp, x: [
        sp.linalg.bicgstab(system(sp, x).toarray(), x[:4], **TIGHT)[0],
        sp.linalg.bicgstab(
            2 * sp.linalg.aslinearoperator(system(sp, x)).T + as_operator(sp, x), x[4:], **TIGHT
        )[0],
    ],
    "operators": lambda sp, x: [
        (A := sp.linalg.aslinearoperator(system(sp, x))) @ x[:4],
        (A.H @ A - A / 2) @ DENSE,
        x[:4] @ A,
        as_operator(sp, x).matmat(DENSE),
    ],
}


def solved(sp, names):
    return scalar(lambda x: [y.real + y.imag / 2 for name in names for y in SOLVES[name](sp, x)])


@pytest.mark.parametrize("x", [X, X + 0.3j * X[::-1]], ids=["real", "complex"])
@pytest.mark.parametrize("name", SOLVES)
def test_each_solve(name, x):
    ours, theirs = solved(sparse, [name]), solved(scipy.sparse, [name])
    value, slope = ad.value_and_gradient(ours, ad.AutoNumPy(), x)
    assert_close(value, theirs(x))
    assert_close(ours(x), theirs(x))
    assert_close(slope, numerical_gradient(theirs, x, 1e-3), rtol=1e-6, atol=1e-8)


def test_solves_to_second_order_on_every_engine(run):
    def f(x, sp=sparse):
        u = sp.linalg.spsolve(system(sp, x), x[:4])
        return np.sum(sp.linalg.gmres(as_operator(sp, x), u, **TIGHT)[0] ** 2)

    v = np.cos(np.arange(8.0))

    def along(x):
        return numerical_gradient(lambda t: f(x + t * v, scipy.sparse), 0.0, 1e-2)

    assert_close(
        run(ad.hvp, f, X, v) @ v, numerical_gradient(lambda t: along(X + t * v), 0.0, 1e-2), rtol=1e-5
    )
    assert_close(run(ad.pushforward, f, X, v), along(X), rtol=1e-6)


def test_a_subclass_of_an_operator_has_the_transpose_that_it_defines():
    class Rolling(sparse.linalg.LinearOperator):
        def _matvec(self, v):
            return np.roll(v, 1, 0)

    class Both(Rolling):
        def _rmatmat(self, V):
            return np.roll(V, -1, 0)

    assert_close(ad.gradient(lambda x: (Both(float, (8, 8)).T @ x)[0], ad.AutoNumPy(), X), np.eye(8)[1])
    with pytest.raises(NotImplementedError):
        Rolling(float, (8, 8)).T @ X


def test_every_function_with_a_rule_is_tried():
    importlib.import_module("adinterface.scipy.sparse.linalg")
    source = Path(__file__).read_text() + Path(__file__).with_name("test_modelling.py").read_text()
    names = [name.removeprefix("sparse.") for name in RULES if name.startswith("sparse.")]
    assert len(names) > 12 and [name for name in names if not re.search(rf"(sp|lib)\.{name}\(", source)] == []


def test_the_derivatives_use_the_factors_again(monkeypatch):
    calls, splu = [], scipy.sparse.linalg.splu
    f = solved(sparse, ["factorized"])
    p = ad.prepare(ad.hvp, f, ad.AutoNumPy(), X, X)
    monkeypatch.setattr(scipy.sparse.linalg, "splu", lambda *a, **k: calls.append(1) or splu(*a, **k))
    p(2 * X, X)
    assert len(calls) == 1


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "dia", "bsr"])
def test_a_constant_is_an_input_and_still_a_matrix(format):
    def f(x, H):
        assert scipy.sparse.issparse(H) and isinstance(H, kind) and H.format == format
        return x @ (H.T @ (H @ x)) / 2 + H.sum() * x[0] + H.diagonal() @ x

    def slope(H):
        return H.T @ H @ X[:4] + H.sum() * np.eye(4)[0] + np.diag(H)

    given = scipy.sparse.coo_array(FIXED).asformat(format)
    kind = type(given)
    p = ad.prepare(ad.gradient, f, ad.AutoNumPy(), X[:4], given)
    given.data *= 3
    assert_close(p(X[:4], given), slope(3 * FIXED))
    assert p.info.compiled and p.info.preparations == 1
    assert_close(p(X[:4], scipy.sparse.coo_array(FIXED.T).asformat(format)), slope(FIXED.T))


def test_matrices_inside_structures(run):
    @dataclasses.dataclass
    class Graph:
        edges: object

    H = scipy.sparse.csr_matrix(FIXED)
    found = run(
        ad.gradient, lambda x, c: np.sum(c.edges * x["w"] + x["H"].T @ x["w"]), {"w": X[:4], "H": H}, Graph(H)
    )
    assert_close(found["w"], FIXED.sum(0) + FIXED.sum(1))
    assert found["H"] is None and type(H) is scipy.sparse.csr_matrix


def test_a_constant_with_an_unsorted_pattern_stays_whole():
    H = scipy.sparse.csr_array(([1.0, 2.0, 3.0], [1, 0, 1], [0, 3, 3]), shape=(2, 2))
    p = ad.prepare(ad.gradient, lambda x, H: np.sum(abs(H) @ x), ad.AutoNumPy(), np.ones(2), H)
    assert_close(p(np.ones(2), H), [2, 4])
    assert_close(H.toarray(), [[2, 4], [0, 0]])


def test_a_method_with_no_rule_works_on_a_constant():
    H = scipy.sparse.csr_array(FIXED)
    with pytest.warns(ad.PerformanceWarning, match="csr_array.max needs the values"):
        p = ad.prepare(ad.gradient, lambda x, H: x * H.max(), ad.AutoNumPy(), 1.0, H)
    assert p(1.0, 2 * H) == 2


def test_indices_among_the_constants_are_guarded(engine):
    def f(x, rows):
        return np.arange(4.0) @ (sparse.csr_array((x, (rows, COLUMNS)), shape=(4, 4)) @ np.ones(4))

    p = ad.prepare(ad.gradient, f, engine, X, ROWS)
    for rows in ROWS, ROWS[::-1].copy(), ROWS:
        assert_close(p(X, rows), rows)


def test_what_cannot_be_done_names_the_remedy():
    H, backend = scipy.sparse.csr_array(FIXED), ad.AutoNumPy()
    assert_close(ad.gradient(lambda x: np.sum(x @ H), backend, X[:4]), FIXED.sum(1))
    with pytest.raises(Exception, match=r"adinterface.scipy.sparse, or pass it to f as a constant"):
        ad.gradient(lambda x: np.sum(H @ x), backend, X[:4])
    with pytest.raises(ad.TraceError, match=r"csc_array.max has no(.|\n)*\.data"):
        ad.gradient(lambda x: system(sparse, x).max(), backend, X)
    with pytest.raises(ad.TraceError, match="eigs"):
        ad.gradient(lambda x: sparse.linalg.eigs(positive(sparse, x), 1)[0][0].real, backend, X)
    with pytest.raises(ad.TraceError, match="callback="):
        ad.gradient(lambda x: sparse.linalg.cg(H, x, callback=print)[0][0], backend, X[:4])
    with pytest.raises(ad.StructureError, match=r"aux is a csc_array(.|\n)*\.data"):
        ad.gradient(lambda x: (x[0], system(sparse, x)), backend, X, has_aux=True)
    with pytest.raises(ad.TraceError, match=r"np.matrix"):
        ad.gradient(lambda x: np.sum(sparse.csr_matrix(system(sparse, x)).todense() * DENSE), backend, X)
    with pytest.raises(ValueError, match="dimension mismatch"):
        ad.gradient(lambda x: np.sum(system(sparse, x) @ x), backend, X)


def test_a_solver_that_fails_keeps_its_value_and_has_no_derivative(run):
    def stopped(x, sp=sparse):
        return sp.linalg.cg(positive(sp, x), np.ones(4), maxiter=1)

    found, code = run(ad.evaluate, stopped, X)
    assert_close(found, stopped(X, scipy.sparse)[0])
    assert code == 1
    with pytest.raises(ad.ConvergenceError, match="maxiter"):
        run(ad.gradient, lambda x: stopped(x)[0].sum(), X)
    with warnings.catch_warnings(), pytest.raises(ad.ConvergenceError, match="singular"):
        warnings.simplefilter("ignore", scipy.sparse.linalg.MatrixRankWarning)
        run(
            ad.gradient,
            lambda x: sparse.linalg.spsolve(sparse.diags(x, format="csc"), x).sum(),
            np.arange(2.0),
        )


def test_outside_f_a_matrix_is_scipys():
    A = sparse.kron(sparse.eye_array(2), sparse.csr_array(FIXED), format="csr")
    assert isinstance(A, scipy.sparse.csr_array) and isinstance(scipy.sparse.csr_array(A), sparse.csr_array)
    assert_close(pickle.loads(pickle.dumps(A.T @ A)).toarray(), np.kron(np.eye(2), FIXED.T @ FIXED))
    assert_close(ad.gradient(lambda x: np.sum(A.T.tolil() @ x), ad.AutoNumPy(), X), A.sum(1))
