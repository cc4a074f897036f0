"""Compiled code on disk. An entry ends with its own checksum, and any failure only costs a compilation.

Code is loaded from a private file, so that nothing done to the cache later can reach it.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
import os
import sys
import tempfile
import time
import uuid
import weakref
from collections.abc import Callable
from pathlib import Path

from adinterface_native._compat import IS_WINDOWS, unloader

LIMIT_BYTES = 128 * 2**20
_CHECKSUM_BYTES = 32
# A process that holds a lock for two minutes may have been stopped.
_POLLS, _SECONDS_APART = 12_000, 0.01
_HOMES = {"darwin": ("XDG_CACHE_HOME", "Library/Caches"), "win32": ("LOCALAPPDATA", "AppData/Local")}
SUFFIX = ".dll" if IS_WINDOWS else ".so"
_PREFIX = "adinterface-loaded-"
# A younger file may be one that another process is about to load.
_ABANDONED_SECONDS = 600


def folder() -> Path | None:
    """The user's own cache folder, or `None` if there is none that only they can write to."""
    try:
        if chosen := os.environ.get("ADINTERFACE_CACHE_DIR"):
            path = Path(chosen)
        else:
            variable, usual = _HOMES.get(sys.platform, ("XDG_CACHE_HOME", ".cache"))
            path = Path(os.environ.get(variable) or Path.home() / usual, "adinterface")
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = path.stat()
    except (OSError, RuntimeError):
        return None
    # Whoever can write here can run code in this process.
    is_private = not hasattr(os, "getuid") or (status.st_uid == os.getuid() and not status.st_mode & 0o002)
    return path if is_private else None


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def read(key: str) -> bytes | None:
    """The code stored under a key, unless it is missing or damaged."""
    if (home := folder()) is None:
        return None
    entry = home / f"{key}.kernels"
    try:
        stored = entry.read_bytes()
    except OSError:
        return None
    code = stored[:-_CHECKSUM_BYTES]
    if stored[-_CHECKSUM_BYTES:] != _checksum(key, code):
        return None
    with contextlib.suppress(OSError):
        os.utime(entry)
    return code


def write(key: str, code: bytes) -> None:
    """Store code in one step, and drop the entries used longest ago if the folder is over its limit."""
    if (home := folder()) is None:
        return
    with contextlib.suppress(OSError):
        descriptor, partial = tempfile.mkstemp(suffix=".kernels", dir=home)
        try:
            with open(descriptor, "wb") as file:
                file.write(code + _checksum(key, code))
            os.replace(partial, home / f"{key}.kernels")  # Windows refuses while another process reads it.
        finally:
            remove(partial)
        _trim(home)


def _lock(descriptor: int, is_wanted: bool) -> None:
    """Take or free the lock of an open file, without waiting. The system frees it if its holder dies."""
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_NBLCK if is_wanted else msvcrt.LK_UNLCK, 1)
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if is_wanted else fcntl.LOCK_UN)


def fetch(key: str, compile_: Callable[[], bytes]) -> bytes:
    """The code under a key. Of the threads and processes that miss it together, one compiles it for all."""
    if (code := read(key)) is not None or (home := folder()) is None:
        return code or compile_()
    with contextlib.ExitStack() as stack:
        stack.callback(remove, path := home / f"{key}.lock")
        with contextlib.suppress(OSError):
            descriptor = stack.enter_context(path.open("ab")).fileno()
            for _ in range(_POLLS):
                with contextlib.suppress(BlockingIOError, PermissionError):
                    _lock(descriptor, True)
                    stack.callback(_lock, descriptor, False)  # Closing is not enough after a fork.
                    break
                time.sleep(_SECONDS_APART)
        if (code := read(key)) is None:
            write(key, code := compile_())
    return code


def remove(path: str | Path) -> None:
    """Remove a file if it is there, and if Windows allows: it keeps one that is open or loaded."""
    with contextlib.suppress(OSError):
        os.unlink(path)


def _trim(home: Path) -> None:
    entries = []
    for entry in os.scandir(home):
        if entry.name.endswith(".kernels"):
            with contextlib.suppress(OSError):  # Another process may be trimming too.
                entries.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > LIMIT_BYTES:
            remove(path)


@functools.cache
def _remove_abandoned(home: Path) -> None:
    """Remove the files of libraries that were still loaded when their processes ended."""
    for path in home.glob(f"{_PREFIX}*{SUFFIX}"):
        with contextlib.suppress(OSError):
            if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                path.unlink()


def _unload(close: Callable[[], None], path: Path) -> None:
    close()
    remove(path)


def _load_in(home: Path | None, code: bytes) -> ctypes.CDLL:
    # The loader takes two libraries of one name for the same, even if the first one's file is gone.
    descriptor, name = tempfile.mkstemp(SUFFIX, f"{_PREFIX}{uuid.uuid4().hex}", home)
    try:
        with os.fdopen(descriptor, "wb") as file:  # Windows cannot load a file that is open.
            file.write(code)
        library = ctypes.CDLL(name)
    finally:
        remove(path := Path(name))
    weakref.finalize(library, _unload, unloader(library), path).atexit = False
    if IS_WINDOWS:
        _remove_abandoned(path.parent)
    return library


def load(code: bytes) -> ctypes.CDLL:
    """A shared library from its bytes. It is unloaded when nothing refers to it any more."""
    try:
        return _load_in(None, code)
    except OSError:  # The temporary folder may forbid running code.
        return _load_in(folder(), code)
