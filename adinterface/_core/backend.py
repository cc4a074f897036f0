"""The protocol between the facade and an engine."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol, TypeAlias

import numpy as np

from adinterface._core import scope
from adinterface._libraries import NUMPY, Array, DType, convert, library_named, library_of
from adinterface._libraries.numpy import canonical

if TYPE_CHECKING:
    from adinterface._core.selectors import Selector
    from adinterface._core.traced import TracedArray
    from adinterface._ir.function import Function
    from adinterface._ir.operation import Operation
    from adinterface._ir.primitive import Primitive


class Value(Protocol):
    """An engine's own array or tracer. Nobody writes to it. To a type checker, a traced array is not one."""

    @property
    def shape(self) -> Any: ...

    @property
    def dtype(self) -> Any: ...

    def __sizeof__(self) -> int: ...


Values: TypeAlias = Sequence[Any]
"""Values, which a backend may treat as its own type. Among derivatives, `None` stands for a zero."""

Kernel: TypeAlias = Callable[..., Any]

FlatFunction: TypeAlias = Callable[[Values], tuple[Values, Values]]
"""Maps inputs to `(outputs, aux)`. Inputs and outputs are floating or complex; aux is not differentiated."""

ValuesMap: TypeAlias = Callable[[Values], Values]
"""Maps values to values: a pullback, a pushforward or a compiled function."""


