"""The operations of control flow as `jax.lax`'s own constructs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from adinterface.extend import (
    Array,
    Backend,
    Function,
    Operation,
    Values,
)
from adinterface_jax._callback import _filled, _in_width, _is_inexact
from adinterface_jax._sharding import gathered, typed_like, varying_alike

# JAX cannot reverse its while loop. These are that loop and its tangents, which the shared rule transposes.
_LOOP, _TANGENTS = core.Primitive("adinterface_while"), core.Primitive("adinterface_while_tangents")
_LOOP.multiple_results = _TANGENTS.multiple_results = True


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

    def step(state: Values, rows: Values) -> tuple[Values, Values]:
        results = replay(*state, *rows, *args[end:])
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
    results: Values = _LOOP.bind(
        *varying_alike([gathered(_firm(x, x.dtype)) for x in args]),
        backend=backend,
        operation=operation,
        body=body,
    )
    return results


def _loop(*args: Array, backend: Backend, operation: Operation, body: Function) -> Values:
    count = len(body.outputs)
    with _in_width(args):
        replay = _listed(body, backend)
        results: Values = jax.lax.while_loop(
            lambda state: state[0],
            lambda state: [*map(typed_like, replay(*state, *args[count:]), state)],
            list(args[:count]),
        )
    return results


def _jvp(args: Values, tangents: Values, **params: Any) -> tuple[Values, Values]:
    results = _LOOP.bind(*args, **params)
    wanted = tuple(i for i, t in enumerate(tangents) if type(t) is not ad.Zero and _is_inexact(args[i]))
    sources = params["operation"].sources(len(args), len(results), params)
    moving = tuple(j for j, bits in enumerate(sources) if any(bits >> i & 1 for i in wanted))
    given = [tangents[i] for i in wanted]
    found = _TANGENTS.bind(*args, *given, wanted=wanted, moving=moving, **params) if moving else ()
    pushed = dict(zip(moving, found, strict=True))
    return results, [pushed.get(j, ad.Zero(jax.typeof(y).to_tangent_aval())) for j, y in enumerate(results)]


def _batch(args: Values, axes: Any, *, backend: Backend, operation: Operation, body: Function) -> Any:
    batches = [x if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in zip(args, axes, strict=True)]
    flags = [axis is not None for axis in axes]
    reads = operation.reads(len(args), len(body.outputs), {"body": body})
    varying = [any(flag and bits >> i & 1 for i, flag in enumerate(flags)) for bits in reads]
    with _in_width(args):
        results = operation.batch(backend, batches, flags, {"body": body})
        pairs = zip(results, varying, strict=True)
        return [y if flag else y[0] for y, flag in pairs], [0 if flag else None for flag in varying]


def _push(
    *operands: Array, backend: Backend, operation: Operation, body: Function, wanted: Any, moving: Any
) -> Values:
    args, tangents = operands[: body.arity], dict(zip(wanted, operands[body.arity :], strict=True))
    with _in_width(operands):
        pushed = operation.push(backend, [*map(tangents.get, range(len(args)))], args, {"body": body})
        return _filled([pushed[j] for j in moving], [args[j] for j in moving])


def _pull(
    cotangents: Values,
    *operands: Array,
    backend: Backend,
    operation: Operation,
    body: Function,
    wanted: Any,
    moving: Any,
) -> Values:
    args, tangents = operands[: body.arity], operands[body.arity :]
    given = {j: dy for j, dy in zip(moving, cotangents, strict=True) if type(dy) is not ad.Zero}
    linear = [i for i, tangent in zip(wanted, tangents, strict=True) if ad.is_undefined_primal(tangent)]
    with _in_width(args):
        placed = [*map(given.get, range(len(body.outputs)))]
        found = dict(zip(linear, operation.pull(backend, placed, args, linear, {"body": body}), strict=True))
    return [*[None] * len(args), *(typed_like(found.get(i), args[i]) for i in wanted)]


def _jvp_of_tangents(operands: Values, tangents: Values, **params: Any) -> Any:
    varied = [i for i, t in enumerate(tangents) if type(t) is not ad.Zero and _is_inexact(operands[i])]

    def push(*values: Array) -> Values:
        replaced = dict(zip(varied, values, strict=True))
        return _push(*(replaced.get(i, operand) for i, operand in enumerate(operands)), **params)

    with _in_width(operands):
        return jax.jvp(push, [operands[i] for i in varied], [tangents[i] for i in varied])


def _batch_of_tangents(operands: Values, axes: Any, **params: Any) -> tuple[Values, list[int]]:
    with _in_width(operands):
        pushed = jax.vmap(functools.partial(_push, **params), tuple(axes))(*operands)
    return pushed, [0] * len(pushed)


def _lowering(function: Callable[..., Values]) -> Callable[..., Any]:
    def lower(context: Any, *operands: Any, **params: Any) -> Any:
        with _in_width(context.avals_in):
            return mlir.lower_fun(functools.partial(function, **params), True)(context, *operands)

    return lower


_LOOP.def_impl(_loop)
_LOOP.def_abstract_eval(lambda *args, body, **_: args[: len(body.outputs)])
mlir.register_lowering(_LOOP, _lowering(_loop), cacheable=False)
ad.primitive_jvps[_LOOP] = _jvp
batching.primitive_batchers[_LOOP] = _batch

_TANGENTS.def_impl(_push)
_TANGENTS.def_abstract_eval(lambda *args, moving, **_: [args[j] for j in moving])
mlir.register_lowering(_TANGENTS, _lowering(_push), cacheable=False)
ad.primitive_jvps[_TANGENTS] = _jvp_of_tangents
ad.primitive_transposes[_TANGENTS] = _pull
batching.primitive_batchers[_TANGENTS] = _batch_of_tangents

CONSTRUCTS: dict[str, Callable[..., Values]] = {
    "scan": _scan,
    "while_loop": _while,
    "cond": _cond,
    "checkpoint": _checkpoint,
}
"""Each is called with the backend and the operation, then as a kernel."""
