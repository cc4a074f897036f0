"""Recorded functions: capture, replay on each engine, and their transformations."""

import numpy as np
import pytest

import adinterface as ad
from adinterface._core.errors import NotConcreteError
from adinterface._ir.recorder import record
from adinterface._transforms.vjp import vjp
from adinterface._transforms.vmap import vmap
from adinterface.extend import Spec
from support import assert_close, numerical_gradient

X = np.array([0.5, -1.0, 2.0])
VECTOR = Spec((3,), X.dtype)


def replayed(body, *args):
    function, captured = record(body, [Spec(arg.shape, arg.dtype) for arg in args])
    return function(*args, *captured)


def test_what_a_body_closes_over_is_an_input_and_is_differentiated(run):
    def f(x, call=replayed):
        w = np.sin(x)

        def outer(a):
            scaled = w.copy()
            scaled[0] = a[1]
            (inner,) = call(lambda b: [ad.ops.softmax(b * a) * np.cos(w)], scaled)
            return [inner + X, a]

        first, second = call(outer, x**2)
        return np.sum(first * second)

    expected = numerical_gradient(lambda x: f(x, lambda body, *args: body(*args)), X)
    assert_close(run(ad.gradient, f, X), expected)


def test_work_on_closed_over_arrays_belongs_to_the_body_and_dead_work_to_nobody():
    def f(x):
        function, captured = record(lambda a: [a * np.sqrt(x), np.exp(a)][:1], [VECTOR])
        assert [step.operation.name for step in function.steps] == ["sqrt", "multiply"]
        assert (function.arity, len(captured), function.sources) == (2, 1, [0b11])
        return np.sum(x)

    ad.gradient(f, ad.AutoNumPy(), X)


def test_an_operator_inside_a_body(run, engine):
    def f(x):
        def body(a):
            return [ad.hessian(lambda b: np.sum(x * b**4), engine, a)]

        return np.sum(replayed(body, x)[0])

    assert_close(run(ad.gradient, f, X), 36 * X**2)


def test_a_write_into_a_closed_over_array_is_refused():
    def f(x):
        y = x.copy()

        def body(a):
            y[1:] += a[0]
            return [a]

        return np.sum(replayed(body, x)[0])

    with pytest.raises(ad.TraceError, match=r"closes over \(at .*test_functions.py"):
        ad.gradient(f, ad.AutoNumPy(), X)


def test_a_stale_view_that_a_body_reads_stays_usable_after_it(run):
    def f(x):
        y = x.copy()
        tail = y[1:]
        y *= 2
        return np.sum(replayed(lambda a: [a[1:] * tail], x)[0]) + np.sum(tail)

    assert_close(run(ad.gradient, f, X), [0, 4 * X[1] + 2, 4 * X[2] + 2])


def test_a_body_that_swallows_the_refusal_of_a_value_is_not_recorded():
    def body(a):
        try:
            return [a if a[0] > 0 else -a]
        except Exception:
            return [a]

    with pytest.raises(NotConcreteError, match="branch"):
        record(body, [VECTOR])


def test_the_pullback_and_the_batch_of_a_function_on_numpy_arrays():
    def body(a, b):
        return [ad.ops.gelu(a) * b[::-1], np.argmax(a)]

    function, _ = record(body, [VECTOR, VECTOR])
    _, pull = vjp(function, [X, 2 * X], [0])
    assert_close(pull([np.ones(3), None])[0], numerical_gradient(lambda a: np.sum(body(a, 2 * X)[0]), X))
    rows = np.stack([X, -X])
    products, positions = vmap(function, [rows, X], [True, False])
    assert_close(products, [body(row, X)[0] for row in rows])
    assert positions.tolist() == [2, 1]
