"""Preparing portable code where nothing compiles: its kernel calls are noted once, and then repeated.

The engine still does the differentiating at each call. What is saved is the front end's work, and the
copies that protect arrays from `f`.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from adinterface._core.backend import Backend, FlatFunction, Kernel, Value, Values, ValuesMap
from adinterface._core.errors import NotConcreteError
from adinterface._core.primitive import PRIMITIVES, Primitive
from adinterface._core.selectors import Selector, resolve
from adinterface._libraries import Array, DType, Shape, Spec

_NOT_AN_ARRAY = Spec((), np.dtype(object))


@dataclass(eq=False, slots=True)
class _Unknown:
    """`compute(*args)`, or a parameter if there is nothing to compute. A later one has a higher `number`."""

    shape: Shape
    dtype: DType
    compute: Callable[..., Any] | None = None
    args: Values = ()
    number: int = field(default_factory=itertools.count().__next__)


class _Routine:
    """Computes `results`, given the values of `parameters` and then those of `captured`.

    Attributes:
        captured: What the results need that is known already, or is older than the parameters.
    """

    def __init__(self, parameters: Sequence[_Unknown], results: Values) -> None:
        first = parameters[0].number if parameters else 0
        needed: list[_Unknown] = []
        self.captured: list[Value] = []
        seen, pending = set(map(id, parameters)), list(results)
        while pending:
            if id(value := pending.pop()) not in seen:
                seen.add(id(value))
                if type(value) is _Unknown and value.number >= first:
                    needed.append(value)
                    pending += value.args
                else:
                    self.captured.append(value)
        needed.sort(key=lambda unknown: unknown.number)
        places = {id(value): place for place, value in enumerate([*parameters, *self.captured, *needed])}
        self._results = [places[id(result)] for result in results]
        # Each value is dropped after its last use, or a loop that fills an array would keep every version.
        used_later = set(self._results)
        self._steps: list[tuple[Any, list[int], set[int]]] = []
        for unknown in reversed(needed):
            reads = [places[id(arg)] for arg in unknown.args]
            self._steps.append((unknown.compute, reads, set(reads) - used_later))
            used_later.update(reads)
        self._steps.reverse()

    def __call__(self, given: Values) -> list[Value]:
        values = list(given)
        for compute, reads, finished in self._steps:
            values.append(compute(*[values[place] for place in reads]))
            for place in finished:
                values[place] = None
        return [values[place] for place in self._results]


@dataclass(frozen=True, kw_only=True, repr=False)
class Transcribing(Selector):
    """Selects a stand-in for another backend, whose `compile` makes a transcript."""

    name = "transcript"

    target: Selector

    def load(self) -> type[Backend]:
        return _Transcriber

    def __repr__(self) -> str:
        return repr(self.target)


class _Transcriber(Backend):
    """A value is the target's own, or an `_Unknown`."""

    def __init__(self, selector: Transcribing, device: str) -> None:
        self._target = target = resolve(selector.target, device)
        vars(self).update(library=target.library, cotangents=target.cotangents)
        super().__init__(selector, device)

    def asarray(self, array: Array) -> Value:
        if type(array) is _Unknown:
            return array
        value = self._target.asarray(array)
        return value if type(array) is np.ndarray else self._library.detach(value)

    def to_array(self, value: Value) -> Array:
        if type(value) is _Unknown:
            raise NotConcreteError("an array has no value while its use is being noted")
        return self._target.to_array(value)

    def dtype(self, value: Value) -> DType:
        return value.dtype if type(value) is _Unknown else self._target.dtype(value)

    @contextmanager
    def context(self, wide: bool, differentiates: bool) -> Iterator[None]:
        with self._target.paused(), self._target.context(wide, True):
            yield

    def _spec(self, value: Value) -> Spec:
        return Spec(tuple(value.shape), self.dtype(value))

    def kernel(self, primitive: Primitive) -> Kernel | None:
        kernel = self._target.kernel(primitive) if primitive.name in PRIMITIVES else None
        if kernel is None:
            return None

        def noting(*args: Value, **params: Any) -> Value:
            if not any(type(arg) is _Unknown for arg in args):
                return kernel(*args, **params)
            shape, dtype = primitive.abstract(*map(self._spec, args), **params)
            return _Unknown(shape, dtype, functools.partial(kernel, **params) if params else kernel, args)

        return noting

    def _items(self, whole: _Unknown, likes: Values) -> list[Value]:
        """The items of a list of values, where `None` stands for zeros."""

        def item(position: int, spec: Spec, values: Values) -> Value:
            return self._target.constant(np.zeros(*spec)) if values[position] is None else values[position]

        specs = enumerate(map(self._spec, likes))
        return [_Unknown(*spec, functools.partial(item, i, spec), [whole]) for i, spec in specs]

    def vjp(self, function: FlatFunction, inputs: Values) -> tuple[Values, Values, ValuesMap]:
        watched = [_Unknown(*self._spec(x)) for x in inputs]
        outputs, aux = function(watched)
        routine, count, ends = _Routine(watched, [*outputs, *aux]), len(inputs), len(outputs)

        def differentiate(*values: Value) -> list[Any]:
            def repeated(x: Values) -> tuple[Values, Values]:
                results = routine([*x, *values[count:]])
                return results[:ends], results[ends:]

            outputs, aux, pull = self._target.vjp(repeated, values[:count])
            return [*outputs, *aux, pull]

        found = _Unknown(*_NOT_AN_ARRAY, differentiate, [*inputs, *routine.captured])

        def pull(cotangents: Values) -> Values:
            pulled = _Unknown(*_NOT_AN_ARRAY, lambda found, *dy: found[-1](dy), [found, *cotangents])
            return self._items(pulled, inputs)

        results = self._items(found, [*outputs, *aux])
        return results[:ends], results[ends:], pull

    def compile(self, function: ValuesMap, examples: Values) -> ValuesMap:
        parameters = [_Unknown(*self._spec(example)) for example in examples]
        routine = _Routine(parameters, function(parameters))
        copy, to_array = self._library.copy, self._target.to_array

        def repeat(inputs: Values) -> Values:
            return [copy(to_array(result)) for result in routine([*inputs, *routine.captured])]

        repeat(examples)  # A kernel that refuses its arguments must do so now.
        return repeat
