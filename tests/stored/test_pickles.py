"""Pickles that each release wrote must open, and work. A folder is named after the release's commit."""

import dataclasses
import functools
import importlib
import io
import pickle
import pkgutil
import subprocess
import sys
import typing
from pathlib import Path

import numpy as np
import pytest

import adinterface as ad
import scipy
from adinterface_testsuite import layers
from stored.functions import DATA, cubes, objective
from support import assert_close

X = np.array([1.0, 2.0])


HERE = Path(__file__).parent
MODULES = "adinterface", *(f"adinterface.{name}" for name in ("ops", "tree", "training", "extend"))


# A spline's state is in SciPy's own format, which only the release that wrote the sample can read.
SCIPY_READS_ITS_SPLINE = scipy.__version__.startswith("1.17.")


class _Unread:
    def __setstate__(self, state):
        pass


class _Unpickler(pickle.Unpickler):
    def find_class(self, module, name):
        is_of_spline = name == "CubicSpline" or module.startswith("scipy._lib.array_api_compat")
        return _Unread if is_of_spline and not SCIPY_READS_ITS_SPLINE else super().find_class(module, name)


def load(release, name):
    reader = _Unpickler if name == "others" else pickle.Unpickler
    return reader(io.BytesIO((HERE / release / f"{name}.pickle").read_bytes())).load()


@pytest.fixture(params=["6b03e40", "885a8c8"])
def stored(request):
    return functools.partial(load, request.param)


def test_selectors(stored):
    assert stored("selectors")[:7] == [
        ad.AutoNumPy(),
        ad.AutoCuPy(device="gpu:1"),
        ad.AutoJAX(mode="forward"),
        ad.AutoTorch(compile=True),
        ad.AutoAutograd(),
        ad.AutoFiniteDiff(step=1e-3),
        ad.SecondOrder(ad.AutoNumPy(), ad.AutoJAX()),
    ]


def test_every_public_function_and_class(stored):
    names = stored("names")
    assert len(names) > 30
    assert names == {
        name: pkgutil.resolve_name(name if ":" in name else f"adinterface:{name}") for name in names
    }


def test_a_prepared_operator(stored):
    prepared = stored("prepared")
    assert_close(prepared(X), 3 * X**2)
    assert prepared.info.compiled


@pytest.mark.parametrize("name", ["custom_rule", "differentiate_with", "portable", "raw"])
def test_wrappers(stored, name):
    f = stored("wrappers")[name]
    assert_close(ad.gradient(f, ad.AutoJAX(), X), 3 * X**2)
    assert_close(ad.pushforward(f, ad.AutoJAX(), X, X), 27.0)


def test_a_function_that_fills_an_array(stored):
    assert_close(ad.jacobian(stored("inplace"), ad.AutoNumPy(), X), np.diag(2 * X))


def test_a_diagnosis(stored):
    assert str(stored("nonfinite")).startswith("log made an infinity in the forward pass, at model.py")


def test_training_resumes_with_the_step_that_the_release_would_have_taken(stored):
    ts, loss, params = stored("training")
    found, _, ts = ad.training.train_step(objective, ad.AutoNumPy(), ts, DATA)
    assert ts.step == 2
    assert_close(found, loss, rtol=1e-5)
    assert_close(ad.tree.ravel(ts.params)[0], params, rtol=1e-4, atol=1e-4)


def test_a_recurrent_layer(stored):
    layer, params, state, sequence, expected = stored("recurrent")
    assert_close(ad.tree.leaves(layers.apply(layer, sequence, params, state)[0])[0], expected, rtol=1e-5)


def test_what_only_the_second_release_had():
    found = load("885a8c8", "others")
    assert load("885a8c8", "selectors")[7:] == [
        ad.AutoSparse(ad.AutoNumPy()),
        ad.AutoSparse(ad.AutoJAX(), pattern=np.eye(2, dtype=bool)),
    ]
    assert_close(ad.gradient(found["implicit"], ad.AutoNumPy(), 8.0), 1 / 12)
    assert_close(found["sparse"](X).toarray(), np.diag(6 * X))
    if SCIPY_READS_ITS_SPLINE:
        assert_close(ad.gradient(found["spline"], ad.AutoNumPy(), 1.5), 3 * 1.5**2)
    assert_close(ad.gradient(found["distribution"].logpdf, ad.AutoNumPy(), 2.0), 1 / 2 - 1 / 3)
    assert found["info"].compiled and found["report"] == ad.check_gradient(cubes, ad.AutoNumPy(), X)
    assert (found["scenario"].f, found["result"].status, str(found["error"])) == (cubes, "pass", "words")


def test_a_process_that_has_imported_nothing_opens_them():
    program = "import pickle, sys; [pickle.load(open(path, 'rb')) for path in sys.argv[1:]]"
    for release in "6b03e40", "885a8c8":
        paths = [HERE / release / f"{name}.pickle" for name in ("prepared", "wrappers", "selectors")]
        subprocess.run([sys.executable, "-c", program, *paths], cwd=HERE.parent, check=True)


@pytest.mark.parametrize("module", [*MODULES, "adinterface_testsuite", "adinterface_testsuite.layers"])
def test_a_new_pickle_names_only_public_modules(module):
    namespace = vars(importlib.import_module(module))
    values = [namespace[name] for name in namespace["__all__"]]
    ours = [value for value in values if getattr(value, "__module__", "").startswith("adinterface")]
    assert ours and [value for value in ours if b"._" in pickle.dumps(value)] == []
    for value in filter(dataclasses.is_dataclass, ours):
        typing.get_type_hints(value)
