"""Central differences. `f` runs on ordinary arrays, so it may call anything."""

from __future__ import annotations

import math
from contextvars import ContextVar
from typing import Any

import numpy as np

from adinterface.extend import Backend, FlatFunction, HeldValues, Kernel, Primitive, Values, ValuesMap

__all__ = ["FiniteDiffBackend"]

_DEPTH: ContextVar[int] = ContextVar("adinterface_differences", default=0)


def _epsilon(array: Any) -> float:
    # NumPy's finfo does not know bfloat16.
    return float(np.finfo(array.dtype).eps) if array.dtype.kind in "fc" else 2.0**-7


class FiniteDiffBackend(Backend):
    traces = False

    def kernel(self, primitive: Primitive) -> Kernel:
        return primitive.numpy

    def _step(self, inputs: Values, outputs: Values, tangents: Values, depth: int) -> float | None:
        """The longest step along `tangents` that moves no element by more than its own step, if any moves."""
        moving = [(x, np.abs(t)) for x, t in zip(inputs, tangents, strict=True) if np.any(t)]
        if not moving:
            return None
        relative: float | None = getattr(self.selector, "step", None)
        if relative is None:
            # Truncation and rounding balance at the cube root. Differences of differences need longer steps.
            relative = max(map(_epsilon, [*(x for x, _ in moving), *outputs])) ** (1 / (3 + depth))
        return relative / max(float(np.max(t / np.maximum(1, np.abs(x).astype(float)))) for x, t in moving)

    def linearize(self, function: FlatFunction, inputs: Values) -> tuple[Values, Values, ValuesMap]:
        held, depth = HeldValues(), _DEPTH.get()

        def run(point: Values) -> tuple[Values, Values]:
            token = _DEPTH.set(depth + 1)
            try:
                with held.run():
                    return function(point)
            finally:
                _DEPTH.reset(token)

        outputs, aux = run(inputs)

        def push(tangents: Values) -> Values:
            # A power of two rescales exactly, and keeps the squares below in range.
            unit = 2.0 ** (math.frexp(max(float(np.max(np.abs(t), initial=0)) for t in tangents))[1] - 1)
            tangents = [np.asarray(t, np.promote_types(t.dtype, float)) / unit for t in tangents]
            step = self._step(inputs, outputs, tangents, depth)
            if step is None:
                return [None] * len(outputs)
            pairs = list(zip(inputs, tangents, strict=True))
            above, below = ([np.asarray(x + h * t, x.dtype) for x, t in pairs] for h in (step, -step))
            # Rounding changed the step, so measure the one that was taken.
            taken = sum(np.vdot(t, a - b).real.item() for t, a, b in zip(tangents, above, below, strict=True))
            length = taken / sum(np.vdot(t, t).real.item() for t in tangents) if taken else 2 * step
            return [
                np.asarray((a - b) / np.float64(length) * unit, a.dtype)
                for a, b in zip(run(above)[0], run(below)[0], strict=True)
            ]

        return outputs, aux, push
