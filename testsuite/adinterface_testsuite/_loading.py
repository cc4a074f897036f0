"""Finding backends and scenarios from their names on a command line."""

from __future__ import annotations

import dataclasses
import pkgutil
import shlex
from typing import Any

import adinterface as ad
from adinterface.extend import Selector
from adinterface_testsuite._results import Result
from adinterface_testsuite._scenario import Scenario, select
from adinterface_testsuite._scenarios import scenarios


def _attribute(source: str) -> Any:
    """What `module:attribute` names, or what it returns if it is a class or a function."""
    if ":" not in source:
        raise ValueError(f"{source!r} must have the form module:attribute.")
    try:
        found = pkgutil.resolve_name(source)
        return found() if callable(found) else found
    except Exception as error:
        raise ValueError(f"{source} cannot be loaded: {type(error).__name__}: {error}") from error


def load_backend(backend: Selector | str) -> Selector:
    found: object = backend
    if isinstance(backend, str):
        found = _attribute(backend) if ":" in backend else ad.backend(backend)
    if not isinstance(found, Selector):
        raise TypeError(f"{backend!r} is not a backend. Give a name, a selector, or module:attribute of one.")
    return found


def load_scenarios(source: str | None) -> list[Scenario]:
    if source is None:
        return scenarios()
    found = _attribute(source)
    if not isinstance(found, Scenario) and not hasattr(found, "__iter__"):
        raise TypeError(f"{source} is a {type(found).__name__}. It must be a Scenario, or a list of them.")
    return select([found] if isinstance(found, Scenario) else found)


def with_command(result: Result, source: str | None) -> Result:
    """The result, with the command line that repeats it alone."""
    words = ["adinterface", "check", result.backend, "-k", f"{result.family}/{result.scenario}"]
    words += ["--operator", result.operator, "--dtype", result.dtype, "--device", result.device]
    return dataclasses.replace(
        result, command=shlex.join(words + (["--scenarios", source] if source else []))
    )
