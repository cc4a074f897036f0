"""Passes: each rewrites the IR into a cheaper program that gives the same values.

`optimised` runs those that come before differentiation, in order. Rerolling needs exact repeats, so common
subexpression elimination (`cse`) and loop-invariant code motion (`licm`) come after it: on each scan that it
or a transform makes, and on the whole program as the native engine lowers it. Only a function that is mostly
redundant gets `early_cse`. Dead code elimination is part of closing any graph into a function, in
`function_of` and `Function.cut`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

from adinterface._ir.function import Function
from adinterface._passes.cse import early_cse
from adinterface._passes.merge_products import merge_products
from adinterface._passes.reroll import reroll


def optimised(function: Function, step_cost: int) -> Function:
    """A traced `f` after the passes. `step_cost` is that of the backend that will compile it."""
    passes: list[Callable[[Function], Function]] = [
        early_cse,
        merge_products,
        functools.partial(reroll, step_cost=step_cost),  # It pads ragged loops, and propagates constants.
    ]
    for run in passes:
        function = run(function)
    return function
