"""The object-array route, other kinds of operand, and everything that would drop a derivative."""

import array
import copy
import math
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.special

import adinterface as ad
from support import assert_close, numerical_gradient

X = np.array([0.5, 2.0])
A = np.array([[1.0, 2.0], [3.0, 5.0]])
NATIVE = ad.AutoNumPy()


def added_to_objects(x):
    y = np.array([x[0], 1.0])
    y += x
    y[1] *= x[0]
    return y.sum()


ROUTES = {
    "array": lambda x: np.sum(np.array([x[0] * x[1], 1.0]) ** 2),
    "nested": lambda x: np.sum(np.array([[x[0], 1], [2.0, x[1]]]) @ x),
    "rows": lambda x: np.array([x, 2 * x, [1, 2]]).dot(x).sum(),
    "asarray": lambda x: np.asarray(x) @ A @ np.asarray(x),
    "dot": lambda x: A.dot(x).dot(x),
    "ufuncs": lambda x: np.sum(np.sin(np.array([x[0], x[1]])) * np.exp([x[1], x[0]])),
    "list": lambda x: np.sum([x[0] ** 2, x[1]]) + sum(x),
    "norm": lambda x: np.sqrt(np.sum(np.array([x[0], x[1]]) ** 2)),
    "written": added_to_objects,
    "tuple": lambda x: np.sum((1, x[0]) * x + x @ [[1, 2], [3, 4]]),
    "series": lambda x: np.sum(pd.Series([2.0, 3.0]) * x + x / pd.Series([4, 5])),
    "frame": lambda x: np.sum((pd.DataFrame(A) @ x - x) ** 2),
    "frame on the right": lambda x: np.sum(x @ pd.DataFrame(A)),
    "series in a ufunc": lambda x: (
        np.sum(np.multiply(pd.Series([2.0, 3.0]), x)) + np.dot(pd.Series([1, 2]), x)
    ),
    "series as an index": lambda x: np.sum(x[pd.Series([1, 1, 0])]) + np.sum(x[pd.Series([True, False])]),
}


@pytest.mark.parametrize("name", ROUTES)
def test_route(run, name):
    f = ROUTES[name]
    value, slope = run(ad.value_and_gradient, f, X)
    assert_close(value, f(X))
    assert_close(slope, numerical_gradient(f, X))


def test_an_object_array_can_be_returned(run):
    def f(x, c):
        return np.array([x[0] * x[1], 1.0, c[0]])

    assert_close(run(ad.jacobian, f, X, X), [[2, 0.5], [0, 0], [0, 0]])


def test_the_object_route_announces_and_limits_its_size():
    def f(x):
        return np.asarray(x).sum()

    assert_close(ad.gradient(f, NATIVE, np.ones(256)), np.ones(256))
    with pytest.warns(ad.PerformanceWarning, match="adinterface.numpy") as caught:
        assert_close(ad.gradient(f, NATIVE, np.ones(257)), np.ones(257))
    assert caught[0].filename == __file__
    with pytest.raises(ad.TraceError, match=r"adinterface\.numpy"):
        ad.gradient(f, NATIVE, np.ones(100_001))


@pytest.mark.parametrize("reject", [np.sin, lambda y: np.linalg.inv(y.reshape(1, 2)[:, :1]), np.isnan])
def test_where_numpy_rejects_objects_a_note_names_the_drop_in(reject):
    with pytest.raises(TypeError) as caught:
        ad.gradient(lambda x: np.sum(reject(np.array([x[0], 1.0]))), NATIVE, X)
    assert "adinterface.numpy" in "".join(caught.value.__notes__)


ESCAPES = """
float(x[0])
int(x[0])
complex(x[0])
math.exp(x[0])
x[0].item()
x.tolist()
x.tobytes()
x.get()
pickle.dumps(x)
array.array("d", x)
np.float64(x[0])
np.asarray(x, dtype=float)
np.array([x[0], 1.0], dtype=float)
np.array([x[0], 1.0]).astype(float)
np.from_dlpack(x)
np.zeros(2)[0] = x[0]
np.zeros(2)[:] = x
np.zeros(2)[[0, 1]] = x
np.zeros(2).fill(x[0])
y = np.zeros(2); y += x
np.sin(x, out=np.zeros(2))
np.cumsum(x, out=np.zeros(2))
np.add.at(np.zeros(2), [0, 0], x)
np.copyto(np.zeros(2), x)
np.full(2, x[0], float)
np.mean([x[0], x[1]])
np.spacing(x)
np.union1d(x, x)
scipy.special.kelvin(x)
x.view(np.int64)
np.sort(x, order="f")
np.quantile(x, 0.5, weights=[1, 2], method="inverted_cdf")
np.add(x, x, signature="dd->d")
np.matmul(x, x, axes=[0, 0, ()])
x * np.ma.array([1.0, 2.0])
y = np.asarray(x); x[0] = 1
"""


