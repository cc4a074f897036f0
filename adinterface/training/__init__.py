"""Optimisers and training steps that work with every backend and every array library."""

from adinterface._public import publish as _publish
from adinterface.training._optimizers import SGD, Adam, AdamW
from adinterface.training._steps import TrainState, apply_gradients, compute_gradients, train_step
from adinterface.training._updates import OptimizerState as _OptimizerState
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
_publish(globals())
# Users hold one, and never need its class, but pickles name it.
_OptimizerState.__module__, _OptimizerState.__qualname__ = __name__, "_OptimizerState"
