"""JAX's transformations behind the backend protocol."""

from __future__ import annotations

import contextlib
import functools
import operator
from contextlib import AbstractContextManager
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from adinterface.extend import (
    Array,
    Backend,
    BackendUnavailableError,
    FlatFunction,
    Kernel,
    NotConcreteError,
    Operation,
    Primitive,
    Selector,
    UnsupportedError,
    Values,
    ValuesMap,
    warn_slow,
)
from adinterface_jax._callback import Reporting, callback_kernel
from adinterface_jax._control import CONSTRUCTS
from adinterface_jax._kernels import BORROWED, KERNELS, spread
from adinterface_jax._linalg import ON_THE_CPU
from adinterface_jax._sharding import gathered, typed_like
from adinterface_jax._staging import raw_kernel, stage

_OPERATIONS = {**CONSTRUCTS, "callback": callback_kernel, "raw": raw_kernel}
_NOTHING = contextlib.nullcontext()
# Up to this many bytes, copying the arguments costs less than waiting for the results.
_CHEAP_TO_COPY = 2**14
_allowed = jax.dtypes.canonicalize_dtype


def _on_lists(function: FlatFunction) -> Any:
    def listed(*inputs: Array) -> tuple[list[Array], list[Array]]:
        outputs, aux = function(inputs)
        return list(outputs), list(aux)

    return listed


