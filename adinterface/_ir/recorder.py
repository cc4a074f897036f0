"""Tracing a body into a `Function`, on a backend whose values are symbols."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from adinterface._core import transforms
from adinterface._core.backend import Backend, FlatFunction, Kernel, Value, Values, ValuesMap
from adinterface._core.errors import NotConcreteError, TraceError, trace_error
from adinterface._core.scope import Scope, current, isolated, require_alive
from adinterface._core.selectors import Selector
from adinterface._core.traced import TracedArray
from adinterface._ir.function import Function, Step
from adinterface._ir.operation import Operation
from adinterface._ir.primitive import Params, Primitive
from adinterface._libraries import NUMPY_SCALAR, Array, Spec

# The gaps are for the results of an operation.
_NUMBERS = itertools.count(step=2**20)
_NO_PARAMS: Params = {}
# Equal specs are mostly one object, which saves memory and lets them be compared by identity first.
_spec = functools.lru_cache(maxsize=4096)(Spec)


class ClosedOverWriteError(TraceError):
    """A body wrote into an array that it closes over. Unlike other refusals, it is not retried in Python."""


class Variable:
    """A value that is not known yet: a parameter, a result, or with an `origin`, another backend's array.

    A later one has a higher `number`, which is how a body tells what it made from what it captured. A trace
    makes millions, so the result of a primitive is also the record of its application. The results of an
    operation have no `operation`, and their one argument is the `Application`.
    """

    __slots__ = "args", "dtype", "number", "operation", "origin", "params", "shape", "spec"

    def __init__(
        self,
        spec: Spec,
        number: int,
        operation: Primitive | None = None,
        args: Values = (),
        params: Params = _NO_PARAMS,
    ) -> None:
        self.shape, self.dtype = self.spec = spec
        self.number = number
        self.operation = operation
        self.args = args
        self.params = params
        self.origin: TracedArray | None = None


@dataclass(eq=False, slots=True)
class Application:
    """An operation, applied. The numbers of its results follow its own."""

    number: int
    operation: Operation
    args: Values
    params: Params
    specs: Sequence[Spec]


def position_of(result: Variable) -> int:
    """Which result of its operation a variable is."""
    application: Application = result.args[0]
    return result.number - application.number - 1


def parameters(specs: Sequence[Spec]) -> list[Variable]:
    return [Variable(_spec(*spec), next(_NUMBERS)) for spec in specs]


def _needed(
    outputs: Values, inputs: Sequence[Variable], first: int
) -> tuple[list[Variable], list[Array], list[Variable | Application]]:
    """What outputs come from: the variables older than `first`, the constants, and in order, the rest."""
    captured: list[Variable] = []
    constants: dict[int, Array] = {}
    made: list[Variable | Application] = []
    seen, pending = set[Variable | Application](inputs), list(outputs)[::-1]
    while pending:
        value = pending.pop()
        if type(value) is not Variable and type(value) is not Application:
            constants[id(value)] = value
        elif value not in seen:
            seen.add(value)
            if value.number >= first and (value.args or value.operation is not None):
                made.append(value)
                pending += value.args
            elif isinstance(value, Variable) and (value.number < first or value.origin is not None):
                captured.append(value)
            else:
                raise trace_error("A traced array left the body that made it", "Return it from that body.")
    made.sort(key=operator.attrgetter("number"))
    return captured, list(constants.values()), made


def close_over(
    run: Callable[[list[Variable]], Values], specs: Sequence[Spec]
) -> tuple[Function, list[Variable]]:
    """What `run` does to parameters like `specs`, and the older variables that follow them as its inputs."""
    first = next(_NUMBERS)
    inputs = parameters(specs)
    outputs = run(inputs)
    captured, constants, made = _needed(outputs, inputs, first)
    given = [*inputs, *captured, *constants]
    slots: dict[Hashable, int] = {v if type(v) is Variable else id(v): slot for slot, v in enumerate(given)}
    all_specs, steps, has_operation = [_spec(value.shape, value.dtype) for value in given], [], False
    for value in made:
        if isinstance(value, Application):
            has_operation, slots[value] = True, (slot := len(all_specs))
            all_specs += value.specs
            results = tuple(range(slot, len(all_specs)))
        elif value.operation is None:
            slots[value] = slots[value.args[0]] + position_of(value)
            continue
        else:
            slots[value] = slot = len(all_specs)
            all_specs.append(value.spec)
            results = (slot,)
        args = tuple([slots[arg if type(arg) is Variable else id(arg)] for arg in value.args])
        steps.append(tuple.__new__(Step, (value.operation, args, value.params, results)))
    arity = len(inputs) + len(captured)
    ends = [slots[value if type(value) is Variable else id(value)] for value in outputs]
    body = Function(arity, all_specs, dict(enumerate(constants, arity)), steps, ends)
    if not has_operation:
        return body, captured
    # An operation may have results that nothing needs, and arguments that only those need.
    used = functools.reduce(operator.or_, body.reads, 0)
    kept = [slot for slot in range(len(inputs), arity) if used >> slot & 1]
    return body.cut([*range(len(inputs)), *kept], body.outputs), [given[slot] for slot in kept]


def applied(
    operation: Primitive | Operation, args: Values, params: Params, specs: Sequence[Spec]
) -> list[Variable]:
    if not isinstance(operation, Operation):
        return [Variable(specs[0], next(_NUMBERS), operation, args, params)]
    number = next(_NUMBERS)
    application = (Application(number, operation, args, params, [_spec(*spec) for spec in specs]),)
    return [Variable(spec, number + i, None, application) for i, spec in enumerate(application[0].specs, 1)]


@dataclass(frozen=True, kw_only=True, repr=False)
class _Recording(Selector):
    name = "recording"

    def __repr__(self) -> str:
        return "a recorded body"


class Recorder(Backend):
    """A value is a `Variable` or a NumPy array. An operator inside a body is recorded by the shared rules."""

    cotangents = "transpose"
    _records = True
    _countdown: int | None = None

    def _grown(self) -> int | None:
        """Called once `_countdown` primitives have been recorded, to give the next count."""
        return None

    def asarray(self, array: Array) -> Value:
        return array if type(array) is Variable else super().asarray(array)

    def to_array(self, value: Value) -> Array:
        if type(value) is Variable:
            raise NotConcreteError("an array has no value while a body is being recorded")
        return value

    def kernel(self, primitive: Primitive) -> Kernel:
        def note(*args: Value, **params: Any) -> Value:
            if Variable not in map(type, args):
                with np.errstate(all="ignore"):
                    return np.asarray(primitive.numpy(*args, **params))
            if (left := self._countdown) is not None:
                self._countdown = left - 1 or self._grown()
            spec = _spec(*primitive.abstract(*args, **params))
            return Variable(spec, next(_NUMBERS), primitive, args, params or _NO_PARAMS)

        return note

    def _operation(self, operation: Operation) -> Kernel:
        return lambda *args, **params: applied(
            operation, args, params, operation.abstract(_specs(args), params)
        )

    def _capture(self, array: TracedArray) -> Value:
        """Another backend's array as a value: its numbers if they are known and constant, else a symbol."""
        scope, running = array._scope, current()
        if scope.bit and not array._active and scope.backend.device == "cpu":
            try:
                return scope.backend.to_numpy(scope.backend.to_array(array._value))
            except NotConcreteError:
                pass
        known: dict[Hashable, Variable] = {} if running is None else running.captures
        if (key := (id(array._value), array._active)) not in known:
            origin = TracedArray(array._value, array.shape, array.dtype, scope, array._active)
            known[key] = Variable(Spec(array.shape, array.dtype), next(_NUMBERS))
            known[key].origin = origin
        return known[key]

    def vjp(self, function: FlatFunction, inputs: Values) -> tuple[Values, Values, ValuesMap]:
        counts = []

        def joined(watched: Values) -> Values:
            outputs, aux = function(watched)
            counts.extend([len(outputs), len(aux)])
            return [*outputs, *aux]

        body, captured = close_over(joined, _specs(inputs))
        results, pull = transforms.linearise(
            body, self._ambient.arrays([*inputs, *captured]), range(len(inputs))
        )
        values, rest = self._ambient.values(results), [None] * counts[1]
        return (
            values[: counts[0]],
            values[counts[0] :],
            lambda dy: self._ambient.values(pull(self._ambient.arrays(dy) + rest)),
        )

    def vmap(self, function: ValuesMap, batches: Values) -> Values:
        body, captured = close_over(function, [Spec(batch.shape[1:], batch.dtype) for batch in batches])
        batched = [True] * len(batches) + [False] * len(captured)
        return self._ambient.values(
            transforms.batch(body, self._ambient.arrays([*batches, *captured]), batched)
        )


def _specs(values: Values) -> list[Spec]:
    return [Spec(value.shape, value.dtype) for value in values]


RECORDER = Recorder(_Recording(), "cpu")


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

    def run(inputs: list[Variable]) -> Values:
        with scope:
            results = body(*[scope.wrap(variable, scope.bit) for variable in inputs])
            if scope.obstacles:
                raise NotConcreteError(scope.obstacles[0])
            return [scope.adopt(result)._value for result in results]

    function, captured = close_over(run, specs)
    around = outer if outer is not None and outer.backend._records else RECORDER._ambient
    arrays = [around.wrap(v, around.body_bit) if v.origin is None else v.origin for v in captured]
    for array in arrays:
        require_alive(array)
    return function, arrays


def derive(body: Callable[..., Sequence[Array]], specs: Sequence[Spec]) -> Function:
    """`record`, for a body that closes over nothing traced. No running operator sees it."""
    with isolated():
        function, captured = record(body, specs)
    assert not captured, captured
    return function
