"""The conformance scenarios as C programs under the sanitizers, against NumPy's kernels at a second point.

`ADINTERFACE_WHOLE_SWEEP=1` takes every scenario, and also looks for the warnings of gcc's optimiser.
"""

import warnings

import numpy as np
import pytest

import adinterface as ad
from adinterface_testsuite import scenarios
from adinterface_testsuite._reference import other_point
from exported import Program, needs_gcc, require_no_warning
from sampling import IS_WHOLE

pytestmark = needs_gcc

NATIVE = ad.AutoNumPy()
REFUSALS = "calls Python", "random numbers", "float16"


def sample():
    return (
        scenarios()
        if IS_WHOLE
        else [s for s in scenarios() if s.family not in ("primitives", "models")][::40]
    )


@pytest.mark.parametrize("scenario", sample(), ids=lambda scenario: scenario.id)
def test_a_scenario_matches_at_a_second_point(scenario, tmp_path):
    f, has_aux, rng = scenario.f, scenario.has_aux, np.random.default_rng(0)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", ad.PerformanceWarning)
        y = ad.evaluate(f, NATIVE, scenario.x, *scenario.constants, has_aux=has_aux)
        dy = ad.tree.map(lambda leaf: 0 * np.ones_like(leaf) + rng.uniform(0.5, 1), y[0] if has_aux else y)
        p = ad.prepare(ad.value_and_pullback, f, NATIVE, has_aux=has_aux)
        p(scenario.x, dy, *scenario.constants)
        x, constants = other_point(scenario)
        for is_again in False, True:
            try:
                program = Program(p, tmp_path)
            except ad.UnsupportedError as error:
                assert any(reason in str(error) for reason in REFUSALS)
                pytest.skip(str(error).partition("because")[2].splitlines()[0])
            before = p.info.preparations
            right = ad.value_and_pullback(f, NATIVE, x, dy, *constants, has_aux=has_aux)
            p(x, dy, *constants)
            status, outputs = program.at(x, dy, *constants)
            # Where Python needs another program for the second point, that one is exported.
            if is_again or (status == 0 and p.info.preparations == before):
                break
    assert status == 0
    program.require_equal(outputs, right)
    # Some scenarios pack dozens of programs, which would take the optimiser a minute.
    require_no_warning(
        source := tmp_path / "model.c", is_thorough=IS_WHOLE and source.stat().st_size < 60_000
    )


@pytest.mark.parametrize(
    "scenario",
    [s for s in scenarios() if s.family == "sparse"][: None if IS_WHOLE else 1],
    ids=lambda s: s.id,
)
def test_a_sparse_jacobian_matches_the_dense_one_at_a_second_point(scenario, tmp_path):
    p = ad.prepare(ad.jacobian, scenario.f, ad.AutoSparse(NATIVE), scenario.x, *scenario.constants)
    program, x = Program(p, tmp_path), other_point(scenario)[0]
    status, (values,) = program.at(x, *scenario.constants)
    right = ad.jacobian(scenario.f, NATIVE, x, *scenario.constants)
    found = program.matrix("y0", values).toarray()
    assert status == 0
    sizes, blocks = [np.size(leaf) for leaf in ad.tree.leaves(x)], ad.tree.leaves(right)
    rows = (blocks[i : i + len(sizes)] for i in range(0, len(blocks), len(sizes)))
    dense = np.block([[np.reshape(b, (-1, n)) for b, n in zip(row, sizes, strict=True)] for row in rows])
    np.testing.assert_allclose(found, dense, 1e-10, 1e-12)