class JaxBackend(Backend):
    """A value is a JAX array or tracer, or a NumPy array for a constant of portable code."""

    library = "jax"
    namespace: ClassVar[Any] = jnp
    kernels = KERNELS
    cotangents = "transpose"
    supports_raw = True
    _step_cost = 4_000_000
    _stage = stage

    @classmethod
    def choose_device(cls, selector: Selector, found: str) -> str:
        device: str = getattr(selector, "device", None) or found
        if device == "cpu":
            return device
        number = int(device.partition(":")[2] or found.partition("gpu:")[2] or 0)
        try:
            jax.devices("gpu")[number]
        except (RuntimeError, IndexError):
            raise BackendUnavailableError(
                f"JAX sees no GPU number {number}.\nInstall its CUDA build with: pip install 'jax[cuda13]', "
                'or use device="cpu".'
            ) from None
        return f"gpu:{number}"

    def owns(self, array: Any) -> bool:
        return type(array) is not np.ndarray and isinstance(array, jax.Array)

    def asarray(self, array: Any) -> Array:
        if self.owns(array):
            if isinstance(array, jax.core.Tracer) or getattr(self.selector, "device", None) is None:
                return array
        elif not hasattr(array, "dtype"):
            return jnp.asarray(array)
        value: Array = super().asarray(array)
        # Outside 64-bit mode, a 64-bit array narrows as JAX itself would narrow it.
        narrow = _allowed(value.dtype) if isinstance(value.dtype, np.dtype) else value.dtype
        return value if narrow == value.dtype else value.astype(narrow)

    def constant(self, array: Any) -> Array:
        if type(array) is np.ndarray and array.dtype.isnative:
            return array
        return np.asarray(array) if isinstance(array, float | complex) else self.asarray(array)

    def copy(self, value: Array) -> Array:
        return jnp.copy(value) if isinstance(value.dtype, np.dtype) else value

    def to_array(self, value: Array) -> Any:
        while isinstance(value, jax.core.Tracer):
            value = value.to_concrete_value()
        if value is None:
            raise NotConcreteError("a JAX tracer has no value")
        return value

    @functools.cached_property
    def _has_only_the_cpu(self) -> bool:
        return self.device == "cpu" and jax.default_backend() == "cpu"

    def context(self, wide: bool, differentiates: bool) -> AbstractContextManager[object]:
        widens = wide and not jax.config.jax_enable_x64
        width = Reporting(jax.enable_x64(True) if widens else _NOTHING)
        if self._has_only_the_cpu:
            return width
        platform, _, number = self.device.partition(":")
        return _both(width, jax.default_device(jax.devices(platform)[int(number or 0)]))

    def kernel(self, primitive: Primitive) -> Kernel | None:
        found = super().kernel(primitive)
        if found is None:
            return None
        if self.device == "cpu":
            found = ON_THE_CPU.get(primitive.name, found)
        kernel = self._borrowing(primitive, found) if primitive.name in BORROWED else found

        def folding(*args: Array, **params: Any) -> Array:
            # Under jit, JAX would hide even the value of a function of constants, so that f could not use it.
            if all(type(arg) is np.ndarray for arg in args):
                with np.errstate(all="ignore"):
                    return np.asarray(primitive.numpy(*args, **params))
            if not jax.config.jax_enable_x64:
                args = tuple(np.asarray(x, _allowed(x.dtype)) if type(x) is np.ndarray else x for x in args)
                params = {key: _allowed(v) if isinstance(v, np.dtype) else v for key, v in params.items()}
            if primitive.elementwise and len(args) > 1 and args[-1].dtype.itemsize == 2:
                shape = np.broadcast_shapes(*(x.shape for x in args))
                args = tuple(x if type(x) is np.ndarray else spread(x, shape) for x in args)
            try:
                return kernel(*args, **params)
            except Exception:  # JAX may ask how to shard a result, which NumPy code has no way to say.
                whole = [*map(gathered, args)]
                if all(map(operator.is_, whole, args)):
                    raise
            warn_slow(
                f"{primitive.name} gathered an explicitly sharded array on every device. To keep it in "
                "parts, use a mesh whose axes are AxisType.Auto."
            )
            return kernel(*whole, **params)

        return folding

    def operation(self, operation: Operation) -> Kernel | None:
        kernel = _OPERATIONS.get(operation.name)
        return None if kernel is None else functools.partial(kernel, self, operation)

    def _borrowing(self, primitive: Primitive, kernel: Kernel) -> Kernel:
        """`kernel` with the shared rule in place of JAX's."""

        def apply(*args: Array, **params: Any) -> Array:
            function = jax.custom_jvp(lambda *args: kernel(*args, **params))

            def rule(primals: Values, tangents: Values) -> tuple[Array, Array]:
                y = function(*primals)
                given = [
                    None if isinstance(t, SymbolicZero) or t.dtype == jax.dtypes.float0 else t
                    for t in tangents
                ]
                with jax.enable_x64(True) if y.dtype.char in "dD" else _NOTHING:
                    return y, primitive.push(self, given, y, primals, params)

            function.defjvp(rule, symbolic_zeros=True)
            return function(*args) if jnp.issubdtype(args[0].dtype, jnp.inexact) else kernel(*args, **params)

        return apply

    def vjp(self, function: FlatFunction, inputs: Values) -> tuple[Values, Values, ValuesMap]:
        outputs, pull, aux = jax.vjp(_on_lists(function), *map(jnp.asarray, inputs), has_aux=True)
        return outputs, aux, lambda cotangents: pull([*map(typed_like, cotangents, outputs)])

    def jvp(self, function: FlatFunction, inputs: Values, tangents: Values) -> tuple[Values, Values, Values]:
        tangents = tuple(map(typed_like, tangents, inputs))
        try:
            outputs, pushed, aux = jax.jvp(_on_lists(function), tuple(inputs), tangents, has_aux=True)
        except TypeError as error:
            if "custom_vjp" not in str(error):
                raise
            raise UnsupportedError(
                "f uses a jax.custom_vjp, which has no forward mode.\nLeave mode out of the backend."
            ) from error
        return outputs, aux, pushed

    def linearize(self, function: FlatFunction, inputs: Values) -> tuple[Values, Values, ValuesMap]:
        outputs, push, aux = jax.linearize(_on_lists(function), *inputs, has_aux=True)
        return outputs, aux, lambda tangents: push(*map(typed_like, tangents, inputs))

    def vmap(self, function: ValuesMap, batches: Values) -> Values:
        stacked: Values = jax.vmap(lambda *row: list(function(row)))(*batches)
        return stacked

    def compile(self, function: ValuesMap, examples: Values) -> ValuesMap:
        jitted = jax.jit(lambda *inputs: tuple(function(inputs)))
        jitted.lower(*examples).compile()
        # JAX may go on reading a NumPy array after the call, when the caller is free to overwrite it.
        borrowed = [example.nbytes for example in examples if type(example) is np.ndarray]
        if not borrowed:
            return lambda inputs: jitted(*inputs)
        if sum(borrowed) <= _CHEAP_TO_COPY:
            return lambda inputs: jitted(*[x.copy() if type(x) is np.ndarray else x for x in inputs])

        def call(inputs: Values) -> Values:
            results: Values = jitted(*inputs)
            for result in results:
                result.block_until_ready()
            return results

        return call


@contextlib.contextmanager
def _both(first: AbstractContextManager[object], second: AbstractContextManager[object]) -> Any:
    with first, second:
        yield
