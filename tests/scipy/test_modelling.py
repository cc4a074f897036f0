"""What modellers write, against SciPy's values and differences of them."""

import dataclasses
import math
from math import cos

import numpy as np
import pytest
import scipy.integrate
import scipy.interpolate
import scipy.sparse.linalg
import scipy.spatial.transform

import adinterface as ad
from adinterface.scipy import integrate, interpolate, optimize, sparse
from adinterface.scipy.spatial import transform
from support import assert_close, numerical_gradient

NATIVE = ad.AutoNumPy()
X = np.array([0.7, -0.4, 1.3])
RAIN, LEVELS = np.array([1.0, 3, 0, 2]), [0.5, 2, 1, 1]
pytestmark = pytest.mark.filterwarnings("error::adinterface.PerformanceWarning")


def season(t):
    return math.sin(t) + cos(2 * t) * LEVELS[math.floor(t)]


def reservoir(x, lib=integrate):
    def slope(t, y):
        change = np.zeros(1)
        change[0] = x[0] * RAIN[int(t / x[2])] + season(t) - math.exp(x[1]) * float(y[0])
        return change

    return lib.solve_ivp(slope, (0, 3.5), [1.0], rtol=1e-11, atol=1e-12).y[0, -1]


def test_math_and_tables_in_a_right_hand_side(run):
    value, gradient = run(ad.value_and_gradient, reservoir, X)
    assert_close(value, reservoir(X, scipy.integrate), rtol=1e-8)
    steps = 1e-3 * np.eye(3)
    slopes = [(reservoir(X + h, scipy.integrate) - reservoir(X - h, scipy.integrate)) / 2e-3 for h in steps]
    assert_close(gradient, slopes, rtol=1e-4)


@dataclasses.dataclass
class Lake:
    rate: float
    settings: dict

    def inflow(self, t):
        return self.settings["rows"][int(t)][1] * math.exp(-t)

    def __call__(self, t, y):
        return [self.rate * self.inflow(t)]


def test_tables_in_an_object_a_dict_and_a_list_of_traced_values():
    def f(x):
        lake = Lake(x[0], {"rows": [[0, x[1]], [0, 3.0]]})
        return integrate.solve_ivp(lake, (0, 1.5), [0.0], rtol=1e-9, atol=1e-12).y[0, -1]

    first, second = 1 - math.exp(-1), math.exp(-1) - math.exp(-1.5)
    assert_close(ad.gradient(f, NATIVE, X[:2]), [X[1] * first + 3 * second, X[0] * first], rtol=1e-6)


def test_math_in_an_integrand_and_a_root():
    assert_close(ad.gradient(lambda p: integrate.quad(math.exp, 0, p)[0], NATIVE, 1.0), math.e)
    assert_close(ad.gradient(lambda p: optimize.brentq(lambda u: math.exp(u) - p, 0, 5), NATIVE, 2.0), 0.5)


@pytest.mark.parametrize(
    "write",
    [
        lambda lake: lake.settings["calls"].__iadd__(1),
        lambda lake: lake.settings.pop("spare", None),
        lambda lake: setattr(lake, "rate", lake.rate + 1),
    ],
)
def test_a_copy_does_not_hide_a_write(write):
    def f(p):
        lake = Lake(1.0, {"calls": np.zeros(1), "spare": 0})

        def slope(t, y):
            level = p * math.sin(t) + lake.settings["calls"] + lake.rate + len(lake.settings)
            write(lake)
            return level

        return integrate.solve_ivp(slope, (0, 1e-3), [1.0]).y[0, -1]

    with pytest.raises(ad.TraceError):
        ad.gradient(f, NATIVE, 1.0)


