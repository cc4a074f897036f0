"""The programs that are timed. Each is written once, over a `Toolkit` that every contender fills in."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

Array = Any
Parameters = dict[str, Array]


@dataclass(frozen=True)
class Toolkit:
    """The functions that the workloads use. `sum` takes an axis, and `mean` takes axes and keeps them."""

    sum: Callable[..., Array]
    mean: Callable[[Array, tuple[int, ...]], Array]
    exp: Callable[[Array], Array]
    sqrt: Callable[[Array], Array]
    tanh: Callable[[Array], Array]
    relu: Callable[[Array], Array]
    gelu: Callable[[Array], Array]
    log_softmax: Callable[[Array], Array]
    logsumexp: Callable[[Array, int], Array]
    conv: Callable[[Array, Array], Array]


@dataclass(frozen=True)
class Workload:
    """`loss(toolkit, x, *constants)` and the point at which it is timed."""

    loss: Callable[..., Array]
    x: Parameters
    constants: tuple[Array, ...] = ()

    def function(self, toolkit: Toolkit) -> Callable[..., Array]:
        loss = self.loss
        return lambda x, *constants: loss(toolkit, x, *constants)


def mlp() -> Workload:
    """A 784-32-10 network with relu and cross-entropy, on a batch of 128 in float32."""
    rng = np.random.default_rng(0)
    x = {
        "w1": rng.normal(0, 0.05, (784, 32)),
        "b1": np.zeros(32),
        "w2": rng.normal(0, 0.2, (32, 10)),
        "b2": np.zeros(10),
    }
    images, targets = rng.normal(size=(128, 784)), np.eye(10)[rng.integers(10, size=128)]

    def loss(t: Toolkit, p: Parameters, images: Array, targets: Array) -> Array:
        hidden = t.relu(images @ p["w1"] + p["b1"])
        return -t.sum(targets * t.log_softmax(hidden @ p["w2"] + p["b2"])) / len(targets)

    return Workload(loss, _single(x), (images.astype(np.float32), targets.astype(np.float32)))


def matmul() -> Workload:
    """The sum of the tanh of a 512x256 by 256x4096 product, in float64."""
    rng = np.random.default_rng(0)
    weights, data = rng.normal(0, 0.01, (512, 256)), rng.normal(0, 0.01, (256, 4096))
    return Workload(lambda t, p, data: t.sum(t.tanh(p["w"] @ data)), {"w": weights}, (data,))


def conv() -> Workload:
    """Two 3x3 convolutions, with group and batch normalisation and gelu, on 4x3x32x32 in float32."""
    rng = np.random.default_rng(0)
    x = {"w": rng.normal(0, 0.2, (32, 1)), "b": rng.normal(0, 0.2, 1)}
    for layer, (before, after) in enumerate([(3, 6), (6, 32)], 1):
        x[f"kernel{layer}"] = rng.normal(0, 0.2, (after, before, 3, 3))
        x |= {f"{name}{layer}": rng.normal(0, 0.2, after) for name in ("bias", "scale", "shift")}

    def loss(t: Toolkit, p: Parameters, images: Array) -> Array:
        def per_channel(name: str) -> Array:
            return p[name].reshape(1, -1, 1, 1)

        def standardised(h: Array, axes: tuple[int, ...]) -> Array:
            centred = h - t.mean(h, axes)
            return centred / t.sqrt(t.mean(centred * centred, axes) + 1e-5)

        h = t.conv(images, p["kernel1"]) + per_channel("bias1")
        h = standardised(h.reshape(len(h), 3, -1), (2,)).reshape(h.shape)
        h = t.gelu(h * per_channel("scale1") + per_channel("shift1"))
        h = standardised(t.conv(h, p["kernel2"]) + per_channel("bias2"), (0, 2, 3))
        h = t.gelu(h * per_channel("scale2") + per_channel("shift2"))
        prediction = t.mean(h, (2, 3)).reshape(len(h), -1) @ p["w"] + p["b"]
        return t.sum(prediction * prediction)

    return Workload(loss, _single(x), (rng.random((4, 3, 32, 32), np.float32),))


def ode() -> Workload:
    """49 Runge-Kutta steps, in a Python loop, of decay plus a 2-10-5-2 tanh network, in float64."""
    rng = np.random.default_rng(0)
    x = {"decay": rng.uniform(0, 0.3, 2)}
    for layer, (before, after) in enumerate([(2, 10), (10, 5), (5, 2)], 1):
        x |= {f"w{layer}": rng.uniform(0, 0.3, (after, before)), f"b{layer}": rng.uniform(0, 0.3, after)}

    def loss(t: Toolkit, p: Parameters, observed: Array) -> Array:
        def slope(u: Array) -> Array:
            first = t.tanh(p["w1"] @ u + p["b1"])
            return p["w3"] @ t.tanh(p["w2"] @ first + p["b2"]) + p["b3"] - p["decay"] * u

        step, u, misfit = 0.1, observed[0], 0.0
        for i in range(1, len(observed)):
            k1 = slope(u)
            k2 = slope(u + step / 2 * k1)
            k3 = slope(u + step / 2 * k2)
            k4 = slope(u + step * k3)
            u = u + step / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
            misfit = misfit + t.sum((u - observed[i]) ** 2)
        return misfit

    return Workload(loss, x, (rng.random((50, 2)),))


def rosenbrock(size: int = 1_000_000) -> Workload:
    """Rosenbrock's function of a million float64 variables."""

    def loss(t: Toolkit, p: Parameters) -> Array:
        v = p["v"]
        return t.sum(100.0 * (v[1:] - v[:-1] ** 2) ** 2 + (1 - v[:-1]) ** 2)

    return Workload(loss, {"v": np.random.default_rng(0).random(size)})


def tiny() -> Workload:
    """Rosenbrock's function of ten variables: the cost of a call."""
    return rosenbrock(10)


def mixture() -> Workload:
    """The log-likelihood of 5,000 points in 8 dimensions under 10 diagonal Gaussians, in float64."""
    rng = np.random.default_rng(0)
    x = {
        "logits": rng.normal(size=10),
        "means": rng.normal(size=(10, 8)),
        "log_scales": rng.normal(0, 0.1, (10, 8)),
    }

    def loss(t: Toolkit, p: Parameters, points: Array) -> Array:
        z = (points[:, None, :] - p["means"]) * t.exp(-p["log_scales"])
        log_weights = p["logits"] - t.logsumexp(p["logits"], 0)
        return -t.sum(t.logsumexp(log_weights - t.sum(p["log_scales"], 1) - 0.5 * t.sum(z * z, 2), 1))

    return Workload(loss, x, (rng.normal(size=(5000, 8)),))


def nbody() -> Workload:
    """The softened gravitational energy of 500 bodies in three dimensions, in float64."""
    rng = np.random.default_rng(0)

    def loss(t: Toolkit, p: Parameters, masses: Array) -> Array:
        offsets = p["positions"][:, None, :] - p["positions"][None, :, :]
        return -0.5 * t.sum(masses[:, None] * masses / t.sqrt(t.sum(offsets * offsets, 2) + 0.01))

    return Workload(loss, {"positions": rng.normal(size=(500, 3))}, (rng.uniform(0.5, 1.5, 500),))


def _single(x: Parameters) -> Parameters:
    return {name: array.astype(np.float32) for name, array in x.items()}


CORE = {build.__name__: build for build in (mlp, matmul, conv, ode, rosenbrock, tiny)}
"""The workloads that have targets."""

WORKLOADS: dict[str, Callable[[], Workload]] = {**CORE, "mixture": mixture, "nbody": nbody}