class Backend:
    """An engine on one device. A subclass maps the primitives and defines `vjp`, `jvp` or both.

    The facade derives every operator from what a subclass defines. It builds one instance for each
    selector and device, and may call it from many threads.

    Attributes:
        selector: The selector that chose this backend.
        device: "cpu" or "gpu:N".
    """

    library: ClassVar[str] = "numpy"
    """The library of the engine's ordinary arrays: "numpy", "cupy", "torch" or "jax"."""

    namespace: ClassVar[Any] = None
    """An Array API namespace over the engine's values. It supplies the kernels that `kernels` lacks."""

    kernels: ClassVar[Mapping[str, Kernel | None]] = {}
    """Kernels by the name of their primitive. `None` hides the function of that name in `namespace`."""

    cotangents: ClassVar[Literal["adjoint", "transpose"]] = "adjoint"
    """What `vjp` applies to complex cotangents: the Jacobian's adjoint (PyTorch) or its transpose (JAX)."""

    supports_raw: ClassVar[bool] = False
    """Whether `ad.raw(f)` may hand the engine's values to `f`."""

    traces: ClassVar[bool] = True
    """False for a backend that calls `f` on ordinary arrays, as finite differences do."""

    repeats_kernels: ClassVar[bool] = False
    """Whether, with no `compile`, `prepare` may note the kernel calls of portable code and repeat them.

    `vjp` and the kernels then get the caller's own memory, which they must neither change nor keep.
    """

    _has_specs: ClassVar[bool] = False
    """Whether its kernels check shapes as NumPy's do, and give values with NumPy's `shape` and `dtype`."""

    _records: ClassVar[bool] = False
    """Whether its values are the symbols of a body that is being recorded."""

    _attaches: ClassVar[bool] = False
    """Whether it defines `_attached` and `_outside`, so that results can stay in the framework's graph."""

    _step_cost: ClassVar[int] = 130_000
    """About how many elements it computes in the time that it takes to compile one step."""

    def __init__(self, selector: Selector, device: str) -> None:
        self.selector = selector
        self.device = device
        self.engine: object = type(self), device
        self._library = library_named(self.library)
        self._table: dict[Primitive, Kernel | None] = {}

    @classmethod
    def choose_device(cls, selector: Selector, found: str) -> str:
        """The device to compute on, when `x` lives on `found`. By default, only the CPU."""
        return "cpu"

    @functools.cached_property
    def _placement(self) -> Hashable:
        return self._library.placement_on(self.device)

    @functools.cached_property
    def _ambient(self) -> scope.Scope:
        """A scope that never ends and keeps nothing, for computing with its values outside `f`."""
        with scope.isolated():
            ambient = scope.Scope(self)
        ambient.bit = 0
        return ambient

    def asarray(self, array: Array) -> Value:
        """An ordinary array of any library, or a Python number, as a value. It may share memory."""
        array = canonical(array) if type(array) is np.ndarray else array
        value: Value = convert(array, self._library, self._placement)
        return value

    def constant(self, array: Array) -> Value:
        """`asarray`, for a value that only kernels and compiled functions will read."""
        return self.asarray(array)

    def to_array(self, value: Value) -> Array:
        """The ordinary array behind a value. Raises `NotConcreteError` if it has none yet."""
        return value

    def _insist(self, value: Value) -> Array:
        """`to_array`, for a caller that cannot do without the values."""
        return self.to_array(value)

    def to_numpy(self, array: Array) -> Array:
        """A result of `to_array` as a NumPy array."""
        return convert(array, NUMPY, None)

    def copy(self, value: Value) -> Value:
        """The same value as a new object, for raw code, which may write to it or compare identities."""
        return value

    def dtype(self, value: Value) -> DType:
        """The NumPy dtype of a value."""
        return self._library.dtype(value)

    def owns(self, array: Array) -> bool:
        """Whether an array is the framework's own. Such a leaf in `x` makes `f` raw code."""
        return False

    def follows(self, array: Array) -> bool:
        """Whether an array that `owns` accepts depends on what is being differentiated now."""
        return (library_of(array) or NUMPY).is_tracer(array)

    def paused(self) -> AbstractContextManager[object]:
        """A context in which the framework's running transformations leave ordinary arrays alone."""
        return contextlib.nullcontext()

    def context(self, wide: bool, differentiates: bool) -> AbstractContextManager[object]:
        """A context around all work on values.

        `wide` says that 64-bit types must keep their width, and `differentiates` that derivatives are taken.
        """
        return contextlib.nullcontext()

    def kernel(self, primitive: Primitive) -> Kernel | None:
        """The function that applies a primitive to values, or `None` to use the primitive's default.

        `ad.custom_rule` and `ad.differentiate_with` ask for primitives that are not in `PRIMITIVES`. To serve
        them, compute with `primitive.numpy` and differentiate with `primitive.pull` or `primitive.push`.
        """
        if primitive.name in self.kernels:
            return self.kernels[primitive.name]
        return None if self.namespace is None else primitive.from_namespace(self.namespace)

    def operation(self, operation: Operation) -> Kernel | None:
        """The engine's own construct for an operation, or `None` to use the operation's default.

        It is called as `kernel(*values, **params)`, and returns a list of values.
        """
        return None

    def _spare(self, cotangents: Values, others: Values) -> Sequence[bool]:
        """Which results of a pullback have memory of their own, apart from `others`, and so need no copy."""
        return [False] * len(cotangents)

    def _attached(self, attachment: Any) -> AbstractContextManager[object]:
        """A context in which inputs keep their graph, and so do results while `attachment.keeps`."""
        raise NotImplementedError

    def _outside(self, outputs: Values, inputs: Values) -> Sequence[Array]:
        """The arrays that require gradients, and that `outputs` depend on other than through `inputs`."""
        raise NotImplementedError

    def _for_tangents(self) -> AbstractContextManager[object]:
        """A context around a run of `f` whose pullback will be transposed."""
        return contextlib.nullcontext()

    def _lanes(self, function: ValuesMap, batches: Values) -> Values:
        """`vmap` for the user's own raw code, in which each lane draws its own random numbers."""
        return self.vmap(function, batches)

    def _stage(
        self, body: Callable[..., Values], specs: Sequence[Any], weak: Sequence[bool]
    ) -> tuple[Function, Values]:
        """Optional: raw code as a function of values like `specs`, and then of those it closes over."""
        raise NotImplementedError

    def _entries(self, product: Value, positions: Array, outputs: Values) -> Value | None:
        """Optional: the elements at flat `positions` of the derivative of `outputs` times constant seeds."""
        return None

    def _capture(self, array: TracedArray) -> Value:
        """Where `_records` is true, a value that stands for another backend's traced array."""
        raise NotImplementedError

    def vjp(self, function: FlatFunction, inputs: Values) -> tuple[Values, Values, ValuesMap]:
        """Reverse mode: `(outputs, aux, pull)`.

        `pull` maps cotangents of the outputs to cotangents of the inputs, with `None` for a zero, and may
        be called many times. An output need not depend on the inputs.
        """
        raise NotImplementedError

    def jvp(self, function: FlatFunction, inputs: Values, tangents: Values) -> tuple[Values, Values, Values]:
        """Forward mode: `(outputs, aux, tangents of the outputs)`, with `None` for a zero."""
        raise NotImplementedError

    def linearize(self, function: FlatFunction, inputs: Values) -> tuple[Values, Values, ValuesMap]:
        """Optional forward mode that shares work between tangents: `(outputs, aux, push)`."""
        raise NotImplementedError

    def gradient(self, function: Callable[[Values], Any], inputs: Values) -> tuple[Array, Values] | None:
        """Optional shortcut for prepared raw code where nothing compiles: `(value, gradients)`.

        `inputs` and the results are the framework's ordinary arrays, and no result shares memory. `None`
        declines, as it must unless `function` returns one real number; the facade then uses `vjp`.
        """
        raise NotImplementedError

    def vmap(self, function: ValuesMap, batches: Values) -> Values:
        """Optional: apply `function` along the first axis of every batch, and stack its results."""
        raise NotImplementedError

    def compile(self, function: ValuesMap, examples: Values) -> ValuesMap:
        """Optional: trace `function` now, for inputs of the shapes and dtypes of `examples`.

        The compiled function returns ordinary arrays that share memory with nothing else. If it is right
        but slow, it has an attribute `reason` that says why.
        """
        raise NotImplementedError

    def offers(self, method: Literal["vjp", "jvp", "linearize", "gradient", "vmap", "compile"]) -> bool:
        """Whether the facade may call a method now. By default, whether the subclass defines it."""
        return getattr(type(self), method) is not getattr(Backend, method)
