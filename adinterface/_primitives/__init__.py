"""The primitives: the small set of operations that backends provide, with the one set of derivative rules.

Each family is a module. A primitive is an attribute of this package, by its name.
"""

from __future__ import annotations

from adinterface._ir.primitive import PRIMITIVES, Primitive, rule
from adinterface._ir.region import Region
from adinterface._primitives import (  # noqa: F401
    activations,
    elementwise,
    fourier,
    indexed,
    linalg,
    reductions,
    shapes,
    special,
    spectral,
    windows,
)
from adinterface._primitives.elementwise import cast
from adinterface._primitives.shapes import full

__all__ = ["PRIMITIVES", "Primitive", "Region", "cast", "full", "rule"]

globals().update(PRIMITIVES)


def __getattr__(name: str) -> Primitive:
    try:
        return PRIMITIVES[name]
    except KeyError:
        raise AttributeError(f"There is no primitive called {name!r}.") from None
