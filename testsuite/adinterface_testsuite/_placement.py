"""Putting arrays where a backend's arguments live, and reading them back, by each library's own calls."""

from __future__ import annotations

import dataclasses
import importlib
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

import adinterface as ad
from adinterface._core.selectors import resolve
from adinterface.extend import Selector
from adinterface_testsuite._coordinates import copied, is_array, map_leaves

_ARRAY_CLASSES = {"cupy": "ndarray", "torch": "Tensor", "jax": "Array"}


@dataclass(frozen=True)
class Place:
    """An array library, and "cpu" or "gpu:N"."""

    library: str = "numpy"
    device: str = "cpu"

    def __str__(self) -> str:
        return f"a {self.library} array on {self.device}"

    def put(self, tree: Any) -> Any:
        """A structure with copies of its arrays in this place."""
        return map_leaves(lambda leaf: self._put(leaf) if is_array(leaf) else leaf, tree)

    def accepting(self, f: Any) -> Any:
        """Portable code, marked as such if this place's arrays would otherwise make it raw code."""
        return f if self == Place() else ad.portable(f)

    def _put(self, array: Any) -> Any:
        if self.library == "numpy":
            return copied(array)
        module, array = importlib.import_module(self.library), np.array(array, order="C")
        platform, _, number = self.device.partition(":")
        if self.library == "torch":
            return module.tensor(array, device=self.device.replace("gpu", "cuda"))
        if self.library == "jax":
            with module.enable_x64(True):
                return module.device_put(array, module.devices(platform)[int(number or 0)])
        with module.cuda.Device(int(number)):
            return module.asarray(array)


def place_of(leaf: Any) -> Place | None:
    """Where an array or a NumPy scalar lives; `None` for anything else."""
    if isinstance(leaf, np.ndarray | np.number | np.bool_):
        return Place()
    for library, name in _ARRAY_CLASSES.items():
        kind: Any = getattr(sys.modules.get(library), name, ())
        if isinstance(leaf, kind):
            if library == "cupy":
                return Place(library, f"gpu:{leaf.device.id}")
            if library == "torch":
                return Place(library, str(leaf.device).replace("cuda", "gpu"))
            device = next(iter(leaf.devices()))
            return Place(library, "cpu" if device.platform == "cpu" else f"gpu:{device.local_hardware_id}")
    return None


def fetch(leaf: Any) -> Any:
    """An array of any library, or a number, as a NumPy array."""
    library = (place_of(leaf) or Place()).library
    if library == "cupy":
        return leaf.get()
    return leaf.numpy(force=True) if library == "torch" else np.asarray(leaf)


@dataclass(frozen=True)
class Subject:
    """A backend under test.

    Attributes:
        place: Where the arguments of the checks live.
        own_place: The framework's own arrays, if they are another kind and deserve one more check.
        is_exact: False if it takes differences.
        pulls: Whether it has a reverse mode.
    """

    selector: Selector
    place: Place
    own_place: Place | None
    is_exact: bool
    pulls: bool

    @property
    def device(self) -> str:
        return self.place.device.partition(":")[0]

    @classmethod
    def of(cls, selector: Selector, device: str | None) -> Subject:
        """Raises `BackendUnavailableError` unless it runs on `device`, which by default is its own choice."""
        if device not in (None, "cpu", "gpu"):
            raise ValueError(f'device must be "cpu", "gpu" or None, not {device!r}.')
        if isinstance(selector, ad.SecondOrder):
            outer, inner = cls.of(selector.outer, device), cls.of(selector.inner, device)
            combined = ad.SecondOrder(outer.selector, inner.selector)
            return cls(combined, inner.place, None, outer.is_exact and inner.is_exact, inner.pulls)
        if device == "gpu" and getattr(selector, "device", "") is None:
            selector = dataclasses.replace(selector, device=device)  # type: ignore[call-arg]
        if (reason := selector.why_unavailable()) is not None:
            raise ad.BackendUnavailableError(reason)
        backend = resolve(selector, "gpu:0" if device == "gpu" else "cpu")
        if device is not None and not backend.device.startswith(device):
            raise ad.BackendUnavailableError(
                f"{selector!r} computes on {backend.device}, not on the {device.upper()}.\n"
                "Leave the device out, or choose another backend."
            )
        own = Place(backend.library, backend.device)
        pulls = backend.traces and backend.offers("vjp") and getattr(selector, "mode", None) != "forward"
        if backend.device != "cpu":
            return cls(selector, own, None, backend.traces, pulls)
        return cls(selector, Place(), None if own == Place() else own, backend.traces, pulls)
