"""Finding a GPU, and putting values on it."""

from __future__ import annotations

import cupy

from adinterface.extend import Array, BackendUnavailableError, Selector

_OLD_DRIVER, _NO_DEVICE = 35, 100  # cudaErrorInsufficientDriver and cudaErrorNoDevice.


def _unavailable(selector: Selector, cause: str, remedy: str) -> BackendUnavailableError:
    return BackendUnavailableError(
        f"{selector!r} cannot run: {cause}.\n{remedy}, or use ad.AutoNumPy() to compute on the CPU."
    )


def _count(selector: Selector) -> int:
    """The number of GPUs, which is at least one."""
    runtime = cupy.cuda.runtime
    try:
        count: int = runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        if error.status == _NO_DEVICE:
            count = 0
        elif not runtime.driverGetVersion():
            raise _unavailable(selector, "there is no NVIDIA driver", "Install the driver") from error
        elif error.status == _OLD_DRIVER:
            cause = "the NVIDIA driver is too old for this build of CuPy"
            raise _unavailable(selector, cause, "Update the driver or install CuPy for its CUDA") from error
        else:
            raise _unavailable(selector, f"CUDA failed to start ({error})", "Check nvidia-smi") from error
    if not count:
        raise _unavailable(selector, "the driver sees no GPU", "Check nvidia-smi and CUDA_VISIBLE_DEVICES")
    return count


def choose(selector: Selector, found: str) -> str:
    """The GPU that a selector names; or else the one called `found`; or else the current one."""
    wanted = getattr(selector, "device", None) or "gpu"
    if wanted == "cpu":
        raise _unavailable(selector, "it computes only on a GPU", "Leave device out")
    count = _count(selector)
    named = wanted.partition(":")[2] or found.partition("gpu:")[2]
    number = int(named) if named else cupy.cuda.runtime.getDevice()
    if number >= count:
        cause = f"there is no gpu:{number}, as the last GPU is gpu:{count - 1}"
        raise _unavailable(selector, cause, "Name a GPU that exists")
    return f"gpu:{number}"


def on_device(value: Array) -> Array:
    """An array or a scalar of NumPy's or CuPy's as a CuPy array. A scalar travels as a kernel's argument."""
    if isinstance(value, cupy.ndarray):
        return value
    return cupy.asarray(value) if value.shape else cupy.full((), value[()], value.dtype)
