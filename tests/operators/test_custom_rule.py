import gc
import importlib
import math
import pickle
import tracemalloc
from dataclasses import dataclass, field

import numpy as np
import pytest
import scipy.special

import adinterface as ad
from support import ENGINES, assert_close, numerical_gradient

FORWARD = [ad.AutoJAX(mode="forward"), ad.AutoTorch(mode="forward"), ad.AutoAutograd(mode="forward")]
X = np.array([0.5, 1.5, 2.5])


def jv(x, order):
    return scipy.special.jv(order, x)


def jv_product(x, y, d, order):
    return d * scipy.special.jvp(order, np.asarray(x))


bessel = ad.custom_rule(jv, jv_product)
bessel_both_ways = ad.custom_rule(jv, jv_product, pushforward=jv_product)


def slope(x):
    """The derivative of x J1(x), by the recurrence."""
    return x * scipy.special.jv(0, x)


def test_outside_an_operator_it_is_the_function():
    assert_close(bessel(X, 1), scipy.special.jv(1, X))
    assert_close(pickle.loads(pickle.dumps(bessel))(X, 1), scipy.special.jv(1, X))


@pytest.mark.parametrize("backend", [*ENGINES, ad.AutoFiniteDiff()], ids=repr)
def test_a_pullback_serves_every_first_order_operator(backend):
    def f(x):
        return x * bessel(x, 1)

    value, gradient = ad.value_and_gradient(lambda x: np.sum(f(x)), backend, X)
    assert_close(value, np.sum(X * scipy.special.jv(1, X)))
    assert_close(gradient, slope(X))
    assert_close(ad.pushforward(f, backend, X, X), X * slope(X))
    assert_close(ad.jacobian(f, backend, X), np.diag(slope(X)))
    assert_close(ad.jacobian(lambda t: f(t * X), backend, 1.0), X * slope(X))
    assert_close(ad.derivative(f, backend, 2.0), slope(2.0))


@pytest.mark.parametrize("backend", FORWARD, ids=repr)
def test_forward_mode_needs_a_pushforward(backend):
    assert_close(ad.pushforward(lambda x: x * bessel_both_ways(x, 1), backend, X, X), X * slope(X))
    assert_close(ad.gradient(lambda x: np.sum(x * bessel_both_ways(x, 1)), backend, X), slope(X))
    for op, args in (ad.pushforward, (X, X)), (ad.jacobian, (X,)), (ad.gradient, (X,)):
        with pytest.raises(ad.UnsupportedError, match=r"jv .* no pushforward"):
            op(lambda x: np.sum(bessel(x, 1)), backend, *args)


def test_a_pushforward_is_one_call(engine):
    calls = []
    double = ad.custom_rule(
        lambda x: 2 * x, lambda x, y, dy: 2 * dy, pushforward=lambda x, y, dx: calls.append(dx) or 2 * dx
    )
    assert_close(ad.pushforward(lambda x: double(x) ** 2, engine, X, np.ones(3)), 8 * X)
    assert len(calls) == 1


@pytest.mark.parametrize("backend", ENGINES + FORWARD, ids=repr)
def test_a_second_derivative_raises(backend):
    def f(x):
        return np.sum(bessel_both_ways(x, 1))

    for op, args in (ad.hessian, (X,)), (ad.hvp, (X, X)), (ad.second_derivative, (1.0,)):
        with pytest.raises(ad.UnsupportedError, match="only first derivatives"):
            op(f, backend, *args)
    expected = np.diag(scipy.special.jvp(1, X, 2))
    assert_close(ad.hessian(f, ad.SecondOrder(ad.AutoFiniteDiff(), backend), X), expected, rtol=1e-6)


def test_a_mixed_derivative_that_needs_only_the_rule(engine):
    def inner(c):
        return ad.gradient(lambda x: c**2 * bessel_both_ways(x, 1), engine, 2.0)

    assert_close(ad.gradient(inner, engine, 3.0), 6 * scipy.special.jvp(1, 2.0))


@dataclass
class Inputs:
    z: np.ndarray
    scale: float
    count: int
    power: float = field(default=2.0, metadata={"static": True})


