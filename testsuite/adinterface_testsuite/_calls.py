"""One operator at one point: the function and arguments to call it with, and the judgement of its result."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import adinterface as ad
from adinterface_testsuite import _comparison
from adinterface_testsuite._comparison import Tolerance
from adinterface_testsuite._coordinates import is_array
from adinterface_testsuite._differences import BadScenario, Estimate
from adinterface_testsuite._operators import PARTS, Operator
from adinterface_testsuite._placement import Place, Subject
from adinterface_testsuite._reference import Reference, blaming_the_scenario


@dataclass
class Problem:
    """An operator applied to a scenario at one point, on one backend.

    An operator that needs one real number gets the inner product of the result with `weights`, which are one
    more constant.
    """

    operator: Operator
    reference: Reference
    subject: Subject
    has_aux: bool = False

    def __post_init__(self) -> None:
        r, tangent = self.reference, self.operator.tangent
        is_weighted = self.operator.name in ("gradient", "hvp", "hessian") and not r.is_scalar
        self.weights = [[np.asarray(leaf) for leaf in r.ys.split(r.dy)]] if is_weighted else []
        self.plain_f = _function(r, is_weighted, self.has_aux)
        self.f = self.subject.place.accepting(self.plain_f)
        self._originals = {"x": r.x}
        if tangent is not None:
            self._originals["tangent"] = r.xs.tangent(r.dx) if tangent == "x" else r.ys.tangent(r.dy)
        for number, constant in enumerate([*r.constants, *self.weights]):
            self._originals[f"constants[{number}]"] = constant

    def arguments(self) -> Any:
        """Fresh copies. An array that is both in `x` and a constant stays one array."""
        return self.subject.place.put(list(self._originals.values()))

    def solve(self, out: Any = None) -> Any:
        """Call the operator, and `judge` the result."""
        arguments, call = self.arguments(), self.operator.function
        result = call(self.f, self.subject.selector, *arguments, has_aux=self.has_aux, out=out)
        return self.judge(result, arguments)

    def prepare(self, selector: Any, arguments: list[Any]) -> Any:
        return ad.prepare(self.operator.function, self.f, selector, *arguments, has_aux=self.has_aux)

    def right(self, name: str) -> Estimate:
        answers = self.reference.answers
        if name not in answers:
            with blaming_the_scenario():
                if name == "aux":
                    right = Estimate(self.reference.run(self.plain_f, *self.weights)[1])
                else:
                    right = PARTS[name].right(self.reference)
                    if not all(np.isfinite(leaf).all() for leaf in ad.tree.leaves(right.values)):
                        raise BadScenario(f"its right {name} is not finite")
            answers[name] = right
        return answers[name]

    def tolerance(self, name: str) -> Tolerance:
        reference = self.reference
        return Tolerance.of(reference.epsilon, _order(name), self.subject.is_exact)._replace(
            error=self.right(name).error, fallback=float(np.max(np.abs(reference.values), initial=0))
        )

    def judge(self, result: Any, arguments: list[Any], up_to_order: int = 2) -> Any:
        """The last part of a result. Raises `Mismatch` unless all are right and the arguments unchanged."""
        parts, place = self.operator.name_parts(result, self.has_aux), self.subject.place
        for (name, original), argument in zip(self._originals.items(), arguments, strict=True):
            _comparison.require_unchanged(name, argument, original)
        # What is computed from a Python number comes back as one.
        has_numbers = any(type(leaf) in (float, complex) for leaf in self.reference.xs.leaves)
        for name, actual in parts.items():
            if _order(name) > up_to_order:
                continue
            right, label = self.right(name).values, "value" if name == "loss" else name
            _comparison.compare(label, actual, right, self.tolerance(name), allows_numbers=has_numbers)
            if name in PARTS and PARTS[name].is_like_x:
                _comparison.require_like_x(label, actual, right, place)
            elif name != "aux" and (place == Place() or all(map(is_array, self.reference.xs.leaves))):
                _comparison.require_place(label, actual, right, place)
            if _order(name):
                _comparison.require_own_memory(label, actual, arguments)
        return parts[self.operator.parts[-1]]


def _order(name: str) -> int:
    return 0 if name == "aux" else PARTS[name].order


def _function(reference: Reference, is_weighted: bool, has_aux: bool) -> Callable[..., Any]:
    scenario, ys = reference.scenario, reference.ys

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


def inner_product(leaf: Any, weights: Any) -> Any:
    return np.sum(np.real(leaf * np.conj(weights)) if weights.dtype.kind == "c" else leaf * weights)
