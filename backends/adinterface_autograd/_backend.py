"""autograd's tracer behind the backend protocol."""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
from autograd.core import JVPNode, VJPNode, add_outgrads
from autograd.extend import defjvp_argnums, defvjp_argnums
from autograd.extend import primitive as autograd_primitive
from autograd.numpy.numpy_boxes import ArrayBox
from autograd.numpy.numpy_vspaces import ArrayVSpace
from autograd.tracer import getval, isbox, new_box, trace_stack
from autograd.util import toposort

from adinterface.extend import (
    PRIMITIVES,
    Array,
    Backend,
    FlatFunction,
    Function,
    Kernel,
    Operation,
    Primitive,
    Values,
    ValuesMap,
)
from adinterface_autograd._compat import node_at, unboxed
from adinterface_autograd._kernels import KERNELS, adds_badly


class _Levels(threading.local):
    """Trace levels for this thread. autograd's own counter is shared, so threads would confuse theirs.

    A fraction above the current level keeps the order with traces that autograd itself opens.
    """

    top = -1.0

    @contextlib.contextmanager
    def new(self) -> Iterator[float]:
        outer = self.top
        self.top = max(outer, trace_stack.top) + 2.0**-10
        try:
            yield self.top
        finally:
            self.top = outer


_LEVELS = _Levels()


class _End:
    """A node whose parents are the outputs."""

    def __init__(self, parents: list[Any]) -> None:
        self.parents = parents


def _lowered(values: Values, level: float) -> list[Array]:
    return [value if node_at(value, level) is None else unboxed(value) for value in values]


def _with_borrowed_rule(backend: AutogradBackend, primitive: Primitive) -> Kernel:
    """The primitive's NumPy kernel as an autograd primitive with the shared rule."""

    def compute(*args: Array, params: Any) -> Array:
        return primitive.numpy(*args, **params)

    def make_pull(wanted: Any, y: Array, args: Values, keywords: Any) -> Any:
        return lambda dy: primitive.pull(backend, backend.like(dy, y), y, args, wanted, keywords["params"])

    def push(wanted: Any, given: Values, y: Array, args: Values, keywords: Any) -> Array:
        moved = {i: backend.like(t, args[i]) for i, t in zip(wanted, given, strict=True)}
        return primitive.push(backend, [moved.get(i) for i in range(len(args))], y, args, keywords["params"])

    traced = autograd_primitive(compute)
    defvjp_argnums(traced, make_pull)
    defjvp_argnums(traced, push)

    def kernel(*args: Array, **params: Any) -> Array:
        if primitive.differentiable and primitive.abstract(*args, **params)[1].kind not in "biu":
            return traced(*args, params=params)
        return primitive.numpy(*map(getval, args), **params)

    return kernel


def _checkpoint(backend: AutogradBackend, operation: Operation, *args: Array, body: Function) -> Values:
    """A checkpoint as one autograd primitive, whose result is a tuple of the outputs with derivatives."""
    boxed = sum(1 << i for i, arg in enumerate(args) if isbox(arg))
    moving, params = [j for j, bits in enumerate(body.sources) if bits & boxed], {"body": body}
    results: dict[int, Array] = {}

    def compute(*values: Array) -> tuple[Array, ...]:
        results.update(enumerate(body.on(backend)(values)))
        return tuple(results.pop(j) for j in moving)

    def filled(parts: Values, like: Values) -> tuple[Array, ...]:
        return tuple(np.zeros(x.shape, x.dtype) if p is None else p for p, x in zip(parts, like, strict=True))

    def make_pull(wanted: Any, ys: Values, values: Values, keywords: Any) -> Any:
        def pull(dys: Values) -> Values:
            given = {j: backend.like(dys[k], body.output_specs[j]) for k, j in enumerate(moving)}
            placed = [*map(given.get, range(len(body.outputs)))]
            return filled(
                operation.pull(backend, placed, values, wanted, params), [values[i] for i in wanted]
            )

        return pull

    def push(wanted: Any, given: Values, ys: Values, values: Values, keywords: Any) -> Array:
        moved = {i: backend.like(t, values[i]) for i, t in zip(wanted, given, strict=True)}
        pushed = operation.push(backend, [*map(moved.get, range(len(values)))], values, params)
        return filled([pushed[j] for j in moving], [body.output_specs[j] for j in moving])

    ys = _CHECKPOINT(*args, compute=compute, make_pull=make_pull, push=push)
    return [results[j] if j in results else ys[moving.index(j)] for j in range(len(body.outputs))]


