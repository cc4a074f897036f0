"""Kinds of scientific kernel that `jax.jit` compiles well: plain NumPy, prepared, beside a port to JAX."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import adinterface as ad
from benchmarks.figures import Figure, ratio
from benchmarks.timing import Step, race

jax.config.update("jax_enable_x64", True)

Array = Any
_GROUP = "Scientific kernels, prepared on AutoNumPy"


class Kernel(NamedTuple):
    """`f(x, *constants)` as a NumPy user writes it, and `port` as a JAX user does."""

    f: Callable[..., Array]
    port: Callable[..., Array]
    x: Array
    constants: tuple[Array, ...] = ()
    is_hvp: bool = False


def rod(cells: int = 4000, steps: int = 400) -> Kernel:
    """Heat along a rod, updated in place."""

    def f(u: Array) -> Array:
        for _ in range(steps):
            u[1:-1] += 0.25 * (u[:-2] - 2 * u[1:-1] + u[2:])
        return np.sum(u * u)

    def port(u: Array) -> Array:
        u = jax.lax.fori_loop(0, steps, lambda _, u: u.at[1:-1].add(0.25 * (u[:-2] - 2 * u[1:-1] + u[2:])), u)
        return jnp.sum(u * u)

    return Kernel(f, port, np.random.default_rng(0).random(cells))


def cube(cells: int = 30, steps: int = 50) -> Kernel:
    """Heat in a cube, passed between two arrays."""
    low, mid, high = slice(None, -2), slice(1, -1), slice(2, None)

    def spread(u: Array) -> Array:
        centre = u[mid, mid, mid]
        x = u[high, mid, mid] - 2 * centre + u[low, mid, mid]
        y = u[mid, high, mid] - 2 * centre + u[mid, low, mid]
        z = u[mid, mid, high] - 2 * centre + u[mid, mid, low]
        return centre + 0.1 * x + 0.12 * y + 0.08 * z

    def f(u: Array) -> Array:
        v = u.copy()
        for _ in range(steps):
            v[mid, mid, mid] = spread(u)
            u[mid, mid, mid] = spread(v)
        return np.sum(u * u)

    def port(u: Array) -> Array:
        def step(_: Array, pair: tuple[Array, Array]) -> tuple[Array, Array]:
            v = pair[1].at[mid, mid, mid].set(spread(pair[0]))
            return pair[0].at[mid, mid, mid].set(spread(v)), v

        return jnp.sum(jax.lax.fori_loop(0, steps, step, (u, u))[0] ** 2)

    return Kernel(f, port, np.random.default_rng(0).random((cells,) * 3))


def covariance(columns: int = 300, rows: int = 600) -> Kernel:
    """One triangle, a row at a time. JAX has no slice that grows, so it masks whole rows."""

    def f(data: Array) -> Array:
        data -= np.mean(data, axis=0)
        c = np.zeros_like(data, shape=(columns, columns))
        for i in range(columns):
            c[i, : i + 1] = data[:, i] @ data[:, : i + 1] / (rows - 1)
            c[:i, i] = c[i, :i]
        return np.sum(c * c)

    def port(data: Array) -> Array:
        data -= jnp.mean(data, axis=0)

        def step(i: Array, c: Array) -> Array:
            row = jnp.where(jnp.arange(columns) <= i, data[:, i] @ data / (rows - 1), 0)
            return c.at[i].set(row).at[:, i].set(row)

        return jnp.sum(jax.lax.fori_loop(0, columns, step, jnp.zeros((columns, columns))) ** 2)

    return Kernel(f, port, np.random.default_rng(0).random((rows, columns)))


def hopping(sites: int = 60, energies: int = 8, neighbours: int = 4, orbitals: int = 3) -> Kernel:
    """Small complex matrices carried to each site of a lattice from its neighbours."""
    rng = np.random.default_rng(0)
    near, block = rng.integers(sites, size=(sites, neighbours)), (orbitals, orbitals)
    bonds = rng.normal(size=(sites, neighbours, *block, 2)) @ np.array([1, 1j])
    turns = np.array([*itertools.product(range(energies), range(sites), range(neighbours))])

    def f(x: Array, bonds: Array) -> Array:
        green = x[0] + 1j * x[1]
        total = np.zeros_like(green)
        for e, site, k in turns:
            total[e, site] += bonds[site, k] @ green[e, near[site, k]] @ bonds[site, k].conj().T
        return np.sum(total.real**2 + total.imag**2)

    def port(x: Array, bonds: Array) -> Array:
        green, others = x[0] + 1j * x[1], jnp.asarray(near)

        def step(total: Array, turn: Array) -> tuple[Array, None]:
            e, site, k = turn
            term = bonds[site, k] @ green[e, others[site, k]] @ bonds[site, k].conj().T
            return total.at[e, site].add(term), None

        total = jax.lax.scan(step, jnp.zeros_like(green), turns)[0]
        return jnp.sum(total.real**2 + total.imag**2)

    return Kernel(f, port, rng.normal(size=(2, energies, sites, *block)), (bonds,))


def kmeans(points: int = 10000, centres: int = 50, dimensions: int = 32) -> Kernel:
    """The squared distance of each point from its nearest centre."""

    def f(means: Array, cloud: Array) -> Array:
        return ((cloud[:, None] - means) ** 2).sum(axis=-1).min(axis=1).sum()

    rng = np.random.default_rng(0)
    return Kernel(f, f, rng.random((centres, dimensions)), (rng.random((points, dimensions)),))


def kmeans_hvp(points: int = 10000) -> Kernel:
    return kmeans(points)._replace(is_hvp=True)


KERNELS: dict[str, Callable[..., Kernel]] = {
    build.__name__: build for build in (rod, cube, covariance, hopping, kmeans, kmeans_hvp)
}


def contenders(kernel: Kernel) -> dict[str, Step]:
    """The gradient or the Hessian product, by both, once they are seen to agree."""
    f, port, x, constants, is_hvp = kernel
    args = (x, np.cos(x), *constants) if is_hvp else (x, *constants)
    ours = ad.prepare(ad.hvp if is_hvp else ad.value_and_gradient, f, ad.AutoNumPy(), *args)

    def product(x: Array, direction: Array, *constants: Array) -> Array:
        return jax.jvp(lambda x: jax.grad(port)(x, *constants), [x], [direction])[1]

    theirs, placed = jax.jit(product if is_hvp else jax.value_and_grad(port)), jax.device_put(args)
    for own, other in zip(jax.tree.leaves(ours(*args)), jax.tree.leaves(theirs(*placed)), strict=True):
        np.testing.assert_allclose(own, other, rtol=1e-8, atol=1e-8)
    return {"ours": lambda: ours(*args), "jax.jit": lambda: jax.block_until_ready(theirs(*placed))}


def kernels() -> Iterator[Figure]:
    for name, build in KERNELS.items():
        times = race(contenders(build()))
        yield ratio(_GROUP, name, times["ours"], "jax.jit", times["jax.jit"], 1.0)
