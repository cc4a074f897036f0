import dataclasses
import pickle
import subprocess
import sys

import pytest

import adinterface as ad

SELECTORS = [
    ad.AutoNumPy(),
    ad.AutoCuPy(device="gpu:1"),
    ad.AutoJAX(mode="forward"),
    ad.AutoTorch(compile=True),
    ad.AutoAutograd(mode="reverse"),
    ad.AutoFiniteDiff(step=1e-3),
    ad.SecondOrder(ad.AutoFiniteDiff(), ad.AutoJAX()),
]


@pytest.mark.parametrize("selector", SELECTORS, ids=repr)
def test_a_selector_is_a_value(selector):
    copy = pickle.loads(pickle.dumps(selector))
    assert copy == selector and hash(copy) == hash(selector)
    assert SELECTORS.count(copy) == 1
    with pytest.raises(dataclasses.FrozenInstanceError):
        selector.mode = "forward"
    assert isinstance(selector.is_available(), bool)


def test_importing_and_selecting_load_nothing():
    code = """
import sys, pickle, adinterface as ad
for name in "numpy cupy jax torch autograd finitediff".split():
    assert pickle.loads(pickle.dumps(ad.backend(name))).name == name
print(*{name.partition(".")[0] for name in sys.modules})
"""
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"jax", "torch", "autograd", "cupy", "scipy", "flax", "equinox", "rich"} & set(loaded)
    assert not [name for name in loaded if name.startswith("adinterface_")]


def test_options_are_keywords_and_are_checked():
    with pytest.raises(TypeError):
        ad.AutoJAX("forward")
    wrong = {
        "jax": {"mode": "backward"},
        "torch": {"device": "cuda"},
        "finitediff": {"step": 0},
    }
    for name, options in wrong.items():
        with pytest.raises(ValueError, match=next(iter(options))):
            ad.backend(name, **options)
    with pytest.raises(ValueError, match="compile"):
        ad.AutoTorch(compile="no")
    with pytest.raises(TypeError, match="two selectors"):
        ad.SecondOrder("jax", ad.AutoJAX())
    with pytest.raises(ad.BackendUnavailableError, match="numpy, cupy, jax"):
        ad.backend("tensorflow")


def test_available_backends():
    names = [selector.name for selector in ad.available_backends()]
    assert {"numpy", "jax", "torch", "autograd", "finitediff"} <= set(names)
    assert ("cupy" in names) == ad.AutoCuPy().is_available()


@pytest.mark.parametrize("name", ["jax", "torch", "cupy"])
def test_a_missing_gpu_is_never_swapped_for_the_cpu(name):
    selector = ad.backend(name, device="gpu:99")
    assert not selector.is_available()
    with pytest.raises(ad.BackendUnavailableError):
        ad.gradient(lambda x: x * x, selector, 1.0)


def test_a_missing_dependency_of_ours_is_not_blamed_on_the_framework():
    class WithoutIt(ad.AutoTorch):
        def load(self):
            raise ModuleNotFoundError("No module named 'array_api_compat'", name="array_api_compat")

    assert WithoutIt().why_unavailable().endswith("pip install array-api-compat")
