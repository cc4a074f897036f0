"""The short way to a prepared gradient of raw code, on a backend that has no compiler.

Everything that a call would decide is decided once here, so that little is left but the framework's work.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from adinterface._call.arguments import Argument
from adinterface._call.attachment import claim
from adinterface._call.outputs import Output
from adinterface._call.running import run
from adinterface._call.styles import forced_style
from adinterface._core.backend import Backend, Values
from adinterface._core.scope import Scope
from adinterface._jit.recorded import Target
from adinterface._jit.task import Task
from adinterface._libraries import Array, like_of
from adinterface._operators.reverse import gradient, value_and_gradient
from adinterface._pytree.parameters import Parameters, is_numeric_array

Direct: TypeAlias = Callable[[Sequence[Any], Sequence[Any]], Any]
"""Maps what a guard found, and the constants, to the result; or to `None` if a call must go the usual way."""

_SETTINGS = frozenset({type(None), bool, int, str})


def _applies(task: Task, backend: Backend, x: Parameters, constants: Sequence[Any]) -> bool:
    """Whether it is a gradient in reverse mode, and all the arrays are the framework's."""
    if task.op not in (gradient, value_and_gradient) or forced_style(task.f)[1] == "portable":
        return False
    if not backend.offers("gradient") or getattr(backend.selector, "mode", None) == "forward":
        return False
    others = (leaf for slot, leaf in zip(x.slots, x.flat.leaves, strict=True) if slot is None)
    if not x.leaves or x.flat.modules or not _SETTINGS.issuperset(map(type, others)):
        return False
    arrays = list(x.leaves)
    for flat in map(Argument, constants):
        if flat.is_whole or flat.modules:
            return False
        arrays += filter(is_numeric_array, flat.leaves)
    return all(backend.owns(array) and like_of(array).device == backend.device for array in arrays)


def direct_gradient(task: Task, target: Target, args: Sequence[Any]) -> Direct | None:
    """The short way for arguments with the signature of `args`, if there is one."""
    (backend, _, like), x = target, Parameters.of(args[0])
    if not _applies(task, backend, x, args[1:]):
        return None
    x.release()
    f, count = forced_style(task.f)[0], len(x.leaves)
    is_dense, with_value = count == len(x.slots), task.op is value_and_gradient
    build, build_gradient = (x.flat.build, x.flat.build_derivative) if is_dense else (x.replace, x.derivative)

    def direct(inputs: Sequence[Any], constants: Sequence[Any]) -> Any:
        for array in inputs[count:]:
            if backend.owns(array) and backend.asarray(array) is not array:
                return None
        aux: list[Output] = []
        attachment = claim(task.f, backend)

        def function(values: Values) -> Array:
            with Scope(backend, "raw", like, differentiates=True) as scope:
                y = run(f, (build(values), *constants), scope)
                if task.has_aux:
                    if not isinstance(y, tuple | list) or len(y) != 2:
                        return None
                    aux.append(Output(y[1], "aux", scope, differentiated=False))
                    y = y[0]
            if attachment is not None and backend.owns(y):
                attachment.inspect(backend, [y, *(aux[0].extras if aux else ())], values)
            return None if scope.checks else y

        with contextlib.nullcontext() if attachment is None else backend._attached(attachment):
            found = backend.gradient(function, inputs[:count])
        if found is None:
            return None
        y, result = found[0], build_gradient(found[1])
        if not aux:
            return (y, result) if with_value else result
        keeps = attachment is not None and attachment.keeps
        extras = [like.make(value if keeps else backend.to_array(value)) for value in aux[0].extras]
        extra = aux[0].flat.build(aux[0].leaves_with(extras))
        return ((y, extra), result) if with_value else (result, extra)

    return direct
