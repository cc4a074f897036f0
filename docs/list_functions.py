"""Write functions.md from the registry: `python docs/list_functions.py`."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from adinterface._core.traced import TracedArray
from adinterface._frontend.array.registry import FUNCTIONS, UFUNCS

PAGE = Path(__file__).with_name("functions.md")

_INTRODUCTION = """\
<!-- Written by docs/list_functions.py. Edit that script, not this page. -->
# Supported functions

These work on traced arrays, on every engine. [Writing f](code.md) gives the rules they share, and
[Layers and linear algebra](ops.md) adds what NumPy lacks. [SciPy](scipy.md) has its own list. A function
that is not listed raises `TraceError` if it is given an array that carries a derivative.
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


def page() -> str:
    """The text of the page."""
    members = [name for name in dir(np.ndarray) if not name.startswith("_") and hasattr(TracedArray, name)]
    sections = [
        _section("NumPy ufuncs", (name for name in UFUNCS if hasattr(np, name)), _UFUNC_NOTE),
        _section("NumPy functions", _in(np)),
        _section("`numpy.linalg`", _in(np.linalg)),
        _section("`numpy.fft`", _in(np.fft)),
        _section("`numpy.lib.stride_tricks`", _in(np.lib.stride_tricks)),
        _section("`numpy.emath`", _in(np.emath)),
        _section("Methods and attributes of `ndarray`", members),
    ]
    return "\n".join([_INTRODUCTION, *sections])


if __name__ == "__main__":
    PAGE.write_text(page())
