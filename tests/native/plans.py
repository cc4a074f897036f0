"""Looking at the plans that the native engine compiles."""

import math

import adinterface as ad
from adinterface_native.compile.loops import For, Loop

NATIVE = ad.AutoNumPy()


def work(steps):
    """How many elements the loops among the steps visit, with both sides of a branch."""
    total = 0
    for step in steps:
        inside = sum(map(work, step.blocks)) * (step.count if type(step) is For else 1)
        total += math.prod(step.extents) if type(step) is Loop else inside
    return total
