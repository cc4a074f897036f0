"""`ad.adapt`: other people's code differentiates, is unchanged outside `f`, and is put back exactly."""

import importlib
import math
import pickle
import sys
import textwrap
import types

import numpy as np
import pytest
import scipy.linalg
import scipy.signal
import scipy.stats

import adinterface as ad
from support import assert_close, numerical_gradient

NUMPY = ad.AutoNumPy()
X = np.array([0.31, 0.57, 1.23])
LIBRARY = """
    import functools, math
    import numpy as np
    import scipy.linalg
    from math import exp
    from numpy import asarray, zeros
    from scipy import special, stats
    from scipy.interpolate import CubicSpline
    from scipy.sparse import issparse

    CURVE = CubicSpline([0, 1, 2, 3], [0, 1, 4, 2])
    PRIOR = stats.gamma(2, scale=3)

    def converts(x):
        y = np.asarray(x, float) * asarray([x[0], 1, 2], dtype=np.float64)
        return np.sum(y) * np.float64(x[1]) * float(x[2]) * x[0].item() * x.tolist()[1]

    def stores(x):
        y, z = np.zeros(3), zeros((2, 2))
        y[1:], z[0, 1] = x[:2], x[2]
        table = np.array([1.0, 2.0, 3.0])
        table[0] *= x[1]
        return np.sum(y * y * table) * z.sum()

    def asks(x):
        is_usual = isinstance(x, np.ndarray) and type(x) is np.ndarray and isinstance(x[0], float)
        is_number = type(float(x[0])) is float and not issparse(x)
        return np.sum(x**3) if is_usual and is_number and x.dtype == np.float64 else np.sum(x)

    def uses_math(x, root=math.sqrt):
        return math.sin(x[0]) * exp(x[1]) + math.log(x[2], 2) * root(x[0]) + math.fsum(x) * math.erf(x[1])

    def uses_scipy(x, law=stats.norm):
        return scipy.linalg.expm(np.outer(x, x)).sum() + law.logcdf(x).sum() + special.logsumexp(x)

    def imports_late(x):
        import numpy
        from scipy.linalg import toeplitz
        return toeplitz(numpy.asarray(x, float)).prod()

    class Model:
        def __init__(self):
            self.law = stats.logistic

        @functools.cached_property
        def weights(self):
            return np.ones(3)

        def __call__(self, x):
            return self.weights @ self.law.cdf(x)

    model = Model()

    def makes_a_class():
        return type("Made", (), {})
"""


@pytest.fixture
def library(tmp_path, monkeypatch):
    (package := tmp_path / "theirs").mkdir()
    for name in ("__init__", "later"):
        (package / f"{name}.py").write_text(textwrap.dedent(LIBRARY))
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("theirs")
    for name in ("theirs", "theirs.later"):
        sys.modules.pop(name, None)


def differentiates(f, packages, x=X, rtol=1e-6):
    """Under `adapt`, `f` has its plain value, inside an operator and outside, and the right gradient."""
    plain, slopes = f(x), numerical_gradient(f, x)
    with ad.adapt(*packages):
        value, gradient = ad.value_and_gradient(f, NUMPY, x)
        again = f(x)
    assert type(again) is type(plain) and again == plain
    assert_close(value, plain)
    assert_close(gradient, slopes, rtol, 1e-7)


def test_the_usual_obstacles(library, run):
    names = "converts stores asks uses_math uses_scipy imports_late model"

    def f(x):
        return sum(getattr(library, name)(x) for name in names.split())

    slopes = numerical_gradient(f, X)
    with ad.adapt(library):
        assert_close(run(ad.gradient, f, X), slopes)
    with pytest.raises(ad.TraceError):
        ad.gradient(library.stores, NUMPY, X)


def test_a_module_imported_later_is_adapted_and_put_back(library):
    with ad.adapt(library):
        later = importlib.import_module("theirs.later")
        assert_close(ad.gradient(later.stores, NUMPY, X), numerical_gradient(later.stores, X))
    assert later.np is np and later.exp is math.exp


def test_objects_made_earlier_take_traced_points(library):
    differentiates(lambda x: library.CURVE(x) @ library.PRIOR.logpdf(x), [library])
    assert type(library.PRIOR.dist) is type(scipy.stats.gamma)


def test_what_a_library_caches_during_f_is_ordinary_afterwards(library):
    with ad.adapt(library):
        first = ad.gradient(library.model, NUMPY, X)
        assert type(library.model.weights) is np.ndarray
        assert_close(ad.gradient(library.model, NUMPY, X), first)
    assert_close(first, scipy.stats.logistic.pdf(X))


def state(module):
    functions = [value for value in vars(module).values() if type(value) is types.FunctionType]
    parts = [*vars(module).values(), *(part for f in functions for part in (f.__code__, f.__defaults__))]
    return list(vars(module)), parts, [*map(id, parts)], list(sys.meta_path)


def test_it_is_undone_exactly_and_scipy_is_never_changed(library):
    before, others = state(library), [state(module)[2] for module in (np, scipy.linalg, scipy.stats)]
    with ad.adapt(library):
        with ad.adapt(library):
            assert state(library)[2] != before[2]
            assert [state(module)[2] for module in (np, scipy.linalg, scipy.stats)] == others
        ad.gradient(library.stores, NUMPY, X)
        assert type(library.np.zeros(1)) is np.ndarray and library.np.float64 is np.float64
        assert library.makes_a_class().__module__ == "theirs"
        assert pickle.loads(pickle.dumps(library.Model()))(X) == library.model(X)
    after = state(library)
    assert (after[0], *after[2:]) == (before[0], *before[2:])
    assert library.model.law is scipy.stats.logistic


def test_what_cannot_be_adapted():
    with pytest.raises(TypeError, match=r"Import scipy\.signal"):
        ad.adapt(scipy.signal.chirp)
    with pytest.raises(ValueError, match="numpy cannot be adapted"):
        ad.adapt(np)


def test_scipys_own_python_when_it_is_named():
    def f(x):
        poles = scipy.signal.butter(2, x[0])[1]
        return poles[1] * scipy.stats.ttest_1samp(x, 0).pvalue + scipy.stats.pearsonr(x, [1, 3, 2]).statistic

    before = state(scipy.stats)
    differentiates(f, [scipy.signal, scipy.stats])
    assert state(scipy.stats)[2] == before[2]


def test_numpy_financial():
    npf = pytest.importorskip("numpy_financial")
    differentiates(lambda x: npf.irr([-1.5, *x]) + npf.pmt(x[0], 12, x[1]), [npf])


def test_statsmodels():
    statsmodels, sm = pytest.importorskip("statsmodels"), pytest.importorskip("statsmodels.api")
    rng = np.random.default_rng(0)
    design, counts = rng.normal(size=(20, 3)) / 3, rng.poisson(2, 20)
    families = sm.families
    for y, family in (counts, families.Poisson()), (counts % 2, families.Binomial(families.links.Probit())):
        model = sm.GLM(y, design, family=family)
        differentiates(model.loglike, [statsmodels])


@pytest.mark.parametrize("method", ["lambertw", "newton", "brentq"])
def test_pvlib(method):
    pvlib = pytest.importorskip("pvlib")

    def f(x):
        found = pvlib.pvsystem.singlediode(6 * x[2], 1e-9, x[1], 900 * x[0], 1.5, method=method)
        return found["p_mp"] + found["v_oc"] + found["i_sc"]

    differentiates(f, [pvlib], rtol=1e-5)
