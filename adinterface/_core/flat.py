"""The shared batching rules and the operations' pullbacks, for an engine that holds values and not arrays."""

from __future__ import annotations

from collections.abc import Sequence

from adinterface._core import transforms
from adinterface._core.backend import Backend, Values, ValuesMap
from adinterface._core.scope import isolated
from adinterface._ir.operation import Operation
from adinterface._ir.primitive import Params, Primitive


def batch_values(
    backend: Backend, operation: Primitive | Operation, args: Values, batched: Sequence[bool], params: Params
) -> Values:
    """The results for a batch: each has a new first axis, as the `batched` arguments have."""
    scope = backend._ambient
    with isolated():
        return scope.values(transforms.batch_step(operation, scope.arrays(args), batched, params))


def linearise_values(
    backend: Backend, operation: Operation, args: Values, wanted: Sequence[int], params: Params
) -> tuple[Values, ValuesMap]:
    """`Operation.linearise`. A cotangent may be `None` for zero, both given and returned."""
    scope = backend._ambient
    with isolated():
        results, pull = operation.linearise(scope.arrays(args), wanted, params)

    def pull_values(cotangents: Values) -> Values:
        with isolated():
            return scope.values(pull(scope.arrays(cotangents)))

    return scope.values(results), pull_values


def pull_values(
    backend: Backend,
    operation: Operation,
    args: Values,
    wanted: Sequence[int],
    cotangents: Values,
    params: Params,
) -> Values:
    """`Operation.pull`."""
    scope = backend._ambient
    with isolated():
        return scope.values(operation.pull(scope.arrays(args), wanted, scope.arrays(cotangents), params))


def push_values(
    backend: Backend, operation: Operation, args: Values, tangents: Values, params: Params
) -> Values:
    """`Operation.push`."""
    scope = backend._ambient
    with isolated():
        return scope.values(operation.push(scope.arrays(args), scope.arrays(tangents), params))
