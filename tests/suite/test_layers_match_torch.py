"""Outputs, gradients and running statistics against `torch.nn` with the same weights."""

import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import adinterface as ad
from adinterface_testsuite import layers as L
from support import assert_close

RNG = np.random.default_rng(0)
WIDE = {"dtype": np.float64, "rng": 0}
BLOCKED = np.array([[0, 1, 0, 0, 1], [0, 0, 0, 1, 0], [1, 0, 0, 0, 0]], bool)
PADDING = np.array([[0, 0, 0, 0, 1], [0, 0, 1, 1, 0]], bool)


def normal(*shape):
    return RNG.standard_normal(shape)


def case(ours, theirs, args, *inputs, keywords=None, options=None):
    keywords = keywords or {}
    extra = {} if "Pool" in ours.__name__ or ours is L.Flatten else WIDE
    name = f"{theirs.__name__}{args}{keywords or ''}{list(options or ()) or ''}"
    pair = ours(*args, **keywords, **extra), theirs(*args, **keywords).double()
    return pytest.param(*pair, inputs, options or {}, id=name.replace(" ", ""))


ATTENTION = L.MultiHeadAttention, nn.MultiheadAttention, (4, 2)
QKV = normal(3, 2, 4), normal(5, 2, 4), normal(5, 2, 4)
CASES = [
    case(L.Dense, nn.Linear, (3, 2), normal(4, 5, 3)),
    case(L.Dense, nn.Linear, (3, 2, False), normal(3)),
    case(L.Bilinear, nn.Bilinear, (3, 4, 2), normal(5, 3), normal(5, 4)),
    case(L.Embedding, nn.Embedding, (5, 3, 1), np.array([[0, 1, 4], [4, 4, 1]])),
    case(L.Flatten, nn.Flatten, (1, 2), normal(2, 3, 4, 5)),
    case(L.Conv, nn.Conv1d, (4, 6, (3,), 2, 1, 2, 2), normal(2, 4, 9)),
    case(L.Conv, nn.Conv2d, (2, 3, 3, 1, "same"), normal(2, 2, 5, 4)),
    case(L.Conv, nn.Conv3d, (2, 3, (2, 1, 2), (1, 2, 1), 0, 1, 1, False), normal(1, 2, 3, 4, 3)),
    case(L.ConvTranspose, nn.ConvTranspose1d, (4, 6, (3,), 2, 1, 1, 2, True, 2), normal(2, 4, 5)),
    case(L.ConvTranspose, nn.ConvTranspose2d, (2, 3, (2, 3), (2, 1)), normal(2, 2, 3, 3)),
    case(L.MaxPool, nn.MaxPool1d, (3, 2, 1, 2), normal(2, 2, 10), keywords={"ceil_mode": True}),
    case(L.MaxPool, nn.MaxPool2d, (2,), normal(2, 2, 5, 4)),
    case(L.MeanPool, nn.AvgPool2d, (3, 2, 1), normal(2, 2, 5, 6)),
    case(L.MeanPool, nn.AvgPool2d, (3, 2, 1, True, False), normal(2, 2, 5, 6)),
    case(L.MeanPool, nn.AvgPool3d, (2,), normal(1, 2, 4, 2, 5)),
    pytest.param(L.GlobalMeanPool(), nn.AdaptiveAvgPool2d(1), (normal(2, 3, 4, 5),), {}, id="GlobalMeanPool"),
    case(L.BatchNorm, nn.BatchNorm1d, (3,), normal(5, 3)),
    case(L.BatchNorm, nn.BatchNorm2d, (3, 1e-3, 0.3), normal(1, 3, 2, 4)),
    case(L.BatchNorm, nn.BatchNorm1d, (3, 1e-5, 0.1, False, False), normal(4, 3, 2)),
    case(L.InstanceNorm, nn.InstanceNorm1d, (3,), normal(2, 3, 4)),
    case(L.InstanceNorm, nn.InstanceNorm2d, (3, 1e-5, 0.2, True, True), normal(2, 3, 4, 2)),
    case(L.GroupNorm, nn.GroupNorm, (2, 6), normal(2, 6, 3)),
    case(L.LayerNorm, nn.LayerNorm, ((3, 4),), normal(2, 3, 4)),
    case(L.LayerNorm, nn.LayerNorm, (4, 1e-2, True, False), normal(2, 3, 4)),
    case(L.RNNCell, nn.RNNCell, (3, 4, True, "relu"), normal(2, 3), normal(2, 4)),
    case(L.GRUCell, nn.GRUCell, (3, 4), normal(2, 3), normal(2, 4)),
    case(L.LSTMCell, nn.LSTMCell, (3, 4), normal(2, 3), (normal(2, 4), normal(2, 4))),
    case(L.LSTMCell, nn.LSTMCell, (3, 4, False), normal(3)),
    case(L.RNN, nn.RNN, (3, 4, 2), normal(5, 2, 3), normal(2, 2, 4)),
    case(L.GRU, nn.GRU, (3, 4), normal(2, 5, 3), keywords={"batch_first": True, "bidirectional": True}),
    case(L.GRU, nn.GRU, (3, 4), normal(5, 3), keywords={"bias": False}),
    case(
        L.LSTM,
        nn.LSTM,
        (3, 2, 2),
        normal(4, 1, 3),
        tuple(normal(2, 4, 1, 2)),
        keywords={"bidirectional": True},
    ),
    case(*ATTENTION, *QKV, options={"need_weights": True}),
    case(*ATTENTION, *QKV, options={"need_weights": True, "attn_mask": BLOCKED, "key_padding_mask": PADDING}),
    case(*ATTENTION, *QKV, options={"need_weights": True, "attn_mask": normal(4, 3, 5)}),
    case(*ATTENTION, normal(3, 4), normal(5, 4), normal(5, 4), options={"need_weights": True}),
    case(
        *ATTENTION,
        normal(2, 3, 4),
        normal(2, 5, 3),
        normal(2, 5, 6),
        keywords={"batch_first": True, "kdim": 3, "vdim": 6},
        options={"need_weights": True},
    ),
]


