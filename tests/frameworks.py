"""The frameworks that have no wheel for this Python, and stand-ins by which their tests are skipped.

A framework counts as absent only if pyproject.toml leaves it out here. Any other that is missing fails.
Flax reads private names of JAX, so it also counts as absent beside a JAX that has dropped one of those.
"""

import importlib
import importlib.util
import os
import tomllib
from importlib.metadata import version
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

import adinterface as ad

_EXTRAS = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))
_REQUIRED = [
    Requirement(line)
    for name in ("dev", "test")
    for line in _EXTRAS["project"]["optional-dependencies"][name]
]
_LEFT_OUT = {each.name.partition("-")[0] for each in _REQUIRED if each.marker and not each.marker.evaluate()}
ABSENT = {name for name in _LEFT_OUT - {"nvidia"} if importlib.util.find_spec(name) is None}


def _flax_breaks():
    if Version(version("jax")) < Version("0.12"):
        return False
    try:
        importlib.import_module("flax.nnx")
    except ImportError as error:
        return (error.name or "").startswith("jax._src")
    return False


if _flax_breaks():
    ABSENT.add("flax")


def why_skipped(name):
    if name == "flax":
        return f"flax {version('flax')} cannot be imported beside jax {version('jax')}"
    return f"{name} has no wheel for this Python"


class _Absent:
    """Lets a module of tests be collected. A test that calls it is skipped."""

    def __init__(self, name):
        self._absent = name

    def __getattr__(self, attribute):
        if attribute.startswith("_") or attribute == "pytestmark":
            raise AttributeError(attribute)
        return self()

    def __call__(self, *args, **keywords):
        if "PYTEST_CURRENT_TEST" in os.environ:
            pytest.skip(why_skipped(self._absent))
        return self

    def __mro_entries__(self, bases):
        return ()


def _optional(module):
    name = module.partition(".")[0]
    return _Absent(name) if name in ABSENT else importlib.import_module(module)


def __getattr__(name):
    modules = {"torch": "torch", "nn": "torch.nn", "F": "torch.nn.functional", "nnx": "flax.nnx"}
    if name not in modules:
        raise AttributeError(name)
    return _optional(modules[name])


def absent_in(value):
    """The absent framework that a test's parameter needs, if any."""
    if type(value) in (tuple, list):
        return next(filter(None, map(absent_in, value)), None)
    if type(value) is _Absent:
        return value._absent
    return value.name if isinstance(value, ad.AutoTorch) and value.name in ABSENT else None


def absent_behind(error):
    """The absent framework whose import caused an exception, if any."""
    while error is not None:
        if isinstance(error, ModuleNotFoundError) and error.name in ABSENT:
            return error.name
        if isinstance(error, ImportError) and "flax" in ABSENT and (error.name or "").startswith("jax._src"):
            return "flax"
        error = error.__cause__ or error.__context__
    return None
