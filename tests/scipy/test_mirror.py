"""How a module of `adinterface.scipy` stands for SciPy's."""

import inspect
import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.cluster.vq
import scipy.constants
import scipy.linalg
import scipy.stats

import adinterface as ad
from adinterface._compat.frames import frames_of
from adinterface._compat.scipy import called_in
from adinterface.scipy import _registry

NUMPY = ad.AutoNumPy()
X = np.array([[1.0, 2.0], [4.0, 3.0]])


def test_only_the_modules_in_use_are_loaded():
    program = """if True:
        import sys, adinterface.scipy
        assert "scipy" not in sys.modules
        from adinterface.scipy.constants import c
        from adinterface.scipy.linalg import expm
        assert not {"scipy.stats", "scipy.optimize", "scipy.signal", "scipy.special"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_module_with_no_rules_is_scipys():
    from adinterface.scipy.cluster.vq import whiten

    from adinterface.scipy import cluster, constants

    assert constants.c == scipy.constants.c and constants.__all__ == scipy.constants.__all__
    assert cluster.vq.whiten is whiten is pickle.loads(pickle.dumps(whiten))
    assert inspect.signature(whiten) == inspect.signature(scipy.cluster.vq.whiten)
    np.testing.assert_array_equal(whiten(X), scipy.cluster.vq.whiten(X))
    with pytest.raises(ModuleNotFoundError):
        import adinterface.scipy.nothing  # noqa: F401


def test_a_function_with_no_rule_is_named_unless_no_derivative_is_at_stake():
    from adinterface.scipy.cluster.vq import whiten

    with pytest.raises(ad.TraceError, match=r"scipy\.cluster\.vq\.whiten has no derivative rule"):
        ad.gradient(lambda x: whiten(x).sum(), NUMPY, X)
    found = ad.gradient(lambda x: np.sum(x * whiten(ad.stop_gradient(x))), NUMPY, X)
    np.testing.assert_array_equal(found, scipy.cluster.vq.whiten(X))


def test_a_keyword_with_no_rule_is_named(monkeypatch):
    monkeypatch.setitem(_registry.RULES, "linalg.norm", lambda a: np.linalg.norm(a))
    norm = _registry.override("linalg.norm", scipy.linalg.norm)
    found = ad.gradient(lambda x: norm(x, None, check_finite=False), NUMPY, X)
    np.testing.assert_allclose(found, X / np.linalg.norm(X))
    with pytest.raises(ad.TraceError, match=r"scipy\.linalg\.norm cannot be differentiated with ord="):
        ad.gradient(lambda x: norm(x, 1), NUMPY, X)
    with pytest.raises(TypeError, match="unexpected keyword"):
        ad.gradient(lambda x: norm(x, order=1), NUMPY, X)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("linalg.eigh", lambda: scipy.linalg.eigh(np.ones((2, 3)))),
        ("linalg.eigh", lambda: scipy.linalg.eigh([[1], [1, 2]])),
        ("stats.norm", lambda: scipy.stats.norm.logpdf("a")),
    ],
)
def test_the_function_that_failed_is_found_by_name(name, call):
    with pytest.raises((ValueError, TypeError)) as caught:
        call()
    assert called_in(frames_of(caught.value)) == name
