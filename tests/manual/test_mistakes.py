"""The common mistakes of docs/limits.md: each error names the remedy, and the remedy works."""

import math
import traceback

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg

import adinterface as ad
from frameworks import torch
from support import assert_close

NUMPY, JAX, TORCH = ad.AutoNumPy(), ad.AutoJAX(), ad.AutoTorch()
X = np.array([1.0, 2.0])


def squares(x):
    return np.sum(x**2)


def filling(zeros):
    def f(x):
        y = zeros(x)
        y[0] = x[0] ** 2
        return y.sum()

    return f


def with_jnp(x):
    return jnp.sum(jnp.square(x))


def with_numpy(x):
    return np.square(x).sum()


# name: (the mistake, words of its remedy, the call that follows it, the gradient)
MISTAKES = {
    "integers": ((squares, NUMPY, np.array([1, 2])), "astype(float)", (squares, NUMPY, X), [2, 4]),
    "backend by name": ((squares, "jax", X), "ad.backend('jax')", (squares, ad.backend("jax"), X), [2, 4]),
    "vector output": ((np.square, NUMPY, X), "np.sum", (squares, NUMPY, X), [2, 4]),
    "list": ((squares, NUMPY, [1.0, 2.0]), "np.array", (squares, NUMPY, np.array([1.0, 2.0])), [2, 4]),
    "two arguments": (
        (lambda a, b: a * b, NUMPY, (1.0, 2.0)),
        "unpack",
        (lambda x: x[0] * x[1], NUMPY, (1.0, 2.0)),
        [2, 1],
    ),
    "math": ((math.exp, NUMPY, 0.0), "np.exp", (np.exp, NUMPY, 0.0), 1),
    "plain array": (
        (filling(lambda x: np.zeros(2)), NUMPY, X),
        "np.zeros_like",
        (filling(np.zeros_like), NUMPY, X),
        [2, 0],
    ),
    "scipy": (
        (lambda x: scipy.linalg.solve(np.diag(x), np.ones(2)).sum(), NUMPY, X),
        "np.linalg.solve",
        (lambda x: np.linalg.solve(np.diag(x), np.ones(2)).sum(), NUMPY, X),
        [-1, -0.25],
    ),
    "jnp on NumPy": ((with_jnp, JAX, X), "ad.raw(f)", (ad.raw(with_jnp), JAX, X), [2, 4]),
    "NumPy on tensors": (
        (with_numpy, TORCH, torch.tensor(X)),
        "ad.portable(f)",
        (ad.portable(with_numpy), TORCH, torch.tensor(X)),
        [2, 4],
    ),
}


@pytest.mark.parametrize(("wrong", "remedy", "right", "expected"), MISTAKES.values(), ids=MISTAKES)
def test_the_remedy_is_named_and_works(wrong, remedy, right, expected):
    with pytest.raises((ad.ADError, TypeError, ValueError, RuntimeError)) as caught:
        ad.gradient(*wrong)
    assert remedy in "".join(traceback.format_exception_only(caught.value))
    assert_close(ad.gradient(*right), expected)


def test_a_second_result_needs_has_aux():
    with pytest.raises(ad.StructureError, match="has_aux=True"):
        ad.gradient(lambda x: (squares(x), x[0]), NUMPY, X)
