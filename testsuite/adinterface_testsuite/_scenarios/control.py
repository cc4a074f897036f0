"""Loops, branches, batches and checkpoints. A backend that maps only primitives runs them all."""

from __future__ import annotations

from typing import Any

import numpy as np

import adinterface as ad
from adinterface_testsuite._scenarios.family import Family


def _power(x: Any) -> Any:
    return np.sum(ad.scan(lambda product, _: (product * x, None), x, length=2)[0])


def _root_or_square(x: Any) -> Any:
    return ad.cond(x[0] > 0, np.sqrt, np.square, x[0]) + ad.cond(x[1] > 0, np.sqrt, np.square, x[1])


def _filtered(p: Any, series: Any, **options: bool) -> Any:
    def step(state: Any, item: Any) -> Any:
        mean = np.tanh(p["A"] @ state["mean"] + item)
        return {"mean": mean, "total": state["total"] + mean @ mean}, mean[0]

    last, firsts = ad.scan(step, {"mean": p["start"], "total": 0.0}, series, **options)
    return last["total"] + firsts @ np.arange(len(series))


def _filled(table: Any) -> Any:
    def step(table: Any, i: Any) -> Any:
        table[i] += np.sin(table[i - 1]) * table[i, 0]
        return table, None

    return np.sum(ad.scan(step, table, np.arange(1, len(table)))[0] ** 2)


def _doubled_past_three(x: Any) -> Any:
    return ad.while_loop(lambda u: u < 3, lambda u: 2 * u + x * x, x)


@Family
def _control_flow(add: Family) -> None:
    add("scan of a closure", _power, np.array([2.0, -1.0]), gradient=np.array([12.0, 3.0]))
    add("branch not taken", _root_or_square, np.array([4.0, -3.0]), gradient=np.array([0.25, -6.0]))
    model, series = {"A": add.normal(2, 2), "start": add.normal(2)}, add.normal(5, 2)
    add("scan of a structure", _filtered, model, series)
    add("checkpointed scan", lambda p, xs: _filtered(p, xs, reverse=True, checkpoint=True), model, series)
    add("counted loop that writes", _filled, add.normal(3, 2))
    # Three steps give 8 x + 7 x**2.
    add("while loop", _doubled_past_three, 0.5, gradient=15.0)
    add(
        "lanes that end apart",
        lambda x: np.sum(ad.vmap(_doubled_past_three)(x)),
        np.array([0.5, 4.0]),
        gradient=np.array([15.0, 1.0]),
    )
    add(
        "vmap",
        lambda x, w: np.sum(ad.vmap(lambda row, w: np.sin(w @ row), (1, None))(x, w)),
        add.normal(2, 3),
        add.normal(2, 2),
    )
    add("checkpoint", lambda x: np.sum(ad.checkpoint(lambda y: np.sin(x * y))(x**2)), add.normal(3))
