"""Every example in a docstring runs and prints what it shows."""

import ast
import doctest
import math
from pathlib import Path

import numpy as np
import pytest

import adinterface as ad

ROOT = Path(__file__).parents[2]


def modules_with_examples():
    for package in ROOT / "adinterface", *ROOT.glob("backends/*"), *ROOT.glob("testsuite/*"):
        for path in sorted(package.rglob("*.py")):
            if ">>> " in path.read_text(encoding="utf-8"):
                parts = path.relative_to(package.parent).with_suffix("").parts
                yield pytest.param(path, id=".".join(parts).removesuffix(".__init__"))


def docstrings(path):
    """From the source, since `doctest` passes over whatever is wrapped or has a new `__module__`."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            text = node.value.value
            if isinstance(text, str) and ">>> " in text:
                yield node.lineno, text


@pytest.mark.parametrize("path", list(modules_with_examples()))
def test_docstring_examples(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner, report = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS), []
    for line, text in docstrings(path):
        names = {"__name__": "__main__", "np": np, "ad": ad, "ops": ad.ops, "math": math}
        runner.run(
            doctest.DocTestParser().get_doctest(text, names, path.name, str(path), line - 1),
            out=report.append,
        )
    assert runner.tries
    assert not runner.failures, "".join(report)