@pytest.mark.parametrize("size", [2, 3, 4, 9, 3000])
def test_a_periodic_spline(size):
    knots, points = np.linspace(0, 1, size) ** 1.3, np.array([0.01, 0.5, 0.99, 1.7])

    def f(x, lib=interpolate):
        y = np.sin(x[0] + x[1] * np.arange(size - 1.0)[:, None] * [1, 2] / size)
        spline = lib.CubicSpline(x[2] * knots, np.concatenate([y, y[:1]]), bc_type="periodic")
        return np.sum(spline(points) ** 2)

    value, gradient = ad.value_and_gradient(f, NATIVE, X)
    assert_close(value, f(X, scipy.interpolate))
    assert_close(gradient, numerical_gradient(lambda x: f(x, scipy.interpolate), X), rtol=1e-5, atol=1e-7)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_interpolators_at_a_repeated_knot_and_at_nan(run):
    def f(y, lib=interpolate):
        line = lib.interp1d([0.0, 1, 1], y)([0.5, 1.0])
        grid = lib.RegularGridInterpolator([[0.0, 1, 2]], y, "nearest", bounds_error=False, fill_value=7.0)
        return line, grid([math.nan, 3, 1.2])

    for ours, theirs in zip(run(ad.evaluate, f, X), f(X, scipy.interpolate), strict=True):
        np.testing.assert_allclose(ours, theirs)
    assert_close(run(ad.gradient, lambda y: f(y)[0].sum(), X), [0.5, 0.5, 1])
    with pytest.raises(ValueError, match="out of bounds"):
        run(ad.gradient, lambda y: interpolate.RegularGridInterpolator([[0.0, 1, 2]], y)([math.nan])[0], X)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("fill", [0.0, "extrapolate"])
@pytest.mark.parametrize("rows", [(), (2,)])
@pytest.mark.parametrize("knots", [[0.0, 1, 1, 2], [0.0, 1, 2, 2], [0.0, 0, 1, 2]])
def test_a_line_takes_scipys_side_of_a_repeated_knot(knots, rows, fill):
    def f(y, lib=interpolate):
        return lib.interp1d(knots, y, bounds_error=False, fill_value=fill)([0, 0.5, 1, 1.5, 2])

    y = np.broadcast_to([3.0, 1, 4, 9], (*rows, 4)).copy()
    np.testing.assert_allclose(ad.value_and_pushforward(f, NATIVE, y, y)[0], f(y, scipy.interpolate))


def agrees(call, ours, theirs, x):
    """In its value, and in the gradient and a curvature of a weighted sum."""

    def total(x, lib=ours):
        y = call(lib, x)
        return np.sum(y * np.cos(np.arange(y.size)).reshape(y.shape)), y

    (_, y), gradient = ad.value_and_gradient(total, NATIVE, x, has_aux=True)
    assert_close(y, call(theirs, x))
    assert_close(gradient, numerical_gradient(lambda x: total(x, theirs)[0], x), rtol=1e-5, atol=1e-7)
    line = [total(x + 1e-3 * k * X, theirs)[0] for k in range(-2, 3)]
    curvature = np.dot([-1, 16, -30, 16, -1], line) / 12e-6
    assert_close(ad.hvp(lambda x: total(x)[0], NATIVE, x, X) @ X, curvature, rtol=1e-5, atol=1e-6)


def stiffness(lib, x, format="lil_array"):
    K = getattr(lib, format)((6, 6))
    K[5, 5] = 2.0
    for i in range(4):
        K[i, i] += 3 + x[i % 3] ** 2
        K[i, -1] -= x[0] / 4
        K[-1, i] = K[i, 5]
        K[np.ix_([i, i + 1], [i, i + 1])] += np.exp(x[1]) * np.array([[1, -1], [-1, 1]])
    return K


def pinned(lib, x, format):
    K = stiffness(lib, x, format)
    before = K.copy()
    K[0, :] = 0
    K[0, 0] = 1
    K *= 2
    again = lib.csr_array(K).tolil()
    again.setdiag(x[2] + 7)
    return lib.linalg.spsolve(K.tocsc(), before @ np.arange(6.0)) + (again.T + K)[[1], :].toarray()[0]


@pytest.mark.parametrize("format", ["lil_array", "lil_matrix", "dok_array", "dok_matrix"])
def test_assembly(format):
    agrees(lambda lib, x: pinned(lib, x, format), sparse, scipy.sparse, X)


def modes(lib, x, **options):
    M = lib.diags_array(2 + np.sin(x[2] * np.arange(6))).tocsc()
    w, V = lib.linalg.eigsh(stiffness(lib, x).tocsc(), 2, M, **options)
    return np.append(w, V * V[:1])


