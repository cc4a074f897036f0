"""Routes that are right for most programs and wrong for a few; and errors that must name their remedy."""

import math
import traceback
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.optimize
import scipy.sparse

import adinterface as ad
from support import assert_close

X = np.array([1.0, 2.0])
NATIVE = ad.AutoNumPy()


def solved_or_penalised(x):
    try:
        return scipy.linalg.solve(np.diag(x), np.ones(2)).sum()
    except ValueError:
        return 1e10


def swallowed(x):
    try:
        return math.exp(x[0])
    except Exception:
        return x[1]


def shuffled(x):
    rows = np.outer(x, x)
    np.random.default_rng(3).shuffle(rows)
    return rows[0, 0] + 10 * rows[1, 0]


def on_a_thread(x):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(swallowed, x).result()


class Doubling(np.ndarray):
    def __array_wrap__(self, array, context=None, return_scalar=False):
        return 2 * np.asarray(array)


WRONG = {
    "isrealobj": (lambda x: x[0] + x[1] * (not np.isrealobj(np.array([1j * x[1]]))), "object array"),
    "nan_to_num": (lambda x: np.nan_to_num(np.array([x[0], np.nan])).sum(), "object array"),
    "iscomplexobj": (lambda x: x[0] * np.iscomplexobj(np.asarray(x * 1j)), "object array"),
    "a library's refusal": (solved_or_penalised, "object array"),
    "our refusal": (swallowed, "caught.*float"),
    "std of a Series": (lambda x: (pd.Series([1.0, 10.0]) * x).std(), "Series"),
    "an index": (lambda x: (x * pd.Series([1.0, 10.0], [1, 0]))[0], "Series"),
    "a subclass": (lambda x: np.sum(x * X.view(Doubling)), "Doubling"),
    "__iter__": (lambda x: x[0] * hasattr(x[0], "__iter__"), "np.iterable"),
    "__array_interface__": (lambda x: x[0] * hasattr(x, "__array_interface__"), "__array_interface__"),
    "a method for object arrays": (lambda x: x[0] * hasattr(x[0], "exp"), "object array"),
    "shuffle": (shuffled, "shuffled"),
}


@pytest.mark.filterwarnings("ignore::adinterface.PerformanceWarning", "ignore:you are shuffling")
@pytest.mark.parametrize("name", WRONG)
def test_a_route_that_changed_the_value_is_named(run, name):
    f, words = WRONG[name]
    with pytest.raises(ad.TraceError, match=words) as caught:
        run(ad.gradient, f, X)
    assert "test_cross_checks.py" in str(caught.value)


@pytest.mark.filterwarnings("ignore::adinterface.PerformanceWarning")
def test_a_refusal_that_is_caught_on_another_thread(run, engine):
    # JAX refuses its tracers on any other thread.
    is_jax = engine.name == "jax"
    with pytest.raises(
        jax.errors.UnexpectedTracerError if is_jax else ad.TraceError,
        match="leak" if is_jax else "another thread",
    ):
        run(ad.gradient, on_a_thread, X)


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (WRONG["std of a Series"][0], np.zeros(2)),
        (lambda x: (pd.Series([1.0, 1.0]) * x).std(), np.ones(2)),
        (WRONG["isrealobj"][0], np.array([1.0, 0.0], np.float32)),
        (lambda z: z.real + z.imag * np.iscomplexobj(np.array([z])), 0j),
    ],
)
def test_values_that_agree_only_at_a_starting_point(run, f, x):
    with pytest.raises(ad.TraceError, match=r"At a point near x|the slope of"):
        run(ad.gradient, f, x)


def test_the_imaginary_part_of_an_object_array_is_right_or_refused(run):
    def f(x):
        return np.array([x[0] + 2j * x[1]]).imag.sum() + x[0]

    # Recent releases of NumPy ask each element for its part, and earlier ones give zeros.
    if np.array([1j], object).imag[0] == 1:
        assert_close(run(ad.gradient, f, X), [1, 2])
    else:
        with pytest.raises(ad.TraceError, match="object array"):
            run(ad.gradient, f, X)


def test_a_point_near_x_may_be_outside_the_domain():
    def f(x):
        if x[0] < 1:
            raise ValueError
        return np.asarray(x).sum()

    assert_close(ad.gradient(f, NATIVE, np.ones(2)), [1, 1])
    assert_close(
        ad.gradient(lambda x: np.max(np.array([x[0], np.log(x[1] - 0.99)])), NATIVE, np.ones(2)), [1, 0]
    )


@pytest.mark.parametrize("op", [ad.jacobian, ad.hessian, ad.vjp])
def test_every_operator_compares(engine, op):
    with pytest.raises(ad.TraceError, match="on ordinary arrays"):
        op(WRONG["isrealobj"][0], engine, X)


