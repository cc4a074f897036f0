"""Loops, branches, batching and checkpoints, as operations whose parameters are recorded functions."""

from adinterface._control.calls import checkpoint, cond
from adinterface._control.loops import scan, while_loop
from adinterface._control.mapping import vmap

__all__ = ["checkpoint", "cond", "scan", "vmap", "while_loop"]
