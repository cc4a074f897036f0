"""Print what pyproject.toml requires, with some extras: `requirements.py [--floors] [EXTRA...]`."""

import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
extras = [
    line for name in sys.argv[1:] if name != "--floors" for line in project["optional-dependencies"][name]
]
for line in project["dependencies"] + extras:
    print(line.replace(">=", "==") if "--floors" in sys.argv else line)