def test_a_nested_operator_compares():
    with pytest.raises(ad.TraceError, match="object array"):
        ad.gradient(lambda x: ad.gradient(WRONG["isrealobj"][0], NATIVE, x) @ x, NATIVE, X)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_float_that_would_have_raised():
    def f(t):
        try:
            return np.exp(-1 / t)
        except ZeroDivisionError:
            return 1.0

    with pytest.raises(ad.TraceError, match="Python floats"):
        ad.gradient(f, NATIVE, 0.0)


@pytest.mark.parametrize("f", [lambda t: t * hasattr(t, "__array__"), lambda t: t * ~(t > 0)])
def test_a_float_that_acted_as_an_array(f):
    with pytest.raises(ad.TraceError, match="on ordinary arrays"):
        ad.gradient(f, NATIVE, 1.0)


def test_swapped_bytes_that_would_have_made_a_copy(engine):
    def f(x):
        x.astype(float, copy=False)[0] = 0
        return x.sum()

    with pytest.raises(ad.TraceError, match="swapped bytes"):
        ad.gradient(f, engine, X.astype(X.dtype.newbyteorder()))


def test_only_a_doubt_costs_a_plain_run():
    runs = []
    ad.gradient(lambda x: runs.append(x) or np.sum(x) * np.iterable(x[0]), NATIVE, X)
    assert len(runs) == 1
    runs.clear()
    ad.gradient(lambda x: runs.append(x) or np.asarray(x).sum(), NATIVE, X)
    assert [type(x) is np.ndarray for x in runs][:2] == [False, True] and len(runs) <= 4


@pytest.mark.filterwarnings("error::adinterface.ConsistencyWarning")
def test_pandas_results_are_gathered(run):
    frame = pd.DataFrame([[1.0, 2.0], [3.0, 5.0]])
    assert_close(run(ad.jacobian, lambda x: frame @ x, X), frame)
    assert_close(run(ad.jacobian, lambda x: frame[0] * x, X), [[1, 0], [0, 3]])


def test_the_comparison_leaves_random_numbers_and_constants_alone():
    def f(x, rng, count):
        count += 1
        return np.asarray(x).sum() * rng.random() * np.random.random()

    def after(call):
        np.random.seed(0)
        rng, count = np.random.default_rng(0), np.zeros(1)
        return call(X, rng, count), rng.random(), np.random.random(), count[0]

    assert_close(after(lambda *args: ad.evaluate(f, NATIVE, *args)), after(f))


def test_chaos_only_warns():
    def f(x):
        # On ordinary arrays, the last bits differ.
        t = np.asarray(x)[0] / 3 + (1e-15 if type(x) is np.ndarray else 0)
        for _ in range(200):
            t = 3.9 * t * (1 - t)
        return t

    with pytest.warns(ad.ConsistencyWarning, match="object array"):
        ad.gradient(f, NATIVE, X)


MISLEADING = {
    "brentq": (lambda x: scipy.optimize.brentq(lambda t: t**2 - x[1], 0, 3), "adinterface.scipy"),
    "sparse @ x": (lambda x: np.sum(scipy.sparse.csr_array(np.eye(2)) @ x), "adinterface.scipy.sparse"),
    "a Series's method": (lambda x: (pd.Series(X) * x).abs().sum(), "to_numpy"),
    "a write to asarray": (lambda x: np.asarray(x).fill(0), "adinterface.numpy"),
    "eigh": (lambda x: scipy.linalg.eigh(np.diag(x))[0][0], "adinterface.scipy.linalg.eigh"),
    "expm": (lambda x: scipy.linalg.expm(np.diag(x)).sum(), "adinterface.scipy.linalg.expm"),
}


@pytest.mark.parametrize("name", MISLEADING)
def test_an_error_names_the_remedy_and_no_other(run, name):
    f, remedy = MISLEADING[name]
    with pytest.raises((ad.ADError, AttributeError, TypeError, ValueError)) as caught:
        run(ad.gradient, f, X)
    message = "".join(traceback.format_exception_only(caught.value))
    assert remedy in message
    assert "SCIPY_ARRAY_API" not in message and "math.exp" not in message


def test_a_sparse_matrix_on_the_right(run):
    matrix = scipy.sparse.csr_array([[1.0, 2], [0, 4]])
    assert_close(run(ad.gradient, lambda x: np.sum(x @ matrix), X), [3, 4])


def test_a_keyword_for_f_names_partial(run):
    with pytest.raises(TypeError, match=r"functools\.partial"):
        run(ad.gradient, lambda x, l2=0.0: l2 * x @ x, X, l2=0.1)


def test_mixed_widths_in_a_raw_scan_name_the_remedy():
    def f(w, data):
        return jax.lax.scan(lambda state, item: (state + w * item, None), w, data)[0]

    w = jax.numpy.float32(2)
    with pytest.raises(TypeError, match=r"astype\(np\.float32\)"):
        ad.gradient(f, ad.AutoJAX(), w, X)
    assert ad.gradient(f, ad.AutoJAX(), w, X.astype(np.float32)) == 4
