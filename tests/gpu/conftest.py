import pytest

import adinterface as ad


@pytest.fixture
def cp():
    """CuPy on a GPU, or the stand-in for it. With neither, a test fails rather than skips."""
    if (reason := ad.AutoCuPy().why_unavailable()) is not None:
        pytest.fail(reason, pytrace=False)
    import cupy

    return cupy


@pytest.fixture(params=["unprepared", "prepared"])
def on_gpu(request, cp):
    """`on_gpu(op, f, x, *args)` with `AutoCuPy`, directly and compiled."""

    def call(op, f, *args):
        if request.param == "unprepared":
            return op(f, ad.AutoCuPy(), *args)
        prepared = ad.prepare(op, f, ad.AutoCuPy(), *args)
        assert prepared.info.compiled
        return prepared(*args)

    return call
