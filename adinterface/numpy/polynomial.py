"""`numpy.polynomial`, under the drop-in import.

Its modules are NumPy's own source, loaded a second time with constructors that keep traced arrays whole.
"""

from __future__ import annotations

import importlib as _importlib
from typing import Any as _Any

import numpy.polynomial as _original

from adinterface._compat.numpy import set_unicode as _set_unicode
from adinterface._compat.numpy import undispatched as _undispatched
from adinterface._frontend.functions.polynomials import trimmed as _trimmed
from adinterface.numpy._classes import StandIn as _StandIn
from adinterface.numpy._classes import standing_for_class as _standing_for_class
from adinterface.numpy._proxies import module_proxy as _guest

__all__ = list(_original.__all__)
__path__ = _original.__path__
_SERIES = _original.Polynomial.__bases__[0]
_BASES = {
    "polynomial": "Polynomial",
    "chebyshev": "Chebyshev",
    "legendre": "Legendre",
    "laguerre": "Laguerre",
    "hermite": "Hermite",
    "hermite_e": "HermiteE",
}


def _load(name: str) -> dict[str, _Any]:
    namespace = vars(_importlib.import_module(f"{__name__}.{name}"))
    # A function that dispatches would ask the traced array for a rule, when its own body is one.
    namespace.update({key: _undispatched(value) for key, value in namespace.items()})
    namespace["np"] = _guest("numpy")
    return namespace


def _mapdomain(x: _Any, old: _Any, new: _Any) -> _Any:
    if not isinstance(x, _SERIES):
        return _for_arrays(x, old, new)
    # NumPy would put the series in an array of objects, which a traced number refuses.
    offset, scale = _helpers["mapparms"](old, new)
    return x * scale + offset


_helpers = _load("polyutils")
_for_arrays, _helpers["mapdomain"] = _helpers["mapdomain"], _mapdomain
_helpers["trimseq"] = lambda seq: _trimmed(seq[::-1], "numpy.polynomial")[::-1]
for _module, _name in _BASES.items():
    _namespace, _theirs = _load(_module), getattr(_original, _name)
    _ours = _StandIn(_name, (_namespace[_name], _theirs), {"__doc__": _theirs.__doc__})
    globals()[_name] = _namespace[_name] = _standing_for_class(_ours, _theirs, __name__)
_load(_SERIES.__module__.rpartition(".")[2])[_SERIES.__name__] = _SERIES


def set_default_printstyle(style: str) -> None:
    """See `numpy.polynomial.set_default_printstyle`."""
    _original.set_default_printstyle(style)  # type: ignore[arg-type]
    for name in _BASES.values():
        _set_unicode(globals()[name], style == "unicode")
