"""The native engine on NumPy: the shared transforms, and a compiler to C."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from adinterface.extend import (
    Engine,
    Kernel,
    Operation,
    Params,
    Primitive,
    Selector,
    Staging,
    Tracer,
    Value,
    Values,
    ValuesMap,
    functions_in,
)
from adinterface_native.compile.forms import FORMS
from adinterface_native.cpu.program import program_for
from adinterface_native.cpu.toolchain import CompilerError, find_compilers
from adinterface_native.export.source import exported
from adinterface_native.graph.operations import ENTRIES, OPERATIONS
from adinterface_native.inplace import Versions

# Even with no preparation, a scan is compiled if Python would spend more seconds than this on it.
_WORTH_COMPILING = 0.3
_SECONDS_PER_STEP, _SECONDS_PER_COPIED_ELEMENT = 1.5e-6, 1e-9


def _seconds_in_python(params: Params) -> float:
    """What compiling an operation would save: the calls, and the copy that each write makes."""
    total = 0.0
    for body in functions_in(params):
        for operation, _, inner, results in body.steps:
            total += _SECONDS_PER_STEP + _seconds_in_python(inner)
            if operation.name in FORMS and FORMS[operation.name].overwrites:
                total += _SECONDS_PER_COPIED_ELEMENT * math.prod(body.specs[results[0]].shape)
    return total * int(params.get("length", 1))


class Uncompiled:
    """A staged function that runs one array operation at a time. `reason` says why it is not compiled."""

    def __init__(self, run: ValuesMap, module: Any, reason: str) -> None:
        self._run, self._module, self.reason = run, module, reason

    def __call__(self, inputs: Values) -> Values:
        with np.errstate(all="ignore"):
            return [self._module.array(value, order="C") for value in self._run(inputs)]


class NumPyBackend(Engine):
    module = np
    takes_arrays = True
    operations = frozenset(OPERATIONS)
    _has_specs = True

    def __init__(self, selector: Selector, device: str) -> None:
        super().__init__(selector, device)
        versions = Versions(self)
        vars(self).update(compute=versions.kernel, pinned=versions.lower)

    def untraced(self, primitive: Primitive) -> Kernel:
        return primitive.numpy

    def compute_operation(self, operation: Operation, args: Values, params: Params) -> Values:
        if operation.name != "scan" or _seconds_in_python(params) < _WORTH_COMPILING:
            return operation.default(args, params)
        arrays, derived = [*map(np.asarray, args)], params["body"].derived
        key = NumPyBackend, *(value for name, value in params.items() if name != "body")
        if key not in derived:
            derived[key] = self.compile(lambda values: self.operate(operation, values, params), arrays)
        results: Values = derived[key](arrays)
        return results

    def constant(self, array: Any) -> Value:
        return array if type(array) is np.ndarray and array.dtype.isnative else self.asarray(array)

    def _entries(self, product: Value, positions: Any, outputs: Values) -> Any:
        if type(product) is not Tracer or not isinstance(trace := product.trace, Staging):
            return None
        return trace.operate(ENTRIES, [product, *filter(trace.owns, outputs)], {"positions": positions})[0]

    def compile(self, function: ValuesMap, examples: Values) -> ValuesMap:
        staged = self.stage(function, examples)
        try:
            find_compilers()
            program = program_for(staged, examples)
        except CompilerError as error:
            return Uncompiled(staged.on(None), np, str(error))
        vars(program).update(staged=staged, to_c=exported)  # For `ad.export_c`.
        return program
