"""Giving public classes and functions their public path, which is what pickles and tracebacks show."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any


def publish(namespace: Mapping[str, Any]) -> None:
    """Make the module with these globals the `__module__` of what it lists in `__all__`."""
    for name in namespace["__all__"]:
        value = namespace[name]
        home = getattr(value, "__module__", "")
        if getattr(value, "__qualname__", None) == name and home.startswith("adinterface") and "._" in home:
            if inspect.isclass(value):  # `get_type_hints` would look these up in the public module.
                value.__annotations__ = inspect.get_annotations(value, eval_str=True)
            value.__module__ = namespace["__name__"]
