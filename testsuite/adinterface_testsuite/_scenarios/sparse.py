"""Functions with sparse derivatives. Their Jacobians and Hessians are also taken through `AutoSparse`."""

from __future__ import annotations

from typing import Any

import numpy as np

import adinterface as ad
from adinterface_testsuite._scenarios.family import Family


def _bordered(x: Any) -> Any:
    """A full row and a full column, which take pushforwards and pullbacks together."""
    return np.append(x[0] * np.sin(x[1:]), x @ x)


def _springs(x: Any, ends: Any) -> Any:
    return np.sum(np.cosh(x[ends] - x[: len(ends)]))


def _assembled(p: Any, nodes: Any) -> Any:
    forces = np.zeros_like(p["u"])
    np.add.at(forces, nodes, p["k"] * np.diff(p["u"]) ** 3)
    return {"forces": forces, "first": p["k"][0] ** 2}


def _swept(x: Any) -> Any:
    def step(y: Any, i: Any) -> Any:
        y[i] = y[i] * np.cos(x[i + 1])
        return y, None

    return ad.scan(step, x, np.arange(len(x) - 1))[0]


@Family
def _sparse(add: Family) -> None:
    add("bordered", _bordered, add.normal(8))
    add("springs between indices", _springs, add.normal(6), np.array([3, 5, 0, 4]))
    add("assembled structure", _assembled, {"u": add.normal(4), "k": add.positive(3)}, np.array([0, 2, 2]))
    add("counted loop", _swept, add.normal(4))
    # The operator is prepared where the slopes are zero, and the other side is chosen.
    add(
        "prepared at zeros",
        lambda x, c: c * np.where(x > 0, np.roll(x, 1) ** 2, x**3),
        add.positive(4),
        add.normal(4),
        other=(np.zeros(4), (np.zeros(4),)),
    )
