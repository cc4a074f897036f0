"""Optimisers and training steps that work with every backend and every array library."""

from adinterface.training._optimizers import SGD, Adam, AdamW
from adinterface.training._state import OptimizerState as _OptimizerState
from adinterface.training._steps import TrainState, apply_gradients, compute_gradients, train_step
from adinterface.training._updates import setup, update

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "TrainState",
    "apply_gradients",
    "compute_gradients",
    "setup",
    "train_step",
    "update",
]

# Pickles name these classes, so their names must not depend on the private modules.
for _class in SGD, Adam, AdamW, TrainState, _OptimizerState:
    _class.__module__ = __name__
_OptimizerState.__qualname__ = "_OptimizerState"
