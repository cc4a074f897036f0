"""The part of a JAX type that we do not track: its explicit sharding, and its axes inside `shard_map`."""

from __future__ import annotations

from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec

from adinterface.extend import Array, Spec, Values


def _has_mesh(value: Array) -> bool:
    return isinstance(value, jax.Array) and not jax.typeof(value).sharding.mesh.empty


def _axes(value: Array) -> frozenset[Any]:
    """The axes of `shard_map` along which a value differs from device to device."""
    return frozenset(jax.typeof(value).manual_axis_type.varying if isinstance(value, jax.Array) else ())


def _varying(value: Array, axes: frozenset[Any]) -> Array:
    missing = tuple(sorted(axes - _axes(value), key=str))
    return jax.lax.pcast(value, missing, to="varying") if missing else value


def _resharded(value: Array, home: Array, spec: Any) -> Array:
    """A value on the mesh of `home`, which only an array outside any trace knows in full."""
    if not jax.typeof(home).sharding.mesh.explicit_axes:
        return value
    if isinstance(home, jax.core.Tracer) or isinstance(value, jax.core.Tracer):
        sharding = NamedSharding(jax.typeof(home).sharding.mesh, spec)
        return value if jax.typeof(value).sharding == sharding else jax.sharding.reshard(value, sharding)
    return jax.device_put(value, NamedSharding(home.sharding.mesh, spec))


def typed_like(value: Array, like: Array) -> Array:
    """A value with the type of another of its shape, which JAX asks of a derivative or a loop's state."""
    if value is None or not _has_mesh(like):
        return value
    return _resharded(_varying(value, _axes(like)), like, jax.typeof(like).sharding.spec)


def on_mesh_of(value: Array, others: Values) -> Array:
    """A value that has no mesh, such as a constant, whole on each device of the mesh that others have."""
    home = None if _has_mesh(value) else next(filter(_has_mesh, others), None)
    return value if home is None else _resharded(value, home, PartitionSpec(*[None] * value.ndim))


def varying_alike(values: Values, others: Values = ()) -> list[Array]:
    """The values, each marked as differing between devices wherever any of them, or of `others`, does."""
    axes = frozenset().union(*map(_axes, (*values, *others)))
    return [_varying(value, axes) for value in values] if axes else list(values)


def gathered(value: Array, axes: int | None = None) -> Array:
    """A value that each device holds whole, along all its axes or as many as are given."""
    if not _has_mesh(value) or not any((spec := tuple(jax.typeof(value).sharding.spec))[:axes]):
        return value
    return _resharded(value, value, PartitionSpec(*[None] * len(spec[:axes]), *spec[len(spec[:axes]) :]))


def result_type(spec: Spec, args: Values) -> Any:
    """The type of a result of a step whose arguments, of these types, are gathered and vary alike."""
    home = next((arg for arg in args if not arg.sharding.mesh.empty), None)
    if home is None:
        return jax.core.ShapedArray(*spec)
    sharding = NamedSharding(home.sharding.mesh, PartitionSpec(*[None] * len(spec.shape)))
    return home.update(shape=spec.shape, dtype=spec.dtype, weak_type=False, sharding=sharding)
