"""What the command line shows. Everything goes through `Text`, so Rich reads no name as markup."""

from __future__ import annotations

import collections
import contextlib
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from rich import box
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Column, Table
from rich.text import Text

from adinterface_testsuite._causes import Group
from adinterface_testsuite._reports import matrix, printable
from adinterface_testsuite._results import Result, tally
from adinterface_testsuite._scenario import grouped_by

_T = TypeVar("_T")

_SECONDS_BETWEEN_LINES = 15
_MOST_REASONS = 10


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def say(text: str, style: str = "", *, stderr: bool = False) -> None:
    Console(stderr=stderr).print(_text(text, style), soft_wrap=True)


class _ProgressConsole(Console):
    def on_broken_pipe(self) -> None:
        """Rich would exit, and lose the reports of the work that is still running."""
        self.quiet = True


def show_table(headings: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> None:
    columns = (Column(_text(heading), overflow="fold") for heading in headings)
    table = Table(*columns, box=box.SIMPLE_HEAD, collapse_padding=True, pad_edge=False)
    for row in rows:
        table.add_row(*(_text(cell) if isinstance(cell, str) else cell for cell in row))
    console = Console()
    if not console.is_terminal:
        console.width = 200
    console.print(table)


def with_progress(outcomes: Iterable[_T], total: int) -> Iterator[_T]:
    """A bar on a terminal, and elsewhere a line now and then."""
    console = _ProgressConsole(stderr=True)
    if console.is_terminal:
        columns = *Progress.get_default_columns(), MofNCompleteColumn()
        with Progress(*columns, console=console, transient=True) as progress:
            yield from progress.track(outcomes, total, description="Scenarios")
        return
    shown = time.monotonic()
    for done, outcome in enumerate(outcomes, 1):
        if done == total or time.monotonic() - shown > _SECONDS_BETWEEN_LINES:
            with contextlib.suppress(OSError):
                console.print(_text(f"{done} of {total} scenarios"))
            shown = time.monotonic()
        yield outcome


def _summary(results: Sequence[Result], prefix: str = "") -> Text:
    is_clean = all(result.status == "pass" for result in results)
    style = "red" if any(result.failed for result in results) else "green" if is_clean else "yellow"
    return _text(prefix + tally(results), style)


def show_results(results: Sequence[Result], failures: Sequence[Group]) -> None:
    (_, *backends), *rows = matrix(results, _summary)
    show_table(["family", *backends], rows)
    reasons = collections.Counter(
        (result.backend, result.status, result.message.partition("\n")[0].partition(" (at ")[0])
        for result in results
        if result.message and not result.failed
    )
    for (backend, status, reason), count in reasons.most_common(_MOST_REASONS):
        say(f"{backend}, {count} {status}: {reason}", "dim")
    if len(reasons) > _MOST_REASONS:
        say(f"There are {len(reasons) - _MOST_REASONS} more such notes, which --json keeps.", "dim")
    for group in failures:
        say(f"\n{group}")
    Console().print(_summary(results, "\nIn all: "))


def _duration(seconds: float) -> str:
    return f"{seconds * 1e3:.1f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} µs"


def _timing_cells(entry: dict[str, Any]) -> list[str]:
    if entry["status"] != "pass":
        return [entry["status"]]
    return [
        _duration(entry["prepare_seconds"]),
        _duration(entry["call_seconds"]),
        f"{entry['ratio']:.2f}",
        f"{entry['call_peak_bytes'] / 2**10:.0f} KiB",
        f"{entry['process_peak_bytes'] / 2**20:.0f} MiB" if entry["process_peak_bytes"] else "",
        "yes" if entry["compiled"] else "no",
    ]


def show_timings(entries: Sequence[dict[str, Any]]) -> None:
    """A table for each backend and dtype, which as columns would leave the names no room on a terminal."""
    headings = "scenario", "prepare", "call", "call / f", "call\npeak", "process\npeak", "compiled"
    for title, own in grouped_by(entries, "{backend}, in {dtype}".format_map).items():
        say(title, "bold")
        show_table(headings, (["{family}/{scenario}".format_map(e), *_timing_cells(e)] for e in own))
    for entry in entries:
        if entry["status"] != "pass":
            say(entry["status"].upper() + " {backend}: {family}/{scenario}: {message}".format_map(entry))
