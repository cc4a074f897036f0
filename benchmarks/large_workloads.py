"""Twelve programs that would fill a GPU. `shrink` cuts their sizes down, for a CPU.

Each takes its functions from a namespace `xp`: the array API, and a few more that `benchmarks.large` adds.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.workloads import Array, Parameters, Workload

LARGE: dict[str, Callable[[int], Workload]] = {}


class _Data:
    """Seeded arrays of one dtype."""

    def __init__(self, dtype: Any = np.float32) -> None:
        self.rng, self.dtype = np.random.default_rng(0), dtype

    def normal(self, *shape: int, deviation: float = 1) -> Array:
        return deviation * self.rng.standard_normal(shape, self.dtype)

    def uniform(self, low: float, high: float, *shape: int) -> Array:
        return low + (high - low) * self.rng.random(shape, self.dtype)

    def weights(self, inputs: int, outputs: int) -> Array:
        return self.normal(inputs, outputs, deviation=inputs**-0.5)


def _listed(workload: Callable[[int], Workload]) -> Callable[[int], Workload]:
    LARGE[workload.__name__] = workload
    return workload


@_listed
def dense(shrink: int) -> Workload:
    """A classifier of 1,024 features with two hidden layers of 4,096, on 4,096 examples."""
    data, count, features, width = _Data(), 4096 // shrink, 1024 // shrink, 4096 // shrink
    x = {"last": data.weights(width, 16)}
    for layer, inputs in enumerate((features, width)):
        x |= {f"weight{layer}": data.weights(inputs, width), f"bias{layer}": data.normal(width)}

    def loss(xp: Any, p: Parameters, hidden: Array, one_hot: Array) -> Array:
        for layer in range(2):
            hidden = xp.gelu(hidden @ p[f"weight{layer}"] + p[f"bias{layer}"])
        return -xp.sum(one_hot * xp.log_softmax(hidden @ p["last"])) / count

    one_hot = data.rng.integers(16, size=(count, 1)) == np.arange(16)
    return Workload(loss, x, (data.normal(count, features), one_hot.astype(np.float32)))


@_listed
def transformer(shrink: int) -> Workload:
    """A language model of four blocks, 512 wide with eight heads, on 16 texts of 512 tokens."""
    data, texts, length = _Data(), max(16 // shrink, 2), 512 // shrink
    width, heads, vocabulary = max(512 // shrink, 32), 8, 4096 // shrink
    x = {"table": data.normal(vocabulary, width, deviation=0.05)}
    for block in range(4):
        x[f"attend{block}"], x[f"mix{block}"] = data.weights(width, 3 * width), data.weights(width, width)
        x[f"widen{block}"], x[f"narrow{block}"] = (
            data.weights(width, 4 * width),
            data.weights(4 * width, width),
        )

    def loss(xp: Any, p: Parameters, tokens: Array, following: Array, causal: Array) -> Array:
        def normalised(a: Array) -> Array:
            centred = a - xp.mean(a, axis=-1, keepdims=True)
            return centred / xp.sqrt(xp.mean(centred * centred, axis=-1, keepdims=True) + 1e-5)

        stream = p["table"][tokens]
        for block in range(4):
            packed = (normalised(stream) @ p[f"attend{block}"]).reshape(texts, length, 3, heads, -1)
            packed = xp.permute_dims(packed, (2, 0, 3, 1, 4))
            scores = packed[0] @ packed[1].mT * (width // heads) ** -0.5 + causal
            attended = xp.permute_dims(xp.softmax(scores) @ packed[2], (0, 2, 1, 3))
            stream = stream + attended.reshape(texts, length, width) @ p[f"mix{block}"]
            stream = stream + xp.gelu(normalised(stream) @ p[f"widen{block}"]) @ p[f"narrow{block}"]
        scores = xp.log_softmax(normalised(stream) @ p["table"].T)
        return -xp.mean(xp.take_along_axis(scores, following, axis=-1))

    tokens, following = data.rng.integers(vocabulary, size=(2, texts, length))
    causal = np.where(np.tri(length, dtype=bool), np.float32(0), np.float32(-1e9))
    return Workload(loss, x, (tokens, following[..., None].copy(), causal))


@_listed
def convnet(shrink: int) -> Workload:
    """Three layers of 3 by 3 filters, each normalised over a batch of 128 images of 64 by 64."""
    data, count, side = _Data(), max(128 // shrink, 2), 64 // min(shrink, 2)
    channels = [3, *(full // min(shrink, 4) for full in (64, 128, 128))]
    x = {f"filters{i}": data.normal(channels[i + 1], channels[i], 3, 3, deviation=0.1) for i in range(3)}

    def loss(xp: Any, p: Parameters, maps: Array, wanted: Array) -> Array:
        for layer in range(3):
            maps = xp.conv(maps, p[f"filters{layer}"])
            centred = maps - xp.mean(maps, axis=(0, 2, 3), keepdims=True)
            variance = xp.mean(centred * centred, axis=(0, 2, 3), keepdims=True)
            maps = xp.gelu(centred / xp.sqrt(variance + 1e-5))
        return xp.sum((xp.mean(maps, axis=(2, 3)) - wanted) ** 2)

    return Workload(loss, x, (data.normal(count, 3, side, side), data.normal(count, channels[-1])))


@_listed
def valley(shrink: int) -> Workload:
    """Rosenbrock's function in 50 million dimensions, in float64."""

    def loss(xp: Any, p: Parameters) -> Array:
        before, after = p["point"][:-1], p["point"][1:]
        return xp.sum(100.0 * (after - before**2) ** 2 + (1 - before) ** 2)

    return Workload(loss, {"point": _Data(np.float64).uniform(0, 1, 50_000_000 // shrink**2)})


@_listed
def bodies(shrink: int) -> Workload:
    """The potential of 16,384 masses, over all pairs."""
    data, count = _Data(), 16384 // shrink

    def loss(xp: Any, p: Parameters, mass: Array) -> Array:
        apart = p["place"][:, None, :] - p["place"][None, :, :]
        distance = xp.sqrt(xp.sum(apart * apart, axis=2) + 0.01)
        return -0.5 * xp.sum(mass[:, None] * mass / distance)

    return Workload(loss, {"place": data.normal(count, 3)}, (data.uniform(0.5, 1.5, count),))


@_listed
def mixture(shrink: int) -> Workload:
    """A mixture of 32 diagonal Gaussians in 16 dimensions, on a million samples."""
    data = _Data()

    def loss(xp: Any, p: Parameters, samples: Array) -> Array:
        scaled = (samples[:, None, :] - p["centre"]) * xp.exp(-p["log_width"])
        prior = p["log_share"] - xp.sum(p["log_width"], axis=1)
        return -xp.mean(xp.logsumexp(prior - 0.5 * xp.sum(scaled * scaled, axis=2)))

    x = {"log_share": data.normal(32), "centre": data.normal(32, 16)}
    x["log_width"] = data.normal(32, 16, deviation=0.1)
    return Workload(loss, x, (data.normal(1_000_000 // shrink**2, 16),))


@_listed
def waves(shrink: int) -> Workload:
    """The wave equation on a periodic grid of 1,024 by 1,024, for 500 steps, as a function of its speeds."""
    side = 1024 // shrink

    def loss(xp: Any, p: Parameters, pulse: Array) -> Array:
        def leap(pair: tuple[Array, Array], _: None) -> tuple[Any, None]:
            earlier, now = pair
            vertical = xp.roll(now, 1, axis=0) + xp.roll(now, -1, axis=0)
            neighbours = vertical + xp.roll(now, 1, axis=1) + xp.roll(now, -1, axis=1)
            return (now, 2 * now - earlier + p["speed"] * (neighbours - 4 * now)), None

        (_, last), _ = xp.scan(leap, (pulse, pulse), None, 500)
        return xp.sum(last**2)

    profile = np.exp(-np.square(np.linspace(-8, 8, side, dtype=np.float32)))
    return Workload(loss, {"speed": _Data().uniform(0.1, 0.3, side, side)}, (profile[:, None] * profile,))


@_listed
def recurrent(shrink: int) -> Workload:
    """A cell of 512 units with one gate, over 128 sequences of 256 steps."""
    data, width = _Data(), 512 // shrink

    def loss(xp: Any, p: Parameters, sequences: Array, first: Array) -> Array:
        def cell(hidden: Array, given: Array) -> tuple[Array, None]:
            opening = xp.sigmoid(hidden @ p["gate"] + given)
            return hidden + opening * (xp.tanh(hidden @ p["proposal"] + given) - hidden), None

        return xp.mean(xp.scan(cell, first, sequences, 256)[0] ** 2)

    x = {name: data.weights(width, width) for name in ("gate", "proposal")}
    return Workload(loss, x, (data.normal(256, 128, width), data.normal(128, width)))


@_listed
def ensemble(shrink: int) -> Workload:
    """200,000 Lotka-Volterra systems, each with its own rates, for 400 steps of the midpoint rule."""
    data, count = _Data(), 200_000 // shrink**2

    def loss(xp: Any, p: Parameters, first: Array) -> Array:
        def rates(prey: Array, hunters: Array) -> tuple[Array, Array]:
            return p["birth"] * prey - prey * hunters, prey * hunters - p["death"] * hunters

        def midpoint(pair: tuple[Array, ...], _: None) -> tuple[Any, None]:
            half = [now + 0.005 * rate for now, rate in zip(pair, rates(*pair), strict=True)]
            return tuple(now + 0.01 * rate for now, rate in zip(pair, rates(*half), strict=True)), None

        (prey, _), _ = xp.scan(midpoint, (first, first), None, 400)
        return xp.mean(prey**2)

    x = {name: data.uniform(0.8, 1.6, count) for name in ("birth", "death")}
    return Workload(loss, x, (np.ones(count, np.float32),))


@_listed
def process(shrink: int) -> Workload:
    """The marginal likelihood of a Gaussian process on 4,096 sites, in float64."""
    data, count = _Data(np.float64), 4096 // shrink

    def loss(xp: Any, p: Parameters, sites: Array, observed: Array, identity: Array) -> Array:
        scaled = sites * xp.exp(p["log_scale"])
        covariance = xp.exp(-0.5 * xp.sum((scaled[:, None] - scaled[None]) ** 2, axis=2))
        lower = xp.linalg.cholesky(covariance + xp.exp(p["log_noise"]) * identity)
        return 0.5 * xp.sum(xp.solve_lower(lower, observed) ** 2) + xp.sum(xp.log(xp.linalg.diagonal(lower)))

    x = {"log_scale": data.normal(4, deviation=0.1), "log_noise": data.normal(1, deviation=0.1)}
    return Workload(loss, x, (data.normal(count, 4), data.normal(count, 1), np.eye(count)))


@_listed
def springs(shrink: int) -> Workload:
    """A million points, each tied to eight others that index arrays name."""
    data, count = _Data(), 1_000_000 // shrink**2

    def loss(xp: Any, p: Parameters, heads: Array, tails: Array) -> Array:
        apart = p["place"][heads] - p["place"][tails]
        return xp.sum((xp.sqrt(xp.sum(apart * apart, axis=1)) - 1) ** 2)

    heads = np.arange(8 * count) // 8
    tails = (heads + data.rng.integers(1, min(count, 1000), len(heads))) % count
    return Workload(loss, {"place": data.normal(count, 3)}, (heads, tails))


@_listed
def optics(shrink: int) -> Workload:
    """The misfit of an image behind a lens, as a function of 2,048 by 2,048 phases, in complex64."""
    data, side = _Data(), 2048 // shrink

    def loss(xp: Any, p: Parameters, lens: Array, image: Array) -> Array:
        light = xp.fft.ifftn(xp.fft.fftn(xp.exp(1j * p["phase"])) * lens)
        return xp.mean((xp.real(light) ** 2 + xp.imag(light) ** 2 - image) ** 2)

    phase, glass, amplitude = (data.normal(side, side) for _ in range(3))
    return Workload(loss, {"phase": phase}, (np.exp(1j * glass), amplitude**2))
