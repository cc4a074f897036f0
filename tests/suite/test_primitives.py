"""The table of primitives, and what is made from it."""

import inspect
import random
import runpy
from pathlib import Path

import faulty_backends as faulty
import mutants
import pytest

from adinterface.extend import PRIMITIVES
from adinterface_testsuite import check, scenarios
from adinterface_testsuite._causes import grouped, reached_by
from adinterface_testsuite._scenario import select
from adinterface_testsuite._table import TABLE

BY_ID = {scenario.id: scenario for scenario in scenarios()}


def test_every_primitive_and_parameter_is_in_the_table():
    assert set(TABLE) == set(PRIMITIVES)
    for name, row in TABLE.items():
        primitive = PRIMITIVES[name]
        arguments = len(row.arguments.split(","))
        for function in filter(inspect.isfunction, (primitive.abstract, primitive.numpy, primitive.default)):
            parameters = list(inspect.signature(function).parameters.values())
            named = {
                p.name
                for p in parameters[arguments:]
                if p.kind is p.POSITIONAL_OR_KEYWORD and p.default is p.empty
            }
            assert named | {p.name for p in parameters if p.kind is p.KEYWORD_ONLY} <= set(row.params), name
        assert all(set(case.params) == set(row.params) for case in row.cases), name
        for parameter in row.params:
            assert len({case.params[parameter] for case in row.cases}) > 1, (name, parameter)


def test_the_quick_run_reaches_every_primitive():
    quick = select(scenarios(), "primitives/", quick=True)
    assert set().union(*map(reached_by, quick)) == set(PRIMITIVES)


def test_the_manual_is_the_table():
    tool = runpy.run_path(str(Path(__file__).parents[2] / "docs/_tools/primitives.py"))
    assert tool["PAGE"].read_text(encoding="utf-8") == tool["page"](), "Run docs/_tools/primitives.py."


@pytest.mark.parametrize("mutant", random.Random(0).sample(mutants.mutants(), 30), ids=str)
def test_a_planted_fault_is_caught(mutant):
    assert mutants.is_caught(mutant)


@pytest.mark.parametrize("name", ["asin", "softmax", "cholesky"])
def test_a_fault_that_never_strikes_is_not_counted(name):
    assert not mutants.is_caught(mutants.Mutant(name, 0, "never", lambda *_: False))


@faulty.Chosen
class BadSum(faulty.Engine):
    def on_sum(self, y, x, axes):
        return self.do("add", y, y)


def test_one_bad_kernel_is_one_group_that_names_it():
    chosen = [
        BY_ID[name]
        for name in ("arrays/rosenbrock", "primitives/softmax", "primitives/sin", "primitives/sum")
    ]
    results = check(BadSum, chosen, operators=["evaluate", "gradient"])
    (group,) = grouped(results, chosen)
    assert len(group.results) == sum(result.failed for result in results) > 4
    assert (group.results[0].primitive, group.results[0].check) == ("sum", "kernel")
    assert "In sum(real[2, 3], axes=(1,)): value" in str(group) and "more that use sum" in str(group)


@pytest.mark.parametrize(("backend", "status"), [(faulty.Raises, "fail"), (faulty.Refuses, "unsupported")])
def test_an_exception_in_a_pack_is_traced_to_its_case(backend, status):
    (result,) = check(backend, [BY_ID["primitives/each elementwise one"]], operators="evaluate")
    assert (result.status, result.primitive) == (status, "tanh")
