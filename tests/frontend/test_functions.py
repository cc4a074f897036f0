"""Every supported function: value, shape, dtype and aliasing against NumPy, gradient against differences."""

import copy
import functools

import numpy as np
import pytest

import adinterface as ad
import adinterface.numpy as anp
from adinterface._core.traced import TracedArray
from adinterface._frontend.array.registry import FUNCTIONS, UFUNCS
from adinterface._frontend.array.views import is_contiguous
from frontend.rows import ROWS as NUMPY_ROWS
from science.table import ROWS as SCIENCE_ROWS
from scipy_calls import FAMILIES, find
from support import assert_close, numerical_gradient

ROWS = [*NUMPY_ROWS, *SCIENCE_ROWS]
# Rows are compiled together, since a compiler's start costs more than a row does.
GROUPS = [ROWS[start : start + 40] for start in range(0, len(ROWS), 40)]


def label(row):
    return f"{row.function.__name__}-{ROWS.index(row)}"


def substituted(value, replace):
    if isinstance(value, np.ndarray):
        return replace(value)
    if type(value) in (list, tuple):
        return type(value)(substituted(item, replace) for item in value)
    if type(value) is dict:
        return {key: substituted(item, replace) for key, item in value.items()}
    return value


def inputs_of(row):
    found = []
    substituted((row.args, row.keywords), lambda array: found.append(array.copy()))
    return found


def parts_of(result):
    return [x for item in result for x in parts_of(item)] if isinstance(result, list | tuple) else [result]


def call(row, inputs):
    rest = iter(inputs)
    args, keywords = substituted((row.args, row.keywords), lambda _: next(rest))
    function = row.function if row.via is None else functools.partial(row.via, row.function)
    return parts_of(function(*args, **keywords))


def score(results):
    """A real number that depends on every element, on each in its own way."""
    total = 0.0
    for i, y in enumerate(results):
        if hasattr(y, "dtype") and y.dtype.kind in "fc":
            weights = np.cos(np.arange(y.size) + i + 1).reshape(y.shape)
            total = total + np.sum(np.real(y * weights * (1 - 0.7j)) if y.dtype.kind == "c" else y * weights)
    return total


@functools.cache
def reference(row):
    inputs = inputs_of(row)
    wide = [x.astype(np.result_type(x, float)) if x.dtype.kind in "fc" else x for x in inputs]
    gradients = [
        numerical_gradient(lambda x, i=i: score(call(row, [*wide[:i], x, *wide[i + 1 :]])), x)
        if x.dtype.kind in "fc"
        else None
        for i, x in enumerate(wide)
    ]
    return call(row, inputs), gradients


def objective(rows):
    def f(point):
        results = [call(row, map(anp.asarray, inputs)) for row, inputs in zip(rows, point[1], strict=True)]
        return point[0] + sum(map(score, results)), results

    return f


def compare(row, results, gradients):
    expected, slopes = reference(row)
    inputs = inputs_of(row)
    is_single = any(x.dtype.char in "fF" for x in inputs)
    assert len(results) == len(expected)
    for actual, wanted in zip(results, expected, strict=True):
        assert np.asarray(actual).dtype == np.asarray(wanted).dtype
        if np.asarray(wanted).dtype.kind in "fc":
            assert_close(actual, wanted, *((1e-5, 1e-6) if is_single else (1e-10, 1e-12)))
        else:
            np.testing.assert_array_equal(actual, wanted, strict=True)
    for x, actual, wanted in zip(inputs, gradients, slopes, strict=True):
        if wanted is not None:
            assert actual.dtype == x.dtype
            assert_close(actual, wanted, *((1e-4, 1e-5) if is_single else (1e-6, 1e-8)))


def run_rows(rows, engine, prepared):
    f, point = objective(rows), (0.0, [inputs_of(row) for row in rows])
    if prepared:
        (_, gradients), results = ad.prepare(ad.gradient, f, engine, point, has_aux=True)(point)
    else:
        (_, gradients), results = ad.gradient(f, engine, point, has_aux=True)
    for row, *outcome in zip(rows, results, gradients, strict=True):
        try:
            compare(row, *outcome)
        except AssertionError as error:
            error.add_note(f"in the row {label(row)}")
            raise


# JAX would compile each primitive of each row apart, so it takes the rows that compile in groups only.
UNPREPARED = [
    pytest.param(row, engine, id=f"{label(row)}-{engine.name}")
    for row in ROWS
    for engine in (ad.AutoNumPy(), ad.AutoTorch(), ad.AutoAutograd(), ad.AutoJAX())
    if engine.name != "jax" or not row.compiles
]


@pytest.mark.parametrize(("row", "selector"), UNPREPARED)
def test_unprepared(row, selector):
    run_rows([row], selector, prepared=False)


