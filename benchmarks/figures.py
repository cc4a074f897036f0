"""A measured figure beside its target, and how figures are shown."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rich.markup import escape
from rich.table import Table


class Figure(NamedTuple):
    """`value` should be at most `target`. `detail` gives the measurements behind it."""

    group: str
    name: str
    value: float
    target: float | None
    detail: str = ""

    @property
    def is_missed(self) -> bool:
        return self.target is not None and not self.value <= self.target


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def ratio(group: str, name: str, ours: float, peer: str, theirs: float, target: float | None) -> Figure:
    return Figure(group, name, ours / theirs, target, f"{duration(ours)}; {peer} {duration(theirs)}")


def tables(figures: Sequence[Figure]) -> Iterable[Table]:
    for group in dict.fromkeys(figure.group for figure in figures):
        table = Table("", "Measured", "At most", "", "", title=group, title_justify="left", box=None)
        for figure in figures:
            if figure.group == group:
                verdict = "" if figure.target is None else "[red]missed" if figure.is_missed else "[green]met"
                target = "" if figure.target is None else f"{figure.target:.3g}"
                table.add_row(escape(figure.name), f"{figure.value:.2f}", target, verdict, figure.detail)
        yield table


def chart(figures: Sequence[Figure], path: str) -> None:
    """Bars for one group of ratios."""
    from matplotlib.figure import Figure as Canvas

    canvas = Canvas(figsize=(7, 0.36 * len(figures) + 1.1), layout="constrained")
    axes = canvas.subplots()
    bars = axes.barh(
        [figure.name for figure in figures], [figure.value for figure in figures], color="#3f51b5"
    )
    axes.bar_label(bars, fmt="%.2f", padding=-32, color="white")
    axes.axvline(1, color="black", linewidth=1)
    axes.invert_yaxis()
    axes.set_xlim(0, 1.05 * max(1, *(figure.value for figure in figures)))
    axes.set_xlabel("Time, as a ratio to the fastest of jax.jit, PyTorch and torch.compile")
    axes.set_title("Prepared AutoNumPy: value and gradient (shorter is faster)")
    axes.spines[["top", "right"]].set_visible(False)
    canvas.savefig(path, dpi=130)
