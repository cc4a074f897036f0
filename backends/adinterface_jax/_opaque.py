"""Operations that JAX cannot differentiate, a callback and a while loop, as primitives with the shared rules.

The tangents of each stay one further primitive, so that reverse mode is just the operation's own pullback.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from adinterface.extend import Array, Backend, Function, HostCallback, Operation, Values
from adinterface_jax._sharding import typed_like


def is_wide(array: Array) -> bool:
    return bool(array.dtype.itemsize == (16 if array.dtype.kind == "c" else 8))


def in_width(arrays: Values) -> AbstractContextManager[object]:
    """JAX may transpose or lower an operation after the context that allowed its dtypes has ended."""
    context: AbstractContextManager[object] = (
        jax.enable_x64(True) if any(map(is_wide, arrays)) else contextlib.nullcontext()
    )
    return context


def _varied(values: Values, tangents: Values) -> tuple[int, ...]:
    pairs = enumerate(zip(values, tangents, strict=True))
    return tuple(
        i for i, (x, dx) in pairs if type(dx) is not ad.Zero and jnp.issubdtype(x.dtype, jnp.inexact)
    )


def _placed(values: Values, positions: Sequence[int], count: int) -> list[Array]:
    return list(map(dict(zip(positions, values, strict=True)).get, range(count)))


class _Tangents(NamedTuple):
    """The linear map from the tangents of the arguments at `wanted` to those of the results at `moving`.

    Its operands are the operation's `arity` arguments, its `width` results if it has a `host`, and tangents.
    """

    backend: Backend
    operation: Operation
    host: HostCallback | None
    body: Function | None
    arity: int
    width: int
    wanted: tuple[int, ...]
    moving: tuple[int, ...]

    def _parts(self, operands: Values) -> tuple[Values, Values, Values]:
        end = len(operands) - len(self.wanted)
        return operands[: self.arity], operands[self.arity : end], operands[end:]

    def likes(self, operands: Values) -> list[Any]:
        """What has the type of each of its results. A loop's results have those of its first arguments."""
        args, results, _ = self._parts(operands)
        return [(results or args)[j] for j in self.moving]

    def push(self, *operands: Array) -> Values:
        args, results, given = self._parts(operands)
        tangents = _placed(given, self.wanted, self.arity)
        with in_width(operands):
            if self.host is None:
                pushed = self.operation.push(self.backend, tangents, args, {"body": self.body})
            else:
                pushed = self.host.push_values(self.backend, tangents, results, args)
            return [
                typed_like(jnp.zeros(y.shape, y.dtype) if dy is None else jnp.asarray(dy, y.dtype), y)
                for dy, y in zip((pushed[j] for j in self.moving), self.likes(operands), strict=True)
            ]

    def pull(self, cotangents: Values, *operands: Array) -> Values:
        args, results, tangents = self._parts(operands)
        seeds = _placed([None if type(dy) is ad.Zero else dy for dy in cotangents], self.moving, self.width)
        linear = [i for i, dx in zip(self.wanted, tangents, strict=True) if ad.is_undefined_primal(dx)]
        if all(dy is None for dy in seeds):
            return [None] * len(operands)
        with in_width([*args, *results]):
            if self.host is None:
                pulled = self.operation.pull(self.backend, seeds, args, linear, {"body": self.body})
            else:
                pulled = self.host.pull_values(self.backend, seeds, results, args, linear)
            found = {
                i: typed_like(jnp.asarray(dx, args[i].dtype), args[i])
                for i, dx in zip(linear, pulled, strict=True)
                if dx is not None
            }
        return [*[None] * (len(args) + len(results)), *map(found.get, self.wanted)]


def _jvp(primitive: Any, args: Values, tangents: Values, **params: Any) -> tuple[Values, Values]:
    results, operation, host = primitive.bind(*args, **params), params["operation"], params.get("host")
    wanted, sources = _varied(args, tangents), operation.sources(len(args), len(results), params)
    moving = tuple(j for j in _varied(results, results) if any(sources[j] >> i & 1 for i in wanted))
    linear = _Tangents(
        params["backend"], operation, host, params.get("body"), len(args), len(results), wanted, moving
    )
    operands = *args, *(results if host else ()), *(tangents[i] for i in wanted)
    pushed = dict(zip(moving, _TANGENTS.bind(*operands, linear=linear) if moving else (), strict=True))
    return results, [pushed.get(j, ad.Zero(jax.typeof(y).to_tangent_aval())) for j, y in enumerate(results)]


def _jvp_of_tangents(operands: Values, tangents: Values, *, linear: _Tangents) -> Any:
    varied = _varied(operands, tangents)

    def push(*values: Array) -> Values:
        replaced = dict(zip(varied, values, strict=True))
        return linear.push(*(replaced.get(i, operand) for i, operand in enumerate(operands)))

    with in_width(operands):
        return jax.jvp(push, [operands[i] for i in varied], [tangents[i] for i in varied])


def _batch_of_tangents(operands: Values, axes: Any, *, linear: _Tangents) -> tuple[Values, list[int]]:
    with in_width(operands):
        pushed = jax.vmap(linear.push, tuple(axes))(*operands)
    return pushed, [0] * len(pushed)


def _batch(
    args: Values, axes: Any, *, backend: Backend, operation: Operation, specs: Values = (), **params: Any
) -> tuple[Values, list[int | None]]:
    """The shared vmap rule. A result that reads no batched argument stays unbatched."""
    flags = [axis is not None for axis in axes]
    mapped = sum(flag << i for i, flag in enumerate(flags))
    with in_width([*args, *specs]):
        moved = [x if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in zip(args, axes, strict=True)]
        results = [*map(jnp.asarray, operation.batch(backend, moved, flags, params))]
        places = [0 if bits & mapped else None for bits in operation.reads(len(args), len(results), params)]
        return [y[0] if place is None else y for y, place in zip(results, places, strict=True)], places


def define(name: str, run: Any, abstract: Any, lower: Callable[..., Any] | None = None) -> Any:
    """A primitive with the parameters `backend`, `operation` and its own. By default, `run` lowers it."""

    def traced(context: Any, *operands: Any, **params: Any) -> Any:
        with in_width(context.avals_in):
            return mlir.lower_fun(functools.partial(run, **params), True)(context, *operands)

    primitive = core.Primitive(f"adinterface_{name}")
    primitive.multiple_results = True
    primitive.def_impl(run)
    primitive.def_abstract_eval(abstract)
    mlir.register_lowering(primitive, lower or traced, cacheable=False)
    ad.primitive_jvps[primitive] = functools.partial(_jvp, primitive)
    batching.primitive_batchers[primitive] = _batch
    return primitive


_TANGENTS = define(
    "tangents",
    lambda *operands, linear: linear.push(*operands),
    lambda *operands, linear: linear.likes(operands),
)
ad.primitive_jvps[_TANGENTS] = _jvp_of_tangents
batching.primitive_batchers[_TANGENTS] = _batch_of_tangents
ad.primitive_transposes[_TANGENTS] = lambda cotangents, *operands, linear: linear.pull(cotangents, *operands)
