"""A module for any size: the integers that change with a program's size are read from a table."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from adinterface_native.cpu.sizes import Sizing
from adinterface_native.gpu.tiling import BLOCK

# An integer that stands alone, and that the compiler need not know.
_INTEGER = re.compile(
    rf"(?<![\w.])(?<!p[+-])(?<!unroll )(?<!bounds__\()(?<!half /= )(?!{BLOCK}(?:\]| \+ thread))(\d+)(?![\w.])"
)
# How the threads share a loop, and where its arrays lie, may be equal at two sizes and differ at a third.
_OF_THE_LAUNCH = re.compile(r"(?:(?:\.x|piece|block|half|\ba\d+) [%/*<+]|half =|r \+=|^\) \*) $")


def with_size_table(text: str, sizing: Sizing) -> tuple[str, Any]:
    """The text of a module whose kernels take the address of a table last, and that table; or `None`."""
    parts = _INTEGER.split(text)
    between, numbers = parts[::2], [*map(int, parts[1::2])]
    loose = {place for place, before in enumerate(between) if _OF_THE_LAUNCH.search(before[-16:])}
    if not (free := sizing.free(tuple(between), numbers, loose)):
        return text, None
    for entry, place in enumerate(free):
        parts[2 * place + 1] = f"sizes[{entry}]"
    kind, dtype = ("int", np.int32) if max(numbers) < 2**31 else ("long long", np.int64)
    text = re.sub(r"(void f\d+\(.*?)\) \{", rf"\1, const {kind} *__restrict__ sizes) {{", "".join(parts))
    text = re.sub(r"(?<!void )(\bf\d+\(.*?)\);", r"\1, sizes);", text)
    head = rf"\1, char *table) {{\nconst {kind} *const sizes = (const {kind} *)table;"
    return re.sub(r"(\bk\d+\(.*?)\) \{", head, text), np.array(numbers)[free].astype(dtype)
