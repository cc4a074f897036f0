"""Print each ratio beside its target: `make bench`, or `make bench ARGS="native -w mlp"` for a part."""

from __future__ import annotations

import argparse
import os
import platform
from importlib.metadata import version

from rich.console import Console

from benchmarks import gradients, growth, matrices, training
from benchmarks.figures import chart, tables
from benchmarks.workloads import WORKLOADS


def main() -> None:
    parts = {
        "native": lambda: gradients.native(options.workloads),
        "unprepared": lambda: gradients.unprepared(options.workloads),
        "facade": lambda: gradients.facade(options.workloads),
        "matrices": matrices.matrices,
        "training": training.training,
        "growth": growth.growth,
        "memory": growth.memory,
    }
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; all by default")
    parser.add_argument("-w", "--workloads", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS))
    parser.add_argument("--chart", metavar="FILE", help="draw the ratios of the part `native`")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part called {unknown.pop()}")

    console = Console(width=120, highlight=False)
    packages = ", ".join(f"{name} {version(name)}" for name in ("numpy", "jax", "torch", "autograd"))
    console.print(
        f"{os.cpu_count()} cores, {platform.machine()}; Python {platform.python_version()}, {packages}\n"
    )
    figures = []
    for name in options.parts or parts:
        with console.status(f"Measuring {name}"):
            measured = list(parts[name]())
        for table in tables(measured):
            console.print(table, "")
        figures += measured
    if options.chart:
        chart([f for f in figures if f.group == gradients.PREPARED and f.name in WORKLOADS], options.chart)
    with_target = [figure for figure in figures if figure.target is not None]
    console.print(f"{sum(not figure.is_missed for figure in with_target)} of {len(with_target)} targets met.")


if __name__ == "__main__":
    main()
