"""How much of each large table a run takes.

By default it takes a sample that moves on with each commit, so that every row gets its turn.

- ADINTERFACE_WHOLE_SWEEP=1 takes every row.
- ADINTERFACE_TURN=7 repeats the sample of that turn.
- ADINTERFACE_SEEDS=0:500 draws those random programs.
"""

import datetime
import functools
import os
import subprocess
from pathlib import Path

IS_WHOLE = bool(os.environ.get("ADINTERFACE_WHOLE_SWEEP"))


def seeds(usual):
    """The seeds that were asked for, or else the first so many."""
    return range(*map(int, os.environ.get("ADINTERFACE_SEEDS", str(usual)).split(":")))


@functools.cache
def turn():
    """The number of commits, or where the history is missing or shallow, of days."""
    if asked := os.environ.get("ADINTERFACE_TURN"):
        return int(asked)
    try:
        command = ["git", "rev-list", "--count", "HEAD"]
        count = int(
            subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, check=True).stdout
        )
    except (OSError, subprocess.CalledProcessError):
        count = 1
    return count if count > 1 else datetime.date.today().toordinal()


def in_turn(rows, every):
    return list(rows) if IS_WHOLE else list(rows)[turn() % every :: every]
