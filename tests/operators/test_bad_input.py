import math
import sys
from dataclasses import dataclass

import numpy as np
import pytest

import adinterface as ad
from support import assert_close

X = np.array([1.0, 2.0])
NATIVE = ad.AutoNumPy()


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (lambda x: 2 * x, r"shape \(2,\).*\n.*np.sum.*jacobian"),
        (lambda x: (np.sum(x), x), "tuple of length 2.*\n.*has_aux=True"),
        (lambda x: None, "y is None.*\n.*return"),
        (lambda x: 1j * x[0], "complex.*\n.*np.real"),
        (lambda x: x > 0, r"shape \(2,\)"),
        (lambda x: "loss", "a str"),
    ],
)
def test_gradient_needs_one_real_number(run, f, words):
    with pytest.raises(ad.StructureError, match=words):
        run(ad.gradient, f, X)


def test_one_element_is_a_number(run):
    assert_close(run(ad.gradient, lambda x: x[None, :1] ** 2, X), [2, 0])
    assert_close(run(ad.hessian, lambda x: x[:1] ** 2, X), [[2, 0], [0, 0]])


def test_other_operators_need_something_to_differentiate():
    for op, args in (ad.jacobian, ()), (ad.pushforward, (X,)), (ad.vjp, ()):
        with pytest.raises(ad.StructureError, match=r"y is None.*\n.*ad.inplace"):
            op(lambda x: None, NATIVE, X, *args)
    with pytest.raises(ad.StructureError, match="f must return one real number"):
        ad.hessian(np.sin, NATIVE, X)


@pytest.mark.parametrize(
    ("x", "words"),
    [
        (np.arange(3), r"integers.*\n.*astype\(float\)"),
        ({"n": 3}, r"x\.n holds integers.*\n.*float\(x\.n\)"),
        ({}, "nothing to differentiate"),
        (np.ma.masked_array([1.0]), "masked.*\n.*filled"),
        ([X.view(np.recarray)], r"x\[0\].*\n.*np.asarray"),
        (np.array([1.0], object), "objects.*\n.*astype"),
    ],
)
def test_an_x_that_cannot_be_differentiated(run, x, words):
    with pytest.raises(ad.StructureError, match=words):
        run(ad.gradient, np.sum, x)


def test_a_cycle(run):
    x = {"w": X, "next": []}
    x["next"].append(x)
    with pytest.raises(ad.StructureError, match=r"x\.next\[0\] is x again"):
        run(ad.gradient, np.sum, x)


@pytest.mark.parametrize("op", [ad.gradient, ad.jacobian, ad.hessian, ad.evaluate, ad.check_gradient])
def test_the_order_of_arguments(op):
    mistakes = {
        "swapped": (NATIVE, np.sum, X),
        "Call it": (np.sum, ad.AutoNumPy, X),
        "ad.backend": (np.sum, "jax", X),
        "must be a backend": (np.sum, X, NATIVE),
    }
    for words, args in mistakes.items():
        with pytest.raises(ad.StructureError, match=words):
            op(*args)


def test_a_missing_framework(monkeypatch):
    monkeypatch.setitem(sys.modules, "adinterface_jax", None)
    selector = ad.AutoJAX(mode="reverse", device="cpu")
    assert not selector.is_available()
    with pytest.raises(ad.BackendUnavailableError, match="pip install jax"):
        ad.gradient(np.sum, selector, X)


@pytest.mark.parametrize(
    "escape", [float, math.exp, lambda x: x.item(), lambda x: np.asarray(x, dtype=float)]
)
def test_an_escape_names_its_line(run, escape):
    with pytest.raises(ad.TraceError, match=r"test_bad_input.py:\d+"):
        run(ad.gradient, lambda x: x[0] + escape(x[1]), X)


def test_a_store_into_a_plain_array(run):
    def f(x):
        np.zeros(2)[0] = x[0]

    with pytest.raises(ad.TraceError):
        run(ad.gradient, f, X)


def test_a_float_field_names_static():
    @dataclass
    class Model:
        rate: float

    with pytest.raises(ad.TraceError, match="static"):
        ad.gradient(lambda model: math.exp(model.rate), NATIVE, Model(0.1))


def test_an_exception_keeps_its_type_and_the_next_call_works(run):
    def f(x):
        raise KeyError("mine")

    for op in ad.gradient, ad.hessian:
        with pytest.raises(KeyError) as caught:
            run(op, f, X)
        assert not hasattr(caught.value, "__notes__") or "ad." not in "".join(caught.value.__notes__)
    assert_close(run(ad.gradient, np.sum, X), [1, 1])


def test_misfit_tangents(run):
    with pytest.raises(ad.StructureError, match=r"dy is an array of shape \(3,\).*\(2,\)"):
        run(ad.pullback, np.sin, X, np.ones(3))
    with pytest.raises(ad.StructureError, match=r"dx\.a is a float"):
        run(ad.pushforward, lambda p: p["a"], {"a": X}, {"a": 1.0})
    with pytest.raises(ad.StructureError, match=r"^v is a list"):
        run(ad.hvp, lambda p: np.sum(p["a"]), {"a": X}, [X])
    with pytest.raises(ad.StructureError, match="complex"):
        run(ad.pushforward, np.sin, X, 1j * X)


def test_other_misuses():
    with pytest.raises(ad.StructureError, match="one number"):
        ad.second_derivative(np.sin, NATIVE, X)
    with pytest.raises(ad.StructureError, match="must return a pair"):
        ad.gradient(np.sum, NATIVE, X, has_aux=True)


def test_a_huge_matrix_is_refused_at_once(run):
    def never(x):
        raise AssertionError

    with pytest.raises(ad.UnsupportedError, match=r"1,000,000 by 1,000,000.*\n.*ad.hvp"):
        run(ad.hessian, never, {"a": np.zeros(500_000), "b": np.zeros(500_000)})
    with pytest.raises(ad.UnsupportedError, match=r"Jacobian.*\n.*ad.pushforward"):
        run(ad.jacobian, np.negative, np.zeros(2**14 + 1))


def test_notes_for_habits_from_elsewhere():
    with pytest.raises(TypeError, match="pass a tuple as x"):
        ad.gradient(lambda a, b: a * b, NATIVE, (1.0, 2.0))
    with pytest.raises(TypeError, match=r"pass np.array\(x\)"):
        ad.gradient(lambda x: np.sum(x**2), NATIVE, [1.0, 2.0])
    with pytest.raises(AttributeError, match=r"Use ad\.gradient"):
        _ = ad.grad
    assert ad.extend.Backend


def test_a_call_with_no_backend_says_so():
    with pytest.raises(ad.StructureError, match="must be a backend"):
        ad.gradient(np.sum, X)
