"""What has differed between releases of Python, NumPy, SciPy, JAX and clang."""

import importlib
import sys
import textwrap
import typing
import warnings

import jax
import numpy as np
import pytest
import scipy.special
import scipy.stats

import adinterface as ad
import adinterface.numpy as anp
from adinterface._compat.code_names import with_closure_frozen
from adinterface._compat.frames import stack_depth
from adinterface._compat.loops import outermost_loop
from adinterface.scipy import special, stats
from adinterface_native.cpu import prelude, toolchain
from support import assert_close, numerical_gradient

X = np.array([0.31, 1.57, 0.83, 1.12])
OTHER = np.array([1.0, 3.0, 2.0, 5.0])


def agrees(run, ours, theirs, x=X):
    value, gradient = run(ad.value_and_gradient, ours, x)
    assert_close(value, theirs(x))
    assert_close(gradient, numerical_gradient(theirs, x), 1e-6, 1e-8)


STATISTICS = {
    "pearsonr": lambda stats, x: stats.pearsonr(x, OTHER).statistic,
    "linregress": lambda stats, x: stats.linregress(x, OTHER).slope,
    "circvar": lambda stats, x: stats.circvar(x),
    "circstd": lambda stats, x: stats.circstd(x),
}


@pytest.mark.parametrize("f", STATISTICS.values(), ids=STATISTICS)
def test_statistics_that_rest_on_scipys_helpers(f, engine):
    value, gradient = ad.value_and_gradient(lambda x: f(stats, x), engine, X)
    assert_close(value, f(scipy.stats, X))
    assert_close(gradient, numerical_gradient(lambda x: f(scipy.stats, x), X), 1e-6, 1e-8)


def test_scipys_own_statistics_under_adapt():
    def f(x):
        return STATISTICS["pearsonr"](scipy.stats, x) + scipy.stats.ttest_1samp(x, 0).statistic

    with ad.adapt(scipy.stats):
        gradient = ad.gradient(f, ad.AutoNumPy(), X)
    assert_close(gradient, numerical_gradient(f, X), 1e-6)


def test_spherical_harmonics_by_position_and_by_name(run):
    def f(special, x):
        return (special.sph_harm_y(3, 1, x[0], x[1]) * special.sph_harm_y(2, -1, x[2], x[3], diff_n=0)).real

    agrees(run, lambda x: f(special, x), lambda x: f(scipy.special, x))


@pytest.mark.parametrize("chances", [[0.2, 0.3, 0.4], [0.2, 0.3, 0.6], [0.2, 0.3, 0.5], [0.7, 0.6, -0.3]])
@pytest.mark.parametrize("trials", [6, -1])
def test_multinomial_judges_its_parameters_as_scipy_does(chances, trials):
    with warnings.catch_warnings(action="ignore"):
        theirs = scipy.stats.multinomial.logpmf([1, 2, 3], trials, chances)
        ours = ad.evaluate(
            lambda p: stats.multinomial.logpmf([1, 2, 3], trials, p), ad.AutoNumPy(), np.array(chances)
        )
    np.testing.assert_allclose(ours, theirs)


def test_fitting_a_polynomial(engine):
    def f(np, x):
        return np.polynomial.Polynomial.fit(x, OTHER, 2)(0.7)

    assert_close(ad.gradient(lambda x: f(anp, x), engine, X), numerical_gradient(lambda x: f(np, x), X), 1e-6)


TABLE = np.array([[0.3, np.nan, 2.0, -1.0], [4.0, 1.5, -2.5, 0.5]])
NEW_IN_NUMPY = {
    "minmax": lambda x: np.minmax(x[1]),
    "minmax with options": lambda x: np.minmax(x, 1, keepdims=True, initial=(-2.0, 3.0), where=x == x),
    "minmax into out": lambda x: np.minmax(x[:, 2:], 0, out=(np.zeros_like(x[:, 0]), np.zeros_like(x[:, 0]))),
    "top_k": lambda x: np.top_k(x, 2),
    "top_k smallest": lambda x: np.top_k(x, 3, axis=None, mode="smallest"),
    "descending": lambda x: (
        np.sort(x, descending=True)[:, :3],
        np.argsort(x, 0, descending=True, stable=True),
    ),
    "partition": lambda x: (
        np.partition(x, 1, descending=True)[:, 1],
        np.argpartition(x, 1, descending=True)[:, 1],
    ),
}


@pytest.mark.skipif(not hasattr(np, "top_k"), reason="these came with NumPy 2.6")
@pytest.mark.parametrize("f", NEW_IN_NUMPY.values(), ids=NEW_IN_NUMPY)
def test_what_numpy_has_added(f, run):
    np.testing.assert_equal(run(ad.evaluate, f, TABLE), f(TABLE))
    agrees(run, *[lambda x: np.sum(f(x)[0] ** 2)] * 2, TABLE)


