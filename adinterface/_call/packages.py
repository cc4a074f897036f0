"""Telling the user's own code, whose names are followed, from a library's."""

from __future__ import annotations

import functools
import sys
import sysconfig
from collections.abc import Container
from pathlib import Path
from typing import Any

from adinterface._compat.frames import LIBRARIES

_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
TOO_LARGE: set[str] = set()
"""The packages in which a scan of names found no end. They are libraries that run from their source."""


def package_of(module: object) -> str:
    return str(module).partition(".")[0]


def home_of(function: Any) -> str:
    """The package that defines a callable, or the one that it wraps or partly applies."""
    if type(function) is functools.partial:
        return home_of(function.func)
    inner = getattr(function, "__dict__", {}).get("__wrapped__")
    return home_of(inner) if callable(inner) else package_of(getattr(function, "__module__", ""))


def is_standard(module: object) -> bool:
    return (package := package_of(module)) != "__main__" and package in sys.stdlib_module_names


def is_users(module: object, own: Container[str]) -> bool:
    """Whether the module of this name is the user's. The packages in `own` are, even if installed."""
    package = package_of(module)
    if package in LIBRARIES or is_standard(package):
        return False
    found = sys.modules.get(package)
    place = getattr(found, "__file__", None) or next(iter(getattr(found, "__path__", None) or ()), "")
    return package in own or package == "__main__" or not (package in TOO_LARGE or _is_installed(str(place)))


@functools.lru_cache(maxsize=1024)
def _is_installed(place: str) -> bool:
    if not place or place.startswith(_INSTALLED):
        return bool(place)
    top = Path(place).parent if Path(place).stem == "__init__" else Path(place)
    # Wherever an installer puts a package, it leaves a list of the files beside it.
    records = (record.read_text(errors="replace") for record in top.parent.glob("*.dist-info/RECORD"))
    return any(line.startswith((f"{top.name}/", f"{top.name},")) for r in records for line in r.splitlines())
