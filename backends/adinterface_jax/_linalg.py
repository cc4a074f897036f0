"""JAX's kernels for linear algebra, where its Array API namespace does not suffice."""

from __future__ import annotations

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from adinterface.extend import PRIMITIVES, Array, Kernel

# jaxlib keeps a stack on one thread up to this many elements times the longer side of a matrix.
_NEVER_SPLIT = 10_000


def _in_double(name: str) -> Kernel:
    """A decomposition in double precision, as in NumPy: in single precision LAPACK picks other signs."""
    decompose = PRIMITIVES[name].from_namespace(jnp)
    assert decompose is not None

    def kernel(a: Array, **params: Any) -> Array:
        if jax.default_backend() != "cpu":
            return decompose(a, **params)
        with jax.enable_x64(True):
            return decompose(jnp.astype(a, jnp.promote_types(a.dtype, "float64")), **params).astype(a.dtype)

    return kernel


def _solve_triangular(a: Array, b: Array, lower: bool) -> Array:
    return lax.linalg.triangular_solve(a, b, left_side=True, lower=lower)


KERNELS: dict[str, Kernel] = {
    "eigh": _in_double("eigh"),
    "solve_triangular": _solve_triangular,
    "svd": _in_double("svd"),
}


def _one_at_a_time(name: str) -> Kernel:
    """A kernel that gives LAPACK the matrices of a large stack singly.

    jaxlib splits such a stack among its threads, and waits for the parts on one of those threads. A program
    with as many independent stacks as there are cores would never end.
    """
    whole = KERNELS.get(name) or PRIMITIVES[name].from_namespace(jnp)
    assert whole is not None

    @functools.lru_cache
    def mapped(**params: Any) -> Any:
        return jax.jit(lambda stacks: lax.map(lambda matrices: whole(*matrices, **params), stacks))

    def kernel(*args: Array, **params: Any) -> Array:
        stack, size = args[0].shape[:-2], max(args[0].shape[-2:])
        has_formula = name == "det" and size in (2, 3)
        if has_formula or math.prod(stack) < 2 or size * max(x.size for x in args) <= _NEVER_SPLIT:
            return whole(*args, **params)
        result = mapped(**params)([x.reshape(-1, *x.shape[-2:]) for x in args])
        return result.reshape(*stack, *result.shape[1:])

    return kernel


_BY_LAPACK = "cholesky cofactor det eigh pinv qr slogdet solve solve_triangular svd"
ON_THE_CPU = {name: _one_at_a_time(name) for name in _BY_LAPACK.split()}
