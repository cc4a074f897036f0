"""Scenarios at the edges: unused elements, hidden ties, squares of roots, narrow sums and extreme numbers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from adinterface_testsuite._scenario import Scenario
from adinterface_testsuite._scenarios.family import Family
from scipy import linalg, special


@dataclass(frozen=True, eq=False, kw_only=True)
class Hazard(Scenario):
    """A point where the chain rule breaks down. Each element of the gradient must be right or not finite."""


def _pair_energy(x: Any) -> Any:
    distances = np.sqrt(np.sum((x[:, None] - x[None]) ** 2, axis=-1))
    return np.sum(1 / distances[np.triu_indices(len(x), 1)])


def _leading_part(a: Any) -> Any:
    u, s, vh = np.linalg.svd(a)
    return np.sum(s[0] * np.outer(u[:, 0], vh[0]) * np.arange(9).reshape(3, 3))


def _exponential(a: Any, weights: Any) -> Any:
    w, v = np.linalg.eigh((a + a.T) / 2)
    return np.sum(weights * ((v * np.exp(w)) @ v.T))


@Family
def _edges(add: Family) -> None:
    def fixed(name: str, f: Callable[..., Any], x: Any, *constants: Any, **known: Any) -> None:
        """A scenario that stays at its point, where differences may fail."""
        given = {key: lambda *_, value=value: np.array(value, float) for key, value in known.items()}
        add(name, f, x, *constants, other=(x, constants), smooth="hessian" in known, **given)

    def hazard(name: str, f: Callable[..., Any], x: Any, *constants: Any, gradient: Any) -> None:
        add.scenario(Hazard(name, f, x, constants, family=add.name, gradient=gradient, smooth=False))

    three, zeros, eye = np.array([-1.0, 0, 4]), np.zeros(2), np.eye(2)
    fixed("branch not taken", lambda x: np.sum(np.where(x > 0, np.sqrt(x), 0)), three, gradient=[0, 0, 0.25])
    fixed(
        "square of a norm", lambda x: np.linalg.norm(x) ** 2 + x[0], zeros, gradient=[1, 0], hessian=2 * eye
    )
    fixed(
        "power spectrum", lambda x: np.sum(np.abs(np.fft.fft(x)) ** 2), zeros, gradient=zeros, hessian=4 * eye
    )

    add("distances of pairs", _pair_energy, add.normal(4, 2))
    add("missing datum", lambda w: np.nanmean((w * np.arange(1, 4) - [1, np.nan, 2]) ** 2), 2.0)
    fixed(
        "unused row",
        lambda x: np.stack([np.sum(3 * x), np.sum(np.sqrt(x))])[0],
        np.abs(three),
        gradient=[3] * 3,
    )
    add("leading triplet", _leading_part, np.diag([3.0, 0, 0]), other=(np.diag([2.0, 0, 0]), ()))

    hazard("square of a root", lambda x: np.sum(np.sqrt(x) ** 2), zeros, gradient=np.ones(2))
    q, weights = np.linalg.qr(add.normal(3, 3))[0], add.definite(3)
    tied = (q * [1, 1, 2]) @ q.T
    hazard("hidden tie", _exponential, tied, weights, gradient=linalg.expm_frechet(tied, weights)[1])
    fixed("values at a tie", lambda a: np.sum(np.linalg.svdvals(a) ** 2), tied, gradient=2 * tied)

    for dtype, rows in ("float16", 5000), ("float32", 200_000):
        data = np.full((rows, 2), 0.1, dtype)
        fixed(
            f"long sum in {dtype}",
            lambda b, data: np.sum(data * b),
            np.ones(2, dtype),
            data,
            gradient=[rows / 10] * 2,
        )

    tiny = np.full(2, 1e-24, np.float32)
    fixed("arctan2 near the origin", lambda x: np.arctan2(x[0], x[1]), tiny, gradient=[5e23, -5e23])
    fixed("tanh far out", np.tanh, np.array(21.0), gradient=4 * np.exp(-42))
    fixed("sigmoid near 1", special.expit, np.array(42.0), gradient=np.exp(-42))
    fixed("betaln far out", lambda a: special.betaln(a, 1), np.array(1e15), gradient=-1e-15)
    fixed(
        "rel_entr of a tiny ratio",
        lambda x: special.rel_entr(x, np.float32(1e30)),
        tiny[0],
        gradient=1 - 54 * np.log(10),
    )
    slope, base = 2**2.5 * np.log(2), np.array([0.0, 2.0])
    fixed(
        "powers of zero", lambda y: np.sum(base**y), np.array(2.5), gradient=slope, hessian=slope * np.log(2)
    )
    fixed(
        "sign of a zero remainder", lambda x: np.where(np.signbit(x % 2), -x, x), np.array(-2.0), gradient=1
    )