@pytest.mark.parametrize(
    "protocol", [typing.SupportsIndex, typing.SupportsRound, typing.SupportsComplex, typing.SupportsAbs]
)
@pytest.mark.parametrize("x", [1.5, np.float32(1.5), np.ones(2)], ids=["float", "scalar", "array"])
def test_protocols_answer_for_what_a_traced_array_stands_for(protocol, x):
    def f(x):
        return np.sum(x) * (2 if isinstance(x, protocol) else 3)

    assert ad.value_and_gradient(f, ad.AutoNumPy(), x)[0] == f(x)


def test_the_progress_of_a_loop_is_read():
    def small():
        for i in range(2, 9):
            found.append((i, outermost_loop(depth).progress))

    def named(start, stop):
        for i in range(start, stop):
            j = i
            found.append((j, outermost_loop(depth).progress))

    for loop in small, lambda: named(2, 9):
        found, depth = [], stack_depth() + 1
        loop()
        assert found == [(i, (i - 2, 7)) for i in range(2, 9)]


def test_a_variable_that_an_inner_function_assigns_is_not_frozen():
    def f():
        def count():
            nonlocal calls
            calls += step

        count()

    calls, step = 0, 1
    frozen, step = with_closure_frozen(f), 5
    frozen()
    assert calls == 1


def test_no_tracer_outlives_its_transformation():
    def f(p):
        return np.sum(np.sin(p["w"])), {"twice": 2 * p["w"]}

    with jax.checking_leaks():
        gradient, aux = ad.gradient(f, ad.AutoJAX(), {"w": X}, has_aux=True)
        hessian = ad.hessian(lambda x: np.sum(x**3), ad.AutoJAX(), X)
        tangent = ad.pushforward(np.sin, ad.AutoJAX(), X, X)
    assert_close(
        [gradient["w"], aux["twice"], np.diag(hessian), tangent], [np.cos(X), 2 * X, 6 * X, X * np.cos(X)]
    )


@pytest.fixture
def package(tmp_path, monkeypatch):
    def make(text):
        (tmp_path / "theirs.py").write_text(textwrap.dedent(text))
        return importlib.import_module("theirs")

    monkeypatch.syspath_prepend(tmp_path)
    yield make
    del sys.modules["theirs"]


@pytest.mark.parametrize("constants", [0, 300])
def test_imports_inside_a_function_under_adapt(package, constants):
    theirs = package(f"""
        def f(x):
            {"; ".join(f"v{i} = {i}.5; x.dtype.kind == 'k{i}'" for i in range(constants))}
            import os.path, numpy.linalg, math as m
            import scipy.special as special
            from numpy.linalg import norm
            from operator import add
            y = numpy.zeros(2)
            y[:] = m.sin(x[0]), float(x[1])
            return add(norm(y), special.logsumexp(x)) * len(os.path.sep)
    """)
    plain, slopes = theirs.f(X), numerical_gradient(theirs.f, X)
    with ad.adapt(theirs):
        assert theirs.f(X) == plain
        assert_close(ad.gradient(theirs.f, ad.AutoNumPy(), X), slopes)


STAND_INS = {
    "an object": """
        class Proxy:
            def __init__(self, module):
                self._module = module
            def __getattr__(self, name):
                return getattr(self._module, name)
        sys.modules[__name__] = Proxy(sys.modules[__name__])
    """,
    "a subclass": """
        class Lazy(types.ModuleType):
            pass
        sys.modules[__name__].__class__ = Lazy
    """,
}


@pytest.mark.parametrize("ending", STAND_INS.values(), ids=STAND_INS)
def test_a_package_that_puts_something_else_in_sys_modules(package, ending):
    theirs = package(f"""
        import sys, types
        import numpy as np
        def f(x):
            return np.sum(np.asarray(x, float) ** 2)
    {ending}""")
    with ad.adapt(theirs):
        assert_close(ad.gradient(theirs.f, ad.AutoNumPy(), X), 2 * X)
    assert theirs.np is np


def test_llvm_is_given_no_empty_list_of_declarations():
    assert "llvm.compiler.used" not in prelude.with_vector_forms("define void @f(ptr %x) { ret void }")


def test_backslashes_in_cc_on_windows(monkeypatch):
    monkeypatch.setattr(toolchain, "IS_WINDOWS", True)
    words = toolchain._words(r'"C:\Program Files\LLVM\clang.exe" -IC:\include')
    assert words == [r"C:\Program Files\LLVM\clang.exe", r"-IC:\include"]
