"""Tracing Python code into a `Function`, by running it on a backend whose values are nodes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from adinterface._core.backend import Backend, FlatFunction, Kernel, Value, Values, ValuesMap
from adinterface._core.errors import NotConcreteError, TraceError
from adinterface._core.scope import Scope, current, isolated, require_alive
from adinterface._core.selectors import Selector
from adinterface._core.traced import TracedArray
from adinterface._ir.examples import Examples
from adinterface._ir.function import Function, function_of
from adinterface._ir.nodes import NO_PARAMS, Node, applied, inputs_like, next_number
from adinterface._ir.operation import Operation, rows_of, specs_of
from adinterface._ir.primitive import Params, Primitive
from adinterface._ir.rules import REGISTERED
from adinterface._libraries import NUMPY_SCALAR, Array, Spec


class ClosedOverWriteError(TraceError):
    """A body wrote into an array that it closes over. Unlike other refusals, it is not retried in Python."""


def close_over(run: Callable[[list[Node]], Values], specs: Sequence[Spec]) -> tuple[Function, list[Node]]:
    """What `run` does to inputs like `specs`, and the older nodes that it reads, which are further inputs."""
    first, inputs = next_number(), inputs_like(specs)
    return function_of(inputs, run(inputs), lambda node: node.number < first or node.name == "captured")


@dataclass(frozen=True, kw_only=True, repr=False)
class _Recording(Selector):
    name = "recording"

    def __repr__(self) -> str:
        return "a recorded body"


class Recorder(Backend):
    """The backend that computes nothing, and notes each step. A value is a `Node`, or a constant's array.

    For an operator inside the traced code, it records the function first, and then its transform.

    Attributes:
        examples: The values of the nodes at one point, if it is recording at one.
        countdown: After how many more primitives to call `grown`, or `None` for never.
    """

    cotangents = "transpose"
    countdown: int | None = None
    _records = True

    def __init__(
        self,
        selector: Selector | None = None,
        examples: Examples | None = None,
        reveals: Literal["never", "if needed", "always"] = "never",
    ) -> None:
        """`reveals` says when the traced code gets the examples, whose values then become constants."""
        super().__init__(selector or _Recording(), "cpu")
        self.engine, self.examples, self._reveals = Recorder, examples, reveals

    def grown(self) -> int | None:
        """Give the next `countdown`."""
        return None

    def optimised(self, function: Function) -> Function:
        """A function that is about to be differentiated, after any passes."""
        return function

    def asarray(self, array: Array) -> Value:
        return array if type(array) is Node else super().asarray(array)

    def _array(self, value: Value, reveals: bool) -> Array:
        found = self.examples.computed(value) if reveals and self.examples else value
        if found is None or type(found) is Node:
            raise NotConcreteError("an array has no value while a body is being recorded")
        return found

    def to_array(self, value: Value) -> Array:
        return self._array(value, self._reveals == "always")

    def _insist(self, value: Value) -> Array:
        return self._array(value, self._reveals != "never")

    def kernel(self, primitive: Primitive) -> Kernel:
        def note(*args: Any, **params: Any) -> Value:
            if Node not in map(type, args):
                with np.errstate(all="ignore"):
                    return np.asarray(primitive.numpy(*args, **params))
            if (left := self.countdown) is not None:
                self.countdown = left - 1 or self.grown()
            shape, dtype = primitive.abstract(*args, **params)
            return Node(primitive.name, shape, dtype, primitive, args, params or NO_PARAMS)

        return note

    def operation(self, operation: Operation) -> Kernel:
        return lambda *args, **params: self.apply(operation, args, params)

    def apply(self, operation: Operation, args: Values, params: Params) -> Values:
        """Record an operation."""
        return applied(operation, args, params, operation.abstract(specs_of(args), params))

    def _capture(self, array: TracedArray) -> Value:
        """Another backend's array as a value: its numbers if they are known and constant, else a node."""
        scope, running = array._scope, current()
        if scope.bit and not array._active and scope.backend.device == "cpu":
            try:
                return np.asarray(scope.backend.to_numpy(scope.backend.to_array(array._value)))
            except NotConcreteError:
                pass
        known: dict[Hashable, Node] = {} if running is None else running.captures
        if (key := (id(array._value), array._active)) not in known:
            known[key] = Node("captured", array.shape, array.dtype)
            known[key].value = TracedArray(array._value, array.shape, array.dtype, scope, array._active)
        return known[key]

    def stage(self, function: FlatFunction, inputs: Values) -> tuple[Function, Values, int]:
        """A flat function as a `Function` that gives its outputs and then its aux.

        With it come the arguments to apply it to, which start with `inputs`, and the number of outputs.
        """
        counts = []

        def joined(nodes: list[Node]) -> Values:
            if self.examples is not None:
                self.examples.give(nodes, inputs)
            outputs, aux = function(nodes)
            counts.append(len(outputs))
            return [*outputs, *aux]

        body, captured = close_over(joined, specs_of(inputs))
        return self.optimised(body), [*inputs, *captured], counts[0]

    def vjp(self, function: FlatFunction, inputs: Values) -> tuple[Values, Values, ValuesMap]:
        scope, (body, args, count) = self._ambient, self.stage(function, inputs)
        results, pullback = REGISTERED["vjp", "function"](body, scope.arrays(args), range(len(inputs)))
        values, rest = scope.values(results), [None] * (len(results) - count)

        def pull(cotangents: Values) -> Values:
            return scope.values(pullback(scope.arrays(cotangents) + rest))

        vars(pull)["push"] = lambda tangents: scope.values(pullback.push(scope.arrays(tangents))[:count])
        return values[:count], values[count:], pull

    def jvp(self, function: FlatFunction, inputs: Values, tangents: Values) -> tuple[Values, Values, Values]:
        scope, (body, args, count) = self._ambient, self.stage(function, inputs)
        given = scope.arrays(tangents) + [None] * (len(args) - len(inputs))
        values, pushed = map(scope.values, REGISTERED["jvp", "function"](body, scope.arrays(args), given))
        return values[:count], values[count:], pushed[:count]

    def vmap(self, function: ValuesMap, batches: Values) -> Values:
        scope, (body, captured) = self._ambient, close_over(function, rows_of(batches))
        batched = [True] * len(batches) + [False] * len(captured)
        return scope.values(
            REGISTERED["vmap", "function"](body, scope.arrays([*batches, *captured]), batched)
        )


