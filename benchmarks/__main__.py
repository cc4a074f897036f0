"""Print each ratio beside its target: `make bench`, or `make bench ARGS="native -w mlp"` for a part."""

from __future__ import annotations

import argparse
import os
import platform
from importlib.metadata import version

from rich.console import Console

from benchmarks import (
    compilers,
    control,
    edges,
    export,
    forward,
    gathers,
    gradients,
    growth,
    inside,
    kernels,
    large,
    lengths,
    matrices,
    plain_loops,
    poisson,
    preparing,
    solvers,
    sparse,
    training,
    transformer,
)
from benchmarks.figures import chart, tables
from benchmarks.workloads import WORKLOADS


def main() -> None:
    parts = {
        "native": lambda: gradients.native(options.workloads),
        "unprepared": lambda: gradients.unprepared(options.workloads),
        "facade": lambda: gradients.facade(options.workloads),
        "matrices": matrices.matrices,
        "training": training.training,
        "transformer": transformer.transformer,
        "control": control.control,
        "forward": forward.forward,
        "loops": plain_loops.plain_loops,
        "jax-loop": plain_loops.on_jax,
        "inside": inside.inside,
        "preparing": preparing.preparing,
        "kernels": kernels.kernels,
        "edges": edges.edges,
        "routes": edges.routes,
        "sparse": sparse.sparse,
        "gathers": gathers.gathers,
        "large": large.timed,
        "schedules": large.counted,
        "poisson": poisson.poisson,
        "solvers": solvers.solvers,
        "export": export.export,
        "lengths": lengths.lengths,
        "bounded": lengths.bounded,
        "compilers": compilers.compilers,
        "growth": growth.growth,
        "memory": growth.memory,
    }
    # CasADi takes a minute to build this one.
    on_request = {"bordered": sparse.bordered}
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "parts", nargs="*", help=f"any of {', '.join(parts | on_request)}; by default all but the last"
    )
    parser.add_argument("-w", "--workloads", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS))
    parser.add_argument("--chart", metavar="FILE", help="draw the ratios of the part `native`")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts | on_request):
        parser.error(f"there is no part called {unknown.pop()}")

    console = Console(width=120, highlight=False)
    packages = ", ".join(f"{name} {version(name)}" for name in ("numpy", "jax", "torch", "autograd"))
    console.print(
        f"{os.cpu_count()} cores, {platform.machine()}; Python {platform.python_version()}, {packages}\n"
    )
    figures = []
    for name in options.parts or parts:
        with console.status(f"Measuring {name}"):
            measured = list((parts | on_request)[name]())
        for table in tables(measured):
            console.print(table, "")
        figures += measured
    if options.chart:
        chart([f for f in figures if f.group == gradients.PREPARED and f.name in WORKLOADS], options.chart)
    with_target = [figure for figure in figures if figure.target is not None]
    console.print(f"{sum(not figure.is_missed for figure in with_target)} of {len(with_target)} targets met.")


if __name__ == "__main__":
    main()
