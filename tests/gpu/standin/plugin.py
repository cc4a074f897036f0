"""Importing this module puts the stand-in in the place of `cupy` and `cupyx`. It is also a pytest plug-in."""

import sys
import types

import numpy as np
import pytest
import scipy.linalg
import scipy.special

from gpu.standin import array, functions, kernels, machine, wheel

# The installed wheel has these, and CuPy 14.0 does not.
_AFTER_THE_FLOOR = {"cumulative_prod", "cumulative_sum"}


class _Module(types.ModuleType):
    """A module with those names of `source` that the real one has too."""

    def __init__(self, name, source=None, **members):
        super().__init__(name)
        for member in members:
            wheel.find(f"{name}.{member}")
        vars(self).update(members, _source=source, __path__=[])
        sys.modules[name] = self
        parent, _, last = name.rpartition(".")
        if parent:
            setattr(sys.modules[parent], last, self)

    def __getattr__(self, name):
        path = f"{self.__name__}.{name}"
        if name.startswith("_") or name in _AFTER_THE_FLOOR or not wheel.has(path):
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        value = getattr(self._source, name)
        if isinstance(wheel.find(path), wheel.find("cupy.ufunc")):
            value = functions.ufunc(path, value)
        elif callable(value) and not isinstance(value, type):
            value = functions.function(path, value)
        setattr(self, name, value)
        return value


def _members(module, names):
    return {name: getattr(module, name) for name in names.split()}


_Module("cupy", np, ndarray=array.ndarray, ufunc=functions.ufunc, RawModule=kernels.RawModule)
sys.modules["cupy"].asnumpy = functions.function("cupy.asnumpy", None)
_Module("cupy.linalg", np.linalg)
_Module("cupy.fft", np.fft)
_Module("cupy.cuda", **_members(machine, "Device Stream get_current_stream"), Module=kernels.Module)
_Module("cupy.cuda.compiler", compile_using_nvrtc=kernels.compile_using_nvrtc)
_Module("cupy.cuda.nvrtc", getVersion=wheel.nvrtc.getVersion)
_Module(
    "cupy.cuda.runtime", **_members(machine, "CUDARuntimeError driverGetVersion getDevice getDeviceCount")
)
_Module("cupyx")
_Module("cupyx.scipy")
_Module("cupyx.scipy.special", scipy.special)
_Module("cupyx.scipy.linalg", scipy.linalg)


@pytest.fixture(scope="session", autouse=True)
def every_kernel_compiles_for_a_gpu():
    yield
    kernels.check_with_nvrtc(list(kernels.built))
