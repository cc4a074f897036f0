"""Primitives that only have a NumPy kernel and a rule, as one primitive of JAX's."""

from __future__ import annotations

import functools
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jax.interpreters import ad, batching

from adinterface.extend import Backend, Kernel, Primitive, Spec, Value, Values

_OPAQUE = core.Primitive("adinterface_opaque")


def _in_width(dtype: Any) -> AbstractContextManager[object]:
    """JAX may transpose or replay an operation after the context that allowed its dtype has ended."""
    context: AbstractContextManager[object] = jax.enable_x64(True) if dtype == np.float64 else nullcontext()
    return context


def _compute(*args: Value, operation: Primitive, backend: Backend) -> Value:
    result = operation.numpy(*map(np.asarray, args))
    with _in_width(result.dtype):
        return jnp.asarray(result)


def _abstract(*args: Any, operation: Primitive, backend: Backend) -> Any:
    return jax.core.ShapedArray(*operation.abstract(*args))


def _push(args: Values, tangents: Values, *, operation: Primitive, backend: Backend) -> tuple[Value, Value]:
    y = _OPAQUE.bind(*args, operation=operation, backend=backend)
    given = [None if type(tangent) is ad.Zero else tangent for tangent in tangents]
    return y, operation.push(backend, given, y, args, {})


def _transpose(dy: Value, *args: Value, operation: Primitive, backend: Backend) -> list[Value]:
    """Only a pushforward is ever transposed, and it is linear in its last argument."""
    *point, linear = args
    cotangent = None
    if type(dy) is not ad.Zero:
        specs = Spec(dy.shape, dy.dtype), Spec(linear.aval.shape, linear.aval.dtype)
        (cotangent,) = operation.pull(backend, dy, specs[0], [*point, specs[1]], [len(point)], {})
    return [*(None for _ in point), cotangent]


def _row_by_row(args: Values, axes: Any, **params: Any) -> tuple[Value, int]:
    pairs = list(zip(args, axes, strict=True))
    size = next(arg.shape[axis] for arg, axis in pairs if axis is not None)
    rows = [
        _OPAQUE.bind(*(arg if axis is None else jnp.take(arg, i, axis) for arg, axis in pairs), **params)
        for i in range(size)
    ]
    return jnp.stack(rows), 0


_OPAQUE.def_impl(_compute)
_OPAQUE.def_abstract_eval(_abstract)
ad.primitive_jvps[_OPAQUE] = _push
ad.primitive_transposes[_OPAQUE] = _transpose
batching.primitive_batchers[_OPAQUE] = _row_by_row


def opaque_kernel(backend: Backend, primitive: Primitive) -> Kernel:
    return functools.partial(_OPAQUE.bind, operation=primitive, backend=backend)
