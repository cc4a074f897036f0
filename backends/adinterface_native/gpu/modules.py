"""Compiling CUDA text, and loading it on the current device.

`cupy.RawModule` would keep every module for the life of the process, and flush subnormal numbers to zero.
"""

from __future__ import annotations

import hashlib
from typing import Any

import cupy

from adinterface_native.cpu import cache
from adinterface_native.gpu.source import OPTIONS, KernelModule


class BuildError(Exception):
    """The generated kernels could not be compiled or loaded."""


def _compiled(text: str) -> bytes:
    target = cupy.cuda.Device().compute_capability, cupy.cuda.nvrtc.getVersion()
    key = hashlib.sha256(repr((target, OPTIONS, text)).encode()).hexdigest()
    code = cache.read(key)
    if code is None:
        code = cupy.cuda.compiler.compile_using_nvrtc(text, OPTIONS)[0]
        cache.write(key, code)
    return code


def load(unit: KernelModule) -> dict[str, Any]:
    """The kernels of a unit, by name. Their module is unloaded when none of them is left."""
    if not unit.names:
        return {}
    text = unit.text()
    try:
        module = cupy.cuda.Module()
        module.load(_compiled(text))
        return {name: module.get_function(name) for name in unit.names}
    except Exception as error:  # NVRTC, the driver and the loader of their libraries each raise their own.
        lines = str(error).strip().splitlines() or [type(error).__name__]
        cause = next((line for line in lines if "error" in line), lines[0])
        raise BuildError(f"its CUDA kernels failed to build ({cause.strip()})") from error
