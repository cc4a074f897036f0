"""The `adinterface` command."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import adinterface as ad
from adinterface._core.selectors import backend_names
from adinterface_testsuite import _display
from adinterface_testsuite._causes import grouped
from adinterface_testsuite._checks import DTYPES
from adinterface_testsuite._loading import load_scenarios, with_command
from adinterface_testsuite._operators import OPERATORS, operator_names
from adinterface_testsuite._reports import WRITERS, json_document
from adinterface_testsuite._results import FAILURES, Job, Result
from adinterface_testsuite._runner import Runner
from adinterface_testsuite._scenario import Scenario, select
from adinterface_testsuite._scenarios.edges import Hazard
from adinterface_testsuite._scenarios.primitives import Pack

_PASSED, _FAILED, _UNUSABLE, _INTERRUPTED = 0, 1, 2, 130


class _UsageError(Exception):
    """The command cannot run as it was given."""


def _seconds(text: str) -> float:
    if not 0 < float(text) <= threading.TIMEOUT_MAX:
        raise argparse.ArgumentTypeError(f"{text} is not a positive number of seconds")
    return float(text)


def _count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a positive integer")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    choosing = argparse.ArgumentParser(add_help=False)
    add = choosing.add_argument
    add("-k", dest="text", help="only the scenario whose family/name is TEXT, or else those that contain it")
    add("--scenarios", metavar="MODULE:ATTRIBUTE", help="your own scenarios, in place of the built-in ones")
    add("--quick", action="store_true", help="only the first two scenarios of each family")

    running = argparse.ArgumentParser(add_help=False, parents=[choosing])
    add = running.add_argument
    add("backends", nargs="+", metavar="BACKEND", help="a name, or module:attribute of a selector")
    add("--device", choices=["cpu", "gpu"], help="where the arrays live (default: the backend's choice)")
    add("--dtype", choices=DTYPES, action="append", help="may be repeated (default: float64)")
    add("--timeout", type=_seconds, default=120.0, metavar="SECONDS", help="for one result (default: 120)")
    add("--json", type=Path, metavar="FILE", help="write a JSON report")

    parser = argparse.ArgumentParser(
        prog="adinterface", description="Check and time differentiation backends."
    )
    parser.add_argument("--version", action="version", version=f"adinterface {ad.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("backends", help="show which backends can run, or why not").set_defaults(
        run=_backends
    )
    commands.add_parser("list", parents=[choosing], help="list the scenarios").set_defaults(run=_list)
    check = commands.add_parser(
        "check",
        parents=[running],
        help="check backends against the right answers",
        epilog="Exit status: 0 if nothing failed, 1 for a failure, 2 if it could not run or checked nothing.",
    )
    check.set_defaults(run=_check)
    add = check.add_argument
    add(
        "--operator",
        action="append",
        help=f"{', '.join(OPERATORS)}, first_order or second_order; may be repeated",
    )
    add("--jobs", type=_count, metavar="N", help="processes at work (default: one a core, and one for a GPU)")
    add("--junit", type=Path, metavar="FILE", help="write a JUnit XML report")
    add("--markdown", type=Path, metavar="FILE", help="write a Markdown report")
    commands.add_parser("bench", parents=[running], help="time the prepared gradients").set_defaults(
        run=_bench
    )
    return parser


def _chosen(options: argparse.Namespace) -> list[Scenario]:
    try:
        scenarios = select(load_scenarios(options.scenarios), options.text, options.quick)
    except (TypeError, ValueError) as error:
        raise _UsageError(error) from error
    if not scenarios:
        raise _UsageError("No scenario is selected. `adinterface list` shows their names.")
    return scenarios


def _jobs(options: argparse.Namespace) -> list[Job]:
    scenarios, dtypes = _chosen(options), dict.fromkeys(options.dtype or DTYPES[:1])
    return [Job(b, s, dtype) for b in dict.fromkeys(options.backends) for s in scenarios for dtype in dtypes]


def _report_files(options: argparse.Namespace) -> dict[str, Path]:
    """The reports that were asked for. A path that cannot be written is refused before the work."""
    files: dict[str, Path] = {kind: path for kind in WRITERS if (path := getattr(options, kind, None))}
    for kind, path in files.items():
        is_new = not path.exists()
        if path.is_dir() or not (
            path.parent.is_dir() and os.access(path.parent if is_new else path, os.W_OK)
        ):
            raise _UsageError(f"--{kind} {path} cannot be written. Give a file in a folder that exists.")
    if len({path.resolve() for path in files.values()}) < len(files):
        raise _UsageError("Two reports have the same file. Give each its own.")
    return files


@contextlib.contextmanager
def _reports_first(texts: Mapping[Path, str]) -> Iterator[None]:
    """Write each report by itself before anything is shown, and afterwards say which could not be."""
    problems = []
    for path, text in texts.items():
        try:
            path.write_text(text, encoding="utf-8", errors="backslashreplace")
        except OSError as error:
            problems.append(f"{path} was not written: {error}.")
    try:
        yield
    finally:
        if problems:
            raise _UsageError(" ".join(problems))


def _exit_status(backends: Sequence[str], entries: Sequence[dict[str, Any]]) -> int:
    outcomes = {(entry["backend"], entry["status"]) for entry in entries}
    if any(status in FAILURES for _, status in outcomes):
        return _FAILED
    for backend in backends:
        if (backend, "pass") not in outcomes:
            raise _UsageError(f"Nothing was checked on {backend}: what was selected does not apply to it.")
    return _PASSED


def _backends(options: argparse.Namespace) -> int:
    def why_unavailable(name: str) -> str | None:
        try:
            return ad.backend(name).why_unavailable()
        except Exception as error:  # A plug-in may fail in any way.
            return str(error)

    reasons = {name: why_unavailable(name) for name in backend_names()}
    rows = ([name, "yes" if reason is None else "no", reason or ""] for name, reason in reasons.items())
    _display.show_table(["backend", "available", "reason"], rows)
    return _PASSED


def _list(options: argparse.Namespace) -> int:
    _display.say("\n".join(scenario.id for scenario in _chosen(options)))
    return _PASSED


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _entries(
    options: argparse.Namespace, jobs: Sequence[Job], operators: Sequence[str], count: int
) -> list[dict[str, Any]]:
    settings = {"device": options.device, "scenarios": options.scenarios, "operators": operators}
    runner = Runner({**settings, "is_timed": options.run is _bench}, options.timeout)
    with runner.running(options.backends, jobs, count) as outcomes:
        return [entry for entries in _display.with_progress(outcomes, len(jobs)) for entry in entries]


def _check(options: argparse.Namespace) -> int:
    try:
        operators = operator_names(options.operator)
    except ValueError as error:
        raise _UsageError(error) from error
    jobs, files = _jobs(options), _report_files(options)
    entries = _entries(options, jobs, operators, options.jobs or (1 if options.device == "gpu" else _cores()))
    if not entries:
        raise _UsageError("None of the selected operators suits a selected scenario.")
    results = [with_command(Result(**entry), options.scenarios) for entry in entries]
    with _reports_first({path: WRITERS[kind](results) for kind, path in files.items()}):
        _display.show_results(results, grouped(results, (job.scenario for job in jobs)))
    return _exit_status(options.backends, entries)


def _bench(options: argparse.Namespace) -> int:
    # A pack of primitives is no program that anyone would time, and has no dense reference.
    jobs = [job for job in _jobs(options) if not isinstance(job.scenario, Pack | Hazard)]
    files = _report_files(options)
    entries = _entries(options, jobs, ["gradient"], 1)
    with _reports_first({path: json_document(entries) for path in files.values()}):
        _display.show_timings(entries)
    return _exit_status(options.backends, entries)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    options = _parser().parse_args(arguments)
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # For module:attribute. At the end, it hides no installed package.
    try:
        status: int = options.run(options)
    except (_UsageError, ad.BackendUnavailableError, OSError) as error:
        _display.say(f"adinterface: {error}", "red", stderr=True)
        return _UNUSABLE
    except KeyboardInterrupt:
        _display.say("adinterface: interrupted.", stderr=True)
        return _INTERRUPTED
    return status
