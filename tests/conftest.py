import pytest

import adinterface as ad
from support import ENGINES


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
