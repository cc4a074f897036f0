"""What a pickled training state holds. Old pickles must keep opening, so a change needs a new version."""

from __future__ import annotations

import dataclasses
from typing import Any

from adinterface._core.errors import StructureError, UnsupportedError
from adinterface._libraries import JAX, NUMPY, convert, library_of
from adinterface._pytree.walk import Flat
from adinterface.training._optimizers import SGD, Adam, AdamW, Optimizer

VERSION = 3
"""Version 1 lacks `clip_norm`, decay by path and outside optimisers. Version 2 has Optax's state in flat
lists, and does not say which arrays stand for Python's integers.
"""

_OPTIMIZERS = {cls.__name__: cls for cls in (SGD, Adam, AdamW)}


def require_readable(stored: dict[str, Any]) -> None:
    version = stored.get("version")
    if not isinstance(version, int) or version > VERSION:
        raise UnsupportedError(
            f"This pickle has the format version {version}, and this adinterface reads versions up to "
            f"{VERSION}.\nUpgrade adinterface to the release that wrote it, or a later one."
        )


def store_optimizer(optimizer: Any, decays: dict[str, float]) -> tuple[str | None, dict[str, Any]]:
    """A built-in optimiser's name and settings. A decay by path is stored as values, which pickle."""
    if not isinstance(optimizer, Optimizer):
        return None, {"object": optimizer}
    settings = {field.name: getattr(optimizer, field.name) for field in dataclasses.fields(optimizer)}
    if decays:
        settings |= {"weight_decay": None, "decays": decays}
    return next(cls.__name__ for cls in type(optimizer).__mro__ if cls in _OPTIMIZERS.values()), settings


def load_optimizer(name: str | None, settings: dict[str, Any]) -> Any:
    if name is None:
        return settings["object"]
    settings = dict(settings)
    if decays := settings.pop("decays", None):
        settings["weight_decay"] = decays.__getitem__
    return _OPTIMIZERS[name](**settings)


def _is_wide_jax(leaf: Any) -> bool:
    return library_of(leaf) is JAX and JAX.dtype(leaf).name in ("float64", "complex128", "int64", "uint64")


def store_tree(tree: Any) -> tuple[Any, list[str]]:
    """A structure with NumPy arrays for the JAX arrays that loading would narrow, and their paths."""
    try:
        flat = Flat(tree, "")
    except StructureError:  # A model may have a cycle, which pickle can follow.
        return tree, []
    paths = [flat.path(place) for place, leaf in enumerate(flat.leaves) if _is_wide_jax(leaf)]
    if not paths:
        return tree, []
    return flat.build(
        [convert(leaf, NUMPY, None) if _is_wide_jax(leaf) else leaf for leaf in flat.leaves]
    ), paths


def load_tree(tree: Any, paths: list[str]) -> Any:
    if not paths:
        return tree
    __import__(JAX.name)
    flat, wanted = Flat(tree, ""), set(paths)
    pairs = zip(flat.paths(), flat.leaves, strict=True)
    return flat.build([convert(leaf, JAX, None) if path in wanted else leaf for path, leaf in pairs])
