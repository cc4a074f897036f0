"""An MkDocs hook that expands `<!-- include: PATH -->`, for the files of the repository outside docs/."""

import re
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]


def _expanded(found):
    text = (ROOT / found[1]).read_text(encoding="utf-8")
    if found[1].endswith(".md"):
        return text.replace("](docs/", "](")
    return f'??? example "{found[1]}"\n\n' + textwrap.indent(f"```python\n{text}```", "    ")


def on_page_markdown(markdown, **_):
    return re.sub(r"^<!-- include: (\S+) -->$", _expanded, markdown, flags=re.MULTILINE)
