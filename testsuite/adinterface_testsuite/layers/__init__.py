"""Neural-network layers in portable code, with PyTorch's layouts and argument names.

A layer holds its arrays and is called as `model(x)`, as in Flux. The same layer also runs on explicit
arrays, as in Lux: `params, state = setup(rng, model)`, then `y, state = apply(model, x, params, state)`.
"""

from adinterface._public import publish as _publish
from adinterface_testsuite.layers._attention import MultiHeadAttention
from adinterface_testsuite.layers._containers import Chain, Maxout, Parallel, SkipConnection
from adinterface_testsuite.layers._convolution import Conv, ConvTranspose, GlobalMeanPool, MaxPool, MeanPool
from adinterface_testsuite.layers._dropout import Dropout
from adinterface_testsuite.layers._layer import Layer, apply, setup
from adinterface_testsuite.layers._linear import Bilinear, Dense, Embedding, Flatten, Scale
from adinterface_testsuite.layers._losses import (
    binary_cross_entropy,
    cross_entropy,
    huber_loss,
    logit_binary_cross_entropy,
    logit_cross_entropy,
    mse_loss,
)
from adinterface_testsuite.layers._normalisation import BatchNorm, GroupNorm, InstanceNorm, LayerNorm
from adinterface_testsuite.layers._recurrent import GRU, LSTM, RNN, GRUCell, LSTMCell, RNNCell

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "BatchNorm",
    "Bilinear",
    "Chain",
    "Conv",
    "ConvTranspose",
    "Dense",
    "Dropout",
    "Embedding",
    "Flatten",
    "GRUCell",
    "GlobalMeanPool",
    "GroupNorm",
    "InstanceNorm",
    "LSTMCell",
    "Layer",
    "LayerNorm",
    "MaxPool",
    "Maxout",
    "MeanPool",
    "MultiHeadAttention",
    "Parallel",
    "RNNCell",
    "Scale",
    "SkipConnection",
    "apply",
    "binary_cross_entropy",
    "cross_entropy",
    "huber_loss",
    "logit_binary_cross_entropy",
    "logit_cross_entropy",
    "mse_loss",
    "setup",
]
_publish(globals())
