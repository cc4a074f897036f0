"""Second derivatives at a tie are those of one smooth piece. First derivatives keep their conventions."""

import numpy as np
import pytest

import adinterface as ad
from adinterface import ops
from support import assert_close

NATIVE = ad.AutoNumPy()
ZEROS = np.zeros(2)
pytestmark = pytest.mark.filterwarnings("ignore::adinterface.PerformanceWarning")


def softplus(z):
    return np.maximum(z, 0) + np.log1p(np.exp(-abs(z)))


def test_a_stable_softplus(run):
    assert_close(run(ad.value_derivative_and_second_derivative, softplus, 0.0), [np.log(2), 0.5, 0.25])


def test_a_norm_at_zero_is_right_or_not_finite(run):
    slope, column = run(ad.gradient_and_hvp, lambda z: np.cos(np.linalg.norm(z)), ZEROS, np.ones(2))
    assert not slope.any() and np.all((column == -1) | ~np.isfinite(column))


def logsumexp(z):
    return np.max(z) + np.log1p(np.exp(np.min(z) - np.max(z)))


def in_a_loop(z):
    return ad.scan(lambda total, item: (total + softplus(item), None), 0.0, z)[0]


SHARES = [[0.25, -0.25], [-0.25, 0.25]]
SMOOTH = {
    "max and min": (logsumexp, SHARES),
    "sort and max": (lambda z: np.sort(z)[0] * np.max(z), [[0, 1], [1, 0]]),
    "argmin and maximum": (lambda z: z[np.argmin(z)] * np.maximum(z[0], z[1]), [[0, 1], [1, 0]]),
    "where and abs": (lambda z: np.sum(np.where(z > 0, z, 0) + np.log1p(np.exp(-abs(z)))), np.eye(2) / 4),
    "relu": (lambda z: np.sum(ops.relu(z) ** 2 + ops.relu(-z) ** 2), 2 * np.eye(2)),
    "sign": (lambda z: np.sum(np.cos(abs(z)) + z * np.sign(z) * abs(z)), np.eye(2)),
    "clip": (lambda z: np.sum(np.clip(z, 0, 1) ** 2 + np.minimum(z, 0) ** 2), 2 * np.eye(2)),
    "max_pool": (lambda z: (ops.max_pool(z[None, None], 2) * np.min(z)).sum(), [[0, 1], [1, 0]]),
    "equal slopes": (lambda z: abs(-z @ z) + np.max(np.stack([0 * z[0], z[0] ** 2])), [[4, 0], [0, 2]]),
    "only comparisons": (
        lambda z: np.sum(np.where(z > 0, z, 0) ** 2 + np.where(z < 0, z, 0) ** 2),
        2 * np.eye(2),
    ),
    "only sorts": (lambda z: np.sort(z)[0] * -np.sort(-z)[0], [[0, 1], [1, 0]]),
    "only positions": (lambda z: z[np.argmin(z)] * z[np.argmax(z)], [[0, 1], [1, 0]]),
    "only reductions": (lambda z: np.max(z, initial=-1) * np.minimum.reduce(z), [[0, 1], [1, 0]]),
    "only signs": (lambda z: np.sum((z * np.sign(z)) ** 2), 2 * np.eye(2)),
    "a product": (lambda z: z @ z + np.max(z) * np.min(z), [[2, 1], [1, 2]]),
    "many equal maxima": (
        lambda z: np.max(np.full_like(z, np.sin(z[0] + 1), shape=7)) + np.max(z) + np.min(z),
        [[-np.sin(1), 0], [0, 0]],
    ),
    "a loop": (in_a_loop, np.eye(2) / 4),
    "comparisons in a loop": (
        lambda z: ad.scan(lambda s, u: (s + (u * (u > 0)) ** 2 + (u * (u < 0)) ** 2, None), 0.0, z)[0],
        2 * np.eye(2),
    ),
    "a squared norm": (lambda z: (2 * np.linalg.norm(z)) ** 2, 8 * np.eye(2)),
}


