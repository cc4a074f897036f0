"""Compiling CUDA text, and loading it on the current device.

`cupy.RawModule` would keep every module for the life of the process, and flush subnormal numbers to zero.
"""

from __future__ import annotations

import functools
import hashlib
import re
from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np

from adinterface_native.cpu import cache
from adinterface_native.cpu.sizes import Sizing
from adinterface_native.gpu.source import OPTIONS, KernelModule
from adinterface_native.gpu.tiling import BLOCK

# An integer that stands alone, and that the compiler need not know.
_INTEGER = re.compile(
    rf"(?<![\w.])(?<!p[+-])(?<!unroll )(?<!bounds__\()(?<!half /= )(?!{BLOCK}(?:\]| \+ thread))(\d+)(?![\w.])"
)
# How the threads share a loop, and where its arrays lie, may be equal at two sizes and differ at a third.
_OF_THE_LAUNCH = re.compile(r"(?:(?:\.x|piece|block|half|\ba\d+) [%/*<+]|half =|r \+=|^\) \*) $")


class BuildError(Exception):
    """The generated kernels could not be compiled or loaded."""


def _compiled(text: str) -> bytes:
    target = cupy.cuda.Device().compute_capability, cupy.cuda.nvrtc.getVersion()
    key = hashlib.sha256(repr((target, OPTIONS, text)).encode()).hexdigest()
    return cache.fetch(key, lambda: cupy.cuda.compiler.compile_using_nvrtc(text, OPTIONS)[0])


def _loaded(text: str, names: Sequence[str]) -> dict[str, Any]:
    try:
        module = cupy.cuda.Module()
        module.load(_compiled(text))
        return {name: module.get_function(name) for name in names}
    except Exception as error:  # NVRTC, the driver and the loader of their libraries each raise their own.
        lines = str(error).strip().splitlines() or [type(error).__name__]
        cause = next((line for line in lines if "error" in line), lines[0])
        raise BuildError(f"its CUDA kernels failed to build ({cause.strip()})") from error


def _with_size_table(text: str, sizing: Sizing) -> tuple[str, Any]:
    """A module for any size, which reads the integers that change from a table; and that table, or `None`."""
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


def _launch(kernel: Any, table: Any, grid: Any, block: Any, args: Sequence[int]) -> None:
    kernel(grid, block, [*args, int(table.data.ptr)])


def load(unit: KernelModule, sizing: Sizing) -> dict[str, Any]:
    """The kernels of a unit, by name. Their module is unloaded when no program and no later size needs it."""
    if not unit.names:
        return {}
    text, sizes = _with_size_table(unit.text(), sizing)
    if text not in sizing.kernels:
        sizing.kernels[text] = _loaded(text, unit.names)
    kernels: dict[str, Any] = sizing.kernels[text]
    if sizes is None:
        return kernels
    table = cupy.asarray(sizes)
    return {name: functools.partial(_launch, kernel, table) for name, kernel in kernels.items()}
