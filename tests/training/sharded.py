"""Run by test_distributed.py, since JAX counts its devices once in a process."""

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import adinterface as ad
from adinterface.training import Adam, TrainState, apply_gradients, train_step

jax.config.update("jax_num_cpu_devices", 2)
mesh = jax.make_mesh((2,), ("d",), (AxisType.Auto,), devices=jax.devices("cpu"))
rng = np.random.default_rng(0)
params = {"w": rng.normal(size=(3, 4)).astype(np.float32), "b": np.zeros(4, np.float32)}
data = rng.normal(size=(8, 3)).astype(np.float32)


def spread(array, *axes):
    return jax.device_put(array, NamedSharding(mesh, PartitionSpec(*axes)))


def loss(p, data):
    runs.append(1)
    return ((data @ p["w"] + p["b"] - 1) ** 2).mean()


def objective(model, p, state, data):
    return loss(p, data), state, None


def check(found, expected):
    for name, array in found.items():
        assert array.sharding == sharded[name].sharding, (name, array.sharding)
        np.testing.assert_allclose(array, expected[name], rtol=1e-4, atol=1e-6)


runs = []
sharded, batch = {"w": spread(params["w"], None, "d"), "b": spread(params["b"])}, spread(data, "d")
error = (data @ params["w"] + params["b"] - 1) / 16
gradient = {"w": data.T @ error, "b": error.sum(0)}
single = TrainState.create(None, params, None, Adam(0.1))
check(
    apply_gradients(TrainState.create(None, sharded, None, Adam(0.1)), gradient).params,
    apply_gradients(single, gradient).params,
)
for _ in range(5):
    single = train_step(objective, ad.AutoAutograd(), single, data)[2]
for style in ad.raw, ad.portable:
    check(ad.gradient(style(loss), ad.AutoJAX(), sharded, batch), gradient)
    check(ad.prepare(ad.gradient, style(loss), ad.AutoJAX(), sharded, batch)(sharded, batch), gradient)
    ts, runs = TrainState.create(None, sharded, None, Adam(0.1)), []
    ts = train_step(style(objective), ad.AutoJAX(), ts, batch)[2]
    runs.clear()
    for _ in range(4):
        ts = train_step(style(objective), ad.AutoJAX(), ts, batch)[2]
    check(ts.params, single.params)
    assert not runs, runs
print("sharded on", len(ts.params["w"].sharding.device_set), "devices")
