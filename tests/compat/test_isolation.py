"""Python's internals and other libraries' private names stay in `_compat`. Importing changes nothing."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCES = [path for top in ("adinterface", "backends", "testsuite") for path in (ROOT / top).rglob("*.py")]
INTERNALS = re.compile(
    r"(f|tb|co)_(back|code|globals|locals|builtins|lasti|frame|next|names|consts|freevars|name)$"
)
CALLS = {"_getframe", "getrefcount", "pythonapi", "register_at_fork", "walk_tb", "walk_stack", "currentframe"}
# These have underscores, and are documented.
PUBLIC = {"_replace", "_fields", "_exit", "_matmat", "_rmatmat"}


def defined_in(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield node.id if isinstance(node, ast.Name) else node.attr


def is_private(name):
    return re.search(r"(^|\.)_(?!_)", name) and not name.startswith("adinterface")


def intrusions(tree, ours):
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            is_foreign = is_private(node.attr) and node.attr not in ours
            yield from [node.attr] * bool(is_foreign or node.attr in CALLS or INTERNALS.match(node.attr))
        elif isinstance(node, ast.Import | ast.ImportFrom):
            home = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = [home + alias.name for alias in node.names]
            yield from (name for name in names if is_private(name) or name.split(".")[0] in ("dis", "gc"))
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield from re.findall(r"^(?:numpy|scipy|jax|torch)(?:\.\w+)*\._\w*", node.value)


def test_only_compat_knows_internals():
    trees = {path: ast.parse(path.read_text(encoding="utf-8")) for path in SOURCES}
    ours = PUBLIC.union(*map(defined_in, trees.values()))
    found = {path: [*intrusions(tree, ours)] for path, tree in trees.items()}
    assert {path: names for path, names in found.items() if names and "_compat" not in str(path)} == {}
    assert {"_getframe", "f_back"} <= set(found[ROOT / "adinterface/_compat/frames.py"])


def run(program):
    done = subprocess.run([sys.executable, "-c", "if True:" + program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_importing_and_adapting_change_nothing_outside():
    run("""
        import builtins, gc, math, os, statistics, sys, warnings
        import numpy as np, scipy.constants, scipy.linalg

        def state():
            spaces = [dict(vars(module)) for module in (builtins, math, scipy.linalg, np.linalg)]
            hooks = [*sys.meta_path], [*sys.path_hooks], [*sys.path], [*warnings.filters]
            return spaces, hooks, dict(os.environ), np.geterr(), gc.isenabled()

        before = state()
        import adinterface as ad, adinterface.numpy, adinterface.scipy.constants
        assert state() == before
        with ad.adapt(statistics):
            assert state()[0] == before[0]
        assert state() == before
        assert all(name.startswith("adinterface") for name in sys.modules if "adinterface" in name)
    """)


def test_a_system_with_no_fork():
    run("""
        import os, numpy as np, random, concurrent.futures.thread
        del os.register_at_fork, os.fork
        import adinterface as ad
        slope = ad.prepare(ad.gradient, lambda x: np.sum(x**2), ad.AutoNumPy(), np.ones(2))
        assert slope.info.compiled and list(slope(np.ones(2))) == [2, 2]
    """)


LOSSES = {
    "torch": (
        "import torch; del torch._C._will_engine_execute_node",
        "ad.gradient(ad.custom_rule(np.sin, pullback=lambda x, y, dy: dy * np.cos(x)), ad.AutoTorch(), 1.0)",
    ),
    "scipy": (
        "import scipy.special; del scipy.special._ufuncs._lambertw; import adinterface.scipy.special as S",
        "ad.gradient(lambda x: S.lambertw(x).real, ad.AutoNumPy(), 1.0)",
    ),
}


@pytest.mark.parametrize("library", LOSSES)
def test_a_private_name_that_is_gone_fails_only_its_feature(library):
    pytest.importorskip(library)
    removal, feature = LOSSES[library]
    run(f"""
        {removal}
        import adinterface as ad, numpy as np, pytest, {library}
        backend = ad.backend("{library}".replace("scipy", "numpy"))
        assert ad.gradient(lambda x: x**2, backend, 3.0) == 6
        with pytest.raises(ad.UnsupportedError) as caught:
            {feature}
        assert f"{library} {{{library}.__version__}} has no {library}." in str(caught.value)
    """)


def test_pytorch_without_the_private_names_that_only_buy_speed():
    pytest.importorskip("torch")
    run("""
        import torch
        kept = vars(torch.autograd.graph).pop("_engine_run_backward")
        import adinterface as ad
        assert ad.gradient(lambda x: (x**2).sum(), ad.AutoTorch(), torch.ones(2)).tolist() == [2, 2]
    """)
