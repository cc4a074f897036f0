"""Every primitive's kernel and rule, on every engine."""

import numpy as np
import pytest

import adinterface as ad
from adinterface import ops
from adinterface.extend import PRIMITIVES
from science.differences import assert_derivatives, call, in_mode, normal, prepared
from science.kernels import ELEMENTWISE, OTHERS
from support import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

INF = np.inf


def hard_values(dtype):
    """Zeros, ties, halves, the ends of the range and, for reals, what is not finite."""
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "c":
        return np.array([0.5, 1j + 0.25, -2 + 0.5j, 0.3 - 3j, -0.4 - 0.1j, 2 + 1e-3j], dtype)
    if dtype.kind == "f":
        return np.array(
            [0, -0.0, 1, -1, 0.5, 2.5, -1.5, 0.1, 3, 1e-10, 50, -50, 1000, -1000, INF, -INF, np.nan], dtype
        )
    info = np.iinfo(dtype)
    small = [0, 1, 2, 3, 7, info.bits - 1, info.bits, 100] + [-1, -3, -8] * (dtype.kind == "i")
    return np.array([*small, info.max // 2 + 1, info.max - 1, info.max, info.min], dtype)


def disagreements(actual, expected):
    """The names whose results differ, with a few of the elements that do."""
    found = {}
    for name, wanted in expected.items():
        got = actual[name]
        if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
            found[name] = got.shape, got.dtype
            continue
        wrong = got != wanted
        if wanted.dtype.kind in "fc":
            info = np.finfo(wanted.dtype)
            wrong = ~np.isclose(got, wanted, 400 * info.eps, 20 * info.eps, equal_nan=True)
        if wrong.any():
            found[name] = list(
                zip(
                    np.argwhere(wrong)[:4].tolist(), got[wrong].tolist(), wanted[wrong].tolist(), strict=False
                )
            )
    return found


@pytest.mark.parametrize("dtype", ["?", "i1", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8", "c8", "c16"])
def test_kernels(engine, dtype):
    dtype = np.dtype(dtype)
    values = hard_values(dtype)
    matrix = normal(3, 4, dtype=dtype) if dtype.kind in "fc" else np.resize(values[::-1], (3, 4))
    # NumPy refuses a negative integer exponent.
    exponents = np.maximum(values, 0) if dtype.kind == "i" else values

    def results(a, b, exponents, x, with_primitives):
        found = {}
        for name, (kinds, count, reference) in ELEMENTWISE.items():
            if dtype.kind in kinds:
                args = (b,) if count == 1 else (a, exponents if name == "pow" else b)
                found[name] = (PRIMITIVES[name] if with_primitives else reference)(*args)
        for name, (kinds, apply, reference) in OTHERS.items():
            if dtype.kind in kinds:
                found[name] = apply(PRIMITIVES[name], x) if with_primitives else reference(x)
        return found

    def f(anchor, *arrays):
        return results(*map(anchor._scope.adopt, arrays), True)

    arrays = values[:, None], values, exponents, matrix
    actual = prepared(ad.evaluate, f, engine, np.zeros(1), *arrays)
    assert disagreements(actual, results(*arrays, False)) == {}


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("family", ["elementwise", "others"])
def test_rules_where_they_are_smooth(engine, family, dtype):
    kind = np.dtype(dtype).kind
    x = np.linspace(0.25, 0.8, 12)[np.random.default_rng(0).permutation(12)].reshape(3, 4) + 0.003
    if dtype is complex:
        x = x * np.exp(1j * np.linspace(-2.8, 2.8, 12).reshape(3, 4))

    def results(x, with_primitives):
        found = []
        for name, (kinds, count, reference) in ELEMENTWISE.items() if family == "elementwise" else ():
            if kind in kinds:
                args = (x[0] + 1 if name == "acosh" else x[0], x[1:2, :1].reshape(()))[:count]
                found.append((PRIMITIVES[name] if with_primitives else reference)(*args))
        for name, (kinds, apply, reference) in OTHERS.items() if family == "others" else ():
            if kind in kinds:
                found.append(apply(PRIMITIVES[name], x) if with_primitives else reference(x))
        return found

    assert_derivatives(lambda x: results(x, True), engine, x, lambda x: results(x, False))


# name: [(arguments, first derivatives, second derivative in the first argument or None)]
EDGES = {
    "abs": [([0], [0], 0), ([-INF], [-1], None)],
    "asin": [([1], [INF], None)],
    "asinh": [([1e30], [1e-30], None), ([0], [1], 0)],
    "acosh": [([1e30], [1e-30], None)],
    "atan": [([1e30], [0], None)],
    "atan2": [([0, 0], [0, 0], None), ([0, -1], [-1, 0], 0)],
    "erf": [([1000], [0], 0)],
    "erfc": [([-1000], [0], 0)],
    "expm1": [([-50], [np.exp(-50)], np.exp(-50))],
    "divide": [([1e-25, 1e-25], [1e25, -1e25], None), ([1e25, 1e25], [1e-25, -1e-25], None)],
    "hypot": [
        ([0, 0], [0, 0], None),
        ([3e30, 4e30], [0.6, 0.8], None),
        ([0, 2], [0, 1], 0.5),
        ([1, 1], [0.5**0.5] * 2, 0.5**1.5),
    ],
    "log": [([0], [INF], None)],
    "logaddexp": [
        ([0, 0], [0.5, 0.5], 0.25),
        ([-1000, 1000], [0, 1], 0),
        ([-INF, -INF], [0.5, 0.5], None),
        ([-INF, 0], [0, 1], 0),
        ([1e30, 1e30], [0.5, 0.5], 0.25),
    ],
    "maximum": [([1, 1], [0.5, 0.5], 0), ([-INF, 0], [0, 1], 0)],
    "minimum": [([0, 0], [0.5, 0.5], 0), ([INF, INF], [0.5, 0.5], 0)],
    "pow": [
        ([0, 0], [0, 0], 0),
        ([0, 1], [1, 0], 0),
        ([0, 2], [0, 0], 2),
        ([0, 3], [0, 0], 0),
        ([2, 0], [0, np.log(2)], 0),
    ],
    "relu": [([0], [0], 0), ([INF], [1], 0)],
    "remainder": [([4, 2], [1, -2], 0), ([-1, 3], [1, 1], 0), ([1, -3], [1, 1], 0)],
    "sigmoid": [([-1000], [0], 0), ([1000], [0], 0), ([0], [0.25], 0)],
    "silu": [([-1000], [0], 0), ([1000], [1], 0), ([0], [0.5], 0.5)],
    "softplus": [([-1000], [0], 0), ([1000], [1], 0), ([0], [0.5], 0.25)],
    "sqrt": [([0], [INF], None)],
    "square": [([0], [0], 2)],
    "tanh": [([1000], [0], 0), ([-1000], [0], 0)],
}


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_rules_at_kinks_singular_points_and_large_arguments(engine, mode, dtype):
    engine = in_mode(engine, mode)
    points, slopes, curvatures = {}, {}, {}
    for name, cases in EDGES.items():
        arguments, first, second = zip(*cases, strict=True)
        for i in range(len(arguments[0])):
            points[name, i], slopes[name, i] = np.array(arguments, dtype)[:, i], np.array(first, dtype)[:, i]
        curvatures[name, 0] = np.array([np.nan if value is None else value for value in second], dtype)

    def derivative(f, x):
        return (ad.pushforward if mode == "forward" else ad.pullback)(f, engine, x, np.ones_like(x))

    def derivatives(points):
        first, second = {}, {}
        for name, i in points:

            def f(x, name=name, i=i):
                return PRIMITIVES[name](
                    *(x if j == i else points[name, j] for j in range(ELEMENTWISE[name][1]))
                )

            first[name, i] = derivative(f, points[name, i])
            if i == 0:
                curvature = derivative(lambda x, f=f: derivative(f, x), points[name, i])
                second[name, i] = np.where(np.isnan(curvatures[name, i]), np.nan, curvature)
        return first, second

    first, second = call(ad.evaluate, derivatives, engine, points)
    assert disagreements(first, slopes) == {}
    assert disagreements(second, curvatures) == {}
    for name in [("asinh", 0), ("acosh", 0), ("expm1", 0), ("divide", 1)]:
        np.testing.assert_allclose(first[name], slopes[name], rtol=1e-4, err_msg=name[0])


def test_an_infinite_slope_does_not_reach_the_argument_that_lost(run):
    def f(x):
        return np.sqrt(np.maximum(x[0], 0)) + np.sqrt(-np.minimum(x[1], 0)) + np.sqrt(ops.relu(x[0]))

    assert run(ad.gradient, f, np.array([-1.0, 1.0])).tolist() == [0, 0]


def test_mixed_derivative_of_a_power_at_exponent_zero(engine):
    hessian = call(ad.hessian, lambda x: x[0] ** x[1], engine, np.array([2.0, 0.0]))
    assert_close(hessian, [[0, 0.5], [0.5, np.log(2) ** 2]])


def test_complex_powers_of_zero(engine):
    def f(z):
        return np.sum(z ** np.arange(4.0)).real

    gradient, product = call(ad.gradient_and_hvp, f, engine, np.zeros(4, complex), np.ones(4, complex))
    assert_close(gradient, [0, 1, 0, 0])
    assert_close(product, [0, 0, 2, 0])


def test_the_sign_of_zero_picks_the_branch_of_a_complex_root(engine):
    z = np.array([complex(-4, 0.0), complex(-4, -0.0)])
    assert_close(call(ad.evaluate, np.sqrt, engine, z), [2j, -2j])


def test_counter_based_random_numbers(run):
    def splitmix(x):
        z = (x.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
        z = (z ^ (z >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> 27)) * np.uint64(0x94D049BB133111EB)
        return z ^ (z >> 31), z % 1000, z.astype(np.uint32), z / 2.0**64

    x = np.arange(6.0)
    assert splitmix(x)[0][0] == 0xE220A8397B1DCDAF
    for actual, expected in zip(run(ad.evaluate, splitmix, x), splitmix(x), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("name", ["unfold", "fold", "update", "embed"])
def test_defaults_for_a_backend_without_the_kernel(name):
    _, apply, reference = OTHERS[name]
    assert_close(apply(PRIMITIVES[name].default, normal(3, 4)), reference(normal(3, 4)))


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_reductions_at_ties_and_infinities(engine, mode):
    def f(x):
        names = ["max", "min", "logsumexp", "softmax", "log_softmax"]
        return {name: PRIMITIVES[name](x, axes=(0,))[-1] for name in names}

    actual = call(ad.jacobian, f, in_mode(engine, mode), np.array([-INF, 1000, 1000]))
    expected = {
        "max": [0, 0.5, 0.5],
        "min": [1, 0, 0],
        "logsumexp": [0, 0.5, 0.5],
        "softmax": [0, -0.25, 0.25],
        "log_softmax": [0, -0.5, 0.5],
    }
    assert disagreements(actual, {name: np.array(row, float) for name, row in expected.items()}) == {}