def test_structures_dtypes_and_complex_leaves(engine):
    def fn(p, shift):
        assert type(p.z) is np.ndarray and p.z.dtype == np.complex64 and type(p.scale) is float
        return {"w": p.scale * p.z**p.power + shift["by"], "n": p.count}

    def pullback(p, y, dy, shift):
        assert dy["n"] is None and y["n"] == 4
        return Inputs(np.conj(2 * p.scale * p.z) * dy["w"], np.vdot(p.z**2, dy["w"]).real, None)

    def f(p):
        y = ad.custom_rule(fn, pullback)(p, {"by": np.float32(1)})
        assert y["w"].dtype == np.complex64
        return y["n"] * np.sum(np.imag(y["w"]))

    z = np.array([1 + 2j, 3 - 1j], np.complex64)
    gradient = ad.gradient(f, engine, Inputs(z, 0.5, 4))
    assert gradient.z.dtype == np.complex64
    assert_close(gradient.z, 4 * (z.imag + 1j * z.real))
    assert gradient.scale == 8 * np.sum(z.real * z.imag)


def test_one_array_at_two_places_gets_both_partials(engine):
    product = ad.custom_rule(lambda p: p[0] * p[1], lambda p, y, dy: (dy * p[1], dy * p[0]))
    assert_close(ad.gradient(lambda x: np.sum(product((x, x))), engine, X), 2 * X)
    assert_close(ad.gradient(lambda x: np.sum(product((x, 2 * X))), engine, X), 2 * X)
    twice = ad.custom_rule(lambda x: (x, x), lambda x, y, dy: dy[0] + dy[1])
    assert_close(ad.gradient(lambda x: np.sum(twice(x)[0] + 3 * twice(x)[1]), engine, X), np.full(3, 4.0))


def test_writes_reach_neither_the_rule_nor_the_caller(engine):
    def fn(x, c):
        x *= c
        return x

    def f(x):
        c = np.full(3, 2.0)
        y = ad.custom_rule(fn, lambda x, y, dy, c: dy * c)(x, c)
        c[:] = 9
        y[0] = 0
        return np.sum(y + x * x)

    assert_close(ad.gradient(f, engine, X), [0, 2, 2] + 2 * X)


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        (lambda dy: dy[:2], r"dx is an array of shape \(2,\)"),
        (lambda dy: None, "dx is None"),
        (lambda dy: {"x": dy}, "dx is a dict"),
    ],
)
def test_a_misfit_pullback(engine, wrong, words):
    rule = ad.custom_rule(np.sin, lambda x, y, dy: wrong(dy))
    with pytest.raises(ad.StructureError, match=f"pullback of sin .*{words}"):
        ad.gradient(lambda x: np.sum(rule(x)), engine, X)


def test_what_depends_on_x_must_be_in_x(engine):
    scale = ad.custom_rule(lambda x, c: x * c, lambda x, y, dy, c: dy * c)
    for f in lambda x: scale(x, x), lambda x: scale(X, x):
        with pytest.raises(ad.TraceError, match="constant given to custom_rule depends on x"):
            ad.jacobian(f, engine, X)
    with pytest.raises(ad.TraceError, match="closes over"):
        ad.jacobian(lambda x: ad.custom_rule(lambda a: a * x, lambda a, y, dy: dy)(x), engine, X)
    assert_close(ad.jacobian(lambda x: scale(x, ad.stop_gradient(x)), engine, X), np.diag(X))


def test_an_exception_in_a_rule_keeps_its_type(engine):
    with pytest.raises(ZeroDivisionError):
        ad.gradient(ad.custom_rule(math.exp, lambda x, y, dy: 1 / 0), engine, 1.0)
    assert ad.gradient(ad.custom_rule(math.exp, lambda x, y, dy: y * dy), engine, 0.0) == 1


def test_a_rule_may_use_an_operator(engine):
    sine = ad.custom_rule(np.sin, lambda x, y, dy: ad.pullback(np.sin, engine, x, dy))
    assert_close(ad.gradient(lambda x: np.sum(sine(x)), engine, X), np.cos(X))


COMPILERS = pytest.mark.parametrize("backend", [ad.AutoNumPy(), ad.AutoJAX()], ids=repr)
NO_WARNING = pytest.mark.filterwarnings("error::adinterface.PerformanceWarning")


@COMPILERS
@NO_WARNING
def test_it_compiles(backend):
    prepared = ad.prepare(ad.gradient, lambda x, n: np.sum(x * bessel(x, n)), backend, X, np.array(0))
    assert_close(prepared(X + 1, np.array(1)), slope(X + 1))
    assert prepared.info.compiled and prepared.info.preparations == 1
    # JAX's compiler finds that a pushforward is missing too late to derive it from the pullback.
    for rule in [bessel_both_ways, bessel] if backend == ad.AutoNumPy() else [bessel_both_ways]:
        prepared = ad.prepare(ad.pushforward, lambda x, rule=rule: x * rule(x, 1), backend, X, X)
        assert_close(prepared(X + 1, X), X * slope(X + 1))
        assert prepared.info.compiled