@pytest.mark.parametrize("selector", [ad.AutoNumPy(), ad.AutoJAX()], ids=lambda selector: selector.name)
@pytest.mark.parametrize("group", range(len(GROUPS)))
def test_compiled(group, selector):
    run_rows([row for row in GROUPS[group] if row.compiles], selector, prepared=True)


@pytest.mark.parametrize("row", ROWS, ids=label)
def test_a_result_follows_its_argument_exactly_where_numpy_makes_a_view(row):
    def f(point):
        inputs = [anp.array(x) for x in point[1]]
        results = call(row, inputs)
        for x in inputs:
            x[...] = 1
        contiguous = [
            is_contiguous(y, "C") if isinstance(y, TracedArray) else np.asarray(y).flags.c_contiguous
            for y in results
        ]
        return results, contiguous, list(map(anp.isscalar, results))

    point = 0.0, inputs_of(row)
    results, contiguous, scalars = ad.evaluate(f, ad.AutoNumPy(), point)
    expected, truly_contiguous, true_scalars = f(point)
    assert scalars == true_scalars
    # A reshape is taken for a view of whatever is believed to be contiguous.
    assert all(
        truth
        for belief, truth, y in zip(contiguous, truly_contiguous, expected, strict=True)
        if belief and np.ndim(y) > 1
    )
    for actual, wanted in zip(results, expected, strict=True):
        assert_close(np.asarray(actual) * 1, np.asarray(wanted) * 1, 1e-5, 1e-6)


MIXED = [
    pytest.param(row, i, id=f"{label(row)}-{i}")
    for row in ROWS
    for i, x in enumerate(inputs_of(row))
    if row.via is None and len(inputs_of(row)) > 1 and x.dtype.kind in "fc"
]


@pytest.mark.parametrize(("row", "place"), MIXED)
def test_one_traced_argument_among_plain_ones(row, place):
    inputs, drop_in = inputs_of(row), copy.copy(row)
    if getattr(np, row.function.__name__, None) is row.function:
        drop_in.function = getattr(anp, row.function.__name__)

    def f(x):
        return score(call(drop_in, [*inputs[:place], x, *inputs[place + 1 :]]))

    assert_close(ad.gradient(f, ad.AutoNumPy(), inputs[place]), reference(row)[1][place], 1e-4, 1e-5)


VARIANTS = {
    "float32": lambda x: x.astype(np.float32),
    "complex": lambda x: x + 1j * x**2,
    "integer": lambda x: np.rint(4 * x).astype(np.int16),
    "boolean": lambda x: x > 0,
    "empty": lambda x: x[..., :0] if x.shape else x,
    "transposed": np.asfortranarray,
    "single": lambda x: x[..., :1] if x.shape else x,
    "scalar": lambda x: np.array(x.flat[0]) if x.size else x,
    "nonfinite": lambda x: np.where(np.arange(x.size).reshape(x.shape) == 1, np.nan, x),
}

# NumPy lets these through, but they have no meaning: unordered knots, a complex period, no bins.
MEANINGLESS = {
    "nonfinite": ("searchsorted", "interp", "histogram"),
    "complex": ("interp", "histogram", "histogram_bin_edges"),
    "boolean": ("quantile",),
    "empty": ("histogram", "polymul"),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("variant", VARIANTS)
def test_other_dtypes_and_shapes_give_what_numpy_gives(variant):
    wrong = []
    for row in NUMPY_ROWS:
        if row.function.__name__ in MEANINGLESS.get(variant, ()):
            continue
        inputs = [np.array(VARIANTS[variant](x)) if x.dtype == float else x for x in inputs_of(row)]
        try:
            expected = call(row, copy.deepcopy(inputs))
        except (TypeError, ValueError, IndexError, RuntimeError, ZeroDivisionError):
            continue
        try:
            results = ad.evaluate(objective([row]), ad.AutoNumPy(), (0.0, [inputs]))[1][0]
            for actual, wanted in zip(results, map(np.asarray, expected), strict=True):
                tolerance = max(np.finfo(np.result_type(wanted, 1.0)).eps * 30, 1e-5)
                np.testing.assert_allclose(np.asarray(actual), wanted, tolerance, tolerance, strict=True)
        except Exception as error:
            wrong.append(f"{label(row)}: {error!r}")
    assert wrong == []


def test_the_table_covers_the_registry():
    tested = {row.function for row in ROWS} | {find(name) for name in FAMILIES["numpy"]}
    assert {function.__name__ for function in FUNCTIONS if function not in tested} == set()
    assert {name for name in UFUNCS if isinstance(getattr(np, name, None), np.ufunc)} - {
        function.__name__ for function in tested
    } == set()
    assert len(FUNCTIONS) + len(UFUNCS) > 300
