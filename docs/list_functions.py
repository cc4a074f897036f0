"""Write the reference's two lists of functions from the registries: `python docs/list_functions.py`."""

from __future__ import annotations

import importlib
import pkgutil
import textwrap
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np

import adinterface.scipy
from adinterface._core.traced import TracedArray
from adinterface._frontend.array.registry import FUNCTIONS, RECENT, UFUNCS
from adinterface.scipy._registry import REPLACEMENTS, RULES

PAGE = Path(__file__).parent / "reference/functions.md"
SCIPY_PAGE = Path(__file__).parent / "reference/scipy-functions.md"
_MARK = "Edit that script, not this list. -->\n"

_INTRODUCTION = """\
<!-- Written by docs/list_functions.py. Edit that script, not this page. -->
# Supported functions

These work on traced arrays, on every engine. [Writing f](../code.md) gives the rules they share, and
[Layers and linear algebra](ops.md) adds what NumPy lacks. [SciPy](scipy-functions.md) has its own list. A
function that is not listed raises `TraceError` if it is given an array that carries a derivative.
"""
_UFUNC_NOTE = """\
Ufuncs take `out`, `where`, `dtype` and `casting`, and the binary ones have `reduce`, `accumulate`,
`reduceat`, `outer` and `at`."""


def _section(title: str, names: Iterable[str], note: str = "") -> str:
    listed = sorted(set(names))
    body = textwrap.fill(", ".join(f"`{name}`" for name in listed), 116)
    return "\n\n".join(filter(None, [f"## {title} ({len(listed)})", note, body])) + "\n"


def _in(module: object) -> list[str]:
    return [f.__name__ for f in FUNCTIONS if getattr(module, f.__name__, None) is f]


def _is_numpys(ufunc: str) -> bool:
    return isinstance(getattr(np, ufunc, None), np.ufunc)


def page() -> str:
    """The text of the page."""
    members = [name for name in dir(np.ndarray) if not name.startswith("_") and hasattr(TracedArray, name)]
    sections = [
        _section("NumPy ufuncs", (name for name in UFUNCS if _is_numpys(name)), _UFUNC_NOTE),
        _section("NumPy functions", [*_in(np), *RECENT]),
        _section("`numpy.linalg`", _in(np.linalg)),
        _section("`numpy.fft`", _in(np.fft)),
        _section("`numpy.lib.stride_tricks`", _in(np.lib.stride_tricks)),
        _section("`numpy.emath`", _in(np.emath)),
        _section("Methods and attributes of `ndarray`", members),
    ]
    return "\n".join([_INTRODUCTION, *sections])


def scipy_names() -> set[str]:
    """Everything in SciPy that has a rule, named like `linalg.expm` or `stats.norm.pdf`."""
    for module in pkgutil.walk_packages(adinterface.scipy.__path__, "adinterface.scipy."):
        importlib.import_module(module.name)
    ufuncs = {f"special.{name}" for name in UFUNCS if not _is_numpys(name) and name[0] != "_"}
    # SciPy has its own ufuncs of these names, and another name for psi.
    ufuncs |= {f"special.{name}" for name in ("cbrt", "exp2", "expm1", "log1p", "digamma")}
    return {*RULES, *REPLACEMENTS, *ufuncs}


def _distributions(methods: dict[str, set[str]]) -> str:
    alike = defaultdict(list)
    for name, offered in sorted(methods.items()):
        alike[tuple(sorted(offered))].append(name)
    groups = sorted(alike.items(), key=lambda group: (-len(group[1]), group[1]))
    rows = [
        f"| {', '.join(f'`{name}`' for name in names)} | {', '.join(offered)} |" for offered, names in groups
    ]
    return "\n".join(
        [f"## Distributions ({len(methods)})", "", "| In `stats` | Methods |", "|---|---|", *rows, ""]
    )


def scipy_page() -> str:
    """The text of SciPy's page, with its list made afresh."""
    modules, methods = defaultdict(set), defaultdict(set)
    for name in scipy_names():
        module, _, short = name.rpartition(".")
        if module.startswith("stats."):
            methods[module.removeprefix("stats.")].add(short)
        else:
            modules[module].add(short)
    modules["stats"] -= methods.keys()
    sections = [_section(f"`{module}`", names) for module, names in sorted(modules.items())]
    prose = SCIPY_PAGE.read_text().partition(_MARK)[0]
    return "\n".join([prose + _MARK, *sections, _distributions(methods)])


if __name__ == "__main__":
    SCIPY_PAGE.write_text(scipy_page())
    PAGE.write_text(page())
