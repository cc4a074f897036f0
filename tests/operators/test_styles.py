"""Raw and portable code, and the notes that name the wrapper to use."""

import pickle
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from autograd.tracer import isbox

import adinterface as ad
from frameworks import torch
from support import assert_close

X = np.array([1.0, 2.0], np.float32)
JAX, TORCH, NATIVE = ad.AutoJAX(), ad.AutoTorch(), ad.AutoNumPy()


def seen(backend, x, *constants, wrap=lambda f: f):
    arguments = []
    ad.gradient(wrap(lambda *args: arguments.extend(args) or 0.0), backend, x, *constants)
    return arguments


def test_a_frameworks_own_leaf_makes_raw_code():
    (p, constants) = seen(TORCH, {"own": torch.tensor(X), "other": X, "n": np.arange(2)}, [X, "text"])
    assert all(isinstance(array, torch.Tensor) for array in [*p.values(), constants[0]])
    (p, constant) = seen(JAX, [jnp.asarray(X), X, 2.0], torch.tensor(X))
    assert all(isinstance(array, jax.Array) for array in [*p, constant])


def test_the_wrappers_force_a_style():
    assert isinstance(seen(TORCH, X, wrap=ad.raw)[0], torch.Tensor)
    assert isinstance(seen(JAX, X, wrap=ad.raw)[0], jax.core.Tracer)
    assert isbox(seen(ad.AutoAutograd(), X, wrap=ad.raw)[0])
    assert type(seen(TORCH, torch.tensor(X), wrap=ad.portable)[0]) is type(seen(NATIVE, X)[0])
    with pytest.raises(ad.UnsupportedError, match=r"Remove ad.raw"):
        seen(NATIVE, X, wrap=ad.raw)


def test_portable_code_gets_its_constants_as_passed(engine):
    constants = X, {"a": [X]}, object()
    assert all(a is b for a, b in zip(seen(engine, X, *constants)[1:], constants, strict=True))


@ad.portable
def norm(x):
    return np.sqrt(np.sum(np.square(x)))


class Model:
    @ad.raw
    def loss(self, x):
        return jnp.sum(x**3)


def test_wrapped_functions_are_ordinary_functions():
    assert pickle.loads(pickle.dumps(norm))(torch.tensor([3.0, 4.0])) == 5
    assert_close(ad.hessian(Model().loss, JAX, X), np.diag(6 * X))
    with pytest.raises(TypeError, match="takes a function"):
        ad.raw(X)


def test_one_style_calls_the_other():
    assert_close(ad.gradient(lambda x: torch.square(norm(x)), TORCH, torch.tensor(X)), 2 * X, rtol=1e-6)
    assert_close(ad.gradient(lambda x: jnp.square(norm(x)), JAX, jnp.asarray(X)), 2 * X, rtol=1e-6)
    assert_close(ad.gradient(lambda x: np.sum(ad.raw(torch.square)(x)), TORCH, X), 2 * X)
    assert_close(ad.gradient(lambda x: np.sum(ad.raw(jnp.square)(x)), JAX, X), 2 * X)


def notes(f, backend, x, op=ad.jacobian):
    with pytest.raises(Exception) as caught:
        op(f, backend, x)
    return [note for note in getattr(caught.value, "__notes__", ()) if "ad." in note or "adinterface" in note]


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (lambda x: jnp.sin(x), "ad.raw(f) and use ad.AutoJAX"),
        (lambda x: jnp.sum(x), "ad.raw(f) and use ad.AutoJAX"),
        (lambda x: jnp.asarray(x), "ad.raw(f) and use ad.AutoJAX"),
        (lambda x: jax.nn.relu(x), "ad.raw(f) and use ad.AutoJAX"),
        (lambda x: x.at[0].set(1.0), "ad.raw(f) and use ad.AutoJAX"),
        (lambda x: torch.sin(x), "ad.raw(f) and use ad.AutoTorch"),
        (lambda x: torch.sum(x), "ad.raw(f) and use ad.AutoTorch"),
        (lambda x: torch.nn.Linear(2, 2)(x), "ad.raw(f) and use ad.AutoTorch"),
        (lambda x: x.unsqueeze(0), "ad.raw(f) and use ad.AutoTorch"),
        (lambda x: np.isnan(np.array([x[0], x[1]])), "adinterface.numpy"),
        (lambda x: np.linalg.inv(np.array([[x[0]]])), "adinterface.numpy"),
        (lambda x: np.exp(np.array([x[0], 1.0])), "adinterface.numpy"),
    ],
)
def test_a_note_for_code_that_rejects_a_traced_array(f, words):
    (note,) = notes(f, NATIVE, X)
    assert words in note


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.sin(x),
        lambda x: np.asarray(x),
        lambda x: scipy.linalg.norm(x),
        lambda x: np.concatenate([x, x]),
    ],
)
def test_a_note_for_numpy_code_that_meets_a_tracer(f):
    for backend, x in (
        (JAX, jnp.asarray(X)),
        (TORCH, torch.tensor(X)),
        (ad.AutoTorch(mode="forward"), torch.tensor(X)),
    ):
        (note,) = notes(f, backend, x)
        assert "ad.portable(f)" in note


def test_one_note_for_a_second_order_operator():
    (note,) = notes(lambda x: np.sum(x), TORCH, torch.tensor(X), ad.hessian)
    assert "ad.portable(f)" in note


@pytest.mark.parametrize(
    "f",
    [
        lambda x: None.size,
        lambda x: x.misspelt,
        lambda x: np.zeros(2).reshape(3),
        lambda x: x @ x[:1],
        lambda x: len(object()),
        lambda x: {}.get(1, unexpected=2),
        lambda x: jnp.zeros(2) + jnp.zeros(3),
    ],
)
def test_no_note_for_an_ordinary_mistake(f):
    for backend, x in (NATIVE, X), (JAX, X), (JAX, jnp.asarray(X)), (TORCH, torch.tensor(X)):
        assert not notes(f, backend, x)


def test_differences_of_raw_code():
    f, differences = ad.raw(lambda x: jnp.sum(jnp.sin(x))), ad.AutoFiniteDiff()
    assert_close(ad.gradient(f, differences, np.ones(2)), np.full(2, np.cos(1)), rtol=1e-9)
    with pytest.raises(TypeError, match="pass x as tensors"):
        ad.gradient(ad.raw(torch.sum), differences, X)


def test_portable_code_keeps_the_precision_of_the_jax_code_around_it():
    x, weights = jnp.ones(2), np.array([1.0, 2.0])
    part = ad.portable(lambda x: np.sum(np.sin(x * weights)[np.array([1, 0])]))
    scale = ad.custom_rule(lambda p: p[0] * p[1], lambda p, y, dy: (dy * p[1], dy * p[0]))
    with warnings.catch_warnings(action="error", category=UserWarning):
        for gradient in (
            ad.gradient(lambda x: scale((part(x), 1.0)), JAX, x),
            ad.prepare(ad.gradient, lambda x: part(x), JAX, x)(x),
            jax.grad(part)(x),
        ):
            assert gradient.dtype == np.float32
            assert_close(gradient, weights * np.cos(weights), rtol=1e-5)
        second = ad.jacobian(lambda x: ad.gradient(part, JAX, x), JAX, x)
    assert_close(second, np.diag(-(weights**2) * np.sin(weights)), rtol=1e-5)