@NO_WARNING
def test_it_compiles_in_raw_code():
    import jax.numpy as jnp

    x = jnp.asarray(X, jnp.float32)
    prepared = ad.prepare(ad.gradient, lambda x: jnp.sum(jnp.sin(x) + x * bessel(x, 1)), ad.AutoJAX(), x)
    assert_close(prepared(x + 1), slope(X + 1) + np.cos(X + 1), rtol=1e-4)
    assert prepared.info.compiled


@COMPILERS
def test_a_result_of_another_shape_prepares_again(backend):
    def pullback(x, y, dy):
        dx = np.zeros_like(x)
        dx[x > 1] = dy[0]
        return dx

    large = ad.custom_rule(lambda x: (x[x > 1], int(np.argmax(x))), pullback)

    def f(x):
        chosen, largest = large(x)
        return largest * np.mean(chosen)

    prepared = ad.prepare(ad.gradient, f, backend, X)
    for _ in range(2):
        assert_close(prepared(X + 1), np.full(3, 2 / 3))
        assert_close(prepared(X[[1, 2, 0]]), [0.5, 0.5, 0])
    assert prepared.info.compiled


@COMPILERS
@pytest.mark.filterwarnings("ignore::adinterface.PerformanceWarning")
def test_compiled_it_sees_what_it_closed_over_at_the_call(backend):
    def looped(x):
        for k in 2, 3:
            x = ad.custom_rule(lambda a: k * a, lambda a, y, dy, k=k: k * dy)(x)  # noqa: B023
        return np.sum(x**2)

    assert_close(ad.prepare(ad.gradient, looped, backend, X)(X), 72 * X)
    for f in (
        lambda x, c: np.sum(ad.custom_rule(lambda a: a * c, lambda a, y, dy: dy * y / a)(x)),
        lambda x, c: np.sum(ad.custom_rule(np.multiply, lambda a, y, dy, _: dy * c)(x, c)),
    ):
        prepared = ad.prepare(ad.gradient, f, backend, X, X)
        for c in range(1, 12):
            assert_close(prepared(X, c * X), c * X)


def test_a_result_that_holds_an_object_runs_uncompiled():
    rule = ad.custom_rule(lambda x: (x**2, (2 * x).__mul__), lambda x, y, dy: y[1](dy[0]))
    with pytest.warns(ad.PerformanceWarning, match=r"returns y\[1\]"):
        prepared = ad.prepare(ad.gradient, lambda x: np.sum(rule(x)[0]), ad.AutoNumPy(), X)
    assert_close(prepared(X + 1), 2 * X + 2)


def test_in_a_scan_a_constant_may_be_an_item_but_not_depend_on_x(run):
    scale = ad.custom_rule(lambda x, c: x * c, lambda x, y, dy, c: dy * c)

    def f(x, items):
        return ad.scan(lambda state, item: (scale(state, item), None), x[0], items)[0]

    assert_close(run(ad.gradient, f, X, X), [np.prod(X), 0, 0])
    with pytest.raises(ad.TraceError, match="constant given to custom_rule"):
        run(ad.gradient, lambda x: f(x, x), X)


@NO_WARNING
def test_a_traceable_rule_has_every_order_and_mode(run):
    def fn(p, k):
        assert type(p[0]) is np.ndarray
        return np.exp(1j * k * p[0]) * math.exp(p[1])

    def pullback(p, y, dy, k):
        dy *= np.conj(y)
        return np.real(-1j * k * dy), np.sum(dy.real)

    def f(x):
        return np.sum(ad.custom_rule(fn, pullback, traceable=True)((x, x[0]), 2).imag)

    def plain(x):
        return np.sum(np.sin(2 * x)) * np.exp(x[0])

    assert_close(run(ad.gradient, f, X), numerical_gradient(plain, X))
    assert_close(run(ad.pushforward, f, X, X), numerical_gradient(plain, X) @ X)
    assert_close(run(ad.hessian, f, X), ad.hessian(plain, ad.AutoNumPy(), X))


@pytest.mark.parametrize("backend", FORWARD, ids=repr)
def test_a_traceable_rule_in_forward_mode(backend):
    for options in {}, {"pushforward": lambda x, y, dx: dx * y}:
        exp = ad.custom_rule(math.exp, lambda x, y, dy: dy * y, traceable=True, **options)
        assert_close(ad.derivative(lambda x, exp=exp: exp(2 * x), backend, 0.5), 2 * math.e)
        assert_close(ad.second_derivative(lambda x, exp=exp: exp(2 * x), backend, 0.5), 4 * math.e)


