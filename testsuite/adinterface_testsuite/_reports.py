"""Reports as JSON, JUnit XML and Markdown. Names and messages stay text in each."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import importlib.metadata
import json
import platform
import re
from collections.abc import Callable, Sequence
from typing import Any
from xml.etree import ElementTree

import adinterface as ad
from adinterface_testsuite._results import Result, tally
from adinterface_testsuite._scenario import grouped_by

FORMAT = 1
"""Fields may be added to a format. Removing one, or changing its meaning, needs a new number."""

_PACKAGES = "numpy", "scipy", "jax", "torch", "autograd", "cupy", "cupy-cuda12x", "cupy-cuda13x"


def printable(text: str) -> str:
    """Text whose control characters are spelled out, so that no terminal or parser acts on them."""
    return "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in text)


def matrix(results: Sequence[Result], cell: Callable[[list[Result]], Any]) -> list[list[Any]]:
    """A row with the backends, then one for each family, with a `cell` for each backend's results in it."""
    backends = grouped_by(results, lambda result: result.backend)
    rows = [["Family", *backends]]
    for family, own in grouped_by(results, lambda result: result.family).items():
        rows.append([family, *(cell([r for r in own if r.backend == backend]) for backend in backends)])
    return rows


def environment() -> dict[str, Any]:
    packages = {}
    for name in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            packages[name] = importlib.metadata.version(name)
    return {
        "adinterface": ad.__version__,
        "python": platform.python_version(),
        "platform": platform.platform(),
        "packages": packages,
        "time": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
    }


def json_document(entries: Sequence[dict[str, Any]]) -> str:
    return json.dumps({"format": FORMAT, "environment": environment(), "results": entries}, indent=1) + "\n"


def as_json(results: Sequence[Result]) -> str:
    return json_document([dataclasses.asdict(result) for result in results])


_JUNIT_TAGS = {
    "fail": "failure",
    "crash": "error",
    "timeout": "error",
    "unsupported": "skipped",
    "skip": "skipped",
}


def as_junit(results: Sequence[Result]) -> str:
    root = ElementTree.Element("testsuites", name="adinterface")
    for backend, own in grouped_by(results, lambda result: result.backend).items():
        tags = [_JUNIT_TAGS.get(result.status) for result in own]
        counts = {"tests": len(own), "failures": tags.count("failure"), "errors": tags.count("error")}
        counts["skipped"] = tags.count("skipped")
        suite = ElementTree.SubElement(root, "testsuite", {k: str(n) for k, n in counts.items()})
        suite.set("name", printable(backend))
        for result, tag in zip(own, tags, strict=True):
            case = ElementTree.SubElement(
                suite,
                "testcase",
                classname=printable(f"{backend}.{result.family}"),
                name=printable(f"{result.scenario}[{result.operator}-{result.dtype}-{result.device}]"),
                time=f"{result.seconds:.4f}",
            )
            if tag is not None:
                outcome = ElementTree.SubElement(
                    case, tag, type=result.status, message=printable(result.message)
                )
                outcome.text = printable(str(result))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _inline(text: str) -> str:
    """Text for a cell or a list, with a numeric entity for each character that Markdown or HTML acts on."""
    return re.sub(
        r"[\\`*_\[\]<>|&~#!$@:]", lambda found: f"&#{ord(found[0])};", printable(text).replace("\n", " ")
    )


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    headings, *body = (f"| {' | '.join(map(_inline, cells))} |" for cells in rows)
    return [headings, "|---" * len(rows[0]) + "|", *body]


def _block(text: str) -> str:
    fence = "`" * (1 + max([2, *map(len, re.findall("`+", text))]))
    return f"{fence}text\n{printable(text)}\n{fence}\n"


def as_markdown(results: Sequence[Result]) -> str:
    lines = ["# Conformance report", "", f"In all: {tally(results)}.", "", *_table(matrix(results, tally))]
    if failures := [result for result in results if result.failed]:
        lines += ["", "## Failures", "", *(_block(str(result)) for result in failures)]
    if others := [result for result in results if result.status in ("unsupported", "skip")]:
        rows = [[r.backend, f"{r.family}/{r.scenario}", r.operator, r.status, r.message] for r in others]
        headings = ["Backend", "Scenario", "Operator", "Status", "Reason"]
        lines += ["", "## Not checked", "", *_table([headings, *rows])]
    return "\n".join(lines) + "\n"


WRITERS: dict[str, Callable[[Sequence[Result]], str]] = {
    "json": as_json,
    "junit": as_junit,
    "markdown": as_markdown,
}
