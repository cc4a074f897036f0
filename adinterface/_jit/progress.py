"""Showing on a terminal what a long preparation is doing. Nothing else depends on the time."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TextIO

from adinterface._compat.processes import start_uncounted

PATIENCE = 10.0
"""The seconds after which a preparation shows itself."""

_STAGE: ContextVar[list[str] | None] = ContextVar("adinterface_stage", default=None)


def now_doing(stage: str) -> None:
    if (shown := _STAGE.get()) is not None:
        shown[0] = stage


def _show(
    stream: TextIO, name: str, stage: list[str], is_done: threading.Event, lock: threading.Lock
) -> None:
    start, width = time.monotonic(), 0
    with lock, suppress(OSError, ValueError):  # The terminal may be gone.
        while not is_done.wait(PATIENCE / 10 if width else PATIENCE):
            line = f"{name} is {stage[0]} ({time.monotonic() - start:.0f} s)".ljust(width)
            print(f"\r{line}", end="", file=stream, flush=True)
            width = len(line)
        if width:
            print(f"\r{' ' * width}\r", end="", file=stream, flush=True)


@contextmanager
def progress(name: str) -> Iterator[None]:
    """Around a preparation. One line is kept up to date on `sys.stderr`, and cleared at the end."""
    stream = sys.stderr
    if _STAGE.get() is not None or getattr(stream, "closed", True) or not stream.isatty():
        yield
        return
    stage, is_done, lock = ["tracing f"], threading.Event(), threading.Lock()
    # A thread of the user's might draw from the global streams, which are then left alone.
    start_uncounted(_show, stream, name, stage, is_done, lock)
    token = _STAGE.set(stage)
    try:
        yield
    finally:
        _STAGE.reset(token)
        is_done.set()
        with lock:
            pass
