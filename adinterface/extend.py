"""Everything that a backend needs. The built-in backends import nothing else of adinterface.

A backend is a `Selector`, which users hold, and a `Backend`, which maps the primitives to the engine's
kernels and defines `vjp` or `jvp`. Name the selector in the entry-point group `adinterface.backends`.
"""

from adinterface._core.backend import Backend, FlatFunction, Kernel, Value, Values, ValuesMap
from adinterface._core.errors import (
    BackendUnavailableError,
    NotConcreteError,
    UnsupportedError,
    warn_slow,
)
from adinterface._core.selectors import Selector
from adinterface._libraries import Spec
from adinterface._operators.stopping import HeldValues
from adinterface._primitives import PRIMITIVES, Primitive, Region

__all__ = [
    "PRIMITIVES",
    "Backend",
    "BackendUnavailableError",
    "FlatFunction",
    "HeldValues",
    "Kernel",
    "NotConcreteError",
    "Primitive",
    "Region",
    "Selector",
    "Spec",
    "UnsupportedError",
    "Value",
    "Values",
    "ValuesMap",
    "warn_slow",
]
