"""Refresh the support table of reference/support.md from reports of the conformance suite.

    adinterface check numpy jax torch autograd --json report.json
    python docs/_tools/support.py report.json

The reports replace the stored summary, support.json. With no report, the table is drawn from that summary.
"""

import argparse
import collections
import json
import re
from pathlib import Path

SUMMARY = Path(__file__).with_name("support.json")
PAGE = Path(__file__).parents[1] / "reference/support.md"


def summarise(reports):
    results = [result for report in reports for result in report["results"]]
    counts = collections.defaultdict(lambda: collections.defaultdict(collections.Counter))
    for result in results:
        counts[result["family"]][result["backend"]][result["status"]] += 1
    return {
        "environment": {key: reports[0]["environment"][key] for key in ("python", "packages")},
        "scenarios": len({(result["family"], result["scenario"]) for result in results}),
        **{f"{key}s": list(dict.fromkeys(r[key] for r in results)) for key in ("backend", "dtype", "device")},
        "counts": counts,
    }


def _cell(counts):
    others = [f"{count} {status}" for status, count in sorted(counts.items()) if status != "pass"]
    passed = [f"{counts['pass']} pass"] if "pass" in counts else []
    return ", ".join(passed + others) or "not run"


def table(summary):
    backends, environment = summary["backends"], summary["environment"]
    rows = [["Family", *(f"`{name}`" for name in backends)], ["---"] * (1 + len(backends))]
    for family, cells in summary["counts"].items():
        rows.append([family, *(_cell(cells.get(name, {})) for name in backends)])
    used = {"numpy", "scipy", *backends}
    versions = [f"{name} {version}" for name, version in environment["packages"].items() if name in used]
    return (
        "".join(f"| {' | '.join(row)} |\n" for row in rows)
        + f"\nThis run had {summary['scenarios']} scenarios, in {' and '.join(summary['dtypes'])}, on the "
        f"{' and '.join(summary['devices']).upper()}, with Python {environment['python']},\n"
        f"{', '.join(versions)}.\n"
    )


def with_table(page, summary):
    return re.sub(r"(?s)(?<=<!-- support -->\n).*(?=<!-- end -->)", lambda _: f"\n{table(summary)}\n", page)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("reports", nargs="*", type=Path, metavar="REPORT")
    if paths := parser.parse_args().reports:
        try:
            summary = summarise([json.loads(path.read_text(encoding="utf-8")) for path in paths])
        except (OSError, ValueError, KeyError, TypeError) as error:
            parser.error(f"give reports that `adinterface check --json` wrote ({error!r})")
        SUMMARY.write_text(json.dumps(summary, indent=1) + "\n", encoding="utf-8")
    summary = json.loads(SUMMARY.read_text(encoding="utf-8"))
    PAGE.write_text(with_table(PAGE.read_text(encoding="utf-8"), summary), encoding="utf-8")


if __name__ == "__main__":
    main()
