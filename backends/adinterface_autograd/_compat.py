"""The private names of autograd's that the adapter needs."""

from __future__ import annotations

from typing import Any

from autograd.tracer import isbox

from adinterface.extend import Array, private_member


def node_at(value: Array, level: float) -> Any:
    """The node of a value in the trace at some level, or `None` if that trace does not follow it."""
    if not isbox(value) or private_member(value, "_trace", "autograd", "AutoAutograd") != level:
        return None
    return private_member(value, "_node", "autograd", "AutoAutograd")


def unboxed(box: Array) -> Array:
    """What the innermost trace of a value has wrapped."""
    return private_member(box, "_value", "autograd", "AutoAutograd")
