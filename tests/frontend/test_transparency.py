"""Tracing does not change the program: questions about types, memory, and operands with a meaning."""

import collections.abc
import functools
import gc
import numbers
import typing
import weakref

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pint
import pytest
import scipy.linalg
import scipy.spatial
from numpy.lib.stride_tricks import as_strided

import adinterface as ad
import adinterface.numpy as anp
from adinterface._core import members
from adinterface._core.traced import TracedArray
from frameworks import torch
from support import assert_close

X = np.array([1.0, 2.0])
NATIVE = ad.AutoNumPy()

CLASSES = [
    *(np.ndarray, np.generic, np.floating, np.integer, np.float32, np.bool_, float, int, bool, complex),
    *(numbers.Number, numbers.Real, numbers.Integral, typing.SupportsIndex),
    *(getattr(collections.abc, name) for name in ("Iterable", "Sized", "Hashable", "Container", "Sequence")),
]
NAMES = (
    "__len__ __getitem__ __setitem__ __contains__ __index__ __round__ shape dtype ndim size T real sum item "
    "tolist dot flat strides data ctypes is_integer get keys mask values "
    "__array_ufunc__ __array_function__ hex numerator bit_count"
)


@functools.singledispatch
def dispatched(value):
    return "other"


for _cls in np.ndarray, np.generic, float:
    dispatched.register(_cls, lambda value, cls=_cls: cls.__name__)


def has_length(value):
    try:
        return len(value)
    except TypeError:
        return None


def answers(value):
    return {
        **{cls: isinstance(value, cls) for cls in CLASSES},
        **{name: hasattr(value, name) for name in NAMES.split()},
        **{ask: ask(value) for ask in (dispatched, has_length, np.isscalar, np.iterable, np.iscomplexobj)},
        "class": value.__class__,
    }


def kinds(x, c):
    v, t = x
    return [
        v,
        v[0],
        v[0, ...],
        v[0] * 1j,
        v.astype(np.float32)[0],
        v[0] > 0,
        np.argmax(v),
        t,
        -t / 2,
        t > 0,
        c,
    ]


def test_every_kind_answers_as_what_it_stands_for(run):
    seen = []

    def f(x, c):
        seen.append([answers(value) for value in kinds(x, c)])
        return np.sum(x[0]) * x[1]

    run(ad.gradient, f, (X, 3.0), X)
    f((X, 3.0), X)
    for found in seen:
        assert found == seen[-1]


def test_text_is_that_of_the_ordinary_value(engine):
    def texts(x):
        values = kinds(x, X)
        return [show(value) for value in values for show in (str, repr, "{}".format)] + [f"{x[1]:6.2f}"]

    _, found = ad.gradient(lambda x: (x[1], texts(x)), engine, (X, 3.0), has_aux=True)
    assert found == texts((X, 3.0))


def test_the_flags_are_those_of_the_ordinary_array():
    def flags(a):
        views = a, a.T, a[0], a[:, 0], a.T.copy("F"), np.broadcast_to(a, (2, 2, 2))
        return [(repr(v.flags), v.flags["O"], v.flags.behaved) for v in views]

    assert ad.gradient(lambda a: (a.sum(), flags(a)), NATIVE, np.eye(2), has_aux=True)[1] == flags(np.eye(2))


def test_flat_is_numpys_iterator():
    def uses(a):
        flat = a.T.flat
        steps = [(next(flat), flat.index, flat.coords) for _ in range(a.size)]
        return [steps, list(flat), flat.copy(), a.flat >= 1, a.flat == 2, isinstance(flat, np.flatiter)]

    np.testing.assert_equal(ad.evaluate(uses, NATIVE, FORTRAN), uses(FORTRAN))


def test_every_member_that_is_declared_is_served():
    declared = {
        name
        for name, member in vars(TracedArray).items()
        if isinstance(member, members.Attribute)
        or (isinstance(member, members.Method) and not member._function)
    }
    assert declared <= members.SERVED.keys()
    assert {name for name in dir(np.ndarray) if name[0] != "_"} - {
        "tostring",
        "itemset",
        "newbyteorder",
        "ptp",
    } <= vars(TracedArray).keys()


