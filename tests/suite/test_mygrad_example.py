"""The example plug-in, found through the entry point that its own pyproject.toml declares."""

import ast
import tomllib
from pathlib import Path

import pytest

import adinterface as ad

EXAMPLE = Path(__file__).parents[2] / "examples" / "mygrad_backend"


@pytest.fixture
def installed(tmp_path, monkeypatch):
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    metadata = tmp_path / "site" / f"{project['name'].replace('-', '_')}-{project['version']}.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text(
        f"Metadata-Version: 2.1\nName: {project['name']}\nVersion: {project['version']}\n"
    )
    lines = []
    for group, points in project["entry-points"].items():
        lines += [f"[{group}]", *(f"{name} = {target}" for name, target in points.items())]
    (metadata / "entry_points.txt").write_text("\n".join(lines))
    monkeypatch.syspath_prepend(metadata.parent)
    monkeypatch.syspath_prepend(EXAMPLE)


def test_it_is_found_by_name(installed):
    assert ad.value_and_gradient(lambda x: x**3, ad.backend("mygrad"), 2.0) == (8.0, 12.0)


def test_it_passes_what_mygrad_allows(installed, cli):
    run = cli("check", "mygrad", "--quick", "--jobs", "1")
    assert run.status == 0, run.out
    for result in run.results:
        if result["operator"] in ("hvp", "hessian", "second_derivative"):
            assert result["status"] == "unsupported"
        elif result["status"] != "pass":
            assert result["family"] not in ("arrays", "numbers", "structures", "ties", "mutation"), result
            assert result["message"].startswith("MyGrad has no"), result


def test_it_imports_only_extend():
    nodes = [node for file in EXAMPLE.rglob("*.py") for node in ast.walk(ast.parse(file.read_text()))]
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    assert {module for module in modules if module.startswith("adinterface")} == {"adinterface.extend"}
