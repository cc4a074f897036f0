"""Everything that a backend needs. The built-in backends import nothing else of adinterface.

A backend is a `Selector`, which users hold, and a `Backend`, which maps the primitives to the engine's
kernels and defines `vjp` or `jvp`. Name the selector in the entry-point group `adinterface.backends`.

Only the names in `__all__` are public. The others let the built-in backends map operations to their own
constructs, and may change in any release.
"""

from adinterface._compat.private import private as private
from adinterface._compat.private import private_member as private_member
from adinterface._compat.processes import after_fork as after_fork
from adinterface._core.backend import Backend, FlatFunction, Kernel, Value, Values, ValuesMap
from adinterface._core.errors import (
    BackendUnavailableError,
    NotConcreteError,
    UnsupportedError,
    warn_slow,
)
from adinterface._core.flat import batch_values as batch_values
from adinterface._core.flat import linearise_values as linearise_values
from adinterface._core.flat import pull_values as pull_values
from adinterface._core.flat import push_values as push_values
from adinterface._core.selectors import Selector
from adinterface._ir.callback import HostCallback as HostCallback
from adinterface._ir.function import Function as Function
from adinterface._ir.function import Step as Step
from adinterface._ir.operation import Operation as Operation
from adinterface._libraries import Spec
from adinterface._operators.stopping import HeldValues
from adinterface._primitives import PRIMITIVES, Primitive, Region
from adinterface._public import publish as _publish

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
_publish(globals())
