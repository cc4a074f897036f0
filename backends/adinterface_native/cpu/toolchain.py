"""Finding the C compiler, and running it."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import importlib.util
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

from adinterface.extend import after_fork
from adinterface_native._compat import IS_WINDOWS
from adinterface_native.cpu import cache, prelude

# Nothing here changes a value: no reassociation, no contraction, no flushing to zero. The first two undo the
# options in CC that would, and keep out the start-up code that changes the mode of the whole process.
_FLAGS = (
    "-fno-fast-math",
    "-fno-unsafe-math-optimizations",
    "-fPIC",
    "-w",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-ffp-contract=off",
    "-fopenmp-simd",
)
# gcc would otherwise merge the conditions of nested selections, in a way that it then cannot vectorise.
_KEEP_SELECTIONS = "-fno-tree-pre"
_TO_LLVM = "-S", "-emit-llvm", "-Xclang", "-disable-llvm-passes", "-mprefer-vector-width=512"
_LOADED: weakref.WeakValueDictionary[str, ctypes.CDLL] = weakref.WeakValueDictionary()
_LOCK = threading.Lock()


class CompilerError(Exception):
    """C code cannot be built here. The message completes "because ..."."""


def _error(reason: str) -> CompilerError:
    first = "mend CC, or unset it and " if os.environ.get("CC") else ""
    return CompilerError(
        f"{reason}; {first}get a compiler with `pip install ziglang`, which is the `cc` extra"
    )


def _unlock() -> None:
    global _LOCK
    _LOCK = threading.Lock()


after_fork(_unlock)


def _words(command: str) -> list[str]:
    """A command line as a list. On Windows a backslash belongs to a path, and escapes nothing."""
    if shutil.which(command):  # A path may hold spaces.
        return [command]
    return shlex.split(command.replace("\\", "\\\\") if IS_WINDOWS else command)


def find_compilers() -> list[tuple[str, ...]]:
    """The command in `CC`; or else the first of cc, gcc and clang, and then the one of the `cc` extra."""
    try:
        chosen = _words(os.environ.get("CC", ""))
    except ValueError as error:
        raise _error(f"CC is not a command ({error})") from None
    if chosen:
        commands = [(shutil.which(chosen[0]), *chosen[1:])]
    else:
        commands = [(shutil.which("cc") or shutil.which("gcc") or shutil.which("clang"),)]
        if (package := importlib.util.find_spec("ziglang")) and package.origin:
            commands.append((shutil.which("zig", path=Path(package.origin).parent), "cc"))
    if found := [(path, *map(str, options)) for path, *options in commands if path is not None]:
        return found
    where = f"CC names {chosen[0]}, which is not" if chosen else "none of cc, gcc and clang is"
    raise _error(f"there is no C compiler ({where} on the PATH)")


@functools.cache
def _processor() -> str:
    try:
        first = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
    except OSError:
        return f"{platform.machine()} {platform.processor()} {platform.node()}"
    wanted = "model name", "flags", "Features", "CPU part"
    return "".join(line for line in first.splitlines() if line.startswith(wanted)) + str(platform.libc_ver())


def has_features(*names: str) -> bool:
    """Whether Linux lists these among the features of an x86 processor. An emulator lists its host's."""
    return platform.machine() == "x86_64" and set(names) <= set(_processor().split())


def _key(compiler: Sequence[str], source: str, options: Sequence[str]) -> str:
    program = Path(compiler[0]).resolve()
    identity = program, program.stat().st_size, program.stat().st_mtime_ns, compiler[1:]
    return hashlib.sha256(repr((identity, _processor(), _FLAGS, options, source)).encode()).hexdigest()


def _run(command: Sequence[str], folder: str) -> str | None:
    """What a command says if it fails."""
    # A child that another thread forks would hold a pipe open, and this would wait for its end.
    with open(Path(folder, "messages"), "w+", errors="replace") as log:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, check=False)
        log.seek(0)
        return log.read() if done.returncode else None


@functools.cache
def _is_clang(compiler: tuple[str, ...]) -> bool:
    with tempfile.TemporaryDirectory(prefix="adinterface-") as folder:
        (text := Path(folder, "probe.c")).write_text("#ifndef __clang__\n#error\n#endif\n")
        return _run([*compiler, "-E", str(text)], folder) is None


def _reason(messages: str) -> str:
    """The first error. After a failed link, that only says so, and the linker's own lines come before it."""
    lines = messages.strip().splitlines()
    end = next((number for number, line in enumerate(lines) if "error" in line), len(lines) - 1)
    return " ".join(lines[max(end - 2, 0) : end + 1])[-600:] or "it printed nothing"


def _compile(compiler: tuple[str, ...], source: str, options: Sequence[str]) -> bytes:
    problem = None
    with _LOCK:  # Threads that compile side by side ask once.
        is_clang = _is_clang(compiler)
    goes_through_llvm = is_clang and prelude.calls_vector_functions(source)
    flags, native = [*_FLAGS], ["-march=native"]
    if not is_clang:
        flags.append(_KEEP_SELECTIONS)
        # There gcc links libraries that Python cannot find, and misaligns wide vectors on the stack.
        if IS_WINDOWS:
            flags.append("-static")
            native.append("-Wa,-muse-unaligned-vector-move")
    with tempfile.TemporaryDirectory(prefix="adinterface-") as folder:
        text, code, library = (Path(folder, f"kernels{ending}") for ending in (".c", ".ll", cache.SUFFIX))
        text.write_text(source, encoding="utf-8")
        for tuning in native, ["-mcpu=native"], []:
            command, given = [*compiler, *flags, *tuning], text
            to_llvm = [*command, *_TO_LLVM, str(text), "-o", str(code), *options]
            if goes_through_llvm and _run(to_llvm, folder) is None:
                (given := code).write_text(prelude.with_vector_forms(code.read_text()))
            problem = _run([*command, "-shared", str(given), "-o", str(library), *options], folder)
            if problem is None:
                return library.read_bytes()
    raise CompilerError(f"the C compiler {compiler[0]} failed: {_reason(problem or '')}")


def _build_with(compiler: tuple[str, ...], source: str, options: Sequence[str]) -> ctypes.CDLL:
    try:
        key = _key(compiler, source, options)
        if (library := _LOADED.get(key)) is not None:
            return library
        code = cache.fetch(key, lambda: _compile(compiler, source, options))
    except OSError as error:
        raise CompilerError(f"the C compiler {compiler[0]} could not be run: {error}") from error
    try:
        with _LOCK:  # Threads may compile side by side, but each library is loaded once.
            return _LOADED.get(key) or _LOADED.setdefault(key, cache.load(code))
    except OSError as error:
        raise CompilerError(f"the compiled code could not be loaded: {error}") from error


def build(source: str, options: Sequence[str]) -> ctypes.CDLL:
    """A shared library made from C source: from this process, from the cache, or built now.

    It is unloaded when nothing refers to it any more.
    """
    reasons = []
    # The system's may be unable to build anything, as macOS's is without the developer tools.
    for compiler in find_compilers():
        try:
            return _build_with(compiler, source, options)
        except CompilerError as error:
            reasons.append(str(error))
    raise _error(", and ".join(reasons))
