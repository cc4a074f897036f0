"""The rows of sliding windows, convolutions and pooling."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from adinterface._libraries import Shape
from adinterface_testsuite._table.rows import Case, Draw, enter

row = functools.partial(enter, "Windows")
_EACH = "one for each spatial axis"
_STEPS = {"stride": _EACH, "dilation": _EACH}
_GROUPS = "the number of separate groups of channels"

# Each has a value for three spatial axes, of which a case takes the last few.
_WINDOWS = (2, 2, 3), (1, 3, 2)
_STRIDES = (1, 1, 1), (2, 2, 2), (2, 1, 3)
_DILATIONS = (1, 1, 1), (1, 2, 2), (2, 1, 3)
_CHANNELS = (1, 2, 3), (2, 2, 1), (3, 1, 2)  # The groups, and the channels into and out of each.


def _layouts(draw: Draw, **options: Sequence[Any]) -> Iterator[dict[str, Any]]:
    """The options in pairs for one to three spatial axes, and a large layout. `out` counts the windows."""
    for rank, out in (2, (2, 3)), (1, (4,)), (3, (2, 1, 2)):
        for choice in draw.pairs(window=_WINDOWS, stride=_STRIDES, batch=(2, 1), **options):
            yield {
                "out": out,
                **{k: v[-rank:] if k not in ("batch", "channels") else v for k, v in choice.items()},
            }
    plain = {name: values[0][-2:] for name, values in options.items()}
    yield {**plain, "out": (15, 16), "window": (3, 3), "stride": (1, 1), "batch": 2, "channels": (1, 15, 16)}


def _spatial(layout: dict[str, Any]) -> Shape:
    """The longest shape in which just the layout's windows fit, so that a stride leaves elements over."""
    dilation = layout.get("dilation", (1,) * len(layout["out"]))
    axes = zip(layout["out"], layout["window"], layout["stride"], dilation, strict=True)
    return tuple(count * step + gap * (size - 1) for count, size, step, gap in axes)


def _only(layout: dict[str, Any], names: str) -> dict[str, Any]:
    return {name: layout[name] for name in names.split()}


def _lead(layout: dict[str, Any]) -> Shape:
    """No leading axis, one or two."""
    if "channels" in layout:
        return 2, 9
    return () if layout["batch"] == 1 else (2, 1) if max(layout["stride"]) == 1 else (2,)


@row(
    "unfold", "x", "Every window: `(*lead, *spatial)` gives `(*lead, *window, *out)`.", window=_EACH, **_STEPS
)
def _(draw: Draw) -> Iterator[Case]:
    for layout in _layouts(draw, dilation=_DILATIONS):
        yield draw.case(draw(_lead(layout) + _spatial(layout)), **_only(layout, "window stride dilation"))


@row(
    "fold",
    "cols",
    "The transpose of `unfold`: the windows added up in `(*lead, *spatial)`.",
    spatial="the result's last axes",
    **_STEPS,
)
def _(draw: Draw) -> Iterator[Case]:
    for layout in _layouts(draw, dilation=_DILATIONS):
        cols = draw(_lead(layout) + layout["window"] + layout["out"])
        yield draw.case(cols, spatial=_spatial(layout), **_only(layout, "stride dilation"))


@row(
    "conv",
    "x, w",
    "The cross-correlation of `(batch, in, *spatial)` with `(out, in / groups, *window)`, as in PyTorch.",
    "f",
    padding="the zeros `(before, after)` each spatial axis",
    groups=_GROUPS,
    **_STEPS,
)
def _(draw: Draw) -> Iterator[Case]:
    paddings = ((0, 0),) * 3, ((1, 1),) * 3, ((0, 1), (1, 0), (0, 2))
    for layout in _layouts(draw, dilation=_DILATIONS, padding=paddings, channels=_CHANNELS):
        groups, into, out = layout["channels"]
        x = draw((layout["batch"], groups * into, *_spatial(layout)))
        w = draw((groups * out, into, *layout["window"]))
        yield draw.case(x, w, **_only(layout, "stride padding dilation"), groups=groups)


@row(
    "conv_transpose",
    "x, w",
    "The transpose of `conv` in `x`, with weights `(in, out / groups, *window)`, as in PyTorch.",
    "f",
    padding="what is cut from both ends of each spatial axis",
    output_padding="what is added to the far end of each",
    groups=_GROUPS,
    **_STEPS,
)
def _(draw: Draw) -> Iterator[Case]:
    options = {"padding": ((0, 0, 0), (0, 1, 1), (0, 0, 2)), "extra": ((0, 0, 0), (2, 2, 2))}
    for layout in _layouts(draw, dilation=_DILATIONS, channels=_CHANNELS, **options):
        groups, into, out = layout["channels"]
        x = draw((layout["batch"], groups * into, *(size + 1 for size in layout["out"])))
        w = draw((groups * into, out, *layout["window"]))
        limits = zip(layout["extra"], layout["stride"], layout["dilation"], strict=True)
        extra = tuple(min(wanted, max(step, gap) - 1) for wanted, step, gap in limits)
        yield draw.case(x, w, **_only(layout, "stride padding dilation"), output_padding=extra, groups=groups)


_POOLED = " of each window of `(batch, channels, *spatial)`."


@row("max_pool", "x", f"The largest{_POOLED} Ties share the derivative.", "f", window=_EACH, **_STEPS)
@row("avg_pool", "x", f"The mean{_POOLED}", "f", window=_EACH, stride=_EACH)
def _(draw: Draw) -> Iterator[Case]:
    options = {"dilation": _DILATIONS} if draw.name == "max_pool" else {}
    for layout in _layouts(draw, **options):
        channels = 9 if "channels" in layout else 3 - layout["batch"]
        x = draw.distinct((layout["batch"], channels, *_spatial(layout)))
        yield draw.case(x, **_only(layout, " ".join(["window stride", *options])))
