"""The callback operation on each engine: several results, derivatives of any order, batches and faults."""

import numpy as np
import pytest

import adinterface as ad
from adinterface._ir.callback import HostCallback, callback
from adinterface.extend import Spec
from support import assert_close

X = np.array([0.5, -1.0, 2.0])
VECTOR, INTEGER = Spec((3,), X.dtype), Spec((), np.dtype(np.int64))


def _pull(cotangents, results, args, wanted):
    sine, cosine, _ = results
    terms = zip(cotangents, (cosine, -sine), strict=False)
    return [sum(dy * slope for dy, slope in terms if dy is not None)]


SINCOS = HostCallback("sin", [VECTOR, VECTOR, INTEGER], lambda x: (np.sin(x), np.cos(x), x.argmax()), _pull)


def product(x):
    sine, cosine, largest = callback(x, host=SINCOS)
    return np.sum(sine * cosine) * largest


def test_several_results_and_derivatives_of_any_order(run, engine):
    assert_close(run(ad.gradient, product, X), 2 * np.cos(2 * X))
    assert_close(run(ad.pushforward, product, X, X), 2 * np.cos(2 * X) @ X)
    assert_close(run(ad.hessian, product, X), np.diag(-4 * np.sin(2 * X)))

    def along(x):
        return ad.pushforward(lambda x: ad.pushforward(product, engine, x, X), engine, x, X)

    assert_close(run(ad.gradient, along, X), -8 * np.cos(2 * X) * X**2)


def squares(shape, calls):
    """The complex square, whose pullback is another callback and which takes a batch at once."""

    def batch(args, batched):
        return callback(*args, host=squares(args[0].shape, calls))

    def pull(cotangents, results, args, wanted):
        spec = Spec(shape, np.dtype(complex))
        return callback(*args, *cotangents, host=HostCallback("slope", [spec], lambda z, dy: [2 * z * dy]))

    def compute(z):
        calls.append(z.shape)
        return [z * z]

    return HostCallback("square", [Spec(shape, np.dtype(complex))], compute, pull, batch=batch)


def test_a_pullback_that_is_a_callback_of_complex_numbers(run):
    routine = squares((3,), [])
    gradient = run(ad.gradient, lambda z: np.sum(callback(z, host=routine)[0].imag), X + 1j)
    assert_close(gradient, 2 + 2j * X)


def test_long_integers_and_flags_beside_floats_are_exact(run):
    numbers = np.array([2**63 - 1, -(2**63), 2**53 + 1, -1])
    specs = [Spec((3,), np.dtype(np.float32)), Spec((4,), numbers.dtype), Spec((), np.dtype(np.uint64))]
    routine = HostCallback(
        "mixed", [*specs, Spec((), np.dtype(bool))], lambda x: (x, numbers, 2**64 - 1, True)
    )

    def f(x):
        copy, *rest = callback(x, host=routine)
        return np.sum(x * copy), rest

    gradient, (signed, unsigned, flag) = run(ad.gradient, f, X, has_aux=True)
    assert_close(gradient, X)
    assert (signed.tolist(), int(unsigned), bool(flag)) == (numbers.tolist(), 2**64 - 1, True)


class SimulatorError(Exception):
    pass


def _checked(x):
    if x[0] < 0:
        raise SimulatorError(x[0])
    return [x]


def test_an_exception_arrives_as_itself_and_the_operator_stays_usable(engine):
    routine = HostCallback("checked", [VECTOR], _checked, lambda dy, *_: dy)
    prepared = ad.prepare(ad.value_and_gradient, lambda x: np.sum(callback(x, host=routine)[0]), engine, X)
    with pytest.raises(SimulatorError, match=r"-0\.5"):
        prepared(-X)
    assert_close(prepared(X)[0], 1.5)


def test_a_result_of_another_shape_is_refused(run):
    routine = HostCallback("short", [VECTOR], lambda x: [x[:2]])
    with pytest.raises(ad.StructureError, match=r"short gave an array of shape \(2,\)"):
        run(ad.value_and_gradient, lambda x: np.sum(callback(x, host=routine)[0]), X)


def test_jax_compiles_batches_and_scans_it():
    jax = pytest.importorskip("jax")
    rows, calls = np.stack([X, X + 1]), []
    with jax.enable_x64(True):

        def total(rows):
            return jax.lax.scan(lambda s, x: (s + ad.portable(product)(x), None), 0.0, rows)[0]

        assert_close(np.asarray(jax.jit(jax.grad(total))(rows)), 2 * np.cos(2 * rows))
        pushed = jax.jit(lambda r: jax.jvp(jax.grad(total), [r], [r])[1])(rows)
        assert_close(np.asarray(pushed), -4 * np.sin(2 * rows) * rows)
        square = ad.portable(lambda z: callback(z, host=squares((3,), calls))[0])
        assert_close(np.asarray(jax.jit(jax.vmap(square))(rows + 1j)), (rows + 1j) ** 2)
    assert calls == [(2, 3)]