@pytest.mark.parametrize("name", SMOOTH)
def test_a_smooth_function_that_is_written_with_kinks(name):
    f, expected = SMOOTH[name]
    assert_close(ad.hessian(f, NATIVE, ZEROS), expected)


def test_all_of_them_at_once(engine):
    # JAX takes long to compile them, and the last would take a second program, which is masked.
    cases = [*SMOOTH.values()][: 1 if engine.name == "jax" else -1]
    v = np.array([1.0, 3.0])
    args = np.zeros((len(cases), 2)), np.tile(v, (len(cases), 1))

    def total(rows):
        return sum(f(row) for (f, _), row in zip(cases, rows, strict=True))

    product = ad.prepare(ad.hvp, total, engine, *args)
    assert product.info.compiled or engine.name in ("torch", "autograd")
    assert_close(product(*args), [np.dot(expected, v) for _, expected in cases])


@pytest.mark.parametrize(
    "root", [np.linalg.norm, np.std, lambda z: np.hypot(*z), lambda z: abs(z[0] + 1j * z[1])]
)
def test_other_cones(root):
    assert not np.isfinite(np.diag(ad.hessian(lambda z: np.cos(root(z)), NATIVE, ZEROS))).any()


def test_a_relu_network_with_dead_units_is_finite():
    def loss(w):
        return np.sum((ops.relu(ops.relu(np.eye(2) @ w) @ w) - 1) ** 2) + np.sum(ops.relu(w))

    slope, product = ad.gradient_and_hvp(loss, NATIVE, np.zeros((2, 2)), np.ones((2, 2)))
    assert not slope.any() and np.isfinite(product).all()


def test_ties_that_no_move_breaks_cost_one_run_with_no_derivatives(engine):
    runs = []

    def pooled(z):
        runs.append(z)
        return np.max(np.maximum(z, 1)) * z[0] ** 2

    assert_close(ad.hvp(pooled, engine, ZEROS, np.ones(2)), [2, 0])
    assert len(runs) == 2


def test_nested_operators_and_a_third_derivative():
    def slope(z):
        return ad.derivative(lambda t: softplus(t) * t, NATIVE, z)

    curvature = ad.prepare(ad.derivative, slope, NATIVE, 1.0)
    assert_close([ad.derivative(slope, NATIVE, 0.0), curvature(0.0)], [1, 1])
    assert_close(ad.second_derivative(slope, NATIVE, 0.0), 0.75)


def test_a_kept_pullback(engine):
    assert_close(ad.derivative(lambda z: ad.vjp(softplus, engine, z)[1](2.0), engine, 0.0), 0.5)


def test_a_gradient_in_a_loop():
    def descend(z):
        def step(z, _):
            return z - ad.gradient(lambda z: z @ z / 4 + np.sum(softplus(z)), NATIVE, z), None

        return ad.scan(step, z, np.arange(1))[0]

    assert_close(ad.jacobian(descend, NATIVE, ZEROS), np.eye(2) / 4)


def test_a_prepared_operator_has_a_path_for_ties():
    curvature = ad.prepare(ad.second_derivative, softplus, NATIVE, 1.0)
    assert_close([curvature(z) for z in (0.0, float(np.log(3)), 0.0)], [0.25, 3 / 16, 0.25])
    assert curvature.info.compiled and curvature.info.preparations == 2


def test_a_move_out_of_the_domain_or_over_a_jump_changes_nothing():
    def guarded(z):
        if np.any(z < 0) or np.any(-z < 0):
            raise ValueError
        return np.sum(z**2 + abs(z))

    def jumping(z):
        return np.sum(np.where((z > 0) | (z < 0), 7.0, z**2) + abs(z))

    for f in guarded, jumping:
        assert_close(ad.hessian(f, NATIVE, ZEROS), 2 * np.eye(2))


def test_the_second_run_draws_the_same_numbers():
    rng, draws = np.random.default_rng(0), np.random.default_rng(0).random(2)
    curvature = ad.second_derivative(lambda z, rng: rng.random() * softplus(z), NATIVE, 0.0, rng)
    assert_close([curvature, rng.random()], draws * [0.25, 1])
