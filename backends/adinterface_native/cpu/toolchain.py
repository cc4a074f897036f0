"""Finding the C compiler, running it, and loading what it builds."""

from __future__ import annotations

import _ctypes
import ctypes
import functools
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Sequence
from pathlib import Path

from adinterface_native.cpu import cache

# Nothing here changes a value: no reassociation, no contraction, no flushing to zero.
_FLAGS = (
    "-shared",
    "-fPIC",
    "-w",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-ffp-contract=off",
    "-fopenmp-simd",
)
_LOADED: weakref.WeakValueDictionary[str, ctypes.CDLL] = weakref.WeakValueDictionary()
_LOCK = threading.Lock()


class CompilerError(Exception):
    """C code cannot be built here. The message completes "because ..."."""


def _unlock_in_child() -> None:
    global _LOCK
    _LOCK = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_in_child)


def find_compiler() -> tuple[str, ...]:
    """The command in `CC`, or else the first of cc, gcc and clang."""
    chosen = shlex.split(os.environ.get("CC", ""))
    for name, *options in [chosen] if chosen else (["cc"], ["gcc"], ["clang"]):
        if (path := shutil.which(name)) is not None:
            return path, *options
    where = f"CC names {chosen[0]}, which is not" if chosen else "none of cc, gcc and clang is"
    raise CompilerError(f"there is no C compiler ({where} on the PATH); install gcc or clang, or set CC")


@functools.cache
def _processor() -> str:
    try:
        first = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
    except OSError:
        return f"{platform.machine()} {platform.processor()} {platform.node()}"
    wanted = "model name", "flags", "Features", "CPU part"
    return "".join(line for line in first.splitlines() if line.startswith(wanted)) + str(platform.libc_ver())


def _key(compiler: Sequence[str], source: str, options: Sequence[str]) -> str:
    program = Path(compiler[0]).resolve()
    identity = program, program.stat().st_size, program.stat().st_mtime_ns, compiler[1:]
    return hashlib.sha256(repr((identity, _processor(), _FLAGS, options, source)).encode()).hexdigest()


def _compile(compiler: Sequence[str], source: str, options: Sequence[str]) -> bytes:
    problem = ""
    with tempfile.TemporaryDirectory(prefix="adinterface-") as folder:
        text, library = Path(folder, "kernels.c"), Path(folder, "kernels.so")
        text.write_text(source)
        for tuning in ["-march=native"], ["-mcpu=native"], []:
            command = [*compiler, *_FLAGS, *tuning, str(text), "-o", str(library), *options]
            done = subprocess.run(
                command, capture_output=True, text=True, stdin=subprocess.DEVNULL, check=False
            )
            if done.returncode == 0:
                return library.read_bytes()
            problem = next(
                (line for line in done.stderr.splitlines() if "error" in line), done.stderr.strip()
            )
    raise CompilerError(f"the C compiler {compiler[0]} failed: {problem[-300:] or 'it printed nothing'}")


def _open(code: bytes, key: str) -> ctypes.CDLL:
    """Load from a private file, so that nothing done to the cache later can reach the mapped code."""
    failure = None
    for folder in None, cache.folder():  # The temporary folder may forbid running code.
        try:
            with tempfile.NamedTemporaryFile(prefix=key, suffix=".so", dir=folder) as file:
                file.write(code)
                file.flush()
                library = ctypes.CDLL(file.name)
        except OSError as error:
            failure = error
            continue
        if hasattr(_ctypes, "dlclose"):
            weakref.finalize(library, _ctypes.dlclose, library._handle).atexit = False
        return library
    raise CompilerError(f"the compiled code could not be loaded: {failure}")


def build(source: str, options: Sequence[str]) -> ctypes.CDLL:
    """A shared library made from C source: from this process, from the cache, or built now.

    It is unloaded when nothing refers to it any more.
    """
    compiler = find_compiler()
    try:
        key = _key(compiler, source, options)
        with _LOCK:
            library = _LOADED.get(key)
            if library is None:
                code = cache.read(key)
                if code is None:
                    code = _compile(compiler, source, options)
                    cache.write(key, code)
                library = _LOADED[key] = _open(code, key)
            return library
    except OSError as error:
        raise CompilerError(f"the C compiler {compiler[0]} could not be run: {error}") from error
