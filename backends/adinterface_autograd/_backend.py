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


def _lowered(values: Values, level: float) -> list[Array]:
    return [value if node_at(value, level) is None else unboxed(value) for value in values]


def _push(wanted: Any, given: Values, y: Array, args: Values, keywords: Any) -> Array:
    moved = {i: keywords["backend"].like(t, args[i]) for i, t in zip(wanted, given, strict=True)}
    return keywords["push"]([*map(moved.get, range(len(args)))], y, args)


# autograd keeps the rules of every primitive for ever, so one primitive takes them as arguments.
_WITH_RULES = autograd_primitive(lambda *args, backend, compute, pull, push: compute(*args))
defvjp_argnums(_WITH_RULES, lambda wanted, y, args, rules: functools.partial(rules["pull"], wanted, y, args))
defjvp_argnums(_WITH_RULES, _push)


def _checkpoint(backend: AutogradBackend, operation: Operation, *args: Array, body: Function) -> Values:
    """A checkpoint as one step, whose result is a tuple of the outputs with derivatives."""
    boxed = sum(1 << i for i, arg in enumerate(args) if isbox(arg))
    moving, params = [j for j, bits in enumerate(body.sources) if bits & boxed], {"body": body}
    results: dict[int, Array] = {}

    def compute(*values: Array) -> tuple[Array, ...]:
        results.update(enumerate(body.on(backend)(values)))
        return tuple(results.pop(j) for j in moving)

    def filled(parts: Values, like: Values) -> tuple[Array, ...]:
        return tuple(np.zeros(x.shape, x.dtype) if p is None else p for p, x in zip(parts, like, strict=True))

    def pull(wanted: Any, ys: Values, values: Values, dys: Values) -> Values:
        given = {j: backend.like(dys[k], body.output_specs[j]) for k, j in enumerate(moving)}
        placed = [*map(given.get, range(len(body.outputs)))]
        return filled(operation.pull(backend, placed, values, wanted, params), [values[i] for i in wanted])

    def push(tangents: Values, ys: Values, values: Values) -> Array:
        pushed = operation.push(backend, tangents, values, params)
        return filled([pushed[j] for j in moving], [body.output_specs[j] for j in moving])

    ys = _WITH_RULES(*args, backend=backend, compute=compute, pull=pull, push=push)
    return [results[j] if j in results else ys[moving.index(j)] for j in range(len(body.outputs))]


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
                tangent = self._apply(PRIMITIVES["real"], tangent)
            tangent = self._apply(PRIMITIVES["astype"], tangent, dtype=value.dtype)
        if tangent.shape != value.shape:
            tangent = self._apply(PRIMITIVES["broadcast_to"], tangent, shape=value.shape)
        return tangent

    def kernel(self, primitive: Primitive) -> Kernel | None:
        has_rule = primitive.name in KERNELS or primitive.has_rule or not primitive.differentiable
        return functools.partial(self._apply, primitive) if has_rule else None

    def _apply(self, primitive: Primitive, /, *args: Array, **params: Any) -> Array:
        """A primitive with autograd's own rule where that is right, and else with the shared one."""
        if not any(map(isbox, args)):
            return primitive.numpy(*args, **params)
        if (own := KERNELS.get(primitive.name)) is not None and not adds_badly(primitive.name, args):
            return own(*args, **params)
        if not primitive.differentiable or primitive.abstract(*args, **params)[1].kind in "biu":
            return primitive.numpy(*map(getval, args), **params)
        return _WITH_RULES(
            *args,
            backend=self,
            compute=functools.partial(primitive.numpy, **params),
            pull=lambda wanted, y, xs, dy: primitive.pull(self, self.like(dy, y), y, xs, wanted, params),
            push=functools.partial(primitive.push, self, params=params),
        )

    def operation(self, operation: Operation) -> Kernel | None:
        return functools.partial(_checkpoint, self, operation) if operation.name == "checkpoint" else None

    def vjp(self, function: FlatFunction, inputs: Values) -> tuple[Values, Values, ValuesMap]:
        # One root for each leaf: autograd's own containers take quadratic time.
        roots = [VJPNode.new_root() for _ in inputs]
        with _LEVELS.new() as level:
            outputs, aux = function([new_box(x, level, root) for x, root in zip(inputs, roots, strict=True)])
        ends = [node_at(y, level) for y in outputs]
        last = VJPNode.new_root()  # The sort starts from one node.
        last.parents = [end for end in ends if end is not None]
        order = list(toposort(last))[1:]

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
