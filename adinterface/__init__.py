"""Differentiate one function with any engine: `gradient(f, backend, x, *constants)`."""

import typing as _typing

from adinterface import _frontend, _moved, numpy, ops, training, tree  # noqa: F401
from adinterface._adapt import adapt
from adinterface._call.styles import portable, raw
from adinterface._control import checkpoint, cond, scan, vmap, while_loop
from adinterface._core.errors import (
    ADError,
    BackendUnavailableError,
    ConsistencyWarning,
    ConvergenceError,
    NoPushforwardError,
    NotConcreteError,
    PerformanceWarning,
    StructureError,
    TraceError,
    UnsupportedError,
)
from adinterface._core.selectors import (
    AutoAutograd,
    AutoCuPy,
    AutoFiniteDiff,
    AutoJAX,
    AutoNumPy,
    AutoTorch,
    SecondOrder,
    Selector,
    available_backends,
    backend,
)
from adinterface._custom import implicit
from adinterface._custom.rules import custom_rule, differentiate_with
from adinterface._diagnose.gradient_check import check_gradient
from adinterface._diagnose.nonfinite import find_nonfinite
from adinterface._export import export_c
from adinterface._jit.prepared import prepare
from adinterface._operators.forward import (
    derivative,
    pushforward,
    value_and_derivative,
    value_and_pushforward,
)
from adinterface._operators.inplace import inplace
from adinterface._operators.jacobian import jacobian, value_and_jacobian
from adinterface._operators.reverse import (
    evaluate,
    gradient,
    pullback,
    value_and_gradient,
    value_and_pullback,
    vjp,
)
from adinterface._operators.second_order import (
    gradient_and_hvp,
    hessian,
    hvp,
    second_derivative,
    value_derivative_and_second_derivative,
    value_gradient_and_hessian,
)
from adinterface._operators.stopping import stop_gradient
from adinterface._public import publish as _publish
from adinterface._sparsity import AutoSparse, sparsity

__version__ = "0.2.0"

__all__ = [
    "ADError",
    "AutoAutograd",
    "AutoCuPy",
    "AutoFiniteDiff",
    "AutoJAX",
    "AutoNumPy",
    "AutoSparse",
    "AutoTorch",
    "BackendUnavailableError",
    "ConsistencyWarning",
    "ConvergenceError",
    "NoPushforwardError",
    "NotConcreteError",
    "PerformanceWarning",
    "SecondOrder",
    "Selector",
    "StructureError",
    "TraceError",
    "UnsupportedError",
    "adapt",
    "available_backends",
    "backend",
    "check_gradient",
    "checkpoint",
    "cond",
    "custom_rule",
    "derivative",
    "differentiate_with",
    "evaluate",
    "export_c",
    "find_nonfinite",
    "gradient",
    "gradient_and_hvp",
    "hessian",
    "hvp",
    "implicit",
    "inplace",
    "jacobian",
    "ops",
    "portable",
    "prepare",
    "pullback",
    "pushforward",
    "raw",
    "scan",
    "second_derivative",
    "sparsity",
    "stop_gradient",
    "training",
    "tree",
    "value_and_derivative",
    "value_and_gradient",
    "value_and_jacobian",
    "value_and_pullback",
    "value_and_pushforward",
    "value_derivative_and_second_derivative",
    "value_gradient_and_hessian",
    "vjp",
    "vmap",
    "while_loop",
]
_publish(globals())

if not _typing.TYPE_CHECKING:  # A type checker must still see that other names are missing.
    from adinterface._spellings import missing_attribute as __getattr__  # noqa: F401
