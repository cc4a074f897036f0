"""Looking up another library's private name, so that its loss fails only the feature that needs it."""

from __future__ import annotations

import importlib
import operator
import sys
from typing import Any, NoReturn

from adinterface._core.errors import UnsupportedError


class _Gone:
    """Stands for a private name that the installed release lacks. It is false, and any other use raises."""

    def __init__(self, library: str, name: str, feature: str) -> None:
        version = getattr(sys.modules[library], "__version__", "of this version")
        self._message = (
            f"{library} {version} has no {name}, which adinterface needs for {feature}.\n"
            f"Upgrade adinterface, or install an earlier release of {library}."
        )

    def __bool__(self) -> bool:
        return False

    def __call__(self, *args: object, **keywords: object) -> NoReturn:
        raise UnsupportedError(self._message)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(name) if name.startswith("__") else UnsupportedError(self._message)


def private(name: str, feature: str) -> Any:
    """The object named by `module:attribute`, or else a stand-in that raises `UnsupportedError` when used.

    `feature` completes "which adinterface needs for".
    """
    module, _, attribute = name.partition(":")
    library = module.partition(".")[0]
    importlib.import_module(library)
    try:
        return operator.attrgetter(attribute)(importlib.import_module(module))
    except (ImportError, AttributeError):
        return _Gone(library, f"{module}.{attribute}", feature)


def private_member(owner: object, attribute: str, library: str, feature: str) -> Any:
    """A private attribute of one of a library's objects. If it is gone, `UnsupportedError` is raised now."""
    try:
        return getattr(owner, attribute)
    except AttributeError:
        pass
    return _Gone(library, f"{type(owner).__name__}.{attribute}", feature)()
