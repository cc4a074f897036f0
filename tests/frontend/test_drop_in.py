"""`adinterface.numpy`, as NumPy's stand-in and as an Array API namespace."""

import os
import pickle
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest

import adinterface as ad
import adinterface.numpy as anp
from adinterface import _libraries
from support import assert_close, numerical_gradient

X = np.array([0.5, 2.0])

CREATIONS = """
np.zeros(2)
np.zeros((), np.float32)
np.ones((2, 2), dtype=int, order="F")
np.zeros(2, device="cpu")
np.full((2, 2), x)
np.full(2, 7)
np.array([[x[0], 1], [2, x[1]]])
np.array([x[0], 1], dtype=np.float32, ndmin=2)
np.array(x[0])
np.array(3.0)
np.asarray([1, 2])
np.asarray(x, complex)
np.ascontiguousarray(np.outer(x, x).T)
np.asfortranarray(x)
np.fromiter((2 * v for v in x), float)
np.arange(1, 4)
np.linspace(0, 1, 3)
np.linspace([x[0], 0], 1, 3)
np.eye(2, k=1)
np.identity(2)
np.diag([x[0], 1.0])
np.meshgrid([1.0, 2.0], [3.0])[0]
np.zeros_like([1.0, 2.0])
np.full_like([1.0, 2.0], x[0])
np.copy([1.0, 2.0])
np.linalg.inv([[x[0], 1], [0, x[1]]])
np.concatenate([[x[0]], [1.0, x[1]]])
np.stack([np.fft.fft([x[0], 1.0]), [1, 2]])
np.r_[x, 1.0, x[0]]
np.c_[x, [1, 2]]
np.r_[0:1:3j, x]
np.mgrid[0:1:2j, 0:2]
"""


@pytest.mark.parametrize("expression", CREATIONS.strip().splitlines())
def test_a_new_array_is_as_numpys_and_takes_a_traced_value(expression):
    def f(x, module):
        y = eval(expression, {"np": module, "x": x})
        made = y.copy()
        y[(0,) * y.ndim] = x[0] * x[1]
        return np.sum(abs(y)) * 1.0, made

    point = X + 0.01
    slope, made = ad.gradient(f, ad.AutoNumPy(), point, anp, has_aux=True)
    np.testing.assert_allclose(made, f(point.copy(), np)[1], strict=True)
    tolerance = 1e-3 if made.dtype == np.float32 else 1e-7
    assert_close(slope, numerical_gradient(lambda x: f(x, np)[0], point, 1e-3), tolerance)


def test_like_makes_numpys_own_constructors_trace():
    def f(x):
        y = np.ones(2, like=x)
        y[0] = x[1]
        return y @ np.array([x[0], 3.0], like=x)

    assert_close(ad.gradient(f, ad.AutoNumPy(), X), [2, 0.5])


def test_loops_that_fill_arrays(run):
    def f(x):
        table = anp.zeros((2, 2))
        for i in range(2):
            for j in range(2):
                table[i, j] = x[i] ** (j + 1)
        table += anp.eye(2) * anp.array([x[1], 1.0])
        return anp.sum(table * anp.arange(1, 3))

    assert_close(run(ad.gradient, f, X), [3, 10])


def test_asarray_is_the_array_itself_and_array_is_a_copy():
    def f(x):
        assert anp.asarray(x) is x
        anp.array(x)[0] = 0
        assert anp.array(["a"]).dtype == "U1"
        with pytest.raises(ValueError, match="copy"):
            anp.asarray(x, np.float32, copy=False)
        return anp.sum(x)

    assert_close(ad.gradient(f, ad.AutoNumPy(), X), [1, 1])


def test_a_class_that_f_derives_from_a_scalar_type_is_an_ordinary_subclass():
    def f(x):
        class Metres(anp.float64):
            def squared(self):
                return super().__mul__(self)

        assert isinstance(Metres(1), anp.float64) and not isinstance(x[0], Metres) and Metres != np.float64
        return anp.float64(x[0]) * Metres(3).squared()

    assert_close(ad.gradient(f, ad.AutoNumPy(), X), [9, 0])


def test_outside_a_call_it_is_numpy():
    assert type(anp.zeros(2)) is type(anp.asarray([1.0])) is type(anp.linalg.inv([[2.0]])) is np.ndarray
    assert (anp.sin, anp.pi, anp.ndarray, anp.random.default_rng) == (
        np.sin,
        np.pi,
        np.ndarray,
        np.random.default_rng,
    )
    assert set(np.__all__) <= set(anp.__all__)
    assert all(
        hasattr(module, name) for module in (anp, anp.linalg, anp.fft, anp.random) for name in module.__all__
    )
    assert pickle.loads(pickle.dumps((anp.sum, anp.zeros))) == (anp.sum, anp.zeros)
    assert_close(
        ad.gradient(lambda x: anp.array([x[0] * x[1]]).sum(), ad.AutoFiniteDiff(), X), [2, 0.5], 1e-6
    )


def test_a_cupy_array_goes_to_cupy(monkeypatch):
    class DeviceArray:
        def __array__(self, *args, **keywords):
            raise AssertionError("pulled to the host")

    cupy = types.SimpleNamespace(ndarray=DeviceArray, asarray=lambda a: a, array=lambda a: ("copied", a))
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setitem(_libraries.conversion._BY_TYPE, DeviceArray, _libraries.CUPY)
    array = DeviceArray()
    assert anp.asarray(array) is array
    assert anp.array([array]) == ("copied", [array])
    assert type(anp.asarray([1.0])) is np.ndarray


def test_the_array_api_namespace(run):
    def f(x):
        xp = x.__array_namespace__(api_version="2023.12")
        assert xp is anp
        assert xp.isdtype(x.dtype, "real floating")
        y = xp.concat([x, xp.ones(1, dtype=x.dtype, device=x.device)])
        return xp.sum(xp.pow(xp.astype(y, xp.float64), 2)) + xp.linalg.vector_norm(x) ** 2

    assert_close(run(ad.gradient, f, X), 4 * X)


SCIPY = """
import numpy as np
from scipy import optimize, special
import adinterface as ad
from frameworks import absent_in
from support import ENGINES, assert_close

x = np.array([0.5, 2.0, -1.0])
soft = np.exp(x) / np.exp(x).sum()
cases = [
    (optimize.rosen, optimize.rosen_der(x)),
    (special.logsumexp, soft),
    (lambda x: special.softmax(x)[0], soft[0] * (np.eye(3)[0] - soft)),
]
cases.append((lambda x: special.erf(x).sum(), 2 / np.sqrt(np.pi) * np.exp(-x * x)))
for engine in (engine for engine in ENGINES if not absent_in(engine)):
    for f, expected in cases:
        assert_close(ad.gradient(f, engine, x), expected)
        assert_close(ad.prepare(ad.gradient, f, engine, x)(x), expected)
print("checked")
"""


def test_scipys_own_functions_differentiate():
    environment = {**os.environ, "SCIPY_ARRAY_API": "1", "PYTHONPATH": str(Path(__file__).parents[1])}
    done = subprocess.run([sys.executable, "-c", SCIPY], env=environment, capture_output=True, text=True)
    assert done.stdout == "checked\n", done.stderr