@pytest.mark.parametrize("line", ESCAPES.strip().splitlines())
def test_escape(line):
    def f(x):
        exec(
            compile(line, "user.py", "exec"),
            {"x": x, **{m.__name__: m for m in (array, math, pickle, scipy)}, "np": np},
        )
        return np.sum(x)

    with pytest.raises(ad.TraceError, match=r"user\.py:1"):
        ad.gradient(f, NATIVE, X)


def test_the_mean_of_a_list_names_its_remedy():
    with pytest.raises(ad.TraceError, match=r"np\.stack"):
        ad.gradient(lambda x: np.mean([x[0], x[1]]), NATIVE, X)
    assert_close(ad.gradient(lambda x: np.mean(np.stack([x[0], x[1]])), NATIVE, X), [0.5, 0.5])


def test_a_mean_inside_pandas_names_its_remedy():
    with pytest.raises(ad.TraceError, match="to_numpy"):
        ad.gradient(lambda x: np.mean(pd.DataFrame(A) @ x), NATIVE, X)


def test_a_function_with_no_rule_is_named():
    with pytest.raises(ad.TraceError, match=r"numpy\.union1d has no derivative rule"):
        ad.gradient(lambda x: np.sum(np.union1d(x, x)), NATIVE, X)


def test_a_kept_array_is_refused(engine):
    kept = []
    ad.gradient(lambda x: kept.append(x) or np.sum(x), engine, X)
    for use in np.sin, np.asarray, lambda x: x[0], lambda x: x.copy() + 1, lambda x: x.fill(0):
        with pytest.raises(ad.TraceError, match="kept"):
            use(kept[0])


def test_what_carries_no_derivative_may_leave(engine, capsys):
    def f(x):
        assert bool(x[0] > 0)
        assert int(np.argmax(x)) == 1
        assert float(ad.stop_gradient(x[1])) == 2
        assert A[np.argmax(x), x > 1] == 5
        assert np.union1d(ad.stop_gradient(x), [1]).tolist() == [0.5, 1, 2]
        assert np.gcd(np.argmax(x) * 6, 4) == 2
        print(x, f"{x[0]:.2f}", repr(x))
        return np.sum(copy.deepcopy(x))

    assert_close(ad.gradient(f, engine, X), [1, 1])
    assert capsys.readouterr().out == "[0.5 2. ] 0.50 array([0.5, 2. ])\n"


def test_the_result_of_asarray_cannot_be_written_to():
    def f(x):
        np.asarray(x)[0] = 0
        return np.sum(x)

    with pytest.raises(ValueError, match="read-only"):
        ad.gradient(f, NATIVE, X)


def test_a_traced_float_behaves_as_a_float(engine):
    def f(t):
        assert (round(t), math.floor(t), math.ceil(t), f"{t:.1e}", t.is_integer()) == (
            3,
            2,
            3,
            "2.8e+00",
            False,
        )
        assert 2 < t <= 2.75
        assert (np.float32(1) * (t * 2 - (t > 0))).dtype == np.float32
        alias = t
        alias += 1
        whole, rest = divmod(t, 2)
        return whole + rest + abs(-t) + round(t, 1) + ((t > 0) + (t > 1)) * t + max(t, 1.0) + t.real + 2**t

    value, slope = ad.value_and_gradient(f, engine, 2.75)
    assert_close(value, f(2.75))
    assert_close(slope, 6 + math.log(2) * 2**2.75)


def test_a_float_field_names_static():
    with pytest.raises(ad.TraceError, match="static"):
        ad.gradient(lambda p: math.exp(p["rate"]), NATIVE, {"rate": 1.0})


@pytest.mark.parametrize(("name", "value"), [("shape", (2, 1)), ("dtype", np.float32)])
def test_assigning_a_shape_or_a_dtype_raises(name, value):
    with pytest.raises(ad.TraceError, match=f"{name} of a traced array"):
        ad.gradient(lambda x: setattr(x, name, value), NATIVE, X)
