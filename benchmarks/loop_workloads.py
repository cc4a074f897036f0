"""Programs that are mostly loops. Each builder takes a size, and gives a `Program` that returns one number.

Those in `SCANS` also take a scan and an array module: `kalman(100)` is a plain Python loop,
`kalman(100, ad.scan)` is traced once, and `kalman(100, jax.lax.scan, jax.numpy)` is JAX's own.
Those in `IRREGULAR` are plain NumPy.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Array = Any
Scan = Callable[[Callable[[Any, Any], tuple[Any, Any]], Any, Array], tuple[Any, Any]]


class Program(NamedTuple):
    """`f(x, *constants)`, and where it is timed."""

    f: Callable[..., Array]
    x: Any
    constants: tuple[Array, ...] = ()


def plain(step: Callable[[Any, Any], tuple[Any, Any]], state: Any, xs: Array) -> tuple[Any, None]:
    """A `for` loop that collects nothing."""
    for row in xs:
        state = step(state, row)[0]
    return state, None


def kalman(steps: int = 5000, scan: Scan = plain, xp: Any = np) -> Program:
    """The deviance of a linear Gaussian model with four hidden and two observed numbers."""
    rng = np.random.default_rng(0)
    model = {
        "dynamics": 0.9 * np.eye(4) + 0.03 * rng.normal(size=(4, 4)),
        "sensor": rng.normal(size=(2, 4)),
        "log_variances": np.zeros(2),
    }

    def deviance(model: dict[str, Array], series: Array) -> Array:
        F, H = model["dynamics"], model["sensor"]
        drift, jitter = xp.exp(model["log_variances"][0]), xp.exp(model["log_variances"][1])

        def assimilate(belief: Any, observed: Array) -> tuple[Any, None]:
            m, P, so_far = belief
            m = F @ m
            P = F @ P @ F.T + drift * np.eye(4)
            spread = H @ P @ H.T + jitter * np.eye(2)
            miss = observed - H @ m
            K = xp.linalg.solve(spread, H @ P).T
            so_far = so_far + xp.linalg.slogdet(spread)[1] + miss @ xp.linalg.solve(spread, miss)
            return (m + K @ miss, P - K @ spread @ K.T, so_far), None

        (_, _, total), _ = scan(assimilate, (np.zeros(4), np.eye(4), np.float64(0)), series)
        return total

    return Program(deviance, model, (rng.normal(size=(steps, 2)),))


def wave(steps: int = 2000, scan: Scan = plain, xp: Any = np) -> Program:
    """The energy of a membrane of 100 by 100 cells, shaken at its centre, in the speed at each cell."""
    centre = np.zeros((100, 100))
    centre[50, 50] = 1

    def energy(speed: Array, forces: Array) -> Array:
        def leapfrog(heights: Any, force: Array) -> tuple[Any, None]:
            old, u = heights
            edged = xp.pad(u, 1)
            laplacian = edged[2:, 1:-1] + edged[:-2, 1:-1] + edged[1:-1, 2:] + edged[1:-1, :-2] - 4 * u
            return (u, 2 * u - old + speed**2 * laplacian + force * centre), None

        (_, last), _ = scan(leapfrog, (0 * speed, 0 * speed), forces)
        return xp.sum(last**2)

    speed = 0.4 + 0.1 * np.random.default_rng(0).random(centre.shape)
    return Program(energy, speed, (np.sin(np.arange(steps) / 5),))


def predators(steps: int = 500, scan: Scan = plain, xp: Any = np) -> Program:
    """The misfit of the Lotka-Volterra equations, solved by the classical Runge-Kutta method."""
    dt = 0.02

    def misfit(rates: Array, census: Array) -> Array:
        def growth(n: Array) -> Array:
            return xp.stack([n[0] * (rates[0] - rates[1] * n[1]), n[1] * (rates[3] * n[0] - rates[2])])

        def advance(carried: Any, counted: Array) -> tuple[Any, None]:
            n, so_far = carried
            k1 = growth(n)
            k2 = growth(n + dt / 2 * k1)
            k3 = growth(n + dt / 2 * k2)
            k4 = growth(n + dt * k3)
            n = n + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
            return (n, so_far + xp.sum((n - counted) ** 2)), None

        (_, total), _ = scan(advance, (np.ones(2), np.float64(0)), census)
        return total

    return Program(misfit, np.array([1.5, 1.0, 3.0, 1.0]), (np.random.default_rng(0).random((steps, 2)),))


def gated(steps: int = 1000, scan: Scan = plain, xp: Any = np) -> Program:
    """A gated recurrent cell of 32 units, on 16 sequences of 8 features."""
    rng = np.random.default_rng(0)
    weights = {"input": rng.normal(size=(8, 64)) / 3, "recurrent": rng.normal(size=(32, 64)) / 8}

    def size_of_memory(weights: dict[str, Array], sequences: Array) -> Array:
        def cell(memory: Array, features: Array) -> tuple[Array, None]:
            drive = features @ weights["input"] + memory @ weights["recurrent"]
            return memory + (xp.tanh(drive[:, :32]) - memory) / (1 + xp.exp(-drive[:, 32:])), None

        last, _ = scan(cell, np.zeros((16, 32)), sequences)
        return xp.sum(last**2)

    return Program(size_of_memory, weights, (rng.normal(size=(steps, 16, 8)),))


def substitution(size: int = 1000) -> Program:
    """A triangular solve by hand, whose slices grow at each turn."""

    def squared_norm(lower: Array, right: Array) -> Array:
        solution = np.zeros_like(lower[0])
        for row in range(size):
            solution[row] = (right[row] - lower[row, :row] @ solution[:row]) / lower[row, row]
        return np.sum(solution * solution)

    lower = np.eye(size) + np.random.default_rng(0).random((size, size)) / size
    return Program(squared_norm, lower, (np.ones(size),))


def relaxation(size: int = 40) -> Program:
    """Four Gauss-Seidel sweeps over a square grid, element by element. It writes into its argument."""

    def squared_norm(grid: Array) -> Array:
        for _ in range(4):
            for i in range(1, size - 1):
                for j in range(1, size - 1):
                    grid[i, j] = (grid[i - 1, j] + grid[i + 1, j] + grid[i, j - 1] + grid[i, j + 1]) / 4
        return np.sum(grid * grid)

    return Program(squared_norm, np.random.default_rng(0).random((size, size)))


def assembly(size: int = 400) -> Program:
    """The stiffness matrix of a ring of springs, filled four elements at a time through index arrays."""

    def squared_norm(springs: Array, joints: Array) -> Array:
        matrix = np.zeros_like(springs, shape=(size, size))
        for spring, pair in zip(springs, joints, strict=True):
            matrix[np.ix_(pair, pair)] += spring * np.array([[1.0, -1.0], [-1.0, 1.0]])
        return np.sum(matrix * matrix)

    nodes = np.arange(size)
    return Program(squared_norm, np.linspace(1, 2, size), (np.stack([nodes, (nodes + 7) % size], 1),))


def newton(size: int = 50) -> Program:
    """The roots of some cubics, by a `while` whose number of turns depends on values."""

    def squared_norm(levels: Array) -> Array:
        roots = np.ones_like(levels)
        while np.max(np.abs(roots**3 + roots - levels)) > 1e-12:
            roots = roots - (roots**3 + roots - levels) / (3 * roots**2 + 1)
        return np.sum(roots * roots)

    return Program(squared_norm, np.linspace(1, 9, size))


SCANS = {build.__name__: build for build in (kalman, wave, predators, gated)}
IRREGULAR = {build.__name__: build for build in (substitution, relaxation, assembly, newton)}
