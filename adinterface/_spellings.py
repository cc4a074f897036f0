"""What `ad.name` does when there is no such name."""

from __future__ import annotations

import importlib
from types import ModuleType

_SUBMODULES = "extend", "numpy", "scipy"
_KNOWN_ELSEWHERE = {
    "grad": "gradient(f, backend, x)",
    "value_and_grad": "value_and_gradient(f, backend, x)",
    "jvp": "value_and_pushforward(f, backend, x, dx)",
    "jacfwd": "jacobian(f, backend, x)",
    "jacrev": "jacobian(f, backend, x)",
    "jit": "prepare(ad.evaluate, f, backend, x)",
    "compile": "prepare(ad.evaluate, f, backend, x)",
    "custom_vjp": "custom_rule(fn, pullback)",
    "custom_jvp": "custom_rule(fn, pullback, pushforward=pushforward)",
    "detach": "stop_gradient(x)",
}


def missing_attribute(name: str) -> ModuleType:
    """Import a public submodule on first use, or name our spelling of another library's function."""
    if name in _SUBMODULES:
        return importlib.import_module(f"adinterface.{name}")
    remedy = f". Use ad.{_KNOWN_ELSEWHERE[name]}." if name in _KNOWN_ELSEWHERE else ""
    raise AttributeError(f"module 'adinterface' has no attribute {name!r}{remedy}", name=name)
