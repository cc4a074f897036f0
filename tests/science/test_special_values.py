"""Our NumPy and SciPy functions at special values, and the attributes of their objects."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
import scipy.signal
import scipy.special
import scipy.stats

import adinterface as ad
import special_values
from adinterface import ops
from adinterface._frontend.array.registry import FUNCTIONS, UFUNCS
from adinterface.scipy import linalg, signal, stats
from sampling import IS_WHOLE, in_turn, turn
from support import assert_close, numerical_gradient

NATIVE = ad.AutoNumPy()
Z = np.array([0.5, 2.0, 3.0])

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def test_parameters_at_which_scipy_takes_a_branch(run):
    def total(p, stats=stats, signal=signal):
        transformed = stats.yeojohnson(Z, p[0]) + stats.yeojohnson(-Z, p[1])
        taps = signal.bilinear([p[3], 1], Z)[0]
        return (transformed + taps) @ Z + stats.boxcox_llf(p[2], Z) + np.linalg.norm(Z + 0 * p[0], p[4])

    p = np.array([0.0, 2, 0, 0, 2])
    expected = numerical_gradient(lambda p: total(p, scipy.stats, scipy.signal), p, 1e-3)
    assert_close(run(ad.gradient, total, p), expected)


def test_a_slope_that_has_overflowed_does_not_hang():
    slopes = ad.gradient(lambda x: scipy.special.exprel(x).sum(), ad.AutoNumPy(), np.array([0, 1e15, np.inf]))
    assert slopes[0] == 0.5 and not np.isfinite(slopes[1:]).any()


def test_a_likelihood_keeps_its_options():
    data = np.array([[1e-3, 2.0], [np.nan, 3.0], [4.0, 1e4], [5.0, 7.0]])
    for power in -200.0, 0.0, 200.0:
        ours = ad.evaluate(lambda p: stats.boxcox_llf(p, data, nan_policy="omit"), NATIVE, power)
        assert_close(ours, [scipy.stats.boxcox_llf(power, line[line == line]) for line in data.T])


def test_the_attributes_of_a_distribution(run):
    def f(v):
        frozen = stats.multivariate_normal(Z, v)
        return frozen.dim * np.sum(frozen.cov @ frozen.mean), frozen.cov

    slope, covariance = run(ad.gradient, f, Z, has_aux=True)
    assert_close(slope, 3 * Z)
    assert_close(covariance, np.diag(Z))


def test_an_attribute_that_is_not_traced_is_refused_by_name():
    def f(v, lower=lambda v: v):
        return v[0] * stats.multivariate_normal(Z, lower(v)).cov_object.log_pdet

    with pytest.raises(ad.TraceError, match=r"cov_object.*test_special_values"):
        ad.gradient(f, NATIVE, Z)
    assert_close(ad.gradient(f, NATIVE, Z, lambda v: np.array(ad.stop_gradient(v))), [np.log(3), 0, 0])


def test_a_covariance_that_scipy_takes_for_singular(run):
    def f(v):
        return stats.multivariate_normal([0, 0], v, allow_singular=True).logpdf([1.0, 0])

    v = np.array([1, 1e-12])
    with pytest.raises(ad.TraceError, match=r"singular covariance.*test_special_values"):
        run(ad.gradient, f, v)


def test_a_ridge_mends_it():
    def f(v, stats=stats):
        return stats.multivariate_normal.logpdf([1.0, 0], [0, 0], v + 1e-8, allow_singular=True)

    value, slope = ad.value_and_gradient(f, NATIVE, v := np.array([1, 1e-12]))
    assert_close(value, f(v, scipy.stats))
    assert_close(slope, [0, -0.5 / 1.0001e-8], atol=1e-7)


def test_an_array_as_a_range_of_eigenvalues(run):
    def f(d, linalg=linalg):
        values, vectors = linalg.eigh_tridiagonal(d, Z[:2], select="i", select_range=np.array([1, 2]))
        return vectors[0] ** 2 @ values

    assert_close(run(ad.gradient, f, Z), numerical_gradient(lambda d: f(d, scipy.linalg), Z))


def test_a_row_in_which_every_term_is_impossible(run):
    mask = np.array([[0, 0], [-np.inf, -np.inf]])
    slope = run(ad.gradient, lambda x: ops.logsumexp(ops.logsumexp(x + mask, axis=1)), np.ones((2, 2)))
    assert_close(slope, [[0.5, 0.5], [0, 0]])


LABELS = np.random.default_rng(0).integers(3, size=40).astype(float)


def ranked(x, labels):
    return x[np.argsort(labels)] @ np.arange(40.0)


def test_a_constant_with_ties_has_numpys_order(run):
    assert_close(run(ad.gradient, ranked, np.ones(40), LABELS), np.argsort(np.argsort(LABELS)))


def test_ties_that_come_only_at_a_later_call():
    distinct = LABELS + np.arange(40) / 50
    slope = ad.prepare(ad.gradient, ranked, NATIVE, np.ones(40), distinct)
    for labels in distinct, LABELS, LABELS[::-1].copy():
        assert_close(slope(np.ones(40), labels), np.argsort(np.argsort(labels)))
    assert slope.info.compiled and slope.info.preparations == 2


# Each of these has been wrong at a special value.
KNOWN = """np.cond__2 linalg.sinm special.fdtr special.sph_harm_y stats.bernoulli.nnlf stats.poisson.nnlf
stats.powerlaw.pdf stats.norm.var stats.multinomial.logpmf stats.wishart.logpdf stats.gaussian_kde
stats.multivariate_normal ndimage.map_coordinates__wrap stats.yeojohnson stats.boxcox_llf np.var__10"""


def faults(names, **options):
    return [row for row in special_values.sweep(names, **options) if row[2] in special_values.FAULTS]


def test_the_functions_that_have_been_wrong():
    assert faults(KNOWN.split()) == []


@pytest.mark.parametrize("part", range(4))
def test_the_sweep(part):
    names = in_turn(special_values.rows(), 14)[part::4]
    assert faults(names, seed=0, share=1 if IS_WHOLE else 0.1) == [], f"on turn {turn()}"


def test_the_sweep_calls_every_listed_function():
    listed = runpy.run_path(str(Path(__file__).parents[2] / "docs/list_functions.py"))["scipy_names"]()
    called = {name.rpartition("__")[0] or name for name in special_values.rows()}
    # A distribution is called through its methods.
    called |= {name.rpartition(".")[0] for name in called}
    assert sorted(listed - called) == []
    short = {name.rpartition(".")[2] for name in called}
    listed = {f.__name__ for f in FUNCTIONS} | {name for name in UFUNCS if hasattr(np, name)}
    assert sorted(listed - short) == []


@pytest.mark.parametrize(
    ("ours", "verdict"),
    [
        (lambda x: np.where((x >= 1) & (x <= 1), np.sin(1), np.sin(x)), "slope"),
        (lambda x: np.sin(x) + (x == 1), "value"),
        (lambda x: np.sin(at := ad.stop_gradient(x)) + np.cos(at) * (x - at), "curvature"),
        (lambda x: np.sin(1) if x == 1 else np.sin(x), "caught"),
        (lambda x: x.missing, "error"),
    ],
)
def test_the_judge_finds_a_fault(ours, verdict):
    row = ours, np.sin, lambda f, caller: f(*caller.substituted([0.5]))
    assert special_values.judge(row, 0, np.float64(1), np.random.default_rng(0), True)[0] == verdict
