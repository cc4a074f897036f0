"""Compiling CUDA text, and loading it on the current device.

`cupy.RawModule` would keep every module for the life of the process, and flush subnormal numbers to zero.
"""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Sequence
from typing import Any

import cupy

from adinterface_native.cpu import cache
from adinterface_native.cpu.sizes import Sizing
from adinterface_native.gpu.any_size import with_size_table
from adinterface_native.gpu.source import OPTIONS, KernelModule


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


def _launch(kernel: Any, table: Any, grid: Any, block: Any, args: Sequence[int]) -> None:
    kernel(grid, block, [*args, int(table.data.ptr)])


def load(unit: KernelModule, sizing: Sizing) -> dict[str, Any]:
    """The kernels of a unit, by name. Their module is unloaded when no program and no later size needs it."""
    if not unit.names:
        return {}
    text, sizes = with_size_table(unit.text(), sizing)
    if text not in sizing.kernels:
        sizing.kernels[text] = _loaded(text, unit.names)
    kernels: dict[str, Any] = sizing.kernels[text]
    if sizes is None:
        return kernels
    table = cupy.asarray(sizes)
    return {name: functools.partial(_launch, kernel, table) for name, kernel in kernels.items()}
