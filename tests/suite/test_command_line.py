"""The command line and its reports."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from adinterface_testsuite import scenarios

SOUND = "faulty_backends:Sound"
ODD_NAME = "[red]<i>a|b & `c`\x1b[0m"
OWN = f"""
import numpy as np
from adinterface_testsuite import Scenario

def mine():
    return [Scenario({ODD_NAME!r}, np.tanh, 0.5, family="<b>|[/x]"), Scenario("sine", np.sin, 0.5)]
"""


def test_backends_says_what_runs_and_why_not(cli, monkeypatch):
    monkeypatch.setattr("adinterface_testsuite._cli.backend_names", lambda: ["numpy", "absent"])
    run = cli("backends")
    rows = [line.split() for line in run.out.splitlines()]
    assert run.status == 0 and ["numpy", "yes"] in rows
    assert any(row[:5] == ["absent", "no", "No", "backend", "is"] for row in rows)


def test_list_selects(cli):
    assert cli("list").out.splitlines() == [scenario.id for scenario in scenarios()]
    quick = {line.partition("/")[0] for line in cli("list", "--quick").out.splitlines()}
    assert quick == {scenario.family for scenario in scenarios()}
    assert cli("list", "-k", "flux-layers/RNN").out == "flux-layers/RNN\n"
    assert len(cli("list", "-k", "layers/rnn").out.splitlines()) == 4


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "BACKEND"),
        (["numpy", "-k", "no such thing"], "No scenario is selected"),
        (["numpy", "--operator", "grad"], "No operator is called"),
        (["numpy", "--timeout", "0"], "positive"),
        (["numpy", "--scenarios", "absent:mine"], "cannot be loaded"),
        (["numpy", "--scenarios", "math:pi"], "must be a Scenario"),
        (["numpy", "--junit", "absent/report.xml"], "cannot be written"),
        (["numpy", "--junit", "report.json"], "the same file"),
        (["absent"], "No backend is called 'absent'"),
        (["math:pi"], "is not a backend"),
        (["numpy", "--device", "gpu"], "not on the GPU"),
        (["numpy", "-k", "arrays/affine", "--operator", "derivative"], "None of the selected operators"),
    ],
)
def test_a_run_that_cannot_start_exits_with_2(cli, arguments, words):
    run = cli("check", *arguments)
    assert (run.status, run.results) == (2, None)
    assert words in run.err


def test_unsupported_is_no_pass(cli):
    run = cli("check", "faulty_backends:Refuses", "-k", "arrays/affine")
    assert run.status == 2 and "pass" not in run.out
    assert {result["status"] for result in run.results} == {"unsupported"}


def test_a_clean_run_keeps_every_field_of_format_1(cli):
    options = (
        "-k",
        "arrays/affine",
        "--operator",
        "value_and_gradient",
        "--dtype",
        "float32",
        "--dtype",
        "float64",
    )
    run = cli("check", SOUND, "faulty_backends:Chatters", *options)
    assert run.status == 0
    assert ["arrays", "2", "pass", "2", "pass"] in [line.split() for line in run.out.splitlines()]
    assert [result["dtype"] for result in run.results] == ["float32", "float64"] * 2
    stored = json.loads((Path(__file__).parent / "report_format_1.json").read_text())
    assert run.document["format"] == stored["format"] == 1
    pairs = [(stored, run.document), (stored["environment"], run.document["environment"])]
    for old, new in pairs + [(old, run.results[0]) for old in stored["results"]]:
        assert {key: type(new.get(key)) for key in old} == {key: type(value) for key, value in old.items()}


def test_names_and_messages_stay_text_in_every_report(cli, tmp_path):
    (tmp_path / "own_scenarios.py").write_text(OWN)
    options = (
        "--scenarios",
        "own_scenarios:mine",
        "--junit",
        "r.xml",
        "--markdown",
        "r.md",
        "--operator",
        "gradient",
    )
    run = cli("check", "faulty_backends:Raises", "faulty_backends:Refuses", "--jobs", "1", *options)
    assert run.status == 1
    assert [result["status"] for result in run.results] == ["fail", "pass", "unsupported", "pass"]
    assert run.results[0]["scenario"] == ODD_NAME
    assert "--scenarios own_scenarios:mine" in run.results[0]["command"]
    spelled = ODD_NAME.replace("\x1b", r"\x1b")
    assert spelled in run.out and "[bold]<b>" in run.out and "\x1b" not in run.out

    raises, refuses = ElementTree.parse(tmp_path / "r.xml").getroot()
    assert [raises.get(count) for count in ("tests", "failures", "errors", "skipped")] == ["2", "1", "0", "0"]
    assert raises[0].get("name").startswith(spelled) and "[bold]<b>" in raises[0].find("failure").text
    assert refuses[0].find("skipped").get("type") == "unsupported" and not len(refuses[1])

    before, fenced, after = (tmp_path / "r.md").read_text().split("````")
    assert spelled in fenced and not set("<`[\x1b") & set(before + after)
    assert {line.count("|") for line in before.splitlines() if line.startswith("|")} == {4}


def test_bench_times_only_right_answers(cli):
    run = cli("bench", SOUND, "faulty_backends:NotANumber", "-k", "arrays/affine")
    timed, wrong = run.results
    assert run.status == 1 and wrong["status"] == "fail" and "call_seconds" not in wrong
    assert timed["ratio"] == timed["call_seconds"] / timed["f_seconds"]
    assert min(timed["prepare_seconds"], timed["call_peak_bytes"], timed["process_peak_bytes"]) > 0
    assert "call / f" in run.out


def test_it_runs_with_no_framework_installed(tmp_path):
    for name in "jax", "torch", "autograd", "cupy", "pytest":
        (tmp_path / f"{name}.py").write_text("raise ImportError('not installed')")
    command = [
        sys.executable,
        "-m",
        "adinterface_testsuite",
        "check",
        "-k",
        "ties/total",
        "--operator",
        "vjp",
    ]
    native, absent = (
        subprocess.run([*command, name], cwd=tmp_path, capture_output=True, text=True)
        for name in ("numpy", "jax")
    )
    assert native.returncode == 0 and "1 pass" in native.stdout
    assert absent.returncode == 2 and "pip install jax" in absent.stderr


def test_a_full_disk_or_a_closed_pipe_loses_no_other_report(cli, tmp_path, monkeypatch):
    def write_text(path, *args, write=Path.write_text, **options):
        if path.name == "report.json":
            raise OSError("No space left on device")
        return write(path, *args, **options)

    def closed(*_):
        raise BrokenPipeError

    monkeypatch.setattr(Path, "write_text", write_text)
    monkeypatch.setattr("adinterface_testsuite._display.show_results", closed)
    run = cli(
        "check", SOUND, "-k", "ties/total", "--operator", "vjp", "--junit", "r.xml", "--markdown", "r.md"
    )
    assert run.status == 2 and "report.json was not written: No space" in run.err
    assert ElementTree.parse(tmp_path / "r.xml").getroot()[0].get("tests") == "1"
    assert "1 pass" in (tmp_path / "r.md").read_text()
