"""Every Python block of the README and the manual runs, in order, in one namespace for each page."""

import json
import re
import runpy
import sys
import textwrap
import types
from pathlib import Path

import pytest

import adinterface as ad
from adinterface._core.reruns import Rerun

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCE = re.compile(r"^( *)```(.*)\n((?:.*\n)*?)\1```$", re.MULTILINE)


def blocks(page, language):
    """Each block's text, after as many blank lines as make a traceback point into the page."""
    text = page.read_text(encoding="utf-8")
    for found in FENCE.finditer(text):
        if found[2].split()[:1] == [language]:
            yield "\n" * text.count("\n", 0, found.start(3)) + textwrap.dedent(found[3])


def pages_with(language):
    return [pytest.param(page, id=page.name) for page in PAGES if any(blocks(page, language))]


@pytest.fixture
def run_page(tmp_path, monkeypatch):
    def run(page):
        module = types.ModuleType("page")  # Dataclasses and pickle look their module up.
        monkeypatch.setitem(sys.modules, "page", module)
        monkeypatch.chdir(tmp_path)
        for block in blocks(page, "python"):
            exec(compile(block, str(page), "exec"), vars(module))

    return run


@pytest.mark.parametrize("page", pages_with("python"))
def test_page_runs(page, run_page):
    run_page(page)


def test_a_failing_block_is_noticed(tmp_path, run_page):
    page = tmp_path / "page.md"
    page.write_text("```python\nx = 0\n```\n\n```sh\nx\n```\n\n- item\n\n    ```python\n    1 / x\n    ```\n")
    with pytest.raises(ZeroDivisionError) as caught:
        run_page(page)
    assert caught.traceback[-1].lineno + 1 == 12


def test_the_readme_prints_what_its_comment_says(run_page, capsys):
    run_page(PAGES[0])
    assert f"  # {capsys.readouterr().out.splitlines()[-1]}\n" in PAGES[0].read_text(encoding="utf-8")


@pytest.mark.parametrize("page", pages_with("py"))
def test_excerpts_are_in_the_source(page):
    """A block marked `py` is not run, so it must quote code that is."""
    folders = "adinterface", "backends", "testsuite", "examples"
    sources = [path.read_text(encoding="utf-8") for name in folders for path in (ROOT / name).rglob("*.py")]
    for block in blocks(page, "py"):
        assert any(block.strip() in source for source in sources), block.strip()


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\]\(docs/(?:reference/)?([\w-]+\.md)\)", PAGES[0].read_text(encoding="utf-8")))
    assert listed == {page.name for page in PAGES[1:] if page.parent.name != "api"} - {"index.md"}


def test_the_reference_lists_every_name():
    text = (ROOT / "docs/api/adinterface.md").read_text(encoding="utf-8")
    names = {name for name in ad.__all__ if not isinstance(getattr(ad, name), types.ModuleType)}
    assert set(re.findall(r"::: adinterface\.(\w+)", text)) == names


@pytest.fixture(scope="module")
def support():
    return types.SimpleNamespace(**runpy.run_path(str(ROOT / "docs/_tools/support.py")))


def test_the_support_table_is_the_stored_summary(support):
    page = support.PAGE.read_text(encoding="utf-8")
    summary = json.loads(support.SUMMARY.read_text(encoding="utf-8"))
    assert support.table(summary) in page


def test_the_support_table_shows_failures(support):
    common = {"scenario": "s", "dtype": "float64", "device": "cpu"}
    outcomes = ("a", "ties", "fail"), ("a", "ties", "pass"), ("a", "ties", "pass"), ("b", "kinks", "crash")
    results = [{"backend": b, "family": family, "status": status, **common} for b, family, status in outcomes]
    report = {"environment": {"python": "3", "packages": {}}, "results": results}
    table = support.table(support.summarise([report]))
    assert "| ties | 2 pass, 1 fail | not run |\n| kinks | not run | 1 crash |" in table


def test_the_manual_gives_every_reason_for_another_run_of_f():
    text = (ROOT / "docs/operators.md").read_text(encoding="utf-8")
    assert [reason for reason in Rerun if f"| {reason.value} |" not in text] == []
