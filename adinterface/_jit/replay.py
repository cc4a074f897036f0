"""Preparing portable code where nothing compiles: its kernel calls are recorded once, and then repeated.

The engine still does the differentiating at each call. What is saved is the front end's work, and the
copies that protect arrays from `f`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adinterface._core.backend import Backend, FlatFunction, Kernel, Value, Values, ValuesMap
from adinterface._core.scope import current
from adinterface._ir.function import Function
from adinterface._ir.operation import Operation, specs_of
from adinterface._ir.primitive import Params
from adinterface._ir.recorder import Recorder, close_over
from adinterface._jit.task import FailedCheck
from adinterface._libraries import NUMPY, Array, Spec, library_of
from adinterface._libraries.conversion import require_dtype
from adinterface._pytree.parameters import spec_of

_A_PULLBACK = Spec((), np.dtype(object))
# NumPy copies this many elements sooner than an engine tells whether anything else holds them.
_CHEAP_TO_COPY = 2**15


class _EngineCall(Operation):
    """`call(*args, run=, specs=)` gives `run(*args)`, which are like `specs`: a `vjp`, or its pullback."""

    name = "engine"

    def abstract(self, args: Sequence[Spec], params: Params) -> Sequence[Spec]:
        return list(params["specs"])

    def _bound(self, backend: Backend | None, params: Params) -> Kernel:
        run: Kernel = params["run"]
        return run


_VJP, _PULL = _EngineCall(), _EngineCall()


class ReplayBackend(Recorder):
    """Stands for another backend. Its `compile` makes a transcript, which takes ordinary arrays."""

    def __init__(self, target: Backend, *, needs_finite: bool) -> None:
        """With `needs_finite`, a derivative that is not finite raises `FailedCheck`.

        NumPy tells that in a fraction of the time that the engine's kernels would take.
        """
        super().__init__(target.selector)
        self.device, self._needs_finite = target.device, needs_finite
        vars(self).update(cotangents=target.cotangents)
        self._target = target

    def offers(self, method: Any) -> bool:
        return method in ("vjp", "compile")

    def constant(self, array: Array) -> Array:
        """An input is converted once, by the compiled function. Anything else is a recorder's constant."""
        if type(array) is np.ndarray or (current() is None and hasattr(array, "shape")):
            return array
        return super().constant(array)

    def _on_engine(self, function: Function) -> ValuesMap:
        with self._target.paused(), self._target.context(True, True):
            return function.on(self._target)

    def vjp(self, function: FlatFunction, inputs: Values) -> tuple[Values, Values, ValuesMap]:
        (body, args, count), specs = self.stage(function, inputs), tuple(specs_of(inputs))
        target, replay = self._target, self._on_engine(body)

        def vjp(*values: Value) -> list[Any]:
            def repeated(watched: Values) -> tuple[Values, Values]:
                results = replay([*watched, *values[len(specs) :]])
                return results[:count], results[count:]

            outputs, aux, pullback = target.vjp(repeated, values[: len(specs)])
            return [*outputs, *aux, pullback]

        def pull(pullback: ValuesMap, *cotangents: Value) -> list[Value]:
            pairs = zip(pullback(cotangents), specs, strict=True)
            return [target.constant(np.zeros(*spec)) if part is None else part for part, spec in pairs]

        # With the body among the parameters, the transcript knows whether it calls back.
        *ys, pullback = self.operation(_VJP)(
            *args, run=vjp, specs=(*body.output_specs, _A_PULLBACK), body=body
        )
        return ys[:count], ys[count:], lambda dy: self.operation(_PULL)(pullback, *dy, run=pull, specs=specs)

    def compile(self, function: ValuesMap, examples: Values) -> ValuesMap:
        transcript, _ = close_over(function, [spec_of(example) for example in examples])
        target, replay = self._target, self._on_engine(transcript)
        library, placement = target._library, target._placement
        enter: list[Callable[[Array], Value]] = [
            functools.partial(library.from_numpy, placement=placement)
            if type(example) is np.ndarray
            else lambda array: library.detach(target.asarray(array))
            for example in examples
        ]
        for spec in transcript.input_specs:
            require_dtype(library, spec.dtype)
        is_numpy = all(library_of(example) is NUMPY for example in examples)

        pulled = {slot for step in transcript.steps if step.operation is _PULL for slot in step.results}
        direct = [
            i
            for i, slot in enumerate(transcript.outputs)
            if slot in pulled and not (is_numpy and math.prod(transcript.specs[slot].shape) <= _CHEAP_TO_COPY)
        ]
        first = min(pulled, default=math.inf) if self._needs_finite else math.inf
        derivatives = [i for i, slot in enumerate(transcript.outputs) if slot >= first]
        leave = library.to_numpy if is_numpy else target.to_array
        copy = np.ndarray.copy if is_numpy else library.copy

        def run(inputs: Values) -> Values:
            with target.paused(), target.context(True, True):
                given = [convert(x) for convert, x in zip(enter, inputs, strict=True)]
                results = replay(given)
                are_spare = target._spare([results[i] for i in direct], given) if direct else ()
                spare = dict(zip(direct, are_spare, strict=True))
                return [leave(y) if spare.get(i) else copy(leave(y)) for i, y in enumerate(results)]

        def repeat(inputs: Values) -> Values:
            results = run(inputs)
            for position in derivatives:
                array = results[position] if is_numpy else library.to_numpy(results[position])
                # The sum of squares is quicker than the exact test, which is left for when it overflows.
                if not (abs(np.vdot(array, array)) < math.inf or np.isfinite(array).all()):
                    raise FailedCheck
            return results

        if not transcript.calls_back:
            run(examples)  # A kernel that refuses its arguments must do so now.
        return repeat
