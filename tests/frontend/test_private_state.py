"""Only the core, the IR and the array's own package know how a traced array is kept."""

import ast
import re
from pathlib import Path

from adinterface._core.traced import TracedArray

ROOT = Path(__file__).parents[2]
INSIDERS = [ROOT / "adinterface" / folder for folder in ("_core", "_ir", "_frontend/array")]
PRIVATE = {name for name in vars(TracedArray) if name.startswith("_") and not name.startswith("__")}
ITSELF = re.compile(r"self|(?!TracedArray)_?[A-Z][a-z]\w*")


def touches(path):
    """Each use of a private name of the traced array, other than by a class on itself."""
    text = path.read_text()
    if not re.search(rf"(?<!self)\.({'|'.join(PRIVATE)})\b", text):
        return []
    return [
        f"{path.relative_to(ROOT)}:{node.lineno}: {ast.unparse(node)}"
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Attribute)
        and node.attr in PRIVATE
        and not ITSELF.fullmatch(ast.unparse(node.value))
    ]


def test_other_packages_ask_through_functions():
    paths = [path for top in ("adinterface", "backends", "testsuite") for path in (ROOT / top).rglob("*.py")]
    assert [line for path in paths if path.parent not in INSIDERS for line in touches(path)] == []
    assert touches(INSIDERS[-1] / "views.py")
