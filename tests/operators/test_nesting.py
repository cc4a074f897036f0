import contextvars
import itertools
import math
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import adinterface as ad
from support import ENGINES, assert_close

X = np.array([1.0, -2.0, 0.5])
FORWARD = [ad.backend(name, mode="forward") for name in ("jax", "torch", "autograd")]
each_mode = pytest.mark.parametrize("backend", ENGINES + FORWARD, ids=repr)


@each_mode
def test_a_closure_over_the_outer_variable(backend):
    assert ad.gradient(lambda x: ad.gradient(lambda y: x * y * y, backend, x), backend, 3.0) == 12
    assert ad.derivative(lambda x: x * ad.derivative(lambda y: x + y, backend, 1.0), backend, 1.0) == 1
    assert ad.gradient(lambda x: ad.gradient(lambda y, c: c * y * y, backend, x, x), backend, 3.0) == 12
    assert ad.gradient(lambda x: ad.value_and_gradient(lambda y: x * x, backend, 1.0)[0], backend, 3.0) == 6
    assert ad.gradient(lambda x: ad.evaluate(lambda y: x * y, backend, 2.0), backend, 3.0) == 2


@each_mode
def test_tangents_and_aux_stay_traced(backend):
    assert ad.gradient(lambda t: ad.pushforward(lambda y: y**2, backend, 2.0, t**2), backend, 3.0) == 24
    assert ad.gradient(lambda t: ad.pullback(lambda y: y**2, backend, 2.0, t**2), backend, 3.0) == 24
    assert ad.gradient(lambda t: ad.vjp(lambda y: y**2, backend, t)[1](t), backend, 3.0) == 12

    def through_aux(x):
        return ad.gradient(lambda y: (y, x * y), backend, x, has_aux=True)[1]

    assert ad.gradient(through_aux, backend, 3.0) == 6


@each_mode
@pytest.mark.parametrize("ops", ["gggg", "dddd", "gdjg", "djdg"])
def test_fourth_order(backend, ops):
    def f(x):
        return np.sin(2 * x)

    for letter in ops:
        op = {"g": ad.gradient, "d": ad.derivative, "j": ad.jacobian}[letter]
        f = lambda x, op=op, f=f: op(f, backend, x)  # noqa: E731
    assert_close(f(0.3), 16 * math.sin(0.6))


@each_mode
def test_matrices_inside_and_outside(backend):
    def f(x):
        return np.sum(x**4)

    assert_close(ad.gradient(lambda x: np.sum(ad.hessian(f, backend, x)), backend, X), 24 * X)
    third = ad.jacobian(lambda x: ad.hessian(f, backend, x), backend, X)
    assert_close(third, np.einsum("i,ij,ik->ijk", 24 * X, np.eye(3), np.eye(3)))


def test_nesting_compiles(run, engine):
    def step(x, rate):
        return x - rate * ad.gradient(lambda y: np.sum(y**2 * x), engine, x)

    assert_close(run(ad.evaluate, step, X, 0.1), X - 0.2 * X**2)
    assert_close(run(ad.jacobian, step, X, 0.1), np.diag(1 - 0.4 * X))


@pytest.mark.parametrize("name", ["jax", "torch", "autograd"])
def test_modes_nest_on_one_engine(name):
    for outer, inner in itertools.permutations([ad.backend(name, mode=mode) for mode in (None, "forward")]):
        assert (
            ad.gradient(lambda x, inner=inner: ad.gradient(lambda y: x * y * y, inner, x), outer, 3.0) == 12
        )
        assert_close(ad.hessian(lambda x: np.sum(x**3), ad.SecondOrder(outer, inner), X), np.diag(6 * X))


@pytest.mark.parametrize("name", ["jax", "torch", "autograd"])
@pytest.mark.parametrize("mode", [None, "forward"])
def test_raw_and_portable_code_nest(name, mode):
    backend = ad.backend(name, mode=mode)
    for outer, inner in itertools.product([ad.raw, ad.portable], repeat=2):

        def f(x, inner=inner):
            return ad.gradient(inner(lambda y, c: (c * y * y).sum()), backend, x, x).sum()

        assert_close(ad.gradient(outer(f), backend, X), 4 * X)
    closure = ad.raw(lambda x: ad.gradient(lambda y: (x * y * y).sum(), backend, x).sum())
    assert_close(ad.gradient(closure, backend, X), 4 * X)


def test_inside_the_frameworks_own_transformations():
    import jax
    import jax.numpy as jnp
    import torch

    x = jnp.asarray(X, jnp.float32)
    slope = lambda x: ad.gradient(lambda y: jnp.sum(y**3), ad.AutoJAX(), x)  # noqa: E731
    assert_close(jax.jit(jax.jacobian(slope))(x), np.diag(6 * X))
    with pytest.raises(ad.TraceError):
        jax.grad(lambda x: ad.evaluate(ad.portable(math.exp), ad.AutoJAX(), x))(1.0)
    with pytest.raises(ad.UnsupportedError):
        jax.grad(lambda x: ad.gradient(np.sin, ad.AutoNumPy(), x))(1.0)
    slope = lambda x: ad.gradient(lambda y: torch.sum(y**3), ad.AutoTorch(), x)  # noqa: E731
    assert_close(torch.func.jacrev(slope)(torch.tensor(X)), np.diag(6 * X))
    assert_close(torch.func.vmap(slope)(torch.tensor(X)), 3 * X**2)


