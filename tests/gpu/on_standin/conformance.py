"""The conformance suite through the CuPy code path, with no needless traffic in a prepared replay.

`ADINTERFACE_WHOLE_SWEEP=1` adds the Lux twin of each Flux scenario, takes each operator to each family, and
assembles the kernels, which otherwise stop at PTX.
"""

import re

import pytest

import adinterface as ad
import adinterface_testsuite as suite
from adinterface_native.compile.loops import Branch, External, all_steps
from adinterface_native.gpu.program import GPUProgram
from adinterface_testsuite._operators import OPERATORS
from adinterface_testsuite._scenario import select
from gpu.standin import kernels, machine
from sampling import IS_WHOLE

FIRST_OF_FAMILY = list({scenario.family: scenario for scenario in reversed(suite.scenarios())}.values())
SCENARIOS = [
    scenario
    for scenario in suite.scenarios()
    if scenario.family != "primitives" and (IS_WHOLE or not re.search(r"\b[Ll]ux\b", scenario.id))
]
QUICK = select(SCENARIOS, quick=True)
PRIMITIVES = select(suite.scenarios(), "primitives/", quick=True)


@pytest.fixture(autouse=True)
def choose_the_target():
    kernels.target = "sm_90" if IS_WHOLE else "compute_90"


def needs_the_host(steps):
    """Whether a program has a callback, or a decision about steps that are not generated kernels."""
    return any(
        isinstance(step, Branch) or (isinstance(step, External) and step.name == "callback")
        for step in all_steps(steps)
    )


def require_conformance(scenario, operators=None, dtype="float64"):
    call, replays = GPUProgram.__call__, []

    def counted(self, inputs):
        with machine.counting() as events:
            outputs = call(self, inputs)
        replays.append({} if needs_the_host(self._plan.steps) else events)
        return outputs

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(GPUProgram, "__call__", counted)
        results = suite.check(ad.AutoCuPy(), [scenario], operators=operators, device="gpu", dtype=dtype)
    assert results
    failures = [str(result) for result in results if result.status != "pass" or "build" in result.message]
    assert not failures, "\n".join(failures)
    assert replays or all("uncompiled" in result.message for result in results)
    traffic = {event for events in replays for event in events} - {"launch"}
    assert not traffic, f"A replay caused {sorted(traffic)}"


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario.id)
def test_the_gradient_of_every_scenario(scenario):
    require_conformance(scenario, "gradient")


@pytest.mark.parametrize("scenario", QUICK, ids=lambda scenario: scenario.id)
def test_float32(scenario):
    require_conformance(scenario, "gradient", "float32")


@pytest.mark.parametrize("scenario", PRIMITIVES, ids=lambda scenario: scenario.id)
def test_a_case_of_every_primitive(scenario):
    require_conformance(scenario, "pullback")


@pytest.mark.parametrize("scenario", FIRST_OF_FAMILY, ids=lambda scenario: scenario.id)
def test_every_operator(scenario):
    """The families take turns at a third of the operators. The sparse one has checks of its own."""
    is_crossed = IS_WHOLE or scenario.family == "sparse"
    require_conformance(
        scenario, None if is_crossed else [*OPERATORS][FIRST_OF_FAMILY.index(scenario) % 3 :: 3]
    )
