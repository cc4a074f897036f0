"""The operations of control flow as `jax.lax`'s own constructs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from adinterface.extend import Array, Backend, Function, Operation, Values
from adinterface_jax._opaque import define, in_width
from adinterface_jax._sharding import gathered, typed_like, varying_alike


def _listed(body: Function, backend: Backend) -> Callable[..., list[Array]]:
    """`body`, with results of exactly its own dtypes, as far as JAX allows them now."""
    replay, dtypes = body.on(backend), [spec.dtype for spec in body.output_specs]
    return lambda *args: list(map(_firm, replay(args), dtypes))


def _firm(value: Array, dtype: Any) -> Array:
    """A value that is not of a weak type, for which JAX would trace a loop's body twice."""
    is_key = not isinstance(value.dtype, np.dtype)
    return value if is_key else jnp.asarray(value, jax.dtypes.canonicalize_dtype(dtype))


def _scan(
    backend: Backend,
    _: Operation,
    *args: Array,
    body: Function,
    length: int,
    states: int,
    items: int,
    reverse: bool,
) -> Values:
    replay, end = _listed(body, backend), states + items
    # JAX adds up the cotangents of what a step closes over in its dtype, so that is at least float32.
    wide = {
        i: x.astype(np.float32) for i, x in enumerate(args[end:]) if x.dtype in (np.float16, jnp.bfloat16)
    }

    def step(state: Values, rows: Values) -> tuple[Values, Values]:
        captured = [wide[i].astype(x.dtype) if i in wide else x for i, x in enumerate(args[end:])]
        results = replay(*state, *rows, *captured)
        return [*map(typed_like, results[:states], state)], results[states:]

    first = varying_alike([_firm(x, x.dtype) for x in args[:states]], args)
    state, ys = jax.lax.scan(step, first, [gathered(x, 1) for x in args[states:end]], length, reverse)
    return [*state, *ys]


def _cond(
    backend: Backend, _: Operation, predicate: Array, *args: Array, branches: Sequence[Function]
) -> Values:
    def taken(branch: Function) -> Values:
        return varying_alike(_listed(branch, backend)(*args), (predicate, *args))

    if_false, if_true = (functools.partial(taken, branch) for branch in branches)
    results: Values = jax.lax.cond(predicate, if_true, if_false)
    return results


def _checkpoint(backend: Backend, _: Operation, *args: Array, body: Function) -> Values:
    results: Values = jax.checkpoint(_listed(body, backend))(*args)
    return results


def _while(backend: Backend, operation: Operation, *args: Array, body: Function) -> Values:
    whole = varying_alike([gathered(_firm(x, x.dtype)) for x in args])
    return list(_LOOP.bind(*whole, backend=backend, operation=operation, body=body))


def _loop(*args: Array, backend: Backend, operation: Operation, body: Function) -> Values:
    count = len(body.outputs)
    with in_width(args):
        replay = _listed(body, backend)
        results: Values = jax.lax.while_loop(
            lambda state: state[0],
            lambda state: [*map(typed_like, replay(*state, *args[count:]), state)],
            list(args[:count]),
        )
    return results


# JAX cannot reverse its own while loop.
_LOOP = define("while", _loop, lambda *args, body, **_: args[: len(body.outputs)])

CONSTRUCTS: dict[str, Callable[..., Values]] = {
    "scan": _scan,
    "while_loop": _while,
    "cond": _cond,
    "checkpoint": _checkpoint,
}
"""Each is called with the backend and the operation, then as a kernel."""
