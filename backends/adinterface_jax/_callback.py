"""The callback operation, as a primitive of JAX's that runs Python from compiled code."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import mlir

from adinterface.extend import Array, Backend, HostCallback, Operation, Spec, Values
from adinterface_jax._compat import finish_callbacks, require_waiting
from adinterface_jax._opaque import define, in_width, is_wide
from adinterface_jax._sharding import gathered, on_mesh_of, result_type, typed_like, varying_alike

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


def _abstract(*args: Any, specs: Sequence[Spec], **params: Any) -> list[Any]:
    return [result_type(spec, args) for spec in specs]


def _run(*args: Array, host: HostCallback, specs: Sequence[Spec], **params: Any) -> Values:
    results = host.run(args)
    with in_width(specs):
        return [on_mesh_of(jnp.asarray(y, spec.dtype), args) for y, spec in zip(results, specs, strict=True)]


def _as_words(spec: Spec) -> Spec:
    """How a result leaves Python. On another thread, JAX would narrow a 64-bit one."""
    if not is_wide(spec):
        return spec
    return Spec((*spec.shape, *(2,) * (spec.dtype.itemsize // 8)), np.dtype(np.uint32))


def _from_words(words: Array, spec: Spec) -> Array:
    if not is_wide(spec):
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
    with in_width(specs):
        decode = mlir.lower_fun(lambda *words: list(map(_from_words, words, specs)), multiple_results=True)
        return decode(context.replace(avals_in=avals), *words)


_CALL = define("callback", _run, _abstract, _lower)
