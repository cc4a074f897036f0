"""The suite's sparse family passes, and fails where a colouring is wrong."""

import numpy as np

import adinterface as ad
from adinterface._sparsity import operators
from adinterface_testsuite import check, scenarios

FAMILY = [scenario for scenario in scenarios() if scenario.family == "sparse"]


def test_the_family_passes():
    results = check(ad.AutoAutograd(), FAMILY, operators=["jacobian", "hessian"])
    assert {result.status for result in results} == {"pass"}


def test_the_family_sees_entries_that_share_a_product(monkeypatch):
    monkeypatch.setattr(
        "adinterface._sparsity.compression.colour_columns", lambda p: np.zeros(p.shape[1], int)
    )
    monkeypatch.setattr(operators, "_sweeps", operators._sweeps.__wrapped__)
    (result,) = check(ad.AutoAutograd(), FAMILY[:1], operators="jacobian")
    assert (result.status, result.check) == ("fail", "sparse")
