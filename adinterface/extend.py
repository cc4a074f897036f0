"""Everything that a backend needs. The built-in backends import nothing else of adinterface.

A backend is a `Selector`, which users hold, and a `Backend`, which maps the primitives to the engine's
kernels and defines `vjp` or `jvp`. Name the selector in the entry-point group `adinterface.backends`.

Only the names in `__all__` are public. The others serve the built-in backends, and may change in any release.
"""

from adinterface._compat.private import private as private
from adinterface._compat.private import private_member as private_member
from adinterface._compat.processes import after_fork as after_fork
from adinterface._core.backend import Backend, FlatFunction, Kernel, Value, Values, ValuesMap
from adinterface._core.context import setting as setting
from adinterface._core.errors import (
    BackendUnavailableError,
    NotConcreteError,
    UnsupportedError,
    warn_slow,
)
from adinterface._core.selectors import Selector
from adinterface._ir.callback import HostCallback
from adinterface._ir.function import Function
from adinterface._ir.function import Step as Step
from adinterface._ir.function import functions_in as functions_in
from adinterface._ir.nodes import NO_PARAMS as NO_PARAMS
from adinterface._ir.nodes import Node as Node
from adinterface._ir.operation import Operation
from adinterface._ir.primitive import Params as Params
from adinterface._ir.recorder import expanded as expanded
from adinterface._ir.region import key_of as key_of
from adinterface._ir.tracing import Interpreter as Interpreter
from adinterface._ir.tracing import Trace as Trace
from adinterface._ir.tracing import Tracer as Tracer
from adinterface._libraries import Array as Array
from adinterface._libraries import Shape as Shape
from adinterface._libraries import Spec
from adinterface._libraries import real_dtype as real_dtype
from adinterface._operators.stopping import HeldValues
from adinterface._passes.cse import ValueNumbering as ValueNumbering
from adinterface._primitives import PRIMITIVES, Primitive, Region
from adinterface._primitives.indexed import WRITES as WRITES
from adinterface._primitives.indexed import is_small_part as is_small_part
from adinterface._public import publish as _publish
from adinterface._transforms.engine import Engine as Engine
from adinterface._transforms.engine import Staging as Staging

__all__ = [
    "PRIMITIVES",
    "Backend",
    "BackendUnavailableError",
    "FlatFunction",
    "Function",
    "HeldValues",
    "HostCallback",
    "Kernel",
    "NotConcreteError",
    "Operation",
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
