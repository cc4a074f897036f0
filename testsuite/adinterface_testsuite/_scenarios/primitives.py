"""The family `primitives`: the cases of the table, packed so that few programs are compiled."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from adinterface._core.traced import TracedArray, scope_of
from adinterface._libraries import Array
from adinterface_testsuite._scenario import Scenario
from adinterface_testsuite._scenarios.family import Family
from adinterface_testsuite._table import TABLE, Case


@dataclass(frozen=True, eq=False, kw_only=True)
class Pack(Scenario):
    """Independent cases in one function, which `PackTrial` judges one by one.

    `x` is an anchor and each case's varied arguments, and the one constant has the other arguments. `f`
    returns a list of the anchor and the results that have a derivative, and a list of the others as aux.
    """

    cases: tuple[Case, ...]

    @classmethod
    def of(cls, name: str, cases: Sequence[Case]) -> Pack:
        def f(x: Any, fixed: Any) -> tuple[list[Array], list[Array]]:
            anchor, varied = x
            smooth: list[Array] = [anchor]
            others: list[Array] = []
            for case, own, rest in zip(cases, varied, fixed, strict=True):
                # A primitive of ordinary arrays alone would never reach the backend.
                args = [scope_of(anchor).adopt(arg) if type(anchor) is TracedArray else arg for arg in rest]
                for position, arg in zip(case.varied, own, strict=True):
                    args.insert(position, arg)
                y = case(*args)
                (smooth if own and y.dtype.kind in "fc" else others).append(y)
            return smooth, others

        # Cases may share an array, which in x would be a tie.
        varied = [[case.args[i].copy() for i in case.varied] for case in cases]
        fixed = [[arg for i, arg in enumerate(case.args) if i not in case.varied] for case in cases]
        x = np.ones(1), varied
        return cls(name, f, x, (fixed,), family="primitives", has_aux=True, cases=tuple(cases))


@Family
def _primitives(add: Family) -> None:
    for name, is_elementwise in ("each elementwise one", True), ("each other one", False):
        rows = [row for row in TABLE.values() if (row.section == "Elementwise") == is_elementwise]
        add.scenario(Pack.of(name, [row.cases[0] for row in rows]))
    for row in TABLE.values():
        add.scenario(Pack.of(row.name, row.cases))
