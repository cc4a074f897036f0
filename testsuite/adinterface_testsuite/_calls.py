"""One operator at one point: the function and arguments to call it with, and the judgement of its result."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import adinterface as ad
from adinterface_testsuite import _comparison
from adinterface_testsuite._comparison import Tolerance
from adinterface_testsuite._coordinates import is_array
from adinterface_testsuite._differences import BadScenario, Estimate
from adinterface_testsuite._operators import PARTS, Operator
from adinterface_testsuite._placement import Place
from adinterface_testsuite._reference import Reference, blaming_the_scenario


class Problem:
    """An operator applied to a scenario at one point.

    An operator that needs one real number gets the inner product of the result with weights, which are one
    more constant.
    """

    def __init__(self, operator: Operator, reference: Reference, is_exact: bool) -> None:
        self.operator, self.reference, self._is_exact = operator, reference, is_exact
        r = reference
        self._is_weighted = operator.needs_loss and not r.is_scalar
        self._weights = [[np.asarray(leaf) for leaf in r.ys.split(r.dy)]] if self._is_weighted else []
        self._originals = {"x": r.x}
        if operator.tangent is not None:
            self._originals["tangent"] = r.xs.tangent(r.dx) if operator.tangent == "x" else r.ys.tangent(r.dy)
        for number, constant in enumerate([*r.constants, *self._weights]):
            self._originals[f"constants[{number}]"] = constant
        self._right: dict[str, Estimate] = {}

    def plain_function(self, has_aux: bool) -> Callable[..., Any]:
        scenario, ys, is_weighted = self.reference.scenario, self.reference.ys, self._is_weighted

        def f(x: Any, *constants: Any) -> Any:
            result = scenario.f(x, *(constants[:-1] if is_weighted else constants))
            y, own = result if scenario.has_aux else (result, None)
            leaves = ys.leaves_of(y) if is_weighted or has_aux else []
            if is_weighted:
                terms = [inner_product(*pair) for pair in zip(leaves, constants[-1], strict=True)]
                y = sum(terms[1:], terms[0])
            if not has_aux:
                return y
            # The root has an infinite slope, which spoils any derivative that aux takes part in.
            total = np.sum(np.abs(leaves[0]))
            return y, {"own": own, "total": total, "root": np.sqrt(0 * total), "count": 3}

        return f

    def function(self, place: Place, has_aux: bool) -> Callable[..., Any]:
        f = self.plain_function(has_aux)
        return f if place == Place() else ad.portable(f)

    def arguments(self, place: Place) -> list[Any]:
        """Fresh copies. An array that is both in `x` and a constant stays one array."""
        arguments: list[Any] = place.put(list(self._originals.values()))
        return arguments

    def right(self, name: str) -> Estimate:
        if name not in self._right:
            with blaming_the_scenario():
                if name == "aux":
                    right = Estimate(self.reference.run(self.plain_function(True), *self._weights)[1])
                else:
                    right = PARTS[name].right(self.reference)
                    if not all(np.isfinite(leaf).all() for leaf in ad.tree.leaves(right.values)):
                        raise BadScenario(f"its right {name} is not finite")
            self._right[name] = right
        return self._right[name]

    def tolerance(self, name: str) -> Tolerance:
        reference = self.reference
        order = PARTS[name].order if name in PARTS else 0
        return Tolerance.of(reference.epsilon, order, self._is_exact)._replace(
            error=self.right(name).error, fallback=float(np.max(np.abs(reference.values), initial=0))
        )

    def judge(self, parts: dict[str, Any], arguments: list[Any], place: Place) -> None:
        """Raise `Mismatch` unless the parts are right and the arguments unchanged."""
        for (name, original), argument in zip(self._originals.items(), arguments, strict=True):
            _comparison.require_unchanged(name, argument, original)
        # What is computed from a Python number comes back as one.
        has_numbers = any(type(leaf) in (float, complex) for leaf in self.reference.xs.leaves)
        for name, actual in parts.items():
            right, label = self.right(name).values, "value" if name == "loss" else name
            _comparison.compare(label, actual, right, self.tolerance(name), allows_numbers=has_numbers)
            if name in PARTS and PARTS[name].is_like_x:
                _comparison.require_like_x(label, actual, right, place)
            elif name != "aux" and (place == Place() or all(map(is_array, self.reference.xs.leaves))):
                _comparison.require_place(label, actual, right, place)
            if name in PARTS and PARTS[name].order:
                _comparison.require_own_memory(label, actual, arguments)


def inner_product(leaf: Any, weights: Any) -> Any:
    return np.sum(np.real(leaf * np.conj(weights)) if weights.dtype.kind == "c" else leaf * weights)
