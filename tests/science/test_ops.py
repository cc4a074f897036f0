"""`adinterface.ops` on each library's own arrays and tracers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg

import adinterface as ad
from adinterface import ops
from frameworks import F, torch
from science.differences import normal
from scipy import special
from support import assert_close, numerical_gradient

X = normal(1, 2, 4).astype(np.float32)
W = normal(2, 2, 2).astype(np.float32)
A = np.array([[2, 1], [5, 3]], np.float32)


def by_torch(function, *others):
    return lambda x: function(torch.tensor(x), *(torch.tensor(a.astype(x.dtype)) for a in others)).numpy()


CALLS = {
    "avg_pool": (lambda x: ops.avg_pool(x, 2), lambda x: x.reshape(1, 2, 2, 2).mean(-1)),
    "conv": (lambda x: ops.conv(x, W), by_torch(F.conv1d, W)),
    "conv_transpose": (lambda x: ops.conv_transpose(x, W), by_torch(F.conv_transpose1d, W)),
    "erf": (ops.erf, special.erf),
    "gelu": (ops.gelu, lambda x: x * special.ndtr(x)),
    "log_softmax": (ops.log_softmax, lambda x: special.log_softmax(x, -1)),
    "logsumexp": (lambda x: ops.logsumexp(x, axis=1), lambda x: special.logsumexp(x, 1)),
    "max_pool": (lambda x: ops.max_pool(x, 2), lambda x: x.reshape(1, 2, 2, 2).max(-1)),
    "relu": (ops.relu, lambda x: np.maximum(x, 0)),
    "sigmoid": (ops.sigmoid, special.expit),
    "silu": (ops.silu, lambda x: x * special.expit(x)),
    "softmax": (lambda x: ops.softmax(x, axis=(1, 2)), special.softmax),
    "softplus": (ops.softplus, lambda x: np.logaddexp(x, 0)),
    "solve_triangular": (lambda x: ops.solve_triangular(A, x), lambda x: scipy.linalg.solve_triangular(A, x)),
}


def total(x, side=0):
    return sum((call[side](x) ** 2).sum() for call in CALLS.values())


def test_no_function_is_left_out():
    assert set(CALLS) == set(ops.__all__)


@pytest.mark.parametrize("convert", [np.array, torch.tensor, jnp.asarray], ids=["numpy", "torch", "jax"])
def test_plain_arrays_keep_their_library_and_dtype(convert):
    x = convert(X)
    for ours, reference in CALLS.values():
        y = ours(x)
        assert (type(y), y.dtype) == (type(x), x.dtype)
        assert_close(y, reference(X), 1e-5, 1e-6)


def by_backward(x):
    tensor = torch.tensor(x, requires_grad=True)
    total(tensor).backward()
    return tensor.grad


GRADIENTS = {
    "jax.grad in 32 bits": lambda x: jax.jit(jax.grad(total))(jnp.asarray(x)),
    "jax.vmap": lambda x: jax.jit(jax.vmap(jax.jacfwd(total)))(jnp.asarray(x)[None])[0],
    "raw jax": lambda x: ad.prepare(ad.gradient, total, ad.AutoJAX(), jnp.asarray(x))(jnp.asarray(x)),
    "backward": by_backward,
    "torch.func": lambda x: torch.func.vmap(torch.func.jacfwd(total))(torch.tensor(x)[None])[0],
    "raw torch": lambda x: ad.gradient(total, ad.AutoTorch(), torch.tensor(x)),
    "raw autograd": lambda x: ad.gradient(ad.raw(total), ad.AutoAutograd(), x),
    "native": lambda x: ad.gradient(total, ad.AutoNumPy(), x),
}


@pytest.mark.parametrize("way", GRADIENTS)
def test_raw_tracers(way):
    gradient = np.asarray(GRADIENTS[way](X))
    assert gradient.dtype == np.float32
    assert_close(gradient, numerical_gradient(lambda x: total(x, 1), X), 1e-5, 1e-4)


def test_decompositions_under_jax_in_32_bits():
    def f(a):
        return np.sum(np.linalg.eigh(a)[1][0]) + np.linalg.det(a) + np.sum(np.linalg.svd(a)[0][0])

    x = normal(4, 4).astype(np.float32)
    gradient = jax.jit(jax.grad(ad.portable(f)))(jnp.asarray(x))
    assert gradient.dtype == np.float32
    assert_close(gradient, numerical_gradient(f, x), 1e-3, 1e-4)
