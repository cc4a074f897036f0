"""Forking, where the system has it."""

from __future__ import annotations

import os
from collections.abc import Callable


def after_fork(reset: Callable[[], object]) -> None:
    """Call `reset` in each forked child, where the threads that held locks no longer exist."""
    if hasattr(os, "register_at_fork"):  # Windows has no fork.
        os.register_at_fork(after_in_child=reset)
