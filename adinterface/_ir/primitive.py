"""What a primitive is, how it is applied, and how its derivative rules are declared."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from adinterface._compat.frames import user_line
from adinterface._core import magnitudes
from adinterface._core.backend import Backend, Kernel, Value, Values
from adinterface._core.errors import UnsupportedError
from adinterface._core.scope import innermost, isolated, recording, scope_for
from adinterface._core.traced import TracedArray
from adinterface._ir import rules
from adinterface._libraries import Array, DType, Shape, Spec, is_inexact

Params: TypeAlias = Mapping[str, Any]
Rule: TypeAlias = Callable[..., Any]
_R = TypeVar("_R", bound=Rule)

# How many arguments a rule's parameter stands for. A starred one has at most one for each axis.
_ARGUMENTS: dict[object, int] = {
    inspect.Parameter.POSITIONAL_OR_KEYWORD: 1,
    inspect.Parameter.VAR_POSITIONAL: 64,
}

PRIMITIVES: dict[str, Primitive] = {}
"""Every built-in primitive, by name."""


class Primitive:
    """One operation that backends provide: arrays and keyword parameters in, one array out.

    The front end has already promoted the arguments to one dtype and checked them. Calling a primitive on
    NumPy arrays computes it; calling it on a traced array applies the backend's kernel.

    Attributes:
        name: The name in the Array API, where it has one.
        abstract: Gives the result's `(shape, dtype)` from the arguments' shapes and dtypes.
        default: The same operation in other primitives, for a backend with no kernel for it. A primitive
            with a default needs no rule.
        elementwise: The arguments broadcast, and each result depends on one element of each.
        linear: It is linear in its floating arguments together.
        batches: All arguments and the result take the same extra leading axes.
        differentiable: False if its derivative is zero wherever it exists.
    """

    def __init__(
        self,
        name: str,
        abstract: Callable[..., tuple[Shape, DType]],
        *,
        standard: Callable[[Any], Kernel | None] | None = None,
        numpy: Kernel | None = None,
        default: Callable[..., Array] | None = None,
        elementwise: bool = False,
        linear: bool = False,
        batches: bool = False,
        differentiable: bool = True,
    ) -> None:
        self.name = name
        self.abstract = abstract
        self.default = default
        self.elementwise = elementwise
        self.linear = linear
        self.batches = batches
        self.differentiable = differentiable
        self._batch: rules.BatchRule | None = (
            rules.broadcasting if elementwise else rules.stacking if batches else None
        )
        self._depends: rules.DependencyRule | None = None
        self._standard = standard
        self._numpy = numpy
        self._rules: dict[int | None, tuple[Rule, frozenset[int]]] = {}
        self._jvp: Rule | None = None
        self._reads: dict[tuple[int, ...], frozenset[int]] = {}

    def __repr__(self) -> str:
        return f"<primitive {self.name}>"

    def from_namespace(self, namespace: Any) -> Kernel | None:
        """Its kernel in terms of an Array API namespace, or `None` if the standard has none."""
        return None if self._standard is None else self._standard(namespace)

    @functools.cached_property
    def numpy(self) -> Kernel:
        """Its kernel on NumPy arrays."""
        kernel = self._numpy or self.from_namespace(np) or self.default
        assert kernel is not None, self.name
        return kernel

    @property
    def has_rule(self) -> bool:
        return bool(self._rules)

    @property
    def _is_composite(self) -> bool:
        """Whether its derivatives are those of its default."""
        return self.differentiable and not self._rules

    def __call__(self, *args: Array, **params: Any) -> Array:
        scope, args = scope_for(args)
        if scope is None:
            return self.numpy(*args, **params)
        backend = scope.backend
        try:
            kernel = backend._table[self]
        except KeyError:
            kernel = kernel_of(backend, self)
        if kernel is None:
            self.abstract(*args, **params)
            if self.default is None:
                raise UnsupportedError(
                    f"{backend.selector!r} has no kernel for {self.name} (at {user_line()}).\n"
                    "Use another backend for this function, or for this part with ad.differentiate_with."
                )
            return self.default(*args, **params)
        active, permuted, magnitude, values = 0, False, None, []
        for arg in args:
            active |= arg._active
            permuted |= arg._permuted
            magnitude = magnitude or arg._radicand
            values.append(arg._value)
        if backend._has_specs or backend._records:
            value = kernel(*values, **params)
            shape, dtype = value.shape, value.dtype
        else:
            shape, dtype = self.abstract(*args, **params)
            value = kernel(*values, **params)
        if not self.differentiable or dtype.kind in "biu":
            active = 0
        result = TracedArray(value, shape, dtype, scope, active)
        result._permuted = permuted and len(shape) > 1
        return result if magnitude is None else magnitudes.follow(self, args, params, result)

    def reads(self, wanted: tuple[int, ...]) -> frozenset[int]:
        """The arguments, by position, whose values `pull` needs for `wanted`; -1 stands for the result."""
        if wanted in self._reads:
            return self._reads[wanted]
        if None in self._rules:
            return self._rules[None][1]
        if not self._rules:
            return frozenset(range(_ARGUMENTS[inspect.Parameter.VAR_POSITIONAL]))
        self._reads[wanted] = frozenset().union(*(self._rules[position][1] for position in wanted))
        return self._reads[wanted]

    def pull(
        self,
        backend: Backend | None,
        dy: Value,
        y: Value,
        args: Values,
        wanted: Sequence[int],
        params: Params,
    ) -> list[Value]:
        """The shared VJP rule: the cotangents of the arguments at the positions `wanted`.

        It applies the transpose of the Jacobian, with no conjugate. A value that `reads` does not list may
        be a `Spec`. With `backend=None`, all values are NumPy arrays.
        """
        if backend is None:
            return self._cotangents(dy, y, args, wanted, params)
        scope = backend._ambient
        dy, y, *args = scope.arrays((dy, y, *args))
        return [scope.adopt(part)._value for part in self._cotangents(dy, y, args, wanted, params)]

    def _cotangents(
        self, dy: Array, y: Array, args: Sequence[Array], wanted: Sequence[int], params: Params
    ) -> list[Array]:
        """`pull`, on NumPy arrays or traced arrays."""
        if None in self._rules:
            return list(self._rules[None][0](dy, y, *args, wanted=wanted, **params))
        if not self._rules:
            return list(rules.REGISTERED["vjp", "default"](self, dy, args, wanted, params))
        cotangents = []
        for position in wanted:
            cotangent, shape = self._rules[position][0](dy, y, *args, **params), args[position].shape
            cotangents.append(cotangent if cotangent.shape == shape else sum_to(cotangent, shape))
        return cotangents

    def push(self, backend: Backend | None, tangents: Values, y: Value, args: Values, params: Params) -> Any:
        """The shared JVP rule: the tangent of the result. That of an argument may be `None` for zero.

        It reads no value that `pull` does not, for the arguments that have a tangent.
        """
        if backend is None:
            return self._tangent(tangents, y, args, params)
        scope = backend._ambient
        y, *args = scope.arrays((y, *args))
        return scope.adopt(self._tangent(scope.arrays(tangents), y, args, params))._value

    def _tangent(self, tangents: Sequence[Array], y: Array, args: Sequence[Array], params: Params) -> Array:
        """`push`, on NumPy arrays or traced arrays."""
        if self._jvp is not None:
            return self._jvp(tangents, y, *args, **params)
        if self.linear:
            still = [i for i, tangent in enumerate(tangents) if tangent is None and is_inexact(args[i].dtype)]
            if not (still and self.elementwise and args[still[0]].dtype == y.dtype):
                moved = [x if tangent is None else tangent for x, tangent in zip(args, tangents, strict=True)]
                for position in still:
                    with isolated():  # A framework may call this while a body is being recorded around it.
                        moved[position] = zeros(args[position], *tangents)
                return self(*moved, **params)
        if not (self.elementwise and self._rules):
            return rules.REGISTERED["jvp", "default"](self, tangents, y, args, params)
        # The Jacobian is diagonal, so it is its own transpose.
        total = None
        for position, tangent in enumerate(tangents):
            if tangent is not None:
                term = self._rules[position][0](tangent, y, *args, **params)
                total = term if total is None else total + term
        assert total is not None
        return total if total.shape == y.shape else PRIMITIVES["broadcast_to"](total, shape=y.shape)

    def batch(self, backend: Backend | None, args: Values, batched: Sequence[bool], params: Params) -> Value:
        """The shared vmap rule: the result with a new first axis, which the `batched` arguments have."""
        rule = rules.REGISTERED["vmap", "step"]
        return rules.on_values(backend, lambda arrays: rule(self, arrays, batched, params), args)[0]


def kernel_of(backend: Backend, primitive: Primitive) -> Kernel | None:
    """`backend.kernel(primitive)`, asked once for each built-in primitive."""
    if PRIMITIVES.get(primitive.name) is not primitive:
        return backend.kernel(primitive)
    if primitive not in backend._table:
        backend._table[primitive] = backend.kernel(primitive)
    return backend._table[primitive]


def define(
    name: str,
    abstract: Callable[..., tuple[Shape, DType]],
    *,
    batch: rules.BatchRule | None = None,
    depends: rules.DependencyRule | None = None,
    transpose: Rule | None = None,
    **options: Any,
) -> Primitive:
    """Make a built-in primitive. An elementwise one, or one with a default, needs no `batch` or `depends`.

    One that is linear in its first argument, and has no other but indices, gives its `rule` as `transpose`.
    That gets only the shapes and dtypes of this argument and of the result.
    """
    primitive = PRIMITIVES[name] = Primitive(name, abstract, **options)
    primitive._batch, primitive._depends = batch or primitive._batch, depends
    if transpose is not None:
        primitive.linear, primitive._rules[0] = True, (transpose, _read_by(transpose) - {-1, 0})
    return primitive


def _read_by(function: Rule) -> frozenset[int]:
    """The arguments, by position, whose values a rule reads; -1 stands for the result."""
    parameters = list(inspect.signature(function).parameters.values())[1:]
    return frozenset(
        index + offset
        for index, parameter in enumerate(parameters, -1)
        if parameter.annotation not in ("Spec", Spec) and not parameter.name.startswith("_")
        for offset in range(_ARGUMENTS.get(parameter.kind, 0))
    )


def rule(primitive: Primitive, position: int | None = 0) -> Callable[[_R], _R]:
    """Declare `function(dy, y, *args, **params)` as the cotangent of one argument.

    A parameter that is annotated `Spec`, or whose name starts with `_`, is promised only a shape and a dtype,
    so its value need not be kept. Broadcasting is undone afterwards. With `position=None` the function also
    takes `wanted`, and returns a cotangent for each of those positions.
    """

    def declare(function: _R) -> _R:
        primitive._rules[position] = function, _read_by(function)
        return function

    return declare


def jvp_rule(primitive: Primitive) -> Callable[[_R], _R]:
    """Declare `function(tangents, y, *args, **params)` as the tangent of the result.

    A tangent may be `None` for zero. A primitive that is linear or elementwise, or has a default, needs none.
    """

    def declare(function: _R) -> _R:
        primitive._jvp = function
        return function

    return declare


def zeros(spec: Spec, *near: Array) -> Array:
    """Zeros that take no memory, traced in the running recording or else with the traced arrays in `near`."""
    scope, zero = recording() or innermost(near), np.zeros((), spec.dtype)
    return PRIMITIVES["broadcast_to"](zero if scope is None else scope.constant(zero), shape=spec.shape)


def same_spec(x: Spec, *others: Spec, **params: Any) -> tuple[Shape, DType]:
    """The `abstract` of a primitive whose result is like its first argument."""
    return x.shape, x.dtype


def sum_to(cotangent: Array, shape: Shape) -> Array:
    """The cotangent of an array of `shape`, from that of the array broadcast."""
    extra = cotangent.ndim - len(shape)
    axes = tuple(i for i, size in enumerate(cotangent.shape) if i < extra or size != shape[i - extra])
    return PRIMITIVES["reshape"](PRIMITIVES["sum"](cotangent, axes=axes), shape=shape)
