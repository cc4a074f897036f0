"""The gradient of a finite-element solve in its conductivities, beside the solve alone."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

import adinterface as ad
from adinterface.scipy import sparse
from benchmarks.figures import Figure, ratio
from benchmarks.timing import race

_SIDE = 100


def _heat(sp: Any) -> Any:
    """The total temperature of a square that is heated evenly and kept cold around its edge."""
    cells = np.arange(_SIDE**2).reshape(_SIDE, _SIDE)
    one = np.concatenate([cells[1:].ravel(), cells[:, 1:].ravel()])
    other = np.concatenate([cells[:-1].ravel(), cells[:, :-1].ravel()])
    edge = np.concatenate([cells[0], cells[-1], cells[:, 0], cells[:, -1]])
    positions = np.concatenate([one, other, one, other, edge]), np.concatenate([one, other, other, one, edge])

    def f(conductivity: Any) -> Any:
        faces = (conductivity[one] + conductivity[other]) / 2
        values = np.concatenate([faces, faces, -faces, -faces, 2 * conductivity[edge]])
        return np.sum(sp.linalg.spsolve(sp.csc_array((values, positions)), np.ones(cells.size)))

    return f


def poisson() -> Iterator[Figure]:
    # The points alternate, since a prepared solve keeps its factors while the matrix stays the same.
    points = 1 + np.random.default_rng(0).random((2, _SIDE**2))
    plain, gradient = _heat(scipy.sparse), ad.prepare(ad.gradient, _heat(sparse), ad.AutoNumPy(), points[0])
    # The temperature is inversely proportional to the conductivities.
    np.testing.assert_allclose(gradient(points[1]) @ points[1], -plain(points[1]), rtol=1e-9)
    ours, theirs = itertools.cycle(points), itertools.cycle(points)
    times = race({"ours": lambda: gradient(next(ours)), "SciPy": lambda: plain(next(theirs))})
    yield ratio("A sparse solve", "Poisson, gradient", times["ours"], "SciPy's value", times["SciPy"], 1.5)
