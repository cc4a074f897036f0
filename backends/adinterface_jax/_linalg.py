"""JAX's kernels for linear algebra, where its Array API namespace does not suffice."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from adinterface.extend import PRIMITIVES, Kernel, Value


def _in_double(name: str) -> Kernel:
    """A decomposition in double precision, as in NumPy: in single precision LAPACK picks other signs."""
    decompose = PRIMITIVES[name].from_namespace(jnp)
    assert decompose is not None

    def kernel(a: Value, **params: Any) -> Value:
        if jax.default_backend() != "cpu":
            return decompose(a, **params)
        with jax.enable_x64(True):
            return decompose(jnp.astype(a, jnp.promote_types(a.dtype, "float64")), **params).astype(a.dtype)

    return kernel


def _solve_triangular(a: Value, b: Value, lower: bool) -> Value:
    return lax.linalg.triangular_solve(a, b, left_side=True, lower=lower)


KERNELS: dict[str, Kernel] = {
    "eigh": _in_double("eigh"),
    "solve_triangular": _solve_triangular,
    "svd": _in_double("svd"),
}
