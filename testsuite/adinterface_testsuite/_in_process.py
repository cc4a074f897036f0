"""Running the suite from Python and from pytest, in the caller's process."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from adinterface.extend import Selector
from adinterface_testsuite._checks import DTYPES
from adinterface_testsuite._loading import load_backend, load_scenarios, with_command
from adinterface_testsuite._operators import operator_names
from adinterface_testsuite._packs import trial_of
from adinterface_testsuite._placement import Subject
from adinterface_testsuite._results import Job, Result, tally
from adinterface_testsuite._scenario import Scenario, select


def _chosen(scenarios: Iterable[Scenario] | None, quick: bool) -> list[Scenario]:
    chosen = select(load_scenarios(None) if scenarios is None else scenarios, quick=quick)
    if not chosen:
        raise ValueError("There is no scenario to run. Pass at least one, or None for the built-in ones.")
    return chosen


def _name_on_command_line(backend: Selector | str) -> str | None:
    if isinstance(backend, str):
        return backend
    try:
        return backend.name if load_backend(backend.name) == backend else None
    except Exception:  # It is not installed under that name, or has none.
        return None


def check(
    backend: Selector | str,
    scenarios: Iterable[Scenario] | None = None,
    *,
    operators: str | Iterable[str] | None = None,
    device: str | None = None,
    dtype: str = "float64",
    quick: bool = False,
) -> list[Result]:
    """Run scenarios, by default the built-in ones, and return a result for each operator that suits each.

    The options are those of `adinterface check`. Unlike it, this does not survive a crash or a hang.

    >>> from adinterface_testsuite import Scenario, check
    >>> results = check(ad.AutoNumPy(), [Scenario("sine", np.sin, 0.5)], operators=["gradient", "hvp"])
    >>> [(result.operator, result.status) for result in results]
    [('gradient', 'pass'), ('hvp', 'pass')]
    """
    if dtype not in DTYPES:
        raise ValueError(f"dtype must be one of {DTYPES}, not {dtype!r}.")
    names, subject = operator_names(operators), Subject.of(load_backend(backend), device)
    label, built_in = _name_on_command_line(backend), load_scenarios(None)
    results = []
    for scenario in _chosen(scenarios, quick):
        job, trial = Job(label or repr(backend), scenario, dtype), trial_of(subject, scenario, dtype)
        for name in trial.plan(names):
            result = Result(**job.entry(subject.device, name, trial.run(name)))
            results.append(with_command(result, None) if label and scenario in built_in else result)
    return results


def pytest_suite(
    backend: Selector | str,
    scenarios: Iterable[Scenario] | None = None,
    *,
    operators: str | Iterable[str] | None = None,
    device: str | None = None,
    dtype: str = "float64",
    quick: bool = False,
) -> Callable[[Scenario], None]:
    """A pytest test that runs `check` once for each scenario. Give it a name that starts with `test`.

    A scenario in which anything is unsupported or skipped is reported as skipped, unless something failed.

    >>> from adinterface_testsuite import pytest_suite
    >>> test_conformance = pytest_suite(ad.AutoNumPy(), quick=True)
    """
    import pytest

    names = operator_names(operators)

    def test(scenario: Scenario) -> None:
        results = check(backend, [scenario], operators=names, device=device, dtype=dtype)
        if failures := [str(result) for result in results if result.failed]:
            pytest.fail("\n".join(failures), pytrace=False)
        if not results:
            pytest.skip("None of the chosen operators suits this scenario.")
        if left := [result for result in results if result.status != "pass"]:
            pytest.skip(f"{tally(results)}. {left[0].operator}: {left[0].message}")

    parametrize = pytest.mark.parametrize(
        "scenario", _chosen(scenarios, quick), ids=lambda scenario: scenario.id
    )
    parametrized: Callable[[Scenario], None] = parametrize(test)
    return parametrized
