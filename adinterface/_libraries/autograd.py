"""The boxes of HIPS autograd."""

from __future__ import annotations

from adinterface._libraries.numpy import Library
from adinterface._libraries.specs import Array


class _AutogradBoxes(Library):
    """The arrays that raw code sees on HIPS autograd."""

    name = "autograd"
    classes = (("autograd.numpy.numpy_boxes", "ArrayBox"),)
    mutable = False

    def is_tracer(self, array: Array) -> bool:
        return True

    def copy(self, array: Array) -> Array:
        return array


AUTOGRAD = _AutogradBoxes()