SPARSE = {
    "eigsh": modes,
    "eigsh with a shift": lambda lib, x: modes(lib, x, sigma=0),
    **{
        f"eigenvalues {which}": lambda lib, x, which=which: lib.linalg.eigsh(
            stiffness(lib, x).tocsr(), 3, which=which, return_eigenvectors=False
        )
        for which in ["LM", "SM", "LA", "SA", "BE"]
    },
    "expm_multiply": lambda lib, x: lib.linalg.expm_multiply(-stiffness(lib, x).tocsr(), np.tile(x, 2)),
    "expm_multiply at zero": lambda lib, x: lib.linalg.expm_multiply(np.outer(x - X, X), X),
    "expm_multiply over times": lambda lib, x: (
        lib.linalg.expm_multiply(1j * stiffness(lib, x).tocsr(), np.eye(6, 2), x[0], 2 * x[2], 3).real
    ),
}


@pytest.mark.parametrize("name", SPARSE)
def test_eigenpairs_and_exponentials(name):
    agrees(SPARSE[name], sparse, scipy.sparse, X)


def test_assembly_eigenpairs_and_exponentials_on_every_engine(run):
    def f(x, lib=sparse):
        K = stiffness(lib, x).tocsr()
        return lib.linalg.eigsh(K, 1)[0][0] + lib.linalg.expm_multiply(-K, np.ones(6))[0]

    assert_close(run(ad.gradient, f, X), numerical_gradient(lambda x: f(x, scipy.sparse), X), rtol=1e-6)


def test_a_repeated_eigenvalue_has_a_gradient_and_its_vectors_do_not():
    def pairs(d, k=2):
        return sparse.linalg.eigsh(sparse.diags_array([d, np.zeros(3)], offsets=[0, 1]), k)

    d = np.array([1.0, 2, 5, 5])
    assert_close(ad.gradient(lambda d: pairs(d)[0].sum(), NATIVE, d), [0, 0, 1, 1])
    for k in 1, 2:  # With one pair, its twin is not among the results.
        with pytest.raises(ad.ConvergenceError, match="eigenvalue 5 is repeated"):
            ad.gradient(lambda d, k: pairs(d, k)[1].sum(), NATIVE, d, k)
    assert_close(ad.gradient(lambda d: pairs(d)[1].sum(), NATIVE, d + np.arange(4)), np.zeros(4), atol=1e-9)


ROTATIONS = {
    "apply": lambda R, x: R.from_rotvec(x).apply([[1, 2, 3], [0, 1, 0]], inverse=True),
    "plain, applied": lambda R, x: R.from_euler("z", 30, degrees=True).inv().apply(x * x),
    "logarithm": lambda R, x: (R.from_mrp(x) * R.from_rotvec(x[::-1] * 9, degrees=True) ** 0.3).as_rotvec(),
    "matrix": lambda R, x: R.from_matrix(R.from_euler("ZYX", [x, 2 * x]).as_matrix()).as_quat(True),
    "quaternion": lambda R, x: (R.identity() * R.from_quat(np.append(2, x), scalar_first=True)).as_mrp(),
    "stack": lambda R, x: R.concatenate([R.from_rotvec(x), R.identity()])[0].inv().as_matrix(),
    "magnitude": lambda R, x: R.from_rotvec(x + 0.1).magnitude(),
    **{
        seq: lambda R, x, seq=seq: R.from_rotvec(x + 0.1 * (seq[0] == seq[2])).as_euler(seq)
        for seq in ["xyz", "ZYX", "yxz", "zxz", "XZX"]
    },
}


@pytest.mark.parametrize("scale", [0, 1])
@pytest.mark.parametrize("name", ROTATIONS)
def test_rotations_at_the_identity_and_away(name, scale):
    agrees(ROTATIONS[name], transform.Rotation, scipy.spatial.transform.Rotation, scale * X)


def test_a_rotation_at_the_identity_on_every_engine(run):
    gradient = run(ad.gradient, lambda w: transform.Rotation.from_rotvec(w).apply([1, 2, 3])[0], np.zeros(3))
    assert_close(gradient, [0, 3, -2])


@pytest.mark.filterwarnings("ignore:Gimbal", "ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("seq", "middle"), [("zxz", 0), ("ZXZ", np.pi), ("xyz", np.pi / 2), ("XYZ", -np.pi / 2)]
)
def test_gimbal_lock_has_scipys_angles_and_no_derivative(seq, middle):
    def f(x, R=transform.Rotation):
        angles = R.from_euler(seq, x).as_euler(seq)
        return angles[0], angles

    x = np.array([0.3, middle, 0.5])
    gradient, angles = ad.gradient(f, NATIVE, x, has_aux=True)
    assert_close(angles, f(x, scipy.spatial.transform.Rotation)[1], atol=1e-7)
    assert not np.isfinite(gradient).any()
