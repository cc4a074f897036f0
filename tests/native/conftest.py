import pytest

from adinterface_native.cpu import program


@pytest.fixture
def plans(monkeypatch):
    """The plans that are compiled during a test."""
    seen, tables = [], program.Tables
    monkeypatch.setattr(program, "Tables", lambda plan, *rest: seen.append(plan) or tables(plan, *rest))
    return seen
