"""Forking, where the system has it, and threads of our own."""

from __future__ import annotations

import _thread
import os
from collections.abc import Callable


def after_fork(reset: Callable[[], object]) -> None:
    """Call `reset` in each forked child, where the threads that held locks no longer exist."""
    if hasattr(os, "register_at_fork"):  # Windows has no fork.
        os.register_at_fork(after_in_child=reset)


def start_uncounted(run: Callable[..., object], *args: object) -> None:
    """Start a thread that `threading` does not count among the user's."""
    _thread.start_new_thread(run, args)
