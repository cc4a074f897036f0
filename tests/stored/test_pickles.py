"""Pickles that release 0.1.0 wrote must open, and work."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import adinterface as ad
from adinterface_testsuite import layers
from stored.functions import DATA, objective
from support import assert_close

X = np.array([1.0, 2.0])


def stored(name):
    return pickle.loads(Path(__file__).with_name(f"{name}_0.1.0.pickle").read_bytes())


def test_selectors():
    assert stored("selectors") == [
        ad.AutoNumPy(),
        ad.AutoCuPy(device="gpu:1"),
        ad.AutoJAX(mode="forward"),
        ad.AutoTorch(compile=True),
        ad.AutoAutograd(),
        ad.AutoFiniteDiff(step=1e-3),
        ad.SecondOrder(ad.AutoNumPy(), ad.AutoJAX()),
    ]


def test_every_public_function_and_class():
    names = stored("names")
    assert len(names) > 30
    assert names == {name: getattr(ad, name) for name in names}


def test_a_prepared_operator():
    prepared = stored("prepared")
    assert_close(prepared(X), 3 * X**2)
    assert prepared.info.compiled


@pytest.mark.parametrize("name", ["custom_rule", "differentiate_with", "portable", "raw"])
def test_wrappers(name):
    f = stored("wrappers")[name]
    assert_close(ad.gradient(f, ad.AutoJAX(), X), 3 * X**2)
    assert_close(ad.pushforward(f, ad.AutoJAX(), X, X), 27.0)


def test_a_function_that_fills_an_array():
    assert_close(ad.jacobian(stored("inplace"), ad.AutoNumPy(), X), np.diag(2 * X))


def test_a_diagnosis():
    assert str(stored("nonfinite")).startswith("log made an infinity in the forward pass, at model.py")


def test_training_resumes_with_the_step_that_the_release_would_have_taken():
    ts, loss, params = stored("training")
    found, _, ts = ad.training.train_step(objective, ad.AutoNumPy(), ts, DATA)
    assert ts.step == 2
    assert_close(found, loss, rtol=1e-5)
    assert_close(ad.tree.ravel(ts.params)[0], params, rtol=1e-4, atol=1e-4)


def test_a_recurrent_layer():
    layer, params, state, sequence, expected = stored("recurrent")
    assert_close(ad.tree.leaves(layers.apply(layer, sequence, params, state)[0])[0], expected, rtol=1e-5)
