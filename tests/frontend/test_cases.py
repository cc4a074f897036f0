"""Small cases on which the frameworks disagree with each other or with NumPy, with their right values."""

import dataclasses
import math

import numpy as np
import pytest

import adinterface as ad
from adinterface import ops
from frameworks import torch
from support import assert_close, numerical_gradient


def aliased(x):
    a = 2 * x
    b = a
    a += x
    return np.sum(b)


def filled(u):
    du = np.zeros_like(u)
    du[0] = u[0] * u[1]
    return np.sum(du)


def overwritten_later(x):
    c = np.array([2.0])
    y = np.sum(x * c)
    c[0] = 9
    return y


GRADIENTS = {
    "precision": (lambda x: (x - 1e8) ** 2, 1e8 + 1, 2),
    "var": (np.var, [1, 3], [-1, 1]),
    "abs at 0": (np.abs, 0, 0),
    "maximum at 0": (lambda x: np.maximum(x, 0), 0, 0.5),
    "clip at 0": (lambda x: np.clip(x, 0, 1), 0, 0.5),
    "relu at 0": (ops.relu, 0, 0),
    "softplus by hand": (lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))), 0, 0.5),
    "tied max": (lambda x: np.max(x, axis=0), [1, 1, 0], [0.5, 0.5, 0]),
    "tied sort": (
        lambda x: np.sort(x) @ np.arange(40.0),
        [1, 0] * 20,
        np.arange(40).reshape(2, 20)[::-1].T.ravel(),
    ),
    "norm at 0": (lambda x: np.linalg.norm(x) ** 2, [0, 0], [0, 0]),
    "std at a constant": (np.std, [2, 2, 2], [0, 0, 0]),
    "std at a rounded constant": (np.std, [0.1, 0.1, 0.1], [0, 0, 0]),
    "powers at 0": (lambda x: np.sum([5.0, 4.0, 3.0] * x ** np.arange(3.0)), 0, 4),
    "prod with a zero": (np.prod, [4, 0, 5], [0, 20, 0]),
    "far sigmoid": (ops.sigmoid, -1000, 0),
    "logsumexp of -inf": (ops.logsumexp, [-np.inf, 0], [0, 1]),
    "broadcast where": (lambda x: np.sum(np.where([True, False, True], x, 0)), 0.3, 2),
    "repeated list index": (lambda x: np.sum(x[[1, 1]] * [2.0, 5.0]), [1, 2], [0, 7]),
    "reversed": (lambda x: x[::-1][0], [1, 2, 3], [0, 0, 1]),
    "aliased": (aliased, [0.3], [3]),
    "filled": (filled, [2, 3], [3, 2]),
    "overwritten later": (overwritten_later, [1], [2]),
    "ignores x": (lambda x: np.float64(2), [1, 2], [0, 0]),
    "returns a float": (lambda x: 2.0, [1, 2], [0, 0]),
}


@pytest.mark.parametrize("name", GRADIENTS)
def test_gradient(run, name):
    f, x, expected = GRADIENTS[name]
    assert_close(run(ad.gradient, f, np.array(x, float)), expected)


def test_a_constant_function_has_zeros_in_every_first_order_operator(run):
    x = np.array([1.0, 2.0])
    assert_close(run(ad.jacobian, lambda x: 2.0, x), [0, 0])
    assert_close(run(ad.pullback, lambda x: 2.0, x, 1.0), [0, 0])
    assert_close(run(ad.pushforward, lambda x: 2.0, x, x), 0)
    assert run(ad.derivative, lambda x: 2.0, 1.0) == 0


def test_float32_stays_float32(run):
    x = np.array([1, 2], np.float32)
    assert run(ad.gradient, np.mean, x).dtype == np.float32
    value, slope = run(ad.value_and_gradient, lambda x, c: x @ c, x, np.array([0.5, 3.0]))
    assert (value.dtype, slope.dtype) == (np.float64, np.float32)
    assert_close(slope, [0.5, 3])


def test_a_dict_keeps_its_order(run):
    def f(p):
        u, v = p.values()
        return u + 10 * v

    assert list(run(ad.gradient, f, {"z": 1.0, "a": 2.0}).items()) == [("z", 1), ("a", 10)]