# autograd keeps the rules of every primitive for ever, so one primitive takes them as arguments.
_CHECKPOINT = autograd_primitive(lambda *args, compute, **rules: compute(*args))
defvjp_argnums(_CHECKPOINT, lambda *given: given[-1]["make_pull"](*given))
defjvp_argnums(_CHECKPOINT, lambda *given: given[-1]["push"](*given))


@functools.cache
def _register_scalar(cls: type) -> None:
    """autograd follows only the types that it has been told of."""
    ArrayBox.register(cls)
    ArrayVSpace.register(cls)


class AutogradBackend(Backend):
    """A value is a NumPy array or one of autograd's boxes."""

    cotangents = "transpose"
    supports_raw = True

    def owns(self, array: Any) -> bool:
        return bool(isbox(array))

    def context(self, wide: bool, differentiates: bool) -> contextlib.AbstractContextManager[object]:
        if "ml_dtypes" in sys.modules:
            _register_scalar(sys.modules["ml_dtypes"].bfloat16)
        return contextlib.nullcontext()

    def asarray(self, array: Any) -> Array:
        return array if isbox(array) else super().asarray(array)

    def copy(self, value: Array) -> Array:
        return value * 1 if isbox(value) else np.array(value)

    def to_array(self, value: Array) -> Any:
        return np.asarray(getval(value))

    def like(self, tangent: Array, value: Array) -> Array:
        """A tangent with the shape and dtype of its value, which autograd's own rules do not always keep."""
        if not isbox(tangent):
            tangent = np.asarray(tangent)
        if tangent.dtype != value.dtype:
            if tangent.dtype.kind == "c" and value.dtype.kind != "c":
                tangent = self._own("real")(tangent)
            tangent = self._own("astype")(tangent, dtype=value.dtype)
        return (
            tangent if tangent.shape == value.shape else self._own("broadcast_to")(tangent, shape=value.shape)
        )

    def _own(self, name: str) -> Kernel:
        kernel = self.kernel(PRIMITIVES[name])
        assert kernel is not None
        return kernel

    def kernel(self, primitive: Primitive) -> Kernel | None:
        own = KERNELS.get(primitive.name)
        if own is None:
            return None if primitive.differentiable and not primitive.has_rule else self._borrowing(primitive)
        borrowing = self._borrowing(primitive)

        def kernel(*args: Array, **params: Any) -> Array:
            if not any(map(isbox, args)):
                return primitive.numpy(*args, **params)
            return (borrowing if adds_badly(primitive.name, args) else own)(*args, **params)

        return kernel

    def _borrowing(self, primitive: Primitive) -> Kernel:
        if primitive not in _BORROWED:
            kernel = _with_borrowed_rule(self, primitive)
            if PRIMITIVES.get(primitive.name) is not primitive:
                return kernel
            _BORROWED[primitive] = kernel
        return _BORROWED[primitive]

    def operation(self, operation: Operation) -> Kernel | None:
        return functools.partial(_checkpoint, self, operation) if operation.name == "checkpoint" else None

    def vjp(self, function: FlatFunction, inputs: Values) -> tuple[Values, Values, ValuesMap]:
        # One root for each leaf: autograd's own containers take quadratic time.
        roots = [VJPNode.new_root() for _ in inputs]
        with _LEVELS.new() as level:
            outputs, aux = function([new_box(x, level, root) for x, root in zip(inputs, roots, strict=True)])
        ends = [node_at(y, level) for y in outputs]
        order = list(toposort(_End([end for end in ends if end is not None])))[1:]

        def pull(cotangents: Values) -> Values:
            totals: dict[Any, Any] = {}
            for end, dy in zip(ends, cotangents, strict=True):
                if end is not None:
                    totals[end] = add_outgrads(totals.get(end), dy)
            with np.errstate(all="ignore"):
                for node in order:
                    if node.parents:
                        for parent, part in zip(node.parents, node.vjp(totals.pop(node)[0]), strict=True):
                            totals[parent] = add_outgrads(totals.get(parent), part)
            pairs = zip(roots, inputs, strict=True)
            return [self.like(totals[root][0], x) if root in totals else None for root, x in pairs]

        return _lowered(outputs, level), _lowered(aux, level), pull

    def jvp(self, function: FlatFunction, inputs: Values, tangents: Values) -> tuple[Values, Values, Values]:
        with _LEVELS.new() as level:
            pairs = zip(inputs, tangents, strict=True)
            outputs, aux = function([new_box(x, level, JVPNode.new_root(dx)) for x, dx in pairs])
        pushed = [None if (node := node_at(y, level)) is None else self.like(node.g, y) for y in outputs]
        return _lowered(outputs, level), _lowered(aux, level), pushed


_BORROWED: dict[Primitive, Kernel] = {}
