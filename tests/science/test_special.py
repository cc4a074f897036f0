import subprocess
import sys

import numpy as np
import pytest

import adinterface as ad
from science.differences import assert_derivatives, call
from scipy import special
from support import assert_close

INF = np.inf


def test_first_and_second_derivatives(engine):
    def f(x):
        unary = [special.logit, special.ndtr, special.erfcinv, special.entr, special.log_expit]
        binary = [special.xlogy, special.xlog1py, special.beta, special.kl_div, special.huber]
        tails = [special.log_ndtr(np.array([-70, -5, 3]) * x) / 100, special.gamma(x - 2)]
        return [*(g(x) for g in unary), *(g(x, x[0] + 0.2) for g in binary), *tails]

    assert_derivatives(f, engine, np.array([0.35, 0.5, 0.75]))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_values_at_the_edges_and_in_the_tails(engine, dtype):
    def f(x):
        unary = ["logit", "ndtr", "log_ndtr", "entr", "log_expit", "gamma", "digamma", "erfcinv"]
        binary = ["xlogy", "xlog1py", "rel_entr", "huber"]
        found = {name: getattr(special, name)(x) for name in unary}
        return found | {name: getattr(special, name)(x[:, None], x) for name in binary}

    x = np.array([-30.5, -20.25, -8.25, -7.5, -1, -0.5, 0, 1e-8, 0.5 + 1e-6, 1, 2, 9, np.nan], dtype)
    actual = call(ad.evaluate, f, engine, x)
    for name, expected in f(x).items():
        rtol, atol = 2000 * np.finfo(dtype).eps, np.finfo(dtype).tiny
        np.testing.assert_allclose(actual[name], expected, rtol, atol, err_msg=name, strict=True)


def test_xlogy_where_the_factor_is_zero(run):
    dx, dy = run(ad.gradient, lambda xy: np.sum(special.xlogy(*xy)), (np.zeros(2), np.array([0.0, 2.0])))
    assert_close(dx, [0, np.log(2)])
    assert_close(dy, [0, 0])


def test_log_ndtr_has_the_slope_of_its_far_tail(run):
    assert_close(run(ad.derivative, special.log_ndtr, -1e4), 1e4 + 1e-4, 1e-12)


@pytest.mark.parametrize("function", [special.erf, special.digamma])
def test_complex_arguments(function):
    slope = (function(1 + 1j + 1e-6) - function(1 + 1j - 1e-6)) / 2e-6
    assert_close(ad.gradient(lambda z: function(z).real, ad.AutoNumPy(), 1 + 1j), np.conj(slope), 1e-8)


def test_importing_the_package_does_not_import_scipy():
    code = "import sys, adinterface.ops; print('scipy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
