import os
from importlib.metadata import version

import pytest

import adinterface as ad
from frameworks import ABSENT, absent_behind, absent_in, why_skipped
from support import ENGINES

_ONLY_FOR = {
    "torch": ["suite/test_layers_match_torch.py", "gpu/test_torch_as_on_cuda.py"],
    "cupy": ["gpu/test_evidence.py"],
}
collect_ignore = [path for name in ABSENT for path in _ONLY_FOR.get(name, [])]

# XLA's older emitters compile a third sooner. Later releases lack them, and abort at the flag.
if os.environ.get("JAX_DISABLE_MOST_OPTIMIZATIONS") and version("jaxlib").startswith("0.10."):
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")


def pytest_terminal_summary(terminalreporter):
    for name in sorted(ABSENT):
        terminalreporter.write_line(f"{why_skipped(name)}, so the tests that need it were skipped.")


def pytest_runtest_setup(item):
    if name := absent_in([*getattr(getattr(item, "callspec", None), "params", {}).values()]):
        pytest.skip(why_skipped(name))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except Exception as error:
        if name := absent_behind(error):
            pytest.skip(why_skipped(name))
        raise


@pytest.fixture(params=ENGINES, ids=lambda selector: selector.name)
def engine(request):
    """Each of the four engines."""
    return request.param


@pytest.fixture(params=["unprepared", "prepared"])
def run(request, engine):
    """`run(op, f, x, *args, **options)` on each engine, directly and through `prepare`."""

    def call(op, f, *args, has_aux=False, **options):
        if request.param == "unprepared":
            return op(f, engine, *args, has_aux=has_aux, **options)
        return ad.prepare(op, f, engine, *args, has_aux=has_aux)(*args, **options)

    return call