def test_a_traceable_pullback_cannot_drop_a_derivative(engine):
    sine = ad.custom_rule(math.sin, lambda x, y, dy: dy * math.cos(x), traceable=True)
    with pytest.raises(ad.TraceError):
        ad.second_derivative(sine, engine, 1.0)


def test_memory_is_freed_with_no_collector(engine):
    twice = ad.custom_rule(lambda x: 2 * x, lambda x, y, dy: 2 * dy)

    def f(x):
        for _ in range(20):
            x = twice(x)
        return np.sum(x)

    x = np.ones(100_000)
    ad.gradient(f, engine, x)
    gc.disable()
    tracemalloc.start()
    try:
        ad.gradient(f, engine, x)
        if engine.name == "jax":  # Its threads leave the buffers that they are done with in a queue.
            importlib.import_module("jaxlib._jax").collect_garbage()
        kept = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
        gc.enable()
    assert kept < 4 * x.nbytes


@pytest.mark.parametrize("mode", [None, "forward"])
def test_in_raw_torch_code(mode):
    import torch

    backend, x = ad.AutoTorch(mode=mode), torch.tensor(X)
    product = lambda x, y, d, c: d * c * torch.from_numpy(np.cos(x.numpy()))  # noqa: E731
    sine = ad.custom_rule(lambda x, c: c * torch.from_numpy(np.sin(x.numpy())), product, pushforward=product)
    weight = torch.nn.Parameter(torch.tensor(2.0))
    assert_close(
        ad.jacobian(lambda x: sine(x, weight * 1).exp(), backend, x),
        np.diag(2 * np.cos(X) * np.exp(2 * np.sin(X))),
    )
    with pytest.raises(ad.TraceError, match="constant"):
        ad.jacobian(lambda x: sine(x, x * weight), backend, x)
    if mode is None:
        with pytest.raises(ad.TraceError, match="closes over"):
            ad.jacobian(lambda x: ad.custom_rule(lambda a: a * x, product)(x), backend, x)


def test_in_raw_jax_code_it_keeps_32_bits():
    import jax
    import jax.numpy as jnp

    wide = ad.custom_rule(lambda x: jv(np.asarray(x, float), 1), lambda x, y, dy: jv_product(x, y, dy, 1))
    x = jnp.asarray(X, jnp.float32)
    value, gradient = ad.value_and_gradient(lambda x: jnp.sum(x * wide(x)), ad.AutoJAX(), x)
    assert value.dtype == gradient.dtype == jnp.float32
    assert_close(gradient, slope(X), rtol=1e-4)
    assert_close(jax.grad(lambda x: jnp.sum(x * wide(x)))(x), slope(X), rtol=1e-4)
    with pytest.raises(ad.TraceError, match="constant"):
        ad.jacobian(lambda x: bessel(x, x), ad.AutoJAX(), x)


def test_in_raw_autograd_code():
    import autograd.numpy as anp

    assert_close(ad.gradient(ad.raw(lambda x: anp.sum(x * bessel(x, 1))), ad.AutoAutograd(), X), slope(X))


def test_its_parts_must_be_functions():
    with pytest.raises(TypeError, match="pullback"):
        ad.custom_rule(np.sin, None)


@pytest.mark.parametrize("backend", [ad.AutoNumPy(), ad.AutoTorch(), ad.AutoFiniteDiff()], ids=repr)
def test_a_parameter_is_a_constant(backend):
    import torch

    scale = ad.custom_rule(lambda x, c: x * float(c), lambda x, y, dy, c: dy * float(c))
    weight = torch.nn.Parameter(torch.tensor(2.0))
    assert_close(ad.jacobian(lambda x: scale(x, weight), backend, X), 2 * np.eye(3))
    with pytest.raises(ad.TraceError, match="constant"):
        scale(torch.ones(2, requires_grad=True), weight).sum().backward()


def test_a_call_leaves_no_rule_behind_in_autograd():
    rules = pytest.importorskip("autograd.core").primitive_vjps
    sine, counts = ad.custom_rule(np.sin, lambda x, y, dy: np.cos(x) * dy), []
    for _ in range(2):
        assert_close(ad.gradient(sine, ad.AutoAutograd(), 1.0), np.cos(1.0))
        counts.append(len(rules))
    assert counts[0] == counts[1]
