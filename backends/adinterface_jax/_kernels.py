"""JAX's kernels for the primitives that its Array API namespace lacks, or does more slowly."""

from __future__ import annotations

import math
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import scipy.special
from jax import lax

from adinterface.extend import Array, Kernel
from adinterface_jax import _indexed, _linalg, _windows
from adinterface_jax._indexed import BLOCK, HALVES

BORROWED = frozenset(
    {
        *("abs", "atan2", "hypot", "logaddexp", "pow"),  # At a kink or a singular point.
        *("acosh", "asinh", "atan", "divide", "expm1", "ndtri"),  # At very large or very small arguments.
        *("acos", "asin", "atanh", "sech_squared", "sigmoid", "tan", "tanh"),  # Its formula cancels.
        *("gammaln", "polygamma"),  # At large or negative arguments.
        "remainder",  # Our kernel sets the sign, which has a slope of its own.
        *("maximum", "minimum"),  # An infinite cotangent reaches the argument that was not chosen.
        *("cofactor", "det", "eigh", "svd"),  # At a singular matrix or repeated values.
    }
)
"""The primitives for which JAX's rule differs from the shared one."""


def spread(x: Array, shape: tuple[int, ...]) -> Array:
    """`x` broadcast. Half precision goes through float32, in which the backward pass then adds."""
    if x.dtype not in HALVES or x.shape == shape or type(x) is np.ndarray:
        return jnp.broadcast_to(x, shape)
    return jnp.broadcast_to(x.astype(jnp.float32), shape).astype(x.dtype)


def _plain_product(a: Array, b: Array) -> Array:
    # By default a GPU would round float32 operands to ten bits.
    return jnp.matmul(a, b, precision=lax.Precision.HIGHEST)


def _matmul(a: Array, b: Array) -> Array:
    """With a vector, the backward pass adds along the long side one by one, so that side is cut up."""
    if a.ndim + b.ndim > 4 or 1 not in (len(a), *b.shape) or max(len(a), b.shape[1]) <= 8 * BLOCK:
        return _plain_product(a, b)
    if len(a) < b.shape[1]:
        return _matmul(b.T, a.T).T
    blocks = len(a) // BLOCK
    count = blocks * BLOCK
    most = _plain_product(a[:count].reshape(blocks, BLOCK, len(b)), jnp.broadcast_to(b, (blocks, *b.shape)))
    return jnp.concat([most.reshape(count, b.shape[1]), _plain_product(a[count:], b)])


def _extreme(reduce: Any) -> Kernel:
    def kernel(x: Array, axes: tuple[int, ...]) -> Array:
        # The backward pass counts ties in the dtype of the argument, and XLA is slow to reduce booleans.
        wide = x.astype(jnp.float32) if x.dtype in HALVES or x.dtype == bool else x
        return reduce(wide, axes, keepdims=True).astype(x.dtype)

    return kernel


def _floor_divide(a: Array, b: Array) -> Array:
    quotient = jnp.floor_divide(lax.stop_gradient(a), lax.stop_gradient(b))
    if a.dtype.kind in "iu":
        return jnp.where(b == 0, 0, quotient)
    return jnp.copysign(quotient, lax.stop_gradient(a / b))


def _remainder(a: Array, b: Array) -> Array:
    # JAX gives a zero the sign of the dividend.
    return jnp.copysign(jnp.remainder(a, b), b) if a.dtype.kind == "f" else jnp.remainder(a, b)


def _pow(a: Array, b: Array) -> Array:
    if a.dtype.kind not in "iu":
        return jnp.power(a, b)
    # JAX's own reads only six bits of an integer exponent.
    result = jnp.ones_like(a)
    for bit in range(int(b.max(initial=1)).bit_length() if type(b) is np.ndarray else 8 * b.dtype.itemsize):
        result, a = jnp.where((b >> bit) & 1, result * a, result), a * a
    return result


# Of `gammaln(1 + t) / t`, from the highest power down.
_GAMMALN_SERIES = [*(float(scipy.special.zeta(k)) * (-1) ** k / k for k in range(8, 1, -1)), -np.euler_gamma]


def _gammaln(x: Array) -> Array:
    # JAX's own loses its digits beside the zeros at 1 and 2, where the Taylor series is short.
    step = x - jnp.where(x < 1.5, 1, 2)
    series = step * jnp.polyval(jnp.asarray(_GAMMALN_SERIES, x.dtype), step)
    near = series + jnp.where(x < 1.5, 0, jnp.log1p(step))
    return jnp.where(jnp.abs(step) < 2**-6, near, jnp.where(x == -np.inf, x, lax.lgamma(x)))


def _polygamma(x: Array, order: int) -> Array:
    if order:
        # JAX's own underflows too soon.
        far = -((-1) ** order) * math.factorial(order - 1) * (1 / x) ** order
        return jnp.where(x > 8 / jnp.finfo(x.dtype).eps, far, lax.polygamma(jnp.asarray(order, x.dtype), x))
    return jnp.where(x == 0, -1 / lax.stop_gradient(x), lax.digamma(x))


def _sqrt(x: Array) -> Array:
    root = jnp.sqrt(x)
    if x.dtype.kind != "c":
        return root
    # On the negative axis JAX ignores the sign of the zero that picks the branch.
    return jnp.where((root.real == 0) & (jnp.signbit(root.imag) != jnp.signbit(x.imag)), -root, root)


KERNELS: dict[str, Kernel | None] = {
    **_indexed.KERNELS,
    **_linalg.KERNELS,
    **_windows.KERNELS,
    "floor_divide": _floor_divide,
    "gammaln": _gammaln,
    "pow": _pow,
    "ndtri": jax.scipy.special.ndtri,
    "polygamma": _polygamma,
    "astype": lambda x, dtype: lax.convert_element_type(x, dtype) if dtype.kind != "b" else x != 0,
    "broadcast_to": spread,
    "complex": lambda a, b: lax.complex(*jnp.broadcast_arrays(a, b)),
    "erf": jax.scipy.special.erf,
    "erfc": jax.scipy.special.erfc,
    "log_softmax": lambda x, axes: jax.nn.log_softmax(x, axes),
    "logsumexp": lambda x, axes: jax.nn.logsumexp(x, axes, keepdims=True),
    "matmul": _matmul,
    "max": _extreme(jnp.max),
    "min": _extreme(jnp.min),
    "relu": jax.nn.relu,
    "remainder": _remainder,
    "sech_squared": lambda x: jnp.square(1 / jnp.cosh(x)),
    "sigmoid": lax.logistic,
    "sign": lambda x: jnp.where(x == 0, 0, jnp.sign(x)),
    "softmax": lambda x, axes: jax.nn.softmax(x, axes),
    "sqrt": _sqrt,
    "stop_gradient": lax.stop_gradient,
}
