import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from adinterface_testsuite._cli import main

HERE = str(Path(__file__).parent)
sys.path.insert(0, HERE)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run the command line in an empty folder. `results` are those of its JSON report, if it wrote one."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(HERE)

    def run(*arguments):
        report = tmp_path / "report.json"
        report.unlink(missing_ok=True)
        extra = (
            ["--json", str(report)]
            if arguments[0] in ("check", "bench") and "--json" not in arguments
            else []
        )
        try:
            status = main([*arguments, *extra])
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        document = json.loads(report.read_text()) if report.exists() else {}
        return SimpleNamespace(
            status=status, out=out, err=err, document=document, results=document.get("results")
        )

    return run
