"""A recorder that can work out what its symbols are at one point."""

from __future__ import annotations

import collections
from typing import Any

import numpy as np

from adinterface._core.backend import Value
from adinterface._core.scope import isolated, known
from adinterface._core.selectors import Selector
from adinterface._core.traced import TracedArray, scope_of
from adinterface._ir.operation import Operation
from adinterface._ir.recorder import RECORDER, Recorder, Variable, position_of
from adinterface._libraries import NUMPY, Array, convert

# Smaller results are all kept. Of the others, those that were used last are, up to so many bytes at first.
_LARGE, _FIRST_BUDGET = 2**12, 2**25


def in_numpy(leaf: Any) -> Array | None:
    """A number or an array of any kind as a NumPy array, if its values can be read."""
    if type(leaf) is not TracedArray:
        return convert(leaf, NUMPY, None)
    found = known(leaf)
    return None if found is None else scope_of(leaf).backend.to_numpy(found)


class Evaluating(Recorder):
    """Nothing is computed until it is asked for."""

    def __init__(self, selector: Selector) -> None:
        super().__init__(selector, "cpu")
        self.engine = RECORDER.engine
        self._given: dict[Variable, Any] = {}
        self._results: dict[object, Any] = {}
        self._large: collections.OrderedDict[Variable, int] = collections.OrderedDict()
        self._dropped: set[Variable] = set()
        self._room = _FIRST_BUDGET

    def given(self, variable: Variable, example: Any) -> None:
        """Say what an input is at this point: an array, a number or another variable."""
        self._given[variable] = example

    def forget(self) -> None:
        """Let go of the examples, and of all that was computed from them."""
        self._given.clear()
        self._results.clear()
        self._large.clear()
        self._dropped.clear()

    def _keep(self, variable: Variable, result: Array) -> None:
        """Store a primitive's result. A loop that tests large arrays must not keep those of every turn."""
        self._results[variable] = result
        if result.nbytes < _LARGE:
            return
        # Each result that had to be computed again buys room, which bounds the work that is repeated.
        self._room += result.nbytes if variable in self._dropped else -result.nbytes
        self._large[variable] = result.nbytes
        while self._room < 0 and len(self._large) > 1:
            oldest, size = self._large.popitem(last=False)
            self._room += size
            self._dropped.add(oldest)
            del self._results[oldest]

    def _known(self, value: Value) -> Array | None:
        if type(value) is not Variable:
            return value
        if value.operation is not None:
            if value in self._large:
                self._large.move_to_end(value)
            return self._results.get(value)
        if value.args:
            results = self._results.get(value.args[0])
            return None if results is None else results[position_of(value)]
        example = self._given.get(value, value.origin)
        if type(example) is Variable:
            return self.computed(example)
        if example is not None and type(example) is not np.ndarray:
            example = self._given[value] = in_numpy(example)
        return example

    def computed(self, value: Value) -> Array | None:
        """A value at this point, or `None` if it depends on the parameter of a body."""
        pending = [value]
        with isolated(), np.errstate(all="ignore"):
            while pending:
                if self._known(pending[-1]) is not None:
                    pending.pop()
                    continue
                if not pending[-1].args:
                    return None
                application = pending[-1] if pending[-1].operation else pending[-1].args[0]
                args = [self._known(arg) for arg in application.args]
                missing = [arg for arg, found in zip(application.args, args, strict=True) if found is None]
                operation, params = application.operation, application.params
                if missing:
                    pending += missing
                elif isinstance(operation, Operation):
                    self._results[application] = list(map(np.asarray, operation.default(args, params)))
                else:
                    self._keep(application, np.asarray(operation.numpy(*args, **params)))
        return self._known(value)
