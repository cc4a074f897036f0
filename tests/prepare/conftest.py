import pytest

import adinterface as ad


@pytest.fixture(params=[ad.AutoNumPy(), ad.AutoJAX()], ids=lambda selector: selector.name)
def compiler(request):
    """Each engine that compiles by default."""
    return request.param
