"""The callback operation, as two primitives of JAX's: the host callback, and its derivative."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from adinterface.extend import Array, Backend, HostCallback, Operation, Spec, Values
from adinterface_jax._compat import finish_callbacks, require_waiting
from adinterface_jax._sharding import gathered, on_mesh_of, result_type, typed_like, varying_alike

_CALL, _TANGENTS = core.Primitive("adinterface_callback"), core.Primitive("adinterface_tangents")
_CALL.multiple_results = _TANGENTS.multiple_results = True

# What host callbacks raised inside compiled code, which passes on only a message.
_FAULTS: collections.deque[tuple[str, BaseException]] = collections.deque(maxlen=16)
_NUMBERS = itertools.count()


class Reporting:
    """Another context, in which an error of JAX's that reports a callback's exception becomes that one."""

    __slots__ = ("_inner",)

    def __init__(self, inner: AbstractContextManager[object]) -> None:
        self._inner = inner

    def __enter__(self) -> None:
        self._inner.__enter__()

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self._inner.__exit__(kind, error, traceback)
        late = finish_callbacks()
        if (error := error or late) is None:
            return
        for label, original in list(_FAULTS):
            if label in str(error):
                _FAULTS.remove((label, original))
                raise original from original.__cause__
        if late is not None and error is late:
            raise late


def callback_kernel(backend: Backend, operation: Operation, *args: Array, host: HostCallback) -> Values:
    """The kernel of `callback`, once the first two arguments are bound."""
    if all(type(arg) is np.ndarray for arg in args):
        return host.run(args)
    specs = tuple(Spec(shape, jax.dtypes.canonicalize_dtype(dtype)) for shape, dtype in host.results)
    whole = varying_alike([*map(gathered, args)])
    results: Values = _CALL.bind(*whole, backend=backend, operation=operation, host=host, specs=specs)
    return [typed_like(result, args[0]) for result in results] if host.elementwise else results


def _is_wide(array: Array) -> bool:
    return bool(array.dtype.itemsize == (16 if array.dtype.kind == "c" else 8))


def _in_width(arrays: Values) -> AbstractContextManager[object]:
    """JAX may transpose or lower an operation after the context that allowed its dtypes has ended."""
    is_wide = any(_is_wide(array) for array in arrays if array is not None)
    context: AbstractContextManager[object] = jax.enable_x64(True) if is_wide else contextlib.nullcontext()
    return context


def _abstract(*args: Any, specs: Sequence[Spec], **params: Any) -> list[Any]:
    return [result_type(spec, args) for spec in specs]


def _filled(values: Values, specs: Sequence[Any]) -> list[Array]:
    pairs = zip(values, specs, strict=True)
    return [jnp.zeros(s.shape, s.dtype) if v is None else jnp.asarray(v, s.dtype) for v, s in pairs]


def _run(*args: Array, host: HostCallback, specs: Sequence[Spec], **params: Any) -> Values:
    results = host.run(args)
    with _in_width(specs):
        return [on_mesh_of(result, args) for result in _filled(results, specs)]


def _as_words(spec: Spec) -> Spec:
    """How a result leaves Python. On another thread, JAX would narrow a 64-bit one."""
    if not _is_wide(spec):
        return spec
    return Spec((*spec.shape, *(2,) * (spec.dtype.itemsize // 8)), np.dtype(np.uint32))


def _from_words(words: Array, spec: Spec) -> Array:
    if not _is_wide(spec):
        return words
    if spec.dtype.kind != "c":
        return jax.lax.bitcast_convert_type(words, spec.dtype)
    parts = jax.lax.bitcast_convert_type(words, np.float64)
    return jax.lax.complex(parts[..., 0], parts[..., 1])


def _lower(context: Any, *operands: Any, host: HostCallback, specs: Sequence[Spec], **params: Any) -> Any:
    require_waiting()
    sent = [_as_words(spec) for spec in specs]

    def run(*args: Array) -> Values:
        try:
            results = host.run(args)
        except BaseException as error:
            label = f"{host.name} raised {type(error).__name__} [{next(_NUMBERS)}]"
            _FAULTS.append((label, error))
            raise RuntimeError(f"{label}: {error}") from None
        return [
            np.asarray(result, spec.dtype).reshape(-1).view(words.dtype).reshape(words.shape)
            for result, spec, words in zip(results, specs, sent, strict=True)
        ]

    avals = _abstract(*context.avals_in, specs=sent)
    words, _, _ = mlir.emit_python_callback(
        context.replace(avals_out=avals),
        run,
        None,
        list(operands),
        context.avals_in,
        avals,
        has_side_effect=False,
        returns_token=False,
    )
    with _in_width(specs):
        decode = mlir.lower_fun(lambda *words: list(map(_from_words, words, specs)), multiple_results=True)
        return decode(context.replace(avals_in=avals), *words)


def _batch(
    args: Values, axes: Any, *, backend: Backend, operation: Operation, host: HostCallback, specs: Any
) -> tuple[Values, list[int]]:
    batches = [x if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in zip(args, axes, strict=True)]
    flags = [axis is not None for axis in axes]
    with _in_width([*args, *specs]):
        results = operation.batch(backend, batches, flags, {"host": host})
        return list(map(jnp.asarray, results)), [0] * len(results)


def _is_inexact(array: Array) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.inexact))


def _jvp(args: Values, tangents: Values, **params: Any) -> tuple[Values, Values]:
    """The tangents stay one operation, so that reverse mode is just the callback's own `pull`."""
    results = _CALL.bind(*args, **params)
    wanted = tuple(i for i, t in enumerate(tangents) if type(t) is not ad.Zero and _is_inexact(args[i]))
    moving = tuple(i for i, y in enumerate(results) if _is_inexact(y))
    pushed = {}
    if wanted and moving and params["host"].pull is not None:
        found = _TANGENTS.bind(
            *args,
            *results,
            *(tangents[i] for i in wanted),
            backend=params["backend"],
            host=params["host"],
            specs=tuple(params["specs"][i] for i in moving),
            wanted=wanted,
            moving=moving,
        )
        pushed = dict(zip(moving, found, strict=True))
    zeros = [ad.Zero(jax.typeof(y).to_tangent_aval()) for y in results]
    return results, [pushed.get(i, zero) for i, zero in enumerate(zeros)]