def counterpart(module, path):
    """PyTorch's parameter for one of our paths, and the rows of it that we hold."""
    if cell := re.fullmatch(r"cells\[(\d+)\]\.(\w+)", path):
        layer, backwards = divmod(int(cell[1]), 1 + module.bidirectional)
        return getattr(module, f"{cell[2]}_l{layer}{'_reverse' * backwards}"), slice(None)
    if projection := re.fullmatch(r"([qkv])_proj\.(\w+)", path):
        packed = getattr(module, f"in_proj_{projection[2]}")
        if packed is None:
            return getattr(module, f"{projection[1]}_proj_weight"), slice(None)
        start = "qkv".index(projection[1]) * module.embed_dim
        return packed, slice(start, start + module.embed_dim)
    return module.get_parameter(path), slice(None)


def to_torch(value):
    if isinstance(value, tuple):
        return tuple(map(to_torch, value))
    if isinstance(value, np.ndarray):
        return torch.tensor(value, requires_grad=value.dtype.kind == "f")
    return value


def assert_same(model, module, inputs, options):
    """Compare one call in both styles, and return the model with its new state."""
    module.zero_grad()
    tensors = to_torch(inputs)
    expected = ad.tree.leaves(module(*tensors, **{name: to_torch(value) for name, value in options.items()}))
    weights = [normal(*y.shape) for y in expected]
    sum((y * torch.tensor(w)).sum() for y, w in zip(expected, weights, strict=True)).backward()
    places = [counterpart(module, path) for path in ad.tree.paths(model)]
    slopes = [p.grad[rows] for p, rows in places] + [x.grad for x in ad.tree.leaves(tensors)]

    params, state = L.setup(0, model)
    params = ad.tree.ravel(params)[1](ad.tree.ravel(model)[0])
    state = {name: getattr(model, name) if "running" in name else value for name, value in state.items()}
    styles = [
        (lambda x: ad.tree.leaves(x[0](*x[1], **options)), (model, inputs)),
        (lambda x: ad.tree.leaves(L.apply(model, x[1], x[0], state, **options)[0]), (params, inputs)),
    ]
    for f, x in styles:
        values, gradient = ad.value_and_pullback(f, ad.AutoNumPy(), x, weights)
        for ours, theirs in zip(values + ad.tree.leaves(gradient), expected + slopes, strict=True):
            assert_close(ours, theirs.detach(), rtol=1e-9, atol=1e-11)
    return model.step(*inputs, **options)[1]


@pytest.mark.parametrize(("model", "module", "inputs", "options"), CASES)
def test_layer(model, module, inputs, options):
    model = ad.tree.map(lambda w: normal(*w.shape), model)
    assert ad.tree.ravel(model)[0].size == sum(p.numel() for p in module.parameters())
    for path, leaf in zip(ad.tree.paths(model), ad.tree.leaves(model), strict=True):
        parameter, rows = counterpart(module, path)
        parameter.data[rows] = torch.tensor(leaf)
    model = assert_same(model, module, inputs, options)
    if getattr(module, "track_running_stats", False):
        model = assert_same(model, module, (3 * inputs[0] + 1,), options)
        assert_close(model.running_mean, module.running_mean)
        assert_close(model.running_var, module.running_var)
        assert_same(model.eval(), module.eval(), inputs, options)


LABELS = np.array([[2, 0], [1, 1], [0, 2], [2, 2]])
SOFT = RNG.dirichlet(np.ones(3), 4)
BITS = RNG.random((4, 3)) < 0.5


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize(
    ("ours", "theirs", "x", "target", "options"),
    [
        (L.mse_loss, F.mse_loss, normal(4, 3), normal(4, 3), {}),
        (L.huber_loss, F.huber_loss, normal(4, 3), normal(4, 3), {"delta": 0.7}),
        (L.logit_cross_entropy, F.cross_entropy, normal(4, 3), SOFT, {}),
        (L.logit_cross_entropy, F.cross_entropy, normal(4, 3, 2), LABELS, {}),
        (L.cross_entropy, lambda p, t, **k: F.nll_loss(p.log(), t, **k), SOFT, LABELS[:, 0], {}),
        (L.binary_cross_entropy, F.binary_cross_entropy, SOFT, BITS, {}),
        (L.logit_binary_cross_entropy, F.binary_cross_entropy_with_logits, 30 * normal(4, 3), BITS, {}),
    ],
)
def test_loss(ours, theirs, x, target, options, reduction):
    tensor = to_torch(x)
    expected = theirs(
        tensor, torch.tensor(target * 1.0 if target.dtype == bool else target), reduction=reduction, **options
    )
    expected.sum().backward()
    value, pull = ad.vjp(lambda x: ours(x, target, reduction=reduction, **options), ad.AutoNumPy(), x)
    assert_close(value, expected.detach())
    assert_close(pull(np.ones_like(value)), tensor.grad)
