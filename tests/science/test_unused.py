"""Elements that take no part add nothing to any derivative, and a NaN never becomes a wrong zero."""

import numpy as np
import pytest

import adinterface as ad
from support import assert_close, numerical_gradient

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

X = np.array([-1.0, 0.0, 4.0])
WITH_NAN = np.array([[1.0, 2, 3], [np.nan, np.inf, 0]])
PAIRS = np.triu_indices(4, 1)


def root(x):
    return np.where(x > 0, np.sqrt(x), 0)


def energy(x):
    distances = np.sqrt(np.sum((x[:, None] - x[None]) ** 2, axis=-1))
    return np.sum(1 / distances[PAIRS])


def overwritten(x):
    y = np.log(x)
    y[:2] = x[:2] ** 2
    return np.sum(y)


def scanned(x):
    state, ys = ad.scan(lambda s, item: (np.sqrt(s), root(item * x[2])), x, x)
    return state[2] + np.sum(ys)


def looped(x):
    return ad.while_loop(lambda s: s[2] > 1.3, np.sqrt, x)[2]


# name: (f, x). Plain f is smooth at x in every element that it uses.
SMOOTH = {
    "where": (lambda x: np.sum(np.where(x > 1, np.sqrt(x), x * x)), X),
    "pairs": (energy, np.random.default_rng(0).normal(size=(4, 2))),
    "nanmean": (
        lambda w: np.nanmean((w * np.array([1, 2, 3]) - np.array([1, np.nan, 2])) ** 2),
        np.array(2.0),
    ),
    "slice": (lambda x: np.sum(np.log(x)[2:]), X),
    "overwritten": (overwritten, X),
    "loser": (lambda x: np.sum(np.maximum(np.sqrt(np.abs(x)), 0.5)) + np.max(np.log(x * x)), X),
    "row of a product": (lambda x: np.sin(WITH_NAN @ x)[0] + np.sin(x @ WITH_NAN.T)[0], X),
    "row of a reduction": (lambda x: (np.prod(WITH_NAN * x + 1, 1) + np.max(WITH_NAN * x, 1))[0], X),
    "row of a logsumexp": (lambda x: ad.ops.logsumexp(x + np.array([[0], [-np.inf]]), axis=1)[0], X),
    "row of a transform": (lambda x: np.abs(np.fft.fft(WITH_NAN * x))[0].sum(), X),
    "column of a solution": (lambda x: np.linalg.solve(np.diag(x + 2), (WITH_NAN * x).T)[:, 0].sum(), X),
    "matrix of a stack": (lambda x: np.linalg.slogdet(np.diag(x + 2) * [[[1]], [[0]]])[1][0], X),
    "leading triplet": (
        lambda a: (lambda u, s, vh: s[0] * np.sum(np.outer(u[:, 0], vh[0]) ** 2 + np.outer(u[:, 0], vh[0])))(
            *np.linalg.svd(a, full_matrices=False)
        ),
        np.eye(4, 3) * [3.0, 0, 0],
    ),
    "leading eigenpair": (
        lambda a: (lambda w, v: w[-1] * np.sum(v[:, -1]) ** 2)(*np.linalg.eigh(a + a.T)),
        np.eye(3) + 1,
    ),
    "scan": (lambda x: scanned(x - [0, 0.5, 0]), X),
    "while": (looped, X),
    "cond": (lambda x: ad.cond(x[2] > 0, np.sqrt, np.sin, x)[2], X),
    "checkpoint": (lambda x: ad.checkpoint(np.log)(x)[2], X),
    "gradient in a loop": (
        lambda x: ad.scan(
            lambda s, _: (s + ad.gradient(lambda z: np.sqrt(z)[2], ad.AutoNumPy(), s), None), x, length=2
        )[0].sum(),
        X,
    ),
}
ON_EVERY_ENGINE = ["nanmean", "row of a product", "scan"]


