"""The compiler and its cache, from the outside: missing, failing, damaged, read-only, shared and forked."""

import os
import subprocess
import sys
import warnings

import numpy as np
import pytest

import adinterface as ad
from adinterface_native.cpu import cache, source
from support import assert_close

PROGRAM = """
import numpy as np, adinterface as ad, warnings
warnings.simplefilter("error", ad.PerformanceWarning)
x = np.linspace(0, 1, 300_000)
p = ad.prepare(ad.gradient, lambda x: np.sum(np.tanh(x)), ad.AutoNumPy(), x)
assert p.info.compiled and np.allclose(p(x), 1 - np.tanh(x) ** 2)
"""


def start(folder, extra="", **environment):
    environment = {
        **os.environ,
        "ADINTERFACE_CACHE_DIR": str(folder),
        "ADINTERFACE_NUM_THREADS": "3",
        **environment,
    }
    return subprocess.Popen(
        [sys.executable, "-c", PROGRAM + extra], env=environment, stderr=subprocess.PIPE, text=True
    )


def finish(process):
    _, errors = process.communicate(timeout=120)
    assert process.returncode == 0, errors


@pytest.mark.parametrize(("compiler", "reason"), [("no-such-compiler", "no C compiler"), ("false", "failed")])
def test_without_a_working_compiler_the_graph_is_replayed_with_one_warning(monkeypatch, compiler, reason):
    monkeypatch.setenv("CC", compiler)
    runs = []

    def f(x):
        runs.append(1)
        return np.sum(np.sin(x[1:]) * x[:-1])

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        p = ad.prepare(ad.gradient, f, ad.AutoNumPy(), np.zeros(2))
        first, second, _ = p(np.array([2.0, 3.0])), p(np.array([1.0, 0.0])), p(np.ones(3))
    assert [warning.category for warning in caught] == [ad.PerformanceWarning]
    assert not p.info.compiled
    assert reason in p.info.reason
    assert_close(first, [np.sin(3), 2 * np.cos(3)])
    assert_close(second, [0, 1])
    assert len(runs) == 2


def test_two_processes_fill_the_cache_and_a_damaged_entry_is_rebuilt(tmp_path):
    for process in [start(tmp_path), start(tmp_path)]:
        finish(process)
    entries = {path: path.stat().st_ino for path in tmp_path.iterdir()}
    assert len(entries) == 2  # The runtime, and the program.
    finish(start(tmp_path))
    assert {path: path.stat().st_ino for path in tmp_path.iterdir()} == entries
    for path in entries:
        path.write_bytes(path.read_bytes()[:3000])
    finish(start(tmp_path))
    assert all(path.stat().st_size > 3000 for path in entries)


def test_a_folder_that_cannot_be_written_and_a_fork(tmp_path):
    (tmp_path / "file").touch()
    fork = """
import os
if (child := os.fork()) == 0:
    again = ad.prepare(ad.gradient, lambda x: np.sum(np.exp(x)), ad.AutoNumPy(), x)
    os._exit(int(not (np.allclose(p(x), 1 - np.tanh(x) ** 2) and np.allclose(again(x), np.exp(x)))))
assert os.waitpid(child, 0)[1] == 0
"""
    finish(start(tmp_path / "file" / "cache", fork))


def test_the_cache_drops_the_entries_used_longest_ago(tmp_path, monkeypatch):
    monkeypatch.setenv("ADINTERFACE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "LIMIT_BYTES", 2500)
    (tmp_path / "notes.txt").write_bytes(bytes(5000))
    for age, key in enumerate("ab"):
        cache.write(key, bytes(1000))
        os.utime(tmp_path / f"{key}.kernels", (age, age))
    assert cache.read("a") == bytes(1000)
    cache.write("c", bytes(1000))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.kernels", "c.kernels", "notes.txt"]


def test_a_folder_that_anyone_can_write_to_is_not_trusted(tmp_path, monkeypatch):
    monkeypatch.setenv("ADINTERFACE_CACHE_DIR", str(tmp_path))
    cache.write("a", b"code")
    tmp_path.chmod(0o777)
    assert cache.read("a") is None


def test_no_text_of_the_users_reaches_the_source(monkeypatch):
    texts, generate = [], source.translation_unit
    monkeypatch.setattr(source, "translation_unit", lambda loops: texts.append(generate(loops)) or texts[-1])
    x = {"*/ secret_key": np.ones(2)}
    p = ad.prepare(
        ad.gradient, lambda x, word: np.sum(x["*/ secret_key"] ** 2), ad.AutoNumPy(), x, "secret_word"
    )
    assert_close(p(x, "secret_word")["*/ secret_key"], [2, 2])
    assert texts
    assert not any("secret" in text for text in texts)
