"""Programs that index: a sparse Jacobian of gathered rows, a table of whole powers, and nearest centres."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

import adinterface as ad
from benchmarks.figures import Figure, ratio
from benchmarks.kernels import kmeans
from benchmarks.timing import race, seconds

_GROUP, _NATIVE = "Gathered rows and tables, prepared on AutoNumPy", ad.AutoNumPy()


def _misfit(camera: Any, point: Any, weight: Any, seen: Any) -> Any:
    """Where a camera with a distorting lens shows a point, less where it was seen: 15 unknowns."""
    angle = np.sqrt(np.sum(camera[..., :3] ** 2, axis=-1, keepdims=True))
    axis, offset = camera[..., :3] / angle, point - camera[..., 3:6]
    along = axis * np.sum(axis * offset, axis=-1, keepdims=True)
    turned = along + (offset - along) * np.cos(angle) + np.cross(axis, offset) * np.sin(angle)
    image = turned[..., :2] / turned[..., 2:]
    radius = np.sum(image**2, axis=-1, keepdims=True)
    scale = camera[..., 6:7] * (1 + radius * (camera[..., 9:10] + radius * camera[..., 10:]))
    return weight[..., None] * (image * scale + camera[..., 7:9] - seen)


def _bundle(x: Any, camera: Any, point: Any, seen: Any) -> Any:
    return _misfit(x[0][camera], x[1][point], x[2], seen)


def _blocks(x: Any, camera: Any, point: Any, seen: Any) -> Any:
    def block(unknowns: Any, seen: Any) -> Any:
        return ad.jacobian(lambda own: _misfit(own[0], own[1], own[2], seen), _NATIVE, unknowns)

    return ad.vmap(block)((x[0][camera], x[1][point], x[2]), seen)


def _scene(count: int) -> tuple[Any, ...]:
    rng, cameras, points = np.random.default_rng(0), 50, count // 4
    x = rng.normal(size=(cameras, 11)), rng.normal(size=(points, 3)), rng.normal(size=count)
    return x, rng.integers(cameras, size=count), rng.integers(points, size=count), rng.normal(size=(count, 2))


def gathers(timed: int = 32_000, prepared: int = 200_000) -> Iterator[Figure]:
    args, sparse = _scene(timed), functools.partial(ad.prepare, ad.jacobian, _bundle, ad.AutoSparse(_NATIVE))
    steps = {"sparse": sparse(*args), "blocks": ad.prepare(ad.evaluate, _blocks, _NATIVE, *args)}
    times = race({name: functools.partial(step, *args) for name, step in steps.items()}, same_threads=True)
    name = f"sparse Jacobian of {timed:,} observations"
    yield ratio(_GROUP, name, times["sparse"], "vmap(jacobian)", times["blocks"], 2)
    taken = seconds(functools.partial(sparse, *_scene(prepared)))
    yield Figure(_GROUP, f"seconds to prepare it for {prepared:,}", taken, 6)

    t, c = np.linspace(-1, 1, timed), np.cos(np.arange(128))
    forms = {
        "table": lambda t: np.sum(np.sum(c * t[:, None] ** np.arange(128), axis=1) ** 2),
        "polyval": lambda t: np.sum(np.polyval(c[::-1], t) ** 2),
    }
    steps = {name: ad.prepare(ad.gradient, f, _NATIVE, t) for name, f in forms.items()}
    times = race({name: functools.partial(step, t) for name, step in steps.items()}, same_threads=True)
    name = "a polynomial by a table of 128 powers"
    yield ratio(_GROUP, name, times["table"], "polyval", times["polyval"], None)

    f, _, centres, (cloud,), _ = kmeans(timed // 4, 100)
    steps = {op.__name__: ad.prepare(op, f, _NATIVE, centres, cloud) for op in (ad.gradient, ad.evaluate)}
    times = race(
        {name: functools.partial(step, centres, cloud) for name, step in steps.items()}, same_threads=True
    )
    name = "the gradient of the distances from the nearest of 100 centres"
    yield ratio(_GROUP, name, times["gradient"], "the value", times["evaluate"], None)
