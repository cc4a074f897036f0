"""xarray's objects as pytrees, a Series as `x`, and a DataFrame among the constants."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import adinterface as ad
from support import assert_close

NATIVE = ad.AutoNumPy()
DATA = xr.DataArray([1.0, 2, 3], {"t": [10, 20, 30]}, name="height", attrs={"units": "m"})
START = pd.Series({"slope": 2.0, "offset": 1.0}, name="start")

pytestmark = pytest.mark.filterwarnings("error::adinterface.PerformanceWarning")


def misfit(p, data=DATA):
    return ((p * data - 1) ** 2).sum()


def test_a_labelled_result(run):
    value, slope = run(ad.value_and_gradient, misfit, 2.0)
    assert type(value) is xr.DataArray and value == 35 and slope == 44


def test_check_gradient_sees_it():
    assert ad.check_gradient(misfit, NATIVE, 2.0) and ad.check_gradient(misfit, NATIVE, DATA)
    wrong = ad.custom_rule(np.sin, lambda x, y, dy: dy)
    assert not ad.check_gradient(lambda p: misfit(wrong(p)), NATIVE, 2.0)


def test_a_derivative_has_the_labels_of_x(run):
    def f(ds, weights):
        return (weights * ds.height**2).sum() + ds["scale"] * ds.height.sel(t=20) * ds["count"].sum()

    x = xr.Dataset({"height": DATA, "scale": 0.5, "count": ("t", [1, 0, 1])}, attrs={"site": "a"})
    expected = x.drop_vars("count").copy(data={"height": [6.0, 9, 6], "scale": 4.0})
    xr.testing.assert_identical(run(ad.gradient, f, x, DATA.copy(data=[3.0, 2, 1])), expected)


def test_other_operators():
    def f(x):
        return np.exp(x).cumsum("t")

    xr.testing.assert_allclose(ad.pushforward(f, NATIVE, DATA, xr.ones_like(DATA)), f(DATA))
    xr.testing.assert_allclose(ad.pullback(f, NATIVE, DATA, np.array([0, 0, 1.0])), np.exp(DATA))
    assert_close(ad.jacobian(f, NATIVE, DATA), np.tril(np.ones(3)) * np.exp(DATA.values))
    assert_close(ad.hessian(lambda x: (x**3).mean(), NATIVE, DATA), np.diag([2, 4, 6]))
    xr.testing.assert_identical(ad.tree.map(lambda a: 2 * a, DATA), DATA.copy(data=[2.0, 4, 6]))


def test_a_tangent_is_matched_by_its_labels():
    x = xr.DataArray([[1.0, 2], [3, 4]], dims=("a", "b"))
    assert_close(ad.pushforward(lambda x: x.data, NATIVE, x, x.T), x.data)
    with pytest.raises(ad.StructureError, match="same coordinates"):
        ad.pushforward(np.exp, NATIVE, DATA, DATA[::-1])
    with pytest.raises(ad.StructureError, match="same index"):
        ad.pushforward(np.exp, NATIVE, START, START[::-1])


def test_numbers_are_inputs_and_coordinates_are_static():
    slope = ad.prepare(ad.gradient, lambda p, data: (p * data * data.t).sum(), NATIVE, 2.0, DATA)
    assert [slope(2.0, DATA), slope(2.0, DATA.copy(data=[1.0, 1, 1])), slope.info.preparations] == [
        140,
        60,
        1,
    ]
    assert slope(2.0, DATA.assign_coords(t=[1, 1, 1])) == 6 and slope.info.compiled


@pytest.mark.parametrize(
    "hide",
    [
        lambda y: xr.Variable("t", y),
        lambda y: DATA.assign_coords(moved=("t", y)),
        lambda y: iter([y]),
    ],
)
def test_a_result_that_hides_a_traced_value(hide):
    with pytest.raises(ad.StructureError, match="traced"):
        ad.jacobian(lambda x: (x, hide(2 * x)), NATIVE, np.ones(3))


def squares(p, table):
    return np.sum((p["slope"] * table["x"].to_numpy() + p.offset - table.y.to_numpy()) ** 2) + (p**2).sum()


def test_a_series_as_x_and_a_frame_as_a_constant(run):
    table = pd.DataFrame({"x": [1.0, 2], "y": [0.0, 1]})
    expected = pd.Series({"slope": 26.0, "offset": 16}, name="start")
    pd.testing.assert_series_equal(run(ad.gradient, squares, START, table), expected)


def test_what_pandas_cannot_compute_names_a_remedy():
    with pytest.raises(ad.TraceError, match="to_numpy"):
        ad.gradient(lambda p: p.std(), NATIVE, START)
    assert_close(ad.gradient(lambda p: p.std(ddof=1), NATIVE, START.to_numpy()), [0.5**0.5, -(0.5**0.5)])


def test_second_derivatives_in_a_series(run):
    product = run(ad.hvp, lambda p: (p**3).sum(), START, START)
    pd.testing.assert_series_equal(product, 6 * START**2)


def test_a_frame_compiles_and_is_never_stale():
    def f(w, table):
        return np.sum(w * table[table.kind == "a"].x.to_numpy())

    table = pd.DataFrame({"x": [1.0, 2], "kind": ["a", "b"]})
    slope = ad.prepare(ad.gradient, f, NATIVE, 1.0, table)
    assert slope(1.0, table.copy()) == 1 and slope.info.compiled and slope.info.preparations == 1
    table.loc[0, "x"] = 5
    assert slope(1.0, table) == 5
    table.loc[1, "kind"] = "a"
    assert slope(1.0, table) == 7 and slope.info.compiled
