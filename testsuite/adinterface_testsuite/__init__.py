"""The conformance suite: scenarios whose derivatives are known, and checks that any backend must pass."""

from adinterface._public import publish as _publish
from adinterface_testsuite._in_process import check, pytest_suite
from adinterface_testsuite._results import Result
from adinterface_testsuite._scenario import Scenario
from adinterface_testsuite._scenarios import scenarios

__all__ = ["Result", "Scenario", "check", "pytest_suite", "scenarios"]
_publish(globals())
