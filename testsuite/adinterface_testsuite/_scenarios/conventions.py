"""Scenarios at kinks, equal elements, singular points and large arguments, where frameworks disagree."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from adinterface import ops
from adinterface_testsuite._scenarios.family import Family


@Family
def _conventions(add: Family) -> None:
    def fixed(name: str, f: Callable[[Any], Any], x: list[float], gradient: list[float]) -> None:
        add(
            name, lambda x: np.sum(f(x)), np.array(x, float), gradient=np.array(gradient, float), smooth=False
        )

    fixed("stable softplus at 0", lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))), [0], [0.5])
    fixed("max of equals", lambda x: np.max(x, axis=0), [1, 1, 0], [0.5, 0.5, 0])
    fixed("min of equals", np.min, [2, 1, 1, 1], [0, 1 / 3, 1 / 3, 1 / 3])
    fixed("abs at 0", np.abs, [-1, 0, 1], [-1, 0, 1])
    fixed("maximum at 0", lambda x: np.maximum(x, 0), [-1, 0, 1], [0, 0.5, 1])
    fixed("minimum of equals", lambda x: np.minimum(x[0], x[1]), [2, 2], [0.5, 0.5])
    fixed("clip at its ends", lambda x: np.clip(x, 0, 1), [0, 0.5, 1, 2], [0.5, 1, 0.5, 0])
    fixed("relu at 0", ops.relu, [-1, 0, 1], [0, 0, 1])
    fixed("stable sort", lambda x: np.sort(x) * [1, 2, 3, 4], [1, 0, 1, 0], [3, 1, 4, 2])
    fixed("norm at 0", lambda x: np.linalg.norm(x) ** 2, [0, 0], [0, 0])
    fixed("std of a constant", np.std, [2, 2], [0, 0])
    fixed("hypot at 0", lambda x: np.hypot(x[0], x[1]), [0, 0], [0, 0])
    fixed("powers at 0", lambda x: [5.0, 4.0, 3.0] * x ** np.arange(3.0), [0], [4])
    fixed("sigmoid far out", ops.sigmoid, [-1000, 0, 1000], [0, 0.25, 0])
    fixed("softplus far out", ops.softplus, [-1000, 1000], [0, 1])
    fixed("logsumexp of -inf", ops.logsumexp, [-np.inf, 0], [0, 1])
    fixed("pool of equals", lambda x: ops.max_pool(x[None, None], 2), [1, 1, 0, 2], [0.5, 0.5, 0, 1])
    add("prod with a zero", np.prod, np.array([4.0, 0.0, 5.0]), gradient=np.array([0.0, 20.0, 0.0]))
    add("variance", np.var, np.array([1.0, 3.0]), gradient=np.array([-1.0, 1.0]))
    add("where broadcasts", lambda x: np.sum(np.where([True, False, True], x, 0)), 1.5, gradient=2.0)
    add("list index", lambda x: np.sum(x[[1, 1]] * [2.0, 5.0]), np.ones(2), gradient=np.array([0.0, 7.0]))
    add("negative step", lambda x: x[::-1][0], np.ones(3), gradient=np.array([0.0, 0.0, 1.0]))