def check_to_second_order(run, name):
    f, x = SMOOTH[name]
    v = np.random.default_rng(1).normal(size=x.shape)
    gradient, product = run(ad.gradient_and_hvp, f, x, v)
    assert_close(gradient, numerical_gradient(f, x), 1e-6, 1e-8)
    slope = lambda x: numerical_gradient(lambda t: f(x + t * v), 0.0, 1e-3)  # noqa: E731
    assert_close(product, numerical_gradient(slope, x, 1e-3), 1e-5, 1e-6)
    return f, x, v, gradient, product


@pytest.mark.parametrize("name", ON_EVERY_ENGINE)
def test_on_every_engine(run, name):
    check_to_second_order(run, name)


@pytest.mark.parametrize("name", SMOOTH)
def test_in_every_operator(name):
    def run(op, f, *args):
        return op(f, ad.AutoNumPy(), *args)

    f, x, v, gradient, product = check_to_second_order(run, name)
    assert_close(run(ad.pushforward, f, x, v), np.sum(gradient * v))
    assert_close(run(ad.pullback, f, x, 2.0), 2 * gradient)
    assert_close(run(ad.vjp, f, x)[1](2.0), 2 * gradient)
    assert_close(np.tensordot(run(ad.hessian, f, x), v, v.ndim), product)


def test_a_branch_that_is_not_taken(run):
    assert run(ad.gradient, lambda x: np.sum(root(x)), X).tolist() == [0, 0, 0.25]
    assert run(ad.pushforward, root, X, np.ones(3)).tolist() == [0, 0, 0.25]


def test_other_rows_and_columns_of_a_jacobian(run):
    x = np.array([0.0, 1, 4])
    rows = run(ad.jacobian, lambda x: np.stack([np.sum(3 * x), np.sum(np.sqrt(x))]), x)
    assert rows.tolist() == [[3, 3, 3], [np.inf, 0.5, 0.25]]
    columns = run(ad.jacobian, lambda x: np.concatenate([np.sqrt(x), x]), x)
    assert columns.tolist() == [*np.diag([np.inf, 0.5, 0.25]).tolist(), *np.eye(3).tolist()]


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.sqrt(x) ** 2,
        lambda x: np.cos(np.sqrt(x)),
        lambda x: np.sqrt(x * np.ones(2)) @ np.sqrt(x * np.ones(2)),
        lambda x: ad.scan(lambda s, _: (np.sqrt(s), None), x, length=1)[0] ** 2,
        lambda x: ad.differentiate_with(np.sqrt, ad.AutoNumPy())(x) ** 2,
    ],
)
def test_a_cotangent_that_merely_equals_zero(engine, f):
    assert not np.isfinite(ad.gradient(f, engine, np.array(0.0)))
    assert not np.isfinite(ad.derivative(f, engine, np.array(0.0)))


def test_values_decide_shapes_and_branches(engine):
    def f(x):
        return np.sum(np.sqrt(x)[x > 0]) if x[2] > 0 else x[0]

    assert ad.gradient(f, engine, X).tolist() == [0, 0, 0.25]


def test_f_runs_again_only_if_needed_and_draws_the_same():
    runs = []

    def f(x, generator):
        runs.append(1)
        return np.sum(root(x) * generator.normal(size=3))

    ad.gradient(f, ad.AutoNumPy(), X + 2, np.random.default_rng(0))
    assert len(runs) == 1
    generator, twin = np.random.default_rng(0), np.random.default_rng(0)
    assert_close(ad.gradient(f, ad.AutoNumPy(), X, generator), [0, 0, 0.25 * twin.normal(size=3)[2]])
    assert generator.normal() == twin.normal()


def test_a_kept_pullback_does_not_follow_a_changed_constant():
    c = np.ones(3)
    _, pull = ad.vjp(lambda x, c: np.sum(c * root(x)), ad.AutoNumPy(), X, c)
    c *= 2
    assert pull(1.0)[2] == 0.25


def test_a_raw_part_keeps_the_engines_own_result():
    import torch

    gradient = ad.gradient(lambda x: np.sum(root(ad.raw(torch.clone)(x))), ad.AutoTorch(), X)
    assert np.isnan(gradient[0]) and gradient[2] == 0.25