def with_buffer(x):
    buffer = anp.ndarray(3)
    assert isinstance(buffer, anp.ndarray)
    buffer[:2], buffer[2] = x, 0
    return buffer @ buffer


def added_to_a_0d_array(x):
    t = x.sum()[...]
    t[...] += 1
    return t * t


def converted(x):
    assert anp.issubdtype(x.dtype, anp.float64) and x.dtype == anp.float64 == x.dtype.type
    assert isinstance(anp.float32(x[0]), anp.float32) and anp.finfo(anp.float32).bits == 32
    return anp.sum(anp.int64(x + 0.5) * x.astype(anp.float32)) + anp.float64(x[0])


def written_through_a_reshape(x):
    y = x.copy("K")
    y.reshape(-1)[1] = 0
    return y.sum()


FORTRAN = np.asfortranarray([[0.0, 1], [2, 3]])
ROWS = {
    "isinstance": (lambda x: np.sum(x**2) if isinstance(x, np.ndarray) else np.sum(x), X, 5, [2, 4]),
    "isscalar": (lambda x: x[0] if np.isscalar(x[0]) else x[1], X, 1, [1, 0]),
    "polyvalfromroots": (
        lambda x: np.polynomial.polynomial.polyvalfromroots(x, [5.0, 6.0]) @ [1, 10],
        X,
        140,
        [-9, -70],
    ),
    "a float has no shape": (lambda t: 2 * t if hasattr(t, "shape") else t, 3.0, 3, 1),
    "a float used as an array": (lambda t: (t**2).sum() * t.size, 3.0, 9, 6),
    "a 0-d array": (added_to_a_0d_array, X, 16, [8, 8]),
    "ndarray as a buffer": (with_buffer, X, 5, [2, 4]),
    "scalar types": (converted, X, 6, [2, 2]),
    "fmod": (lambda x: x[0] * np.fmod((56 * x[0]).astype(np.int16), np.int16(-32768)), X, 56, [56, 0]),
    "swapped bytes": (lambda x: np.zeros_like(x, ">f8") @ x + x.astype(">f4") @ x, X, 5, [2, 4]),
    "permutation": (lambda x: np.random.default_rng(3).permutation(x)[0], X, 2, [0, 1]),
    "a float is no list": (lambda t: t * (t != [3.0]), 3.0, 3, 1),
    "strides": (lambda x: as_strided(x, (2, 2), (0, x.strides[0])).sum(), X, 6, [2, 2]),
    "vectorize": (lambda x: anp.vectorize(lambda a, b: a * a + b)(x, b=[[0], [1]]).sum(), X, 12, [4, 8]),
    "require": (lambda x: anp.require(anp.asarray_chkfinite(x)[::-1], float, "CO")[0], X, 2, [0, 1]),
}


@pytest.mark.parametrize("name", ROWS)
def test_value_and_gradient(run, name):
    f, x, value, slope = ROWS[name]
    found = run(ad.value_and_gradient, f, x)
    assert_close(found[0], value)
    assert_close(found[1], slope)


@pytest.mark.filterwarnings("ignore::adinterface.PerformanceWarning")
@pytest.mark.parametrize(
    "f", [lambda a: a.ravel("K")[1], lambda a: a.flatten("A")[2], written_through_a_reshape]
)
def test_the_order_in_memory_is_that_of_each_argument(engine, f):
    prepared = ad.prepare(ad.evaluate, f, engine, np.ascontiguousarray(FORTRAN))
    for a in FORTRAN, np.ascontiguousarray(FORTRAN):
        assert prepared(a) == ad.evaluate(f, engine, a) == f(a)


def test_an_order_that_is_not_known_is_refused():
    with pytest.raises(ad.TraceError, match="layout"):
        ad.gradient(lambda a: a.ravel("K")[1], NATIVE, np.ones((2, 3, 4)).transpose(1, 0, 2))


def test_singledispatch_on_a_constant(run):
    assert_close(run(ad.gradient, lambda x, c: x @ c * (dispatched(c) == "ndarray"), X, 2 * X), 2 * X)


