import runpy
from pathlib import Path

from adinterface._frontend.array.registry import FUNCTIONS

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "list_functions.py"))


def test_the_list_of_functions_is_current():
    assert SCRIPT["PAGE"].read_text() == SCRIPT["page"](), "Run `python docs/list_functions.py`."


def test_the_list_leaves_no_function_out():
    page = SCRIPT["page"]()
    assert [function.__name__ for function in FUNCTIONS if f"`{function.__name__}`" not in page] == []
