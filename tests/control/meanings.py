"""The plain Python that each construct means."""

import copy
import types

import numpy as np


def python_scan(step, state, xs=None, length=None, reverse=False, checkpoint=False):
    state, ys = copy.deepcopy(state), []
    order = slice(None, None, -1 if reverse else 1)
    for item in [None] * length if xs is None else xs[order]:
        state, y = step(state, item)
        ys.append(copy.deepcopy(y))
    return state, None if ys[0] is None else np.stack(ys[order])


def python_while(condition, step, state):
    while condition(state):
        state = step(state)
    return state


PYTHON = types.SimpleNamespace(
    scan=python_scan,
    while_loop=python_while,
    cond=lambda predicate, if_true, if_false, *operands: (if_true if predicate else if_false)(*operands),
    vmap=lambda fn: lambda *batches: np.stack([fn(*rows) for rows in zip(*batches, strict=True)]),
    checkpoint=lambda fn: fn,
)