@pytest.mark.filterwarnings("ignore::adinterface.PerformanceWarning", "ignore::RuntimeWarning")
def test_a_float_that_has_changed_is_still_a_float(engine):
    def f(x, c):
        try:
            scale = abs((c - 1) ** 0.5) / c
        except ZeroDivisionError:
            scale = 7
        return np.sum(x) * (scale + hasattr(c, "__len__") + hasattr(c, "dtype") + isinstance(c, float))

    prepared = ad.prepare(ad.value_and_gradient, f, engine, X, 1.5)
    for c in 2.5, 3.5, 0.0, 0.5, 4.5:
        assert_close(prepared(X, c)[0], f(X, c))


def exported_first(x):
    objects = np.asarray(x)
    return as_strided(objects, (2,), x.strides).sum()


@pytest.mark.parametrize(
    ("f", "dtype"),
    [
        (lambda x: scipy.linalg.circulant(x).sum(), float),
        (lambda x: as_strided(x, (3, 2), x.strides * 2).sum(), np.float32),
        (lambda x: as_strided(x, (3, 2), (x.itemsize,) * 2).sum().real, complex),
        (lambda x: as_strided(x[1:], (2,), (-x.strides[0],)).sum(), float),
        (lambda x: as_strided(ad.stop_gradient(x)[::2], (3,), x.strides).sum(), float),
        (lambda x: as_strided(x, (3, 2), (4, 4)).sum(), np.float32),
        (lambda x: scipy.spatial.distance.squareform(x[:3]).sum(), float),
        (exported_first, np.float32),
        (lambda x: x.ctypes.data, float),
    ],
)
def test_strides_never_reach_another_buffer(run, f, dtype):
    with pytest.raises(ad.TraceError, match=r"strides|no memory|circulant|squareform"):
        run(ad.gradient, f, np.arange(4).astype(dtype))


UNITS = pint.UnitRegistry()


def in_metres(x):
    return np.sum(x * UNITS.Quantity(1.0, "m") + np.multiply(x, UNITS.Quantity(1.0, "km")))


def test_units_keep_their_meaning(run):
    value, slope = run(ad.value_and_gradient, lambda x: in_metres(x).magnitude, X)
    assert_close(value, 3003)
    assert_close(slope, [1001, 1001])
    with pytest.raises(ad.StructureError, match="magnitude"):
        run(ad.gradient, in_metres, X)
    with pytest.raises(pint.DimensionalityError):
        run(ad.gradient, lambda x: np.sum(x + UNITS.Quantity(1.0, "m")).magnitude, X)


class Named(np.lib.mixins.NDArrayOperatorsMixin):
    """A vector along a named dimension. Two of them broadcast by name, as in xarray."""

    def __init__(self, data, name):
        self.data, self.name = data, name

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self.data, dtype)

    def __array_ufunc__(self, ufunc, method, a, b):
        if isinstance(a, Named) and isinstance(b, Named) and a.name != b.name:
            return ufunc.outer(a.data, b.data)
        return Named(ufunc(*(x.data if isinstance(x, Named) else x for x in (a, b))), self.name)


def test_named_dimensions_keep_their_meaning(run):
    assert_close(run(ad.gradient, lambda x: np.sum(x * Named(X, "i") * Named(X, "j")), X), [3, 6])


def test_a_scalar_leaves_an_operator_to_a_class_that_is_no_array(run):
    class Arrow:
        def __rmul__(self, scale):
            return 3 * scale

    assert_close(run(ad.gradient, lambda x: x[0] * Arrow(), X), [3, 0])


def test_a_scalar_is_a_key_only_if_it_has_no_derivative(engine):
    assert_close(ad.gradient(lambda x: x[0] * {1: 5.0}[np.argmax(x)], engine, X), [5, 0])
    with pytest.raises(ad.TraceError, match="key"):
        ad.gradient(lambda x: functools.cache(np.sin)(x[0]), engine, X)


@pytest.mark.parametrize("mode", ["forward", "reverse"])
@pytest.mark.parametrize("switch", [torch.no_grad, lambda: torch.set_grad_enabled(False)])
def test_no_grad_holds_in_either_mode(mode, switch):
    def f(x):
        with switch():
            square = x * x
        return square * x

    backend, x = ad.AutoTorch(mode=mode), torch.tensor(3.0)
    assert ad.derivative(f, backend, x) == ad.prepare(ad.derivative, f, backend, x)(x) == 9