def _parts(operands: Values, host: HostCallback, wanted: Sequence[int]) -> tuple[Values, Values, Values]:
    """The operands of `_TANGENTS`: the arguments, the results, and the tangents at `wanted`."""
    end = len(operands) - len(wanted)
    start = end - len(host.results)
    return operands[:start], operands[start:end], operands[end:]


def _placed(values: Values, positions: Sequence[int], count: int) -> list[Array]:
    return list(map(dict(zip(positions, values, strict=True)).get, range(count)))


def _push(
    *operands: Array, backend: Backend, host: HostCallback, specs: Any, wanted: Any, moving: Any
) -> Values:
    args, results, tangents = _parts(operands, host, wanted)
    with _in_width(operands):
        pushed = host.push_values(backend, _placed(tangents, wanted, len(args)), results, args)
        return [*map(typed_like, _filled([pushed[i] for i in moving], specs), (results[i] for i in moving))]


def _pull(
    cotangents: Values,
    *operands: Array,
    backend: Backend,
    host: HostCallback,
    specs: Any,
    wanted: Any,
    moving: Any,
) -> Values:
    args, results, tangents = _parts(operands, host, wanted)
    given = [None if type(dy) is ad.Zero else dy for dy in cotangents]
    linear = [i for i, tangent in zip(wanted, tangents, strict=True) if ad.is_undefined_primal(tangent)]
    found: dict[int, Array] = {}
    if any(dy is not None for dy in given):
        with _in_width([*args, *results]):
            pulled = host.pull_values(backend, _placed(given, moving, len(results)), results, args, linear)
            pairs = zip(linear, pulled, strict=True)
            found = {
                i: typed_like(jnp.asarray(dx, args[i].dtype), args[i]) for i, dx in pairs if dx is not None
            }
    return [*[None] * (len(args) + len(results)), *map(found.get, wanted)]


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


def _lower_tangents(context: Any, *operands: Any, **params: Any) -> Any:
    lower: Callable[..., Any] = mlir.lower_fun(functools.partial(_push, **params), multiple_results=True)
    with _in_width(context.avals_in):
        return lower(context, *operands)


_CALL.def_impl(_run)
_CALL.def_abstract_eval(_abstract)
mlir.register_lowering(_CALL, _lower, cacheable=False)
ad.primitive_jvps[_CALL] = _jvp
batching.primitive_batchers[_CALL] = _batch

_TANGENTS.def_impl(_push)
_TANGENTS.def_abstract_eval(_abstract)
mlir.register_lowering(_TANGENTS, _lower_tangents, cacheable=False)
ad.primitive_jvps[_TANGENTS] = _jvp_of_tangents
ad.primitive_transposes[_TANGENTS] = _pull
batching.primitive_batchers[_TANGENTS] = _batch_of_tangents
