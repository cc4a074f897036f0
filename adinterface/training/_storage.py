"""What a pickled training state holds. Old pickles must keep opening, so a change needs a new version."""

from __future__ import annotations

import dataclasses
from typing import Any

from adinterface._core.errors import StructureError, UnsupportedError
from adinterface._libraries import JAX, NUMPY, convert, library_of
from adinterface._structure.walk import Flat
from adinterface.training._optimizers import SGD, Adam, AdamW, Optimizer

VERSION = 1

_OPTIMIZERS = {cls.__name__: cls for cls in (SGD, Adam, AdamW)}


def require_readable(stored: dict[str, Any]) -> None:
    version = stored.get("version")
    if not isinstance(version, int) or version > VERSION:
        raise UnsupportedError(
            f"This pickle has the format version {version}, and this adinterface reads versions up to "
            f"{VERSION}.\nUpgrade adinterface to the release that wrote it, or a later one."
        )


def store_optimizer(optimizer: Optimizer) -> tuple[str, dict[str, Any]]:
    settings = {field.name: getattr(optimizer, field.name) for field in dataclasses.fields(optimizer)}
    return next(cls.__name__ for cls in type(optimizer).__mro__ if cls in _OPTIMIZERS.values()), settings


def load_optimizer(name: str, settings: dict[str, Any]) -> Optimizer:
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
