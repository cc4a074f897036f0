"""The scenarios and their references, which must be right before they can judge a backend."""

import dataclasses

import faulty_backends as faulty
import numpy as np
import pytest

import adinterface as ad
from adinterface_testsuite import Scenario, check, layers, pytest_suite, scenarios
from adinterface_testsuite._reference import Reference
from support import assert_close

X = np.array([0.3, -1.2, 2.0])

test_gradients_of_every_scenario = pytest_suite(faulty.Sound, operators="gradient")
test_float32 = pytest_suite(faulty.Sound, operators=["pushforward"], dtype="float32", quick=True)


def test_every_layer_has_a_scenario_in_both_styles():
    names = {scenario.id for scenario in scenarios()}
    assert len(names) == len(scenarios()) >= 150
    for name in layers.__all__:
        if name[0].isupper() and name != "Layer":
            assert {f"flux-layers/{name}", f"lux-layers/{name}"} <= names


def test_references_call_no_backend(monkeypatch):
    monkeypatch.setattr("adinterface._call.call.Call.__init__", None)
    reference = Reference(Scenario("wave", lambda x: np.sum(np.sin(x) * x[0]), X), "float64")
    hessian = np.diag(-X[0] * np.sin(X))
    hessian[0] += np.cos(X)
    hessian[:, 0] += np.cos(X)
    gradient = X[0] * np.cos(X) + [np.sum(np.sin(X)), 0, 0]
    for estimate, right, bound in (
        (reference.pulled(), gradient, 1e-10),
        (reference.curved(X), hessian @ X, 1e-7),
    ):
        assert np.max(np.abs(estimate.values - right)) <= estimate.error < bound


def test_formulas_agree_with_differences():
    given = [s for s in scenarios() if s.smooth and (s.gradient is not None or s.jacobian is not None)]
    assert len(given) > 20
    for scenario in given:
        numerical = Reference(dataclasses.replace(scenario, gradient=None, jacobian=None), "float64").jacobian
        assert_close(Reference(scenario, "float64").jacobian.values, numerical.values, atol=numerical.error)


@pytest.mark.parametrize(
    "scenario",
    [
        Scenario("near a kink", lambda x: np.abs(x) ** 3 + np.abs(x), np.array([1e-4, 1.0])),
        Scenario("near the edge", np.log, np.array([1e-3, 1e3])),
        Scenario(
            "blocks",
            lambda p: [p["a"] * p["b"]],
            {"a": X, "b": 2.0},
            jacobian=lambda p: [{"a": p["b"] * np.eye(3), "b": p["a"]}],
        ),
    ],
    ids=lambda scenario: scenario.name,
)
def test_a_users_scenario_passes(scenario):
    assert {result.status for result in check(faulty.Sound, [scenario])} == {"pass"}


@pytest.mark.parametrize(
    ("scenario", "words"),
    [
        (Scenario("raises", lambda x: x[9], X), "IndexError"),
        (Scenario("undefined", np.log, X), "not finite"),
        (Scenario("jump", np.floor, X), "do not settle"),
        (Scenario("integers", np.sin, np.arange(3)), "must hold a float"),
        (Scenario("shape", np.sum, X, gradient=np.ones(2)), r"shape (2,)"),
        (Scenario("vector", np.sin, X, gradient=np.cos), "one real number"),
        (Scenario("nan", np.sum, X, gradient=X * np.nan), "not finite"),
    ],
)
def test_a_bad_scenario_fails_and_takes_the_blame(scenario, words):
    (result,) = check(faulty.Sound, [scenario], operators="gradient")
    assert (result.status, result.check) == ("fail", "scenario")
    assert words in result.message


def test_bad_arguments_are_refused():
    sine = Scenario("sine", np.sin, X)
    for call, error, words in [
        (lambda: Scenario("a", np.add, X, X), TypeError, r"write \(c,\)"),
        (lambda: Scenario(np.sin, "a", X), TypeError, "a name and a function"),
        (lambda: check("numpy", [sine, sine]), ValueError, "2 scenarios are called"),
        (lambda: check("numpy", []), ValueError, "no scenario"),
        (lambda: check("numpy", [np.sin]), TypeError, "Wrap it in Scenario"),
        (lambda: check("numpy", [sine], operators="grad"), ValueError, "Choose from"),
        (lambda: check("numpy", [sine], dtype="int8"), ValueError, "dtype"),
        (lambda: check("numpy", [sine], device="gpu"), ad.BackendUnavailableError, "not on the GPU"),
    ]:
        with pytest.raises(error, match=words):
            call()


def test_differences_are_held_to_their_own_accuracy_and_no_convention():
    chosen = [s for s in scenarios() if s.id in ("arrays/rosenbrock", "conventions/relu at 0")]
    results = check(ad.AutoFiniteDiff(), chosen, operators=["gradient", "hvp"])
    assert [result.status for result in results] == ["pass", "pass", "skip"]
    assert check(ad.AutoFiniteDiff(step=0.01), chosen, operators="gradient")[0].failed


@pytest.mark.parametrize(
    ("backend", "outcome"),
    [(faulty.NotANumber, pytest.fail.Exception), (faulty.Refuses, pytest.skip.Exception)],
)
def test_the_pytest_hook_passes_nothing_that_did_not_pass(backend, outcome):
    with pytest.raises(outcome):
        pytest_suite(backend, operators="gradient")(scenarios()[0])
