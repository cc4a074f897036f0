"""A body of raw code as a recorded function of one step, which the operations of control flow can take."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from adinterface.extend import Backend, Function, Operation, Spec, Step, Value, Values

Arrays = Sequence[Any]


class _Raw(Operation):
    """`raw(*args, function=, specs=)`, where `function` is JAX code that closes over no tracer."""

    name = "raw"

    def abstract(self, args: Sequence[Spec], params: Mapping[str, Any]) -> Sequence[Spec]:
        return list(params["specs"])

    def default(self, args: Arrays, params: Mapping[str, Any]) -> Arrays:
        return list(map(np.asarray, params["function"](*args)))

    def _vjp(self, args: Arrays, wanted: Sequence[int], params: Mapping[str, Any]) -> Any:
        count = len(args)

        def pull(cotangents: Arrays) -> Arrays:
            given = [j for j, dy in enumerate(cotangents) if dy is not None]

            def backward(*values: Value) -> Values:
                def forward(*varied: Value) -> Values:
                    placed = dict(zip(wanted, varied, strict=True))
                    results = params["function"](*(placed.get(i, values[i]) for i in range(count)))
                    return [results[j] for j in given]

                return list(jax.vjp(forward, *(values[i] for i in wanted))[1](list(values[count:])))

            specs = tuple(Spec(args[i].shape, args[i].dtype) for i in wanted)
            return self(*args, *(cotangents[j] for j in given), function=backward, specs=specs)

        return self(*args, **params), pull

    def _vmap(self, args: Arrays, batched: Sequence[bool], params: Mapping[str, Any]) -> Arrays:
        size = next(arg.shape[0] for arg, flag in zip(args, batched, strict=True) if flag)
        function = jax.vmap(params["function"], tuple(0 if flag else None for flag in batched))
        return self(
            *args, function=function, specs=tuple(Spec((size, *s.shape), s.dtype) for s in params["specs"])
        )


RAW = _Raw()


def raw_kernel(backend: Backend, operation: Operation, *args: Value, function: Any, specs: Any) -> Values:
    return list(function(*args))


def stage(
    backend: Backend, body: Callable[..., Values], specs: Sequence[Any], weak: Sequence[bool]
) -> tuple[Function, Values]:
    """`Backend._stage`."""
    examples = [
        jax.ShapeDtypeStruct(spec.shape, spec.dtype, weak_type=flag)
        for spec, flag in zip(specs, weak, strict=True)
    ]
    closed = jax.make_jaxpr(lambda *args: list(body(*args)))(*examples)
    jaxpr, captured, count = closed.jaxpr, [backend.asarray(value) for value in closed.consts], len(specs)
    inputs, results = (
        [Spec(aval.shape, backend.dtype(aval)) for aval in avals]
        for avals in ([*closed.in_avals, *captured], closed.out_avals)
    )
    params = {
        "function": lambda *args: jax.core.eval_jaxpr(jaxpr, args[count:], *args[:count]),
        "specs": tuple(results),
    }
    outputs = tuple(range(len(inputs), len(inputs) + len(results)))
    steps = [Step(RAW, tuple(range(len(inputs))), params, outputs)] if results else []
    return Function(len(inputs), [*inputs, *results], {}, steps, outputs), captured