@pytest.mark.skipif(np.dtype(np.longdouble).itemsize == 8, reason="there is no extended precision")
@pytest.mark.parametrize("backend", [ad.AutoJAX(), ad.AutoTorch()], ids=repr)
@pytest.mark.parametrize("where", ["x", "constant", "cast", "new"])
def test_longdouble_is_refused_where_there_is_none(backend, where):
    def f(x, c):
        return np.sum(
            x.astype(np.longdouble)
            if where == "cast"
            else x * c + anp.ones(2, np.longdouble if where == "new" else float)
        )

    args = [X.astype(np.longdouble) if where == name else X for name in ("x", "constant")]
    for call in ad.gradient, functools.partial(ad.prepare, ad.gradient):
        with pytest.raises(ad.UnsupportedError, match="longdouble"):
            call(f, backend, *args)


def test_a_class_that_was_in_x_can_be_freed(run):
    class Model:
        def __init__(self):
            self.w, self.tag = X, type("Tag", (), {})()

    model = Model()
    classes = weakref.ref(Model), weakref.ref(type(model.tag))
    model.tag = type(model.tag)
    assert_close(run(ad.gradient, lambda m: np.sum(m.w**2), model).w, 2 * X)
    del Model, model
    gc.collect()
    assert [cls() for cls in classes] == [None, None]


@pytest.mark.parametrize("make", [jnp.array, torch.tensor])
def test_a_frameworks_array_on_the_left_leaves_the_work_to_the_traced_one(make):
    c = make([2.0, 3.0])
    slope = ad.gradient(lambda x: np.sum(c * x + np.where(c > x, c * x[0], 0)) + c @ x, NATIVE, np.ones(2))
    assert_close(slope, [9, 6])


@pytest.mark.parametrize(
    "convert",
    [jnp.array, jnp.asarray, functools.partial(jnp.asarray, dtype=np.float32), torch.tensor, torch.as_tensor],
)
def test_a_framework_converts_an_array_without_a_derivative(convert, engine):
    def f(x):
        return np.sum(x * np.asarray(convert(ad.stop_gradient(x)) ** 2))

    assert_close(ad.gradient(f, engine, X), X**2)
    with pytest.warns(ad.PerformanceWarning, match="uncompiled"):
        prepared = ad.prepare(ad.gradient, f, ad.AutoNumPy(), X)
    assert_close(prepared(X + 1), (X + 1) ** 2)


@pytest.mark.parametrize("function", [jnp.asarray, jnp.sin])
def test_jax_does_not_drop_a_derivative(function):
    with pytest.raises((TypeError, ad.TraceError), match=r"ad\.raw"):
        ad.gradient(lambda x: np.sum(x * np.asarray(function(x))), NATIVE, X)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning", "ignore::adinterface.PerformanceWarning")
@pytest.mark.parametrize(
    ("f", "slope"),
    [
        (lambda x: np.sum(pd.Series(x).values ** 2), 2 * X),
        (lambda x: pd.DataFrame({"a": x})["a"].prod(), X[::-1]),
        (lambda x: np.sum(x * pd.Series(ad.stop_gradient(x)).rolling(2, 1).mean().to_numpy()), [1, 1.5]),
        (lambda x: np.sum(x * pd.cut(ad.stop_gradient(x), 2, labels=False)), [0, 1]),
        (lambda x: (np.matrix(x) * np.matrix(x).T)[0, 0], 2 * X),
        (lambda x: np.ma.masked_where(x > 1.5, x).sum(), [1, 0]),
        (lambda x: x[0] * float(np.ma.dot(ad.stop_gradient(x), X)), [5, 0]),
    ],
)
def test_code_that_needs_a_real_array_converts_a_traced_one(f, slope):
    assert_close(ad.gradient(f, NATIVE, X), slope)


def test_pandas_refusal_of_traced_numbers_names_a_remedy():
    with pytest.raises(pd.errors.DataError, match="adinterface"):
        ad.gradient(lambda x: pd.Series(x).rolling(2).mean()[1], NATIVE, X)


def test_an_integer_that_comes_back_beside_a_python_float_is_numpys():
    def f(x):
        count = ad.evaluate(lambda x: np.sum(x > np.zeros(3), dtype=np.uint8), NATIVE, x)
        return isinstance(count, np.uint8)

    assert ad.evaluate(f, NATIVE, 1.0) == f(1.0)
