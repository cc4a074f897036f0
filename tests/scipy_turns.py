"""A sample of a large table that moves on with each commit, so that every row gets its turn.

ADINTERFACE_TEST_SCIPY=all takes every row, and a number there repeats that turn.
"""

import datetime
import functools
import os
import subprocess
from pathlib import Path

_SETTING = os.environ.get("ADINTERFACE_TEST_SCIPY", "")
EVERYTHING = _SETTING == "all"


@functools.cache
def turn():
    """The number of commits, or where the history is missing or shallow, of days."""
    if _SETTING.isdigit():
        return int(_SETTING)
    try:
        command = ["git", "rev-list", "--count", "HEAD"]
        count = int(
            subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, check=True).stdout
        )
    except (OSError, subprocess.CalledProcessError):
        count = 1
    return count if count > 1 else datetime.date.today().toordinal()


def in_turn(rows, every):
    return list(rows) if EVERYTHING else list(rows)[turn() % every :: every]