@pytest.mark.parametrize(
    ("outer", "inner"), list(itertools.permutations([*ENGINES, ad.AutoFiniteDiff()], 2)), ids=lambda b: b.name
)
def test_mixed_backends_work_or_refuse(outer, inner):
    cases = [
        (lambda x: ad.gradient(lambda y: y**3, inner, x), 18),
        (lambda x: ad.gradient(lambda y: x * y * y, inner, 2.0), 4),
        (lambda x: ad.gradient(lambda y, c: c * y * y, inner, 2.0, x), 4),
        (lambda x: ad.pushforward(lambda y: y * y, inner, 2.0, x), 4),
        (lambda x: ad.value_and_gradient(lambda y: x * x, inner, 2.0)[0], 6),
        (lambda x: ad.gradient(lambda y: (y, x * x), inner, 2.0, has_aux=True)[1], 6),
        (lambda x: ad.evaluate(lambda y: y * x, inner, 2.0), 2),
    ]
    for style in [ad.portable] + [ad.raw] * (outer.name in ("jax", "torch", "autograd")):
        for f, expected in cases:
            try:
                assert_close(ad.gradient(style(f), outer, 3.0), expected, rtol=1e-6)
            except ad.UnsupportedError:
                assert not isinstance(outer, ad.AutoFiniteDiff)
        independent = style(lambda x: x * ad.gradient(lambda y: y * y, inner, 2.0))
        assert_close(ad.gradient(independent, outer, 3.0), 4)
    try:
        hessian = ad.hessian(lambda x: np.sum(x**3), ad.SecondOrder(outer, inner), X)
        assert_close(hessian, np.diag(6 * X), atol=1e-6)
    except ad.UnsupportedError:
        assert not isinstance(outer, ad.AutoFiniteDiff)


def test_second_order_with_differences_outside(engine):
    backend = ad.SecondOrder(ad.AutoFiniteDiff(), engine)
    prepared = ad.prepare(ad.gradient_and_hvp, lambda x: np.sum(x**3), backend, X + 1, X)
    gradient, product = prepared(X, X)
    assert_close(gradient, 3 * X**2, rtol=1e-15)
    assert_close(product, 6 * X**2)
    assert_close(ad.gradient(lambda x: np.sum(x**3), backend, X), 3 * X**2, rtol=1e-15)


@each_mode
def test_four_threads_at_once(backend):
    def work(seed):
        for x in (seed + 0.5 * step for step in range(1, 11)):
            assert ad.gradient(lambda x: ad.gradient(lambda y: x * y * y, backend, x), backend, x) == 4 * x
        return seed

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(work, range(4))) == [0, 1, 2, 3]
    finally:
        sys.setswitchinterval(interval)


def test_nesting_across_threads_is_refused(engine):
    def in_thread(function):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(function).result()

    def with_context(function):
        context = contextvars.copy_context()
        return in_thread(lambda: context.run(function))

    for elsewhere in in_thread, with_context:
        for f in (
            lambda x, go=elsewhere: go(lambda: ad.gradient(lambda y: y * y, engine, x)),
            lambda x, go=elsewhere: go(lambda: ad.gradient(lambda y: x * y, engine, 1.0)),
            lambda x, go=elsewhere: go(lambda: ad.pushforward(lambda y: y * y, engine, 1.0, x)),
        ):
            with pytest.raises(ad.UnsupportedError, match="another thread"):
                ad.gradient(f, engine, 3.0)


def test_a_traced_array_kept_after_its_call(engine):
    kept = []
    ad.gradient(lambda x: kept.append(2 * x) or np.sum(x), engine, X)
    (stale,) = kept
    uses = [
        lambda: stale + 1,
        lambda: np.asarray(stale),
        lambda: ad.stop_gradient(stale),
        lambda: ad.gradient(np.sum, engine, stale),
        lambda: ad.gradient(lambda x: np.sum(x * stale), engine, X),
        lambda: ad.pushforward(np.sin, engine, X, stale),
        lambda: ad.jacobian(lambda x: stale, engine, X),
        lambda: ad.gradient(lambda x: (np.sum(x), stale), engine, X, has_aux=True),
    ]
    for use in uses:
        with pytest.raises(ad.TraceError, match="kept after"):
            use()
    assert "TracedArray" in repr(stale)


def test_a_pullback_kept_after_the_outer_call(engine):
    kept = []
    ad.gradient(lambda x: kept.append(ad.vjp(lambda y: x * y, engine, 1.0)[1]) or x, engine, 2.0)
    with pytest.raises(ad.TraceError, match="kept after"):
        kept[0](1.0)
