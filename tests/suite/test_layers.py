"""What the layers do that PyTorch has no counterpart for."""

import pickle

import jax
import numpy as np
import pytest

import adinterface as ad
from adinterface_testsuite import layers as L
from frameworks import torch
from support import assert_close, numerical_gradient

X = np.random.default_rng(0).standard_normal((6, 3))


class Hoard(L.Layer):
    def __init__(self):
        self.weights = {"w": X}


def network():
    return L.Chain(
        L.Dense(3, 4, rng=1), L.BatchNorm(4, activation=np.tanh), L.Dropout(0.25, rng=2), L.Dense(4, 2, rng=3)
    )


def test_containers_follow_their_formulas():
    a, b = L.Dense(3, 3, rng=0), L.Dense(3, 3, rng=1)
    first, second = X @ a.weight.T + a.bias, X @ b.weight.T + b.bias
    assert_close(L.Chain(a, np.sin, b)(X), np.sin(first) @ b.weight.T + b.bias)
    assert_close(L.Parallel(np.subtract, a, b)(X), first - second)
    assert_close(L.Parallel(np.subtract, a, np.cos)(X, 2 * X), first - np.cos(2 * X))
    assert_close(L.SkipConnection(a)(X), first + X)
    assert_close(L.Maxout(a, b)(X), np.maximum(first, second))
    scale = {"weight": X[0], "bias": X[1]}
    assert_close(L.apply(L.Scale(3, activation=np.exp), X, scale, {})[0], np.exp(X * X[0] + X[1]))


def test_a_call_changes_nothing_and_a_step_returns_the_new_state():
    model = network()
    before = pickle.dumps(model)
    y, stepped = model.step(X)
    assert_close(model(X), y)
    assert pickle.dumps(model) == before
    assert_close(stepped[1].running_mean, 0.1 * model[0](X).mean(axis=0), rtol=1e-6)
    assert stepped[0].weight is model[0].weight
    assert not np.allclose(stepped(X), y)


def test_only_parameters_are_differentiated():
    names = [f"layers[{i}].{name}" for i in (0, 1, 3) for name in ("weight", "bias")]
    assert ad.tree.paths(network()) == ad.tree.paths(L.setup(0, network())[0]) == names
    assert ad.tree.paths(L.Chain(L.GRU(1, 1, 2, dropout=0.5).dropout, L.LayerNorm(2, bias=False))) == [
        "layers[1].weight"
    ]


def test_a_layer_shows_no_default_in_place_of_its_argument():
    assert getattr(L.RNNCell(1, 1, nonlinearity="relu"), "nonlinearity", "relu") == "relu"
    assert not getattr(L.LayerNorm(2, elementwise_affine=False), "elementwise_affine", False)


def test_setup_is_seeded_and_keeps_ties():
    first, second = L.Dense(3, 3), L.Dense(3, 3)
    second.weight = first.weight
    model = L.Chain(first, second)
    a, b = L.setup(np.random.default_rng(5), model)[0]["layers"]
    assert a["weight"] is b["weight"]
    assert not np.array_equal(a["bias"], b["bias"])
    assert np.array_equal(a["weight"], L.setup(5, model)[0]["layers"][0]["weight"])
    assert not np.array_equal(a["weight"], first.weight)


def test_a_users_layer_carries_the_state_of_those_inside_it():
    class Twice(L.Layer):
        def __init__(self):
            self.gain, self.noise = np.ones(3), L.Dropout()

        def forward(self, x):
            return self.gain * (self.noise(x) + self.noise(x))

    params, state = L.setup(0, Twice())
    y, after = L.apply(Twice(), np.ones((50, 3)), params, state)
    assert set(np.unique(y)) == {0, 2, 4}
    assert after["noise"]["seed"] == state["noise"]["seed"] + 2


def test_dropout_has_the_same_mask_everywhere_and_a_new_one_each_step(engine):
    model, x = L.Dropout(0.5), np.ones((8, 16), np.float32)
    _, state = L.setup(0, model)

    def f(x, state):
        y, state = L.apply(model, x, {}, state)
        return np.sum(y), state

    step, masks = ad.prepare(ad.gradient, f, engine, x, state, has_aux=True), set()
    for _ in range(3):
        expected = L.apply(model, x, {}, state)[0]
        mask, state = step(x, state)
        assert np.array_equal(mask, expected)
        assert mask.dtype == np.float32 and state["seed"].dtype == np.int64
        masks.add(mask.tobytes())
    assert len(masks) == 3 and step.info.preparations == 1


def test_dropout_masks_are_independent_draws():
    layer, masks = L.Dropout(0.3, rng=0), []
    for _ in range(200):
        y, layer = layer.step(np.ones(500))
        masks.append(y == 0)
    dropped = np.array(masks)
    assert_close(y.max(), 1 / 0.7)
    assert abs(dropped.mean() - 0.3) < 0.006
    for a, b in (dropped[1:], dropped[:-1]), (dropped[:, 1:], dropped[:, :-1]):
        assert abs((a & b).mean() - 0.09) < 0.005
    assert_close(layer.eval()(X), X)
    assert not L.Dropout(1.0)(X).any()


