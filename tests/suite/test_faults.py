"""The suite must catch each faulty backend, for the right reason, and clear the sound one."""

import shlex

import faulty_backends as faulty
import pytest

from adinterface_testsuite import check, scenarios

BY_ID = {scenario.id: scenario for scenario in scenarios()}

# The backend, the scenario and operator that show its fault, the check that fails, and words of the message.
FAULTS = [
    ("TransposedRule", "arrays/affine", "gradient", "result", "gradient[0]["),
    ("MissedUnbroadcast", "arrays/affine", "pullback", "result", "pullback[2]["),
    ("TenthOfAPercent", "arrays/affine", "gradient", "result", "is wrong"),
    ("TenthOfAPercent", "dtypes/float32", "gradient", "result", "is wrong"),
    ("Float32InDisguise", "arrays/affine", "gradient", "result", "is wrong"),
    ("Float32InDisguise", "models/Dense-BatchNorm-Dense (Flux)", "gradient", "result", "gradient.layers["),
    ("Float32Values", "arrays/affine", "evaluate", "result", "value["),
    ("AlwaysFloat64", "dtypes/float32", "gradient", "result", "wrong dtype"),
    ("NotANumber", "arrays/affine", "gradient", "result", "is NaN"),
    ("NotANumber", "primitives/tanh", "pullback", "result", "is NaN"),
    ("FlushesToZero", "arrays/tiny slope", "gradient", "result", "is zero"),
    ("WrongConjugate", "complex/holomorphic", "gradient", "result", "is wrong"),
    ("WrongKink", "conventions/stable softplus at 0", "gradient", "result", "is wrong"),
    ("LosesRepeatedIndices", "arrays/gather", "gradient", "result", "gradient[1, "),
    ("NoCurvature", "arrays/affine", "hvp", "result", "hvp["),
    ("PullsOnce", "arrays/affine", "vjp", "result", "is zero"),
    ("DifferentiatesAux", "arrays/affine", "gradient", "aux", "is NaN"),
    ("Drifts", "arrays/affine", "gradient", "second call", "is wrong"),
    ("StaleConstant", "arrays/cubic", "gradient", "prepared", "is wrong"),
    ("AccumulatingBuffer", "arrays/affine", "gradient", "prepared", "is wrong"),
    ("ReusedBuffer", "arrays/affine", "gradient", "prepared", "overwritten by a later call"),
    ("ChangesInput", "arrays/affine", "gradient", "prepared", "x[0] was changed"),
    ("NeverCompiles", "arrays/affine", "gradient", "prepared", "ran uncompiled"),
    ("Raises", "arrays/affine", "gradient", "result", "RuntimeError"),
]


@pytest.mark.parametrize(("name", "scenario", "operator", "stage", "words"), FAULTS)
def test_a_fault_is_caught(name, scenario, operator, stage, words):
    (sound,) = check(faulty.Sound, [BY_ID[scenario]], operators=operator)
    assert sound.status == "pass", sound
    (result,) = check(getattr(faulty, name), [BY_ID[scenario]], operators=operator)
    assert (result.status, result.check) == ("fail", stage), result
    assert words in result.message


def test_the_quick_run_shows_a_tenth_of_a_percent_in_every_family():
    results = check(faulty.TenthOfAPercent, operators="gradient", quick=True)
    assert {result.family for result in results if result.failed} == {s.family for s in scenarios()}


@pytest.mark.parametrize(
    ("name", "status", "words", "options"),
    [
        ("Segfaults", "crash", "on_tanh", []),
        ("Exits", "crash", "exited with 0", []),
        ("Hangs", "timeout", "within 5 seconds", ["--timeout", "5"]),
    ],
)
def test_the_run_goes_on_after_a_lost_process(cli, name, status, words, options):
    operators = ["--operator", "gradient", "--operator", "vjp"]
    run = cli(
        "check", f"faulty_backends:{name}", "-k", "arrays/", "--quick", "--jobs", "1", *operators, *options
    )
    assert run.status == 1
    outcomes = [(result["scenario"], result["status"]) for result in run.results]
    assert outcomes == [("affine", status), ("affine", "skip"), ("broadcast", "pass"), ("broadcast", "pass")]
    assert words in run.results[0]["message"]


def test_a_failure_gives_the_leaf_both_values_and_a_command_that_repeats_it(cli):
    run = cli("check", "faulty_backends:TenthOfAPercent", "-k", "dict order", "--operator", "first_order")
    failure = next(result for result in run.results if result["status"] == "fail")
    assert (failure["path"], failure["expected"], failure["actual"]) == ("gradient.z", "1.0", "1.001")
    assert all(failure[field] in run.out for field in ("path", "expected", "actual", "command"))
    again = cli(*shlex.split(failure["command"])[1:])
    assert again.status == 1
    assert [{**result, "seconds": 0} for result in again.results] == [{**failure, "seconds": 0}]
