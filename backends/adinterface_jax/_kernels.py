"""JAX's kernels for the primitives that its Array API namespace lacks, or does more slowly."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
from jax import lax

from adinterface.extend import Kernel, Region, Value
from adinterface_jax import _indexed, _linalg, _windows

BORROWED = frozenset(
    {
        *("abs", "atan2", "hypot", "logaddexp", "pow"),  # At a kink or a singular point.
        *("acosh", "asinh", "divide", "expm1"),  # At very large or very small arguments.
        *("maximum", "minimum"),  # An infinite cotangent reaches the argument that was not chosen.
        *("cofactor", "det", "eigh", "svd"),  # At a singular matrix or repeated values.
    }
)
"""The primitives for which JAX's rule differs from the shared one."""


def _bounds(region: Region) -> list[range]:
    return [axis if isinstance(axis, range) else range(axis, axis + 1) for axis in region.axes]


def _slice(x: Value, region: Region) -> Value:
    if 0 in region.shape:
        return jnp.zeros(region.shape, x.dtype)
    spans = _bounds(region)
    part = lax.slice(x, [s.start for s in spans], [s[-1] + 1 for s in spans], [s.step for s in spans])
    return lax.reshape(part, region.shape)


def _embed(x: Value, region: Region, shape: tuple[int, ...]) -> Value:
    if 0 in region.shape:
        return jnp.zeros(shape, x.dtype)
    spans = _bounds(region)
    padding = [(s.start, size - 1 - s[-1], s.step - 1) for s, size in zip(spans, shape, strict=True)]
    return lax.pad(lax.reshape(x, [len(s) for s in spans]), jnp.zeros((), x.dtype), padding)


def _update(x: Value, part: Value, region: Region) -> Value:
    spans = _bounds(region)
    if any(span.step != 1 for span in spans):
        return jnp.asarray(x).at[region.key].set(part)
    return lax.dynamic_update_slice(x, lax.reshape(part, [len(s) for s in spans]), [s.start for s in spans])


def _scatter_add(rows: Value, indices: Value, size: int) -> Value:
    return jnp.zeros((size, *rows.shape[1:]), rows.dtype).at[indices].add(rows, mode="promise_in_bounds")


def _last_position(indices: Value, size: int) -> Value:
    return jnp.full(size, -1, indices.dtype).at[indices].max(jnp.arange(len(indices), dtype=indices.dtype))


def _matmul(a: Value, b: Value) -> Value:
    # By default a GPU would round float32 operands to ten bits.
    return jnp.matmul(a, b, precision=lax.Precision.HIGHEST)


def _floor_divide(a: Value, b: Value) -> Value:
    quotient = jnp.floor_divide(lax.stop_gradient(a), lax.stop_gradient(b))
    return jnp.where(b == 0, 0, quotient) if a.dtype.kind in "iu" else quotient


def _pow(a: Value, b: Value) -> Value:
    if a.dtype.kind not in "iu":
        return jnp.power(a, b)
    # JAX's own reads only six bits of an integer exponent.
    result = jnp.ones_like(a)
    for bit in range(int(b.max(initial=1)).bit_length() if type(b) is np.ndarray else 8 * b.dtype.itemsize):
        result, a = jnp.where((b >> bit) & 1, result * a, result), a * a
    return result


def _polygamma(x: Value, order: int) -> Value:
    if order:
        return lax.polygamma(jnp.asarray(order, x.dtype), x)
    return jnp.where(x == 0, -1 / lax.stop_gradient(x), lax.digamma(x))


def _sqrt(x: Value) -> Value:
    root = jnp.sqrt(x)
    if x.dtype.kind != "c":
        return root
    # On the negative axis JAX ignores the sign of the zero that picks the branch.
    return jnp.where((root.real == 0) & (jnp.signbit(root.imag) != jnp.signbit(x.imag)), -root, root)


def _pair(function: Any) -> Kernel:
    return lambda a, b: function(*jnp.broadcast_arrays(a, b))


KERNELS: dict[str, Kernel | None] = {
    **_indexed.KERNELS,
    **_linalg.KERNELS,
    **_windows.KERNELS,
    "floor_divide": _floor_divide,
    "gammaln": lambda x: jnp.where(x == -np.inf, x, lax.lgamma(x)),
    "pow": _pow,
    "ndtri": jax.scipy.special.ndtri,
    "polygamma": _polygamma,
    "astype": lambda x, dtype: lax.convert_element_type(x, dtype) if dtype.kind != "b" else x != 0,
    "complex": _pair(lax.complex),
    "embed": _embed,
    "erf": jax.scipy.special.erf,
    "erfc": jax.scipy.special.erfc,
    "gelu": lambda x, approximate: jax.nn.gelu(x, approximate=approximate),
    "last_position": _last_position,
    "log_softmax": lambda x, axes: jax.nn.log_softmax(x, axes),
    "logsumexp": lambda x, axes: jax.nn.logsumexp(x, axes, keepdims=True),
    "matmul": _matmul,
    "relu": jax.nn.relu,
    "scatter_add": _scatter_add,
    "sigmoid": lax.logistic,
    "silu": jax.nn.silu,
    "slice": _slice,
    "softmax": lambda x, axes: jax.nn.softmax(x, axes),
    "sqrt": _sqrt,
    "stop_gradient": lax.stop_gradient,
    "take": lambda x, indices: jnp.asarray(x).at[indices].get(mode="promise_in_bounds"),
    "update": _update,
}