@pytest.mark.parametrize(
    ("convert", "engine"), [(torch.tensor, ad.AutoTorch()), (jax.numpy.asarray, ad.AutoJAX())]
)
def test_layers_run_on_a_frameworks_arrays(convert, engine):
    model, x = network(), X.astype(np.float32)
    moved = ad.tree.map(convert, model)
    y = moved(convert(x))
    assert type(y) is type(convert(x))
    assert_close(y, model(x), rtol=1e-4, atol=1e-6)
    gradient = ad.gradient(lambda m, x: L.mse_loss(m(x), 0 * y), engine, moved, convert(x))
    vector, unravel = ad.tree.ravel(ad.tree.map(lambda w: w.astype(float), model))
    expected = numerical_gradient(lambda v: np.mean(unravel(v)(X) ** 2), vector)
    assert_close(ad.tree.ravel(gradient)[0], expected, rtol=1e-3, atol=1e-5)


def test_zero_log_zero_is_zero_with_a_finite_gradient():
    target = np.array([[True, False, False]])
    value, gradient = ad.value_and_gradient(
        L.cross_entropy, ad.AutoNumPy(), np.array([[0.25, 0.75, 0]]), target
    )
    assert_close(value, np.log(4))
    assert_close(gradient, [[-4, 0, 0]])
    value, gradient = ad.value_and_gradient(
        L.logit_cross_entropy, ad.AutoNumPy(), np.array([[0, 0, -np.inf]]), target
    )
    assert_close(value, np.log(2))
    assert_close(gradient, [[-0.5, 0.5, 0]])


def test_attention_masks():
    layer = L.MultiHeadAttention(3, 1, rng=0)
    later = np.triu(np.ones((6, 6), bool), 1)
    assert_close(layer(X, is_causal=True), layer(X, attn_mask=later))
    later[2] = True
    assert_close(layer(X, attn_mask=later)[2], layer.out_proj.bias)
    assert np.isfinite(ad.gradient(lambda x: np.sum(layer(x, attn_mask=later)), ad.AutoNumPy(), X)).all()


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: L.BatchNorm(3)(X[:1]), ValueError, r"more than one value a channel.*\n.*model.eval\(\)"),
        (lambda: L.Dense(4, 2)(X), ValueError, "length 4 on axis -1"),
        (lambda: L.Dense(0, 2), ValueError, "in_features"),
        (lambda: L.Dense(3, 2, np.tanh), TypeError, "activation="),
        (lambda: L.GRUCell(3, 2, np.tanh), TypeError, "activation="),
        (lambda: L.Conv(2, 2, 3, groups=0), ValueError, "positive integer for groups"),
        (lambda: L.Conv(6, 2, 3)(X[None]), ValueError, r"such as \(3,\)"),
        (lambda: L.GroupNorm(2, 3), ValueError, "must divide"),
        (lambda: L.Dropout(1.5), ValueError, "probability"),
        (lambda: L.Chain([np.sin]), TypeError, "one an argument"),
        (lambda: L.Embedding(3, 2)(X), TypeError, "integer"),
        (lambda: L.LSTM(3, 2)(X, np.zeros((1, 2))), ValueError, "pair"),
        (lambda: L.mse_loss(X[:, :1], X[:, 0]), ValueError, "Reshape"),
        (lambda: L.logit_cross_entropy(X, np.full(6, 3)), IndexError, "out of bounds"),
        (lambda: L.logit_cross_entropy(X, np.full(6, -1)), IndexError, "out of bounds"),
        (lambda: L.setup(0, Hoard()), ad.StructureError, "Hoard.weights holds arrays"),
        (lambda: L.setup(network(), 0), TypeError, r"setup\(rng, model\)"),
        (
            lambda: L.apply(network(), X, *L.setup(0, network())[::-1]),
            ad.StructureError,
            r"params.layers\[0\]",
        ),
    ],
)
def test_bad_input_is_explained(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_integer_labels_and_a_frozen_embedding_compile():
    table, rows, labels = L.Embedding(4, 3, rng=0), np.array([3, 0]), np.array([1, 2])

    def f(w, rows, labels):
        return L.logit_cross_entropy(w * table(rows), labels)

    step = ad.prepare(ad.gradient, f, ad.AutoJAX(), X[0], rows, labels)
    expected = numerical_gradient(lambda w: f(w, labels, labels - 1), X[0])
    assert_close(step(X[0], labels, labels - 1), expected)
    assert step.info.compiled
    with pytest.raises(IndexError):
        step(X[0], rows, labels + 1)
