"""A body that was traced once, and can be replayed on any backend or analysed."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from adinterface._core.backend import Backend, Value, Values, ValuesMap
from adinterface._core.operation import Operation, inherited
from adinterface._core.primitive import Params, Primitive, kernel_of
from adinterface._core.scope import scope_for
from adinterface._core.traced import TracedArray
from adinterface._libraries import Array, Spec, is_inexact


class Step(NamedTuple):
    """One application. `args` and `results` are slots, and a primitive has one result."""

    operation: Primitive | Operation
    args: tuple[int, ...]
    params: Params
    results: tuple[int, ...]


@dataclass(eq=False, repr=False)
class Function:
    """Straight-line code over numbered slots, each written once. It never changes.

    Attributes:
        arity: The first so many slots are the inputs. What the body captured is among them.
        specs: The shape and dtype of every slot.
        constants: The NumPy array in each slot that is neither an input nor a result.
        steps: Each comes after those whose results it reads, and some output needs it.
        outputs: Their slots, which may repeat, or be those of inputs or constants.
        derived: For transformations to keep what they made of it, such as its pullback.
    """

    arity: int
    specs: Sequence[Spec]
    constants: Mapping[int, Array]
    steps: Sequence[Step]
    outputs: Sequence[int]
    derived: dict[Hashable, Any] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<function of {self.arity} inputs, {len(self.steps)} steps and {len(self.outputs)} outputs>"

    @property
    def input_specs(self) -> Sequence[Spec]:
        return self.specs[: self.arity]

    @property
    def output_specs(self) -> Sequence[Spec]:
        return [self.specs[slot] for slot in self.outputs]

    @functools.cached_property
    def sources(self) -> Sequence[int]:
        """For each output, one bit for each input that its derivative may come from."""
        bits = self.slots(
            [1 << i if is_inexact(spec.dtype) else 0 for i, spec in enumerate(self.input_specs)], 0
        )
        for operation, args, params, results in self.steps:
            if isinstance(operation, Operation):
                chosen = operation.sources(len(args), len(results), params)
            else:
                chosen = [-1 if operation.differentiable else 0]
            for slot, choice in zip(results, chosen, strict=True):
                for position, arg in enumerate(args if is_inexact(self.specs[slot].dtype) else ()):
                    bits[slot] |= bits[arg] if choice >> position & 1 else 0
        return [bits[slot] for slot in self.outputs]

    def slots(self, inputs: Sequence[Any], other: Any = None) -> list[Any]:
        """A list with an entry for every slot, to fill in while walking the steps."""
        return [*inputs, *[other] * (len(self.specs) - self.arity)]

    def with_constants(self, inputs: Sequence[Array]) -> list[Array]:
        """`slots`, with the constants in their places."""
        values = self.slots(inputs)
        for slot, array in self.constants.items():
            values[slot] = array
        return values

    @functools.cached_property
    def _last_reads(self) -> Sequence[set[int]]:
        """The slots that each step is the last to need."""
        needed, ends = set(self.outputs), []
        for step in reversed(self.steps):
            ends.append(set(step.args) - needed)
            needed.update(step.args)
        return ends[::-1]

    def on(self, backend: Backend | None) -> ValuesMap:
        """The body as a function of a backend's values, or with `None`, of NumPy arrays.

        The kernels are looked up now, so a loop should do this once.
        """
        blank = self.slots([])
        for slot, array in self.constants.items():
            blank[slot - self.arity] = array if backend is None else backend.constant(array)
        calls = [
            (_bound(step, backend), step.args, _place(step), ended)
            for step, ended in zip(self.steps, self._last_reads, strict=True)
        ]

        def replay(inputs: Values) -> Values:
            values = [*inputs, *blank]
            for kernel, args, place, ended in calls:
                values[place] = kernel(*[values[slot] for slot in args])
                # Otherwise a loop that fills an array would keep every version of it.
                for slot in ended:
                    values[slot] = None
            return [values[slot] for slot in self.outputs]

        return replay

    def __call__(self, *args: Array) -> list[Array]:
        """The outputs for NumPy arrays, traced arrays or a mixture."""
        scope, args = scope_for(args)
        if scope is None:
            return list(self.on(None)(args))
        values = self.on(scope.backend)([arg._value for arg in args])
        return [
            TracedArray(value, *spec, scope, inherited(args, bits))
            for value, spec, bits in zip(values, self.output_specs, self.sources, strict=True)
        ]


def _place(step: Step) -> Any:
    """Where a step's kernel puts what it returns. The results of an operation have consecutive slots."""
    first = step.results[0]
    return slice(first, first + len(step.results)) if isinstance(step.operation, Operation) else first


def _bound(step: Step, backend: Backend | None) -> Callable[..., Any]:
    """A step as a function of values."""
    operation, params = step.operation, step.params
    if backend is None:
        if isinstance(operation, Operation):
            return lambda *arrays: operation.default(arrays, params)
        return functools.partial(operation.numpy, **params)
    kernel = (
        backend._operation(operation) if isinstance(operation, Operation) else kernel_of(backend, operation)
    )
    if kernel is not None:
        return functools.partial(kernel, **params) if params else kernel
    scope = backend._ambient

    def by_default(*values: Value) -> Any:
        result = operation(*map(scope.wrap, values), **params)
        if isinstance(operation, Operation):
            return scope.values(result)
        return scope.adopt(result)._value

    return by_default