def test_x_passed_as_a_constant_too_is_constant_there(run):
    x = np.array([1.0, 2.0])
    assert_close(run(ad.gradient, lambda x, c: np.sum(x * c), x, x), [1, 2])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_infinite_aux_leaves_the_gradient_alone(run):
    slope, aux = run(ad.gradient, lambda x: (np.sum(x), np.var(x) / 0.0), np.array([1.0, 2.0]), has_aux=True)
    assert_close(slope, [1, 1])
    assert aux == np.inf


@dataclasses.dataclass
class Report:
    values: np.ndarray
    count: int


def test_a_dataclass_in_aux_holds_ordinary_arrays(run):
    _, aux = run(ad.gradient, lambda x: (np.sum(x), Report(2 * x, 3)), np.array([1.0, 2.0]), has_aux=True)
    assert (type(aux.values), aux.count) == (np.ndarray, 3)
    assert_close(aux.values, [2, 4])


@pytest.mark.parametrize("index", [5, np.array([0, 5])], ids=["integer", "array"])
def test_an_index_out_of_bounds_raises(run, index):
    with pytest.raises(IndexError, match="index 5 is out of bounds"):
        run(ad.gradient, lambda x, index: np.sum(x[index]), np.ones(3), index)


@pytest.mark.parametrize("f", [lambda x: x + math.exp(x), lambda x: x * x.item()], ids=["math", "item"])
def test_an_escape_raises(run, f):
    with pytest.raises(ad.TraceError, match=r"test_cases\.py"):
        run(ad.gradient, f, np.array(0.5))


@pytest.mark.parametrize(
    "factor", [np.linalg.cholesky, lambda a: np.linalg.eigh(a)[1] ** 2], ids=["cholesky", "eigh"]
)
def test_the_unread_triangle_has_no_gradient(run, factor):
    def f(a):
        return np.sum(factor(a) * [[1.0, 2.0], [3.0, 5.0]])

    a = np.array([[2.0, 9.0], [0.5, 3.0]])
    slope = run(ad.gradient, f, a)
    assert slope[0, 1] == 0
    assert_close(slope, numerical_gradient(f, a))


def test_an_indefinite_matrix_raises(run):
    with pytest.raises(np.linalg.LinAlgError):
        run(ad.gradient, lambda a: np.sum(np.linalg.cholesky(a)), np.array([[1.0, 2.0], [2.0, 1.0]]))


def test_the_complex_convention(run):
    assert_close(run(ad.gradient, lambda z: np.real(z) + 3 * np.imag(z), np.array(0.5 + 2j)), 1 + 3j)


def test_a_closure_over_the_outer_variable(run, engine):
    assert run(ad.gradient, lambda x: ad.gradient(lambda y: x * y * y, engine, x), 3.0) == 12


def test_inference_mode_changes_nothing(run):
    with torch.inference_mode():
        assert_close(run(ad.gradient, lambda x: np.sum(x**2), np.array([1.0, 2.0])), [2, 4])


def test_tangents_are_cast_and_their_shapes_checked(run):
    x = np.array([1.0, 2.0])
    assert_close(run(ad.hvp, lambda x: np.sum(x**3), x, np.array([1, -1], np.int8)), [6, -12])
    with pytest.raises(ad.StructureError):
        run(ad.pullback, np.sin, x, np.ones(1))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "layout",
    [lambda x: np.broadcast_to(x, x.shape), np.asfortranarray, np.flip],
    ids=["read-only", "fortran", "reversed"],
)
def test_any_layout_is_as_a_plain_copy(run, layout):
    x = layout(np.arange(6.0).reshape(2, 3))
    assert_close(
        run(ad.gradient, lambda x: x.ravel() ** 2 @ np.arange(6.0), x), 2 * x * np.arange(6).reshape(2, 3)
    )


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    "convert",
    [np.ma.array, np.matrix, lambda x: x.astype(object), lambda x: x.astype(int)],
    ids=["masked", "matrix", "objects", "integers"],
)
def test_an_unfit_input_is_refused(run, convert):
    with pytest.raises(ad.StructureError):
        run(ad.gradient, np.sum, convert(np.ones(2)))


def test_gradients_are_separate_and_writable(run):
    a, b = run(ad.gradient, lambda x: np.sum(x[0] + x[1]), (np.ones(2), np.ones(2)))
    a += 1
    assert_close([a, b], [[2, 2], [1, 1]])
