"""Telling the user's own code, whose names are followed, from a library's."""

from __future__ import annotations

import functools
import sys
import sysconfig
from pathlib import Path

from adinterface._compat.frames import LIBRARIES

_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
# A package that has loaded this many modules is a library, even if it runs from a copy of its source.
_MANY_MODULES = 50


def package_of(module: object) -> str:
    return str(module).partition(".")[0]


def home_of(function: object) -> str:
    """The package that defines a function, a method, a partial application or a callable's class."""
    return package_of(getattr(getattr(function, "func", function), "__module__", ""))


def is_standard(module: object) -> bool:
    return (package := package_of(module)) != "__main__" and package in sys.stdlib_module_names


def is_users(module: object, own: str) -> bool:
    """Whether the module of this name is the user's. The package `own` is, even if it is installed."""
    package = package_of(module)
    if package in LIBRARIES or is_standard(package):
        return False
    found = sys.modules.get(package)
    place = getattr(found, "__file__", None) or next(iter(getattr(found, "__path__", None) or ()), "")
    return package in (own, "__main__") or not _is_library(package, str(place))


@functools.lru_cache(maxsize=1024)
def _is_library(package: str, place: str) -> bool:
    if not place or place.startswith(_INSTALLED):
        return bool(place)
    top = Path(place).parent if Path(place).stem == "__init__" else Path(place)
    # Wherever an installer puts a package, it leaves a list of the files beside it.
    for record in top.parent.glob("*.dist-info/RECORD"):
        lines = record.read_text(errors="replace").splitlines()
        if any(line.startswith((f"{top.name}/", f"{top.name},")) for line in lines):
            return True
    return sum(name.startswith(f"{package}.") for name in list(sys.modules)) >= _MANY_MODULES