RECORDER = Recorder()


def as_arrays(captured: Sequence[Node], outer: Scope | None) -> list[TracedArray]:
    """The traced arrays, in the scope `outer`, that the nodes which a function captured stand for."""
    around = outer if outer is not None and outer.backend._records else RECORDER._ambient
    return [
        node.value if node.name == "captured" else around.wrap(node, around.body_bit) for node in captured
    ]


def record(
    body: Callable[..., Sequence[Array]], specs: Sequence[Spec], recorder: Recorder = RECORDER
) -> tuple[Function, list[TracedArray]]:
    """`body(*arrays)` as a function of arrays like `specs`, and the traced arrays that it closes over.

    Those are its last inputs. The body runs in a scope of its own, and must return any `checks` it leaves
    there. If it needs a value, even where it catches the refusal, this raises `NotConcreteError`.
    """
    outer = current()
    like = NUMPY_SCALAR if outer is None else outer.like
    scope = Scope(recorder, like=like, differentiates=True, compiles=True, is_body=True)

    def run(inputs: list[Node]) -> Values:
        with scope:
            results = body(*[scope.wrap(node, scope.bit) for node in inputs])
            if scope.obstacles:
                raise NotConcreteError(scope.obstacles[0])
            return [scope.adopt(result)._value for result in results]

    function, captured = close_over(run, specs)
    arrays = as_arrays(captured, outer)
    for array in arrays:
        require_alive(array)
    return function, arrays


def derive(body: Callable[..., Sequence[Array]], specs: Sequence[Spec]) -> Function:
    """`record`, for a body that closes over nothing traced. No running operator sees it."""
    with isolated():
        function, captured = record(body, specs)
    assert not captured, captured
    return function


def expanded(step: Primitive | Operation, args: Sequence[Any], params: Params) -> Function:
    """The default of a primitive or an operation, as a function of arguments like `args`."""
    if isinstance(step, Operation):
        return derive(lambda *arrays: step.default(arrays, params), specs_of(args))
    default = step.default
    assert default is not None, step
    return derive(lambda *arrays: [default(*arrays, **params)], specs_of(args))
