"""Operators on several CPU devices. It runs in a process of its own, since JAX counts its devices once."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import adinterface as ad
from adinterface.scipy import special

jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_enable_x64", True)
JAX, X, W = ad.AutoJAX(), np.linspace(0.2, 1.7, 4), np.array(0.7)
EXPLICIT = jax.make_mesh((2,), ("i",), (AxisType.Explicit,))
AUTO = jax.make_mesh((2,), ("i",), (AxisType.Auto,))
cube = ad.custom_rule(lambda x: np.asarray(x) ** 3, lambda x, y, dy: 3 * np.asarray(x) ** 2 * np.asarray(dy))
scaled = ad.differentiate_with(lambda w, x: np.sum(np.sin(w * x)), ad.AutoNumPy())


def summed(x):
    return ad.scan(lambda total, row: (total + row**3, None), 0.0, x)[0]


def doubled(x):
    return ad.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, s[1] + np.sum(x**3)), (0, 0.0))[1] / 2


SLOPES = {
    "raw": (lambda x: jnp.sum(x**3), 3 * X**2),
    "portable": (ad.portable(lambda x: np.sum(np.tanh(x) * np.ones(x.shape))), np.cosh(X) ** -2),
    "j0": (ad.portable(lambda x: np.sum(special.j0(x))), -scipy.special.j1(X)),
    "custom_rule": (lambda x: jnp.sum(cube(x)), 3 * X**2),
    "neighbours": (ad.portable(lambda x: np.sum(np.cumsum(x)[1:])), [3, 3, 2, 1]),
    "scan": (ad.portable(summed), 3 * X**2),
    "while_loop": (ad.portable(doubled), 3 * X**2),
    "cond": (ad.portable(lambda x: ad.cond(np.sum(x) > 0, lambda: np.sum(x**3), lambda: 1.0)), 3 * X**2),
}


def in_shard_map(function, mesh=AUTO, out=P("i")):  # noqa: B008
    return jax.jit(jax.shard_map(function, mesh=mesh, in_specs=P("i"), out_specs=out))(placed(mesh))


def placed(mesh):
    return jax.device_put(X, NamedSharding(mesh, P("i")))


def explicitly(function):
    x = placed(EXPLICIT)
    with jax.set_mesh(EXPLICIT):
        result = function(x)
    assert result.sharding.spec[0] == "i"
    return result


def cases():
    for name, (f, slope) in SLOPES.items():
        if name != "neighbours":
            yield f"{name} in shard_map", lambda f=f: in_shard_map(lambda x: ad.gradient(f, JAX, x)), slope
        yield f"{name}, explicit", lambda f=f: explicitly(lambda x: ad.gradient(f, JAX, x)), slope
    raw, j0 = SLOPES["raw"][0], SLOPES["j0"][0]
    yield "j0, no mesh set", lambda: ad.gradient(j0, JAX, placed(EXPLICIT)), -scipy.special.j1(X)
    yield "j0 alone", lambda: explicitly(ad.portable(special.j0)), scipy.special.j0(X)
    yield "j0, jit", lambda: explicitly(jax.jit(lambda x: ad.gradient(j0, JAX, x))), -scipy.special.j1(X)
    yield "prepared", lambda: explicitly(ad.prepare(ad.gradient, j0, JAX)), -scipy.special.j1(X)
    for way in in_shard_map, explicitly:
        yield (
            f"hvp, {way.__name__}",
            lambda way=way: way(lambda x: ad.hvp(raw, JAX, x, jnp.ones(x.shape))),
            6 * X,
        )
        yield (
            f"pullback, {way.__name__}",
            lambda way=way: way(lambda x: ad.pullback(jnp.sin, JAX, x, np.ones(x.shape))),
            np.cos(X),
        )
        yield (
            f"hessian, {way.__name__}",
            lambda way=way: way(lambda x: x * ad.hessian(raw, JAX, x).sum(0)),
            6 * X**2,
        )
    # The parameter is the same on every device, so JAX adds up their gradients.
    for name, f in {"raw": lambda w, x: jnp.sum(jnp.sin(w * x)), "differentiate_with": scaled}.items():
        total = jax.shard_map(
            lambda w, x, f=f: ad.gradient(f, JAX, w, x), mesh=AUTO, in_specs=(P(), P("i")), out_specs=P()
        )
        yield f"{name} on data", lambda total=total: jax.jit(total)(W, X), np.sum(X * np.cos(W * X))


for name, compute, expected in cases():
    if not sys.argv[1:] or any(word in name for word in sys.argv[1:]):
        try:
            np.testing.assert_allclose(compute(), expected, rtol=1e-9)
        except Exception as error:
            print(f"{name}: {type(error).__name__}: {str(error)[:300]}")
print("done on", jax.device_count(), "devices")
